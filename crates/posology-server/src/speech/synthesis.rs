//! Speaking a text with the espeak-ng program.

use std::io::{self, Cursor, ErrorKind, Read, Write};
use std::process::{Child, Command, Stdio};

use hound::{WavReader, WavWriter};

use super::not_installed;
use crate::error::require;
use crate::wire::{SpeechRequest, refuse_others};
use crate::work::Reservation;
use crate::{ApiError, limits};

const DEFAULT_VOICE: &str = "en-us";
const OPENAI_VOICES: [&str; 13] =
    ["alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage", "shimmer", "verse"];
const VOICE_BYTES: usize = 32;
const NO_SUCH_VOICE: &str = "espeak-ng has no such voice; `espeak-ng --voices` lists them, as in en-gb or de+f3";
/// espeak-ng's own pace, which is a speed of 1.
const WORDS_PER_MINUTE: f32 = 175.0;
/// Audio is read, and memory reserved for it, in blocks of this size.
const READ_BLOCK_BYTES: u64 = 256 << 10;

/// A request that is checked.
pub(super) struct Utterance {
    text: String,
    voice: Option<String>,
    words_per_minute: u32,
}

impl Utterance {
    pub(super) fn new(request: SpeechRequest) -> Result<Self, ApiError> {
        refuse_others(&request.others, |key, value| match key {
            "instructions" => value == "",
            "stream_format" => value == "audio",
            key => key == "user",
        })?;
        let format = request.response_format.as_deref();
        require!(format.is_none_or(|format| format == "wav"), "response_format", "only wav is supported");
        let most = limits::SPOKEN_CHARACTERS;
        require!(request.input.chars().count() <= most, "input", "it may have up to {most} characters");
        let text = without_commands(&request.input);
        require!(!text.trim().is_empty(), "input", "it is empty");
        let speed = request.speed.unwrap_or(1.0);
        require!((0.25..=4.0).contains(&speed), "speed", "it must be from 0.25 to 4");
        let voice = request.voice.filter(|voice| !OPENAI_VOICES.contains(&voice.as_str()));
        require!(voice.as_deref().is_none_or(is_voice_name), "voice", "{NO_SUCH_VOICE}");
        Ok(Self { text, voice, words_per_minute: (speed * WORDS_PER_MINUTE).round() as u32 })
    }

    /// Blocks until the whole WAV file is ready.
    pub(super) fn speak(&self, memory: &mut Reservation) -> Result<Vec<u8>, ApiError> {
        let failed = |reason: &dyn std::fmt::Display| ApiError::internal(format!("espeak-ng failed: {reason}"));
        let mut program = self.start().map_err(|error| match error.kind() {
            ErrorKind::NotFound => not_installed(
                "speaking needs espeak-ng on the server's PATH; install it with `apt-get install espeak-ng` or \
                 `brew install espeak-ng`",
            ),
            _ => failed(&error),
        })?;
        let stream = self.exchange(&mut program, memory);
        // Its pipes are closed by now, so it ends even if it had more to say.
        let status = program.wait().map_err(|error| failed(&error))?;
        let stream = stream.map_err(|error| error.downcast().unwrap_or_else(|error| failed(&error)))?;
        let most = limits::SPOKEN_BYTES;
        require!(stream.len() <= most, "input", "it makes more than {} MiB of audio; send it in parts", most >> 20);
        if !status.success() || stream.is_empty() {
            // What it says of a voice that it lacks depends on the name.
            return Err(if self.voice.is_some() { ApiError::field("voice", NO_SUCH_VOICE) } else { failed(&status) });
        }
        with_true_length(&stream).map_err(|error| failed(&error))
    }

    fn start(&self) -> io::Result<Child> {
        let (voice, pace) = (self.voice.as_deref().unwrap_or(DEFAULT_VOICE), self.words_per_minute.to_string());
        let mut command = Command::new("espeak-ng");
        // `-b 1` is UTF-8. Its complaints could quote the text, so they stay out of the log.
        command.args(["--stdin", "--stdout", "-b", "1", "-v", voice, "-s", &pace]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
    }

    /// With `--stdin` it reads all before it writes, so the two pipes cannot block each other.
    fn exchange(&self, program: &mut Child, memory: &mut Reservation) -> io::Result<Vec<u8>> {
        let (mut input, mut output) = program.stdin.take().zip(program.stdout.take()).ok_or(ErrorKind::BrokenPipe)?;
        // If it has ended already, its status says more than this error would.
        _ = writeln!(input, "{}", self.text);
        drop(input);
        let mut stream = Vec::new();
        while stream.len() <= limits::SPOKEN_BYTES && (&mut output).take(READ_BLOCK_BYTES).read_to_end(&mut stream)? > 0
        {
            // The second half is for the copy that `with_true_length` makes.
            memory.grow_to(2 * stream.len(), "send `input` in parts").map_err(io::Error::other)?;
        }
        Ok(stream)
    }
}

/// espeak-ng opens a voice as a file, so a name must be neither a path nor a flag.
fn is_voice_name(name: &str) -> bool {
    name.len() <= VOICE_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_+".contains(c))
}

/// espeak-ng takes control characters as commands, and what follows `[[` as phonemes.
fn without_commands(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ").replace('[', "[ ")
}

/// A WAV that is written to a pipe has a placeholder for its length.
fn with_true_length(stream: &[u8]) -> hound::Result<Vec<u8>> {
    let (reader, mut file) = (WavReader::new(stream)?, Cursor::new(Vec::with_capacity(stream.len())));
    let mut writer = WavWriter::new(&mut file, reader.spec())?;
    reader.into_samples::<i16>().map_while(Result::ok).try_for_each(|sample| writer.write_sample(sample))?;
    writer.finalize()?;
    Ok(file.into_inner())
}
