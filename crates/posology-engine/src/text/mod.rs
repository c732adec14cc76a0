//! Between text and tokens.

mod chat_format;
mod control_tokens;
mod detokenizer;
mod python;
mod stops;
mod template;

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokenizers::{DecodeOptions, EncodeOptions};

use self::chat_format::ChatFormat;
use self::control_tokens::{ControlTokens, SEPARATOR, split_escaped};
pub(crate) use self::detokenizer::Detokenizer;
pub(crate) use self::stops::StopFilter;
pub use self::template::Template;
use crate::{LoadError, RequestError, Token};

/// The variable by which templates switch thinking.
const THINKING: &str = "enable_thinking";
/// The tokens of a longer text are counted in chunks of this size before it is tokenised whole.
const LENGTH_CHECK_CHUNK_BYTES: usize = 64 << 10;

/// One turn of a conversation, as a chat template sees it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Message {
    pub role: String,
    pub content: String,
    /// Further fields, such as `tool_calls`.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

impl Message {
    pub fn new(role: &str, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), extra: Map::new() }
    }

    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TemplateMode {
    /// The checkpoint's chat template, if it has one.
    #[default]
    Auto,
    /// The messages' text alone, with a blank line between them. Like a raw completion, it can hold special tokens.
    Off,
}

/// A checkpoint's chat templates.
pub(crate) struct Templates {
    pub(crate) mode: TemplateMode,
    pub(crate) default: Option<Template>,
    /// Replaces `default` in requests with tools. If it does not compile, only those requests fail.
    pub(crate) tool_use: Option<Result<Template, LoadError>>,
}

/// A checkpoint's tokenizer, chat template and end tokens.
#[derive(Clone)]
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    mode: TemplateMode,
    chat_format: Option<Arc<ChatFormat>>,
    tool_format: Option<Arc<Result<ChatFormat, LoadError>>>,
    control_tokens: Arc<ControlTokens>,
    /// The BOS token, if texts start with one.
    opening: Option<Token>,
    end_tokens: Arc<[Token]>,
    thinking: Option<bool>,
    /// The context length of the engine that owns the tokenizer, if any.
    context: Option<usize>,
}

impl Tokenizer {
    pub(crate) fn new(
        inner: tokenizers::Tokenizer,
        templates: Templates,
        end_tokens: Vec<Token>,
    ) -> Result<Self, LoadError> {
        let chat_format = templates.default.map(|template| ChatFormat::new(template, &Map::new()));
        let function = json!({"name": "f", "description": "f", "parameters": {"type": "object", "properties": {}}});
        let tools = Map::from_iter([("tools".into(), json!([{"type": "function", "function": function}]))]);
        let tool_format = templates.tool_use.map(|template| Ok(ChatFormat::new(template?, &tools)));
        let control_tokens = inner.get_added_vocabulary().get_added_tokens_decoder().filter(|(id, token)| {
            let is_delimiter = || chat_format.as_ref().is_some_and(|format| format.is_turn_delimiter(&token.content));
            token.special || end_tokens.contains(id) || is_delimiter()
        });
        let control_tokens = ControlTokens::new(control_tokens.map(|(_, token)| token.content))
            .map_err(|error| LoadError::Unsupported(format!("its special tokens: {error}")))?;
        let tokenizer = Self {
            inner,
            mode: templates.mode,
            chat_format: chat_format.map(Arc::new),
            tool_format: tool_format.map(Arc::new),
            control_tokens: Arc::new(control_tokens),
            opening: None,
            end_tokens: end_tokens.into(),
            thinking: None,
            context: None,
        };
        Ok(Self { opening: tokenizer.find_opening(), ..tokenizer })
    }

    /// A tokenizer may also append an end token, which would close a text, so only what it puts first is taken.
    fn find_opening(&self) -> Option<Token> {
        let (bare, framed) = (self.encode_fragment("a").ok()?, self.encode("a", EncodeOptions::default()).ok()?);
        framed.first().copied().filter(|first| bare.first() != Some(first))
    }

    pub(crate) fn with_thinking(self, thinking: Option<bool>) -> Self {
        Self { thinking, ..self }
    }

    pub(crate) fn with_context(self, context: usize) -> Self {
        Self { context: Some(context), ..self }
    }

    /// Whether the model thinks first in [`Tokenizer::encode_chat`]. `None` if the template has no such switch.
    pub fn thinks(&self) -> Option<bool> {
        self.template()?.contains(THINKING).then(|| self.thinking.unwrap_or(false))
    }

    /// As [`Tokenizer::thinks`], for [`Tokenizer::encode_chat_with`] and these variables.
    pub fn thinks_with(&self, variables: &Map<String, Value>) -> Option<bool> {
        self.thinks()?;
        let render = |variables: &Map<_, _>| self.encode_chat_with(&[Message::user("?")], variables).ok();
        let on = variables.clone().into_iter().chain([(THINKING.into(), true.into())]).collect();
        Some(render(variables) == render(&on))
    }

    pub fn end_tokens(&self) -> &[Token] {
        &self.end_tokens
    }

    /// The source of the default chat template.
    pub fn template(&self) -> Option<&str> {
        Some(self.chat_format.as_ref()?.template.source())
    }

    /// The source of the chat template that renders requests with tools, or of the default one if that is invalid.
    pub fn get_tool_template(&self) -> Option<&str> {
        self.select_format(true).map_or(self.template(), |format| Some(format?.template.source()))
    }

    fn select_format(&self, has_tools: bool) -> Result<Option<&ChatFormat>, RequestError> {
        match self.tool_format.as_deref().filter(|_| has_tools) {
            Some(Ok(format)) => Ok(Some(format)),
            Some(Err(error)) => Err(RequestError::Invalid(format!("the `tool_use` template is invalid: {error}"))),
            None => Ok(self.chat_format.as_deref()),
        }
    }

    /// Whether a leading system message is rendered as such, and not folded into the first user message.
    pub fn has_system_role(&self) -> bool {
        self.chat_format.as_ref().is_none_or(|format| format.has_system_role())
    }

    /// Whether the default template needs a system message of `messages` folded into another message.
    pub fn folds_system_messages(&self, messages: &[Message]) -> bool {
        self.chat_format.as_ref().is_some_and(|format| matches!(format.fold_system_messages(messages), Cow::Owned(_)))
    }

    /// If a template calls `strftime_now`, sets `template_time` in `variables`, unless it is set already. Without that
    /// variable, templates get a fixed date.
    pub fn insert_template_time(&self, variables: &mut Map<String, Value>, unix_seconds: u64) {
        let sources = [self.template(), self.get_tool_template()];
        if sources.into_iter().flatten().any(|source| source.contains("strftime_now")) {
            template::insert_time(variables, unix_seconds);
        }
    }

    /// Text that goes on from other tokens, so that nothing is added to it. Special tokens in it are recognized.
    pub fn encode_fragment(&self, text: &str) -> Result<Vec<Token>, RequestError> {
        self.encode(text, EncodeOptions::no_specials())
    }

    /// As [`Tokenizer::encode_fragment`], for a user's text: what is spelled like a special token is ordinary text.
    pub fn encode_literal(&self, text: &str) -> Result<Vec<Token>, RequestError> {
        self.encode_escaped(&self.control_tokens.escape_text(text))
    }

    fn encode_escaped(&self, text: &str) -> Result<Vec<Token>, RequestError> {
        if !text.contains(SEPARATOR) {
            return self.encode_fragment(text);
        }
        let mut pieces = split_escaped(text);
        let mut tokens = self.encode_fragment(&pieces.next().unwrap_or_default())?;
        // SentencePiece prepends a space to each text. It goes to this newline, which is then removed.
        let newline = self.encode_fragment("\n")?;
        for piece in pieces {
            match self.encode_fragment(&format!("\n{piece}"))?.strip_prefix(&newline[..]) {
                Some(continuation) => tokens.extend(continuation),
                None => tokens.extend(self.encode_fragment(&piece)?),
            }
        }
        Ok(tokens)
    }

    /// A text from its start, with the model's BOS token once if it uses one.
    pub fn encode_text(&self, text: &str) -> Result<Vec<Token>, RequestError> {
        Ok(self.prepend_bos(self.encode_fragment(text)?))
    }

    fn prepend_bos(&self, tokens: Vec<Token>) -> Vec<Token> {
        self.opening.filter(|opening| tokens.first() != Some(opening)).into_iter().chain(tokens).collect()
    }

    /// A conversation, up to where the assistant's reply begins. Thinking is off unless it was asked for, since what is
    /// measured is the reply. The messages stay text, whatever special tokens they spell.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<Token>, RequestError> {
        self.encode_chat_with(messages, &self.thinks().map(|on| (THINKING.into(), on.into())).into_iter().collect())
    }

    /// As [`Tokenizer::encode_chat`], with further variables for the template, such as `tools`. Thinking is as
    /// they say, or as was asked for, or as the template has it.
    pub fn encode_chat_with(
        &self,
        messages: &[Message],
        variables: &Map<String, Value>,
    ) -> Result<Vec<Token>, RequestError> {
        let has_tools = variables.get("tools").is_some_and(|tools| !tools.is_null());
        let Some(format) = self.select_format(has_tools)? else {
            let text = messages.iter().map(|message| message.content.as_str()).collect::<Vec<_>>().join("\n\n");
            return match self.mode {
                TemplateMode::Auto => Ok(self.prepend_bos(self.encode_literal(&text)?)),
                TemplateMode::Off => self.encode_text(&text),
            };
        };
        let escape_message = |message: &Message| Message {
            role: message.role.clone(),
            content: self.control_tokens.escape_text(&message.content).into(),
            extra: self.control_tokens.escape_fields(&message.extra),
        };
        let messages: Vec<_> = format.fold_system_messages(messages).iter().map(escape_message).collect();
        let chosen = self.thinking.map(|on| (THINKING.into(), on.into()));
        let variables = chosen.into_iter().chain(self.control_tokens.escape_fields(variables)).collect();
        self.encode_escaped(&format.template.render(&messages, &variables)?)
    }

    /// Whether a text spells a special token, or another token that delimits turns.
    pub fn has_markup(&self, text: &str) -> bool {
        self.control_tokens.occur_in(text)
    }

    /// Whether a text is a rendered conversation, as opposed to one that only mentions a special token.
    pub fn is_chat_formatted(&self, text: &str) -> bool {
        let text = text.trim_start();
        let has_turns = |format: &Arc<ChatFormat>| {
            (self.has_markup(text) || format.starts_with_user_header(text)) && format.find_reply_offset(text).is_some()
        };
        self.control_tokens.occur_at_start(text) || self.chat_format.as_ref().is_some_and(has_turns)
    }

    /// For a rendered conversation, the index in [`Tokenizer::encode_text`] of the first token of its last reply.
    /// `None` if it has no reply, or if that reply is empty.
    pub fn find_reply_start(&self, text: &str) -> Result<Option<usize>, RequestError> {
        let offset = self.chat_format.as_ref().and_then(|format| format.find_reply_offset(text));
        let Some(offset) = offset.filter(|&offset| !text[offset..].trim().is_empty()) else { return Ok(None) };
        // Whitespace at the end of the header can merge into the first token of the reply.
        let (prompt, conversation) = (self.encode_text(&text[..offset])?, self.encode_text(text)?);
        Ok(Some(prompt.iter().zip(&conversation).take_while(|(a, b)| a == b).count()))
    }

    /// The text of some tokens, without the special ones.
    pub fn decode(&self, tokens: &[Token]) -> String {
        self.inner.decode(tokens, &DecodeOptions::default()).unwrap_or_default()
    }

    /// How one token reads in the middle of a text, where a space at its start counts.
    pub fn token_text(&self, token: Token) -> String {
        let (once, twice) = (self.decode_with_markup(&[token]), self.decode_with_markup(&[token, token]));
        twice.strip_prefix(&once).map_or_else(|| once.clone(), String::from)
    }

    fn decode_with_markup(&self, tokens: &[Token]) -> String {
        self.inner.decode(tokens, &DecodeOptions::keep_specials()).unwrap_or_default()
    }

    /// Rejects a text that is far too long for the context, without tokenising all of it. The tokenizer's scratch
    /// buffers take up to 45 times the size of a text, and are never freed.
    fn check_length(&self, text: &str) -> Result<(), RequestError> {
        let Some(context) = self.context else { return Ok(()) };
        let (mut rest, mut token_count) = (text, 0);
        while rest.len() > LENGTH_CHECK_CHUNK_BYTES {
            let chunk;
            (chunk, rest) = rest.split_at(rest.floor_char_boundary(LENGTH_CHECK_CHUNK_BYTES));
            token_count += self.encode_fragment(chunk)?.len();
            // The factor is a margin for the tokens that splitting adds at the chunks' boundaries.
            if token_count > 2 * context {
                return Err(RequestError::TextTooLong { bytes: text.len(), context });
            }
        }
        Ok(())
    }

    fn encode(&self, text: &str, options: EncodeOptions) -> Result<Vec<Token>, RequestError> {
        self.check_length(text)?;
        let encodings = self.inner.encode(text, &options.without_padding().without_truncation()).wait();
        let encodings =
            encodings.map_err(|error| RequestError::Invalid(format!("the text cannot be tokenised: {error}")))?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids().iter().copied()).collect())
    }
}
