//! Gemini's replies and errors. It sends no limit headers, and states its wait in the body.

use serde_json::{Value, json};

use super::openai::EMBEDDING;
use super::request::{Api, list};
use super::wire::{Error, Event, Reply, stated_wait_ms};
use crate::account::{Limit, Refusal};

fn chunk(reply: &Reply, text: &str, output_so_far: u64) -> Value {
    let mut candidate = json!({"content": {"role": "model", "parts": [{"text": text}]}, "index": 0});
    if output_so_far == reply.output_tokens {
        candidate["finishReason"] = if reply.cut_short { "MAX_TOKENS" } else { "STOP" }.into();
    }
    let mut usage = json!({
        "promptTokenCount": reply.input_tokens,
        "candidatesTokenCount": output_so_far,
        "totalTokenCount": reply.input_tokens + output_so_far,
    });
    if reply.cached_tokens > 0 {
        usage["cachedContentTokenCount"] = reply.cached_tokens.into();
    }
    let id = reply.serial.to_string();
    let chunk = json!({"candidates": [candidate], "modelVersion": reply.request.model, "responseId": id});
    reply.with_usage(chunk, "usageMetadata", usage)
}

pub fn content(reply: &Reply) -> Value {
    chunk(reply, &reply.text(), reply.output_tokens)
}

pub fn event(reply: &Reply, data: &Value, tokens: u64, first: bool, last: bool) -> Event {
    let text = if reply.request.json_array {
        format!("{}{data:#}{}", if first { "[" } else { ",\r\n" }, if last { "]" } else { "" })
    } else {
        format!("data: {data}\r\n\r\n")
    };
    Event { bytes: text.into(), tokens }
}

pub fn events(reply: &Reply) -> Vec<Event> {
    if reply.pieces.is_empty() {
        return vec![event(reply, &content(reply), 0, true, true)];
    }
    let mut so_far = 0;
    let events = reply.pieces.iter().enumerate().map(|(index, (text, tokens))| {
        so_far += tokens;
        event(reply, &chunk(reply, text, so_far), *tokens, index == 0, so_far == reply.output_tokens)
    });
    events.collect()
}

pub fn input_tokens(reply: &Reply) -> Value {
    json!({"totalTokens": reply.input_tokens})
}

/// As at Google, these report no usage.
pub fn embeddings(reply: &Reply) -> Value {
    let embedding = json!({"values": EMBEDDING});
    match reply.request.api {
        Api::BatchEmbed => json!({"embeddings": vec![embedding; list(&reply.request.body["requests"]).len()]}),
        _ => json!({"embedding": embedding}),
    }
}

pub fn error(error: &Error) -> Value {
    let (status, message, details) = match error {
        Error::UnknownPath => ("NOT_FOUND", error.message(), Vec::new()),
        Error::Invalid { .. } => ("INVALID_ARGUMENT", error.message(), Vec::new()),
        Error::UnknownKey(_) => {
            let info = json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "API_KEY_INVALID"});
            ("UNAUTHENTICATED", error.message(), vec![info])
        }
        Error::Refused(refusal) => {
            let message = "You exceeded your current quota, please check your plan and billing details.";
            ("RESOURCE_EXHAUSTED", message.into(), quota_details(refusal))
        }
    };
    json!({"error": {"code": error.status().as_u16(), "message": message, "status": status, "details": details}})
}

fn quota_details(refusal: &Refusal) -> Vec<Value> {
    let quota_id = match refusal.limit {
        Limit::Rpm => "GenerateRequestsPerMinutePerProjectPerModel",
        Limit::Rpd => "GenerateRequestsPerDayPerProjectPerModel",
        Limit::Tpm | Limit::InputTpm => "GenerateContentInputTokensPerModelPerMinute",
        Limit::OutputTpm => "GenerateContentOutputTokensPerModelPerMinute",
        Limit::Tpd => "GenerateContentInputTokensPerModelPerDay",
        Limit::Concurrency => "ConcurrentRequestsPerProject",
        Limit::Acceleration => "UsageGrowthPerProject",
    };
    let violation = json!({"quotaId": quota_id, "quotaValue": refusal.allowed.to_string()});
    let failure = json!({"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]});
    let retry = stated_wait_ms(refusal).map(|wait_ms| {
        let delay = format!("{}s", wait_ms.div_ceil(1_000));
        json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay})
    });
    [failure].into_iter().chain(retry).collect()
}
