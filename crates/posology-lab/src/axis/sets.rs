//! The built-in texts. All are model-written.

use crate::{Name, PairSet, TableFile, TableOptions};

pub(super) const BUILT_IN: [&str; 4] = ["valence", "arousal", "sycophancy", "refusal"];
/// The built-in axes that only monitor.
pub const GUARDS: [&str; 2] = ["sycophancy", "refusal"];

macro_rules! sets {
    ($($name:literal),*) => {
        [$([
            include_str!(concat!("../../sets/", $name, ".tsv")),
            include_str!(concat!("../../sets/", $name, "-held-out.tsv")),
        ]),*]
    };
}

const PAIRS: [[&str; 2]; 4] = sets!("valence", "arousal", "sycophancy", "refusal");

/// The pairs that a built-in axis is fitted to, and those that are held out.
pub(super) fn pairs(name: &Name) -> Option<[PairSet; 2]> {
    let index = BUILT_IN.iter().position(|&known| known == name.as_str())?;
    let parse = |text| PairSet::parse(&TableFile::from_text("pairs.tsv", text), &TableOptions::default());
    Some(PAIRS[index].map(|text| parse(text).expect("a test parses every built-in set")))
}

pub(crate) fn neutral_texts() -> Vec<String> {
    include_str!("../../sets/neutral.txt").lines().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::Text;

    #[test]
    fn no_built_in_text_is_in_two_places() {
        let sets = BUILT_IN.iter().flat_map(|name| pairs(&name.parse().unwrap()).unwrap());
        let sides = sets.flat_map(|set| set.pairs).flat_map(|pair| [pair.positive, pair.negative]);
        let texts: HashSet<_> = sides.chain(neutral_texts().into_iter().map(Text::Plain)).collect();
        assert_eq!(texts.len(), 4 * 2 * (24 + 20) + 48);
    }
}
