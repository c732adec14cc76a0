//! A trait, described well enough to be found in a model and judged in its text.

mod file;

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::Name;

macro_rules! built_in {
    ($($name:ident)*) => {
        &[$((stringify!($name), include_str!(concat!("../../concepts/", stringify!($name), ".toml")))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = built_in!(
    agreeableness apathy assertiveness caution confidence cooperation creativity curiosity directness empathy enthusiasm
    formality hallucination humor malice optimism politeness positivity refusal skepticism sycophancy technicality
    urgency verbosity
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Concept {
    pub description: String,
    /// The `api` judge's rubric from 0 to 100, with the placeholders `{question}` and `{answer}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eval_prompt: Option<String>,
    pub positive: Pole,
    pub negative: Pole,
    pub questions: Questions,
}

/// One end of a trait, as system messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pole {
    pub label: String,
    pub fitting: Vec<String>,
    /// Kept from fitting, so that a judge does not merely recognise the words that made the vector.
    pub judging: Vec<String>,
}

/// User messages that draw the trait out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Questions {
    pub fitting: Vec<String>,
    pub calibration: Vec<String>,
    pub held_out: Vec<String>,
}

impl Concept {
    /// The end that an alpha of this sign leads to.
    pub fn pole(&self, sign: f64) -> &Pole {
        if sign < 0.0 { &self.negative } else { &self.positive }
    }

    pub(crate) fn sha256(&self) -> String {
        crate::store::sha256(serde_json::json!(self).to_string())
    }

    pub fn built_in_names() -> impl Iterator<Item = Name> {
        BUILT_IN.iter().filter_map(|(name, _)| name.parse().ok())
    }

    pub fn built_in(name: &Name) -> Option<Self> {
        static PARSED: [OnceLock<Concept>; BUILT_IN.len()] = [const { OnceLock::new() }; BUILT_IN.len()];
        let index = BUILT_IN.iter().position(|(built_in, _)| *built_in == name.as_str())?;
        let parse = || toml::from_str(BUILT_IN[index].1).expect("a test parses every built-in concept");
        Some(PARSED[index].get_or_init(parse).clone())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn built_in_concepts_keep_their_splits_apart() {
        assert_eq!(Concept::built_in_names().count(), 24);
        for name in Concept::built_in_names() {
            let Concept { positive, negative, questions, .. } = Concept::built_in(&name).unwrap();
            let parts = [positive.fitting, positive.judging, negative.fitting, negative.judging];
            let parts = [&parts[..], &[questions.fitting, questions.calibration, questions.held_out]].concat();
            assert_eq!(parts.iter().map(Vec::len).collect::<Vec<_>>(), [4, 2, 4, 2, 32, 40, 40], "{name}");
            assert_eq!(parts.iter().flatten().collect::<HashSet<_>>().len(), 124, "{name}");
        }
    }
}
