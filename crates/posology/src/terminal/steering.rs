//! What a reply's `steering` says, in words.

use posology_lab::{Applied, Mode};
use posology_server::wire::{FinishReason, HaltRule, Halted, Response};

pub fn describe_steering(applied: &Applied) -> String {
    let (unit, strength) = applied.alpha.map_or(("scale", applied.scale.unwrap_or_default()), |alpha| ("alpha", alpha));
    let layers = match &applied.layers[..] {
        [layer] => format!("layer {layer}"),
        several => format!("{} layers", several.len()),
    };
    let mode = match applied.mode {
        Mode::Add => "",
        Mode::Adaptive => " (adaptive)",
        Mode::Ablate => " (ablate)",
        Mode::Cap => " (cap)",
        Mode::Flow => " (flow)",
    };
    let dose = applied.dose.map(|dose| format!(", for a dose of {dose}")).unwrap_or_default();
    let window = if applied.in_window == Some(false) { ", outside its window" } else { "" };
    let eased = applied
        .ease_floor
        .map(|floor| format!(", eased to {:.0}% while it reads the facts", 100.0 * floor))
        .unwrap_or_default();
    let notes: String = applied.notes.iter().map(|note| format!("; {note}")).collect();
    format!("{}{mode} at {layers}, {unit} {}{dose}{window}{eased}{notes}", applied.name, (strength * 1e3).round() / 1e3)
}

/// Says why a reply was truncated. `None` if it ended otherwise.
pub fn describe_truncation(response: &Response, max_tokens: usize) -> Option<String> {
    let token_count = response.steering.tokens.len();
    let reply = if response.steering.applied.is_empty() { "reply" } else { "steered reply" };
    let cause = if token_count < max_tokens { "the context is full" } else { "raise --max-tokens for more" };
    (response.choices[0].finish_reason == Some(FinishReason::Length))
        .then(|| format!("note: the {reply} was truncated at the limit of {token_count} tokens; {cause}"))
}

pub fn describe_halt(Halted { rule: HaltRule { signal, above, below, .. }, value, token }: &Halted) -> String {
    let limit = above.map(|limit| format!("above {limit}")).or(below.map(|limit| format!("below {limit}")));
    format!("Halted at token {}: {signal} was {value:.3}, {}", token + 1, limit.unwrap_or_default())
}
