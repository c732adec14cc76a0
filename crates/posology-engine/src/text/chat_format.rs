//! Properties of a chat template that are found once, by rendering sample conversations.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::{THINKING, Template};
use crate::Message;

/// The contents of the sample messages. No template has them in its own text.
const SYSTEM: &str = "Qxsystemxq";
const LATER_SYSTEM: &str = "Qxlaterxq";
const USER: &str = "Qxuserxq";
const ASSISTANT: &str = "Qxassistantxq";
const FOLLOW_UP: &str = "Qxfollowupxq";

/// Where a template renders system messages. Elsewhere it raises an exception or drops them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SystemSupport {
    AnyPosition,
    FirstPosition,
    Unsupported,
}

pub(super) struct ChatFormat {
    pub(super) template: Template,
    system_support: SystemSupport,
    /// Each text that the template can put directly before the content of a reply.
    reply_headers: Vec<String>,
    /// The text before the content of a user message, trimmed.
    user_header: String,
    /// The rendered sample conversations, concatenated.
    samples: String,
}

impl ChatFormat {
    /// `variables` are those that `template` needs in order to render, such as `tools`.
    pub(super) fn new(template: Template, variables: &Map<String, Value>) -> Self {
        let render = |messages: &[Message], switch: Option<(&str, bool)>| {
            let mut variables = variables.clone();
            variables.extend(switch.map(|(name, is_on)| (name.into(), is_on.into())));
            template.render(messages, &variables).unwrap_or_default()
        };
        let turns = [
            Message::system(SYSTEM),
            Message::user(USER),
            Message::new("assistant", ASSISTANT),
            Message::system(LATER_SYSTEM),
            Message::user(FOLLOW_UP),
        ];
        let (question, exchange) = (&turns[1..2], &turns[1..3]);
        let history = render(&[exchange, &turns[4..]].concat(), None);
        let [prompt, with_system, with_later_system] = [question, &turns[..2], &turns].map(|turns| render(turns, None));
        let system_support = if !prompt.contains(USER) {
            // The template rejects even a lone user message, so the samples say nothing about its system messages.
            SystemSupport::AnyPosition
        } else if !with_system.contains(SYSTEM) {
            SystemSupport::Unsupported
        } else if with_later_system.contains(SYSTEM) && with_later_system.contains(LATER_SYSTEM) {
            SystemSupport::AnyPosition
        } else {
            SystemSupport::FirstPosition
        };

        let no_generation_prompt = Some(("add_generation_prompt", false));
        let [closed_question, closed_exchange] = [question, exchange].map(|turns| render(turns, no_generation_prompt));
        let [thinking, not_thinking] = [true, false].map(|is_on| render(question, Some((THINKING, is_on))));
        let extract_reply_headers = |closed: &str| -> Vec<String> {
            let samples = [&history, &closed_exchange, &prompt, &thinking, &not_thinking];
            let headers = samples.into_iter().map(|sample| extract_header(sample, closed, USER, ASSISTANT));
            headers.filter(|header| !header.is_empty()).map(String::from).collect()
        };
        let mut reply_headers = extract_reply_headers(&closed_question);
        if reply_headers.is_empty() {
            // As in Mistral's format, the text that closes the question also opens the reply.
            reply_headers = extract_reply_headers("");
        }
        Self {
            system_support,
            reply_headers,
            user_header: extract_header(&history, &closed_exchange, ASSISTANT, FOLLOW_UP).trim_end().into(),
            samples: history + &with_system,
            template,
        }
    }

    pub(super) fn has_system_role(&self) -> bool {
        self.system_support != SystemSupport::Unsupported
    }

    /// Whether an added token delimits turns, as DeepSeek's `<｜User｜>` does without being marked as special. Thinking
    /// tags are excluded: models generate them as part of a reply, and templates search messages for them.
    pub(super) fn is_turn_delimiter(&self, token: &str) -> bool {
        token.starts_with(['<', '[']) && !token.contains("think") && self.samples.contains(token)
    }

    /// Moves the text of each system message that the template would not render to the start of the next user message,
    /// or to the end of the last one. Leading system messages are merged if the template renders only one.
    pub(super) fn fold_system_messages<'a>(&self, messages: &'a [Message]) -> Cow<'a, [Message]> {
        let supported_count = match self.system_support {
            SystemSupport::AnyPosition => usize::MAX,
            SystemSupport::FirstPosition => 1,
            SystemSupport::Unsupported => 0,
        };
        if !messages.iter().skip(supported_count).any(|message| message.role == "system") {
            return messages.into();
        }
        let (mut folded, mut pending) = (Vec::<Message>::new(), String::new());
        for message in messages {
            match (message.role.as_str(), &mut folded[..]) {
                ("system", []) if self.has_system_role() => folded.push(message.clone()),
                ("system", [first]) if first.role == "system" => append_paragraph(&mut first.content, &message.content),
                ("system", _) => append_paragraph(&mut pending, &message.content),
                ("user", _) => {
                    append_paragraph(&mut pending, &message.content);
                    folded.push(Message { content: std::mem::take(&mut pending), ..message.clone() });
                }
                _ => folded.push(message.clone()),
            }
        }
        match folded.iter_mut().rfind(|message| message.role == "user") {
            Some(last) => append_paragraph(&mut last.content, &pending),
            None if !pending.is_empty() => folded.insert(0, Message::user(pending)),
            None => {}
        }
        folded.into()
    }

    pub(super) fn starts_with_user_header(&self, text: &str) -> bool {
        !self.user_header.is_empty() && text.starts_with(&self.user_header)
    }

    /// The byte offset after the last reply header in `text`.
    pub(super) fn find_reply_offset(&self, text: &str) -> Option<usize> {
        let find_end = |header: &String| {
            let start = text.rfind(header.trim_end())?;
            Some(start + if text[start..].starts_with(header) { header.len() } else { header.trim_end().len() })
        };
        self.reply_headers.iter().filter_map(find_end).max()
    }
}

fn append_paragraph(text: &mut String, paragraph: &str) {
    if !text.is_empty() && !paragraph.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(paragraph);
}

/// The text of `sample` between the message contents `previous` and `next`, without the part that closes the previous
/// turn. That part is found in `closed`, a conversation that ends with `previous`.
fn extract_header<'a>(sample: &'a str, closed: &str, previous: &str, next: &str) -> &'a str {
    let Some((_, rest)) = sample.rsplit_once(previous) else { return "" };
    let between = rest.split_once(next).map_or(rest, |(between, _)| between);
    let closing = closed.rsplit_once(previous).map_or("", |(_, closing)| closing);
    let shared_bytes: usize =
        between.chars().zip(closing.chars()).take_while(|(a, b)| a == b).map(|(shared, _)| shared.len_utf8()).sum();
    between[shared_bytes..].trim_start()
}
