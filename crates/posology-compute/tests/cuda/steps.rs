//! A prefill and some decode steps of one small layer, in which each sequence is steered and read differently.

use super::*;

pub const DECODE_STEPS: usize = 6;
const WIDTH: usize = 64;
const HEADS: Heads = Heads { query: 6, kv: 2, size: 32 };
/// The second is long enough for attention's larger blocks. The last starts from a copy of the first's first page.
const PROMPTS: [usize; 3] = [13, 43, 5];

fn step(index: usize, arithmetic: Arithmetic) -> Step {
    let mut step = Step { arithmetic, layers: vec![LayerWork::default()], ..Step::default() };
    for (sequence, prompt) in PROMPTS.into_iter().enumerate().take(if index == 0 { 2 } else { 3 }) {
        let positions = if index == 0 { 0..prompt } else { prompt + index - 1..prompt + index };
        let (row, first_page) = (step.tokens.len(), step.pages.len());
        step.tokens.extend(positions.clone().map(|position| ((position * 7 + sequence) % 50) as u32));
        step.pages.extend((0..positions.end.div_ceil(PAGE_TOKENS)).map(|page| (3 * page + sequence) as u32));
        let (rows, pages) = (row..step.tokens.len(), first_page..step.pages.len());
        step.spans.push(Span { rows, start: positions.start, pages, depth: 1, notes: Notes::Entropy });

        let direction = |seed| Direction::normalise(&noise((seed + 10 * index + sequence) as u64, WIDTH)).unwrap().0;
        let kinds = [EditKind::Add, EditKind::Ablate, EditKind::Cap { limit: 0.1 }];
        let LayerWork { edits, reads, .. } = &mut step.layers[0];
        for (seed, kind) in kinds.into_iter().enumerate().filter(|(seed, _)| (seed + index + sequence) % 4 < 2) {
            // With at most four edits, the room that they are staged in stays the same.
            edits.truncate(3);
            edits.push(Edit { row, direction: direction(seed), kind, amount: 0.5 + index as f32 });
        }
        for kind in [ReadKind::Cosine(direction(0)), ReadKind::AttentionEntropy] {
            reads.push(Read { row, kind, at: reads.len() });
        }
    }
    step
}

/// Returns each step's rows and readings.
pub fn run<B: Backend>(backend: &mut B, format: Format, arithmetic: Arithmetic) -> Vec<f32> {
    let attended_width = HEADS.query * HEADS.size;
    let shapes =
        [[50, WIDTH], [HEADS.qkv_width(), WIDTH], [WIDTH, attended_width], [128, WIDTH], [128, WIDTH], [WIDTH, 128]];
    let mut seeds = 30..;
    let [table, input, output, gate, up, down] = shapes.map(|[outputs, inputs]| {
        let weights: Vec<f32> = noise(seeds.next().unwrap(), outputs * inputs).iter().map(|w| w / 8.0).collect();
        backend.matrix(&[Tensor::from_f32(&weights, inputs)], format).unwrap()
    });
    let (mlp, gain) =
        (Mlp { gate, up, down, activation: Activation::Silu }, rows_of(backend, &noise(40, WIDTH), WIDTH));
    let shape = KvShape { heads: HEADS, layers: 1, convolutions: (0, 0), half: true };
    let mut kv = backend.kv(shape, 12).unwrap();
    let layer = Attention { layer: 0, slot: 0, scale: 1.0, cap: None, window: usize::MAX };
    let [mut hidden, mut normed, mut qkv, mut rotary, mut attended, mut notes, mut inner, mut readings] =
        [WIDTH, WIDTH, HEADS.qkv_width(), 24, attended_width, HEADS.query, 128, 1].map(|width| backend.rows(width));
    let mut results = Vec::new();
    for index in 0..=DECODE_STEPS {
        let step = step(index, arithmetic);
        backend.write(&noise(index as u64, 24 * step.tokens.len()), &mut rotary);
        backend.write(&[0.0; 6], &mut readings);
        backend.embed(&table, &step.tokens, &mut hidden);
        backend.rms_norm(&hidden, &gain, 1e-5, &mut normed);
        backend.matmul(&normed, &input, arithmetic, &mut qkv);
        backend.attend(&mut qkv, &rotary, &step, &layer, &mut kv, &mut attended, &mut notes);
        backend.matmul_add(&attended, &output, arithmetic, &mut hidden);
        backend.gated_matmul(&hidden, &mlp, arithmetic, &mut inner);
        backend.matmul_add(&inner, &mlp.down, arithmetic, &mut hidden);
        backend.edit(&mut hidden, &step.layers[0].edits);
        backend.observe(&hidden, &notes, &step.layers[0].reads, &mut readings);
        if index == 0 {
            backend.copy_page(&mut kv, 0, 2);
        }
        results.extend_from_slice(backend.read(&mut hidden));
        results.extend_from_slice(backend.read(&mut readings));
    }
    results
}
