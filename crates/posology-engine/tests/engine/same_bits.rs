//! A request's result depends on nothing but the request.

use std::num::NonZero;

use posology_engine::*;
use proptest::prelude::*;

use crate::flow::flowing;
use crate::support::*;

/// Few enough choices that requests often share a prefix, and differ in one setting.
#[derive(Clone, Debug)]
struct Recipe {
    shared: usize,
    own: usize,
    seed: u64,
    /// Layer, mode, amount, and whether the prompt is steered too.
    steering: Vec<(usize, u8, f32, bool)>,
    /// Layer, cue and time.
    flows: Vec<(usize, usize, f32)>,
    job: u8,
    exact: bool,
    background: bool,
}

fn recipes() -> impl Strategy<Value = Recipe> {
    let steering =
        prop::collection::vec((0..3usize, 0..4u8, prop::sample::select(vec![0.0, 1.0, 3.0]), any::<bool>()), 0..3);
    let flows = prop::collection::vec((1..3usize, 0..3usize, prop::sample::select(vec![0.0, 0.5, 1.5])), 0..3);
    (0..50usize, 2..20usize, 0..3u64, steering, flows, 0..5u8, prop::bool::weighted(0.2), prop::bool::weighted(0.2))
        .prop_map(|(shared, own, seed, steering, flows, job, exact, background)| Recipe {
            flows,
            shared,
            own,
            seed,
            steering,
            job,
            exact,
            background,
        })
}

fn request(recipe: &Recipe, width: usize) -> Request {
    let tokens: Vec<Token> = (0..recipe.shared as u32).chain((100 + recipe.seed as u32..).take(recipe.own)).collect();
    let probe = Probe { layer: Layer(3), direction: direction("probe", width) };
    let intervention = |&(layer, mode, amount, all): &(usize, u8, f32, bool)| Intervention {
        kind: [EditKind::Add, EditKind::Add, EditKind::Ablate, EditKind::Cap { limit: 0.0 }][mode as usize],
        feedback: feedback(probe.clone()).filter(|_| mode == 1),
        ..add(layer, width, amount, if all { 0 } else { tokens.len() - 1 })
    };
    let capture = |layer, pooling| Capture {
        layers: vec![Layer(0), Layer(layer)],
        positions: recipe.shared..usize::MAX,
        pooling,
    };
    let sampling = Sampling { seed: recipe.seed, top_p: 0.9, repeat_penalty: 1.1, ..Sampling::default() };
    let generation = Generation { max_tokens: 40, sampling, ..Generation::default() };
    let (scored, generation, captures) = match recipe.job {
        0 => (0, Some(generation), vec![]),
        1 => (1, Some(generation), vec![capture(2, Pooling::MeanUnit), capture(3, Pooling::Norms)]),
        2 => (recipe.own - 1, None, vec![]),
        3 => (0, None, vec![capture(1, Pooling::Mean)]),
        _ => (0, None, vec![capture(2, Pooling::Each)]),
    };
    Request {
        interventions: recipe.steering.iter().map(intervention).collect(),
        arithmetic: if recipe.exact { Arithmetic::F32 } else { Arithmetic::Native },
        priority: if recipe.background { Priority::Background } else { Priority::Foreground },
        easing: (recipe.job == 0 && recipe.seed == 2).then(|| Easing {
            pages: 0..2,
            resting: 0.2,
            reading: 0.6,
            hold: 0.5,
            floors: vec![0.25; recipe.steering.len()],
        }),
        taps: all_taps(probe),
        start: None,
        group_pause_flag: None,
        flows: recipe
            .flows
            .iter()
            .map(|&(layer, cue, time)| flowing(layer, width, cue, time, if cue == 0 { 0 } else { tokens.len() - 1 }))
            .collect(),
        shared_tokens: recipe.background.then_some(recipe.shared),
        tokens,
        scored,
        generation,
        captures,
    }
}

fn without_cache_count(mut completion: Completion) -> Completion {
    completion.outcome.cached_tokens = 0;
    completion
}

proptest! {
    #![proptest_config(seeded(80))]

    #[test]
    fn alone_or_batched_chunked_threaded_preempted_and_cached(
        recipes in prop::collection::vec(recipes(), 1..10),
        precision in prop::sample::select(Format::ALL.to_vec()),
        name in prop::sample::select(vec!["llama3", "lfm2", "lfm2", "gemma3", "qwen3-moe"]),
        rows in 1..80usize,
        sequences in 1..10usize,
        threads in 1..5usize,
        kv_tokens in 112..400usize,
        idle_tokens in 0..400usize,
    ) {
        let folder = tiny_model(&family(name));
        let tiny = |options: &Options| try_load(folder.path(), options).unwrap();
        let width = family(name)["config"]["hidden_size"].as_u64().unwrap() as usize;
        let alone = Options { precision: Some(precision), threads: NonZero::new(1), ..Options::default() };
        let limits = Limits { rows, sequences, idle_tokens };
        let engine = tiny(&Options { threads: NonZero::new(threads), kv_tokens: Some(kv_tokens), limits, ..alone.clone() });
        let expected: Vec<_> = recipes.iter().map(|recipe| tiny(&alone).run(request(recipe, width)).unwrap()).collect();
        for _cold_then_warm in 0..2 {
            let batched = engine.run_all(recipes.iter().map(|recipe| request(recipe, width)), |_| ()).unwrap();
            assert!(batched.into_iter().map(without_cache_count).eq(expected.iter().cloned()));
            assert_eq!(engine.stats().pages_in_use, 0);
        }
    }
}

fn generation(shared: usize, seed: u64, steering: Vec<(usize, u8, f32, bool)>) -> Recipe {
    Recipe { shared, own: 5, seed, steering, flows: Vec::new(), job: 0, exact: false, background: false }
}

#[test]
fn a_real_model_keeps_its_bits_in_a_batch() {
    for precision in [Format::Bf16, Format::Q8_0] {
        let recipes: Vec<_> =
            (0..9).map(|seed| generation(40, seed, vec![(1, seed as u8 % 4, 3.0, seed > 5)])).collect();
        let batched = smollm(precision).run_all(recipes.iter().map(|recipe| request(recipe, 576)), |_| ()).unwrap();
        assert_eq!(batched[1].outcome.cached_tokens, 32);
        assert!(smollm(precision).run(request(&recipes[1], 576)).unwrap().tokens == batched[1].tokens);
    }
}

#[test]
fn a_full_cache_preempts_and_resumes_with_the_same_result() {
    let recipes: Vec<_> = (0..6).map(|seed| generation(20, seed, vec![(1, 1, 3.0, false)])).collect();
    let run = |kv_tokens| {
        let engine = tiny(&Options { kv_tokens, ..Options::default() });
        let completions = engine.run_all(recipes.iter().map(|recipe| request(recipe, 72)), |_| ()).unwrap();
        (completions.into_iter().map(without_cache_count).collect::<Vec<_>>(), engine.stats().preemptions)
    };
    let ((roomy, none), (cramped, some)) = (run(None), run(Some(128)));
    assert!(roomy == cramped && none == 0 && some > 0);
}

#[test]
fn steered_replies_share_the_prompts_pages_and_steered_prompts_do_not() {
    let engine = tiny(&Options::default());
    let cached = |amount, all| {
        engine.run(request(&generation(40, 0, vec![(0, 0, amount, all)]), 72)).unwrap().outcome.cached_tokens
    };
    assert_eq!(
        [cached(1.0, false), cached(2.0, false), cached(1.0, true), cached(2.0, true), cached(1.0, true)],
        [0, 44, 0, 0, 44]
    );
}

#[test]
fn a_strength_of_zero_is_no_steering() {
    let run = |steering| tiny(&Options::default()).run(request(&generation(20, 0, steering), 72)).unwrap();
    assert!(run(vec![(0, 0, 0.0, true), (1, 2, 0.0, true), (1, 3, 0.0, false)]) == run(vec![]));
    assert!(run(vec![(0, 0, 1.0, false)]) != run(vec![]));
    let flow = |time| {
        tiny(&Options::default())
            .run(request(&Recipe { flows: vec![(1, 0, time)], ..generation(20, 0, vec![]) }, 72))
            .unwrap()
    };
    assert!(flow(0.0) == run(vec![]) && flow(0.01) != run(vec![]));
}

#[test]
fn variants_that_start_from_residuals_share_pages_only_with_their_like() {
    let (engine, tokens) = (tiny(&Options::default()), (0..40).collect::<Vec<Token>>());
    let run = |values: Option<&str>| {
        let start = values.map(|name| Residuals { layer: Layer(1), values: noise(name, 40 * 72).into() });
        engine.run(Request { start, ..Request::score(&tokens[..36], &tokens[36..]) }).unwrap()
    };
    let runs = [Some("one"), Some("other"), None, Some("one")].map(run);
    assert_eq!(runs.each_ref().map(|run| run.outcome.cached_tokens), [0, 0, 0, 35]);
    assert!(runs[0].tokens == runs[3].tokens && runs[0].tokens != runs[1].tokens);
}

#[test]
fn starting_from_residuals_gives_the_bits_of_the_whole_pass() {
    let engine = tiny(&Options { limits: Limits { rows: 7, ..Limits::default() }, ..Options::default() });
    let tokens: Vec<Token> = (0..40).collect();
    for layer in 0..4 {
        let capture = Capture { layers: vec![Layer(layer)], positions: 0..40, pooling: Pooling::Each };
        let mut captured = engine.run(Request::capture(tokens.clone(), capture)).unwrap().outcome.captures;
        let start = Residuals { layer: Layer(layer), values: captured[0].layers.remove(0).into() };
        let steered = |start| Request {
            start,
            interventions: vec![add(layer, 72, 2.0, 29)],
            ..Request::score(&tokens[..30], &tokens[30..])
        };
        let results = engine.run_all([steered(None), steered(Some(start))], |_| ()).unwrap();
        assert!(results[0].tokens.len() == 10 && results[0].tokens == results[1].tokens);
    }
}
