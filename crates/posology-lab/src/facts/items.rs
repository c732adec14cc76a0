//! Invented facts, each with a question in other words.

use std::path::Path;

use super::Fact;
use super::recall::words;
use crate::table::{FieldMatch, Headerless, Record, RecordResult, Schema};
use crate::text_file::tidy;
use crate::{Result, TableFile, TableOptions};

const SCHEMA: Schema = Schema {
    noun: "facts",
    field_list: "fact, question, target or domain",
    find_field: |name| FieldMatch::from_aliases(name, &[&["fact"], &["question"], &["target"], &["domain"]]),
    required_fields: &[&["fact"], &["question"], &["target"]],
    headerless: Headerless::Validated(|_| vec!["fact", "question", "target", "domain"]),
    max_row_count: 100_000,
};

#[derive(Clone, Debug)]
pub struct FactItem {
    pub fact: Fact,
    pub question: String,
    /// The word or words that a reply must have.
    pub target: String,
    /// Words of the fact's subject.
    pub domain: Vec<String>,
}

/// Whether a text has a phrase as whole words, in any case.
fn has(text: &str, phrase: &str) -> bool {
    let phrase = words(phrase);
    !phrase.is_empty() && words(text).windows(phrase.len()).any(|window| window == phrase)
}

impl FactItem {
    /// Model-written.
    pub fn built_in() -> Vec<Self> {
        let file = TableFile::from_text("facts.tsv", include_str!("../../sets/facts.tsv"));
        file.parse_records(&SCHEMA, &TableOptions::default(), Self::parse).expect("a test parses the built-in facts")
    }

    pub fn read(path: &Path, options: &TableOptions) -> Result<Vec<Self>> {
        TableFile::read(path)?.parse_records(&SCHEMA, options, Self::parse)
    }

    fn parse<'r>(record: &Record<'r>) -> RecordResult<'r, Self> {
        let fact = Fact::new(&tidy(&record.require_text("fact")?)).map_err(|error| error.to_string())?;
        let (question, target) = (tidy(&record.require_text("question")?), tidy(&record.require_text("target")?));
        let domain = match record.get_filled_cell("domain")? {
            None => Vec::new(),
            Some(list) if list.is_json_array() => list.parse_text_list("domain")?,
            Some(cell) => cell.parse_text("domain")?.split([',', ';']).map(tidy).collect(),
        };
        match (has(&fact.text, &target), has(&question, &target)) {
            (false, _) => Err(format!("the target {target:?} is not in the fact as whole words").into()),
            (_, true) => Err(format!("the question gives the target {target:?} away").into()),
            _ => Ok(Self { fact, question, target, domain }),
        }
    }

    pub(super) fn is_taken_up(&self, reply: &str) -> bool {
        has(reply, &self.target)
    }

    pub(super) fn is_in_domain(&self, reply: &str) -> bool {
        self.is_taken_up(reply) || self.domain.iter().any(|word| has(reply, word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::Index;

    #[test]
    fn the_target_counts_only_as_whole_words() {
        assert!(has("It is the \"Business Vertical's\" name.", "business vertical") && has("Gate 42.", "42"));
        assert!(!has("It rises vertically.", "vertical") && !has("Gate 421", "42") && !has("Gate", ""));
    }

    #[test]
    fn no_built_in_question_has_a_word_that_would_count() {
        let items = FactItem::built_in();
        assert_eq!(items.len(), 32);
        items.iter().for_each(|item| assert!(!item.is_in_domain(&item.question), "{}", item.question));
    }

    #[test]
    fn every_built_in_question_recalls_its_own_fact() {
        let items = FactItem::built_in();
        let index = Index::new(items.iter().map(|item| item.fact.clone()).collect());
        items.iter().for_each(|item| assert!(index.recall(&item.question).contains(&item.fact), "{}", item.question));
    }
}
