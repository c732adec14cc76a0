//! How replies are written and ended.

use std::fs;
use std::sync::mpsc;

use posology_engine::*;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

/// Forces the bytes of a text, one a token, and then the end token.
struct Script(std::vec::IntoIter<u8>);

impl Constraint for Script {
    fn compute_mask(&mut self) -> Result<Vec<u32>, String> {
        let token = self.0.next().map_or(256, usize::from);
        let mut mask = vec![0; token / 32];
        mask.push(1 << (token % 32));
        Ok(mask)
    }

    fn accept(&mut self, _: Token) -> Result<(), String> {
        Ok(())
    }
}

fn scripted(text: &[u8]) -> Generation {
    Generation {
        max_tokens: 200,
        constraint: Some(Box::new(Script(Vec::from(text).into_iter()))),
        ..Generation::default()
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn streamed_text_is_the_whole_text_though_characters_and_stops_span_tokens(
        text in "[aé東😀 ]{0,20}", stop in "[aé東😀]{2}", max_tokens in 1..60usize,
    ) {
        let generation = Generation { max_tokens, stop: vec![stop.clone()], ..scripted(text.as_bytes()) };
        let reply = tiny(&Options::default()).run(Request::generate(vec![1], generation)).unwrap();
        let whole = String::from_utf8_lossy(&text.as_bytes()[..max_tokens.min(text.len())]);
        let expected = match whole.split_once(&stop) {
            Some((before, _)) => (before, Finish::StopString),
            None => (&*whole, if max_tokens > text.len() { Finish::EndToken } else { Finish::Length }),
        };
        assert_eq!((reply.text.as_str(), reply.outcome.finish), expected);
    }
}

#[test]
fn stray_bytes_become_replacement_characters() {
    let reply = tiny(&Options::default()).run(Request::generate(vec![1], scripted(b"a\xffb\xe6\x9d"))).unwrap();
    assert_eq!(reply.text, "a\u{fffd}b\u{fffd}");
}

#[test]
fn a_halt_needs_its_tokens_in_a_row() {
    let halt = Halt { signal: Signal::Repetition, threshold: Threshold::Above(0.2), for_tokens: 2 };
    let generation = Generation { halts: vec![halt], ..scripted(b"abcabcabcabc") };
    let reply = tiny(&Options::default()).run(Request::generate(vec![1], generation)).unwrap();
    // One of 4 trigrams repeats after 6 tokens, and 2 of 5 after 7.
    assert_eq!((reply.text.as_str(), reply.outcome.finish), ("abcabca", Finish::Halted { rule: 0, value: 0.4 }));
}

#[test]
fn a_reply_ends_with_the_context() {
    let generation = Generation { ignore_end_tokens: true, ..Generation::greedy(1000) };
    let reply = tiny(&Options::default()).run(Request::generate(vec![1; 250], generation)).unwrap();
    assert_eq!((reply.tokens.len(), reply.outcome.finish), (6, Finish::Length));
}

#[test]
fn an_addition_has_its_stated_length_and_direction() {
    let engine = tiny(&Options::default());
    let read = |interventions| {
        let capture = Capture { layers: vec![Layer(1)], positions: 0..3, pooling: Pooling::Each };
        engine.run(Request { interventions, ..Request::capture(vec![1, 2, 3], capture) }).unwrap().outcome.captures[0]
            .layers[0]
            .clone()
    };
    let (plain, steered) = (read(vec![]), read(vec![add(1, 72, 2.5, 2)]));
    assert_eq!(plain[..144], steered[..144]);
    for ((plain, steered), v) in plain[144..].iter().zip(&steered[144..]).zip(direction("direction", 72).values()) {
        assert!((steered - plain - 2.5 * v).abs() < 1e-5);
    }
}

#[test]
fn a_dropped_ticket_ends_the_request_and_frees_its_pages() {
    let engine = tiny(&Options::default());
    // Without a buffer, the engine waits at each token until it is taken.
    let (sender, events) = mpsc::sync_channel(0);
    let sink: Sink = Box::new(move |event| sender.send(event).unwrap());
    let generation = Generation { ignore_end_tokens: true, ..Generation::greedy(200) };
    let tickets = engine.submit([(Request::generate(vec![1; 20], generation), sink)]).unwrap();
    events.recv().unwrap();
    drop(tickets);
    assert!(events.iter().count() <= 1);
    assert_eq!(engine.stats().pages_in_use, 0);
}

#[test]
fn a_phrase_is_followed_to_its_end_or_dropped_at_its_first_miss() {
    let engine = tiny(&Options::default());
    let ids = |phrase: &[Token], banned: Token| {
        let mut generation =
            Generation { phrase: Some(Phrase { tokens: phrase.into(), bias: 40.0 }), ..Generation::greedy(5) };
        generation.sampling.logit_bias.push((banned, -100.0));
        engine
            .run(Request::generate(vec![1, 2, 3], generation))
            .unwrap()
            .tokens
            .iter()
            .map(|token| token.id)
            .collect::<Vec<_>>()
    };
    assert_eq!(ids(&[65, 66, 67, 68], 0)[..4], [65, 66, 67, 68]);
    assert_eq!(ids(&[65, 66, 67, 68], 66), ids(&[65], 66));
}

#[test]
fn a_constraint_that_panics_fails_its_request_alone() {
    struct Broken;
    impl Constraint for Broken {
        fn compute_mask(&mut self) -> Result<Vec<u32>, String> {
            panic!("no mask")
        }

        fn accept(&mut self, _: Token) -> Result<(), String> {
            Ok(())
        }
    }
    let engine = tiny(&Options::default());
    let broken = Generation { constraint: Some(Box::new(Broken)), ..Generation::greedy(2) };
    assert_eq!(engine.run(Request::generate(vec![1], broken)), Err(RequestError::Bug("no mask".into())));
    assert_eq!(engine.run(Request::generate(vec![1], scripted(b"well"))).unwrap().text, "well");
}

#[test]
fn a_text_is_opened_once_and_never_closed() {
    let folder = tiny_model(&fixture("tiny-tied"));
    let path = folder.path().join("tokenizer.json");
    let mut file: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let [mark, text] =
        [("SpecialToken", "<end>"), ("Sequence", "A")].map(|(kind, id)| json!({kind: {"id": id, "type_id": 0}}));
    let (opened, bare): ([&[Token]; 3], [&[Token]; 3]) = ([&[256], &[256, 98], &[256, 98]], [&[], &[98], &[256, 98]]);
    for (frame, expected) in
        [(json!([mark, text]), opened), (json!([mark, text, mark]), opened), (json!([text, mark]), bare)]
    {
        file["post_processor"] = json!({
            "type": "TemplateProcessing",
            "single": frame,
            "pair": [text, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<end>": {"id": "<end>", "ids": [256], "tokens": ["<end>"]}},
        });
        fs::write(&path, file.to_string()).unwrap();
        let engine = try_load(folder.path(), &Options::default()).unwrap();
        assert_eq!(["", "b", "<end>b"].map(|text| engine.tokenizer().encode_text(text).unwrap()), expected, "{frame}");
    }
}
