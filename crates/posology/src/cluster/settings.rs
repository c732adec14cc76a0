//! Where jobs run and what they ask for, from flags and from a config file.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use serde::{Deserialize, Deserializer, de};

const MAX_CONFIG_BYTES: usize = 64 << 10;
/// Options of sbatch that Posology sets, or that would hide a job from it.
const RESERVED: [&str; 11] = [
    "--array",
    "--chdir",
    "--clusters",
    "--error",
    "--job-name",
    "--no-requeue",
    "--open-mode",
    "--output",
    "--requeue",
    "--wait",
    "--wrap",
];

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// A TOML file with defaults for the flags from --ssh on [default: posology/cluster.toml in your config folder]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the job script, and do nothing else
    #[arg(long)]
    pub dry_run: bool,
    /// Submit on this machine, though the config file names a host
    #[arg(long, conflicts_with = "ssh")]
    local: bool,
    #[command(flatten)]
    pub flags: Settings,
}

#[derive(Args, Clone, Default, Deserialize, PartialEq)]
#[command(about = None, long_about = None)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// The login node, as you would give it to ssh. Paths are then the cluster's [default: submit here]
    #[arg(long, value_name = "HOST")]
    pub ssh: Option<String>,
    /// An SSH config to use in place of your own
    #[arg(long, value_name = "FILE")]
    pub ssh_config: Option<PathBuf>,
    /// Posology on the cluster [default: this program, or with --ssh the one on your PATH there]
    #[arg(long, value_name = "PATH")]
    pub program: Option<String>,
    /// One partition, or several with commas
    #[arg(long, value_name = "NAME")]
    #[serde(deserialize_with = "text_or_number")]
    partition: Option<String>,
    /// The account that is charged
    #[arg(long, value_name = "NAME")]
    #[serde(deserialize_with = "text_or_number")]
    account: Option<String>,
    /// For each job
    #[arg(long, value_name = "[TYPE:]N")]
    #[serde(deserialize_with = "text_or_number")]
    gpus: Option<String>,
    /// For each job
    #[arg(long, value_name = "N")]
    cpus: Option<NonZero<u16>>,
    /// For each job, such as 64G
    #[arg(long, value_name = "SIZE")]
    #[serde(deserialize_with = "text_or_number")]
    mem: Option<String>,
    /// Each job's limit: MINUTES, HH:MM:SS or DAYS-HH:MM:SS
    #[arg(long, value_name = "LIMIT")]
    #[serde(deserialize_with = "text_or_number")]
    time: Option<String>,
    /// Any other option of sbatch, such as --sbatch=--qos=high. It may be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// Shell commands to run before Posology, such as "module load cuda"
    #[arg(long, value_name = "COMMANDS")]
    pub setup: Option<String>,
}

fn text_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => Ok(Some(text)),
        toml::Value::Integer(number) => Ok(Some(number.to_string())),
        _ => Err(de::Error::custom("expected a whole number, or text in quotes")),
    }
}

impl ClusterArgs {
    /// The flags, and for what they leave out the config file.
    pub fn settings(&self) -> Result<Settings> {
        let usual = dirs::config_dir().map(|folder| folder.join("posology/cluster.toml")).filter(|path| path.exists());
        let file = self.config.clone().or(usual).map(|path| Settings::read(&path)).transpose()?.unwrap_or_default();
        let flags = self.flags.clone();
        flags.check()?;
        Ok(Settings {
            ssh: flags.ssh.or(file.ssh).filter(|_| !self.local),
            ssh_config: flags.ssh_config.or(file.ssh_config),
            program: flags.program.or(file.program),
            partition: flags.partition.or(file.partition),
            account: flags.account.or(file.account),
            gpus: flags.gpus.or(file.gpus),
            cpus: flags.cpus.or(file.cpus),
            mem: flags.mem.or(file.mem),
            time: flags.time.or(file.time),
            // Of two that set the same thing, sbatch takes the later.
            sbatch: [file.sbatch, flags.sbatch].concat(),
            setup: flags.setup.or(file.setup),
        })
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_time(text: &str) -> bool {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    is_number(days) && clock.splitn(3, ':').all(is_number)
}

impl Settings {
    fn read(path: &Path) -> Result<Self> {
        let text = posology_lab::read_text(path)?;
        let parse = || {
            ensure!(text.len() <= MAX_CONFIG_BYTES, "a config file may have up to {} KiB", MAX_CONFIG_BYTES >> 10);
            let settings: Self = toml::from_str(&text).map_err(|error: toml::de::Error| {
                let line = text[..error.span().map_or(0, |span| span.start)].split('\n').count();
                anyhow!("line {line}: {}", error.message())
            })?;
            settings.check().map(|()| settings)
        };
        parse().with_context(|| path.display().to_string())
    }

    /// The settings that are one line of text, by their flag's name.
    fn lines(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let Self { program, partition, account, gpus, mem, time, sbatch, .. } = self;
        ["program", "partition", "account", "gpus", "mem", "time"]
            .into_iter()
            .zip([program, partition, account, gpus, mem, time])
            .filter_map(|(name, value)| Some((name, value.as_ref()?)))
            .chain(sbatch.iter().map(|option| ("sbatch", option)))
    }

    fn check(&self) -> Result<()> {
        for (name, value) in self.lines().chain(self.ssh.iter().map(|host| ("ssh", host))) {
            // A line break would end an #SBATCH line, and start a command.
            let is_line = !value.is_empty() && !value.contains(char::is_control);
            ensure!(is_line, "{name} is {value:?}; it must be one line of text");
            let (is_valid, expected) = match name {
                "ssh" => (!value.starts_with('-') && !value.contains(' '), "a host, such as ada@login.example.edu"),
                "gpus" => (value.rsplit(':').next().is_some_and(is_number), "a number, or a type and one: a100:2"),
                "mem" => (is_number(value.trim_end_matches(|c| "KMGTBkmgtb".contains(c))), "a size, such as 64G"),
                "time" => (is_time(value), "MINUTES, HH:MM:SS or DAYS-HH:MM:SS"),
                "sbatch" => {
                    let flag = value.split('=').next().unwrap_or_default();
                    // sbatch accepts any unambiguous prefix of an option, such as --cluster.
                    let is_reserved = flag.len() > 2 && RESERVED.iter().any(|option| option.starts_with(flag));
                    ensure!(!is_reserved, "sbatch's {flag} cannot be set: Posology needs it as it is");
                    (flag.len() > 2 && flag.starts_with("--") && !flag.contains(' '), "--OPTION or --OPTION=VALUE")
                }
                _ => continue,
            };
            ensure!(is_valid, "{name} is {value:?}; expected {expected}");
        }
        Ok(())
    }

    /// What a job asks for, as options of sbatch.
    pub(super) fn resources(&self) -> Vec<String> {
        let option = |(name, value): (&str, &String)| match name {
            "program" => None,
            "sbatch" => Some(value.clone()),
            // Every site with GPUs knows --gres, and only some know --gpus.
            "gpus" => (value != "0").then(|| format!("--gres=gpu:{value}")),
            _ => Some(format!("--{name}={value}")),
        };
        self.cpus
            .map(|cpus| format!("--cpus-per-task={cpus}"))
            .into_iter()
            .chain(self.lines().filter_map(option))
            .collect()
    }

    /// The flags that say the same to a Posology on the login node.
    pub fn words(&self) -> Vec<String> {
        let texts = self.lines().chain(self.setup.iter().map(|setup| ("setup", setup)));
        let cpus = self.cpus.map(|cpus| format!("--cpus={cpus}"));
        texts
            .filter(|(name, _)| *name != "program")
            .map(|(name, value)| format!("--{name}={value}"))
            .chain(cpus)
            .collect()
    }
}
