//! Parameters that clients of other servers send, and that cannot change an answer here.

use posology_engine::Tokenizer;
use serde_json::{Value, json};

use crate::wire::GenerationRequest;

/// Whether a parameter that [`GenerationRequest`] has no field for may be ignored at this value.
pub(super) fn is_no_op(key: &str, value: &Value, request: &GenerationRequest) -> bool {
    match key {
        // Accounting, caching and resource hints.
        "user" | "metadata" | "store" | "service_tier" | "safety_identifier" | "prediction" | "request_id" => true,
        "prompt_cache_key" | "prompt_cache_retention" | "prompt_cache_options" | "cache_prompt" => true,
        "keep_alive" | "num_ctx" | "num_thread" | "num_gpu" | "num_batch" => true,
        // Features at the value that switches them off.
        "min_tokens" | "mirostat" | "top_a" | "dry_multiplier" | "xtc_probability" | "n_probs" | "priority" => {
            value.as_f64() == Some(0.0)
        }
        "typical_p" | "tfs_z" | "length_penalty" => value.as_f64() == Some(1.0),
        "add_generation_prompt" | "skip_special_tokens" => value == true,
        "continue_final_message" | "use_beam_search" | "include_stop_str_in_output" => value == false,
        "tool_calls" | "functions" | "stop_token_ids" | "bad_words" => *value == json!([]),
        "options" | "extra_body" => *value == json!({}),
        "function_call" | "reasoning_effort" => value == "none",
        "verbosity" => value == "medium",
        "modalities" => *value == json!(["text"]),
        "best_of" => *value == json!(request.n.unwrap_or(1)),
        "suffix" => value == "",
        _ => false,
    }
}

/// Makes accepted parameters mean to the chat template what they mean to the client.
pub(super) fn normalize_request(request: &mut GenerationRequest, tokenizer: &Tokenizer) {
    if request.others.get("reasoning_effort").is_some_and(|effort| effort == "none") && tokenizer.thinks().is_some() {
        request.chat_template_kwargs.insert("enable_thinking".into(), false.into());
    }
    // Many templates test only whether the key is present, and then fail or write an empty call.
    for message in request.messages.iter_mut().flatten() {
        message.others.retain(|key, value| key != "tool_calls" || *value != json!([]));
    }
}
