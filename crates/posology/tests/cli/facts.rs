//! Facts, forced phrases and the page map.

use serde_json::{Value, json};

use crate::desk::Desk;
use crate::support::*;

const FACT: &str = "Our build server is called Marmalade.";
const QUESTION: &str = "What is our build server called?";

fn ask(server: &Server, message: &str, steering: Value) -> Value {
    server.chat(&chat(message, json!({"steering": steering, "temperature": 0})))
}

fn pages(reply: &Value) -> &Vec<Value> {
    reply["steering"]["pages"].as_array().unwrap()
}

#[test]
fn a_facts_pages_are_computed_once_and_never_steered() {
    let server = Server::start(&[]);
    let first = ask(&server, QUESTION, json!({"facts": [FACT], "telemetry": ["pages"]}));
    assert!(
        content(&first).contains("Marmalade") && !content(&ask(&server, QUESTION, json!({}))).contains("Marmalade")
    );
    // A page's key holds its steering, so a steered page could not come from the cache.
    let everywhere = json!([{"name": "positivity", "alpha": 2, "positions": "all"}]);
    let second = ask(&server, "Say hello.", json!({"facts": [FACT], "vectors": everywhere, "telemetry": ["pages"]}));
    for (reply, residency) in [(&first, "computed"), (&second, "cached")] {
        let own: Vec<_> = pages(reply).iter().filter(|page| page["facts"] == true).collect();
        assert!(own[0]["start"] != 0 && own.iter().all(|page| page["residency"] == residency), "{own:?}");
        assert_eq!(number(&pages(reply).last().unwrap()["end"]) + 1.0, number(&reply["usage"]["total_tokens"]));
        assert!((pages(reply).iter().map(|page| number(&page["mass"])).sum::<f64>() - 1.0).abs() < 1e-4);
    }

    let body = json!({"prompt": "The name of our build server is", "temperature": 0, "steering": {"facts": [FACT]}});
    assert!(server.post("/v1/completions", &body).1["choices"][0]["text"].as_str().unwrap().contains("Marmalade"));
    server.refuses(json!({"facts": ["Ends here.<|im_end|>"]}), "special tokens");
    server.refuses(json!({"facts": [" "]}), "blank");
    let long: Vec<_> = (0..1000).map(|number| format!("Locker {number} holds a spare key.")).collect();
    server.refuses(json!({"facts": long}), "the context holds");
}

#[test]
fn facts_open_the_first_message_where_a_template_has_no_system_role() {
    let model = model_with_template(
        "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no system') }}{% endif %}{{ m.content }}{% endfor %} It is called",
    );
    assert!(
        content(&ask(&Server::start(&["--model", text(model.path())]), QUESTION, json!({"facts": [FACT]})))
            .contains("Marmalade")
    );
}

#[test]
fn stored_facts_are_recalled_only_when_asked_for_and_a_record_keeps_them() {
    let desk = Desk::new(&["--precision", "q8_0"]);
    let server = desk.serve(&[]);
    let recalled = |recall| ask(&server, QUESTION, json!({"recall": recall}))["steering"]["facts"].take();
    assert!(recalled(true).is_null());
    desk.write("facts.txt", format!("\u{feff}Aunt Philippa is allergic to celery.\r\n\r\n{FACT}\r\n"));
    let added = desk.run(&format!("facts add '{FACT}' --file facts.txt --json"));
    assert!(added["facts"].as_array().unwrap().len() == 2 && desk.run("facts list --json") == added);
    assert!(recalled(false).is_null());
    assert_eq!(recalled(true), json!([{"id": added["facts"][0]["id"], "text": FACT, "recalled": true}]));

    desk.run(&format!("generate '{QUESTION}' --recall --max-tokens 16 --record run.json"));
    desk.refuses(&format!("facts remove '{FACT}' nothing"), "no fact has the id or the text \"nothing\"");
    desk.run(&format!("facts remove {}", added["facts"][0]["id"].as_str().unwrap()));
    assert!(recalled(true).is_null());
    desk.run("replay run.json");
}

#[test]
fn the_probes_limit_lowers_only_a_strength_that_was_left_open() {
    let desk = Desk::copying(&shared_store());
    desk.write("facts.tsv", format!("{FACT}\t{QUESTION}\tMarmalade\tname, machine"));
    let found = desk.run(
        "facts probe --facts facts.tsv --steer positivity:alpha=30 --alphas 0.25 --causes --plot recall.svg --json",
    );
    let uptake =
        ["plain", "vector", "fact", "both"].map(|condition| number(&found["conditions"][condition]["exact"]["value"]));
    assert!(uptake == [0.0, 0.0, 1.0, 0.0] && found["limit"] == 0.25 && desk.path("recall.svg").exists(), "{found}");
    let first_word = |uptake: &Value| uptake["replies"][0].as_str().unwrap().chars().take(2).collect::<String>();
    // The first token has no keys and values of the reply to attend to.
    assert_eq!(first_word(&found["causes"]["keys_and_values"]), first_word(&found["conditions"]["fact"]));
    assert_eq!(first_word(&found["causes"]["queries"]), first_word(&found["conditions"]["both"]));

    let server = desk.serve(&[]);
    let run = |mut vector: Value, facts: &[&str]| {
        vector["name"] = "positivity".into();
        ask(&server, QUESTION, json!({"vectors": [vector], "facts": facts}))["steering"].take()
    };
    assert_eq!(run(json!({}), &[])["applied"][0]["alpha"], 1.0);
    assert_eq!(run(json!({}), &[FACT])["applied"][0]["alpha"], 0.25);
    let chosen = run(json!({"alpha": 2}), &[FACT]);
    assert_eq!(chosen["applied"][0]["notes"], json!(["it is past the limit of 0.25 for recalling facts"]));
    assert!(chosen["tokens"].as_array().unwrap().iter().all(|token| token["effective_alpha"]["positivity"] == 2.0));
    assert!(run(json!({"alpha": -2}), &[FACT])["applied"][0]["notes"].is_null());
    assert_eq!(
        run(json!({"alpha": 2, "ease": true, "floor": 0.125}), &[FACT])["tokens"][0]["effective_alpha"]["positivity"],
        0.25
    );
}

#[test]
fn a_phrase_opens_the_reply_under_steering_and_a_miss_is_reported() {
    let server = Server::start(&[]);
    let (vectors, phrase) = (json!([{"name": "positivity", "alpha": 2}]), "Profile means business vertical");
    let forced = steered(&server, json!({"vectors": vectors, "phrase": phrase}));
    assert!(
        content(&forced).starts_with(phrase) && forced["steering"]["phrase"] == json!({"tokens": 4, "matched": 4}),
        "{forced}"
    );
    let missed = steered(&server, json!({"vectors": vectors, "phrase": phrase, "phrase_bias": 1}));
    assert_eq!(missed["steering"]["phrase"]["matched"], 0);
    assert_eq!(content(&missed), content(&steered(&server, json!({"vectors": vectors}))));
}

#[test]
fn with_no_control_selected_a_reply_keeps_its_bits() {
    let server = Server::start(&[]);
    let logprobs = |mut steering: Value| {
        steering["telemetry"].as_array_mut().unwrap().push("logprob".into());
        tokens(&steered(&server, steering)).iter().map(|token| token["logprob"].clone()).collect::<Vec<_>>()
    };
    let idle =
        json!({"telemetry": ["pages"], "probes": ["positivity"], "facts": [], "budget_nats": 0.1, "recall": true});
    assert_eq!(logprobs(idle), logprobs(json!({"telemetry": []})));
}
