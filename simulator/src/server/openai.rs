//! OpenAI's and Azure's chat, completions, embeddings, errors and limit headers.

use serde_json::{Value, json};

use super::request::{Api, list};
use super::state::now_ms;
use super::wire::{Error, Event, Reply, stated_wait_ms};
use crate::account::{Account, Limit};

pub const EMBEDDING: [f32; 3] = [0.5, -0.25, 1.0];
/// [`EMBEDDING`] as little-endian floats.
const EMBEDDING_BASE64: &str = "AAAAPwAAgL4AAIA/";

fn envelope(reply: &Reply, choices: Value) -> Value {
    let (prefix, object) = match (reply.request.api, reply.request.streamed) {
        (Api::Chat, false) => ("chatcmpl", "chat.completion"),
        (Api::Chat, true) => ("chatcmpl", "chat.completion.chunk"),
        _ => ("cmpl", "text_completion"),
    };
    let id = format!("{prefix}-{}", reply.serial);
    let mut envelope = json!({"id": id, "object": object, "created": now_ms() / 1_000, "model": reply.request.model});
    envelope["choices"] = choices;
    envelope
}

fn choices(reply: &Reply, text: &str, last: bool) -> Value {
    let finish_reason = last.then_some(if reply.cut_short { "length" } else { "stop" });
    let (key, content) = match (reply.request.api, reply.request.streamed) {
        (Api::Chat, false) => ("message", json!({"role": "assistant", "content": text})),
        (Api::Chat, true) if last => ("delta", json!({})),
        (Api::Chat, true) if text.is_empty() => ("delta", json!({"role": "assistant", "content": ""})),
        (Api::Chat, true) => ("delta", json!({"content": text})),
        _ => ("text", json!(text)),
    };
    json!([{"index": 0, key: content, "finish_reason": finish_reason}])
}

fn usage(reply: &Reply) -> Value {
    json!({
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
    })
}

pub fn completion(reply: &Reply) -> Value {
    reply.with_usage(envelope(reply, choices(reply, &reply.text(), true)), "usage", usage(reply))
}

pub fn events(reply: &Reply) -> Vec<Event> {
    let include_usage = reply.request.body["stream_options"]["include_usage"] == true && !reply.omit_usage;
    let chunk = |choices, usage, tokens| {
        let mut chunk = envelope(reply, choices);
        if include_usage {
            chunk["usage"] = usage;
        }
        Event::data(chunk, tokens)
    };
    let mut events = vec![chunk(choices(reply, "", false), Value::Null, 0)];
    events.extend(reply.pieces.iter().map(|(text, tokens)| chunk(choices(reply, text, false), Value::Null, *tokens)));
    events.push(chunk(choices(reply, "", true), Value::Null, 0));
    events.extend(include_usage.then(|| chunk(json!([]), usage(reply), 0)));
    events.push(Event::data("[DONE]", 0));
    events
}

pub fn embeddings(reply: &Reply) -> Value {
    let body = &reply.request.body;
    let inputs = if body["input"][0].is_number() { 1 } else { list(&body["input"]).len() };
    let vector = if body["encoding_format"] == "base64" { json!(EMBEDDING_BASE64) } else { json!(EMBEDDING) };
    let data: Value =
        (0..inputs).map(|index| json!({"object": "embedding", "index": index, "embedding": vector})).collect();
    let usage = json!({"prompt_tokens": reply.input_tokens, "total_tokens": reply.input_tokens});
    reply.with_usage(json!({"object": "list", "model": reply.request.model, "data": data}), "usage", usage)
}

pub fn error(error: &Error) -> Value {
    let (kind, code) = match error {
        Error::UnknownPath => ("invalid_request_error", "unknown_url"),
        Error::UnknownKey(_) => ("invalid_request_error", "invalid_api_key"),
        Error::Invalid { code, .. } => ("invalid_request_error", *code),
        Error::Refused(refusal) => match refusal.limit {
            Limit::Acceleration => ("rate_limit_error", "slow_down"),
            Limit::Rpm | Limit::Rpd | Limit::Concurrency => ("requests", "rate_limit_exceeded"),
            _ => ("tokens", "rate_limit_exceeded"),
        },
    };
    json!({"error": {"message": error.message(), "type": kind, "param": null, "code": code}})
}

pub fn azure_error(error: &Error) -> Value {
    let message = match error {
        Error::Refused(refusal) => match stated_wait_ms(refusal) {
            Some(wait) => {
                format!("Requests have exceeded the rate limit. Please retry after {} seconds.", wait.div_ceil(1_000))
            }
            None => "Requests have exceeded the rate limit.".into(),
        },
        _ => error.message(),
    };
    json!({"error": {"code": error.status().as_str(), "message": message}})
}

/// As at OpenAI, the same names carry the daily limit when there is none for the minute.
pub fn limit_headers(account: &mut Account, now_ms: u64, azure: bool) -> Vec<(String, String)> {
    let mut headers = Vec::new();
    for (name, limits) in [("requests", [Limit::Rpm, Limit::Rpd]), ("tokens", [Limit::Tpm, Limit::Tpd])] {
        let Some(gauge) = limits.into_iter().find_map(|limit| account.gauge(now_ms, limit)) else { continue };
        let reset = if azure { gauge.reset_ms.div_ceil(1_000).to_string() } else { duration(gauge.reset_ms) };
        headers.extend([
            (format!("x-ratelimit-limit-{name}"), gauge.limit.to_string()),
            (format!("x-ratelimit-remaining-{name}"), gauge.remaining.to_string()),
            (format!("x-ratelimit-reset-{name}"), reset),
        ]);
    }
    headers
}

/// A duration as Go prints it: `120ms`, `8.64s`, `6m0s`.
pub fn duration(ms: u64) -> String {
    let (hours, minutes, seconds) = (ms / 3_600_000, ms / 60_000 % 60, (ms % 60_000) as f64 / 1_000.0);
    match ms {
        1..1_000 => format!("{ms}ms"),
        0 | 1_000..60_000 => format!("{seconds}s"),
        60_000..3_600_000 => format!("{minutes}m{seconds}s"),
        _ => format!("{hours}h{minutes}m{seconds}s"),
    }
}
