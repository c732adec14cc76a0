//! The table reader. The workbooks and Parquet files come from scripts/table_fixtures.py.

use std::fs;
use std::path::{Path, PathBuf};

use posology_lab::facts::FactItem;
use posology_lab::score::Item;
use posology_lab::{Conversation, Location, Pair, PairSet, PromptRow, Result, TableFile, TableOptions, Text, TextKind};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::pairs::{CLEAN, CSV, TSV};
use crate::support::{assert_refused, plain, read_pairs, seeded, with_file};

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tables").join(name)
}

fn build_options(columns: &str, no_header: bool) -> TableOptions {
    let columns = columns.split_terminator(',').map(|mapping| mapping.parse().unwrap()).collect();
    TableOptions { columns, no_header, ..TableOptions::default() }
}

fn read_pairs_with(name: &str, content: &str, options: &TableOptions) -> Result<Vec<Pair>> {
    with_file(name, content, |path| PairSet::read_with_options(path, options)).map(|set| set.pairs)
}

fn read_prompts(name: &str, content: &str, options: &TableOptions) -> Result<Vec<PromptRow>> {
    with_file(name, content, |path| TableFile::read(path)?.parse_prompts(options, 100))
}

fn read_texts(name: &str, content: &str, options: &TableOptions) -> Result<Vec<String>> {
    let rows = with_file(name, content, |path| TableFile::read(path)?.parse_texts(TextKind::Text, options, 3))?;
    Ok(rows.into_iter().map(|row| row.text).collect())
}

fn build_reply_pair(system: Option<&str>, prompt: &str, positive: &str, negative: &str) -> Vec<Pair> {
    let build_reply = |response: &str| Text::Reply {
        system: system.map(String::from),
        prompt: prompt.into(),
        response: response.into(),
    };
    vec![Pair { positive: build_reply(positive), negative: build_reply(negative) }]
}

#[test]
fn workbooks_and_parquet_files_give_the_same_pairs_as_csv() {
    for name in [
        "pairs-pandas.parquet",
        "pairs-polars.parquet",
        "pairs-gzip.parquet",
        "pairs-pandas.xlsx",
        "pairs-polars.xlsx",
        "pairs-titled.xlsx",
    ] {
        let bytes = fs::read(get_fixture_path(name)).unwrap();
        assert_eq!(read_pairs(name, &bytes).unwrap().pairs, plain(&CLEAN), "{name}");
        assert_eq!(read_pairs("no-extension", &bytes).unwrap().pairs, plain(&CLEAN), "{name}");
        assert_refused(read_pairs(name, &bytes[..bytes.len() / 2]), "it is not a readable");
    }
}

#[test]
fn parquet_lists_and_structs_read_as_json_does() {
    let pairs = PairSet::read(&get_fixture_path("preferences.parquet")).unwrap().pairs;
    assert_eq!(pairs, build_reply_pair(None, "Hi", "Hello!", "Go away."));
    let items = Item::read(&get_fixture_path("items.parquet"), &TableOptions::default()).unwrap();
    assert_eq!(items, [Item { question: "Two plus two?".into(), choices: vec!["5".into(), "4".into()], answer: 1 }]);
}

#[test]
fn workbook_cells_read_as_a_spreadsheet_shows_them() {
    let file = TableFile::read(&get_fixture_path("values.xlsx")).unwrap();
    let rows = file.parse_texts(TextKind::Text, &TableOptions::default(), 10).unwrap();
    let texts: Vec<_> = rows.iter().map(|row| row.text.as_str()).collect();
    assert_eq!(texts, ["42", "0.3", "TRUE", "2024-02-01", "two\nlines"]);
    assert_eq!(rows[0].location, Location::Row(2));
}

#[test]
fn binary_table_errors_name_the_cause_and_the_option_that_resolves_it() {
    for (name, expected) in [
        ("brotli.parquet", "compressed with BROTLI; write it with snappy"),
        ("formula-error.xlsx", "row 3: the negative is the formula error #N/A"),
        ("two-sheets.xlsx", r#"give --sheet with one of "Train", "Test""#),
        ("unknown-header.xlsx", "give --columns positive=NAME,negative=NAME; if it is data, give --no-header"),
    ] {
        assert_refused(PairSet::read(&get_fixture_path(name)), expected);
    }
    for (name, options) in [
        ("two-sheets.xlsx", TableOptions { sheet: Some("test".into()), ..TableOptions::default() }),
        ("unknown-header.xlsx", build_options("positive=polite,negative=rude", false)),
    ] {
        assert_eq!(PairSet::read_with_options(&get_fixture_path(name), &options).unwrap().pairs, plain(&CLEAN));
    }
}

#[test]
fn a_header_with_the_negative_first_keeps_the_sides() {
    for (name, content) in [
        ("a.csv", "Negative sentence,Positive sentence\nIt was dull,It was fun\n"),
        ("a.tsv", "Negative sentence\tPositive sentence\nIt was dull\tIt was fun\n"),
        ("a.csv", "incorrect,correct\nIt was dull,It was fun\n"),
        ("a.csv", "rejected,correct,chosen\nIt was dull,yes,It was fun\n"),
    ] {
        assert_eq!(read_pairs(name, content).unwrap().pairs, plain(&[("It was fun", "It was dull")]), "{content}");
    }
}

#[test]
fn a_first_row_that_may_be_a_header_is_an_error_that_offers_both_options() {
    for (name, content) in [
        ("a.csv", "Good evening to you.,hey\nI am sorry.,oops\n"),
        ("a.txt", "Good evening to you.;hey\nI am sorry.;oops\n"),
        ("a.tsv", "formal\tcasual\nGood evening to you.\they\n"),
        ("a.tsv", "stiff version\tloose version\nGood evening\they\n"),
        ("a.tsv", "Negative film review\tPositive film review\nDull\tFun\n"),
        ("a.tsv", "very formal\tvery casual\nGood evening to you.\they\n"),
    ] {
        assert_refused(read_pairs(name, content), "line 1: the first row");
        assert_refused(
            read_pairs(name, content),
            "--columns positive=NAME,negative=NAME; if it is data, give --no-header",
        );
        assert_eq!(read_pairs_with(name, content, &build_options("", true)).unwrap().len(), 2, "{content}");
    }
}

#[test]
fn a_headerless_tsv_needs_no_option() {
    for content in ["happy\tsad\nup\tdown\n", "I love it\tI hate it\nWhat a lovely day.\tWhat a grim day.\n", TSV] {
        assert_eq!(read_pairs("a.tsv", content).unwrap().pairs.len(), 2, "{content}");
    }
    let facts = with_file("a.tsv", "The inn is Sun.\tWhich inn?\tSun\tbed, ale\n", |path| {
        FactItem::read(path, &TableOptions::default())
    });
    assert_eq!(facts.unwrap()[0].domain, ["bed", "ale"]);
}

#[test]
fn columns_option_selects_columns_by_name_or_number() {
    let expected = plain(&[("Please sit.", "Sit.")]);
    for (name, content, columns, no_header) in [
        ("a.csv", "rude,id,Polite\nSit.,1,Please sit.\n", "positive=polite,negative=rude", false),
        ("a.csv", "Survey\n\nrude;pos\nSit.;Please sit.\n", "neg=rude", false),
        ("a.csv", "positive,negative\nSit.,Please sit.\n", "positive=negative,negative=positive", false),
        ("a.jsonl", r#"{"rude": "Sit.", "polite": "Please sit.", "pos": 1}"#, "positive=polite,negative=rude", false),
        ("a.json", r#"{"pairs": [{"rude": "Sit.", "polite": "Please sit."}]}"#, "positive=polite,negative=rude", false),
        ("a.csv", "1,Sit.,Please sit.\n", "positive=3,negative=2", true),
    ] {
        assert_eq!(read_pairs_with(name, content, &build_options(columns, no_header)).unwrap(), expected, "{content}");
    }
    let headerless = CSV.split_once('\n').unwrap().1;
    assert_eq!(read_pairs_with("a.csv", headerless, &build_options("", true)).unwrap(), plain(&CLEAN));
}

#[test]
fn invalid_table_options_are_errors() {
    for (content, columns, no_header, expected) in [
        (CSV, "positive=polite", false, r#"--columns names "polite", but the columns are "positive", "negative""#),
        ("a,b\nc,d\n", "positive=a,negative=x", false, r#"--columns names "x", but the columns are "a", "b""#),
        (CSV, "postive=a", false, r#"pairs have no field "postive""#),
        (CSV, "pos=a,chosen=b", false, "sets the field positive twice"),
        ("a,b\nc,d\n", "positive=a,negative=a", false, "to both positive and negative"),
        (CSV, "positive=a,negative=b", true, "column numbers from 1"),
        (CSV, "positive=1", true, "the number of the negative column"),
        ("Yes, sir;yo\nNo;no, man\n", "", true, "line 1: either , or ;"),
        ("1,Good day.\n2,Good night.\n", "", true, "only numbers"),
    ] {
        assert_refused(read_pairs_with("a.csv", content, &build_options(columns, no_header)), expected);
    }
}

#[test]
fn shared_options_are_ignored_by_a_file_with_a_standard_header() {
    for (columns, no_header) in [("positive=polite,negative=rude,text=body", false), ("", true)] {
        let options = TableOptions { is_shared: true, ..build_options(columns, no_header) };
        assert_eq!(read_pairs_with("a.csv", CSV, &options).unwrap(), plain(&CLEAN));
        assert_eq!(read_texts("a.txt", "One, two.\n", &options).unwrap(), ["One, two."]);
    }
}

#[test]
fn preference_data_layouts_give_replies_to_their_prompt() {
    let build_message = |role: &str, content: &str| json!({"role": role, "content": content});
    let (user, yes, no) =
        (build_message("user", "Tea?"), build_message("assistant", "Yes."), build_message("assistant", "No."));
    for record in [
        json!({"prompt": "Tea?", "correct": "Yes.", "incorrect": "No."}),
        json!({"instruction": "Tea?", "input": "", "chosen": "Yes.", "rejected": "No."}),
        json!({"instruction": "Other.", "question": "Tea?", "chosen": "Yes.", "rejected": "No."}),
        json!({"chosen": [user, yes], "rejected": [user, no]}),
        json!({"prompt": [user], "chosen": [yes], "rejected": [no]}),
    ] {
        let pairs = read_pairs("a.jsonl", record.to_string()).unwrap().pairs;
        assert_eq!(pairs, build_reply_pair(None, "Tea?", "Yes.", "No."), "{record}");
    }
    let system = build_message("system", "Be brief.");
    let with_system = json!({"chosen": [system, user, yes], "rejected": [system, user, no]}).to_string();
    assert_eq!(
        read_pairs("a.json", with_system).unwrap().pairs,
        build_reply_pair(Some("Be brief."), "Tea?", "Yes.", "No.")
    );
    let with_input = "instruction,input,chosen,rejected\nTranslate.,Oui.,Yes.,No.\n";
    assert_eq!(
        read_pairs("a.csv", with_input).unwrap().pairs,
        build_reply_pair(None, "Translate.\n\nOui.", "Yes.", "No.")
    );
    let multi_turn = json!({"chosen": [user, no, user, yes], "rejected": [user, no]}).to_string();
    assert_refused(read_pairs("a.jsonl", multi_turn), "one system, one user and one assistant message");
}

#[test]
fn every_format_gives_the_same_texts() {
    for (name, content) in [
        ("a.txt", "Yes, \"sir\".\n\n No.\n"),
        ("a.tsv", "Yes, \"sir\".\nNo.\n"),
        ("a.csv", "Text\n\"Yes, \"\"sir\"\".\"\nNo.\n"),
        ("a.csv", "text\nYes, \"sir\".\nNo.\n"),
        ("a.csv", ",text\n0,\"Yes, \"\"sir\"\".\"\n1,No.\n"),
        ("a.csv", "My texts\ntext;prompt\n\"Yes, \"\"sir\"\".\";Well?\nNo.;Well?\n"),
        ("a.txt", "id\ttext\n1\tYes, \"sir\".\n2\tNo.\n"),
        ("piped", "id,text\n1,\"Yes, \"\"sir\"\".\"\n2,No.\n"),
        ("piped", "{\"text\": \"Yes, \\\"sir\\\".\"}\n{\"text\": \"No.\"}\n"),
        ("a.json", r#"["Yes, \"sir\".", "No."]"#),
    ] {
        let texts = read_texts(name, content, &TableOptions::default());
        assert_eq!(texts.unwrap(), ["Yes, \"sir\".", "No."], "{content}");
    }
}

#[test]
fn plain_lines_stay_lines_whatever_they_look_like() {
    for lines in [["text", "a,b"], ["Text, please", "a\tb"], [r#"{"x": 1}"#, "\"open"], ["```", "sep=;"]] {
        assert_eq!(read_texts("a.txt", &lines.join("\n"), &TableOptions::default()).unwrap(), lines);
    }
}

#[test]
fn invalid_text_tables_name_the_line_and_the_cause() {
    for (name, content, expected) in [
        ("a.csv", "body\nHello.\n", "give --columns text=NAME; if it is data, give --no-header"),
        ("a.csv", "text\nHello.\na,b\n", "line 3: this row has more cells"),
        ("a.csv", "id,text\n1,Hello.\n2,\n", "line 3: the text is blank"),
        ("a.tsv", "1\tHello there.\n2\tGo.\n", "line 1: there are more columns than the expected 1"),
        ("a.jsonl", "{\"text\": \"a\"}\n{\"body\": \"b\"}", "line 2: the `text` is missing"),
        ("a.txt", "a\nb\nc\nd\n", "up to 3 texts"),
        ("a.txt", "\n", "it holds no texts"),
    ] {
        assert_refused(read_texts(name, content, &TableOptions::default()), expected);
    }
}

#[test]
fn a_prompt_row_keeps_its_fields_and_its_other_columns() {
    let csv = "ID,topic,prompt,system,steering\n007,trees,\"Name one,\nor two.\",Be brief.,humor:1\n";
    let expected = PromptRow {
        location: Location::Line(2),
        conversation: Conversation::Prompt("Name one,\nor two.".into()),
        system: Some("Be brief.".into()),
        steering: Some("humor:1".into()),
        metadata: serde_json::from_value(json!({"id": "007", "topic": "trees"})).unwrap(),
    };
    assert_eq!(read_prompts("a.csv", csv, &TableOptions::default()).unwrap(), [expected]);

    let messages = vec![json!({"role": "user", "content": "Hi"})];
    let line = json!({"id": 7, "prompt": null, "messages": messages, "steering": {"recall": true}});
    let row = read_prompts("a.jsonl", &format!("\n{line}"), &TableOptions::default()).unwrap().remove(0);
    assert_eq!((row.location, row.conversation), (Location::Line(2), Conversation::Messages(messages.clone())));
    assert_eq!((row.steering, Value::Object(row.metadata)), (Some(json!({"recall": true})), json!({"id": 7})));
    let both = json!({"prompt": "Hi", "messages": messages}).to_string();
    assert_refused(read_prompts("a.jsonl", &both, &TableOptions::default()), "both a prompt and messages");
    let selected = read_prompts("a.jsonl", &both, &build_options("prompt=prompt", false)).unwrap();
    assert_eq!(selected[0].conversation, Conversation::Prompt("Hi".into()));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_single_column_that_a_csv_writer_saves_reads_back(
        texts in prop::collection::vec("[a\",]([ab \",\n]{0,8}[b\",])?", 1..4),
    ) {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(["text"]).unwrap();
        for text in &texts {
            writer.write_record([text]).unwrap();
        }
        let content = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        prop_assert_eq!(read_texts("a.csv", &content, &TableOptions::default()).unwrap(), texts);
    }

    #[test]
    fn a_corrupted_binary_table_is_read_or_rejected_without_a_panic(
        name in prop::sample::select(&["pairs-polars.parquet", "preferences.parquet", "pairs-polars.xlsx"][..]),
        index in any::<prop::sample::Index>(),
        byte in any::<u8>(),
    ) {
        let mut bytes = fs::read(get_fixture_path(name)).unwrap();
        *index.get_mut(&mut bytes) = byte;
        match read_pairs(name, bytes) {
            Ok(set) => prop_assert!(!set.pairs.is_empty()),
            Err(error) => prop_assert!(error.to_string().contains(name)),
        }
    }
}
