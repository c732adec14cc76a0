//! `posology replay`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures_executor::block_on;
use posology_lab::Lab;
use posology_server::{BehaviorChange, Record, RecordReader, Replayed, Service};
use serde::Serialize;
use serde_json::json;

use crate::model::ModelArgs;
use crate::{ConditionFailed, terminal};

/// About how many choices run as one batch.
const BATCH: usize = 256;
/// A batch also ends once this much of the file is in memory.
const BATCH_BYTES: u64 = 8 << 20;
/// The skipped lines that the note lists.
const MAX_LISTED_LINES: usize = 10;

/// Run recorded requests again, and say whether every token is the same
///
/// The model, its revision, precision and template mode come from the record. --model gives its new place if it has
/// moved, and --precision tries another. A difference exits with 3. A line that a crash tore is skipped, with a note.
#[derive(Args)]
#[command(mut_arg("model", |flag| flag.env(None)), mut_arg("precision", |flag| flag.env(None)))]
#[command(
    after_help = "Example:\n  posology generate Hello --steer humor --record run.json\n  posology replay run.json"
)]
pub struct Replay {
    /// From `generate --record` or `serve --journal`
    file: PathBuf,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Serialize)]
struct Comparison {
    tokens: usize,
    /// The index of the first token that is not as recorded.
    first_difference: Option<usize>,
    /// The changes of behavior since the record was written that apply to a request that differs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    causes: Vec<&'static BehaviorChange>,
}

impl Replay {
    pub fn run(self) -> Result<()> {
        let mut reader = RecordReader::open(&self.file)?;
        let file_bytes = self.file.metadata().map_or(0, |metadata| metadata.len());
        let (mut comparisons, mut settings) = (Vec::new(), Vec::new());
        let (mut next_record, mut replayed_bytes) = (reader.read_record()?, 0);
        // A journal may span servers with other settings, and each needs its own model.
        while let Some(first) = &next_record {
            let (service, first_index) = (self.open(first)?, comparisons.len());
            let engine = service.lab().engine();
            let setting = format!(
                "recorded at {} on {}, replayed at {} on {}",
                first.precision,
                first.device,
                engine.precision(),
                engine.device()
            );
            loop {
                let batch = read_batch(&mut reader, &mut next_record)?;
                let batch_bytes = reader.bytes_read() - replayed_bytes;
                compare(&service, &batch, &mut comparisons, |compared_count| {
                    let done_bytes = replayed_bytes + batch_bytes * compared_count as u64 / batch.len() as u64;
                    terminal::progress().bytes("Replaying", done_bytes, file_bytes);
                })?;
                replayed_bytes += batch_bytes;
                if !next_record.as_ref().is_some_and(|record| record.has_setting_of(&batch[0])) {
                    break;
                }
            }
            if comparisons[first_index..].iter().any(|comparison| comparison.first_difference.is_some()) {
                settings.push(setting);
            }
        }
        note_skipped_lines(reader.skipped_lines());

        let different = comparisons.iter().filter(|comparison| comparison.first_difference.is_some()).count();
        if self.json {
            let document =
                json!({"same": different == 0, "requests": comparisons, "skipped_lines": reader.skipped_lines()});
            terminal::print_json(&document)?;
        } else {
            for (number, Comparison { tokens, first_difference, causes }) in (1..).zip(&comparisons) {
                terminal::print(match first_difference {
                    None => format!("Request {number}: all {tokens} tokens are the same"),
                    Some(index) => {
                        format!("Request {number}: token {} of {tokens} differs{}", index + 1, format_causes(causes))
                    }
                })?;
            }
        }
        ensure!(
            different == 0,
            ConditionFailed(format!("{different} of {} differ; {}", comparisons.len(), settings.join("; ")))
        );
        Ok(())
    }

    fn open(&self, record: &Record) -> Result<Service> {
        let mut options = self.model.options()?;
        let model = self.model.model.as_deref().unwrap_or(&record.binding.model);
        if model == record.binding.model {
            options.revision = options.revision.or(record.revision.clone());
        }
        options.engine.precision.get_or_insert(record.precision);
        options.engine.template = record.chat_template;
        let lab = Lab::open(model, options)?;
        lab.store().binding().admit("the record", &record.binding)?;
        Ok(Service::new(lab))
    }
}

/// A clause to append to a message, or an empty string if `causes` is empty.
fn format_causes(causes: &[&BehaviorChange]) -> String {
    let clauses: Vec<_> = causes.iter().map(|cause| format!(", because {}", cause.description)).collect();
    clauses.concat()
}

fn note_skipped_lines(lines: &[usize]) {
    for line in lines.iter().take(MAX_LISTED_LINES) {
        terminal::note(format_args!("note: line {line} is not a whole record, and was skipped"));
    }
    if lines.len() > MAX_LISTED_LINES {
        terminal::note(format_args!("note: {} lines were skipped in all", lines.len()));
    }
}

/// Returns `next_record` and the following records of its setting that fit a batch, and reads the one after them.
fn read_batch(reader: &mut RecordReader, next_record: &mut Option<Record>) -> Result<Vec<Record>> {
    let (mut batch, mut choice_count, start_bytes) = (Vec::<Record>::new(), 0, reader.bytes_read());
    while choice_count < BATCH
        && (batch.is_empty() || reader.bytes_read() - start_bytes < BATCH_BYTES)
        && let Some(record) =
            next_record.take_if(|record| batch.first().is_none_or(|first| record.has_setting_of(first)))
    {
        choice_count += record.response["choices"].as_array().map_or(1, |choices| choices.len().max(1));
        batch.push(record);
        *next_record = reader.read_record()?;
    }
    Ok(batch)
}

/// Replays one batch. `report_progress` gets the number of its records that have been compared.
fn compare(
    service: &Service,
    batch: &[Record],
    comparisons: &mut Vec<Comparison>,
    report_progress: impl Fn(usize),
) -> Result<()> {
    let prepare = |(number, record): (usize, &Record)| {
        service.prepare(record.endpoint(), record.build_replay_request(service.lab())).with_context(|| {
            let causes = Replayed { lab: service.lab(), original: record, replay: None }.find_causes();
            let outcome = if causes.is_empty() { "" } else { " is rejected" };
            format!("request {number}{outcome}{}", format_causes(&causes))
        })
    };
    let jobs = (comparisons.len() + 1..).zip(batch).map(prepare);
    let replies = service.start(jobs.collect::<Result<_, _>>()?)?;
    for (index, (record, reply)) in batch.iter().zip(replies).enumerate() {
        let again = Record::new(service.lab(), record.request.clone(), &block_on(reply.finish())?)?;
        let (then, now) = (record.tokens()?, again.tokens()?);
        let first_difference = (0..then.len().max(now.len())).find(|&index| then.get(index) != now.get(index));
        let replayed = Replayed { lab: service.lab(), original: record, replay: Some(&again) };
        let causes = if first_difference.is_some() { replayed.find_causes() } else { Vec::new() };
        comparisons.push(Comparison { tokens: then.len(), first_difference, causes });
        report_progress(index + 1);
    }
    Ok(())
}
