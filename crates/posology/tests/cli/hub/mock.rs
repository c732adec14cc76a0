//! A mock of the Hugging Face hub on loopback, with one repository and scripted faults.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use serde_json::json;

pub const WEIGHTS: &str = "model.safetensors";
pub const ERROR_PAGE: &[u8] = b"<html>Try again later</html>";

/// What happens to one GET request for the weights.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// An HTML page with this status.
    ErrorPage(u16),
    /// The connection closes after this many bytes of the body.
    Disconnect(usize),
    /// As `Disconnect`, with no Content-Length to reveal it.
    TruncateSilently(usize),
    /// The connection stays open, and silent after this many bytes of the body.
    Stall(usize),
    FlipByte,
    IgnoreRange,
}

#[derive(Clone, Debug)]
pub struct LoggedRequest {
    pub method: String,
    pub path: String,
    pub range_start: usize,
    pub authorization: Option<String>,
}

#[derive(Default)]
pub struct HubState {
    pub commit: String,
    /// Each file's contents and ETag.
    files: BTreeMap<String, (Vec<u8>, String)>,
    pub faults: VecDeque<Fault>,
    /// Every request gets this status, if it is set.
    pub outage_status: Option<u16>,
    /// Where requests for the weights are redirected to, as on the real hub.
    pub storage_address: Option<SocketAddr>,
    pub requests: Vec<LoggedRequest>,
}

pub struct MockHub {
    pub address: SocketAddr,
    state: Arc<Mutex<HubState>>,
}

impl MockHub {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(HubState { commit: "a".repeat(40), ..HubState::default() }));
        let hub = Self { address: listener.local_addr().unwrap(), state: Arc::clone(&state) };
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                thread::spawn(move || serve_request(socket, &state));
            }
        });
        hub
    }

    pub fn lock_state(&self) -> MutexGuard<'_, HubState> {
        self.state.lock().unwrap()
    }

    /// As on the hub, the ETag of weights is their SHA-256, and that of any other file is its Git object id.
    pub fn put_file(&self, name: &str, contents: &[u8]) {
        let etag = if is_weights(name) {
            compute_digest("sha256sum", contents)
        } else {
            compute_digest("sha1sum", &[format!("blob {}\0", contents.len()).as_bytes(), contents].concat())
        };
        self.lock_state().files.insert(name.into(), (contents.into(), etag));
    }

    pub fn get_etag(&self, name: &str) -> String {
        self.lock_state().files[name].1.clone()
    }

    /// The offset of each GET request for the weights since the last call.
    pub fn take_download_offsets(&self) -> Vec<usize> {
        let requests = std::mem::take(&mut self.lock_state().requests);
        let downloads = requests.iter().filter(|request| request.method == "GET" && is_weights(&request.path));
        downloads.map(|request| request.range_start).collect()
    }
}

fn is_weights(path: &str) -> bool {
    path.ends_with(WEIGHTS) || path.ends_with(".gguf")
}

fn compute_digest(program: &str, contents: &[u8]) -> String {
    let mut child = Command::new(program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(contents).unwrap();
    String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap().split(' ').next().unwrap().into()
}

fn read_request(socket: &TcpStream) -> Option<LoggedRequest> {
    let lines: Vec<_> =
        BufReader::new(socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let find_header = |prefix: &str| lines.iter().find_map(|line| line.strip_prefix(prefix));
    let mut words = lines.first()?.split(' ').map(String::from);
    Some(LoggedRequest {
        method: words.next()?,
        path: words.next()?,
        range_start: find_header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap()),
        authorization: find_header("authorization: ").map(String::from),
    })
}

fn serve_request(mut socket: TcpStream, state: &Mutex<HubState>) -> io::Result<()> {
    let Some(request) = read_request(&socket) else { return Ok(()) };
    let (fault, (status, mut headers, mut body)) = {
        let mut state = state.lock().unwrap();
        state.requests.push(request.clone());
        let is_download = request.method == "GET" && is_weights(&request.path);
        let fault = if is_download { state.faults.pop_front() } else { None };
        (fault, build_response(&state, &request, fault))
    };
    if !matches!(fault, Some(Fault::TruncateSilently(_))) {
        headers += &format!("Content-Length: {}\r\n", body.len());
    }
    match fault {
        _ if request.method == "HEAD" => body.clear(),
        Some(Fault::Disconnect(size) | Fault::TruncateSilently(size) | Fault::Stall(size)) => body.truncate(size),
        Some(Fault::FlipByte) => *body.last_mut().unwrap() ^= 1,
        _ => {}
    }
    write!(socket, "HTTP/1.1 {status} Mock\r\nConnection: close\r\n{headers}\r\n")?;
    socket.write_all(&body)?;
    if let Some(Fault::Stall(_)) = fault {
        socket.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}

/// The status, the headers and the body.
fn build_response(state: &HubState, request: &LoggedRequest, fault: Option<Fault>) -> (u16, String, Vec<u8>) {
    if let (Some(status), _) | (_, Some(Fault::ErrorPage(status))) = (state.outage_status, fault) {
        return (status, String::new(), ERROR_PAGE.into());
    }
    if request.path.starts_with("/api/models/some/toy/tree/") {
        // One file on each page.
        let page: usize = request.path.split_once("page=").map_or(0, |(_, page)| page.parse().unwrap());
        let link = format!("Link: </api/models/some/toy/tree/main?page={}>; rel=\"next\"\r\n", page + 1);
        let entries = json!([{"type": "file", "path": state.files.keys().nth(page)}]);
        return (200, if page + 1 < state.files.len() { link } else { String::new() }, entries.to_string().into());
    }
    let location = request.path.strip_prefix("/some/toy/resolve/").and_then(|rest| rest.split_once('/'));
    let Some((revision, name)) = location else { return (401, String::new(), Vec::new()) };
    if revision != "main" && revision != state.commit {
        return (404, "X-Error-Code: RevisionNotFound\r\n".into(), Vec::new());
    }
    let Some((contents, etag)) = state.files.get(name) else { return (404, String::new(), Vec::new()) };
    let (commit_header, size) = (format!("X-Repo-Commit: {}\r\n", state.commit), contents.len());
    if let Some(address) = state.storage_address.filter(|_| is_weights(name)) {
        let linked = format!("X-Linked-Etag: \"{etag}\"\r\nX-Linked-Size: {size}\r\n");
        return (302, format!("{commit_header}{linked}Location: http://{address}{}\r\n", request.path), Vec::new());
    }
    match (request.range_start, fault) {
        (0, _) | (_, Some(Fault::IgnoreRange)) => {
            (200, format!("{commit_header}ETag: \"{etag}\"\r\n"), contents.clone())
        }
        (start, _) => (206, format!("Content-Range: bytes {start}-{}/{size}\r\n", size - 1), contents[start..].into()),
    }
}
