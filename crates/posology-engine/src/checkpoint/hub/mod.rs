//! Fetching a model into the Hugging Face cache, which other tools share.

mod cache;
mod client;
mod download;
mod integrity;

use std::cell::OnceCell;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::thread;

use self::cache::{RepositoryCache, is_hex_digest};
use self::client::{Client, HubError, is_variable_true};
use self::download::Download;
use super::folder::{
    CONFIG, GENERATION_CONFIG, SPECIAL_TOKENS_MAP, TEMPLATE, TOKENIZER, TOKENIZER_CONFIG, TOOL_TEMPLATE, WEIGHTS,
    WEIGHTS_INDEX, config, weight_names,
};
use super::gguf;
use crate::{LoadError, Progress};

const DEFAULT_REVISION: &str = "main";

/// Returns the folder of a complete snapshot, or the first file of a GGUF model, and its commit.
pub(super) fn fetch(model: &str, revision: Option<&str>, progress: &Progress) -> Result<(PathBuf, String), LoadError> {
    let (model, tag) = without_tag(model);
    with_repository(model, revision, progress, |repository| repository.fetch_model(tag))
}

/// Whether the name is well formed, and the cache lacks some of the model.
pub(super) fn is_absent(model: &str, revision: Option<&str>) -> bool {
    let (model, tag) = without_tag(model);
    Repository::new(model, revision, &Progress::silent()).is_ok_and(|repository| {
        Repository { failure: Some(HubError::Offline), verifies_cache: false, ..repository }.fetch_model(tag).is_err()
    })
}

/// The folder of a model of any kind: `model` itself, or a snapshot from the hub that holds config.json and `files`.
pub fn model_folder(model: &str, files: &[&str], progress: &Progress) -> Result<PathBuf, LoadError> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    let (snapshot_path, _) = with_repository(model, None, progress, |repository| {
        let commit = repository.resolve_commit(CONFIG)?;
        for file in [CONFIG].iter().chain(files) {
            repository.require_file(&commit, file)?;
        }
        Ok((repository.cache.get_snapshot_path(&commit), commit))
    })?;
    Ok(snapshot_path)
}

fn without_tag(model: &str) -> (&str, Option<&str>) {
    model.split_once(':').map_or((model, None), |(model, tag)| (model, Some(tag)))
}

/// `fetch_files` returns a path and its commit. The revision's ref moves to that commit only afterwards, so an
/// interrupted update leaves the cached model usable.
fn with_repository(
    model: &str,
    revision: Option<&str>,
    progress: &Progress,
    fetch_files: impl FnOnce(&mut Repository) -> Result<(PathBuf, String), LoadError> + Send,
) -> Result<(PathBuf, String), LoadError> {
    let run = || {
        let mut repository = Repository::new(model, revision, progress)?;
        let (path, commit) = fetch_files(&mut repository)?;
        if repository.cached_commit.as_ref() != Some(&commit) {
            // Without the ref, the next start only resolves the revision again.
            let _ = repository.cache.write_ref(repository.revision, &commit);
        }
        Ok((path, commit))
    };
    // The client has its own async runtime, which cannot run on a thread of the caller's.
    thread::scope(|scope| scope.spawn(run).join().unwrap_or_else(|panic| resume_unwind(panic)))
}

struct Repository<'a> {
    model: &'a str,
    revision: &'a str,
    cached_commit: Option<String>,
    /// Whether `cached_commit` is used only if the hub cannot resolve the revision, as when the caller names a branch.
    checks_for_update: bool,
    verifies_cache: bool,
    cache: RepositoryCache,
    /// Created by the first request, so a cached model needs no TLS setup.
    client: OnceCell<Result<Client, HubError>>,
    /// Once this is set, only the cache is used.
    failure: Option<HubError>,
    progress: &'a Progress,
}

impl<'a> Repository<'a> {
    fn new(model: &'a str, requested_revision: Option<&'a str>, progress: &'a Progress) -> Result<Self, LoadError> {
        let is_name = |part: &str| {
            !part.is_empty()
                && !part.starts_with('.')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let not_found = |reason: String| Err(LoadError::NotFound { model: model.into(), reason });
        if !model.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name)) {
            return not_found("it is neither a folder nor a hub id such as HuggingFaceTB/SmolLM2-360M-Instruct".into());
        }
        let revision = requested_revision.unwrap_or(DEFAULT_REVISION);
        if !is_relative_path(revision) {
            return not_found(format!("the revision {revision:?} is not a branch, tag or commit"));
        }
        let (cache, is_commit) = (RepositoryCache::new(model), is_hex_digest(revision, 40));
        Ok(Self {
            model,
            revision,
            cached_commit: if is_commit { Some(revision.into()) } else { cache.read_ref(revision) },
            checks_for_update: requested_revision.is_some() && !is_commit,
            verifies_cache: true,
            cache,
            client: OnceCell::new(),
            failure: is_variable_true("HF_HUB_OFFLINE").then_some(HubError::Offline),
            progress,
        })
    }

    fn fetch_model(&mut self, tag: Option<&str>) -> Result<(PathBuf, String), LoadError> {
        if let Some(tag) = tag {
            return self.fetch_gguf(tag);
        }
        let commit = self.resolve_commit(CONFIG)?;
        let snapshot_path = self.cache.get_snapshot_path(&commit);
        self.require_file(&commit, CONFIG)?;
        // A model that cannot run is refused before its weights are downloaded.
        config::read(&snapshot_path.join(CONFIG))?;
        self.require_file(&commit, TOKENIZER)?;
        for file in [TOKENIZER_CONFIG, GENERATION_CONFIG, TEMPLATE, SPECIAL_TOKENS_MAP, TOOL_TEMPLATE] {
            self.fetch_file(&commit, file)?;
        }
        let is_sharded = snapshot_path.join(WEIGHTS_INDEX).exists() || !self.fetch_file(&commit, WEIGHTS)?;
        if is_sharded && !self.fetch_file(&commit, WEIGHTS_INDEX)? {
            self.require_file(&commit, WEIGHTS)?;
        }
        for file in weight_names(&snapshot_path)? {
            self.require_file(&commit, &file)?;
        }
        Ok((snapshot_path, commit))
    }

    /// Fetches the GGUF model whose name ends in `tag`.
    fn fetch_gguf(&mut self, tag: &str) -> Result<(PathBuf, String), LoadError> {
        let snapshot_path = self.cached_commit.as_ref().map(|commit| self.cache.get_snapshot_path(commit));
        let mut files = snapshot_path.map(|path| files_under(&path)).unwrap_or_default();
        let is_cached = !matching(&files, tag).is_empty();
        if !is_cached || self.checks_for_update {
            match self.get_client().and_then(|client| client.list_files(self.revision)) {
                // The cached model is kept if the hub still has it, even beside another match.
                Ok(listed)
                    if is_cached && matching(&files, tag).iter().all(|file| listed.iter().any(|name| name == file)) => {
                }
                Ok(listed) => {
                    files = listed;
                    // The list describes the revision's current commit, which may be newer than the cached one.
                    self.checks_for_update = !is_hex_digest(self.revision, 40);
                }
                Err(error) if is_cached => self.failure = Some(error),
                Err(HubError::FileNotFound) => return Err(self.convert_error(tag, HubError::Denied)),
                Err(error) => return Err(self.convert_error("the list of files", error)),
            }
        }
        let Some(first) = select_gguf(&files, tag) else {
            let known = matching(&files, "").join(", ");
            let reason = format!("{tag:?} must end the name of one GGUF file, and it has: {known}");
            return Err(LoadError::NotFound { model: self.model.into(), reason });
        };
        let commit = self.resolve_commit(first)?;
        for part in gguf::parts(first) {
            self.require_file(&commit, &part)?;
        }
        Ok((self.cache.get_snapshot_path(&commit).join(first), commit))
    }

    fn get_client(&self) -> Result<&Client, HubError> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => self.client.get_or_init(|| Client::new(self.model)).as_ref().map_err(HubError::clone),
        }
    }

    /// The commit that the revision points to. If the hub must be asked, it is asked about `file`.
    fn resolve_commit(&mut self, file: &str) -> Result<String, LoadError> {
        if let Some(commit) = self.cached_commit.clone().filter(|_| !self.checks_for_update) {
            return Ok(commit);
        }
        match (self.get_client().and_then(|client| client.get_metadata(self.revision, file)), &self.cached_commit) {
            (Ok(metadata), _) => Ok(metadata.commit),
            (Err(error), Some(commit)) => {
                self.failure = Some(error);
                Ok(commit.clone())
            }
            (Err(error), None) => Err(self.convert_error(file, error)),
        }
    }

    /// Ensures that the snapshot has a valid `file`. Returns false if the commit has no such file, or if it is not
    /// cached and the hub cannot be asked.
    fn fetch_file(&mut self, commit: &str, file: &str) -> Result<bool, LoadError> {
        let path = self.cache.get_snapshot_path(commit).join(file);
        let is_cached = path.exists();
        if is_cached {
            let verify = || integrity::verify_snapshot_file(&path, file, self.progress);
            if !self.verifies_cache || verify().map_err(|error| LoadError::file(&path, error))? {
                return Ok(true);
            }
        } else if self.cache.is_marked_absent(commit, file) {
            return Ok(false);
        }
        let response = self.get_client().and_then(|client| Ok((client, client.get_metadata(commit, file)?)));
        match response {
            Ok((client, metadata)) => {
                let download = Download { client, cache: &self.cache, commit, file, metadata, progress: self.progress };
                download.run().map(|()| true).map_err(|error| self.convert_error(file, error))
            }
            Err(error) if is_cached => {
                let cause =
                    if matches!(error, HubError::Offline) { "HF_HUB_OFFLINE is set".into() } else { error.to_string() };
                let reason =
                    format!("the cached copy does not have its declared hash, and cannot be replaced: {cause}");
                Err(LoadError::Download { model: self.model.into(), file: file.into(), reason })
            }
            Err(HubError::FileNotFound) => {
                // Without the marker, the next start only asks again.
                let _ = self.cache.mark_absent(commit, file);
                Ok(false)
            }
            Err(error) => {
                self.failure = Some(error);
                Ok(false)
            }
        }
    }

    fn require_file(&mut self, commit: &str, file: &str) -> Result<(), LoadError> {
        if self.fetch_file(commit, file)? {
            return Ok(());
        }
        Err(self.convert_error(file, self.failure.clone().unwrap_or(HubError::FileNotFound)))
    }

    fn convert_error(&self, file: &str, error: HubError) -> LoadError {
        let reason = match error {
            HubError::FileNotFound => format!("the hub has no {file} under that name"),
            HubError::RevisionNotFound => format!("it has no revision \"{}\"", self.revision),
            HubError::Denied => error.to_string(),
            _ => return LoadError::Download { model: self.model.into(), file: file.into(), reason: error.to_string() },
        };
        LoadError::NotFound { model: self.model.into(), reason }
    }
}

/// Whether joining `path` to a directory stays inside it.
fn is_relative_path(path: &str) -> bool {
    path.split(['/', '\\']).all(|segment| !["", ".", ".."].contains(&segment))
}

/// The first part of the one model that `tag` names. A single file is preferred to a split model of the same name.
fn select_gguf<'a>(files: &'a [String], tag: &str) -> Option<&'a str> {
    let (single, mut split): (Vec<_>, Vec<_>) =
        matching(files, tag).into_iter().partition(|file| gguf::parts(file).len() == 1);
    let get_name = |file: &str| get_model_path(file).rsplit('/').next().map(String::from);
    split.retain(|file| single.iter().all(|other| get_name(other) != get_name(file)));
    if let [only] = [single, split].concat()[..] { Some(only) } else { None }
}

/// A GGUF file's path in lower case, without its extension and its part numbers.
fn get_model_path(file: &str) -> String {
    let is_numbered = file.ends_with("-of-00001.gguf") || gguf::parts(file).len() > 1;
    let suffix = if is_numbered { "-00001-of-00001.gguf" } else { ".gguf" };
    file.get(..file.len().saturating_sub(suffix.len())).unwrap_or_default().to_lowercase()
}

/// The first part of each GGUF model whose name ends in the word `tag`, or whose first part is `tag`, in any case.
fn matching<'a>(files: &'a [String], tag: &str) -> Vec<&'a str> {
    let is_match = |file: &&String| {
        let (name, model_path) = (file.to_lowercase(), get_model_path(file));
        let before = model_path.strip_suffix(&tag.to_lowercase());
        let is_word =
            before.is_some_and(|before| tag.is_empty() || before.is_empty() || before.ends_with(['-', '.', '_', '/']));
        let is_model = name.ends_with(".gguf") && !name.contains("mmproj") && is_relative_path(file);
        (is_word || file.eq_ignore_ascii_case(tag)) && is_model && gguf::parts(file)[0] == **file
    };
    files.iter().filter(is_match).map(String::as_str).collect()
}

/// As paths on the hub.
fn files_under(folder: &Path) -> Vec<String> {
    let names = |entry: std::fs::DirEntry| match (entry.file_name().to_string_lossy().into_owned(), entry.path()) {
        (name, path) if path.is_dir() => files_under(&path).iter().map(|file| format!("{name}/{file}")).collect(),
        (name, _) => vec![name],
    };
    std::fs::read_dir(folder).into_iter().flatten().flatten().flat_map(names).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_picks_one_model_by_the_end_of_its_name() {
        let files = [
            "m-q4_k_m.gguf",
            "m.IQ4_NL.gguf",
            "m-BF16.gguf",
            "m-F16.gguf",
            "mmproj-m-F16.gguf",
            "big/m-Q8_0-00002-of-00002.gguf",
            "big/m-Q8_0-00001-of-00002.gguf",
        ];
        let files = files.map(String::from);
        assert_eq!(matching(&files, "Q4_K_M"), ["m-q4_k_m.gguf"]);
        assert_eq!(matching(&files, "f16"), ["m-F16.gguf"]);
        assert_eq!(matching(&files, "Q8_0"), ["big/m-Q8_0-00001-of-00002.gguf"]);
        assert!(matching(&files, "Q4_K").is_empty() && matching(&files, "Q4_NL").is_empty());
    }

    #[test]
    fn select_gguf_prefers_a_single_file_to_a_split_copy() {
        let split = ["split/m-Q4_0-00001-of-00002.gguf", "split/m-Q4_0-00002-of-00002.gguf"];
        let files = [split[0], split[1], "m-Q4_0.gguf", "m-Q8_0.gguf", "n-Q8_0-00001-of-00002.gguf", "../m-F16.gguf"];
        let files = files.map(String::from);
        assert_eq!(select_gguf(&files, "q4_0"), Some("m-Q4_0.gguf"));
        assert_eq!(select_gguf(&files, split[0]), Some(split[0]));
        assert_eq!(select_gguf(&files, "Q8_0"), None);
        assert_eq!(select_gguf(&files, "F16"), None);
    }
}
