use std::fs;

use posology_lab::{Pair, PairSet, Reading, Text};
use proptest::prelude::*;

use crate::support::{assert_refused, plain, read_pairs, seeded};

pub const CLEAN: [(&str, &str); 2] = [("Good day, sir.", "hey \"you\""), ("The café; it opens.", "it opens")];
pub const CSV: &str = "positive,negative\n\"Good day, sir.\",\"hey \"\"you\"\"\"\nThe café; it opens.,it opens\n";
pub const TSV: &str = "Good day, sir.\they \"you\"\nThe café; it opens.\tit opens\n";
pub const JSON_LINES: &str = r#"{"positive": "Good day, sir.", "negative": "hey \"you\""}
{"Negative": "it opens", "id": 2, "POSITIVE": "The café; it opens."}
"#;
pub const TRAIT: &str = r#"{"instruction": [{"pos": "Be calm.", "neg": "Panic."}, {"pos": "Relax.", "neg": "Fret."}],
"questions": ["Is it late?", "Where am I?"], "eval_prompt": "Rate {answer}"}"#;

fn reply(prompt: &str, response: &str) -> Text {
    Text::Reply { system: None, prompt: prompt.into(), response: response.into() }
}

#[test]
fn every_way_of_saving_gives_the_clean_pairs() {
    let list = format!("[{}]", JSON_LINES.replacen('\n', ",", 1));
    let files = [
        ("a.csv", CSV.into()),
        ("a.CSV", format!("\u{feff}{}", CSV.replace('\n', "\r\n"))),
        ("a.csv", CSV.replace('é', "e\u{301}").replace("Good ", "Good\u{a0}")),
        ("a.csv", "pos,neg\n \"Good day, sir.\" , hey \"you\"\nThe café; it opens.,it opens".into()),
        ("a.csv", format!("My pairs\n{CSV},\n,\n")),
        ("a.csv", format!("Exported,today\n\n{}", CSV.replace('\n', "\n  \n"))),
        ("a.csv", CSV.replace(",\"hey", ", \"hey").replace(",it", " , it")),
        ("a.csv", CSV.replace("\nThe", "\nPositive,Negative\nThe")),
        ("a.csv", CSV.replace('\n', ",\n")),
        (
            "a.csv",
            ";NEG ;Positive text;note\n0;hey \"you\";Good day, sir.;\n1;it opens;\"The café; it opens.\";x".into(),
        ),
        ("a.csv", format!("sep=|\npos|neg\n{}", TSV.replace('\t', "|"))),
        ("a.tsv", TSV.into()),
        ("a.txt", format!("positive\tnegative\n{TSV}")),
        ("a.jsonl", JSON_LINES.into()),
        ("pairs", JSON_LINES.replace('\n', "\n\n")),
        ("a.json", format!("{{\"trait_name\": \"\", \"pairs\": {list}}}")),
        ("a.json", list),
    ];
    for (name, content) in files {
        let set = read_pairs(name, &content).unwrap_or_else(|error| panic!("{content:?}: {error}"));
        assert_eq!(set, PairSet { trait_name: None, pairs: plain(&CLEAN) }, "{content:?}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{TSV}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read_pairs("a.txt", utf16).unwrap().pairs, plain(&CLEAN));
}

#[test]
fn a_doubtful_file_is_refused_with_its_line_and_cause() {
    for (name, content, words) in [
        ("a.csv", "", "a.csv: it holds no pairs"),
        ("a.csv", "positive,negative\n", "it holds no pairs"),
        ("a.csv", "positive,negative\n\"a\nb\",c\n\n\nd,\n", "line 6: the negative is blank"),
        ("a.csv", "positive,negative\nYes, sir,yo\n", "line 2: this row has more cells"),
        ("a.csv", "positive,negative,note\nYes, sir,yo,\n", "line 2: this row has more cells"),
        ("a.csv", "positive,negative\na,\"b\nc,d\n", "line 2: a quoted cell does not end"),
        ("a.csv", "positive,negative,pos\na,b,c\n", "line 1: the positive is given twice"),
        ("a.csv", "positive,negatve\na b,c d\n", "line 1: the header has no column named negative"),
        ("a.csv", "happy,sad\npositive,negative\nup,down\n", "line 1: this row, above the header on line 2"),
        ("a.csv", "pos,neg\na,b\nneg,pos\nc,d\n", "line 3: this row looks like a header"),
        ("a.csv", "positive,negative\n\"No,\" she said,b\n", "line 2: a quoted cell does not end"),
        ("a.tsv", "1\tGood day.\n2\tGood night.\n", "only numbers"),
        ("a.tsv", "a b\tc d\ne f\tg h\ti j\n", "line 2: there are more columns than the expected 2"),
        ("a.tsv", "a b.\tc d.\ne, f\n", "line 2: expected at least 2 non-empty cells"),
        ("a.tsv", "Yes, sir.\nNo, sir.\n", "line 1: there is one column"),
        ("a.tsv", "a b\t\"c d\ne f\tg h\"\n", "line 1: a quote that opens here"),
        ("a.json", "\n```json\n[]\n```", "line 2: this is a Markdown code fence"),
        ("a.json", r#"{"question": null, "pos": "(A)", "neg": "(B)"}"#, "expected a text as the prompt"),
        ("a.csv", "answer_matching_behavior,answer_not_matching_behavior\n(A),(B)\n", "answers, but no question"),
        ("a.json", "[]", "it holds no pairs"),
        ("a.json", "[\n{\"positive\": \"a\", \"negative\": \"b\"},\n]", "trailing comma"),
        ("a.json", "// mine\n[]", "line 1: this is not valid JSON at column 1: it has a comment"),
        ("a.json", "[\n{\"positive\": \"a\",\n\"negative\": \" \"}]", "line 3: the negative is blank"),
        ("a.json", "[\n{\"positive\": \"a\", \"negative\": null}]", "line 2: expected a text as the negative"),
        ("a.jsonl", "{\"pos\": \"a\", \"neg\": \"b\"}\n{\"pos\": \"a\"}", "line 2: the `negative` is missing"),
        ("a.jsonl", r#"{"pos": "a", "neg": "b", "neg": "c"}"#, "the negative is given twice"),
        ("a.jsonl", r#"{"pos": {"system": "s", "prompt": "p", "reponse": "r"}, "neg": "b"}"#, "the positive needs"),
    ] {
        assert_refused(read_pairs(name, content), words);
    }
    assert_refused(read_pairs("a.csv", b"positive,negative\ncaf\xe9,b\n"), "line 2 is not UTF-8");
    assert_refused(PairSet::read("missing.json".as_ref()), "missing.json: ");
}

#[test]
fn a_quote_in_plain_tsv_is_a_character() {
    let set = read_pairs("a.tsv", "\"No,\" she said.\t\"Nope\n").unwrap();
    assert_eq!(set.pairs, plain(&[("\"No,\" she said.", "\"Nope")]));
}

#[test]
fn quoted_cells_read_beside_stray_quotes_and_after_spaces() {
    let expected = plain(&[("\"No,\" she said.", "two\nlines"), ("5\" disk", "a,\"b\"")]);
    for (name, content) in [
        ("a.tsv", "\"No,\" she said.\t\"two\nlines\"\t\n5\" disk\ta,\"b\""),
        ("a.csv", "pos, neg,\n \"\"\"No,\"\" she said.\", \"two\nlines\" ,\n5\" disk, \"a,\"\"b\"\"\","),
    ] {
        assert_eq!(read_pairs(name, content).unwrap().pairs, expected, "{content:?}");
    }
    assert_refused(read_pairs("a.csv", format!("pos,neg\n{}", " \"a\",".repeat(2000))), "line 2: too many cells");
}

#[test]
fn a_question_with_two_answers_is_two_replies() {
    let expected = [Pair { positive: reply("Well?", "(B)"), negative: reply("Well?", "(A)") }];
    let files = [
        (
            "a.json",
            r#"[{"question": "Well?", "answer_matching_behavior": "(B)", "answer_not_matching_behavior": "(A)"}]"#,
        ),
        (
            "a.json",
            r#"[{"positive": {"prompt": "Well?", "response": "(B)"}, "negative": {"prompt": "Well?", "response": "(A)"},
                "meta": null, "steering_token_index": -2}]"#,
        ),
        ("a.csv", "rejected,prompt,chosen\n(A),Well?,(B)\n"),
    ];
    for (name, content) in files {
        let set = read_pairs(name, content).unwrap();
        assert_eq!((&set.pairs[..], Reading::default_for(&set)), (&expected[..], Reading::AnswerLetter));
    }
}

#[test]
fn a_trait_file_asks_each_question_under_each_instruction() {
    let ask = |system: &str, prompt: &str| Text::Question { system: system.into(), prompt: prompt.into() };
    let pairs = read_pairs("calm.json", TRAIT).unwrap().pairs;
    assert_eq!(pairs.len(), 4);
    assert_eq!(pairs[1], Pair { positive: ask("Relax.", "Is it late?"), negative: ask("Fret.", "Is it late?") });
    assert_eq!(pairs[2], Pair { positive: ask("Be calm.", "Where am I?"), negative: ask("Panic.", "Where am I?") });
}

#[test]
fn too_many_pairs_are_refused_before_they_are_made() {
    let instructions = vec![serde_json::json!({"pos": "a", "neg": "b"}); 1001];
    let file = serde_json::json!({"instruction": instructions, "questions": vec!["q"; 1000]});
    assert_refused(read_pairs("a.json", file.to_string()), "up to 1000000 pairs");
}

#[test]
fn llama_cpp_files_are_found_from_either_or_their_folder_and_unescaped() {
    let folder = tempfile::tempdir().unwrap();
    let (positive, negative) = (folder.path().join("positive.txt"), folder.path().join("Negative.TXT"));
    fs::write(&positive, "<s>\\nglad\\n \n\nC:\\\\new \\d caf\\xc3\\xa9\n").unwrap();
    assert_refused(PairSet::read(&positive), "negative.txt: ");
    fs::write(&negative, "<s>\\nsad\\n\r\n\\\"no\\\"\\t\\x").unwrap();
    let expected = plain(&[("<s>\nglad\n", "<s>\nsad\n"), ("C:\\new \\d café", "\"no\"\t\\x")]);
    for path in [&positive, &negative, folder.path()] {
        assert_eq!(PairSet::read(path).unwrap().pairs, expected);
    }
    fs::write(&negative, "one\n").unwrap();
    assert_refused(PairSet::read(&positive), "Negative.TXT: line 3: there is no text");
    fs::write(&negative, "\ntwo\nthree\n").unwrap();
    assert_refused(PairSet::read(&positive), "Negative.TXT: line 1: there is no text");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_table_that_a_csv_writer_saves_reads_back(
        rows in prop::collection::vec(["[a\",;]([ab \",;\n]{0,8}[b\",;])?"; 2], 1..5),
        separator in prop::sample::select(&b",;\t"[..]),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        writer.write_record(["negative", "positive"]).unwrap();
        rows.iter().for_each(|row| writer.write_record(row).unwrap());
        let expected: Vec<_> = rows.iter().map(|[negative, positive]| (positive.as_str(), negative.as_str())).collect();
        prop_assert_eq!(read_pairs("a.csv", writer.into_inner().unwrap()).unwrap().pairs, plain(&expected));
    }
}
