//! The CUDA backend against the naive one: on the GPU with `POSOLOGY_TEST_CUDA=gpu`, and otherwise on an emulator.

mod emulator;
mod nvrtc;
mod sampling;
mod steps;

use std::sync::atomic::Ordering;

use posology_compute::cuda::{Cuda, Driver, Features};

use self::emulator::{Emulator, is_thorough, on_gpu, skip};
use super::*;

/// Small enough that weights are unpacked in several slabs.
const EMULATED_BYTES: usize = 16 << 20;
/// Enough rows that every format goes to cuBLASLt.
const BLAS_ROWS: usize = 513;

fn cuda() -> Option<Cuda> {
    open_cuda(Features::from_environment().unwrap())
}

fn open_cuda(features: Features) -> Option<Cuda> {
    if on_gpu() {
        let kernel_cache = std::env::temp_dir().join("posology-test-kernels");
        return Some(Cuda::open(Pool::new(2), 0, Some(&kernel_cache), features).unwrap());
    }
    Emulator::with_memory(if is_thorough() { 2 << 30 } else { EMULATED_BYTES })
        .map(|emulator| Cuda::new(Pool::new(1), emulator, features))
}

fn assert_products_match(cuda: &mut Cuda, rows: usize, [outputs, inputs]: [usize; 2]) {
    let x = noise(0, rows * inputs);
    for format in Format::ALL {
        let expected = products(&mut Reference::default(), &x, [outputs, inputs], format, Arithmetic::F32);
        for (arithmetic, tolerance) in [(Arithmetic::F32, 1e-5), (Arithmetic::Native, 2e-2)] {
            let what = format!("{rows} x {inputs} x {outputs} {format} {arithmetic:?}");
            assert_close(&products(cuda, &x, [outputs, inputs], format, arithmetic), &expected, tolerance, &what);
        }
    }
}

proptest! {
    #![proptest_config(seeded(if is_thorough() { 40 } else { 8 }))]

    #[test]
    fn products_match_the_reference(rows in 1..20usize, outputs in 1..100usize, inputs in 1..200usize) {
        cuda().iter_mut().for_each(|cuda| assert_products_match(cuda, rows, [outputs, inputs]));
    }

    #[test]
    fn attention_matches_the_reference_at_any_chunk_size(
        kv in 1..3usize, group in 1..8usize, size in prop::sample::select(&[32, 80]), length in 1..100usize,
        chunk in 1..40usize, half: bool, window in 1..150usize, cap in prop::option::of(1.0..9.0f32),
    ) {
        let Some(mut cuda) = cuda() else { return Ok(()) };
        let shape = KvShape { heads: Heads { query: kv * group, kv, size }, layers: 2, convolutions: (2, 32), half };
        let layer = &Attention { layer: 1, slot: 1, scale: 0.15, cap, window };
        let expected = attention(&mut Reference::default(), shape, layer, length, length);
        let tolerance = if half { 5e-3 } else { 2e-5 };
        assert_close(&attention(&mut cuda, shape, layer, length, chunk), &expected, tolerance, "attention");
    }

    #[test]
    fn row_operations_match_the_reference(width in prop_oneof![2..150usize, 4097..4200usize], format in 0..4usize) {
        let Some(mut cuda) = cuda() else { return Ok(()) };
        let expected = rowwise(&mut Reference::default(), width, Format::ALL[format]);
        assert_close(&rowwise(&mut cuda, width, Format::ALL[format]), &expected, 1e-5, "rows");
    }
}

#[test]
fn products_match_with_long_rows_and_with_many() {
    let Some(mut cuda) = cuda() else { return };
    for (rows, shape) in [(1, [18, 2200]), (33, [17, 640]), (130, [150, 128]), (BLAS_ROWS, [10, 70])] {
        assert_products_match(&mut cuda, rows, shape);
    }
}

/// An MLP added to its input, and then two biases and a norm, which take over a split-K matmul's sum where they can.
fn run_mlp_and_norm<B: Backend>(backend: &mut B, x: &[f32], inner_width: usize, format: Format) -> Vec<f32> {
    let width = 64;
    let [gate, up, down] = [(1, width), (2, width), (3, inner_width)].map(|(seed, inputs)| {
        let weights: Vec<f32> = noise(seed, width * inner_width).iter().map(|w| w / (inputs as f32).sqrt()).collect();
        backend.matrix(&[Tensor::from_f32(&weights, inputs)], format).unwrap()
    });
    let mlp = Mlp { gate, up, down, activation: Activation::Silu };
    let ([x, mut hidden], gain) =
        ([x, x].map(|x| rows_of(backend, x, width)), rows_of(backend, &noise(4, width), width));
    let (mut inner, mut normed) = (backend.rows(inner_width), backend.rows(width));
    backend.run_mlp(&x, &mlp, Arithmetic::Native, &mut inner, true, &mut hidden);
    backend.rms_norm(&hidden, &gain, 1e-5, &mut normed);
    backend.run_mlp(&normed, &mlp, Arithmetic::Native, &mut inner, false, &mut hidden);
    backend.add(&gain, &mut hidden);
    backend.add(&gain, &mut hidden);
    backend.rms_norm(&hidden, &gain, 1e-5, &mut normed);
    let rows = backend.read(&mut hidden).chunks(width).zip(backend.read(&mut normed).chunks(width));
    rows.flat_map(|(hidden, normed)| [hidden, normed].concat()).collect()
}

#[test]
fn fused_mlps_and_deferred_sums_match_the_reference() {
    let Some(mut cuda) = cuda() else { return };
    for (row_count, inner_width) in [(3, 128), (20, 576), (20, 70), (BLAS_ROWS, 64), (BLAS_ROWS, 70)] {
        for format in [Format::Bf16, Format::Q8_0] {
            let x = noise(0, row_count * 64);
            let expected = run_mlp_and_norm(&mut Reference::default(), &x, inner_width, format);
            let actual = run_mlp_and_norm(&mut cuda, &x, inner_width, format);
            assert_close(&actual, &expected, 2e-2, &format!("{row_count} rows, {inner_width} inner, {format}"));
        }
    }
}

#[test]
fn without_batch_tuning_a_rows_bits_do_not_depend_on_its_batch() {
    let Some(mut cuda) = open_cuda(Features { batch_tuning: false, ..Features::from_environment().unwrap() }) else {
        return;
    };
    let (row_count, length) = if on_gpu() { (BLAS_ROWS, 700) } else { (18, 70) };
    let x = noise(0, row_count * 64);
    for format in [Format::F32, Format::Bf16, Format::Q8_0] {
        let alone = run_mlp_and_norm(&mut cuda, &x[..64], 576, format);
        assert_eq!(alone, run_mlp_and_norm(&mut cuda, &x, 576, format)[..alone.len()], "{format}");
    }
    let shape = KvShape { heads: Heads { query: 3, kv: 1, size: 32 }, layers: 2, convolutions: (2, 32), half: true };
    let layer = &Attention { layer: 1, slot: 1, scale: 0.15, cap: None, window: usize::MAX };
    assert_eq!(attention(&mut cuda, shape, layer, length, 7), attention(&mut cuda, shape, layer, length, length));
}

#[test]
fn long_prompts_and_split_keys_match_the_reference() {
    let Some(mut cuda) = cuda() else { return };
    // The first case has blocks of several warpgroups, the second splits its keys, and the third has one stage on
    // sm_86.
    for (query, size, length, chunk, window) in
        [(4, 32, 150, 120, 100), (1, 32, 600, 60, usize::MAX), (1, 256, 140, 70, 99)]
    {
        let shape = KvShape { heads: Heads { query, kv: 1, size }, layers: 2, convolutions: (2, 32), half: true };
        let layer = &Attention { layer: 1, slot: 1, scale: (size as f32).powf(-0.5), cap: None, window };
        let expected = attention(&mut Reference::default(), shape, layer, length, length);
        assert_close(
            &attention(&mut cuda, shape, layer, length, chunk),
            &expected,
            5e-3,
            &format!("{length} keys of {size}"),
        );
    }
}

#[test]
fn products_and_attention_match_at_the_widths_of_real_models() {
    let Some(mut cuda) = is_thorough().then(cuda).flatten() else {
        return skip("real widths, without POSOLOGY_TEST_CUDA");
    };
    for (rows, shape) in [
        (1, [4608, 3584]),
        (1, [512, 18944]),
        (64, [512, 3584]),
        (200, [256, 1536]),
        (30, [256, 18944]),
        (BLAS_ROWS, [256, 1536]),
    ] {
        assert_products_match(&mut cuda, rows, shape);
    }
    for (query, kv, size, chunk) in [(28, 4, 128, 599), (8, 4, 256, 170), (32, 1, 64, 1)] {
        let shape = KvShape { heads: Heads { query, kv, size }, layers: 2, convolutions: (2, 32), half: true };
        let layer = &Attention { layer: 1, slot: 1, scale: (size as f32).powf(-0.5), cap: None, window: usize::MAX };
        let expected = attention(&mut Reference::default(), shape, layer, 1200, 1200);
        assert_close(&attention(&mut cuda, shape, layer, 1200, chunk), &expected, 5e-3, &format!("heads of {size}"));
    }
}

#[test]
fn quantised_matrices_multiply_as_their_decoded_weights_do() {
    let Some(mut cuda) = cuda() else { return };
    let x: Vec<f32> = noise(1, BLAS_ROWS * 256).iter().map(|x| x / 16.0).collect();
    for_each_stacked_pair(|parts| {
        for (rows, arithmetic, tolerance) in [
            (2, Arithmetic::F32, 1e-3),
            (9, Arithmetic::F32, 1e-3),
            (1, Arithmetic::Native, 1e-2),
            (if is_thorough() { 129 } else { 16 }, Arithmetic::Native, 1e-2),
            (BLAS_ROWS, Arithmetic::Native, 1e-2),
        ] {
            let expected = stored_products(&mut Reference::default(), parts, &x[..rows * 256], arithmetic);
            let actual = stored_products(&mut cuda, parts, &x[..rows * 256], arithmetic);
            assert_close(&actual, &expected, tolerance, &format!("{rows} rows of {:?} {arithmetic:?}", parts[0].dtype));
        }
    });
}

#[test]
fn a_nan_reaches_its_own_row_and_no_other() {
    cuda().iter_mut().for_each(assert_a_nan_keeps_to_its_row);
}

#[test]
fn activations_beyond_the_range_of_f16_stay_finite() {
    let Some(mut cuda) = cuda() else { return };
    let matrix = cuda.matrix(&[Tensor::from_f32(&[127.0 / 128.0; 64], 64)], Format::Q8_0).unwrap();
    let (x, mut out) = (rows_of(&mut cuda, &[524_288.0; 64], 64), cuda.rows(1));
    cuda.matmul(&x, &matrix, Arithmetic::Native, &mut out);
    assert_eq!(cuda.read(&mut out), [64.0 * 127.0 * 4096.0]);
}

/// The last expert is everyone's first choice. `formats` are those of the gates and of the rest.
fn mixture<B: Backend>(backend: &mut B, rows: usize, formats: [Format; 2], arithmetic: Arithmetic) -> Vec<f32> {
    let (width, inner_width, count) = (40, 64, 5);
    let matrix = |seed: u64, columns, format| {
        let weights: Vec<f32> = noise(seed, width * inner_width).iter().map(|weight| weight / 6.0).collect();
        backend.matrix(&[Tensor::from_f32(&weights, columns)], format).unwrap()
    };
    let expert = |seed: u64| Mlp {
        gate: matrix(3 * seed, width, formats[0]),
        up: matrix(3 * seed + 1, width, formats[1]),
        down: matrix(3 * seed + 2, inner_width, formats[1]),
        activation: Activation::Silu,
    };
    let (experts, mut logits) = ((0..count as u64).map(expert).collect::<Vec<_>>(), noise(20, rows * count));
    logits.iter_mut().skip(count - 1).step_by(count).for_each(|logit| *logit = 1.5);
    let [x, mut out] = [21, 22].map(|seed| rows_of(backend, &noise(seed, rows * width), width));
    let (logits, routing) = (rows_of(backend, &logits, count), Routing { chosen: 2, normalise: rows > 1, inner_width });
    backend.add_experts((&x, &logits), &experts, routing, arithmetic, &mut out);
    backend.read(&mut out).to_vec()
}

#[test]
fn experts_chosen_on_the_device_match_the_reference() {
    let Some(mut cuda) = cuda() else { return };
    for formats in [[Format::F32; 2], [Format::Bf16; 2], [Format::Q8_0; 2], [Format::F16, Format::Q8_0]] {
        for (rows, arithmetic, tolerance) in
            [(1, Arithmetic::Native, 2e-2), (35, Arithmetic::Native, 2e-2), (10, Arithmetic::F32, 1e-5)]
        {
            let expected = mixture(&mut Reference::default(), rows, formats, arithmetic);
            let what = format!("{rows} rows of {formats:?} {arithmetic:?}");
            assert_close(&mixture(&mut cuda, rows, formats, arithmetic), &expected, tolerance, &what);
        }
    }
}

#[test]
fn steps_of_mixed_sequences_match_the_reference_and_repeat_bit_for_bit() {
    let Some(mut cuda) = cuda() else { return };
    for (format, arithmetic, tolerance) in [
        (Format::Bf16, Arithmetic::Native, 3e-2),
        (Format::Q8_0, Arithmetic::Native, 1e-2),
        (Format::F32, Arithmetic::F32, 1e-3),
    ] {
        let actual = steps::run(&mut cuda, format, arithmetic);
        assert_close(&actual, &steps::run(&mut Reference::default(), format, arithmetic), tolerance, format.name());
        assert_eq!(actual, steps::run(&mut cuda, format, arithmetic), "{format}");
    }
}

#[test]
fn decode_steps_replay_one_graph_whatever_their_steering() {
    let Some(emulator) = Emulator::with_memory(EMULATED_BYTES) else { return };
    steps::run(&mut Cuda::new(Pool::new(1), emulator.clone(), Features::default()), Format::Bf16, Arithmetic::Native);
    assert_eq!(emulator.replays.load(Ordering::Relaxed), steps::DECODE_STEPS - 2);
    assert_eq!(emulator.free_bytes().unwrap(), EMULATED_BYTES, "a dropped backend frees all");
}

#[test]
fn a_cache_larger_than_the_device_is_an_error_that_leaves_it_usable() {
    let Some(mut cuda) = cuda() else { return };
    let shape = KvShape { heads: Heads { query: 8, kv: 8, size: 128 }, layers: 64, convolutions: (0, 0), half: true };
    assert_eq!(cuda.kv(shape, 1 << 20).err().unwrap().kind(), std::io::ErrorKind::OutOfMemory);
    assert_products_match(&mut cuda, 1, [3, 5]);
}

#[test]
fn a_step_finds_its_reserve_when_all_other_memory_is_taken() {
    let Some(emulator) = Emulator::with_memory(EMULATED_BYTES) else { return };
    let mut cuda = Cuda::new(Pool::new(1), emulator.clone(), Features::default());
    cuda.reserve(2 << 20).unwrap();
    let taken = emulator.allocate(emulator.free_bytes().unwrap()).unwrap();
    let mut rows = rows_of(&mut cuda, &[1.0, 2.0], 2);
    assert_eq!(cuda.read(&mut rows), [1.0, 2.0]);
    emulator.free(taken);
}
