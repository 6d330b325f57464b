//! Routing, upstream paths, header rules and Sluice's own replies.

use serde_json::json;
use sluice_dialects::*;
use sluice_governor::{Api, Kind, Meter, Span};

use crate::support::*;

#[test]
fn any_base_url_reaches_the_same_call() {
    for base in ["", "/v1", "/llm/v1", "/openai/v1", "/v1/v1"] {
        for (end, api, operation) in [
            ("/chat/completions", Api::Chat, Operation::Generate),
            ("/completions/", Api::Completions, Operation::Generate),
            ("/responses/compact", Api::Responses, Operation::Compact),
            ("/messages/count_tokens?beta=true", Api::Messages, Operation::CountTokens),
            ("/models/m:batchEmbedContents", Api::EmbedContent, Operation::Generate),
        ] {
            let call = call(&format!("{base}{end}"));
            assert_eq!((call.api, call.operation), (api, operation));
        }
        assert_eq!(Route::of("GET", &format!("{base}/models?limit=5")), Ok(Route::ListModels));
        assert_eq!(Route::of("GET", &format!("{base}/models/a%2Fb:c")), Ok(Route::GetModel("a/b:c".into())));
    }
    let call = call("/v1beta/models/fast%20chat:streamGenerateContent?alt=sse");
    assert_eq!((call.model.as_deref(), call.stream, call.sse), (Some("fast chat"), true, true));
}

#[test]
fn other_paths_are_not_served() {
    for (method, path, status) in [
        ("POST", "/v1/files", 404),
        ("POST", "/v1/audio/speech", 404),
        ("POST", "/v1/messages/batches", 404),
        ("POST", "/v1/threads/t/messages", 404),
        ("GET", "/v1/responses/resp_1", 404),
        ("POST", "/v1beta/models/m:predict", 404),
        ("POST", "/v1/projects/p/locations/l/publishers/google/models/m:generateContent", 404),
        ("POST", "/openai/deployments/%2e%2e/chat/completions", 404),
        ("POST", "/v1beta/models/a%0Ab:generateContent", 404),
        ("GET", CHAT, 405),
        ("DELETE", "/v1/models/m", 405),
    ] {
        assert_eq!(Route::of(method, path).map_err(NotServed::status), Err(status), "{path}");
    }
}

#[test]
fn upstream_paths_are_built_from_known_parts() {
    let deployment = "/openai/deployments/d/chat/completions?api-version=2024-10-21&x=1";
    for (path, kind, base, expected) in [
        ("/files/../chat/completions?key=k", Kind::OpenAi, "/v1/", "/v1/chat/completions"),
        (CHAT, Kind::Groq, "/openai/v1", "/openai/v1/chat/completions"),
        (RESPONSES, Kind::DeepSeek, "", "/responses"),
        (CHAT, Kind::Anthropic, "", "/v1/chat/completions"),
        ("/messages?beta=true", Kind::Anthropic, "/v1", "/v1/messages?beta=true"),
        (MESSAGES, Kind::OpenRouter, "/api/v1", "/api/v1/messages"),
        (MESSAGES, Kind::DeepSeek, "", "/anthropic/v1/messages"),
        ("/embeddings", Kind::Gemini, "/v1beta/openai/", "/v1beta/openai/embeddings"),
        ("/v1/models/m:countTokens?key=k", Kind::Gemini, "", "/v1/models/a%2Fb%3F:countTokens"),
        (
            "/models/m:streamGenerateContent?alt=sse",
            Kind::Gemini,
            "",
            "/v1beta/models/a%2Fb%3F:streamGenerateContent?alt=sse",
        ),
        (deployment, Kind::Azure, "/openai/v1", "/openai/deployments/a%2Fb%3F/chat/completions?api-version=2024-10-21"),
        (deployment, Kind::OpenAi, "/v1", "/v1/chat/completions"),
        ("/openai/responses?api-version=2025-03-01-preview", Kind::Azure, "", "/openai/v1/responses"),
    ] {
        assert_eq!(upstream_path(&call(path), kind, base, "a/b?"), expected);
    }
}

#[test]
fn a_key_and_an_envelope_are_found_outside_the_path() {
    assert_eq!(query_key("/v1beta/models?monkey=1&key=a%2Bb").as_deref(), Some("a+b"));
    assert_eq!(query_key("/v1beta/models?keys=1"), None);
    for (path, header, envelope) in [
        ("/v1/models", "authorization", Envelope::OpenAi),
        ("/v1/models", "anthropic-version", Envelope::Anthropic),
        ("/v1/models", "x-goog-api-key", Envelope::Gemini),
        ("/v1beta/files", "", Envelope::Gemini),
        ("/v1beta/openai/models", "", Envelope::OpenAi),
        (CHAT, "anthropic-version", Envelope::OpenAi),
    ] {
        assert_eq!(Envelope::of_request(path, |name| name == header), envelope, "{path}");
    }
}

#[test]
fn no_header_about_an_account_crosses() {
    let private = "authorization x-api-key api-key x-goog-api-key cookie accept-encoding openai-organization \
        openai-project x-goog-user-project chatgpt-account-id x-forwarded-for baggage";
    assert!(!private.split(' ').any(|name| forwards_request_header(name.as_bytes())));
    assert!(["anthropic-beta", "traceparent", "x-stainless-os"].iter().all(|n| forwards_request_header(n.as_bytes())));
    let hidden = ["x-ratelimit-limit-tokens", "anthropic-ratelimit-unified-status", "set-cookie", "openai-project"];
    assert!(hidden.iter().all(|name| hides_response_header(name.as_bytes())));
    assert!(!["content-type", "request-id"].iter().any(|name| hides_response_header(name.as_bytes())));
}

#[test]
fn errors_take_each_envelope() {
    let error =
        |envelope: Envelope| json(envelope.error(429, "full", "\"wait\"", &json!({"limiter": "rpm", "type": 1})));
    let openai =
        json!({"type": "rate_limited", "code": "full", "message": "\"wait\"", "param": null, "limiter": "rpm"});
    assert_eq!(error(Envelope::OpenAi), json!({"error": openai}));
    let (anthropic, gemini) = (error(Envelope::Anthropic), error(Envelope::Gemini));
    assert_eq!([&anthropic["type"], &anthropic["error"]["type"]], ["error", "rate_limit_error"]);
    assert_eq!([&gemini["error"]["status"], &gemini["error"]["limiter"]], ["RESOURCE_EXHAUSTED", "rpm"]);
    assert_eq!(json(Envelope::Gemini.error(404, "c", "m", &()))["error"]["code"], 404);
}

#[test]
fn models_and_allowances_take_each_envelope() {
    assert_eq!(json(Envelope::OpenAi.model_list(&["a"]))["data"][0], json(Envelope::OpenAi.model("a")));
    assert_eq!(json(Envelope::Anthropic.model_list(&["a", "b"]))["last_id"], "b");
    assert_eq!(json(Envelope::Gemini.model_list(&["a"]))["models"][0]["name"], "models/a");

    let allowance = Allowance { meter: Meter::Tokens, limit: 9, remaining: 4, reset: Span(61_500) };
    let lines =
        |envelope: Envelope| envelope.allowance_headers(allowance, NOW).unwrap().map(|(n, v)| format!("{n}: {v}"));
    assert_eq!(lines(Envelope::OpenAi)[1..], ["x-ratelimit-remaining-tokens: 4", "x-ratelimit-reset-tokens: 1m1.5s"]);
    assert_eq!(lines(Envelope::Anthropic)[2], "anthropic-ratelimit-tokens-reset: 2026-08-19T14:01:02Z");
}
