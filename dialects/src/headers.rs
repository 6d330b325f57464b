//! Which headers cross Sluice. Names are in lower case, as Envoy gives them.

/// A header's name and value.
pub type Header<'a> = (&'a [u8], &'a [u8]);

/// Whether a caller's header may reach a provider. Pseudo-headers and the body's framing are not judged here.
///
/// This is an allow-list: a provider may at any time add another header that selects an account.
pub fn forwards_request_header(name: &[u8]) -> bool {
    const PREFIXES: [&[u8]; 3] = [b"x-stainless-", b"x-b3-", b"x-codex-"];
    matches!(
        name,
        b"accept"
            | b"content-type"
            | b"user-agent"
            | b"anthropic-beta"
            | b"anthropic-version"
            | b"openai-beta"
            | b"x-goog-api-client"
            // Tracing.
            | b"b3"
            | b"traceparent"
            | b"tracestate"
            | b"x-client-request-id"
            | b"x-ms-client-request-id"
            | b"x-request-id"
            // Coding agents and OpenRouter's attribution.
            | b"conversation_id"
            | b"http-referer"
            | b"originator"
            | b"session_id"
            | b"x-app"
            | b"x-claude-code-session-id"
            | b"x-openai-subagent"
            | b"x-title"
    ) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Whether a provider's header must be kept from the caller, because it describes the account.
pub fn hides_response_header(name: &[u8]) -> bool {
    const PREFIXES: [&[u8]; 8] = [
        b"x-ratelimit-",
        b"ratelimit",
        b"anthropic-ratelimit-",
        b"anthropic-priority-",
        b"anthropic-fast-",
        b"azureml-",
        // These would steer the outer hop: `x-envoy-ratelimited` stops its retry.
        b"x-envoy-",
        b"x-sluice-",
    ];
    matches!(
        name,
        b"alt-svc"
            | b"anthropic-organization-id"
            | b"anthropic-workspace-id"
            | b"openai-organization"
            | b"openai-project"
            | b"set-cookie"
            | b"strict-transport-security"
            | b"x-ms-deployment-name"
            | b"x-ms-region"
    ) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

pub(crate) fn text(value: &[u8]) -> Option<&str> {
    str::from_utf8(value.trim_ascii()).ok()
}

pub(crate) fn find<'a>(headers: &[Header<'a>], name: &str) -> Option<&'a str> {
    headers.iter().find(|header| header.0.eq_ignore_ascii_case(name.as_bytes())).and_then(|header| text(header.1))
}
