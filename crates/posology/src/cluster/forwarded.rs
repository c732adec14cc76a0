//! Flags that are read here and also handed on to another process.

use std::ops::Deref;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, Error, FromArgMatches};

/// A group of flags, with the words that say it again. A flag that is added to the group is handed on too.
pub struct Forwarded<T> {
    flags: T,
    words: Vec<String>,
}

impl<T> Forwarded<T> {
    /// `--flag` or `--flag=value` for all that is not at its default, and is none of the `omitted` flags.
    pub fn words(&self, omitted: &[&str]) -> Vec<String> {
        let is_kept = |word: &&String| !word.split('=').next().is_some_and(|flag| omitted.contains(&flag));
        self.words.iter().filter(is_kept).cloned().collect()
    }
}

impl<T> Deref for Forwarded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.flags
    }
}

fn words_of(flag: &Arg, matches: &ArgMatches) -> Vec<String> {
    let (id, Some(long)) = (flag.get_id().as_str(), flag.get_long()) else { return Vec::new() };
    if !flag.get_action().takes_values() {
        return matches.get_flag(id).then(|| format!("--{long}")).into_iter().collect();
    }
    let values: Vec<_> = matches.get_raw(id).into_iter().flatten().collect();
    // The other process may have the same environment, which a default that was spelled out must overrule there too.
    let overrules = flag.get_env().is_some() && matches.value_source(id) == Some(ValueSource::CommandLine);
    if !overrules && values.iter().copied().eq(flag.get_default_values().iter().map(|value| value.as_os_str())) {
        return Vec::new();
    }
    values.iter().map(|value| format!("--{long}={}", value.display())).collect()
}

impl<T: Args> FromArgMatches for Forwarded<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let group = T::augment_args(Command::new("group"));
        let words = group.get_arguments().flat_map(|flag| words_of(flag, matches)).collect();
        Ok(Self { flags: T::from_arg_matches(matches)?, words })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl<T: Args> Args for Forwarded<T> {
    fn augment_args(command: Command) -> Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}
