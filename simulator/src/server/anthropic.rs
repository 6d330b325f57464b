//! Anthropic's messages, errors and limit headers.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::wire::{Error, Event, Reply};
use crate::account::{Account, Limit};

/// Here `input_tokens` leaves out cache reads.
fn usage(reply: &Reply, output_tokens: u64) -> Value {
    json!({
        "input_tokens": reply.input_tokens - reply.cached_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": reply.cached_tokens,
        "output_tokens": output_tokens,
    })
}

fn stop_reason(reply: &Reply) -> &'static str {
    if reply.cut_short { "max_tokens" } else { "end_turn" }
}

fn envelope(reply: &Reply, content: &[Value], stop_reason: Option<&str>, output_tokens: u64) -> Value {
    let message = json!({
        "id": format!("msg_{}", reply.serial), "type": "message", "role": "assistant", "model": reply.request.model,
        "content": content, "stop_reason": stop_reason, "stop_sequence": null,
    });
    reply.with_usage(message, "usage", usage(reply, output_tokens))
}

pub fn message(reply: &Reply) -> Value {
    envelope(reply, &[json!({"type": "text", "text": reply.text()})], Some(stop_reason(reply)), reply.output_tokens)
}

pub fn events(reply: &Reply) -> Vec<Event> {
    let opening = [
        json!({"type": "message_start", "message": envelope(reply, &[], None, reply.output_tokens.min(1))}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "ping"}),
    ];
    let deltas = reply.pieces.iter().map(|(text, tokens)| {
        let delta = json!({"type": "text_delta", "text": text});
        Event::typed(&json!({"type": "content_block_delta", "index": 0, "delta": delta}), *tokens)
    });
    let stop = json!({"type": "message_delta", "delta": {"stop_reason": stop_reason(reply), "stop_sequence": null}});
    let closing = [
        json!({"type": "content_block_stop", "index": 0}),
        reply.with_usage(stop, "usage", json!({"output_tokens": reply.output_tokens})),
        json!({"type": "message_stop"}),
    ];
    let plain = |data| Event::typed(data, 0);
    opening.iter().map(plain).chain(deltas).chain(closing.iter().map(plain)).collect()
}

pub fn input_tokens(reply: &Reply) -> Value {
    json!({"input_tokens": reply.input_tokens})
}

pub fn error(error: &Error) -> Value {
    let kind = match error {
        Error::UnknownPath => "not_found_error",
        Error::UnknownKey(_) => "authentication_error",
        Error::Invalid { .. } => "invalid_request_error",
        Error::Refused(_) => "rate_limit_error",
    };
    json!({"type": "error", "error": {"type": kind, "message": error.message()}, "request_id": "req_simulated"})
}

/// As at Anthropic, remaining tokens are rounded to the nearest thousand.
pub fn limit_headers(account: &mut Account, now_ms: u64) -> Vec<(String, String)> {
    let limits = [
        ("requests", Limit::Rpm, 1),
        ("tokens", Limit::Tpm, 1_000),
        ("input-tokens", Limit::InputTpm, 1_000),
        ("output-tokens", Limit::OutputTpm, 1_000),
    ];
    let mut headers = Vec::new();
    for (name, limit, step) in limits {
        let Some(gauge) = account.gauge(now_ms, limit) else { continue };
        let remaining = (gauge.remaining.saturating_add(step / 2) / step * step).min(gauge.limit);
        let reset = Timestamp::from_second((now_ms + gauge.reset_ms).div_ceil(1_000) as i64).unwrap_or(Timestamp::MAX);
        headers.extend([
            (format!("anthropic-ratelimit-{name}-limit"), gauge.limit.to_string()),
            (format!("anthropic-ratelimit-{name}-remaining"), remaining.to_string()),
            (format!("anthropic-ratelimit-{name}-reset"), reset.to_string()),
        ]);
    }
    headers
}
