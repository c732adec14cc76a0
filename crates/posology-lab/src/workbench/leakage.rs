//! Keeping pairs that were fitted out of a held-out set.

use std::collections::HashSet;

use crate::error::require;
use crate::{Pair, Result, Text};

/// The system message, prompt and response of a text, without differences of case and whitespace.
fn normalise_text(text: &Text) -> [String; 3] {
    let fields: [&str; 3] = match text {
        Text::Plain(text) => ["", "", text],
        Text::Reply { system, prompt, response } => [system.as_deref().unwrap_or_default(), prompt, response],
        Text::Question { system, prompt } => [system, prompt, ""],
    };
    fields.map(|field| field.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase())
}

/// The indices of the `held_out` pairs that are independent evidence. It is an error if there is none.
///
/// A pair is left out if both of its texts occur in `fitting` on the same sides, or if it repeats an earlier held-out
/// pair. One shared text is allowed, since many sets use the same negative in every pair. A fitted pair with its sides
/// swapped stays, since it counts against the fit.
pub(crate) fn find_unseen_pairs(fitting: &[Pair], held_out: &[Pair]) -> Result<Vec<usize>> {
    let normalise_pair = |pair: &Pair| (normalise_text(&pair.positive), normalise_text(&pair.negative));
    let (fitted_positives, fitted_negatives): (HashSet<_>, HashSet<_>) = fitting.iter().map(normalise_pair).unzip();
    let (mut counted_pairs, mut indices) = (HashSet::new(), Vec::new());
    for (index, texts) in held_out.iter().map(normalise_pair).enumerate() {
        let is_fitted = fitted_positives.contains(&texts.0) && fitted_negatives.contains(&texts.1);
        if !is_fitted && counted_pairs.insert(texts) {
            indices.push(index);
        }
    }
    require!(
        !indices.is_empty(),
        "all {} held-out pairs repeat fitting pairs, so nothing can be tested; hold out pairs that are not fitted",
        held_out.len()
    );
    Ok(indices)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_pairs(texts: &[(&str, &str)]) -> Vec<Pair> {
        let build_pair = |&(positive, negative): &(&str, &str)| Pair {
            positive: Text::Plain(positive.into()),
            negative: Text::Plain(negative.into()),
        };
        texts.iter().map(build_pair).collect()
    }

    #[test]
    fn find_unseen_pairs_excludes_repeated_and_recombined_pairs() {
        let fitting = build_pairs(&[("so glad", "sad"), ("warm", "cold")]);
        let held_out = build_pairs(&[
            ("So  glad ", "SAD"),
            ("cold", "warm"),
            ("warm", "sad"),
            ("sunny", "sad"),
            ("sunny", "sad"),
            ("up", "down"),
        ]);
        assert_eq!(find_unseen_pairs(&fitting, &held_out).unwrap(), [1, 3, 5]);
        assert!(find_unseen_pairs(&fitting, &fitting).unwrap_err().to_string().contains("all 2 held-out pairs"));
    }
}
