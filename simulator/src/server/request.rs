//! What a request asks for.
//!
//! Input is the o200k count of its text and of its tools' JSON, plus 765 for each image or file, plus OpenAI's chat
//! framing of 4 a message and 3 once. A system prompt is a message. Completions and embeddings have no framing.

use std::hash::BuildHasher;

use axum::http::request::Parts;
use serde_json::Value;

use super::count;

const MEDIA_TOKENS: u64 = 765;
const MEDIA_KEYS: [&str; 9] =
    ["image_url", "input_audio", "file", "file_data", "file_id", "source", "inlineData", "inline_data", "fileData"];
const TEXT_KEYS: [&str; 5] = ["text", "content", "parts", "arguments", "output"];
const SYSTEM_KEYS: [&str; 4] = ["system", "instructions", "systemInstruction", "system_instruction"];

/// Decides the shape of errors and limit headers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    OpenAi,
    Azure,
    Anthropic,
    Gemini,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Chat,
    Completions,
    Embeddings,
    Responses,
    Compact,
    InputTokens,
    Messages,
    MessageTokens,
    Generate,
    StreamGenerate,
    CountTokens,
    Embed,
    BatchEmbed,
}

const PATH_ENDINGS: [(&str, Api, Vendor); 13] = [
    ("/chat/completions", Api::Chat, Vendor::OpenAi),
    ("/completions", Api::Completions, Vendor::OpenAi),
    ("/embeddings", Api::Embeddings, Vendor::OpenAi),
    ("/responses", Api::Responses, Vendor::OpenAi),
    ("/responses/compact", Api::Compact, Vendor::OpenAi),
    ("/responses/input_tokens", Api::InputTokens, Vendor::OpenAi),
    ("/messages", Api::Messages, Vendor::Anthropic),
    ("/messages/count_tokens", Api::MessageTokens, Vendor::Anthropic),
    (":generateContent", Api::Generate, Vendor::Gemini),
    (":streamGenerateContent", Api::StreamGenerate, Vendor::Gemini),
    (":countTokens", Api::CountTokens, Vendor::Gemini),
    (":embedContent", Api::Embed, Vendor::Gemini),
    (":batchEmbedContents", Api::BatchEmbed, Vendor::Gemini),
];

pub fn route(head: &Parts) -> Option<(Api, Vendor)> {
    let path = head.uri.path();
    let &(_, api, vendor) = PATH_ENDINGS.iter().find(|(ending, ..)| head.method == "POST" && path.ends_with(ending))?;
    let azure = path.contains("/openai/deployments/") || head.headers.contains_key("api-key");
    Some((api, if vendor == Vendor::OpenAi && azure { Vendor::Azure } else { vendor }))
}

pub fn api_key(head: &Parts) -> &str {
    let header = |name: &str| head.headers.get(name)?.to_str().ok();
    let bearer = header("authorization").and_then(|value| value.strip_prefix("Bearer "));
    bearer.or_else(|| ["x-api-key", "api-key", "x-goog-api-key"].into_iter().find_map(header)).unwrap_or_default()
}

pub struct Request {
    pub api: Api,
    pub vendor: Vendor,
    pub body: Value,
    pub model: String,
    pub streamed: bool,
    /// A Gemini stream without `alt=sse`.
    pub json_array: bool,
    pub max_output: Option<u64>,
    pub input_tokens: u64,
    /// A hash of the text up to the first user message.
    pub conversation: u64,
}

impl Request {
    /// The error is the message of a 400.
    pub fn read(api: Api, vendor: Vendor, head: &Parts, body: Value) -> Result<Self, String> {
        let in_path = ["/deployments/", "/models/"].into_iter().find_map(|before| head.uri.path().split_once(before));
        let in_path = in_path.and_then(|(_, rest)| rest.split(['/', ':']).next()).filter(|name| *name != "chat");
        let model = in_path.or(body["model"].as_str()).ok_or("model is required")?.to_owned();
        let caps = [
            "/max_completion_tokens",
            "/max_tokens",
            "/max_output_tokens",
            "/generationConfig/maxOutputTokens",
            "/generation_config/max_output_tokens",
        ];
        let max_output =
            caps.into_iter().find_map(|cap| body.pointer(cap)?.as_u64()).map(|cap| cap.min(u32::MAX.into()));
        if api == Api::Messages && max_output.is_none() {
            return Err("max_tokens is required".into());
        }
        let streamed = match api {
            Api::Chat | Api::Completions | Api::Responses | Api::Messages => body["stream"] == true,
            _ => api == Api::StreamGenerate,
        };
        if !streamed && !body["stream_options"].is_null() {
            return Err("stream_options is only allowed when stream is true".into());
        }
        let json_array = api == Api::StreamGenerate && !head.uri.query().is_some_and(|query| query.contains("alt=sse"));
        let (input_tokens, conversation) = measure(api, body.get("generateContentRequest").unwrap_or(&body))?;
        Ok(Self { api, vendor, body, model, streamed, json_array, max_output, input_tokens, conversation })
    }

    pub fn only_counts(&self) -> bool {
        matches!(self.api, Api::InputTokens | Api::MessageTokens | Api::CountTokens)
    }

    pub fn generates(&self) -> bool {
        !self.only_counts() && !matches!(self.api, Api::Embeddings | Api::Embed | Api::BatchEmbed)
    }
}

/// An array's items, or anything else as a list of one.
pub fn list(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        _ => std::slice::from_ref(value),
    }
}

/// The input tokens and the conversation.
fn measure(api: Api, body: &Value) -> Result<(u64, u64), String> {
    let (field, framed) = match api {
        Api::Chat | Api::Messages | Api::MessageTokens => ("messages", true),
        Api::Responses | Api::Compact | Api::InputTokens => ("input", true),
        Api::Generate | Api::StreamGenerate | Api::CountTokens => ("contents", true),
        Api::Completions => ("prompt", false),
        Api::Embeddings => ("input", false),
        Api::Embed => ("content", false),
        Api::BatchEmbed => ("requests", false),
    };
    if body[field].is_null() && body["previous_response_id"].is_null() {
        return Err(format!("{field} is required"));
    }
    let tools = body.get("tools").filter(|tools| !list(tools).is_empty()).map_or_default(Value::to_string);
    let mut prompt = Prompt { texts: vec![&tools], other_tokens: if framed { 3 } else { 0 } };
    let mut opening = None;
    for message in
        SYSTEM_KEYS.iter().filter_map(|key| body.get(key)).filter(|system| !system.is_null()).chain(list(&body[field]))
    {
        prompt.add(message);
        prompt.other_tokens += if framed { 4 } else { 0 };
        if message["role"] == "user" {
            opening.get_or_insert(prompt.texts.len());
        }
    }
    let opening = &prompt.texts[..opening.unwrap_or(prompt.texts.len())];
    Ok((count::tokens(&prompt.texts) + prompt.other_tokens, foldhash::fast::FixedState::default().hash_one(opening)))
}

struct Prompt<'a> {
    texts: Vec<&'a str>,
    other_tokens: u64,
}

impl<'a> Prompt<'a> {
    fn add(&mut self, value: &'a Value) {
        match value {
            Value::String(text) => self.texts.push(text),
            // A prompt can be an array of token ids.
            Value::Number(_) => self.other_tokens += 1,
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) if fields.keys().any(|key| MEDIA_KEYS.contains(&key.as_str())) => {
                self.other_tokens += MEDIA_TOKENS;
            }
            Value::Object(fields) => {
                for (key, value) in fields {
                    if TEXT_KEYS.contains(&key.as_str()) || key == "tool_calls" || key == "function" {
                        self.add(value);
                    }
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }
}
