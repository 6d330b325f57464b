//! Seeded random input, made of the words that the parsers look for.

use fastrand::Rng;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use sluice_dialects::*;
use sluice_governor::{Api, Kind, Time};
use sluice_tokens::Counter;

use crate::support::*;

const ROUNDS: usize = 4000;
const PATHS: [&str; 5] = [CHAT, RESPONSES, MESSAGES, GEMINI, "/completions"];
const APIS: [Api; 4] = [Api::Chat, Api::Responses, Api::Messages, Api::GenerateContent];
const KINDS: [Kind; 5] = [Kind::OpenAi, Kind::Azure, Kind::Anthropic, Kind::Gemini, Kind::OpenRouter];
const REQUEST_KEYS: &str = "messages content contents parts input text role type tools name parameters properties enum \
    image_url url source data inlineData mimeType file prompt system cache_control defer_loading é";
const REPLY_KEYS: &str = "usage usageMetadata prompt_tokens output_tokens promptTokenCount total_tokens choices error \
    response message type id item output encrypted_content code details violations quotaId retryDelay";
const WORDS: &str = "user|error|base64|image/png|audio/wav|data:image/png;base64,iVBORw0KGgoAAAANSUhEUv//////////AAAA|\
    UklGRv//|resp_00|é\"\\\n\u{1}😀|}{|1e999|Limit 99999999999999999999 (TPM) try again in 9999999999999999999h|\
    2026-13-40T00:00:00Z|0|..|%ff|18446744073709551615";

fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

fn word(random: &mut Rng) -> String {
    let words: Vec<&str> = WORDS.split('|').collect();
    pick(random, &words).repeat(pick(random, &[1, 1, 1, 1, 40]))
}

fn object(random: &mut Rng, keys: &str, depth: u32) -> Value {
    let names: Vec<&str> = keys.split_whitespace().collect();
    (0..random.usize(..5)).map(|_| (pick(random, &names), value(random, keys, depth))).collect()
}

fn value(random: &mut Rng, keys: &str, depth: u32) -> Value {
    match random.u32(..if depth == 0 { 3 } else { 7 }) {
        0 => json!([null, true, -1.5e-7, 0, 42, u64::MAX])[random.usize(..6)].take(),
        1 | 2 => word(random).into(),
        3 => (0..random.usize(..3)).map(|_| value(random, keys, depth - 1)).collect(),
        _ => object(random, keys, depth - 1),
    }
}

fn damage(random: &mut Rng, text: String) -> Vec<u8> {
    let mut bytes = text.into_bytes();
    for _ in 0..random.usize(..3) {
        let at = random.usize(..=bytes.len());
        let end = bytes.len().min(at + random.usize(..2));
        let byte = pick(random, b"\"\\{}[],:u0-+.eE \n\r\t\x1f\x7f\xc3");
        bytes.splice(at..end, random.bool().then_some(byte));
    }
    bytes
}

#[test]
fn the_scan_accepts_exactly_valid_json() {
    let (mut random, mut counter, mut valid) = (Rng::with_seed(1), Counter::default(), 0);
    for _ in 0..ROUNDS {
        let members = object(&mut random, REQUEST_KEYS, 5).to_string();
        let body = damage(&mut random, members);
        let is_json = str::from_utf8(&body).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
        let mut call = call(pick(&mut random, &PATHS));
        call.model = Some("m".into());
        let scanned = Request::scan(&call, &body);
        assert_eq!(scanned.is_ok(), is_json && body.trim_ascii()[0] == b'{', "{}", String::from_utf8_lossy(&body));
        if let Ok(mut request) = scanned {
            let estimate = request.estimate(Family::of(pick(&mut random, &KINDS), &word(&mut random)), &mut counter);
            assert!(estimate.certain_tokens.max(estimate.cacheable_tokens) <= estimate.input_tokens);
            valid += 1;
        }
    }
    assert!((ROUNDS / 4..ROUNDS * 9 / 10).contains(&valid));
}

#[test]
fn edits_equal_the_same_change_to_parsed_json() {
    let mut random = Rng::with_seed(2);
    for _ in 0..ROUNDS {
        let mut body = object(&mut random, REQUEST_KEYS, 2);
        for (key, values) in [
            ("stream", json!([true, false, null])),
            ("stream_options", json!([null, {}, {"a": 1}, {"include_usage": false}, {"include_usage": true}])),
            ("max_tokens", json!([null, 5, 500])),
        ] {
            if let Some(value) = values.get(random.usize(..6)) {
                body[key] = value.clone();
            }
        }
        body["model"] = "m".into();
        let text = if random.bool() { format!("{body}") } else { format!(" {body:#}") };
        let (model, most) = (word(&mut random), random.bool().then_some(50));
        let destination = Destination { kind: Kind::Ollama, model: &model, ask_stream_usage: true, max_output: most };

        body["model"] = model.clone().into();
        if body["stream"] == true {
            body["stream_options"]["include_usage"] = true.into();
        }
        if let Some(most) = most {
            body["max_tokens"] = body["max_tokens"].as_u64().unwrap_or(most).min(most).into();
        }
        assert_eq!(json(edit(CHAT, &text, destination)), body, "{text}");
    }
}

#[test]
fn cutting_a_reply_never_changes_the_result() {
    let mut random = Rng::with_seed(3);
    for _ in 0..ROUNDS {
        let api = pick(&mut random, &APIS);
        let figures = match api {
            Api::Chat => json!({"usage": {"prompt_tokens": random.u8(..)}}),
            Api::Responses => json!({"response": {"id": word(&mut random), "usage": {"output_tokens": random.u8(..)}}}),
            Api::Messages => json!({"usage": {"output_tokens": random.u8(..)}}),
            _ => json!({"usageMetadata": {"promptTokenCount": random.u8(..)}}),
        };
        let noise = object(&mut random, "choices error type item encrypted_content message code text", 3);
        let end = pick(&mut random, &["\n\n", "\r\n\r\n", "\n\n\n"]);
        let body: String = (0..5).map(|_| format!("data: {}{end}", pick(&mut random, &[&figures, &noise]))).collect();
        let [whole, cut] = [usize::MAX, random.usize(1..200)].map(|size| {
            let mut reader = Reader::new(api, Kind::OpenAi, true, Some(Seal::new(b"s", 1, "t")));
            let received = String::from_utf8(feed(&mut reader, body.as_bytes(), || size)).unwrap();
            (received, reader.usage(), reader.failure(&[], NOW), reader.output_seen())
        });
        assert_eq!(whole, cut, "{body}");
    }
}

#[test]
fn damaged_replies_pass_unchanged_and_nothing_panics() {
    let mut random = Rng::with_seed(4);
    for _ in 0..ROUNDS {
        let (kind, api) = (pick(&mut random, &KINDS), pick(&mut random, &APIS));
        let text = format!("{}{}\n\n", pick(&mut random, &["", "data: "]), object(&mut random, REPLY_KEYS, 4));
        let body = damage(&mut random, text);
        let now = pick(&mut random, &[NOW, Time(0), Time::NEVER]);
        let names = ["retry-after", "x-ratelimit-reset", "x-ratelimit-reset-tokens", "x-ratelimit-remaining-tokens"];
        let values = names.map(|_| word(&mut random));
        let headers: Vec<Header> = names.iter().zip(&values).map(|(n, v)| (n.as_bytes(), v.as_bytes())).collect();

        let mut reader = Reader::new(api, kind, false, None);
        assert_eq!(feed(&mut reader, &body, || random.usize(1..60)), body);
        let _ = (reader.usage(), reader.output_seen(), reader.failure(&headers, now));
        feed(&mut Reader::new(api, kind, true, Some(Seal::new(b"", 0, ""))), &body, || random.usize(1..60));
        classify(kind, pick(&mut random, &[400, 403, 429, 500]), &headers, &body, now);
        limit_reports(kind, &headers);
        let _ = Route::of("POST", &format!("/models/{}:countTokens?api-version={}", values[0], values[1]));
    }
}
