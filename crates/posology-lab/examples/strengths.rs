//! Writes one reply at each of three strengths, as one batch, and reads a probe on every token.

use posology_engine::{Generation, Message, Request};
use posology_lab::{Lab, LabOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = std::env::var("POSOLOGY_MODEL").unwrap_or("HuggingFaceTB/SmolLM2-360M-Instruct".into());
    let lab = Lab::open(&model, LabOptions::default())?;
    let prompt = lab.engine().tokenizer().encode_chat(&[Message::user("How was the picnic?")])?;
    let probe = lab.probes(&"positivity".parse()?)?.remove(0).probe;

    let (specs, mut requests) = (["positivity:-1", "positivity:0", "positivity:1"], Vec::new());
    for spec in specs {
        let mut request = Request::generate(prompt.clone(), Generation::greedy(24));
        lab.plan(&spec.parse()?)?.steer(&mut request, prompt.len());
        request.taps.probes.push(probe.clone());
        requests.push(request);
    }
    for (spec, reply) in specs.iter().zip(lab.engine().run_all(requests, |_| ())?) {
        let cosine = reply.tokens.iter().map(|token| token.probes[0]).sum::<f32>() / reply.tokens.len() as f32;
        println!("{spec:13} {cosine:+.2} {:?}", reply.text);
    }
    Ok(())
}
