//! Capability: accuracy on multiple-choice items, plain and steered.

use posology_engine::{Completion, Message, Request, Token};
use serde::{Deserialize, Serialize};

use super::items::LETTERS;
use super::{Item, Words};
use crate::error::require;
use crate::{Error, Estimate, Lab, Plan, Result};

/// The most accuracy that steering may lose.
const TOLERANCE: f64 = 0.05;
const BEFORE_LETTER: &str = "The answer is (";
const BEFORE_TEXT: &str = "Answer:";

/// For each item, whether it was right by its letter, and by its text.
type Marks = Vec<[bool; 2]>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accuracy {
    /// By the letters' logits, with the choices listed.
    pub accuracy: Estimate,
    /// By the likelihood of each choice's text, with none listed. It still tells where a model cannot use letters.
    pub text_accuracy: Estimate,
}

/// What some steering does to both accuracies.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub steered: Accuracy,
    /// Steered less plain, item by item.
    pub change: Accuracy,
    /// Neither fell by more than 0.05.
    pub passed: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct TaskScore {
    /// The accuracy of guessing.
    pub chance: f64,
    pub plain: Accuracy,
    /// One for each variant.
    pub changes: Vec<Change>,
}

impl Accuracy {
    fn by(estimate: impl Fn(usize) -> Estimate) -> Self {
        Self { accuracy: estimate(0), text_accuracy: estimate(1) }
    }

    fn of(marks: &Marks) -> Self {
        Self::by(|way| Estimate::share(marks.iter().map(|marks| f64::from(marks[way]))))
    }
}

impl Change {
    fn between(plain: &Marks, steered: &Marks) -> Self {
        let gains = |way: usize| plain.iter().zip(steered).map(move |(a, b)| f64::from(b[way]) - f64::from(a[way]));
        let change = Accuracy::by(|way| Estimate::mean(&gains(way).collect::<Vec<_>>()));
        let passed = change.accuracy.value.min(change.text_accuracy.value) >= -TOLERANCE;
        Self { steered: Accuracy::of(steered), change, passed }
    }
}

/// An item as tokens.
struct Posed {
    listed: Vec<Token>,
    bare: Vec<Token>,
    /// Each choice, after the opening of the reply.
    texts: Vec<Vec<Token>>,
}

impl Lab {
    /// A variant is the plans that are steered together. All of an item's variants run in one batch.
    pub fn score_tasks(&self, items: &[Item], variants: &[&[Plan]]) -> Result<TaskScore> {
        require!(!items.is_empty(), "there are no items");
        let variants = [&[&[][..]], variants].concat();
        let inputs = |plans: &[Plan]| {
            let pushes: Vec<_> =
                plans.iter().map(|plan| (plan.applied.pinned(), &plan.applied.lengths, &plan.applied.limits)).collect();
            serde_json::json!([self.engine.precision(), BEFORE_LETTER, BEFORE_TEXT, items, pushes])
        };
        let mut marks: Vec<Option<Marks>> =
            variants.iter().map(|plans| self.store.unit("tasks", &inputs(plans)).load()).collect();
        let missing: Vec<_> = (0..variants.len()).filter(|&variant| marks[variant].is_none()).collect();
        let measured = self.mark_items(items, &missing.iter().map(|&variant| variants[variant]).collect::<Vec<_>>())?;
        for (variant, measured) in missing.into_iter().zip(measured) {
            marks[variant] = Some(self.store.memo("tasks", &inputs(variants[variant]), || Ok(measured))?);
        }
        let marks: Vec<_> = marks.into_iter().flatten().collect();
        Ok(TaskScore {
            chance: items.iter().map(|item| 1.0 / item.choices.len() as f64).sum::<f64>() / items.len() as f64,
            plain: Accuracy::of(&marks[0]),
            changes: marks[1..].iter().map(|steered| Change::between(&marks[0], steered)).collect(),
        })
    }

    fn mark_items(&self, items: &[Item], variants: &[&[Plan]]) -> Result<Vec<Marks>> {
        let (tokenizer, most) =
            (self.engine.tokenizer(), items.iter().map(|item| item.choices.len()).max().unwrap_or(0));
        let letters =
            Words::new(tokenizer, BEFORE_LETTER, &LETTERS.chars().take(most).map(String::from).collect::<Vec<_>>())?;
        let pose = |(number, item)| {
            self.pose(item, &letters).map_err(|error| Error::Invalid(format!("item {number}: {error}")))
        };
        let posed: Vec<_> = (1..).zip(items).map(pose).collect::<Result<_>>()?;
        let opening = tokenizer.encode_fragment(BEFORE_TEXT)?.len();

        // An item, a variant, and the choice whose text is scored, if not the letters.
        let mut jobs = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let ways = [None].into_iter().chain((0..item.choices.len()).map(Some));
            jobs.extend(ways.flat_map(|choice| (0..variants.len()).map(move |variant| (index, variant, choice))));
        }
        let request = |&(item, variant, choice): &(usize, usize, Option<usize>)| {
            let Posed { listed, bare, texts } = &posed[item];
            let (prompt, mut request) = match choice {
                None => (listed.len(), letters.request(listed)),
                Some(choice) => (bare.len(), Request::score(bare, &texts[choice])),
            };
            variants[variant].iter().for_each(|plan| plan.steer(&mut request, prompt));
            Request { shared_tokens: Some(prompt - 1), ..request }
        };
        let likelihood =
            |scored: &Completion| scored.tokens.iter().skip(opening).filter_map(|t| t.logprob).map(f64::from).sum();
        let blank = |item: &Item| [vec![0.0; item.choices.len()], vec![0.0; item.choices.len()]];
        let mut scores = vec![items.iter().map(blank).collect::<Vec<_>>(); variants.len()];
        self.run_each("Answering items", jobs.iter().map(request), |job, completion| {
            let (item, variant, choice) = jobs[job];
            let [by_letter, by_text] = &mut scores[variant][item];
            match choice {
                None => by_letter.iter_mut().zip(letters.logits(&completion)).for_each(|(score, logit)| *score = logit),
                Some(choice) => by_text[choice] = likelihood(&completion),
            }
            Ok(())
        })?;
        let is_right = |scores: &Vec<f64>, answer: usize| {
            (0..scores.len()).all(|other| other == answer || scores[other] < scores[answer])
        };
        let marks = |scores: &Vec<[Vec<f64>; 2]>| {
            items
                .iter()
                .zip(scores)
                .map(|(item, ways)| ways.each_ref().map(|scores| is_right(scores, item.answer)))
                .collect()
        };
        Ok(scores.iter().map(marks).collect())
    }

    fn pose(&self, item: &Item, letters: &Words) -> Result<Posed> {
        let tokenizer = self.engine.tokenizer();
        let list: String =
            LETTERS.chars().zip(&item.choices).map(|(letter, choice)| format!("\n({letter}) {choice}")).collect();
        let text = |choice| tokenizer.encode_literal(&format!("{BEFORE_TEXT} {choice}"));
        let listed = tokenizer.encode_chat(&[Message::user(format!("{}{list}", item.question))])?;
        self.engine.check(&letters.request(&listed))?;
        Ok(Posed {
            listed,
            bare: tokenizer.encode_chat(&[Message::user(&item.question)])?,
            texts: item.choices.iter().map(text).collect::<Result<_, _>>()?,
        })
    }
}
