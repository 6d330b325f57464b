//! The table of provider kinds: where each lives, what it speaks and how it counts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Api, Kind, Span};

/// How a provider measures input against its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputRule {
    /// The tokens that it later reports.
    Tokens,
    /// An estimate from the length of the text, never corrected.
    Characters,
}

/// When, and how much, output counts against a provider's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputRule {
    /// At a moment that is not known, so the likely output is held for the whole call.
    Held,
    /// Token by token.
    AsGenerated,
    /// The request's cap on arrival, corrected at the end.
    Cap,
    /// The request's cap on arrival, never corrected.
    CapKept,
    /// Only against a limit on output alone.
    Never,
}

/// What counts against a provider's token limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counting {
    pub input: InputRule,
    pub output: OutputRule,
    pub cache_reads: bool,
    pub multiplier: f64,
    pub output_multiplier: f64,
    pub assumed_cap: Option<u64>,
}

impl Counting {
    /// Every token once: how callers' own limits count, whoever serves them.
    pub const PLAIN: Counting = Counting {
        input: InputRule::Tokens,
        output: OutputRule::Held,
        cache_reads: true,
        multiplier: 1.0,
        output_multiplier: 1.0,
        assumed_cap: None,
    };
}

/// One row of the table. A policy can override every column but `models`.
#[derive(Clone, Copy, Debug)]
pub struct KindRow {
    pub url: Option<&'static str>,
    pub credential_header: &'static str,
    pub needs_key: bool,
    pub apis: &'static [Api],
    pub day: &'static str,
    pub pacing: Span,
    pub rpm_per_1000_tpm: f64,
    pub stream_usage: bool,
    pub counting: Counting,
    /// The names that are its own, for choosing between accounts that list no models.
    pub models: &'static [&'static str],
}

const OPENAI_STYLE: KindRow = KindRow {
    url: None,
    credential_header: "authorization",
    needs_key: true,
    apis: &[Api::Chat, Api::Responses, Api::Completions, Api::Embeddings],
    day: "rolling",
    pacing: Span::ZERO,
    rpm_per_1000_tpm: 0.0,
    stream_usage: true,
    counting: Counting::PLAIN,
    models: &[],
};

const OPENAI_MODELS: &[&str] =
    &["gpt-*", "chatgpt-*", "o1*", "o3*", "o4*", "codex-*", "ft:*", "text-embedding-3*", "text-embedding-ada*"];

impl Kind {
    pub const ALL: [Kind; 12] = [
        Kind::OpenAi,
        Kind::Azure,
        Kind::Anthropic,
        Kind::Gemini,
        Kind::Groq,
        Kind::OpenRouter,
        Kind::Mistral,
        Kind::Cerebras,
        Kind::DeepSeek,
        Kind::Xai,
        Kind::Ollama,
        Kind::OpenAiCompatible,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Kind::OpenAi => "openai",
            Kind::Azure => "azure",
            Kind::Anthropic => "anthropic",
            Kind::Gemini => "gemini",
            Kind::Groq => "groq",
            Kind::OpenRouter => "openrouter",
            Kind::Mistral => "mistral",
            Kind::Cerebras => "cerebras",
            Kind::DeepSeek => "deepseek",
            Kind::Xai => "xai",
            Kind::Ollama => "ollama",
            Kind::OpenAiCompatible => "openai-compatible",
        }
    }

    pub const fn row(self) -> KindRow {
        match self {
            Kind::OpenAi => KindRow { url: Some("https://api.openai.com/v1"), models: OPENAI_MODELS, ..OPENAI_STYLE },
            Kind::Azure => KindRow {
                credential_header: "api-key",
                pacing: Span::seconds(10),
                rpm_per_1000_tpm: 6.0,
                counting: Counting { input: InputRule::Characters, output: OutputRule::CapKept, ..Counting::PLAIN },
                models: OPENAI_MODELS,
                ..OPENAI_STYLE
            },
            Kind::Anthropic => KindRow {
                url: Some("https://api.anthropic.com"),
                credential_header: "x-api-key",
                apis: &[Api::Messages, Api::Chat],
                day: "utc",
                counting: Counting { output: OutputRule::AsGenerated, cache_reads: false, ..Counting::PLAIN },
                models: &["claude-*"],
                ..OPENAI_STYLE
            },
            Kind::Gemini => KindRow {
                url: Some("https://generativelanguage.googleapis.com"),
                credential_header: "x-goog-api-key",
                apis: &[Api::GenerateContent, Api::EmbedContent, Api::Chat, Api::Embeddings],
                day: "America/Los_Angeles",
                counting: Counting { output: OutputRule::Never, ..Counting::PLAIN },
                models: &["gemini-*", "gemma-*", "text-embedding-00*"],
                ..OPENAI_STYLE
            },
            Kind::Groq => KindRow {
                url: Some("https://api.groq.com/openai/v1"),
                apis: &[Api::Chat, Api::Responses],
                counting: Counting { output: OutputRule::Cap, cache_reads: false, ..Counting::PLAIN },
                models: &["llama-*", "groq/*", "meta-llama/*", "openai/gpt-oss*", "qwen/*", "moonshotai/*"],
                ..OPENAI_STYLE
            },
            Kind::OpenRouter => {
                KindRow { url: Some("https://openrouter.ai/api/v1"), day: "utc", models: &["*/*"], ..OPENAI_STYLE }
            }
            Kind::Mistral => KindRow {
                url: Some("https://api.mistral.ai/v1"),
                apis: &[Api::Chat, Api::Embeddings],
                stream_usage: false,
                models: &["*stral*", "*xtral*"],
                ..OPENAI_STYLE
            },
            Kind::Cerebras => KindRow {
                url: Some("https://api.cerebras.ai/v1"),
                apis: &[Api::Chat, Api::Completions],
                counting: Counting { output: OutputRule::Cap, assumed_cap: Some(16_384), ..Counting::PLAIN },
                models: &["llama3*", "qwen-3*", "zai-*"],
                ..OPENAI_STYLE
            },
            Kind::DeepSeek => KindRow {
                url: Some("https://api.deepseek.com"),
                apis: &[Api::Chat, Api::Responses],
                models: &["deepseek-*"],
                ..OPENAI_STYLE
            },
            Kind::Xai => KindRow { url: Some("https://api.x.ai/v1"), models: &["grok-*"], ..OPENAI_STYLE },
            Kind::Ollama => KindRow { url: Some("http://127.0.0.1:11434/v1"), needs_key: false, ..OPENAI_STYLE },
            Kind::OpenAiCompatible => KindRow { needs_key: false, day: "utc", ..OPENAI_STYLE },
        }
    }
}
