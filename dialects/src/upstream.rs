//! The path that a provider sees. It is built from known parts, so no caller can aim a credential elsewhere.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use sluice_governor::Kind;

use crate::{Call, Envelope};

/// The path and query of `call` at a provider whose URL has the path `base_path`.
pub fn upstream_path(call: &Call, kind: Kind, base_path: &str, model: &str) -> String {
    let base = base_path.trim_end_matches('/');
    let endpoint = call.endpoint;
    match (Envelope::of(call.api), kind) {
        (Envelope::Gemini, _) => {
            let model = escape(model.trim_prefix("models/"));
            let query = if call.sse { "?alt=sse" } else { "" };
            format!("{}{}/models/{model}{endpoint}{query}", gemini_root(base), call.gemini_version)
        }
        (Envelope::Anthropic, _) => {
            let (root, area) = match kind {
                Kind::Azure | Kind::DeepSeek => (without(base, &["/v1", "/openai", "/anthropic"]), "/anthropic/v1"),
                _ => (without(base, &["/v1"]), "/v1"),
            };
            [root, area, endpoint, if call.beta { "?beta=true" } else { "" }].concat()
        }
        (Envelope::OpenAi, Kind::Azure) => azure_path(call, without(base, &["/v1", "/openai"]), model),
        (Envelope::OpenAi, Kind::Anthropic) => [without(base, &["/v1"]), "/v1", endpoint].concat(),
        (Envelope::OpenAi, Kind::Gemini) => [gemini_root(base), "/v1beta/openai", endpoint].concat(),
        (Envelope::OpenAi, _) => [base, endpoint].concat(),
    }
}

/// The `api-version` of a call that goes to Azure with the deployment in its path.
pub(crate) fn deployment_version(call: &Call, kind: Kind) -> Option<&str> {
    call.api_version.as_deref().filter(|_| kind == Kind::Azure && call.model.is_some())
}

fn azure_path(call: &Call, root: &str, model: &str) -> String {
    let endpoint = call.endpoint;
    if let Some(version) = deployment_version(call, Kind::Azure) {
        return format!("{root}/openai/deployments/{}{endpoint}?api-version={version}", escape(model));
    }
    // The v1 paths take no dated version.
    let query = if call.api_version.as_deref() == Some("preview") { "?api-version=preview" } else { "" };
    [root, "/openai/v1", endpoint, query].concat()
}

fn gemini_root(base: &str) -> &str {
    without(base, &["/openai", "/v1beta", "/v1alpha", "/v1"])
}

fn without<'a>(base: &'a str, endings: &[&str]) -> &'a str {
    endings.iter().fold(base, |base, ending| base.trim_suffix(ending))
}

fn escape(model: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(model, RESERVED)
}
