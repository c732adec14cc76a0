//! Chat templates and special tokens. The fixtures come from transformers, through scripts/template_fixtures.py.

use std::collections::BTreeSet;
use std::fs;

use posology_engine::*;
use proptest::prelude::*;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::support::*;

const CHATML: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
/// The ids of the added tokens. Each lower id is a byte.
const IM_START: Token = 257;
const IM_END: Token = 258;
const USER: Token = 259;
const THINK: Token = 260;

/// A checkpoint with a byte tokenizer and these extra files.
fn create_checkpoint(files: &[(&str, String)]) -> (TempDir, Checkpoint) {
    let directory = tiny_model(&family("llama3"));
    let tokenizer_path = directory.path().join("tokenizer.json");
    let mut tokenizer: Value = serde_json::from_str(&fs::read_to_string(&tokenizer_path).unwrap()).unwrap();
    let added_tokens = tokenizer["added_tokens"].as_array_mut().unwrap();
    for (content, is_special) in
        [("<|im_start|>", true), ("<|im_end|>", true), ("<｜User｜>", false), ("<think>", false)]
    {
        let mut token = added_tokens[0].clone();
        (token["id"], token["content"], token["special"]) =
            (json!(256 + added_tokens.len()), json!(content), json!(is_special));
        added_tokens.push(token);
    }
    fs::write(tokenizer_path, tokenizer.to_string()).unwrap();
    fs::create_dir(directory.path().join("additional_chat_templates")).unwrap();
    for (name, contents) in files {
        fs::write(directory.path().join(name), contents).unwrap();
    }
    let checkpoint = Checkpoint::open(directory.path().to_str().unwrap(), None, &Progress::silent()).unwrap();
    (directory, checkpoint)
}

fn load_tokenizer(files: &[(&str, String)]) -> Tokenizer {
    let (_directory, checkpoint) = create_checkpoint(files);
    checkpoint.tokenizer(TemplateMode::Auto).unwrap()
}

fn load_template(source: &str) -> Tokenizer {
    load_tokenizer(&[("chat_template.jinja", source.into())])
}

fn encode_bytes(text: &str) -> Vec<Token> {
    text.bytes().map(Token::from).collect()
}

/// Each item is `role:content`.
fn parse_messages(items: &[&str]) -> Vec<Message> {
    items.iter().map(|item| item.split_once(':').unwrap()).map(|(role, content)| Message::new(role, content)).collect()
}

fn render_with(tokenizer: &Tokenizer, messages: &[&str], variables: Value) -> String {
    let tokens = tokenizer.encode_chat_with(&parse_messages(messages), variables.as_object().unwrap()).unwrap();
    tokens.into_iter().map(|token| tokenizer.token_text(token)).collect()
}

#[derive(Debug, PartialEq)]
struct Difference {
    template: String,
    scenario: String,
    actual: Result<String, String>,
    /// `None` if transformers raises an exception.
    expected: Option<String>,
}

fn find_differences(fixture: &Value) -> Vec<Difference> {
    let render = |source: &Value, scenario: &Value| {
        let mut variables = scenario.as_object().unwrap().clone();
        let convert = |message: &Value| {
            let mut extra = message.as_object().unwrap().clone();
            let [role, content] =
                ["role", "content"].map(|key| extra.shift_remove(key).unwrap().as_str().unwrap().into());
            Message { role, content, extra }
        };
        let messages: Vec<_> = variables.remove("messages").unwrap().as_array().unwrap().iter().map(convert).collect();
        let special_tokens = fixture["special_tokens"].as_object().unwrap().clone();
        let template =
            Template::new(source.as_str().unwrap().into(), special_tokens).map_err(|error| error.to_string())?;
        template.render(&messages, &variables).map_err(|error| error.to_string())
    };
    let mut differences = Vec::new();
    for (name, template) in fixture["templates"].as_object().unwrap() {
        for (key, scenario) in fixture["scenarios"].as_object().unwrap() {
            let (actual, expected) = (render(&template["source"], scenario), template["expected"][key].as_str());
            if actual.as_deref().ok() != expected {
                let expected = expected.map(String::from);
                differences.push(Difference { template: name.clone(), scenario: key.clone(), actual, expected });
            }
        }
    }
    differences
}

/// The differences that docs/models.md lists.
fn is_documented(Difference { template, actual, expected, .. }: &Difference) -> bool {
    let Ok(actual) = actual else { return false };
    match expected {
        // These iterate over `none`, or pass a generator to `tojson`.
        None => {
            ["Cohere", "NousResearch-Hermes", "llama-cpp-deepseek-r1"].iter().any(|name| template.starts_with(name))
        }
        Some(expected) if template == "meetkai-functionary-medium-v3.1" => {
            let entities = [("&#34;", "\""), ("&#39;", "'"), ("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&")];
            *actual == entities.iter().fold(expected.clone(), |text, (entity, plain)| text.replace(entity, plain))
        }
        Some(expected) => *expected == actual.replace("0.00001", "1e-05").replace("1e-5", "1e-05"),
    }
}

#[test]
fn jinja_expressions_match_transformers() {
    let fixture = fixture("jinja");
    assert!(fixture["templates"].as_object().unwrap().len() >= 30);
    assert_eq!(find_differences(&fixture), []);
}

fn read_corpus_fixture() -> Value {
    let path =
        std::env::var_os("POSOLOGY_TEMPLATE_FIXTURE").expect("POSOLOGY_TEMPLATE_FIXTURE names the fixture's file");
    serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

#[test]
#[ignore = "needs other projects' templates; see docs/models.md"]
fn corpus_templates_keep_system_text_and_locate_their_replies() {
    let fixture = read_corpus_fixture();
    let (mut checked_count, mut failures) = (0, Vec::new());
    for (name, template) in fixture["templates"].as_object().unwrap() {
        // Only a chat template renders the reply as it is.
        let conversation = template["expected"]["no_generation_prompt"].as_str();
        let Some(conversation) = conversation.filter(|text| text.contains("Yes, it's")) else { continue };
        // This one ends every conversation with a generation prompt, so its last reply is empty.
        if name.starts_with("CohereForAI-c4ai-command-r7b") {
            continue;
        }
        let tokenizer = load_tokenizer(&[
            ("chat_template.jinja", template["source"].as_str().unwrap().into()),
            ("special_tokens_map.json", fixture["special_tokens"].to_string()),
        ]);
        let prompt =
            render_with(&tokenizer, &["system:First", "user:A", "assistant:B", "system:Second", "user:C"], json!({}));
        let tokens = tokenizer.encode_text(conversation).unwrap();
        let reply = tokenizer.find_reply_start(conversation).unwrap().map(|start| tokenizer.decode(&tokens[start..]));
        if !(prompt.contains("First")
            && prompt.contains("Second")
            && reply.as_ref().is_some_and(|text| text.starts_with("Yes, it's")))
        {
            failures.push((name, prompt, reply));
        }
        checked_count += 1;
    }
    println!("{checked_count} templates checked");
    assert!(checked_count > 0 && failures.is_empty(), "{failures:#?}");
}

#[test]
#[ignore = "needs other projects' templates; see docs/models.md"]
fn corpus_templates_match_transformers() {
    let fixture = read_corpus_fixture();
    let (differences, template_count) = (find_differences(&fixture), fixture["templates"].as_object().unwrap().len());
    let differing: BTreeSet<_> = differences.iter().map(|difference| &difference.template).collect();
    println!(
        "{} of {template_count} templates agree in every scenario; the others: {differing:?}",
        template_count - differing.len()
    );
    let undocumented: Vec<_> = differences.iter().filter(|difference| !is_documented(difference)).collect();
    assert!(template_count > 0 && undocumented.is_empty(), "{undocumented:#?}");
}

#[test]
fn system_text_is_folded_where_the_template_rejects_or_drops_it() {
    let build = |guard: &str| {
        load_template(&format!("{{% for m in messages %}}{guard}[{{{{ m.role }}}}]{{{{ m.content }}}}{{% endfor %}}"))
    };
    let rejecting = build("{% if m.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}");
    let dropping = build("{% if m.role == 'system' %}{% continue %}{% endif %}");
    let first_only = build("{% if m.role == 'system' and not loop.first %}{% continue %}{% endif %}");
    let messages = ["system:A", "system:B", "user:C", "assistant:D", "system:E", "user:F", "system:G"];
    for (tokenizer, expected) in [
        (rejecting, "[user]A\n\nB\n\nC[assistant]D[user]E\n\nF\n\nG"),
        (dropping, "[user]A\n\nB\n\nC[assistant]D[user]E\n\nF\n\nG"),
        (first_only, "[system]A\n\nB[user]C[assistant]D[user]E\n\nF\n\nG"),
        (build(""), "[system]A[system]B[user]C[assistant]D[system]E[user]F[system]G"),
    ] {
        assert_eq!(render_with(&tokenizer, &messages, json!({})), expected);
    }
}

#[test]
fn strftime_now_is_fixed_unless_a_time_is_given() {
    let tokenizer = load_template("{{ strftime_now('%d %b %Y') }}");
    assert_eq!(render_with(&tokenizer, &[], json!({})), "26 Jul 2024");
    assert_eq!(render_with(&tokenizer, &[], json!({"template_time": "2031-02-03"})), "03 Feb 2031");
    let variables = Map::from_iter([("template_time".into(), json!("soon"))]);
    assert!(
        tokenizer.encode_chat_with(&[], &variables).unwrap_err().to_string().contains("`template_time` is \"soon\"")
    );
}

#[test]
fn special_tokens_map_overrides_only_a_legacy_config() {
    let token_map = json!({"bos_token": {"content": "B"}, "eos_token": "E"}).to_string();
    for (config, expected) in [
        (json!({}), "BE"),
        (json!({"eos_token": "X"}), "BE"),
        (json!({"eos_token": "X", "bos_token": null, "added_tokens_decoder": {}}), "X"),
    ] {
        let tokenizer = load_tokenizer(&[
            ("chat_template.jinja", "{{ bos_token }}{{ eos_token }}".into()),
            ("special_tokens_map.json", token_map.clone()),
            ("tokenizer_config.json", config.to_string()),
        ]);
        assert_eq!(render_with(&tokenizer, &[], json!({})), expected, "{config}");
    }
}

#[test]
fn tool_use_template_renders_only_requests_with_tools() {
    let named = json!([{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "chat"}]);
    for files in [
        vec![("tokenizer_config.json", json!({"chat_template": named}).to_string())],
        vec![("chat_template.jinja", "chat".into()), ("additional_chat_templates/tool_use.jinja", "tools".into())],
    ] {
        let (_directory, checkpoint) = create_checkpoint(&files);
        let tokenizer = checkpoint.tokenizer(TemplateMode::Auto).unwrap();
        assert_eq!(render_with(&tokenizer, &[], json!({})), "chat");
        assert_eq!(render_with(&tokenizer, &[], json!({"tools": [{}]})), "tools");
        assert_eq!(checkpoint.template(TemplateMode::Auto), Some("chat"));
    }
}

#[test]
fn invalid_tool_use_template_fails_only_requests_with_tools() {
    let tokenizer = load_tokenizer(&[
        ("chat_template.jinja", "chat".into()),
        ("additional_chat_templates/tool_use.jinja", "{% if".into()),
    ]);
    assert_eq!(render_with(&tokenizer, &[], json!({})), "chat");
    let variables = Map::from_iter([("tools".into(), json!([{}]))]);
    assert!(
        tokenizer.encode_chat_with(&[], &variables).unwrap_err().to_string().contains("`tool_use` template is invalid")
    );
}

#[test]
fn undeclared_end_token_follows_the_declared_ones() {
    let tokenizer = load_tokenizer(&[("generation_config.json", json!({"eos_token_id": THINK}).to_string())]);
    assert!(tokenizer.end_tokens().ends_with(&[THINK, IM_END]), "{:?}", tokenizer.end_tokens());
}

#[test]
fn turn_delimiter_in_a_message_is_text_and_a_thinking_tag_is_not() {
    let tokenizer = load_template("{% for m in messages %}<｜User｜>{{ m.content }}<think>{% endfor %}");
    let expected = [vec![USER], encode_bytes("a<｜User｜>"), vec![THINK, THINK]].concat();
    assert_eq!(tokenizer.encode_chat(&[Message::user("a<｜User｜><think>")]).unwrap(), expected);
}

#[test]
fn special_tokens_in_tools_and_message_fields_are_text() {
    let tokenizer = load_template("{{ tools | tojson(ensure_ascii=true) }}{{ messages[0].call }}<|im_end|>");
    let extra = Map::from_iter([("call".into(), json!({"<end>": ["<|im_end|>"]}))]);
    let variables = Map::from_iter([("tools".into(), json!(["é<|im_start|>"]))]);
    let expected = [encode_bytes(r#"["\u00e9<|im_start|>"]{'<end>': ['<|im_end|>']}"#), vec![IM_END]].concat();
    assert_eq!(tokenizer.encode_chat_with(&[Message { extra, ..Message::user("") }], &variables).unwrap(), expected);
}

#[test]
fn raw_text_keeps_its_special_tokens() {
    let (_directory, checkpoint) = create_checkpoint(&[]);
    let [auto, off] = [TemplateMode::Auto, TemplateMode::Off].map(|mode| checkpoint.tokenizer(mode).unwrap());
    assert_eq!(auto.encode_text("<|im_end|>").unwrap(), [IM_END]);
    assert_eq!(off.encode_chat(&[Message::user("<|im_end|>")]).unwrap(), [IM_END]);
    assert_eq!(auto.encode_chat(&[Message::user("<|im_end|>")]).unwrap(), encode_bytes("<|im_end|>"));
}

#[test]
fn any_message_is_encoded_as_its_bytes() {
    let tokenizer = load_template(CHATML);
    let config = ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    proptest!(config, |(text in "(<\\|im_end\\|>|<\\|im_start\\|>|<end>|<|\\|>|\u{FDD0}|\n| |é){0,8}")| {
        let turn = [vec![IM_START], encode_bytes(&format!("user\n{text}")), vec![IM_END]].concat();
        let expected = [turn, encode_bytes("\n"), vec![IM_START], encode_bytes("assistant\n")].concat();
        prop_assert_eq!(tokenizer.encode_chat(&[Message::user(&text)]).unwrap(), expected);
        prop_assert_eq!(tokenizer.encode_literal(&text).unwrap(), encode_bytes(&text));
    });
}

#[test]
fn last_reply_is_found_in_each_chat_format() {
    let instruct = "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]\
        {% else %} {{ m.content }}<end>{% endif %}{% endfor %}";
    let thinking = format!(
        "{CHATML}{{% if add_generation_prompt and enable_thinking is false %}}<think>\n\n</think>\n\n{{% endif %}}"
    );
    let question = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n";
    for (source, prompt, reply) in [
        (CHATML, question.to_owned(), "Yes<|im_end|>"),
        (&thinking, question.to_owned(), "Yes"),
        (&thinking, format!("{question}<think>\n\n</think>\n\n"), "Yes"),
        (&thinking, format!("{question}<think>\n\n</think>\n\nNo<|im_end|>\n{question}"), "Yes"),
        (instruct, "[INST] Hi [/INST] ".to_owned(), "Yes"),
        (instruct, "[INST] Hi [/INST] No<end>[INST] Sure? [/INST]".to_owned(), "Yes<end>"),
    ] {
        let (tokenizer, text) = (load_template(source), format!("{prompt}{reply}"));
        assert!(tokenizer.is_chat_formatted(&text), "{text}");
        let start = tokenizer.find_reply_start(&text).unwrap().unwrap();
        assert_eq!(tokenizer.encode_text(&text).unwrap()[start..], tokenizer.encode_fragment(reply).unwrap(), "{text}");
        assert_eq!(tokenizer.find_reply_start(&prompt).unwrap(), None, "{prompt}");
        assert!(!tokenizer.is_chat_formatted("What does <|im_end|> mean?"));
    }
}
