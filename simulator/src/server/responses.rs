//! OpenAI's Responses API. Ids and encrypted items carry a checksum over the account's name, so nothing is stored.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::request::list;
use super::state::now_ms;
use super::wire::{Error, Event, Reply};

const STORED: &str = "resp_";
const ENCRYPTED: &str = "gAAAAA";

fn seal(prefix: &str, account: &str, serial: u64) -> String {
    let checksum = hex::encode(Sha256::digest(format!("{account} {serial}")));
    format!("{prefix}{serial:016x}{}", &checksum[..32])
}

fn is_sealed(value: &Value, prefix: &str, account: &str) -> bool {
    let serial = value.as_str().and_then(|text| u64::from_str_radix(text.strip_prefix(prefix)?.get(..16)?, 16).ok());
    serial.is_some_and(|serial| *value == seal(prefix, account, serial))
}

/// Refuses a request that refers to state which this account does not hold.
pub fn check_state(body: &Value, account: &str) -> Result<(), Error> {
    let previous = &body["previous_response_id"];
    if !previous.is_null() && !is_sealed(previous, STORED, account) {
        let message = format!("Previous response with id {previous} not found.");
        return Err(Error::Invalid { code: "previous_response_not_found", message });
    }
    let mut encrypted = list(&body["input"]).iter().map(|item| &item["encrypted_content"]);
    if encrypted.any(|content| !content.is_null() && !is_sealed(content, ENCRYPTED, account)) {
        let message = "The encrypted content could not be verified.".into();
        return Err(Error::Invalid { code: "invalid_encrypted_content", message });
    }
    Ok(())
}

fn id(reply: &Reply) -> String {
    // An id that was not stored looks the same, but belongs to no account.
    let owner = if reply.request.body["store"] == false { "" } else { reply.account };
    seal(STORED, owner, reply.serial)
}

fn usage(reply: &Reply) -> Value {
    json!({
        "input_tokens": reply.input_tokens,
        "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": reply.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": reply.input_tokens + reply.output_tokens,
    })
}

fn reasoning(reply: &Reply) -> Option<Value> {
    list(&reply.request.body["include"]).contains(&json!("reasoning.encrypted_content")).then(|| {
        let content = seal(ENCRYPTED, reply.account, reply.serial);
        json!({"type": "reasoning", "id": format!("rs_{}", reply.serial), "summary": [], "encrypted_content": content})
    })
}

fn part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": []})
}

fn message(reply: &Reply, status: &str, content: &[Value]) -> Value {
    let id = format!("msg_{}", reply.serial);
    json!({"type": "message", "id": id, "status": status, "role": "assistant", "content": content})
}

fn envelope(reply: &Reply, status: &str, output: &[Value]) -> Value {
    json!({
        "id": id(reply), "object": "response", "created_at": now_ms() / 1_000, "status": status,
        "model": reply.request.model, "output": output, "error": null, "usage": null,
        "incomplete_details": (status == "incomplete").then(|| json!({"reason": "max_output_tokens"})),
        "previous_response_id": reply.request.body["previous_response_id"],
        "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
    })
}

fn final_status(reply: &Reply) -> &'static str {
    if reply.cut_short { "incomplete" } else { "completed" }
}

pub fn response(reply: &Reply) -> Value {
    let status = final_status(reply);
    let output: Vec<_> = reasoning(reply).into_iter().chain([message(reply, status, &[part(&reply.text())])]).collect();
    reply.with_usage(envelope(reply, status, &output), "usage", usage(reply))
}

pub fn events(reply: &Reply) -> Vec<Event> {
    let mut events = Vec::new();
    let mut push = |name: &str, mut data: Value, tokens| {
        data["type"] = format!("response.{name}").into();
        data["sequence_number"] = events.len().into();
        events.push(Event::typed(&data, tokens));
    };
    let (text, status, reasoning) = (reply.text(), final_status(reply), reasoning(reply));
    let (item_id, index) = (format!("msg_{}", reply.serial), usize::from(reasoning.is_some()));
    let in_part = |key: &str, value: Value| json!({"item_id": item_id, "output_index": index, "content_index": 0, "logprobs": [], key: value});
    push("created", json!({"response": envelope(reply, "in_progress", &[])}), 0);
    if let Some(item) = reasoning {
        push("output_item.added", json!({"output_index": 0, "item": item}), 0);
        push("output_item.done", json!({"output_index": 0, "item": item}), 0);
    }
    push("output_item.added", json!({"output_index": index, "item": message(reply, "in_progress", &[])}), 0);
    push("content_part.added", in_part("part", part("")), 0);
    for (text, tokens) in &reply.pieces {
        push("output_text.delta", in_part("delta", json!(text)), *tokens);
    }
    push("output_text.done", in_part("text", json!(text)), 0);
    push("content_part.done", in_part("part", part(&text)), 0);
    push("output_item.done", json!({"output_index": index, "item": message(reply, status, &[part(&text)])}), 0);
    push(status, json!({"response": response(reply)}), 0);
    events
}

pub fn error_event(message: &str, sent: usize) -> Value {
    json!({"type": "error", "code": "rate_limit_exceeded", "message": message, "param": null, "sequence_number": sent})
}

pub fn compaction(reply: &Reply) -> Value {
    let content = seal(ENCRYPTED, reply.account, reply.serial);
    let item = json!({"type": "compaction", "id": format!("cmp_{}", reply.serial), "encrypted_content": content});
    let body =
        json!({"id": id(reply), "object": "response.compaction", "created_at": now_ms() / 1_000, "output": [item]});
    reply.with_usage(body, "usage", usage(reply))
}

pub fn input_tokens(reply: &Reply) -> Value {
    json!({"object": "response.input_tokens", "input_tokens": reply.input_tokens})
}
