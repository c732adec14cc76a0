//! The replies of runs, paired up.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use posology_lab::{Pair, TableFile, TableOptions, Text, TextKind, TextRow};
use serde_json::Value;

const MAX_REPLIES: usize = 1_000_000;

struct Reply {
    prompt: Option<String>,
    text: String,
    is_steered: bool,
    /// Where it stood, in a plain list.
    line: Option<usize>,
}

impl Reply {
    /// From a line of `generate --record`, or of `generate --json`.
    fn from_json(line: &Value) -> Option<Self> {
        let response = line.get("response").unwrap_or(line);
        let messages = line.pointer("/request/messages").and_then(Value::as_array);
        Some(Self {
            prompt: messages.and_then(|messages| messages.last()?["content"].as_str()).map(String::from),
            text: response.pointer("/choices/0/message/content")?.as_str()?.into(),
            is_steered: response.pointer("/steering/applied/0").is_some(),
            line: None,
        })
    }
}

fn read(path: &Path, options: &TableOptions) -> Result<Vec<Reply>> {
    let file = TableFile::read(path)?;
    let is_run = |text: &String| {
        let first_value = serde_json::Deserializer::from_str(text).into_iter::<Value>().next();
        first_value.is_some_and(|value| value.is_ok_and(|value| Reply::from_json(&value).is_some()))
    };
    let Some(text) = file.decode_text().ok().filter(is_run) else {
        let to_reply = |TextRow { location, text }| Reply {
            prompt: None,
            text,
            is_steered: false,
            line: Some(location.get_number()),
        };
        return Ok(file.parse_texts(TextKind::Text, options, MAX_REPLIES)?.into_iter().map(to_reply).collect());
    };
    let replies = (1..).zip(serde_json::Deserializer::from_str(&text).into_iter()).map(|(number, line)| {
        Reply::from_json(&line?).with_context(|| format!("entry {number} is not from `generate --record` or `--json`"))
    });
    replies.collect::<Result<_>>().with_context(|| path.display().to_string())
}

/// Two runs, reply by reply. One run alone must be from `generate --compare`, and its steered replies are side A.
pub fn pair_up(first: &Path, second: Option<&Path>, options: &TableOptions) -> Result<Vec<Pair>> {
    let (a, b): (Vec<_>, _) = match second {
        Some(second) => (read(first, options)?, read(second, options)?),
        None => read(first, options)?.into_iter().partition(|reply| reply.is_steered),
    };
    ensure!(
        second.is_some() || a.len() == b.len(),
        "{} is not from `generate --compare`; give a second run",
        first.display()
    );
    ensure!(a.len() == b.len(), "the first run has {} replies, and the second {}", a.len(), b.len());
    // Lists of one length with blank lines in other places may each have had an empty reply there.
    let lines = || a.iter().zip(&b).filter_map(|(a, b)| a.line.zip(b.line));
    if let Some((a, b)) = lines().find(|(a, b)| a != b).filter(|_| lines().next_back().is_some_and(|(a, b)| a == b)) {
        bail!("line {} is blank in only one of the two lists, so their replies may be out of step", a.min(b));
    }
    let pair = |(number, (a, b)): (usize, (Reply, Reply))| {
        ensure!(
            a.prompt.as_ref().zip(b.prompt.as_ref()).is_none_or(|(a, b)| a == b),
            "reply {number} answers another prompt in each run"
        );
        let prompt = a.prompt.or(b.prompt);
        let [positive, negative] = [a.text, b.text].map(|response| match prompt.clone() {
            Some(prompt) => Text::Reply { system: None, prompt, response },
            None => Text::Plain(response),
        });
        Ok(Pair { positive, negative })
    };
    (1..).zip(a.into_iter().zip(b)).map(pair).collect()
}
