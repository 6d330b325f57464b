//! Sends a [`Workload`] as OpenAI chat calls, to loopback only. The loop is open: a call leaves on time whatever
//! became of the earlier ones, and none is retried. Each call's `simulate` object sets the length of its reply.
//!
//! ```json
//! {"flows": {"batch": {"targets": [{"url": "http://127.0.0.1:8080/v1"}], "keys": ["sk-a", "sk-b"],
//!                      "workload": {"rate": 50, "mean_prompt_tokens": 300}, "duration_ms": 10000}}}
//! ```

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder, Response, Url};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::words;
use crate::workload::{Arrival, Workload};

const MAX_CALLS: usize = 10_000_000;
const MAX_RUN_MS: u64 = 6 * 3_600_000;
const MAX_MEAN_PROMPT_TOKENS: f64 = 1e6;
/// What the provider adds to the text of a single message.
const FRAMING_TOKENS: u64 = 7;
const SLOW_READ_PAUSE: Duration = Duration::from_millis(100);

/// Flows by name, which all run at once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub flows: BTreeMap<String, Flow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Flow {
    pub targets: Vec<Target>,
    /// Bearer keys, used in turn.
    pub keys: Vec<String>,
    pub headers: BTreeMap<String, String>,
    /// `gpt-4o`.
    pub model: String,
    pub workload: Workload,
    /// More fields for each call's `simulate` object, such as `event_gap_ms`.
    pub simulate: Map<String, Value>,
    pub start_delay_ms: u64,
    /// How long calls are sent: 10,000. With the delay and the time-out, at most six hours.
    pub duration_ms: u64,
    /// The flow ends early after this many calls: a million, and at most ten million.
    pub max_calls: usize,
    /// A call that takes longer is a transport error: 60,000.
    pub timeout_ms: u64,
    /// The share of calls that hang up after the first piece of a 200's body.
    pub aborted_share: f64,
    /// The share of calls that pause 100 ms before each read.
    pub slow_share: f64,
    /// Flows with the same seed and workload send the same calls at the same times.
    pub seed: u64,
}

impl Default for Flow {
    fn default() -> Self {
        Self {
            targets: Vec::new(),
            keys: Vec::new(),
            headers: BTreeMap::new(),
            model: "gpt-4o".into(),
            workload: Workload::default(),
            simulate: Map::new(),
            start_delay_ms: 0,
            duration_ms: 10_000,
            max_calls: 1_000_000,
            timeout_ms: 60_000,
            aborted_share: 0.0,
            slow_share: 0.0,
            seed: 0,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Target {
    /// The base URL, to which `/chat/completions` is added.
    pub url: String,
    /// 1.
    pub weight: u32,
}

impl Target {
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), weight: 1 }
    }
}

impl Default for Target {
    fn default() -> Self {
        Self::new("")
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub flows: BTreeMap<String, FlowReport>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FlowReport {
    pub sent: u64,
    /// Every call that got response headers.
    pub by_status: BTreeMap<u16, u64>,
    /// By `x-sluice-decision`.
    pub by_decision: BTreeMap<String, u64>,
    /// By `x-sluice-target`.
    pub by_target: BTreeMap<String, u64>,
    /// 429s by their body's `error.gateway_decision`.
    pub by_gateway_decision: BTreeMap<String, u64>,
    /// Calls that failed or timed out, before the headers or after.
    pub transport_errors: u64,
    /// Calls that the driver left on purpose.
    pub aborted: u64,
    /// The usage reported by the 200s that were read to the end.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The same tokens, by the second of the run in which their call ended.
    pub tokens_by_second: Vec<u64>,
    /// From sending to the last byte, over those same calls.
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl FlowReport {
    pub fn with_status(&self, status: u16) -> u64 {
        self.by_status.get(&status).copied().unwrap_or(0)
    }

    pub fn tokens(&self) -> u64 {
        self.input_tokens + self.output_tokens
    }
}

/// Runs until every call has ended. Nothing is sent unless the whole plan is valid.
pub async fn run(plan: Plan) -> Result<Report> {
    // No proxy, redirect or resolver may lead away from loopback.
    let client = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let client = client.resolve("localhost", (Ipv4Addr::LOCALHOST, 0).into()).build()?;
    let mut checked = Vec::new();
    for (name, flow) in plan.flows {
        checked.push((flow.check().with_context(|| format!("flow {name}"))?, name, flow));
    }
    let start = Instant::now();
    let mut flows = JoinSet::new();
    for (headers, name, flow) in checked {
        let client = client.clone();
        flows.spawn(async move { (name, flow.send(&client, &headers, start).await) });
    }
    Ok(Report { flows: flows.join_all().await.into_iter().collect() })
}

impl Flow {
    /// Gives the extra headers, parsed.
    fn check(&self) -> Result<HeaderMap> {
        for Target { url, .. } in &self.targets {
            let parsed = Url::parse(url).with_context(|| format!("{url:?} is not a URL"))?;
            let host = parsed.host_str().unwrap_or_default().trim_matches(['[', ']']);
            let loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
            ensure!(loopback && parsed.scheme() == "http", "{url} is not an http:// address on loopback");
        }
        ensure!(self.targets.iter().any(|target| target.weight > 0), "a target with a weight above 0 is needed");
        ensure!(self.workload.rate > 0.0, "rate must be above 0");
        ensure!(self.workload.mean_prompt_tokens <= MAX_MEAN_PROMPT_TOKENS, "mean_prompt_tokens is above a million");
        ensure!(self.max_calls <= MAX_CALLS, "max_calls is above {MAX_CALLS}");
        let run_ms = self.start_delay_ms.saturating_add(self.duration_ms).saturating_add(self.timeout_ms);
        ensure!(run_ms <= MAX_RUN_MS, "the delay, duration and time-out add up to more than six hours");
        self.headers.iter().map(|(name, value)| Ok((name.parse()?, value.parse()?))).collect()
    }

    async fn send(&self, client: &Client, headers: &HeaderMap, start: Instant) -> FlowReport {
        let mut rng = fastrand::Rng::with_seed(!self.seed);
        let mut keys = self.keys.iter().cycle();
        let mut calls = JoinSet::new();
        let mut tally = Tally::default();
        let arrivals = self.workload.arrivals(self.seed).take_while(|arrival| arrival.at_ms < self.duration_ms);
        for arrival in arrivals.take(self.max_calls) {
            sleep_until(start + Duration::from_millis(self.start_delay_ms + arrival.at_ms)).await;
            let mut request = client.post(self.pick_url(&mut rng)).json(&self.body(arrival, &mut rng));
            if let Some(key) = keys.next() {
                request = request.bearer_auth(key);
            }
            let request = request.headers(headers.clone()).timeout(Duration::from_millis(self.timeout_ms));
            calls.spawn(call(request, rng.f64() < self.aborted_share, rng.f64() < self.slow_share));
            tally.report.sent += 1;
            while let Some(Ok(ended)) = calls.try_join_next() {
                tally.add(ended, start);
            }
        }
        calls.join_all().await.into_iter().for_each(|ended| tally.add(ended, start));
        tally.finish()
    }

    fn pick_url(&self, rng: &mut fastrand::Rng) -> String {
        let mut point = rng.u64(..self.targets.iter().map(|target| u64::from(target.weight)).sum::<u64>());
        let mut targets = self.targets.iter();
        let target = targets.find(|target| point.checked_sub(target.weight.into()).map(|rest| point = rest).is_none());
        format!("{}/chat/completions", target.map_or("", |target| target.url.trim_end_matches('/')))
    }

    fn body(&self, arrival: Arrival, rng: &mut fastrand::Rng) -> Value {
        let prompt = words::text(rng, arrival.prompt_tokens.saturating_sub(FRAMING_TOKENS).max(1));
        let mut simulate = self.simulate.clone();
        simulate.entry("output_tokens").or_insert(arrival.output_tokens.into());
        let mut body = json!({
            "model": self.model, "messages": [{"role": "user", "content": prompt}],
            "max_tokens": arrival.max_tokens, "simulate": simulate,
        });
        if arrival.streamed {
            body["stream"] = true.into();
            body["stream_options"] = json!({"include_usage": true});
        }
        body
    }
}

/// What became of one call.
struct Ended {
    head: Option<(u16, HeaderMap)>,
    /// The JSON body, or a stream's last event before `[DONE]`; `None` when the driver hung up.
    body: reqwest::Result<Option<Value>>,
    sent_at: Instant,
    ended_at: Instant,
}

async fn call(request: RequestBuilder, abort: bool, slow: bool) -> Ended {
    let sent_at = Instant::now();
    let (head, body) = match request.send().await {
        Ok(response) => {
            (Some((response.status().as_u16(), response.headers().clone())), read(response, abort, slow).await)
        }
        Err(error) => (None, Err(error)),
    };
    Ended { head, body, sent_at, ended_at: Instant::now() }
}

async fn read(mut response: Response, abort: bool, slow: bool) -> reqwest::Result<Option<Value>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if abort && response.status() == 200 {
            return Ok(None);
        }
        bytes.extend_from_slice(&chunk);
        if slow {
            sleep(SLOW_READ_PAUSE).await;
        }
    }
    let text = String::from_utf8_lossy(&bytes);
    let last_event = text.lines().rev().filter_map(|line| line.strip_prefix("data: ")).find(|data| *data != "[DONE]");
    Ok(Some(serde_json::from_str(last_event.unwrap_or(&text)).unwrap_or_default()))
}

#[derive(Default)]
struct Tally {
    report: FlowReport,
    latencies: Vec<Duration>,
}

impl Tally {
    fn add(&mut self, ended: Ended, start: Instant) {
        fn count(counts: &mut BTreeMap<String, u64>, name: Option<&str>) {
            if let Some(name) = name {
                *counts.entry(name.to_owned()).or_default() += 1;
            }
        }
        let report = &mut self.report;
        if let Some((status, headers)) = &ended.head {
            let header = |name: &str| headers.get(name)?.to_str().ok();
            *report.by_status.entry(*status).or_default() += 1;
            count(&mut report.by_decision, header("x-sluice-decision"));
            count(&mut report.by_target, header("x-sluice-target"));
        }
        match (ended.head, ended.body) {
            (_, Err(_)) => report.transport_errors += 1,
            (_, Ok(None)) => report.aborted += 1,
            (Some((429, _)), Ok(Some(body))) => {
                count(&mut report.by_gateway_decision, body["error"]["gateway_decision"].as_str());
            }
            (Some((200, _)), Ok(Some(body))) => {
                let [input, output] =
                    ["prompt_tokens", "completion_tokens"].map(|name| body["usage"][name].as_u64().unwrap_or(0));
                report.input_tokens += input;
                report.output_tokens += output;
                let second = (ended.ended_at - start).as_secs() as usize;
                report.tokens_by_second.resize(report.tokens_by_second.len().max(second + 1), 0);
                report.tokens_by_second[second] += input + output;
                self.latencies.push(ended.ended_at - ended.sent_at);
            }
            _ => {}
        }
    }

    fn finish(mut self) -> FlowReport {
        self.latencies.sort_unstable();
        let [p50_ms, p99_ms] = [50, 99].map(|percent| {
            let latency = self.latencies.get(self.latencies.len() * percent / 100);
            latency.map_or(0.0, |latency| latency.as_micros() as f64 / 1_000.0)
        });
        FlowReport { p50_ms, p99_ms, ..self.report }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_targets_pass_the_check() {
        let passes = |url| Flow { targets: vec![Target::new(url)], ..Flow::default() }.check().is_ok();
        assert!(["http://127.0.0.1:1/v1", "http://[::1]:1", "http://localhost:1"].into_iter().all(passes));
        assert!(
            !["http://192.0.2.1", "http://localhost.invalid", "http://127.0.0.1@host.invalid", ""]
                .into_iter()
                .any(passes)
        );
    }
}
