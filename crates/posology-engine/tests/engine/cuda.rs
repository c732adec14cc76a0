//! Whole models on the CUDA backend: on the GPU with `POSOLOGY_TEST_CUDA=gpu`, and otherwise on an emulator.

#[path = "../../../posology-compute/tests/cuda/emulator.rs"]
mod emulator;

use std::sync::atomic::Ordering;

use posology_engine::*;

use self::emulator::{Emulator, is_thorough, on_gpu};
use crate::fairness::{assert_paused_group_resumes, assert_small_group_preempts};
use crate::flow::{assert_gradients_match, flowing};
use crate::support::*;
use crate::transformers::assert_matches;

const EMULATED_BYTES: usize = 64 << 20;

fn options(precision: Option<Format>) -> Option<Options> {
    let device = if on_gpu() { Device::Cuda(0) } else { Device::Emulated(Emulator::with_memory(EMULATED_BYTES)?) };
    Some(Options { device, precision, kv_tokens: Some(512), ..Options::default() })
}

#[test]
fn each_family_matches_transformers() {
    let Some(options) = options(Some(Format::F32)) else { return };
    for fixture in FAMILIES.map(family) {
        // Of the 90 tokens, steps of 41 leave 8 for the kernels of few rows.
        for rows in if is_thorough() { vec![256, 1] } else { vec![41] } {
            let options = Options { limits: Limits { rows, ..Limits::default() }, ..options.clone() };
            assert_matches(&try_load(tiny_model(&fixture).path(), &options).unwrap(), &fixture);
        }
    }
}

#[test]
fn a_flows_losses_and_gradients_match_pytorch() {
    let Some(options) = options(Some(Format::F32)) else { return };
    for name in if is_thorough() { &FAMILIES[..] } else { &["llama3"] } {
        assert_gradients_match(&try_load(tiny_model(&family(name)).path(), &options).unwrap(), name);
    }
}

/// The mean over some steered positions, from the reference with the same weights.
fn kl_from_reference(name: &str, options: &Options) -> f64 {
    let folder = tiny_model(&family(name));
    let [expected, actual] = [Device::Reference, options.device.clone()].map(|device| {
        let limits = Limits { rows: 18, ..Limits::default() };
        let engine = try_load(folder.path(), &Options { device, limits, ..options.clone() }).unwrap();
        let (width, taps) = (engine.config().width, Taps { logits: true, ..Taps::default() });
        let (tokens, interventions) = ((0..39).collect(), vec![add(1, width, 2.0, 30)]);
        engine.run(Request { tokens, scored: 8, interventions, taps, ..Request::default() }).unwrap().tokens
    });
    (0..8).map(|index| logits::kl_divergence(&expected[index].logits, &actual[index].logits)).sum::<f64>() / 8.0
}

#[test]
fn rounded_families_stay_close_to_the_reference() {
    let distinct = ["qwen3-moe", "gemma2", "lfm2"];
    let families = FAMILIES.into_iter().filter(|name| is_thorough() || distinct.contains(name));
    // Rounding to bf16 costs these random models up to 3e-3, on the CPU too.
    let bounds = [(Format::F16, 5e-4), (Format::Q8_0, 5e-4), (Format::Bf16, 1e-2)];
    let cases = families.flat_map(|name| bounds.map(|bound| (name, bound)));
    for (name, (precision, bound)) in cases.chain([("qwen2-awq", (Format::Stored, 1e-5))]) {
        let Some(options) = options(Some(precision)) else { return };
        let kl = kl_from_reference(name, &options);
        println!("{name} at {precision}: a mean KL of {kl:.1e}");
        assert!(kl < bound, "{name} at {precision}: a mean KL of {kl}");
    }
}

#[test]
fn a_steered_batch_decodes_in_graphs_and_writes_what_the_cpu_does() {
    let Some(emulator) = Emulator::with_memory(EMULATED_BYTES) else { return };
    let [expected, actual] = [Device::Cpu, Device::Emulated(emulator.clone())].map(|device| {
        let request = |index: u32| Request {
            interventions: vec![add(1, 72, index as f32, 2)],
            ..Request::generate(vec![index, 5, 6], Generation { ignore_end_tokens: true, ..Generation::greedy(7) })
        };
        let replies = tiny(&Options { device, ..Options::default() }).run_all((1..3).map(request), |_| ()).unwrap();
        replies.iter().flat_map(|reply| &reply.tokens).map(|record| record.id).collect::<Vec<_>>()
    });
    assert_eq!(actual, expected);
    // Of the six decode steps, the first two run before one is recorded.
    assert_eq!(emulator.replays.load(Ordering::Relaxed), 4);
}

/// Allows the even tokens after an odd one, and the odd tokens after an even one.
struct AlternatingParity(Token);

impl Constraint for AlternatingParity {
    fn compute_mask(&mut self) -> Result<Vec<u32>, String> {
        Ok(vec![0xAAAA_AAAA >> (self.0 % 2); 8])
    }

    fn accept(&mut self, token: Token) -> Result<(), String> {
        self.0 = token;
        Ok(())
    }
}

/// Requests that can run a step ahead, and from index 5 on, requests that need each token on the host first.
fn create_sampled_request(index: usize) -> Request {
    let probe = Probe { layer: Layer(2), direction: direction("probe", 72) };
    let generation = Generation { max_tokens: 14 + index, ignore_end_tokens: true, ..Generation::default() };
    let mut request = Request::generate((0..14).chain([20 + index as Token]).collect(), generation);
    request.taps = Taps { softmax: true, top_k: 3, logits: index == 1, ..Taps::default() };
    let generation = request.generation.as_mut().unwrap();
    let sampling = Sampling { seed: index as u64, ..Sampling::default() };
    generation.sampling = match index {
        1 => Sampling { top_k: 20, top_p: 0.8, repeat_penalty: 1.5, repeat_window: Some(3), ..sampling },
        // The bias makes one token repeat until its penalties outweigh it.
        2 => Sampling {
            temperature: 0.0,
            presence_penalty: 1.0,
            frequency_penalty: 2.0,
            logit_bias: vec![(7, 12.0)],
            ..sampling
        },
        3 => Sampling { min_p: 0.1, ..sampling },
        _ => sampling,
    };
    match index {
        4 => generation.halts = vec![Halt { signal: Signal::Logprob, threshold: Threshold::Below(0.0), for_tokens: 3 }],
        5 => generation.constraint = Some(Box::new(AlternatingParity(0))),
        6 => generation.phrase = Some(Phrase { tokens: vec![65, 66, 67], bias: 100.0 }),
        7 => request.interventions = vec![Intervention { feedback: feedback(probe), ..add(1, 72, 2.0, 14) }],
        8 => request.captures = vec![Capture { layers: vec![Layer(1)], positions: 3..20, pooling: Pooling::Mean }],
        _ => {}
    }
    request
}

#[test]
fn sampled_replies_match_the_cpu_with_run_ahead_and_with_preemption() {
    let Some(options) = options(Some(Format::F32)) else { return };
    let cpu = tiny(&Options::default());
    for (indices, kv_tokens) in [(0..5, 512), (3..9, 512), (0..3, 64)] {
        let engine = tiny(&Options { kv_tokens: Some(kv_tokens), ..options.clone() });
        let [expected, actual] =
            [&cpu, &engine].map(|engine| engine.run_all(indices.clone().map(create_sampled_request), |_| ()).unwrap());
        for (expected, actual) in expected.iter().zip(&actual) {
            let get_ids = |reply: &Completion| -> Vec<Vec<Token>> {
                let get_top_ids = |record: &TokenRecord| {
                    record.top_k.iter().map(|alternative| alternative.id).chain([record.id]).collect()
                };
                reply.tokens.iter().map(get_top_ids).collect()
            };
            let get_values = |reply: &Completion| -> Vec<f32> {
                let records = reply.tokens.iter().map(|record| {
                    [&[record.logprob.unwrap(), record.entropy.unwrap()][..], &record.logits, &record.modulations]
                        .concat()
                });
                records
                    .chain(reply.outcome.captures.iter().map(|captured| captured.layers.concat()))
                    .flatten()
                    .collect()
            };
            assert_eq!(get_ids(actual), get_ids(expected));
            let (actual, expected) = (get_values(actual), get_values(expected));
            assert!(actual.len() == expected.len() && actual.iter().zip(&expected).all(|(a, e)| (a - e).abs() < 2e-3));
        }
        assert_eq!(engine.stats().preemptions > 0, kv_tokens == 64);
        assert_eq!(engine.stats().pages_in_use, 0);
    }
}

#[test]
fn fair_preemption_and_pausing_wait_for_the_submitted_step() {
    let Some(options) = options(Some(Format::F32)) else { return };
    assert_small_group_preempts(&options);
    assert_paused_group_resumes(&options, 1);
}

#[test]
fn a_model_or_a_cache_too_large_for_the_gpu_is_refused_with_advice() {
    let folder = tiny_model(&family("llama3"));
    let limits = Limits { rows: 8, ..Limits::default() };
    for (bytes, kv_tokens, advice) in [(500_000, None, "smaller quantisation"), (8 << 20, Some(16_000), "KV cache")] {
        let Some(emulator) = Emulator::with_memory(bytes) else { return };
        let options = Options { device: Device::Emulated(emulator), kv_tokens, limits, ..Options::default() };
        let Err(LoadError::Memory(message)) = try_load(folder.path(), &options) else { panic!("it was not refused") };
        assert!(message.contains(advice), "{message}");
    }
}

#[test]
fn a_step_that_runs_out_of_memory_fails_its_requests_and_the_engine_goes_on() {
    let Some(emulator) = Emulator::with_memory(EMULATED_BYTES) else { return };
    let engine = tiny(&Options { device: Device::Emulated(emulator), kv_tokens: Some(512), ..Options::default() });
    let (tokens, reply) = (Vec::from_iter(0..200), |engine: &Engine| {
        engine.run(Request::generate((0..20).collect(), Generation::greedy(2))).unwrap().text
    });
    // The first flow's weights do not fit, and nor do the second's activations.
    for inner in [100_000, 50_000] {
        let Flowing { layer, flow, .. } = flowing(0, 72, 0, 1.0, 0);
        let mlp = [72, 72, inner].map(|columns| Dense::new(vec![0.0; 72 * inner], columns)).into();
        let flow = Flow { mlp, ..std::sync::Arc::into_inner(flow).unwrap() }.into();
        let flows = vec![Flowing { layer, flow, positions: 32..usize::MAX }];
        let failed = engine.run(Request { flows, ..Request::score(&tokens, &[1]) });
        assert!(matches!(&failed, Err(RequestError::Step(cause)) if cause.contains("memory")), "{failed:?}");
    }
    assert_eq!(reply(&engine), reply(&tiny(&Options::default())));
}

#[test]
fn a_step_that_the_driver_refuses_leaves_nothing_behind_for_the_next() {
    let Some(emulator) = Emulator::with_memory(EMULATED_BYTES) else { return };
    let options = Options { device: Device::Emulated(emulator.clone()), kv_tokens: Some(512), ..Options::default() };
    let reply = |engine: &Engine| engine.run(Request::score(&Vec::from_iter(0..20), &[1, 2]));
    let engine = tiny(&options);
    emulator.refuses_once.store(true, Ordering::Relaxed);
    assert_eq!(reply(&engine), Err(RequestError::Step("on the GPU: refused".into())));
    assert_eq!(reply(&engine).unwrap(), reply(&tiny(&options)).unwrap());
}
