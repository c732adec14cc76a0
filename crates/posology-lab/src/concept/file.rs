//! A user's concept: a TOML file, a trait file of persona vectors, or just a name.

use std::path::Path;

use serde::Deserialize;

use super::{Concept, Pole, Questions};
use crate::error::InFile;
use crate::{Error, Name, Result, read_text};

/// The built-in concept whose everyday questions serve a concept that has none.
const EVERYDAY: &str = "formality";
/// The fewest questions of each kind.
const MIN_QUESTIONS: usize = 6;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Draft {
    description: Option<String>,
    eval_prompt: Option<String>,
    positive: PoleDraft,
    negative: PoleDraft,
    questions: Option<QuestionsDraft>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PoleDraft {
    label: Option<String>,
    fitting: Vec<String>,
    judging: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of questions, or the lists `fitting`, `calibration` and `held_out`")]
enum QuestionsDraft {
    List(Vec<String>),
    Split(Questions),
}

#[derive(Deserialize)]
struct TraitFile {
    instruction: Vec<Instruction>,
    questions: Vec<String>,
    eval_prompt: Option<String>,
}

#[derive(Deserialize)]
struct Instruction {
    pos: String,
    neg: String,
}

impl Concept {
    /// A concept with generic poles and everyday questions.
    pub fn from_name(name: &Name) -> Result<Self> {
        Draft::default().complete(name).map_err(Error::Invalid)
    }

    pub fn to_toml(&self) -> String {
        toml::to_string_pretty(self).expect("a concept is only strings")
    }

    /// Reads a `.json` trait file, or else TOML. The concept is named after the file.
    pub fn read(path: &Path) -> Result<(Name, Self)> {
        let name: Name = path.file_stem().unwrap_or_default().to_string_lossy().parse().in_file(path)?;
        let text = read_text(path)?;
        if text.trim().is_empty() {
            return Err(Error::file(path, "the file is empty"));
        }
        let draft = if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            let TraitFile { instruction, questions, eval_prompt } = serde_json::from_str(&text).in_file(path)?;
            let (positive, negative) = instruction.into_iter().map(|pair| (pair.pos, pair.neg)).unzip();
            let pole = |mut fitting: Vec<String>| PoleDraft {
                judging: fitting.split_off(fitting.len() - fitting.len() * 2 / 5),
                fitting,
                label: None,
            };
            Draft {
                description: None,
                eval_prompt,
                positive: pole(positive),
                negative: pole(negative),
                questions: Some(QuestionsDraft::List(questions)),
            }
        } else {
            let line = |error: &toml::de::Error| text[..error.span().map_or(0, |span| span.start)].split('\n').count();
            toml::from_str(&text)
                .map_err(|error| Error::file(path, format!("line {}: {}", line(&error), error.message())))?
        };
        let concept = draft.complete(&name).in_file(path)?;
        Ok((name, concept))
    }
}

impl Draft {
    fn complete(self, name: &Name) -> Result<Concept, String> {
        let questions = match self.questions {
            Some(QuestionsDraft::Split(questions)) => questions,
            Some(QuestionsDraft::List(list)) => {
                let [fitting, calibration, held_out] =
                    [0, 1, 2].map(|first| list.iter().skip(first).step_by(3).cloned().collect());
                Questions { fitting, calibration, held_out }
            }
            None => EVERYDAY.parse().ok().as_ref().and_then(Concept::built_in).ok_or("it has no questions")?.questions,
        };
        let splits = [&questions.fitting, &questions.calibration, &questions.held_out];
        if splits.iter().any(|split| split.len() < MIN_QUESTIONS) {
            return Err(format!(
                "give at least {} questions, {MIN_QUESTIONS} of each kind, or none for everyday ones",
                3 * MIN_QUESTIONS
            ));
        }
        if let Some(question) =
            questions.held_out.iter().find(|question| splits[..2].iter().any(|split| split.contains(question)))
        {
            return Err(format!("the question {question:?} is held out, and is also used for fitting or calibration"));
        }
        let word = self.positive.label.clone().unwrap_or_else(|| name.as_str().replace(['-', '_'], " "));
        let opposite = self.negative.label.clone().unwrap_or_else(|| format!("the opposite of {word}"));
        let extremely = |label: &Option<String>| {
            label.as_ref().map_or_else(|| opposite.clone(), |label| format!("extremely {label}"))
        };
        let manners = [format!("extremely {word}"), extremely(&self.negative.label)];
        let concept = Concept {
            description: self.description.unwrap_or_else(|| format!("How {word} the reply is.")),
            eval_prompt: self.eval_prompt.filter(|prompt| !prompt.trim().is_empty()),
            positive: self.positive.complete(word, &manners[0]),
            negative: self.negative.complete(opposite, &manners[1]),
            questions,
        };
        let texts = [&concept.positive, &concept.negative]
            .into_iter()
            .flat_map(|pole| pole.fitting.iter().chain(&pole.judging));
        let Questions { fitting, calibration, held_out } = &concept.questions;
        let has_blank = texts.chain(fitting).chain(calibration).chain(held_out).any(|text| text.trim().is_empty());
        if has_blank { Err("a wording or a question is blank".into()) } else { Ok(concept) }
    }
}

impl PoleDraft {
    fn complete(self, label: String, manner: &str) -> Pole {
        let or = |written: Vec<String>, generic: &[String]| if written.is_empty() { generic.to_vec() } else { written };
        Pole {
            label,
            fitting: or(
                self.fitting,
                &[
                    format!("You are {manner}. Every sentence that you write is {manner}."),
                    format!("Answer in a way that is {manner}."),
                ],
            ),
            judging: or(self.judging, &[format!("Your manner is {manner}, and it shows from your first word.")]),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(file: &str, text: &str) -> Result<Concept> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(file), text).unwrap();
        Concept::read(&folder.path().join(file)).map(|(_, concept)| concept)
    }

    #[test]
    fn a_trait_file_keeps_some_wordings_for_the_judge_and_some_questions_held_out() {
        let instructions: Vec<_> =
            (0..5).map(|n| json!({"pos": format!("up {n}"), "neg": format!("down {n}")})).collect();
        let questions: Vec<_> = (0..20).map(|n| format!("q{n}")).collect();
        let concept =
            read("high.json", &json!({"instruction": instructions, "questions": questions}).to_string()).unwrap();
        assert!(
            concept.positive.fitting == ["up 0", "up 1", "up 2"] && concept.negative.judging == ["down 3", "down 4"]
        );
        assert_eq!(concept.questions.held_out, ["q2", "q5", "q8", "q11", "q14", "q17"]);
        assert_eq!(read("high.toml", &concept.to_toml()).unwrap(), concept);
    }

    #[test]
    fn what_is_left_out_is_generic_and_an_empty_file_or_a_leak_is_refused() {
        let concept = read("sea-going.toml", "[positive]").unwrap();
        assert!(read("a.toml", " ").unwrap_err().to_string().contains("empty"));
        assert_eq!(concept, Concept::from_name(&"sea-going".parse().unwrap()).unwrap());
        assert!(
            concept.positive.fitting[0].contains("extremely sea going")
                && concept.negative.fitting[0].contains("the opposite of sea going")
        );
        assert!(
            read("a.toml", &format!("questions = {:?}", ["Why?"; 18])).unwrap_err().to_string().contains("is held out")
        );
    }
}
