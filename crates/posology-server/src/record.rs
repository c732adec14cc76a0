//! A request and its reply, saved with all that is needed to run it again.

use std::collections::BTreeMap;

use posology_engine::{Format, TemplateMode, Token};
use posology_lab::{Applied, Binding, Error, Lab, ProbeSpec, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Endpoint;
use crate::behavior::BEHAVIOR_VERSION;
use crate::service::halts::{READOUT, watched_probe};
use crate::wire::{HaltRule, ProbeUsed, Response};

pub(crate) const FORMAT_VERSION: u32 = 1;

/// One line of a record file.
#[derive(Serialize, Deserialize)]
pub struct Record {
    format_version: u32,
    /// Identifies what the request meant when it was recorded.
    #[serde(default = "crate::behavior::get_initial_version")]
    pub(crate) behavior_version: u32,
    pub binding: Binding,
    pub revision: Option<String>,
    pub precision: Format,
    pub chat_template: TemplateMode,
    /// Another instruction set may round differently.
    pub device: String,
    /// The body, with its seed and steering fixed.
    pub request: Value,
    pub response: Value,
}

impl Record {
    pub fn new(lab: &Lab, mut request: Value, response: &Response) -> Result<Self> {
        let (tokenizer, steering) = (lab.engine().tokenizer(), &response.steering);
        let thinks = tokenizer.thinks_with(&Default::default()).filter(|_| response.object == "chat.completion");
        if let Some(thinks) = thinks.filter(|_| request["chat_template_kwargs"]["enable_thinking"].is_null()) {
            request["chat_template_kwargs"]["enable_thinking"] = thinks.into();
        }
        if response.object == "chat.completion" {
            pin_template_time(lab, &mut request, response.created);
        }
        request["seed"] = steering.seed.into();
        if !request["steering"].is_object() {
            request["steering"] = json!({});
        }
        // Names, the budget, recall and the voice depend on the store, so what they came to is written out.
        request["steering"]["vectors"] = json!(steering.applied.iter().map(Applied::pinned).collect::<Vec<_>>());
        request["steering"]["facts"] = json!(steering.facts.iter().map(|used| &used.fact.text).collect::<Vec<_>>());
        request["steering"].as_object_mut().into_iter().for_each(|fields| {
            fields.retain(|key, value| !value.is_null() && !["budget_nats", "recall", "voice"].contains(&key.as_str()))
        });
        pin_probes(lab, &mut request["steering"], &steering.probes)?;
        if let Some(voice) = &steering.voice {
            let mut biases = BTreeMap::<String, f32>::deserialize(&request["logit_bias"]).unwrap_or_default();
            for (token, bias) in &voice.biases {
                let sum = biases.entry(token.to_string()).or_default();
                *sum = (*sum + bias).clamp(-100.0, 100.0);
            }
            request["logit_bias"] = json!(biases);
        }
        // Through text, so that each f32 keeps its short form.
        let response = serde_json::to_string(response).and_then(|text| serde_json::from_str(&text));
        Ok(Self {
            format_version: FORMAT_VERSION,
            behavior_version: BEHAVIOR_VERSION,
            binding: lab.store().binding().clone(),
            revision: lab.checkpoint().revision().map(String::from),
            precision: lab.engine().precision(),
            chat_template: lab.provenance().chat_template.unwrap_or_default(),
            device: lab.engine().device().into(),
            request,
            response: response.map_err(|error| Error::Invalid(error.to_string()))?,
        })
    }

    /// Whether one loaded model serves both.
    pub fn has_setting_of(&self, other: &Self) -> bool {
        (&self.binding.sha256, self.precision) == (&other.binding.sha256, other.precision)
    }

    pub fn endpoint(&self) -> Endpoint {
        if self.response["object"] == "text_completion" { Endpoint::Completions } else { Endpoint::Chat }
    }

    /// The request to run again. One of behavior version 1 has no template time, and gets that of its response.
    pub fn build_replay_request(&self, lab: &Lab) -> Value {
        let mut request = self.request.clone();
        if let Some(created) = self.response["created"].as_u64().filter(|_| self.endpoint() == Endpoint::Chat) {
            pin_template_time(lab, &mut request, created);
        }
        request
    }

    /// Those of each choice in turn.
    pub fn tokens(&self) -> Result<Vec<Token>> {
        let choices = self.response["choices"].as_array().filter(|choices| choices.len() > 1);
        let holders = choices.map_or(std::slice::from_ref(&self.response), Vec::as_slice);
        let lists: Option<Vec<_>> = holders.iter().map(|holder| holder["steering"]["tokens"].as_array()).collect();
        let id = |token: &Value| Token::deserialize(&token["id"]).ok();
        let ids = lists.and_then(|lists| lists.into_iter().flatten().map(id).collect());
        ids.ok_or_else(|| Error::Invalid("the record has no tokens".into()))
    }

    pub(crate) fn line(&self) -> String {
        json!(self).to_string() + "\n"
    }
}

/// Adds the time that the chat template was rendered with, if it reads one and `request` has none.
fn pin_template_time(lab: &Lab, request: &mut Value, created: u64) {
    let mut variables = request["chat_template_kwargs"].as_object().cloned().unwrap_or_default();
    lab.engine().tokenizer().insert_template_time(&mut variables, created);
    if let Some(fields) = request.as_object_mut().filter(|_| !variables.is_empty()) {
        fields.insert("chat_template_kwargs".into(), variables.into());
    }
}

/// Gives each probe, and each halt rule on one, the layer and the hash that were read.
fn pin_probes(lab: &Lab, steering: &mut Value, used: &[ProbeUsed]) -> Result<()> {
    let pinned = |spec: ProbeSpec| {
        let (label, start) = (spec.to_string(), format!("{}@", spec.name));
        let is_read = |used: &&ProbeUsed| match spec.layers {
            Some(_) => used.name.starts_with(&start) && !used.name.contains('#'),
            None => used.name == label,
        };
        let Some(used) = used.iter().find(is_read).filter(|_| spec.sha256.is_none()) else { return spec };
        ProbeSpec { layers: spec.layers.or(Some(used.layer.to_string())), sha256: Some(used.sha256.clone()), ..spec }
    };
    for probe in steering.get_mut("probes").and_then(Value::as_array_mut).into_iter().flatten() {
        *probe = json!(pinned(probe.as_str().unwrap_or_default().parse()?));
    }
    for json in steering.get_mut("halt").and_then(Value::as_array_mut).into_iter().flatten() {
        let Ok(mut rule) = HaltRule::deserialize(&*json) else { continue };
        let Ok(Some(spec)) = watched_probe(lab, &rule) else { continue };
        if rule.signal.starts_with(READOUT)
            && let Some(grade) = lab.probes(&spec)?[0].grade
        {
            rule.above
                .iter_mut()
                .chain(&mut rule.below)
                .for_each(|limit| *limit = grade.cosine((*limit).into()) as f32);
        }
        *json = json!(HaltRule { signal: format!("probe:{}", pinned(spec)), ..rule });
    }
    Ok(())
}
