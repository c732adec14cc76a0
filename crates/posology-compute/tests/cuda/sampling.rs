//! Sampling and the reduction of logits on the device, against the host's implementation.

use super::*;

/// The host and the device round differently, so a random number this close to a boundary can select either neighbour.
const UNIFORM_TOLERANCE: f64 = 2e-6;

fn create_draw(vocab_size: usize, index: usize, rng: &mut ChaCha8Rng) -> Draw {
    let mut tokens =
        |count: usize| -> Vec<u32> { (0..count).map(|_| rng.random_range(0..vocab_size as u32)).collect() };
    let (biased, mut seen) = (tokens(6), tokens(vocab_size / 3));
    seen.sort_unstable();
    seen.dedup();
    let make_history = |token| TokenHistory { token, reply_count: token % 3, is_recent: token % 2 == 0 };
    let history = seen.into_iter().map(make_history).collect();
    let penalties = Penalties { repeat: 1.3, presence: 0.5, frequency: -0.25, history, pending: None };
    // The mask is too short for the vocabulary, and its first word allows a token.
    let mask = (0..=vocab_size / 50).map(|_| rng.random::<u32>() | 1).collect();
    let adjustments = LogitAdjustments {
        initial_bias: rng.random_bool(0.2).then_some((biased[0], 20.0)),
        mask: rng.random_bool(0.2).then_some(mask),
        penalties: rng.random_bool(0.3).then_some(penalties),
        biases: if rng.random_bool(0.2) {
            biased.iter().chain(&biased).map(|&token| (token, 7.0)).collect()
        } else {
            Vec::new()
        },
    };
    Draw {
        row: index % 3,
        output_index: index,
        adjustments,
        temperature: [0.0, 1e-42, 0.7, 0.7, 1.0, 1.0, 5.0][rng.random_range(0..7)],
        top_k: [0, 0, 0, 1, 2, 40, usize::MAX][rng.random_range(0..7)],
        top_p: [1.0, 1.0, 1.0, 0.0, 0.5, 0.95][rng.random_range(0..6)],
        min_p: [0.0, 0.0, 0.0, 0.05, 1.0][rng.random_range(0..5)],
        uniform: rng.random(),
    }
}

/// Three rows: distinct logits, logits with many ties, and logits of which all but two are minus infinity.
fn create_logits(vocab_size: usize) -> Vec<f32> {
    let distinct: Vec<f32> = noise(1, vocab_size).iter().map(|x| 14.0 * x.powi(5)).collect();
    let tied = distinct.iter().map(|logit| logit.round() + 0.0).collect();
    let masked =
        (0..vocab_size).map(|token| if token == 0 || token + 1 == vocab_size { -3.0 } else { f32::NEG_INFINITY });
    [distinct, tied, masked.collect()].concat()
}

fn get_vocab_sizes() -> Vec<usize> {
    if on_gpu() { vec![5, 300, 3000, 49_152, 152_064] } else { vec![5, 3000] }
}

#[test]
fn draws_select_the_same_tokens_as_on_the_host() {
    let Some(mut cuda) = cuda() else { return };
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    for vocab_size in get_vocab_sizes() {
        let values = create_logits(vocab_size);
        let draws: Vec<_> =
            (0..if on_gpu() { 300 } else { 60 }).map(|index| create_draw(vocab_size, index, &mut rng)).collect();
        let (mut logits, mut readings) =
            (rows_of(&mut cuda, &values, vocab_size), rows_of(&mut cuda, &vec![-1.0; draws.len()], 1));
        cuda.sample(&mut logits, vocab_size, &draws, &mut readings);
        for (draw, &token) in draws.iter().zip(&*cuda.read(&mut readings)) {
            let expected = [0.0, -UNIFORM_TOLERANCE, UNIFORM_TOLERANCE].map(|offset| {
                let draw = Draw { uniform: draw.uniform + offset, ..draw.clone() };
                draw.sample_token(&values[draw.row * vocab_size..][..vocab_size]) as f32
            });
            let shown = Draw { adjustments: LogitAdjustments::default(), ..*draw };
            assert!(
                expected.contains(&token),
                "token {token} of {vocab_size}; expected one of {expected:?} for {shown:?}"
            );
        }
        assert_eq!(cuda.read(&mut logits), values, "sampling changed the logits");
    }
}

#[test]
fn reductions_match_the_reference() {
    fn reduce<B: Backend>(backend: &mut B, vocab_size: usize) -> Vec<f32> {
        let (mut reductions, mut readings) = (Vec::new(), vec![(vocab_size - 1) as f32]);
        for (row, top_k) in [0, 1, 2].into_iter().flat_map(|row| [0, 2, 20].map(|top_k| (row, top_k))) {
            let token = if top_k == 2 { TokenSource::Reading(0) } else { TokenSource::Known(0) };
            reductions.push(LogitReduction { row, output_index: readings.len(), token, top_k });
            readings.resize(readings.len() + LogitReduction::output_count(top_k), f32::NAN);
        }
        let (mut logits, mut readings) =
            (rows_of(backend, &create_logits(vocab_size), vocab_size), rows_of(backend, &readings, 1));
        backend.reduce_logits(&mut logits, vocab_size, &reductions, &mut readings);
        backend.read(&mut readings).to_vec()
    }
    let Some(mut cuda) = cuda() else { return };
    for vocab_size in get_vocab_sizes() {
        let expected = reduce(&mut Reference::default(), vocab_size);
        assert_close(&reduce(&mut cuda, vocab_size), &expected, 3e-6, &format!("a vocabulary of {vocab_size}"));
    }
}

#[test]
fn a_row_of_nans_draws_a_token_of_the_vocabulary() {
    let Some(mut cuda) = cuda() else { return };
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let draws: Vec<_> = (0..24).map(|index| create_draw(40, index, &mut rng)).collect();
    let values = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY].map(|value| [value; 40]).concat();
    let (mut logits, mut readings) = (rows_of(&mut cuda, &values, 40), rows_of(&mut cuda, &[-1.0; 24], 1));
    cuda.sample(&mut logits, 40, &draws, &mut readings);
    let tokens = cuda.read(&mut readings);
    assert!(tokens.iter().all(|token| (0.0..40.0).contains(token)), "{tokens:?}");
}
