//! HTTP requests to the Hugging Face hub, or to a mirror of it.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, io};

use reqwest::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, ETAG, LINK, LOCATION, RANGE};
use reqwest::{Method, Response, StatusCode, Url};
use serde::Deserialize;
use tokio::runtime::Runtime;

use super::cache::{find_hub_home, is_hex_digest};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_METADATA_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 10;
/// The maximum number of consecutive attempts that fail without receiving new bytes.
pub(super) const MAX_ATTEMPTS: u32 = 3;
/// Multiplied by the number of failed attempts.
pub(super) const RETRY_DELAY: Duration = Duration::from_millis(500);
const COMMIT_HEADER: &str = "x-repo-commit";

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum HubError {
    #[error("it is not in the cache, and HF_HUB_OFFLINE is set")]
    Offline,
    #[error("the hub cannot be reached ({0})")]
    Unreachable(String),
    /// The same request may succeed later.
    #[error("{0}")]
    Transient(String),
    #[error("the hub has no such file")]
    FileNotFound,
    #[error("the hub has no such revision")]
    RevisionNotFound,
    #[error("it is not a folder, and the hub does not offer it; check the name, or set HF_TOKEN if it is gated")]
    Denied,
    #[error("{0}")]
    Permanent(String),
}

impl From<io::Error> for HubError {
    fn from(error: io::Error) -> Self {
        Self::Permanent(format!("the cache cannot be read or written: {error}"))
    }
}

/// What the hub declares about one file.
pub(super) struct FileMetadata {
    pub(super) commit: String,
    /// On the hub itself, the SHA-256 of a large file or the Git object id of a small one.
    pub(super) etag: String,
    pub(super) size: Option<u64>,
}

pub(super) struct Client {
    http: reqwest::Client,
    runtime: Runtime,
    endpoint: Url,
    model: String,
    token: Option<String>,
    metadata_timeout: Duration,
    /// For each wait for data, not for a whole download.
    download_timeout: Duration,
}

/// A response body that is being received.
pub(super) struct Body<'a> {
    client: &'a Client,
    response: Response,
    /// The file offset of its first byte: 0 if the server ignored the requested range.
    pub(super) offset: u64,
}

impl Client {
    /// Reads the same environment variables as Python's `huggingface_hub`.
    pub(super) fn new(model: &str) -> Result<Self, HubError> {
        let address = read_variable("HF_ENDPOINT").unwrap_or(DEFAULT_ENDPOINT.into());
        let endpoint = Url::parse(&address).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let http = reqwest::Client::builder()
            .user_agent(concat!("posology/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none());
        Ok(Self {
            endpoint: endpoint
                .ok_or_else(|| HubError::Permanent(format!("HF_ENDPOINT is {address:?}; expected an HTTP URL")))?,
            http: http.build().map_err(|error| HubError::Permanent(describe_error(error)))?,
            runtime: tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .map_err(|error| HubError::Permanent(error.to_string()))?,
            model: model.into(),
            token: read_token(),
            metadata_timeout: read_timeout("HF_HUB_ETAG_TIMEOUT", DEFAULT_METADATA_TIMEOUT)?,
            download_timeout: read_timeout("HF_HUB_DOWNLOAD_TIMEOUT", DEFAULT_DOWNLOAD_TIMEOUT)?,
        })
    }

    pub(super) fn get_metadata(&self, revision: &str, file: &str) -> Result<FileMetadata, HubError> {
        let response = self.send_with_retries(Method::HEAD, &self.build_file_url(revision, file))?;
        let commit = get_header(&response, COMMIT_HEADER).filter(|commit| is_hex_digest(commit, 40));
        let etag = get_header(&response, "x-linked-etag").or(get_header(&response, ETAG.as_str()));
        // It becomes a file name.
        let etag = etag
            .map(|etag| etag.trim_start_matches("W/").trim_matches('"'))
            .filter(|etag| !etag.is_empty() && etag.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)));
        let own_size = get_header(&response, CONTENT_LENGTH.as_str()).filter(|_| response.status().is_success());
        let size = get_header(&response, "x-linked-size").or(own_size).and_then(|size| size.parse().ok());
        match commit.zip(etag) {
            Some((commit, etag)) => Ok(FileMetadata { commit: commit.into(), etag: etag.into(), size }),
            None => Err(HubError::Permanent(
                "the response lacks a valid X-Repo-Commit or ETag header; check HF_ENDPOINT and any proxy".into(),
            )),
        }
    }

    pub(super) fn list_files(&self, revision: &str) -> Result<Vec<String>, HubError> {
        #[derive(Deserialize)]
        struct TreeEntry {
            r#type: String,
            path: String,
        }
        let mut url =
            self.build_url(["api", "models"].into_iter().chain(self.model.split('/')).chain(["tree", revision]));
        url.set_query(Some("recursive=true"));
        let (mut files, mut next_url) = (Vec::new(), Some(url));
        while let Some(url) = next_url {
            let response = self.send_with_retries(Method::GET, &url)?;
            let links = get_header(&response, LINK.as_str()).unwrap_or_default();
            let next_link = links.split(',').find(|link| link.contains("rel=\"next\""));
            next_url = next_link.and_then(|link| url.join(link.split(['<', '>']).nth(1)?).ok());
            let entries: Vec<TreeEntry> =
                self.wait_for(self.download_timeout, async || response.json().await).map_err(HubError::Transient)?;
            files.extend(entries.into_iter().filter(|entry| entry.r#type == "file").map(|entry| entry.path));
        }
        Ok(files)
    }

    /// Requests the bytes of `file` from `offset` on.
    pub(super) fn start_download(&self, commit: &str, file: &str, offset: u64) -> Result<Body<'_>, HubError> {
        let url = self.build_file_url(commit, file);
        let mut response = self.send(Method::GET, &url, offset, self.download_timeout)?;
        if response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
            response = self.send(Method::GET, &url, 0, self.download_timeout)?;
        }
        let range = get_header(&response, CONTENT_RANGE.as_str()).unwrap_or_default();
        match response.status() {
            StatusCode::OK => Ok(Body { client: self, response, offset: 0 }),
            StatusCode::PARTIAL_CONTENT if range.starts_with(&format!("bytes {offset}-")) => {
                Ok(Body { client: self, response, offset })
            }
            _ => Err(classify_status(&response)),
        }
    }

    fn build_file_url(&self, revision: &str, file: &str) -> Url {
        self.build_url(self.model.split('/').chain(["resolve", revision]).chain(file.split('/')))
    }

    fn build_url<'a>(&self, segments: impl Iterator<Item = &'a str>) -> Url {
        let mut url = self.endpoint.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(segments);
        url
    }

    /// A network failure is not retried, so that a cached model starts quickly without a network.
    fn send_with_retries(&self, method: Method, url: &Url) -> Result<Response, HubError> {
        let mut attempt_count = 1;
        loop {
            let response = self.send(method.clone(), url, 0, self.metadata_timeout)?;
            if response.status().is_success() || response.status().is_redirection() {
                return Ok(response);
            }
            match classify_status(&response) {
                HubError::Transient(_) if attempt_count < MAX_ATTEMPTS => {
                    std::thread::sleep(RETRY_DELAY * attempt_count)
                }
                error => return Err(error),
            }
            attempt_count += 1;
        }
    }

    /// Follows redirects, and sends the token only to the endpoint's origin. A HEAD request stops at the hub's redirect
    /// to a storage server, whose own headers do not describe the file.
    fn send(&self, method: Method, url: &Url, offset: u64, timeout: Duration) -> Result<Response, HubError> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.http.request(method.clone(), url.clone()).header(ACCEPT_ENCODING, "identity");
            if let Some(token) = self.token.as_ref().filter(|_| url.origin() == self.endpoint.origin()) {
                request = request.bearer_auth(token);
            }
            if offset > 0 {
                request = request.header(RANGE, format!("bytes={offset}-"));
            }
            let response = self.wait_for(timeout, async || request.send().await).map_err(HubError::Unreachable)?;
            let location = get_header(&response, LOCATION.as_str()).filter(|_| response.status().is_redirection());
            let Some(target) = location.and_then(|location| url.join(location).ok()) else { return Ok(response) };
            let describes_file =
                ["x-linked-etag", COMMIT_HEADER].iter().all(|name| response.headers().contains_key(*name));
            if method == Method::HEAD && describes_file {
                return Ok(response);
            }
            url = target;
        }
        Err(HubError::Permanent(format!("the hub redirected more than {MAX_REDIRECTS} times")))
    }

    fn wait_for<T>(&self, timeout: Duration, operation: impl AsyncFnOnce() -> reqwest::Result<T>) -> Result<T, String> {
        match self.runtime.block_on(async { tokio::time::timeout(timeout, operation()).await }) {
            Ok(result) => result.map_err(describe_error),
            Err(_) => Err(format!("timed out after {} s without a response", timeout.as_secs_f64())),
        }
    }
}

impl Body<'_> {
    /// The file offset after its last byte, if the server declared its length.
    pub(super) fn get_declared_end(&self) -> Option<u64> {
        Some(self.offset.saturating_add(self.response.content_length()?))
    }

    /// `None` at the end.
    pub(super) fn read_chunk(&mut self) -> Result<Option<impl AsRef<[u8]> + use<>>, HubError> {
        let chunk = self.client.wait_for(self.client.download_timeout, async || self.response.chunk().await);
        chunk.map_err(|reason| HubError::Transient(format!("the transfer was interrupted ({reason})")))
    }
}

fn get_header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn classify_status(response: &Response) -> HubError {
    let (status, message) = (response.status(), format!("the hub responded with HTTP {}", response.status()));
    match (status.as_u16(), get_header(response, "x-error-code")) {
        (_, Some("RevisionNotFound")) => HubError::RevisionNotFound,
        (401 | 403, _) | (_, Some("RepoNotFound")) => HubError::Denied,
        (404, _) => HubError::FileNotFound,
        (408 | 429 | 500.., _) => HubError::Transient(message),
        _ => HubError::Permanent(message),
    }
}

/// The root cause. The outer error has only the URL, which can hold a signature.
fn describe_error(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source()).last().unwrap_or(&error).to_string()
}

pub(super) fn read_variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub(super) fn is_variable_true(name: &str) -> bool {
    read_variable(name).is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
}

fn read_timeout(name: &str, default: Duration) -> Result<Duration, HubError> {
    let Some(text) = read_variable(name) else { return Ok(default) };
    let timeout = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    timeout
        .filter(|timeout| !timeout.is_zero())
        .ok_or_else(|| HubError::Permanent(format!("{name} is {text:?}; expected a positive number of seconds")))
}

fn read_token() -> Option<String> {
    if is_variable_true("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let token_path = read_variable("HF_TOKEN_PATH").map_or_else(|| find_hub_home().join("token"), PathBuf::from);
    let token = read_variable("HF_TOKEN").or_else(|| fs::read_to_string(token_path).ok())?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}
