//! How far a push tips the model toward the positive of each pair. A text is steered as it would be served.

use posology_engine::Request;

use crate::encoding::Encoded;
use crate::push::Push;
use crate::{Lab, Result};

fn scoring(text: &Encoded, push: Option<&Push>) -> Request {
    let (prompt, reply) = text.tokens.split_at(text.reply_start);
    Request {
        interventions: push.map(|push| push.after(prompt.len())).into_iter().collect(),
        ..Request::score(prompt, reply)
    }
}

impl Lab {
    /// For each push and pair, the change in log P(positive) - log P(negative).
    pub(super) fn log_odds_shifts(&self, task: &str, texts: &[Encoded], pushes: &[Push]) -> Result<Vec<Vec<f64>>> {
        let variants = pushes.len() + 1;
        let request = |index: usize| scoring(&texts[index / variants], pushes.get(index % variants));
        let mut logprobs = vec![vec![0.0; texts.len()]; variants];
        self.run_each(task, (0..texts.len() * variants).map(request), |index, completion| {
            logprobs[index % variants][index / variants] =
                completion.tokens.iter().filter_map(|token| token.logprob).map(f64::from).sum();
            Ok(())
        })?;
        let odds = |variant: usize| logprobs[variant].chunks(2).map(|pair| pair[0] - pair[1]);
        Ok((0..pushes.len())
            .map(|push| odds(push).zip(odds(pushes.len())).map(|(steered, plain)| steered - plain).collect())
            .collect())
    }
}
