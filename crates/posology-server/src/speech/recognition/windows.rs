//! Whisper hears 30 seconds at a time, and invents words for silence. So a recording is cut at its pauses, and only
//! the parts that may be speech are passed on.

use candle_transformers::models::whisper::{N_SAMPLES, SAMPLE_RATE};

/// Longer than the gaps within a word.
const PAUSE: usize = SAMPLE_RATE / 5;
/// A cut is made no earlier than this in a window.
const EARLIEST_CUT: usize = 20 * SAMPLE_RATE;
/// 60 dB below full scale.
const SILENT_POWER: f32 = 1e-6;
/// Speech rises and falls by more than these 3 dB, where a hiss or a hum is steady.
const LEAST_SWING: f32 = 2.0;

pub(super) fn audible(mut samples: &[f32]) -> Vec<&[f32]> {
    let mut windows = Vec::new();
    while samples.len() > N_SAMPLES {
        let starts = (EARLIEST_CUT..=N_SAMPLES - PAUSE).step_by(PAUSE / 4);
        let powers = starts.map(|start| (power(&samples[start..start + PAUSE]), start + PAUSE / 2));
        let cut = powers.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(N_SAMPLES, |(_, middle)| middle);
        windows.push(&samples[..cut]);
        samples = &samples[cut..];
    }
    windows.push(samples);
    windows.retain(|window| may_be_speech(window));
    windows
}

fn may_be_speech(window: &[f32]) -> bool {
    let powers = || window.as_chunks::<{ PAUSE / 2 }>().0.iter().map(|samples| power(samples));
    let (quietest, loudest) = (powers().fold(f32::INFINITY, f32::min), powers().fold(0.0, f32::max));
    loudest > SILENT_POWER && loudest > LEAST_SWING * quietest
}

/// About the mean, since a microphone may add an offset.
fn power(samples: &[f32]) -> f32 {
    let mean = samples.iter().sum::<f32>() / samples.len() as f32;
    samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f32>() / samples.len() as f32
}
