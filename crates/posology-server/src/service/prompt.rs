//! From a request's messages or prompts to tokens.

use posology_engine::{Message, RequestError, Token, Tokenizer};
use posology_lab::Lab;
use posology_lab::facts::{Context, Fact};
use serde_json::Value;

use super::tools::{self, ToolUse};
use super::{Endpoint, words};
use crate::ApiError;
use crate::error::require;
use crate::wire::{ChatMessage, Content, FactUsed, GenerationRequest, Prompt, Role};

/// The request's prompts, and the facts that each of them holds. `created` is the request's Unix time.
pub(super) fn contexts(
    lab: &Lab,
    endpoint: Endpoint,
    request: &mut GenerationRequest,
    tool_use: &ToolUse,
    created: u64,
) -> Result<(Vec<Context>, Vec<FactUsed>), ApiError> {
    if endpoint == Endpoint::Chat {
        return chat(lab, request, tool_use, created).map(|(context, used)| (vec![context], used));
    }
    let tokenizer = lab.engine().tokenizer();
    let prompts = completions(request.prompt.take(), tokenizer)?;
    let used = words::facts(lab, &request.steering, || {
        prompts.iter().map(|prompt| tokenizer.decode(prompt) + "\n").collect()
    })?;
    require!(used.is_empty() || !request.echo, "echo", "a prompt that has facts cannot be echoed");
    let facts = texts(&used);
    let mut contexts = Vec::new();
    for prompt in prompts {
        let Context { tokens, .. } = contexts.push_mut(Context::text(&facts, prompt, tokenizer)?);
        // Facts that are far too long are tokenised for one prompt, not for each.
        if tokens.len() > lab.engine().context() {
            return Err(RequestError::TooLong { tokens: tokens.len(), context: lab.engine().context() }.into());
        }
    }
    Ok((contexts, used))
}

fn texts(used: &[FactUsed]) -> Vec<Fact> {
    used.iter().map(|used| used.fact.clone()).collect()
}

fn chat(
    lab: &Lab,
    request: &mut GenerationRequest,
    tool_use: &ToolUse,
    created: u64,
) -> Result<(Context, Vec<FactUsed>), ApiError> {
    let tokenizer = lab.engine().tokenizer();
    let messages = request.messages.take().unwrap_or_default();
    require!(!messages.is_empty(), "messages", "give at least one message");
    let messages: Vec<_> = messages.into_iter().enumerate().map(for_template).collect::<Result<_, _>>()?;
    let mut variables = std::mem::take(&mut request.chat_template_kwargs);
    tokenizer.insert_template_time(&mut variables, created);
    if !matches!(tool_use, ToolUse::None) {
        variables.insert("tools".into(), std::mem::take(&mut request.tools).into());
    }
    let asked =
        || messages.iter().rfind(|message| message.role == "user").map(|last| last.content.clone()).unwrap_or_default();
    let used = words::facts(lab, &request.steering, asked)?;
    let mut context = Context::chat(&texts(&used), &messages, tokenizer, |messages| {
        tokenizer.encode_chat_with(messages, &variables)
    })?;
    if matches!(tool_use, ToolUse::Forced(_)) {
        context.tokens.extend(tokenizer.encode_fragment(&format!("{}\n", tools::OPEN))?);
    }
    Ok((context, used))
}

fn for_template((index, message): (usize, ChatMessage)) -> Result<Message, ApiError> {
    let ChatMessage { role, content, others: mut extra } = message;
    let param = format!("messages[{index}].content");
    require!(content.is_some() || role == Role::Assistant, &param, "it is missing");
    let content = match content {
        None => String::new(),
        Some(Content::Text(text)) => text,
        Some(Content::Parts(parts)) => {
            let unsupported =
                |kind| ApiError::field(&param, format!("a part of type {kind:?} is not supported, or has no text"));
            let texts = parts
                .into_iter()
                .map(|part| part.text.filter(|_| part.kind == "text").ok_or_else(|| unsupported(part.kind)));
            texts.collect::<Result<Vec<_>, _>>()?.join("\n")
        }
    };
    extra.retain(|_, value| !value.is_null());
    // The API sends arguments as text, and templates expect them as objects.
    for call in extra.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(arguments) = call.pointer_mut("/function/arguments")
            && let Some(Ok(object)) = arguments.as_str().map(serde_json::from_str)
        {
            *arguments = object;
        }
    }
    let role = match role {
        Role::System | Role::Developer => "system",
        Role::User => "user",
        Role::Assistant => "assistant",
        Role::Tool => "tool",
    };
    Ok(Message { role: role.into(), content, extra })
}

fn completions(prompt: Option<Prompt>, tokenizer: &Tokenizer) -> Result<Vec<Vec<Token>>, ApiError> {
    Ok(match prompt.ok_or_else(|| ApiError::field("prompt", "it is missing"))? {
        Prompt::Text(text) => vec![tokenizer.encode_text(&text)?],
        Prompt::Tokens(tokens) => vec![tokens],
        Prompt::Texts(texts) => texts.iter().map(|text| tokenizer.encode_text(text)).collect::<Result<_, _>>()?,
        Prompt::TokenLists(lists) => lists,
    })
}
