//! Sluice's own replies, shaped so that each API's official SDK understands them.

use serde::Serialize;
use serde_json::{Value, json};
use sluice_governor::{Api, Meter, Span, Time};

use crate::{Route, route, wait};

/// A style of errors, model lists and limit headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Envelope {
    #[default]
    OpenAi,
    Anthropic,
    Gemini,
}

/// What is left of one of the caller's own limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub meter: Meter,
    pub limit: u64,
    pub remaining: u64,
    /// The time until it is whole again.
    pub reset: Span,
}

impl Envelope {
    pub const fn of(api: Api) -> Envelope {
        match api {
            Api::Chat | Api::Responses | Api::Completions | Api::Embeddings => Envelope::OpenAi,
            Api::Messages => Envelope::Anthropic,
            Api::GenerateContent | Api::EmbedContent => Envelope::Gemini,
        }
    }

    /// The envelope for any request, served or not: by its path, else by the headers that its SDK sends.
    pub fn of_request(target: &str, has_header: impl Fn(&str) -> bool) -> Envelope {
        let path = route::split(target).0;
        if let Ok(Route::Call(call)) = Route::of("POST", target) {
            Envelope::of(call.api)
        } else if has_header("anthropic-version") {
            Envelope::Anthropic
        } else if has_header("x-goog-api-key")
            || route::query_key(target).is_some()
            || (["/v1beta/", "/v1alpha/"].iter().any(|version| path.contains(version)) && !path.contains("/openai/"))
        {
            Envelope::Gemini
        } else {
            Envelope::OpenAi
        }
    }

    /// The JSON body of an error. The fields of `extra` (`&()` for none) join the error object.
    pub fn error(self, status: u16, code: &str, message: &str, extra: &impl Serialize) -> Vec<u8> {
        let (openai, anthropic, gemini) = match status {
            401 => ("authentication_error", "authentication_error", "UNAUTHENTICATED"),
            403 => ("permission_error", "permission_error", "PERMISSION_DENIED"),
            404 => ("invalid_request_error", "not_found_error", "NOT_FOUND"),
            413 => ("invalid_request_error", "request_too_large", "INVALID_ARGUMENT"),
            429 => ("rate_limited", "rate_limit_error", "RESOURCE_EXHAUSTED"),
            502 => ("server_error", "api_error", "UNAVAILABLE"),
            503 | 529 => ("server_error", "overloaded_error", "UNAVAILABLE"),
            504 => ("server_error", "timeout_error", "DEADLINE_EXCEEDED"),
            500.. => ("server_error", "api_error", "INTERNAL"),
            _ => ("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"),
        };
        let mut error = match self {
            Envelope::OpenAi => json!({"type": openai, "code": code, "message": message, "param": null}),
            Envelope::Anthropic => json!({"type": anthropic, "code": code, "message": message}),
            Envelope::Gemini => {
                json!({"type": openai, "code": status, "message": message, "status": gemini, "reason": code})
            }
        };
        if let (Some(error), Ok(Value::Object(extra))) = (error.as_object_mut(), serde_json::to_value(extra)) {
            for (name, value) in extra {
                error.entry(name).or_insert(value);
            }
        }
        bytes(&match self {
            Envelope::Anthropic => json!({"type": "error", "error": error}),
            Envelope::OpenAi | Envelope::Gemini => json!({"error": error}),
        })
    }

    pub fn model_list(self, names: &[&str]) -> Vec<u8> {
        let models: Vec<Value> = names.iter().map(|name| self.describe(name)).collect();
        bytes(&match self {
            Envelope::OpenAi => json!({"object": "list", "data": models}),
            Envelope::Anthropic => {
                json!({"data": models, "has_more": false, "first_id": names.first(), "last_id": names.last()})
            }
            Envelope::Gemini => json!({"models": models}),
        })
    }

    pub fn model(self, name: &str) -> Vec<u8> {
        bytes(&self.describe(name))
    }

    fn describe(self, name: &str) -> Value {
        match self {
            Envelope::OpenAi => json!({"id": name, "object": "model", "created": 0, "owned_by": "sluice"}),
            Envelope::Anthropic => {
                json!({"id": name, "type": "model", "display_name": name, "created_at": wait::rfc3339(Time(0))})
            }
            Envelope::Gemini => json!({
                "name": format!("models/{name}"),
                "displayName": name,
                "supportedGenerationMethods": ["generateContent", "countTokens", "embedContent"],
            }),
        }
    }

    /// The limit, remaining and reset headers; none for a meter that has no usual header.
    /// Gemini has no such headers, so its callers get OpenAI's.
    pub fn allowance_headers(self, allowance: Allowance, now: Time) -> Option<[(&'static str, String); 3]> {
        macro_rules! names {
            ($meter:literal) => {
                match self {
                    Envelope::Anthropic => [
                        concat!("anthropic-ratelimit-", $meter, "-limit"),
                        concat!("anthropic-ratelimit-", $meter, "-remaining"),
                        concat!("anthropic-ratelimit-", $meter, "-reset"),
                    ],
                    Envelope::OpenAi | Envelope::Gemini => [
                        concat!("x-ratelimit-limit-", $meter),
                        concat!("x-ratelimit-remaining-", $meter),
                        concat!("x-ratelimit-reset-", $meter),
                    ],
                }
            };
        }
        let [limit, remaining, reset] = match allowance.meter {
            Meter::Requests => names!("requests"),
            Meter::Tokens => names!("tokens"),
            Meter::InputTokens => names!("input-tokens"),
            Meter::OutputTokens => names!("output-tokens"),
            Meter::Usd | Meter::Concurrency => return None,
        };
        let when = match self {
            Envelope::Anthropic => wait::rfc3339(now + allowance.reset),
            Envelope::OpenAi | Envelope::Gemini => wait::go_duration(allowance.reset),
        };
        Some([(limit, allowance.limit.to_string()), (remaining, allowance.remaining.to_string()), (reset, when)])
    }
}

fn bytes(value: &Value) -> Vec<u8> {
    value.to_string().into_bytes()
}
