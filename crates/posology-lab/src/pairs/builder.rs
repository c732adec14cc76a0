//! Collects a file's records into a set. In JSON, a record may also be a whole set or a trait file.

use super::fields::parse_pair;
use super::{Pair, PairSet, Text, check_count};
use crate::table::{Cell, Record, RecordError, RecordResult};

/// Of a trait file's texts, once every instruction is crossed with every question.
const MAX_CROSSED_BYTES: usize = 1 << 30;

#[derive(Default)]
pub(super) struct PairSetBuilder {
    pub(super) set: PairSet,
    crossed_bytes: usize,
}

impl PairSetBuilder {
    pub(super) fn add_record<'r>(&mut self, record: &Record<'r>) -> RecordResult<'r, ()> {
        // Only a JSON array counts, so that a table may have a text column of one of these names.
        let find_list = |name: &str| match record.has_json_array() {
            true => record.find_column(name).map(|cell| cell.filter(|cell| cell.is_json_array())),
            false => Ok(None),
        };
        match (find_list("pairs")?, find_list("instruction")?, find_list("questions")?) {
            (Some(pairs), ..) => self.add_set(record, pairs),
            (None, Some(instructions), Some(questions)) => self.add_trait(record, instructions, questions),
            _ => Ok(self.add_pair(parse_pair(record)?)?),
        }
    }

    fn add_pair(&mut self, pair: Pair) -> Result<(), String> {
        check_count(self.set.pairs.len() + 1)?;
        self.set.pairs.push(pair);
        Ok(())
    }

    fn add_set<'r>(&mut self, record: &Record<'r>, pairs: Cell<'r>) -> RecordResult<'r, ()> {
        if let Some(cell) = record.find_column("trait_name")? {
            let trait_name: Option<String> = cell.parse_json("a trait's name")?;
            self.set.trait_name = self.set.trait_name.take().or(trait_name.filter(|name| !name.is_empty()));
        }
        for cell in pairs.parse_list("a list of pairs")? {
            self.add_pair(parse_nested_pair(record, cell)?)?;
        }
        Ok(())
    }

    /// The questions are outermost, so that the end of the set, which is held out, has questions of its own.
    fn add_trait<'r>(
        &mut self,
        record: &Record<'r>,
        instructions: Cell<'r>,
        questions: Cell<'r>,
    ) -> RecordResult<'r, ()> {
        let parse_instruction = |cell: Cell<'r>| match parse_nested_pair(record, cell)? {
            Pair { positive: Text::Plain(positive), negative: Text::Plain(negative) } => Ok((positive, negative)),
            _ => Err(cell.make_error("an instruction is two strings, `pos` and `neg`")),
        };
        let instructions = instructions.parse_list("a list of instructions")?.into_iter().map(parse_instruction);
        let instructions = instructions.collect::<Result<Vec<_>, RecordError>>()?;
        let questions =
            questions.parse_list("a list of questions")?.into_iter().map(|cell| cell.parse_text("question"));
        let questions = questions.collect::<Result<Vec<_>, _>>()?;

        check_count(instructions.len().saturating_mul(questions.len()).saturating_add(self.set.pairs.len()))?;
        for prompt in &questions {
            for (positive, negative) in &instructions {
                self.crossed_bytes += positive.len() + negative.len() + 2 * prompt.len();
                if self.crossed_bytes > MAX_CROSSED_BYTES {
                    return Err(format!("its pairs come to more than {} MiB of text", MAX_CROSSED_BYTES >> 20).into());
                }
                let build_question =
                    |system: &String| Text::Question { system: system.clone(), prompt: prompt.clone() };
                self.set.pairs.push(Pair { positive: build_question(positive), negative: build_question(negative) });
            }
        }
        Ok(())
    }
}

fn parse_nested_pair<'r>(record: &Record<'r>, cell: Cell<'r>) -> RecordResult<'r, Pair> {
    let nested = record.parse_nested(cell, "an object with `positive` and `negative`")?;
    parse_pair(&nested).map_err(|error| error.locate_at(cell))
}
