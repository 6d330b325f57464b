//! The plain facts about a call that the wire formats hand to the engine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Span;

/// A request shape. A request goes only to targets that speak the one it arrived in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    /// OpenAI chat completions.
    Chat,
    /// OpenAI responses.
    Responses,
    /// OpenAI legacy completions.
    Completions,
    /// OpenAI embeddings.
    Embeddings,
    /// Anthropic messages.
    Messages,
    /// Gemini `generateContent` and its streaming form.
    GenerateContent,
    /// Gemini `embedContent` and its batch form.
    EmbedContent,
}

impl Api {
    pub const fn name(self) -> &'static str {
        match self {
            Api::Chat => "chat",
            Api::Responses => "responses",
            Api::Completions => "completions",
            Api::Embeddings => "embeddings",
            Api::Messages => "messages",
            Api::GenerateContent => "generate_content",
            Api::EmbedContent => "embed_content",
        }
    }

    pub const fn generates(self) -> bool {
        !matches!(self, Api::Embeddings | Api::EmbedContent)
    }
}

/// A family of providers that share a URL layout, error formats and counting rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    OpenAi,
    Azure,
    Anthropic,
    Gemini,
    Groq,
    OpenRouter,
    Mistral,
    Cerebras,
    DeepSeek,
    Xai,
    Ollama,
    #[serde(rename = "openai-compatible")]
    OpenAiCompatible,
}

/// The input of one request as one model would count it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Estimate {
    /// Text, framing, tools and media.
    pub input_tokens: u64,
    /// The part of `input_tokens` that is certain: exactly counted text under a public tokenizer, else a safe
    /// lower bound. Only this can make a request "too large".
    pub certain_tokens: u64,
    /// What a provider that estimates from characters takes on arrival.
    pub character_tokens: u64,
    /// The part of `input_tokens` that the provider may serve from its prompt cache.
    pub cacheable_tokens: u64,
    /// The provider will count input that the request does not show, so its report says nothing about our error.
    pub hidden_input: bool,
}

/// What a request asks of a model beyond plain text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Needs {
    pub tools: bool,
    pub structured_output: bool,
    pub vision: bool,
    pub audio: bool,
}

/// Tokens as a provider reported them, in one convention for every API.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// All input, with cache reads and writes.
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// All output, with reasoning.
    pub output: u64,
}

impl Usage {
    pub fn plus(self, other: Usage) -> Usage {
        Usage {
            input: self.input.saturating_add(other.input),
            cache_read: self.cache_read.saturating_add(other.cache_read),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            output: self.output.saturating_add(other.output),
        }
    }
}

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meter {
    Requests,
    Tokens,
    InputTokens,
    OutputTokens,
    /// Billionths of a US dollar.
    Usd,
    /// Requests in flight.
    Concurrency,
}

/// What a provider said about one of its limits, in a header or an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LimitReport {
    pub meter: Meter,
    /// [`Span::MINUTE`], [`Span::DAY`], or the length of another window.
    pub window: Span,
    pub limit: Option<u64>,
    pub remaining: Option<u64>,
}

/// Why a provider did not serve a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// A limit per minute or shorter, on concurrency, or on growth.
    MinuteLimit,
    DailyLimit,
    /// The account is out of credit or over a spending cap.
    NoCredit,
    BadKey,
    /// The model is retired, unknown or not in the account's plan.
    ModelGone,
    /// Overload or any other server error.
    Overloaded,
    /// No connection, a reset or a time-out.
    Unreachable,
    /// Above this target's context window or whole limit. Another target may take it.
    TooLarge,
    /// The caller's fault; every target would say the same.
    BadRequest,
}

impl Cause {
    pub const fn name(self) -> &'static str {
        match self {
            Cause::MinuteLimit => "minute_limit",
            Cause::DailyLimit => "daily_limit",
            Cause::NoCredit => "no_credit",
            Cause::BadKey => "bad_key",
            Cause::ModelGone => "model_gone",
            Cause::Overloaded => "overloaded",
            Cause::Unreachable => "unreachable",
            Cause::TooLarge => "too_large",
            Cause::BadRequest => "bad_request",
        }
    }
}

/// A provider's error, classified. It holds none of the provider's free text, which can quote a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub cause: Cause,
    /// The wait that the provider stated, if it can be believed for this cause.
    pub wait: Option<Span>,
    /// The limit that the error named.
    pub limit: Option<LimitReport>,
    /// The provider's error code and quota id, cut to short identifiers that are safe to log.
    pub code: Option<String>,
    pub quota_id: Option<String>,
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Failure {
        Failure { cause, wait: None, limit: None, code: None, quota_id: None }
    }
}
