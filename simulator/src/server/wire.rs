//! What the vendors' modules share: the reply to be rendered, its events, and the kinds of error.

use axum::Json;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::Value;

use super::request::{Api, Request, Vendor};
use super::{anthropic, gemini, openai, responses};
use crate::account::{Account, Limit, Refusal};

/// An answer before it is given an API's shape.
pub struct Reply<'a> {
    pub request: &'a Request,
    pub account: &'a str,
    pub serial: u64,
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    /// The output as (text, tokens), one piece for each text event.
    pub pieces: Vec<(String, u64)>,
    /// The request's cap ended the output.
    pub cut_short: bool,
    pub omit_usage: bool,
}

/// Bytes to send, and the output tokens that they carry.
pub struct Event {
    pub bytes: Bytes,
    pub tokens: u64,
}

impl Event {
    pub fn data(data: impl std::fmt::Display, tokens: u64) -> Self {
        Self { bytes: format!("data: {data}\n\n").into(), tokens }
    }

    /// An event named after its `type` field.
    pub fn typed(data: &Value, tokens: u64) -> Self {
        let name = data["type"].as_str().unwrap_or("error");
        Self { bytes: format!("event: {name}\ndata: {data}\n\n").into(), tokens }
    }
}

impl Reply<'_> {
    pub fn text(&self) -> String {
        self.pieces.iter().map(|(text, _)| text.as_str()).collect()
    }

    /// `object` with `usage` under `key`, unless usage is to be left out.
    pub fn with_usage(&self, mut object: Value, key: &str, usage: Value) -> Value {
        if !self.omit_usage {
            object[key] = usage;
        }
        object
    }

    pub fn json(&self) -> Value {
        match self.request.api {
            Api::Chat | Api::Completions => openai::completion(self),
            Api::Embeddings => openai::embeddings(self),
            Api::Responses => responses::response(self),
            Api::Compact => responses::compaction(self),
            Api::InputTokens => responses::input_tokens(self),
            Api::Messages => anthropic::message(self),
            Api::MessageTokens => anthropic::input_tokens(self),
            Api::Generate | Api::StreamGenerate => gemini::content(self),
            Api::CountTokens => gemini::input_tokens(self),
            Api::Embed | Api::BatchEmbed => gemini::embeddings(self),
        }
    }

    pub fn events(&self) -> Vec<Event> {
        match self.request.api {
            Api::Responses => responses::events(self),
            Api::Messages => anthropic::events(self),
            Api::StreamGenerate => gemini::events(self),
            _ => openai::events(self),
        }
    }

    /// The event that ends a stream in error after `sent` others.
    pub fn error_event(&self, data: Option<Value>, sent: usize) -> Event {
        let refusal = Refusal { limit: Limit::Tpm, allowed: 1, used: 1, requested: 1, retry_after_ms: Some(1_000) };
        let data = data.unwrap_or_else(|| match self.request.api {
            Api::Responses => responses::error_event(&describe(&refusal), sent),
            _ => self.request.vendor.error_body(&Error::Refused(refusal)),
        });
        match self.request.api {
            Api::Responses | Api::Messages => Event::typed(&data, 0),
            Api::StreamGenerate => gemini::event(self, &data, 0, sent == 0, true),
            _ => Event::data(data, 0),
        }
    }
}

pub enum Error {
    UnknownPath,
    UnknownKey(String),
    Invalid { code: &'static str, message: String },
    Refused(Refusal),
}

impl Error {
    pub fn invalid(message: impl ToString) -> Self {
        Self::Invalid { code: "invalid_request", message: message.to_string() }
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::UnknownPath => StatusCode::NOT_FOUND,
            Self::UnknownKey(_) => StatusCode::UNAUTHORIZED,
            Self::Invalid { .. } => StatusCode::BAD_REQUEST,
            Self::Refused(_) => StatusCode::TOO_MANY_REQUESTS,
        }
    }

    pub fn message(&self) -> String {
        match self {
            Self::UnknownPath => "Unknown method or path.".into(),
            Self::UnknownKey(key) => format!("Incorrect API key provided: {key}."),
            Self::Invalid { message, .. } => message.clone(),
            Self::Refused(refusal) => describe(refusal),
        }
    }
}

/// A refusal in OpenAI's words.
fn describe(refusal: &Refusal) -> String {
    let Refusal { limit, allowed, used, requested, retry_after_ms } = *refusal;
    let name = match limit {
        Limit::Rpm => "requests per min (RPM)",
        Limit::Tpm => "tokens per min (TPM)",
        Limit::InputTpm => "input tokens per min (ITPM)",
        Limit::OutputTpm => "output tokens per min (OTPM)",
        Limit::Rpd => "requests per day (RPD)",
        Limit::Tpd => "tokens per day (TPD)",
        Limit::Concurrency => return "Too many concurrent requests.".into(),
        Limit::Acceleration => return "Usage is growing too quickly. Please slow down.".into(),
    };
    match retry_after_ms {
        Some(wait) => format!(
            "Rate limit reached on {name}: Limit {allowed}, Used {used}, Requested {requested}. Please try again in {}.",
            openai::duration(wait)
        ),
        None => format!("Request too large on {name}: Limit {allowed}, Requested {requested}."),
    }
}

/// The wait that a 429 states. When a slot will be free is unknown, so that gets a second.
pub fn stated_wait_ms(refusal: &Refusal) -> Option<u64> {
    refusal.retry_after_ms.or((refusal.limit == Limit::Concurrency).then_some(1_000))
}

impl Vendor {
    fn error_body(self, error: &Error) -> Value {
        match self {
            Self::OpenAi => openai::error(error),
            Self::Azure => openai::azure_error(error),
            Self::Anthropic => anthropic::error(error),
            Self::Gemini => gemini::error(error),
        }
    }

    pub fn error(self, error: &Error) -> Response {
        let mut headers = HeaderMap::new();
        if let Error::Refused(refusal) = error
            && let Some(wait_ms) = stated_wait_ms(refusal)
            && self != Self::Gemini
        {
            headers.insert("retry-after", wait_ms.div_ceil(1_000).into());
            if self != Self::Anthropic {
                headers.insert("retry-after-ms", wait_ms.into());
            }
        }
        (error.status(), headers, Json(self.error_body(error))).into_response()
    }

    pub fn limit_headers(self, account: &mut Account, now_ms: u64) -> Vec<(String, String)> {
        match self {
            Self::OpenAi | Self::Azure => openai::limit_headers(account, now_ms, self == Self::Azure),
            Self::Anthropic => anthropic::limit_headers(account, now_ms),
            Self::Gemini => Vec::new(),
        }
    }
}
