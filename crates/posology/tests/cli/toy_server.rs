//! `serve` on the toy model, and the raw-socket clients that tests of its limits need.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::ops::Deref;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Server, eventually};
use crate::toy::Toy;

pub const CHAT: &str = "/v1/chat/completions";
pub const COMPLETIONS: &str = "/v1/completions";

pub struct ToyServer {
    server: Server,
    pub toy: Toy,
}

impl Deref for ToyServer {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl ToyServer {
    /// `prelude` is shell code that runs first, such as a `ulimit`.
    pub fn start(prelude: &str, flags: &str) -> Self {
        Self::start_in(Toy::new(), prelude, flags)
    }

    pub fn start_with_template(template: &str) -> Self {
        let toy = Toy::new();
        std::fs::write(toy.path("toy/chat_template.jinja"), template).unwrap();
        Self::start_in(toy, "", "")
    }

    fn start_in(toy: Toy, prelude: &str, flags: &str) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut command = toy.command(prelude, &format!("serve --port 0 --threads 1 {flags}"));
        command.env_remove("POSOLOGY_API_KEY").stdout(Stdio::piped()).stderr(log.reopen().unwrap());
        let mut process = command.spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let url = url.unwrap_or_else(|| panic!("{}", std::fs::read_to_string(&log).unwrap())).unwrap();
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(Duration::from_secs(240))).build().into();
        Self { server: Server { process, url, agent, log }, toy }
    }

    /// Opens a connection, and sends `text` on it.
    pub fn connect(&self, text: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.url["http://".len()..]).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        socket.write_all(text.as_bytes()).unwrap();
        socket
    }

    /// Sends a request, and leaves its response unread.
    pub fn send_request(&self, path: &str, body: &Value) -> TcpStream {
        let body = body.to_string();
        self.connect(&format!(
            "POST {path} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        ))
    }

    pub fn get_metric(&self, name: &str) -> usize {
        let (metrics, prefix) = (self.get_text("/metrics"), format!("posology_{name} "));
        metrics.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse().unwrap()
    }

    pub fn wait_until_memory_is_released(&self) {
        eventually("no reservation is left", || self.get_metric("request_memory_bytes") == 0);
    }

    /// The process's peak resident memory.
    #[cfg(target_os = "linux")]
    pub fn get_peak_mebibytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<usize>().unwrap() >> 10
    }

    /// Stores vectors named `v0`, `v1` and so on, and returns a probe of each at all layers.
    pub fn create_probes(&self, count: usize) -> Vec<String> {
        let create_probe = |index| {
            let pairs = json!([{"positive": format!("good {index}"), "negative": "bad"}]);
            let (status, response) =
                self.post("/v1/vectors/extract", &json!({"name": format!("v{index}"), "pairs": pairs}));
            assert_eq!(status, 200, "{response}");
            format!("v{index}@all")
        };
        (0..count).map(create_probe).collect()
    }
}

pub fn read_to_end(mut socket: TcpStream) -> String {
    let mut text = String::new();
    socket.read_to_string(&mut text).unwrap();
    text
}
