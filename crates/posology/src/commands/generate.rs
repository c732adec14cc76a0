//! `posology generate`

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use futures_executor::{block_on, block_on_stream};
use posology_lab::{Conversation, Lab, Location, Name, ProbeSpec, PromptRow, TableFile, VectorSpec, Voice};
use posology_server::wire::{HaltRule, Response, Telemetry};
use posology_server::{Endpoint, Record, RecordWriter, Reply, Service};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::table_args::TableArgs;
use super::{interleave, keyword};
use crate::model::ModelArgs;
use crate::terminal::{self, Columns};

/// Prompts that are started ahead of the one being printed, which keeps the batch full.
const AHEAD: usize = 256;
const MAX_PROMPTS: usize = 10_000_000;

/// A line of `--json`.
#[derive(Serialize)]
struct JsonReply<'a> {
    #[serde(flatten)]
    response: &'a Response,
    /// The `id` and the other columns of the prompt's row.
    #[serde(rename = "row", skip_serializing_if = "Map::is_empty")]
    metadata: &'a Map<String, Value>,
}

/// Write a reply, steered or not
#[derive(Args)]
#[command(
    after_help = "Example:\n  posology generate \"Describe a Monday at the office.\" --steer formality:-1 --compare"
)]
pub struct Generate {
    /// The user's message
    #[arg(required_unless_present = "prompts", conflicts_with = "prompts")]
    prompt: Option<String>,
    /// A file with one message a line, or a table with prompt or messages and any id, system and steering. It runs as one batch
    #[arg(long, value_name = "FILE")]
    prompts: Option<PathBuf>,
    /// NAME, NAME:ALPHA or NAME:key=value,... May be repeated
    #[arg(long, value_name = "SPEC")]
    steer: Vec<VectorSpec>,
    /// Read this vector's cosine at each token; NAME@8, NAME@8..16 and NAME@all choose layers. May be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    probe: Vec<ProbeSpec>,
    /// End the reply on a signal, as in probe:sycophancy,above=0.3,for_tokens=3 or logprob,below=-8. May be repeated
    #[arg(long, value_name = "RULE", value_parser = halt_rule)]
    halt: Vec<HaltRule>,
    /// Any of logprob, entropy, top_k, norms, attention_entropy, pages
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = keyword::<Telemetry>)]
    telemetry: Vec<Telemetry>,
    /// The most KL a token that the vectors may cost. A push that would cost more is shrunk
    #[arg(long, value_name = "NATS", value_parser = finite, requires = "steer")]
    budget_nats: Option<f64>,
    /// Bias the choice of words. A file's voice is put in the store
    #[arg(long, value_name = "NAME|FILE")]
    voice: Option<PathBuf>,
    /// Put this at the head of the context, unsteered. May be repeated
    #[arg(long, value_name = "TEXT")]
    fact: Vec<String>,
    /// Add the stored facts that match the message
    #[arg(long)]
    recall: bool,
    /// Make the reply begin with this
    #[arg(long, value_name = "TEXT")]
    phrase: Option<String>,
    /// Show the plain reply beside the steered one, from the same seed
    #[arg(long, requires = "steer")]
    compare: bool,
    /// The system message
    #[arg(long)]
    system: Option<String>,
    /// The longest reply
    #[arg(long, value_name = "N", default_value_t = 256)]
    max_tokens: usize,
    /// Write on past the model's end token, so that every reply has --max-tokens
    #[arg(long)]
    ignore_eos: bool,
    /// [default: the model's own, or 0.7]
    #[arg(long, allow_negative_numbers = true, value_parser = finite)]
    temperature: Option<f64>,
    /// Sample from only the N likeliest tokens
    #[arg(long, value_name = "N")]
    top_k: Option<usize>,
    /// Sample from only the likeliest tokens that hold this much probability
    #[arg(long, value_name = "P", value_parser = finite)]
    top_p: Option<f64>,
    /// Drop tokens with less than this share of the likeliest one's probability
    #[arg(long, value_name = "P", value_parser = finite)]
    min_p: Option<f64>,
    /// Above 1, tokens that were already used become less likely
    #[arg(long, value_parser = finite)]
    repeat_penalty: Option<f64>,
    /// How far back the repeat penalty looks [default: the model's own, or all the way]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    repeat_last_n: Option<i64>,
    /// End the reply before this text. May be repeated
    #[arg(long, value_name = "TEXT")]
    stop: Vec<String>,
    /// [default: drawn at random]
    #[arg(long)]
    seed: Option<u64>,
    /// Give the N likeliest tokens at each position
    #[arg(long, value_name = "N")]
    top_logprobs: Option<usize>,
    /// Write each request and its reply to this file as it ends, for `posology replay`. It replaces earlier records
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Print each reply as a chat completion, one a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    model: ModelArgs,
}

/// JSON has no NaN, which would otherwise pass as a setting that was left out.
fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("it must be a finite number")
}

/// `SIGNAL,key=value,...`, with the keys that the API takes.
fn halt_rule(text: &str) -> Result<HaltRule> {
    let mut parts = text.split(',').map(str::trim);
    let mut rule = json!({"signal": parts.next()});
    for part in parts {
        let (key, value) = part.split_once('=').with_context(|| format!("{part:?} is not key=value"))?;
        let number = finite(value.trim()).map_err(|problem| anyhow!("{key}: {problem}"))?;
        rule[key.trim()] = value.trim().parse::<u32>().map_or(number.into(), Value::from);
    }
    ensure!(text.contains(','), "a rule needs a limit, as in probe:sycophancy,above=0.3");
    Ok(serde_json::from_value(rule)?)
}

impl Generate {
    pub fn run(self) -> Result<()> {
        let prompts = self.read_prompts()?;
        let input_paths: Vec<_> = self.prompts.iter().chain(&self.voice).map(PathBuf::as_path).collect();
        let mut record_writer = self.record.as_deref().map(|path| RecordWriter::new(path, &input_paths)).transpose()?;
        let service = Service::new(self.model.open_to_steer(&self.collect_doses(&prompts))?);
        self.model.note_missing_template(service.lab());
        let voice = self.voice.as_deref().map(|argument| voice_name(service.lab(), argument)).transpose()?;
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        let variant_count = if self.compare { 2 } else { 1 };
        let bodies = |row: &PromptRow| self.build_bodies(row, voice.as_ref(), seed);
        let prepare = |row: &PromptRow| -> Result<Vec<_>> {
            let jobs = bodies(row).and_then(|bodies| {
                Ok(bodies.into_iter().map(|body| service.prepare(Endpoint::Chat, body)).collect::<Result<_, _>>()?)
            });
            match &self.prompts {
                Some(path) => jobs.with_context(|| format!("{}, {}", path.display(), row.location)),
                None => jobs,
            }
        };
        // A fault in a late prompt is found before any is run.
        prompts.iter().skip(AHEAD).try_for_each(|prompt| prepare(prompt).map(drop))?;

        let (mut upcoming, mut running) = (prompts.iter(), VecDeque::new());
        let progress = terminal::progress();
        for (index, row) in prompts.iter().enumerate() {
            let jobs = upcoming
                .by_ref()
                .take(AHEAD - running.len() / variant_count)
                .map(prepare)
                .collect::<Result<Vec<_>>>()?;
            running.extend(service.start(jobs.into_iter().flatten().collect())?);
            if self.prompts.is_some() && !self.json {
                terminal::print(format_args!(
                    "{}> {}",
                    if index == 0 { "" } else { "\n" },
                    terminal::harmless(get_last_message(row))
                ))?;
            }
            let responses = self.stream_replies(running.drain(..variant_count).collect())?;
            // Before printing, so that an interrupted run has a record of every response that it printed.
            if let Some(writer) = &mut record_writer {
                let to_record = |(body, response)| Record::new(service.lab(), body, response);
                let records: Result<Vec<_>, _> = bodies(row)?.into_iter().zip(&responses).map(to_record).collect();
                writer.write_records(&records?)?;
            }
            self.print_responses(&responses, row)?;
            if (index == 0 || prompts[index - 1].steering != row.steering) && !self.json {
                responses.iter().flat_map(|response| &*response.steering.applied).for_each(|applied| {
                    terminal::note(format_args!("Steered with {}", terminal::describe_steering(applied)))
                });
            }
            for used in responses[0].steering.facts.iter().filter(|used| used.recalled && !self.json) {
                terminal::note(format_args!("Recalled: {}", used.fact.text));
            }
            for halted in
                responses.iter().filter_map(|response| response.steering.halted.as_ref()).filter(|_| !self.json)
            {
                terminal::note(terminal::describe_halt(halted));
            }
            if !self.json && !self.ignore_eos {
                let notes = responses.iter().filter_map(|reply| terminal::describe_truncation(reply, self.max_tokens));
                notes.for_each(terminal::note);
            }
            if !io::stdout().is_terminal() {
                progress.items("Generating", index + 1, prompts.len());
            }
        }
        Ok(())
    }

    fn read_prompts(&self) -> Result<Vec<PromptRow>> {
        if let Some(path) = &self.prompts {
            return Ok(TableFile::read(path)?.parse_prompts(&self.table.to_options(), MAX_PROMPTS)?);
        }
        Ok(vec![PromptRow {
            location: Location::Line(1),
            conversation: Conversation::Prompt(self.prompt.clone().unwrap_or_default()),
            system: None,
            steering: None,
            metadata: Map::new(),
        }])
    }

    /// The specs with a dose in the rows' requests. An invalid row is reported when it is prepared.
    fn collect_doses(&self, prompts: &[PromptRow]) -> Vec<VectorSpec> {
        let bodies = prompts.iter().filter_map(|row| self.build_bodies(row, None, 0).ok()?.pop());
        let specs = bodies
            .filter_map(|mut body| serde_json::from_value::<Vec<VectorSpec>>(body["steering"]["vectors"].take()).ok());
        specs.flatten().filter(|spec| spec.dose.is_some()).collect()
    }

    /// Returns the row's request, after the unsteered one with `--compare`. The row's steering keys replace the flags'.
    fn build_bodies(&self, row: &PromptRow, voice: Option<&Name>, seed: u64) -> Result<Vec<Value>> {
        let mut body = self.body(row, voice, seed);
        match &row.steering {
            Some(Value::Object(steering)) => {
                for (key, value) in steering.iter().filter(|(_, value)| !value.is_null()) {
                    body["steering"][key] = value.clone();
                }
            }
            Some(spec) => {
                body["steering"]["vectors"] = json!([spec.as_str().unwrap_or_default().parse::<VectorSpec>()?])
            }
            None => {}
        }
        if !self.compare {
            return Ok(vec![body]);
        }
        let mut unsteered = body.clone();
        unsteered["steering"]["vectors"] = json!([]);
        Ok(vec![unsteered, body])
    }

    fn body(&self, row: &PromptRow, voice: Option<&Name>, seed: u64) -> Value {
        let mut messages = match &row.conversation {
            Conversation::Prompt(prompt) => vec![json!({"role": "user", "content": prompt})],
            Conversation::Messages(messages) => messages.clone(),
        };
        let has_system_message = messages.first().is_some_and(|message| message["role"] == "system");
        if let Some(system) = row.system.as_ref().or(self.system.as_ref().filter(|_| !has_system_message)) {
            messages.insert(0, json!({"role": "system", "content": system}));
        }
        let top_k = self.top_logprobs.filter(|&count| count > 0).map(|_| &Telemetry::TopK);
        json!({
            "messages": messages,
            "max_tokens": self.max_tokens,
            "ignore_eos": self.ignore_eos,
            "temperature": self.temperature,
            "top_k": self.top_k,
            "top_p": self.top_p,
            "min_p": self.min_p,
            "repeat_penalty": self.repeat_penalty,
            "repeat_last_n": self.repeat_last_n,
            "stop": self.stop,
            "seed": seed,
            "logprobs": self.top_logprobs.is_some(),
            "top_logprobs": self.top_logprobs,
            "steering": {
                "vectors": self.steer,
                "probes": self.probe,
                "halt": self.halt,
                "telemetry": self.telemetry.iter().chain(top_k).collect::<Vec<_>>(),
                "budget_nats": self.budget_nats,
                "voice": voice,
                "facts": self.fact,
                "recall": self.recall,
                "phrase": self.phrase,
            },
        })
    }

    /// Prints one prompt's replies as they are written.
    fn stream_replies(&self, mut replies: Vec<Reply>) -> Result<Vec<Response>> {
        if self.compare && !self.json {
            let names: Vec<_> = self.steer.iter().map(ToString::to_string).collect();
            let mut columns = Columns::new(&["plain".into(), names.join(" + ")])?;
            for chunk in block_on_stream(interleave(&mut replies)) {
                let (column, Response { choices, .. }) = chunk?;
                columns.push(column, choices[0].content(), choices[0].finish_reason.is_some())?;
            }
        } else if !self.json {
            let mut stdout = io::stdout().lock();
            while let Some(chunk) = block_on(replies[0].next())? {
                let text = chunk.choices[0].content();
                stdout
                    .write_all(if stdout.is_terminal() { terminal::harmless(text) } else { text.into() }.as_bytes())?;
                stdout.flush()?;
            }
            writeln!(stdout)?;
        }
        Ok(replies.into_iter().map(|reply| block_on(reply.finish())).collect::<Result<_, _>>()?)
    }

    /// Prints what is known only once a reply has ended: its JSON, or its table of tokens.
    fn print_responses(&self, responses: &[Response], row: &PromptRow) -> Result<()> {
        for response in responses {
            if self.json {
                terminal::print_json(&JsonReply { response, metadata: &row.metadata })?;
            } else if let Some(table) = terminal::token_table(&response.steering.tokens) {
                let side = if response.steering.applied.is_empty() { "plain\n" } else { "steered\n" };
                terminal::print(format_args!("\n{}{table}", if self.compare { side } else { "" }))?;
            }
        }
        Ok(())
    }
}

fn get_last_message(row: &PromptRow) -> &str {
    match &row.conversation {
        Conversation::Prompt(prompt) => prompt,
        Conversation::Messages(messages) => {
            messages.last().and_then(|message| message["content"].as_str()).unwrap_or_default()
        }
    }
}

/// A request names a voice, so one from a file has to be in the store.
fn voice_name(lab: &Lab, argument: &Path) -> Result<Name> {
    if let Some(name) = argument.to_str().and_then(|name| name.parse().ok()).filter(|_| !argument.is_file()) {
        return Ok(name);
    }
    let voice = Voice::read(argument)?;
    lab.put_voice(&voice, false)?;
    Ok(voice.name)
}
