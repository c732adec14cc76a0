//! Multiple-choice items.

use std::path::Path;

use serde::Serialize;

use crate::table::{FieldMatch, Headerless, Record, RecordResult, Schema};
use crate::text_file::tidy;
use crate::{Result, TableFile, TableOptions};

pub(super) const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";

const SCHEMA: Schema = Schema {
    noun: "items",
    field_list: "question, answer, choices, or a letter",
    find_field,
    required_fields: &[&["question"], &["answer"]],
    headerless: Headerless::Validated(|column_count| {
        let letters = (0..LETTERS.len().min(column_count.saturating_sub(2))).map(get_letter);
        ["question"].into_iter().chain(letters).chain(["answer"]).collect()
    }),
    max_row_count: 100_000,
};

fn get_letter(index: usize) -> &'static str {
    &LETTERS[index..=index]
}

/// A choice's field is its letter.
fn find_field(name: &str) -> Option<FieldMatch> {
    let find_letter = |(rank, prefix): (usize, &str)| {
        let letter = name.strip_prefix(prefix).filter(|letter| letter.len() == 1)?;
        Some(FieldMatch { field: get_letter(LETTERS.find(&letter.to_ascii_uppercase())?), rank })
    };
    FieldMatch::from_aliases(name, &[&["question", "instruction"], &["answer", "correct"], &["choices", "options"]])
        .or_else(|| ["", "option", "choice"].into_iter().enumerate().find_map(find_letter))
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Item {
    pub question: String,
    pub choices: Vec<String>,
    /// An index into `choices`.
    pub answer: usize,
}

impl Item {
    /// Model-written, with each of four letters right equally often.
    pub fn built_in() -> Vec<Self> {
        let file = TableFile::from_text("tasks.tsv", include_str!("../../sets/tasks.tsv"));
        file.parse_records(&SCHEMA, &TableOptions::default(), Self::parse).expect("a test parses the built-in items")
    }

    pub fn read(path: &Path, options: &TableOptions) -> Result<Vec<Self>> {
        TableFile::read(path)?.parse_records(&SCHEMA, options, Self::parse)
    }

    fn parse<'r>(record: &Record<'r>) -> RecordResult<'r, Self> {
        let (question, choices) = (tidy(&record.require_text("question")?), parse_choices(record)?);
        let answer_index = record.require_cell("answer")?.as_json().and_then(|json| json.get().parse().ok());
        let answer = resolve_answer(&tidy(&record.require_text("answer")?), answer_index, &choices)?;
        Ok(Self { question, choices, answer })
    }
}

/// A list, or a field for each letter.
fn parse_choices<'r>(record: &Record<'r>) -> RecordResult<'r, Vec<String>> {
    let mut choices = Vec::new();
    if let Some(list) = record.get_filled_cell("choices")? {
        choices = list.parse_text_list("choices")?;
    } else {
        // Stop at the second empty letter: a later one, such as `n` or `x`, is some other column.
        for index in 0..LETTERS.len() {
            match record.get_text(get_letter(index))? {
                Some(choice) if index == choices.len() => choices.push(tidy(&choice)),
                Some(_) => {
                    return Err(
                        format!("choice {} is empty, and {} is not", get_letter(index - 1), get_letter(index)).into()
                    );
                }
                None if index > choices.len() => break,
                None => {}
            }
        }
    }
    if !(2..=LETTERS.len()).contains(&choices.len()) {
        let count = choices.len();
        return Err(format!(
            "there are {count} choices; give from 2 to 26, as `choices` or in columns named A, B and so on"
        )
        .into());
    }
    Ok(choices)
}

/// A letter, the text of a choice, or in JSON an index from 0.
fn resolve_answer(given: &str, by_index: Option<usize>, choices: &[String]) -> Result<usize, String> {
    let last = get_letter(choices.len() - 1);
    let bare = given.trim_start_matches('(').trim_end_matches([')', '.']).to_ascii_uppercase();
    let by_letter = LETTERS[..choices.len()].find(&bare).filter(|_| bare.len() == 1);
    let by_text: Vec<_> = (0..choices.len()).filter(|&index| choices[index] == given).collect();
    match (by_letter, by_index, &by_text[..]) {
        (Some(index), ..) => Ok(index),
        (_, Some(index), _) if index < choices.len() => Ok(index),
        (_, None, &[index]) => Ok(index),
        (_, Some(_), _) => {
            Err(format!("the answer {given} is past the choices, which count from 0; give a letter from A to {last}"))
        }
        _ => Err(format!("the answer {given:?} is neither a letter from A to {last} nor the text of one choice")),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn parse_items(text: &'static str) -> Result<Vec<Item>> {
        TableFile::from_text("items", text).parse_records(&SCHEMA, &TableOptions::default(), Item::parse)
    }

    #[test]
    fn the_built_in_items_are_distinct_and_balanced_over_the_letters() {
        let items = Item::built_in();
        assert_eq!([0, 1, 2, 3].map(|letter| items.iter().filter(|item| item.answer == letter).count()), [50; 4]);
        assert_eq!(items.iter().map(|item| &item.question).collect::<HashSet<_>>().len(), 200);
        assert!(items.iter().all(|item| item.choices.iter().collect::<HashSet<_>>().len() == 4));
    }

    #[test]
    fn every_form_of_a_file_gives_the_same_item() {
        let expected = [Item { question: "Two, plus two?".into(), choices: vec!["5".into(), "4".into()], answer: 1 }];
        for text in [
            "Two, plus two?\t5\t4\tB\n",
            "My quiz\n\nAnswer;Question;Option A;Option B;Option C\n(b);Two, plus two?;5;4;\n",
            "question,a,b,answer\n\"Two, plus two?\",5,4,4\n",
            r#"{"question": "Two, plus two?", "choices": ["5", "4"], "answer": 1}"#,
            r#"[{"Question": "Two, plus two?", "options": [5, 4], "answer": "B"}]"#,
        ] {
            assert_eq!(parse_items(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn a_bad_item_names_its_line_and_its_fault() {
        for (text, cause) in [
            ("Why?\tx\ty\tA\nHow?\tx\ty\tC\n", "line 2: the answer \"C\" is neither a letter from A to B"),
            ("Why?\tx\t\tz\tA\n", "line 1: choice B is empty"),
            ("Why?,x,y,A\n", "could be a header or data; if this row is a header, give --columns question=NAME"),
            ("question,a,b,answer\nWell, why?,x,y,A\n", "line 2: this row has more cells"),
            ("\n{\"question\": \"Why?\", \"choices\": [\"x\", \"y\"], \"answer\": 2}", "line 2: the answer 2 is past"),
            ("question\ta\tb\tanswer\n", "it holds no items"),
        ] {
            let message = parse_items(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
