use std::time::Duration;

use reqwest::{Client, Response};
use serde_json::{Value, json};

use super::*;
use crate::load;

const CHAT: &str = "/v1/chat/completions";

async fn provider(rules: Value) -> Provider {
    start(serde_json::from_value(json!({"accounts": {"a": {"rules": rules}, "b": {}}})).unwrap()).await.unwrap()
}

fn client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

async fn post(provider: &Provider, key: &str, path: &str, body: &Value) -> reqwest::Result<Response> {
    client().post(provider.url() + path).bearer_auth(key).json(body).send().await
}

async fn json(provider: &Provider, key: &str, path: &str, body: &Value) -> Value {
    post(provider, key, path, body).await.unwrap().json().await.unwrap()
}

/// Nine input tokens, in a body that every API accepts.
fn hello(stream: bool, simulate: Value) -> Value {
    json!({
        "model": "m", "max_tokens": 100, "stream": stream, "simulate": simulate, "input": "Hello there",
        "messages": [{"role": "user", "content": "Hello there"}], "contents": [{"parts": [{"text": "Hello there"}]}],
    })
}

#[tokio::test]
async fn every_api_reports_what_it_charges() {
    let provider = provider(json!({})).await;
    let body = hello(false, json!({"output_tokens": 20}));
    for (path, input, output) in [
        (CHAT, "/usage/prompt_tokens", "/usage/completion_tokens"),
        ("/v1/responses", "/usage/input_tokens", "/usage/output_tokens"),
        ("/v1/messages?beta=true", "/usage/input_tokens", "/usage/output_tokens"),
        ("/v1beta/models/m:generateContent", "/usageMetadata/promptTokenCount", "/usageMetadata/candidatesTokenCount"),
        (
            "/v1beta/models/m:streamGenerateContent",
            "/2/usageMetadata/promptTokenCount",
            "/2/usageMetadata/candidatesTokenCount",
        ),
    ] {
        let reply = json(&provider, "a", path, &body).await;
        assert_eq!((reply.pointer(input), reply.pointer(output)), (Some(&json!(9)), Some(&json!(20))), "{path}");
    }
    assert_eq!(json(&provider, "a", "/v1/messages/count_tokens", &body).await["input_tokens"], 9);
    let totals = &provider.totals()["a"];
    assert_eq!((totals.calls, totals.completed.tokens()), (5, 5 * 29));
}

#[tokio::test]
async fn a_chat_stream_has_usage_only_when_asked() {
    let provider = provider(json!({})).await;
    let mut body = hello(true, json!({}));
    for include_usage in [false, true] {
        body["stream_options"] = json!({"include_usage": include_usage});
        let text = post(&provider, "a", CHAT, &body).await.unwrap().text().await.unwrap();
        assert_eq!(text.contains(r#""total_tokens":25"#), include_usage);
        assert!(text.ends_with("data: [DONE]\n\n"));
    }
}

#[tokio::test]
async fn refusals_come_in_each_vendors_shape() {
    let provider = provider(json!({"limits": {"rpm": 1}})).await;
    let body = hello(false, json!({}));
    assert_eq!(post(&provider, "a", CHAT, &body).await.unwrap().headers()["x-ratelimit-remaining-requests"], "0");
    for (path, field, value, has_header) in [
        (CHAT, "/error/code", "rate_limit_exceeded", true),
        ("/openai/deployments/d/chat/completions", "/error/code", "429", true),
        ("/v1/messages", "/error/type", "rate_limit_error", true),
        ("/v1beta/models/m:generateContent", "/error/status", "RESOURCE_EXHAUSTED", false),
    ] {
        let response = post(&provider, "a", path, &body).await.unwrap();
        assert_eq!((response.status().as_u16(), response.headers().contains_key("retry-after")), (429, has_header));
        assert_eq!(response.json::<Value>().await.unwrap().pointer(field).unwrap(), value);
    }
    assert!(json(&provider, "sk-wrong", CHAT, &body).await["error"]["message"].as_str().unwrap().contains("sk-wrong"));
    assert_eq!([41_724, 578_016, 120, 0].map(openai::duration), ["41.724s", "9m38.016s", "120ms", "0s"]);
}

#[tokio::test]
async fn stored_state_is_valid_only_on_its_account() {
    let provider = provider(json!({})).await;
    let first = json!({"model": "m", "input": "Hi", "include": ["reasoning.encrypted_content"]});
    let first = json(&provider, "a", "/v1/responses", &first).await;
    for next in
        [json!({"model": "m", "previous_response_id": first["id"]}), json!({"model": "m", "input": first["output"]})]
    {
        assert_eq!(post(&provider, "a", "/v1/responses", &next).await.unwrap().status(), 200);
        assert_eq!(post(&provider, "b", "/v1/responses", &next).await.unwrap().status(), 400);
    }
}

#[tokio::test]
async fn broken_and_abandoned_calls_count_as_aborted() {
    let provider = provider(json!({})).await;
    let send = async |simulate| post(&provider, "a", CHAT, &hello(true, simulate)).await.unwrap();
    assert!(send(json!({"reset_after_events": 2})).await.text().await.is_err());
    assert!(send(json!({"error_after_events": 2})).await.text().await.unwrap().contains("rate_limit_exceeded"));
    drop(send(json!({"hang_after_events": 2})).await);
    let settled = async {
        while provider.totals()["a"].in_flight > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), settled).await.unwrap();
    let totals = &provider.totals()["a"];
    assert_eq!((totals.completed.calls, totals.aborted.calls, totals.aborted.output_tokens), (0, 3, 24));
}

#[tokio::test]
async fn the_control_api_changes_an_account() {
    let provider = provider(json!({})).await;
    let (url, body) = (provider.url() + "/_sim", hello(false, json!({})));
    let fault = json!({"times": 1, "reply": {"status": 503, "body": "busy now", "chunks": [3]}});
    client().put(format!("{url}/accounts/a/fault")).json(&fault).send().await.unwrap().error_for_status().unwrap();
    let response = post(&provider, "a", CHAT, &body).await.unwrap();
    assert_eq!((response.status().as_u16(), response.text().await.unwrap().as_str()), (503, "busy now"));
    assert_eq!(post(&provider, "a", CHAT, &body).await.unwrap().status(), 200);

    let patch = json!({"rules": {"limits": {"rpm": 1}}});
    client().patch(format!("{url}/accounts/a")).json(&patch).send().await.unwrap().error_for_status().unwrap();
    assert_eq!(post(&provider, "a", CHAT, &body).await.unwrap().status(), 429);
    assert!(provider.set_fault("a", &json!({"rest": true})).is_err());
    provider.set_fault("a", &json!({"reset": true})).unwrap();
    assert!(post(&provider, "a", CHAT, &body).await.is_err());

    let received: Vec<Received> = client().get(format!("{url}/requests")).send().await.unwrap().json().await.unwrap();
    assert_eq!((received.len(), received[0].body.clone()), (4, Some(body.to_string())));
    client().post(format!("{url}/reset")).send().await.unwrap();
    assert_eq!(post(&provider, "a", CHAT, &body).await.unwrap().status(), 200);
    assert_eq!(provider.totals()["a"].calls, 1);
}

#[tokio::test]
async fn the_load_report_agrees_with_the_provider() {
    let provider = provider(json!({"limits": {"rpm": 30}})).await;
    let targets = json!([{"url": provider.url()}, {"url": provider.url() + "/unused", "weight": 0}]);
    let flow = json!({"targets": targets, "keys": ["a"], "workload": {"rate": 500}, "max_calls": 50});
    let report = load::run(serde_json::from_value(json!({"flows": {"f": flow}})).unwrap()).await.unwrap();
    let (report, totals) = (&report.flows["f"], &provider.totals()["a"]);
    assert_eq!((report.sent, report.with_status(200), report.with_status(429)), (50, 30, 20));
    assert_eq!(
        (report.input_tokens, report.output_tokens),
        (totals.completed.input_tokens, totals.completed.output_tokens)
    );
    assert!(provider.requests().iter().all(|request| request.path == "/chat/completions"));
}
