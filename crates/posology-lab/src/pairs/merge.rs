//! Several sets as one, and writing it.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{PairSet, check_count};
use crate::error::InFile;
use crate::text_file::{check_size, extension};
use crate::{Error, OutputKind, Result, write_atomically};

const PAIRS_FILE: OutputKind =
    OutputKind { description: "a file that `pairs merge` wrote", matches_content: is_merged_pairs_file };

impl PairSet {
    /// Interleaves sets in proportion to their sizes, each in its own order.
    ///
    /// A holdout is the end of a set, so the places are dealt from the end: first one to every set, and then each to
    /// the set that has given the least share of its pairs.
    pub fn merge(sets: Vec<Self>) -> Result<Self> {
        check_count(sets.iter().map(|set| set.pairs.len()).sum()).map_err(Error::Invalid)?;
        let (mut names, mut placed) = (Vec::new(), Vec::new());
        for Self { trait_name, pairs } in sets {
            names.extend(trait_name.filter(|name| !names.contains(name)));
            let size = pairs.len() as u64;
            placed.extend(pairs.into_iter().zip((0..size).rev()).map(|(pair, from_end)| (from_end, size, pair)));
        }
        placed.sort_by(|(a, a_size, _), (b, b_size, _)| (b * a_size).cmp(&(a * b_size)));
        Ok(Self {
            trait_name: (!names.is_empty()).then(|| names.join("+")),
            pairs: placed.into_iter().map(|(_, _, pair)| pair).collect(),
        })
    }

    /// Keeps only the first of equal pairs, across all the sets.
    pub fn drop_duplicates(sets: &mut [Self]) {
        let mut seen = HashSet::new();
        let are_first: Vec<bool> = sets.iter().flat_map(|set| &set.pairs).map(|pair| seen.insert(pair)).collect();
        let mut are_first = are_first.into_iter();
        sets.iter_mut().for_each(|set| set.pairs.retain(|_| are_first.next() == Some(true)));
    }

    /// Rejects a path that [`PairSet::save`] must not replace, or that is one of `input_paths`.
    pub fn check_output(path: &Path, input_paths: &[&Path]) -> Result<()> {
        PAIRS_FILE.check_path(path, input_paths)
    }

    /// Writes `.json`, or `.jsonl`, which has no place for the trait's name. Returns the set as it will be read.
    pub fn save(mut self, path: &Path) -> Result<Self> {
        Self::check_output(path, &[])?;
        let text = match extension(path).as_str() {
            "json" => serde_json::to_string_pretty(&self).map(|json| json + "\n"),
            "jsonl" => {
                self.trait_name = None;
                self.pairs.iter().map(|pair| serde_json::to_string(pair).map(|json| json + "\n")).collect()
            }
            _ => return Err(Error::file(path, "pairs are written as .json or .jsonl")),
        };
        let text = text.in_file(path)?;
        // Nothing could read it back.
        check_size(text.as_bytes()).in_file(path)?;
        write_atomically(path, text.as_bytes()).map(|()| self)
    }
}

/// Whether the first JSON value has exactly the keys that [`PairSet::save`] writes. A trait file, or a data set with
/// other columns, also reads as pairs, but holds more than a merged file does.
fn is_merged_pairs_file(content: &mut dyn Read) -> bool {
    let object = BTreeMap::<String, IgnoredAny>::deserialize(&mut serde_json::Deserializer::from_reader(content));
    let object = object.unwrap_or_default();
    let keys: Vec<_> = object.keys().map(String::as_str).collect();
    matches!(keys[..], ["pairs"] | ["pairs", "trait_name"] | ["negative", "positive"])
}
