//! A client of another OpenAI-compatible server, for a judge.

use std::error::Error;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use posology_lab::ApiAnswer;
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, StatusCode, Url, redirect};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_BACKOFF_DELAY: Duration = Duration::from_secs(60);
/// How often a message is sent to a server that is unreachable or answers 5xx.
const MAX_FAILED_ATTEMPTS: u32 = 6;
/// The most that one message waits in total. Rate limits reset by the minute, and all of a run's threads share them.
const MAX_TOTAL_DELAY: Duration = Duration::from_secs(15 * 60);
const TIMEOUT: Duration = Duration::from_secs(600);

pub struct ChatClient {
    runtime: Runtime,
    client: Client,
    url: Url,
    model: Option<String>,
    api_key: Option<String>,
    /// Set once the server has accepted a message without `temperature` that it rejected with it.
    omits_temperature: AtomicBool,
    rate_limit_warning: Once,
}

impl ChatClient {
    /// `url` is the server, its `/v1`, or its chat endpoint.
    pub fn new(url: &str, model: Option<String>, api_key: Option<String>) -> Result<Self, String> {
        let mut url = Url::parse(url)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or("it is not an http or https URL")?;
        let base = url.path().trim_end_matches('/').trim_end_matches("/chat/completions");
        url.set_path(&format!("{}/chat/completions", if base.is_empty() { "/v1" } else { base }));
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
        // Replies go only to the address that the user gave.
        let client = Client::builder()
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT)
            .build()
            .map_err(|error| error.to_string())?;
        Ok(Self {
            runtime,
            client,
            url,
            model,
            api_key,
            omits_temperature: false.into(),
            rate_limit_warning: Once::new(),
        })
    }

    /// The model and its server, without any secret that the URL holds.
    pub fn name(&self) -> String {
        format!("{} at {}", self.model.as_deref().unwrap_or("the model"), self.url.origin().ascii_serialization())
    }

    /// The model and the full URL, which may hold a secret.
    pub fn get_endpoint(&self) -> String {
        json!([self.model, self.url.as_str()]).to_string()
    }

    /// Sends one user message, and retries with back-off while the server is rate-limited, failing or unreachable.
    /// `warn` is called once for each client, when it first waits for a rate limit.
    pub fn ask(&self, message: &str, warn: fn(&str)) -> Result<ApiAnswer, String> {
        let mut omits_temperature = self.omits_temperature.load(Ordering::Relaxed);
        let mut backoff = Backoff::default();
        loop {
            let mut body = json!({"model": self.model.as_deref().unwrap_or("default"), "messages": [{"role": "user", "content": message}]});
            if !omits_temperature {
                body["temperature"] = 0.into();
            }
            let delay = match self.runtime.block_on(self.send(&body)) {
                Ok(answer) => {
                    let is_accepted = matches!(answer, ApiAnswer::Text(_));
                    self.omits_temperature.fetch_or(omits_temperature && is_accepted, Ordering::Relaxed);
                    return Ok(answer);
                }
                // Reasoning models accept only their default temperature.
                Err(Failure::BadRequest(_)) if !omits_temperature => {
                    omits_temperature = true;
                    continue;
                }
                Err(Failure::BadRequest(problem) | Failure::Final(problem)) => return Err(problem),
                Err(Failure::Passing(problem, retry_after)) => backoff
                    .record_failure(retry_after)
                    .ok_or_else(|| format!("{problem}, {} times", backoff.attempt_count))?,
                Err(Failure::RateLimited(problem, retry_after)) => {
                    let minutes = MAX_TOTAL_DELAY.as_secs() / 60;
                    let delay = backoff.record_attempt(retry_after).ok_or_else(|| {
                        format!("{problem}, and the rate limit lasts over {minutes} minutes; run again later to resume")
                    })?;
                    self.rate_limit_warning.call_once(|| {
                        warn(&format!("the judge is rate-limited; each message is retried for up to {minutes} minutes"))
                    });
                    delay
                }
            };
            std::thread::sleep(delay);
        }
    }

    async fn send(&self, body: &Value) -> Result<ApiAnswer, Failure> {
        let request = self.client.post(self.url.clone()).json(body);
        let request = self.api_key.iter().fold(request, |request, key| request.bearer_auth(key));
        let lost = |error: reqwest::Error| {
            // The error itself says only that a request failed.
            let error = error.without_url();
            let cause = std::iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error);
            Failure::Passing(format!("it could not be reached ({cause})"), None)
        };
        let response = request.send().await.map_err(lost)?;
        let status = response.status();
        let wait = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| Duration::try_from_secs_f64(value.to_str().ok()?.parse().ok()?).ok());
        let reply: Value = serde_json::from_slice(&response.bytes().await.map_err(lost)?).unwrap_or_default();
        let problem = format!("it answered {status} {:.200}", reply["error"]["message"].as_str().unwrap_or_default())
            .trim_end()
            .into();
        match (status, reply["error"]["code"].as_str()) {
            _ if status.is_success() => {
                parse_completion(&reply).ok_or_else(|| Failure::Final("its answer is not a chat completion".into()))
            }
            (_, Some("content_filter" | "content_policy_violation" | "invalid_prompt")) => {
                Ok(ApiAnswer::Declined(problem))
            }
            (_, Some("insufficient_quota")) => Err(Failure::Final(problem)),
            (StatusCode::TOO_MANY_REQUESTS, _) => Err(Failure::RateLimited(problem, wait)),
            (StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY, _) => Err(Failure::BadRequest(problem)),
            _ if status.is_server_error() => Err(Failure::Passing(problem, wait)),
            _ => Err(Failure::Final(problem)),
        }
    }
}

/// `None` if `reply` is not a chat completion.
fn parse_completion(reply: &Value) -> Option<ApiAnswer> {
    let message = reply.pointer("/choices/0/message")?;
    let refusal = message["refusal"].as_str().filter(|refusal| !refusal.is_empty());
    Some(match (refusal, reply["choices"][0]["finish_reason"].as_str()) {
        (Some(refusal), _) => ApiAnswer::Declined(refusal.into()),
        (None, Some(reason @ ("content_filter" | "length"))) => ApiAnswer::Declined(format!("finish_reason: {reason}")),
        (None, _) => ApiAnswer::Text(message["content"].as_str().unwrap_or_default().into()),
    })
}

enum Failure {
    /// With the wait that the server asked for.
    Passing(String, Option<Duration>),
    /// A 429, with its `Retry-After`.
    RateLimited(String, Option<Duration>),
    BadRequest(String),
    Final(String),
}

/// The retry state of one message.
#[derive(Default)]
struct Backoff {
    attempt_count: u32,
    failure_count: u32,
    total_delay: Duration,
}

impl Backoff {
    /// The delay before the next attempt, or `None` if the total would exceed [`MAX_TOTAL_DELAY`].
    fn record_attempt(&mut self, retry_after: Option<Duration>) -> Option<Duration> {
        let exponential = FIRST_DELAY.saturating_mul(2u32.saturating_pow(self.attempt_count)).min(MAX_BACKOFF_DELAY);
        let delay = retry_after.unwrap_or(exponential).max(FIRST_DELAY);
        self.attempt_count += 1;
        self.total_delay = self.total_delay.saturating_add(delay);
        (self.total_delay <= MAX_TOTAL_DELAY).then_some(delay)
    }

    /// As [`Backoff::record_attempt`], and `None` after [`MAX_FAILED_ATTEMPTS`] failures.
    fn record_failure(&mut self, retry_after: Option<Duration>) -> Option<Duration> {
        self.failure_count += 1;
        self.record_attempt(retry_after).filter(|_| self.failure_count < MAX_FAILED_ATTEMPTS)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn backoff_outlasts_a_rate_limit_but_not_a_failing_server() {
        let mut backoff = Backoff::default();
        let total: Duration = std::iter::from_fn(|| backoff.record_attempt(None)).sum();
        // 0.5 s doubled up to 32 s is 63.5 s, and 13 further minutes fit.
        assert_eq!(total.as_secs_f64(), 63.5 + 13.0 * 60.0);
        let mut backoff = Backoff::default();
        assert_eq!(std::iter::from_fn(|| backoff.record_failure(None)).count(), 5);
        let [two_minutes, one_day] = [120, 86_400].map(|seconds| Some(Duration::from_secs(seconds)));
        assert_eq!(Backoff::default().record_attempt(two_minutes), two_minutes);
        assert_eq!(Backoff::default().record_attempt(one_day), None);
    }

    #[test]
    fn parse_completion_declines_refused_and_truncated_answers() {
        let parse = |choice| parse_completion(&json!({"choices": [choice]})).unwrap();
        assert_eq!(parse(json!({"message": {"content": "A", "refusal": null}})), ApiAnswer::Text("A".into()));
        assert_eq!(parse(json!({"message": {"content": null, "refusal": "No."}})), ApiAnswer::Declined("No.".into()));
        let truncated = parse(json!({"message": {"content": "<think>Reply A"}, "finish_reason": "length"}));
        assert_eq!(truncated, ApiAnswer::Declined("finish_reason: length".into()));
    }

    #[test]
    fn a_failed_exchange_names_its_cause() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = std::thread::spawn(move || {
            let mut socket = listener.accept().unwrap().0;
            socket.read_exact(&mut [0]).unwrap();
            socket.write_all(b"SSH-2.0\r\n\r\n").unwrap();
            socket
        });
        let direct = Client::builder().no_proxy().build().unwrap();
        let client = ChatClient { client: direct, ..ChatClient::new(&url, None, None).unwrap() };
        let Err(Failure::Passing(problem, _)) = client.runtime.block_on(client.send(&json!({}))) else {
            panic!("it was not worth another attempt")
        };
        assert!(problem.contains("invalid HTTP version"), "{problem}");
        server.join().unwrap();
    }
}
