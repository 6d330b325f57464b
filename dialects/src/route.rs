//! Which call a method and path name. Paths match by their end, so any base URL works.

use percent_encoding::percent_decode_str;
use sluice_governor::Api;

use crate::Envelope;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Generate or embed.
    Generate,
    /// Count a request's tokens, which costs no token quota.
    CountTokens,
    /// Compact a Responses conversation.
    Compact,
}

/// What a request is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// A call that goes to a provider.
    Call(Call),
    ListModels,
    GetModel(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotServed {
    #[error("Sluice does not serve this path")]
    Path,
    #[error("this path takes only {allow}")]
    Method { allow: &'static str },
}

impl NotServed {
    pub const fn status(self) -> u16 {
        match self {
            NotServed::Path => 404,
            NotServed::Method { .. } => 405,
        }
    }
}

/// A call to a provider, as far as its path tells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub api: Api,
    pub operation: Operation,
    /// The model of a Gemini path or the deployment of an Azure one. It wins over the body's.
    pub model: Option<String>,
    /// The path asks for a stream.
    pub stream: bool,
    /// `alt=sse`: a Gemini stream comes as events, not as one array.
    pub sse: bool,
    /// The end of the path, as it stands in [`ENDPOINTS`].
    pub(crate) endpoint: &'static str,
    pub(crate) gemini_version: &'static str,
    pub(crate) api_version: Option<String>,
    pub(crate) beta: bool,
}

const STREAM_GENERATE: &str = ":streamGenerateContent";

/// The first match wins.
const ENDPOINTS: [(&str, Api, Operation); 13] = [
    ("/chat/completions", Api::Chat, Operation::Generate),
    ("/messages", Api::Messages, Operation::Generate),
    ("/responses", Api::Responses, Operation::Generate),
    ("/embeddings", Api::Embeddings, Operation::Generate),
    ("/completions", Api::Completions, Operation::Generate),
    ("/messages/count_tokens", Api::Messages, Operation::CountTokens),
    ("/responses/input_tokens", Api::Responses, Operation::CountTokens),
    ("/responses/compact", Api::Responses, Operation::Compact),
    (":generateContent", Api::GenerateContent, Operation::Generate),
    (STREAM_GENERATE, Api::GenerateContent, Operation::Generate),
    (":countTokens", Api::GenerateContent, Operation::CountTokens),
    (":embedContent", Api::EmbedContent, Operation::Generate),
    (":batchEmbedContents", Api::EmbedContent, Operation::Generate),
];

impl Route {
    /// `target` is the path with its query.
    pub fn of(method: &str, target: &str) -> Result<Route, NotServed> {
        let (path, query) = split(target);
        let (route, allow) = match Call::at(path, query) {
            Some(call) => (Route::Call(call), "POST"),
            None if path.ends_with("/models") => (Route::ListModels, "GET"),
            None => {
                let model = path.split_once("/models/").and_then(|(_, name)| model_name(name));
                // A POST here is a Gemini method that is not served.
                (Route::GetModel(model.filter(|_| method != "POST").ok_or(NotServed::Path)?), "GET")
            }
        };
        if method == allow { Ok(route) } else { Err(NotServed::Method { allow }) }
    }
}

impl Call {
    fn at(path: &str, query: &str) -> Option<Call> {
        let (prefix, &(endpoint, api, operation)) =
            ENDPOINTS.iter().find_map(|row| Some((path.strip_suffix(row.0)?, row)))?;
        let (mut model, mut gemini_version) = (None, "/v1beta");
        match Envelope::of(api) {
            Envelope::Gemini => {
                let (base, name) = prefix.split_once("/models/")?;
                // Vertex has other credentials and quotas.
                if base.contains("/publishers/") {
                    return None;
                }
                model = Some(model_name(name)?);
                gemini_version = ["/v1", "/v1alpha"].into_iter().find(|v| base.ends_with(v)).unwrap_or(gemini_version);
            }
            // OpenAI's assistants API has a path that ends the same way.
            Envelope::Anthropic if prefix.contains("/threads/") => return None,
            Envelope::Anthropic => {}
            Envelope::OpenAi => {
                if let Some((_, name)) = prefix.rsplit_once('/').filter(|(base, _)| base.ends_with("/deployments")) {
                    model = Some(model_name(name)?);
                }
            }
        }
        let is_version = |text: &&str| text.len() <= 32 && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
        Some(Call {
            api,
            operation,
            model,
            stream: endpoint == STREAM_GENERATE,
            sse: parameter(query, "alt") == Some("sse"),
            endpoint,
            gemini_version,
            api_version: parameter(query, "api-version").filter(is_version).map(str::to_owned),
            beta: parameter(query, "beta") == Some("true"),
        })
    }
}

/// The caller's key, if the path's query has a `key`.
pub fn query_key(target: &str) -> Option<String> {
    decode(parameter(split(target).1, "key")?)
}

/// Whether a name is fit to stand in a log, a header and, escaped, a path.
pub(crate) fn is_model_name(name: &str) -> bool {
    name.len() <= 256 && name.bytes().any(|byte| byte != b'.') && !name.chars().any(char::is_control)
}

pub(crate) fn split(target: &str) -> (&str, &str) {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    (path.trim_end_matches('/'), query)
}

fn parameter<'a>(query: &'a str, name: &str) -> Option<&'a str> {
    query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).filter(|value| !value.is_empty())
}

fn decode(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(String::from)
}

fn model_name(segment: &str) -> Option<String> {
    decode(segment).filter(|name| is_model_name(name))
}
