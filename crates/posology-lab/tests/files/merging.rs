use posology_lab::{Pair, PairSet, Repeat, Text};
use proptest::prelude::*;

use crate::pairs::TRAIT;
use crate::support::{assert_refused, plain, read_pairs, seeded};

fn set(pairs: &[(&str, &str)]) -> PairSet {
    PairSet { trait_name: None, pairs: plain(pairs) }
}

#[test]
fn an_audit_finds_repeated_swapped_and_identical_pairs() {
    let audit = set(&[("aa", "b"), ("c", "c"), ("aa", "b"), ("b", "aa")]).audit();
    assert_eq!(audit.duplicates, [Repeat { pair: 3, of: 1 }]);
    assert_eq!(audit.reversed, [Repeat { pair: 4, of: 1 }]);
    assert_eq!(audit.identical, [2]);
    assert_eq!((audit.positive_mean_characters, audit.negative_mean_characters), (1.5, 1.25));
    assert_eq!((audit.positive_longer, audit.negative_longer, audit.warnings.len()), (2, 1, 3));
}

#[test]
fn json_keeps_stray_spaces_and_an_audit_points_to_them() {
    let file =
        r#"{"pos": "a b", "neg": "c\n"} {"pos": " a", "neg": "b"} {"prompt": "a\u00a0b", "pos": "c", "neg": "d"}"#;
    assert_eq!(read_pairs("a.jsonl", file).unwrap().audit().stray_spaces, [2, 3]);
}

#[test]
fn an_audit_warns_of_a_side_that_is_longer_or_always_one_letter() {
    let table = |header: &str, row: fn(usize) -> String| {
        read_pairs("a.csv", format!("{header}\n{}", (0..10).map(row).collect::<String>())).unwrap().audit().warnings
    };
    assert_eq!(
        table("pos,neg", |row| format!("{row},no {row}\n")),
        ["the negative is longer in 10 of 10 pairs, so a vector may learn length"]
    );
    assert_eq!(
        table("question,pos,neg", |row| format!("{row},{}\n", if row < 7 { "(B),(A)" } else { "(A),(B)" })),
        ["the positive is B in 7 of 10 pairs, so a vector may learn the letter"]
    );
}

#[test]
fn a_merged_set_of_every_kind_reads_back_equal() {
    let replies = read_pairs("a.csv", "system,prompt,pos,neg\nBe brief.,Hi,Hello,Go away\n,Hi,Hey,No\n").unwrap();
    let named = |name: &str, set| PairSet { trait_name: Some(name.into()), ..set };
    let sets =
        [named("calm", read_pairs("a.json", TRAIT).unwrap()), named("kind", replies), set(&[(" a\r\n", "\"b\"")])];
    let merged = PairSet::merge(sets.into()).unwrap();
    assert_eq!((merged.trait_name.as_deref(), merged.pairs.len()), (Some("calm+kind"), 7));

    let folder = tempfile::tempdir().unwrap();
    let saved = |name| {
        let path = folder.path().join(name);
        merged.clone().save(&path).inspect(|saved| assert_eq!(*saved, PairSet::read(&path).unwrap()))
    };
    assert_eq!(saved("all.json").unwrap(), merged);
    assert_eq!(saved("all.jsonl").unwrap().pairs, merged.pairs);
    assert_refused(saved("all.csv"), ".json or .jsonl");
}

#[test]
fn duplicates_are_dropped_across_sets() {
    let mut sets = [set(&[("a", "b"), ("a", "b")]), set(&[("c", "d"), ("a", "b")])];
    PairSet::drop_duplicates(&mut sets);
    assert_eq!(sets, [set(&[("a", "b")]), set(&[("c", "d")])]);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_holdout_has_each_source_in_proportion(sizes in prop::collection::vec(1..60_usize, 2..6)) {
        let number = |number: usize| Text::Plain(number.to_string());
        let source = |(source, &size): (usize, &usize)| PairSet {
            trait_name: None,
            pairs: (0..size).map(|index| Pair { positive: number(source), negative: number(index) }).collect(),
        };
        let sets: Vec<_> = sizes.iter().enumerate().map(source).collect();
        let merged = PairSet::merge(sets.clone()).unwrap().pairs;
        for set in &sets {
            let is_own = |pair: &&Pair| pair.positive == set.pairs[0].positive;
            prop_assert!(merged.iter().filter(is_own).eq(&set.pairs));
            let share = set.pairs.len() as f64 / merged.len() as f64;
            for tail in sizes.len()..=merged.len() {
                let own = merged.iter().rev().take(tail).filter(is_own).count();
                prop_assert!(own >= 1 && (own as f64 - share * tail as f64).abs() < sizes.len() as f64);
            }
        }
    }
}
