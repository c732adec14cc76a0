//! Picking the facts that match a message, by BM25 over stemmed words.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, LazyLock, PoisonError};

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_segmentation::UnicodeSegmentation;

use super::Fact;
use crate::{Result, Store, stats};

const MOST_RECALLED: usize = 4;
/// A fact is recalled only with at least this share of the best one's score.
const CUT_OFF: f64 = 0.5;
/// BM25's k1,
const SATURATION: f64 = 1.2;
/// and its b.
const LENGTH_WEIGHT: f64 = 0.75;

/// Words in lower case, without their accents.
pub(super) fn words(text: &str) -> Vec<String> {
    let plain: String = text.nfkd().filter(|&c| !is_combining_mark(c)).flat_map(char::to_lowercase).collect();
    plain.replace('’', "'").unicode_words().map(|word| word.trim_end_matches("'s").into()).collect()
}

/// How often a text has each stem, apart from the commonest words. `known` saves stemming a word twice.
fn stems(text: &str, known: &mut HashMap<String, Option<String>>) -> BTreeMap<String, f64> {
    static COMMON: LazyLock<HashSet<&str>> =
        LazyLock::new(|| stop_words::get(stop_words::Language::English).iter().copied().collect());
    let (stemmer, mut counts) = (Stemmer::create(Algorithm::English), BTreeMap::new());
    let stem = |word: &String| (!COMMON.contains(word.as_str())).then(|| stemmer.stem(word).into());
    for stem in words(text).into_iter().filter_map(|word| known.entry(word).or_insert_with_key(stem).clone()) {
        *counts.entry(stem).or_default() += 1.0;
    }
    counts
}

/// The `bm25` crate knows a word only by a hash, which order numbers often share, and tries every word of a message on
/// every fact that has any of them.
pub(crate) struct Index {
    facts: Vec<Fact>,
    /// Of each fact, in stems, over the mean.
    relative_lengths: Vec<f64>,
    /// For each stem, the facts that have it, and how often.
    postings: HashMap<String, Vec<(usize, f64)>>,
}

impl Index {
    pub(super) fn new(facts: Vec<Fact>) -> Self {
        let (mut lengths, mut postings) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        let mut known = HashMap::new();
        for (index, stems) in facts.iter().map(|fact| stems(&fact.text, &mut known)).enumerate() {
            lengths.push(stems.values().sum());
            stems.into_iter().for_each(|(stem, count)| postings.entry(stem).or_default().push((index, count)));
        }
        let mean = stats::mean(&lengths);
        Self { facts, relative_lengths: lengths.iter().map(|length| length / mean).collect(), postings }
    }

    /// Of the facts that share a stem with the message.
    fn scores(&self, message: &str) -> HashMap<usize, f64> {
        let mut scores = HashMap::new();
        for (stem, repeats) in stems(message, &mut HashMap::new()) {
            let Some(holders) = self.postings.get(&stem) else { continue };
            let rarity = ((self.facts.len() as f64 + 1.0) / (holders.len() as f64 + 0.5)).ln();
            for &(index, count) in holders {
                let damping = SATURATION * (1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * self.relative_lengths[index]);
                *scores.entry(index).or_default() += repeats * rarity * count * (SATURATION + 1.0) / (count + damping);
            }
        }
        scores
    }

    /// The best first, and the older first among equals.
    pub(super) fn recall(&self, message: &str) -> Vec<Fact> {
        let mut found = Vec::from_iter(self.scores(message));
        found.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let kept = found.iter().take(MOST_RECALLED).filter(|(_, score)| *score >= CUT_OFF * found[0].1);
        kept.map(|&(index, _)| self.facts[index].clone()).collect()
    }
}

impl Store {
    /// The stored facts that match a message. Another process's changes count at once.
    pub fn recall(&self, message: &str) -> Result<Vec<Fact>> {
        let identity = self.list_identity::<Fact>()?;
        let mut cached = self.fact_index.lock().unwrap_or_else(PoisonError::into_inner);
        let index = match cached.as_ref().filter(|(known, _)| *known == identity) {
            Some((_, index)) => Arc::clone(index),
            None => Arc::clone(&cached.insert((identity, Arc::new(Index::new(self.facts()?)))).1),
        };
        drop(cached);
        Ok(index.recall(message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_recalls_the_facts_that_share_its_rare_words_in_any_form() {
        let texts = [
            "The café opens at nine.",
            "The office opens at ten.",
            "Our printers are in the basement.",
            "東京の事務所は三階です。",
        ];
        let index = Index::new(texts.map(|text| Fact::new(text).unwrap()).into());
        let recalled = |message| index.recall(message).into_iter().map(|found| found.text).collect::<Vec<_>>();
        assert_eq!(recalled("When is the CAFE’s opening?"), [texts[0]]);
        assert_eq!(recalled("Where is a printer?"), [texts[2]]);
        assert_eq!(recalled("事務所はどこ"), [texts[3]]);
        assert!(recalled("What is the matter at the moment?").is_empty());
        assert!(Index::new(Vec::new()).recall("anything").is_empty());
    }

    #[test]
    fn a_number_recalls_only_itself_with_the_score_worked_on_paper() {
        let index = Index::new(["Order 10094, 10094.", "Oslo."].map(|text| Fact::new(text).unwrap()).into());
        assert!(index.recall("10019").is_empty());
        // ln 2 · 2 · 2.2 / (2 + 1.2 · (0.25 + 0.75 · 3/2))
        assert!((index.scores("10094")[&0] - 0.835_575).abs() < 1e-6);
    }
}
