//! Real exchanges, which lie outside the checkout.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use sluice_dialects::{Destination, Header, Operation, Reader, Request, Seal, classify, limit_reports};
use sluice_governor::{Api, Cause, Kind, Span, Usage};

use crate::support::*;

#[derive(Deserialize)]
struct Exchange {
    provider: Kind,
    path: String,
    request_body: String,
    status: u16,
    response_headers: BTreeMap<String, String>,
    response_body: String,
    usage: Option<BTreeMap<String, Option<u64>>>,
    hidden_input: bool,
    features: Vec<String>,
}

fn exchanges() -> impl Iterator<Item = (usize, &'static Exchange)> {
    static ALL: LazyLock<Vec<Exchange>> = LazyLock::new(|| {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/exchanges/exchanges.jsonl");
        let text = std::fs::read_to_string(path).unwrap_or_else(|error| {
            assert!(std::env::var_os("CI").is_none(), "{path}: {error}");
            eprintln!("skipped: there are no recordings at {path}");
            String::new()
        });
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    });
    ALL.iter().enumerate()
}

impl Exchange {
    fn api(&self) -> Api {
        call(&self.path).api
    }

    fn headers(&self) -> Vec<Header<'_>> {
        self.response_headers.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect()
    }

    fn has(&self, feature: &str) -> bool {
        self.features.iter().any(|name| name == feature)
    }

    /// The recorded figures in Sluice's convention.
    fn usage(&self) -> Option<Usage> {
        let recorded = self.usage.as_ref()?;
        let [input, output, cache_read, cache_write, reasoning, total] =
            ["input", "output", "cached", "cache_write", "reasoning", "total"]
                .map(|name| recorded.get(name).copied().flatten().unwrap_or(0));
        let (input, output) = match (self.api(), self.provider) {
            (Api::Messages, _) => (input + cache_read + cache_write, output),
            (Api::GenerateContent, _) => (input, output + reasoning),
            (Api::Chat, Kind::Gemini) => (input, total - input),
            _ => (input, output),
        };
        Some(Usage { input, cache_read, cache_write, output })
    }

    fn read(&self, hide_usage: bool, seal: Option<Seal>, size: impl FnMut() -> usize) -> (Reader, Vec<u8>) {
        let mut reader = Reader::new(self.api(), self.provider, hide_usage, seal);
        let received = feed(&mut reader, self.response_body.as_bytes(), size);
        (reader, received)
    }
}

fn successes() -> impl Iterator<Item = (usize, &'static Exchange)> {
    exchanges().filter(|(_, exchange)| exchange.status == 200)
}

#[test]
fn usage_is_as_recorded_however_the_body_is_cut() {
    let mut random = fastrand::Rng::with_seed(1);
    for (row, exchange) in successes() {
        for longest in [1, 7, 100, 700, 5000, usize::MAX] {
            let (reader, received) = exchange.read(false, None, || random.usize(1..=longest));
            assert_eq!(reader.usage().map(|reported| reported.usage), exchange.usage(), "row {row}, {longest}");
            assert!(reader.usage().is_none_or(|reported| reported.is_final), "row {row}");
            assert_eq!(reader.failure(&[], NOW).is_some(), exchange.has("stream_error"), "row {row}, {longest}");
            assert!(received == exchange.response_body.as_bytes(), "row {row}");
        }
    }
}

#[test]
fn only_the_usage_chunk_is_hidden() {
    let mut random = fastrand::Rng::with_seed(2);
    for (row, exchange) in successes().filter(|(_, exchange)| matches!(exchange.api(), Api::Chat | Api::Completions)) {
        let is_usage_chunk = |event: &&str| {
            let data = event.strip_prefix("data: ").filter(|data| data.starts_with('{')).map(json);
            data.is_some_and(|data| data["usage"].is_object() && data["choices"][0].is_null())
        };
        let expected: String = exchange.response_body.split_inclusive("\n\n").filter(|e| !is_usage_chunk(e)).collect();
        for longest in [1, 50, 900, usize::MAX] {
            let (reader, received) = exchange.read(true, None, || random.usize(1..=longest));
            assert!(received == expected.as_bytes(), "row {row}, {longest}");
            assert_eq!(reader.usage().map(|reported| reported.usage), exchange.usage(), "row {row}");
        }
    }
}

#[test]
fn sealed_replies_come_back_as_the_provider_wrote_them() {
    let seal = Seal::new(b"secret", 7, "tenant");
    let last_response = |body: &[u8]| match str::from_utf8(body).unwrap().rsplit_once("data: {") {
        Some((_, event)) => json(format!("{{{}", event.lines().next().unwrap()))["response"].take(),
        None => json(body),
    };
    let generates = |path| call(path).api == Api::Responses && call(path).operation == Operation::Generate;
    for (row, exchange) in successes().filter(|(_, exchange)| generates(&exchange.path)) {
        let (reader, received) = exchange.read(false, Some(seal.clone()), || usize::MAX);
        assert_eq!(reader.usage().map(|reported| reported.usage), exchange.usage(), "row {row}");
        for size in [1, 333] {
            assert!(exchange.read(false, Some(seal.clone()), || size).1 == received, "row {row}, {size}");
        }
        let [sealed, original] = [&received, exchange.response_body.as_bytes()].map(last_response).map(|response| {
            assert!(response["id"].as_str().unwrap().len() <= 64, "row {row}");
            serde_json::json!({"model": "m", "previous_response_id": response["id"], "input": response["output"]})
        });
        let verified = scan(RESPONSES, &sealed).unwrap().state.iter().filter(|state| seal.verifies(state)).count();
        assert_eq!(verified, 1 + original.to_string().matches(r#""encrypted_content":""#).count(), "row {row}");
        assert_eq!(json(edit(RESPONSES, &sealed.to_string(), to(Kind::OpenAi, "m"))), original, "row {row}");
    }
}

#[test]
fn every_error_is_classified() {
    // Model-labelled: a phrase of each recorded error, its cause and its wait in milliseconds.
    let labels = [
        ("model_not_found", Cause::ModelGone, None),
        ("DeploymentNotFound", Cause::ModelGone, None),
        ("Incorrect API key", Cause::BadKey, None),
        ("invalid x-api-key", Cause::BadKey, None),
        ("invalid subscription key", Cause::BadKey, None),
        ("Invalid API Key", Cause::BadKey, None),
        ("Authentication Fails", Cause::BadKey, None),
        ("prompt is too long", Cause::TooLarge, None),
        ("maximum context length", Cause::TooLarge, None),
        ("does not support effort", Cause::BadRequest, None),
        ("tool_use_failed", Cause::BadRequest, None),
        ("No tool output found", Cause::BadRequest, None),
        ("Token limit reached", Cause::BadRequest, None),
        ("PerModelPerMinute", Cause::MinuteLimit, Some(48_940)),
        ("RateLimitReached", Cause::MinuteLimit, Some(1000)),
        ("rate-limited upstream", Cause::Overloaded, None),
    ];
    for (row, exchange) in exchanges().filter(|(_, exchange)| exchange.status != 200 || exchange.has("stream_error")) {
        let (headers, body) = (exchange.headers(), &exchange.response_body);
        let failure = match exchange.status {
            200 => exchange.read(false, None, || 64).0.failure(&headers, NOW).unwrap(),
            status => classify(exchange.provider, status, &headers, body.as_bytes(), NOW),
        };
        let label = labels.iter().find(|label| body.contains(label.0));
        assert_eq!(Some((failure.cause, failure.wait)), label.map(|label| (label.1, label.2.map(Span))), "row {row}");
    }
}

#[test]
fn each_request_limit_header_gives_a_report() {
    for (row, exchange) in exchanges() {
        let reports = limit_reports(exchange.provider, &exchange.headers());
        let is_limit = |name: &str| name.starts_with("x-ratelimit-limit-req") || name.ends_with("requests-limit");
        for (_, value) in exchange.response_headers.iter().filter(|(name, value)| is_limit(name) && *value != "-1") {
            assert!(reports.iter().any(|report| report.limit == value.parse().ok()), "row {row}: {reports:?}");
        }
    }
}

#[test]
fn requests_are_read_and_edited_like_parsed_json() {
    for (row, exchange) in exchanges() {
        let outline = Request::scan(&call(&exchange.path), exchange.request_body.as_bytes()).unwrap().outline;
        let stream = json(&exchange.request_body)["stream"] == true || exchange.path.contains(":stream");
        assert_eq!(outline.stream, stream, "row {row}");
        assert!(outline.edits(to(exchange.provider, &outline.model)).splices.len() <= 1, "row {row}");
        let changes = Destination { ask_stream_usage: true, max_output: Some(5), ..to(Kind::Groq, "other") };
        let edited = scan(&exchange.path, json(edit(&exchange.path, &exchange.request_body, changes))).unwrap();
        assert!(edited.call.model.is_some() || edited.model == "other", "row {row}");
        let generates = edited.call.api.generates() && edited.call.operation == Operation::Generate;
        assert_eq!(edited.output_cap.is_some_and(|cap| cap <= 5), generates, "row {row}");
        assert!(!edited.edits(changes).hide_usage, "row {row}");
    }
}

/// The rules were fitted to the even rows.
#[test]
fn estimates_meet_their_targets() {
    let mut tallies = BTreeMap::<(&str, u64), [[u64; 2]; 2]>::new();
    for (row, exchange) in successes() {
        let unseen = exchange.hidden_input || ["audio", "video", "document"].iter().any(|name| exchange.has(name));
        let Some(usage) = exchange.usage().filter(|_| !unseen) else { continue };
        let estimate = estimate(&exchange.path, exchange.provider, &exchange.request_body);
        assert!(estimate.certain_tokens <= usage.input, "row {row}: {estimate:?} of {}", usage.input);
        let group = match exchange.provider {
            Kind::OpenAi | Kind::Azure => ("OpenAI and Azure", 90),
            Kind::Anthropic => ("Anthropic", 80),
            Kind::Gemini => ("Gemini", 80),
            _ => ("others", 0),
        };
        let close = estimate.input_tokens.abs_diff(usage.input) <= (usage.input / 10).max(8);
        let [hits, rows] = &mut tallies.entry(group).or_default()[row % 2];
        (*hits, *rows) = (*hits + u64::from(close), *rows + 1);
    }
    for ((name, _), [even, odd]) in &tallies {
        println!("{name}: {} of {} even rows, {} of {} odd rows", even[0], even[1], odd[0], odd[1]);
    }
    for ((name, target), [even, odd]) in tallies {
        assert!(100 * (even[0] + odd[0]) >= target * (even[1] + odd[1]), "{name} is below {target}%");
    }
}

#[test]
fn output_is_guessed_from_a_stream_without_usage() {
    let mut ratios = Vec::new();
    for (_, exchange) in successes().filter(|(_, exchange)| exchange.has("stream")) {
        let recorded = |name| exchange.usage.as_ref().and_then(|usage| *usage.get(name)?).unwrap_or(0);
        if exchange.api() == Api::GenerateContent || recorded("output") < 30 || recorded("reasoning") > 0 {
            continue;
        }
        let body = &exchange.response_body;
        let cut = body[..body.rfind("\"usage\"").unwrap()].rfind("\n\n").unwrap();
        let mut reader = Reader::new(exchange.api(), exchange.provider, false, None);
        reader.feed(&body.as_bytes()[..cut], false);
        ratios.push(reader.output_seen() as f64 / recorded("output") as f64);
    }
    ratios.sort_by(f64::total_cmp);
    if let Some(median) = ratios.get(ratios.len() / 2) {
        let (count, low, high) = (ratios.len(), ratios[0], ratios[ratios.len() - 1]);
        println!("guessed ÷ reported output of {count} streams: median {median:.2}, from {low:.2} to {high:.2}");
        assert!((0.7..1.4).contains(median));
    }
}
