//! Streams and bodies that the recordings lack, and sealing.

use serde_json::json;
use sluice_dialects::{Reader, Seal};
use sluice_governor::{Api, Cause, Kind, Span, Usage};

use crate::support::*;

const DELTA: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}],\"usage\":null}\r\n\r\n";
const USAGE: &str = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":3,\"completion_tokens\":5}}\r\n\r\n";

/// Reads `body` in chunks of every size, which must all give the same.
fn read(api: Api, kind: Kind, body: &str) -> Reader {
    let at = |size| {
        let mut reader = Reader::new(api, kind, false, None);
        assert_eq!(feed(&mut reader, body.as_bytes(), || size), body.as_bytes());
        reader
    };
    let whole = at(usize::MAX);
    for cut in (1..body.len()).map(at) {
        assert_eq!((cut.usage(), cut.failure(&[], NOW)), (whole.usage(), whole.failure(&[], NOW)));
    }
    whole
}

fn usage(reader: &Reader) -> (u64, u64) {
    let Usage { input, output, .. } = reader.usage().unwrap().usage;
    (input, output)
}

#[test]
fn a_gemini_array_gives_its_last_usage() {
    let element = |output| {
        let usage = json!({"promptTokenCount": 9, "toolUsePromptTokenCount": 1, "candidatesTokenCount": output});
        json!({"candidates": [{"content": {"parts": [{"text": "}\"usageMetadata\":{\\"}]}}], "usageMetadata": usage})
    };
    let body = format!("[{:#}\r\n,\r\n{:#}\n]", element(2), element(7));
    assert_eq!(usage(&read(Api::GenerateContent, Kind::Gemini, &body)), (10, 7));
}

#[test]
fn usage_is_found_by_its_path() {
    let body = json!({
        "content": [{"type": "tool_use", "input": {"usage": {"input_tokens": 1}, "error": {"type": "billing_error"}}}],
        "usage": {"input_tokens": 162, "iterations": [{"input_tokens": 99_195}], "output_tokens": 4},
    });
    let reader = read(Api::Messages, Kind::Anthropic, &format!("\n\n{body}"));
    assert_eq!((usage(&reader), reader.failure(&[], NOW)), ((162, 4), None));
}

#[test]
fn what_only_the_total_shows_is_counted() {
    let body = r#"{"usage":{"prompt_tokens":9,"completion_tokens":248,"total_tokens":632}}"#;
    assert_eq!(usage(&read(Api::Chat, Kind::Mistral, body)), (384, 248));
    assert_eq!(usage(&read(Api::Chat, Kind::Xai, body)), (9, 623));
}

#[test]
fn errors_inside_a_success_are_found() {
    let failed = r#"data: {"type":"response.failed","response":{"error":null,"usage":null}}"#;
    let limited = format!("{failed}\n\ndata: {}", json!({"type": "error", "error": {"type": "too_many_requests"}}));
    for (api, kind, event, cause) in [
        (Api::Responses, Kind::Azure, &*limited, Cause::MinuteLimit),
        (Api::Responses, Kind::Azure, failed, Cause::Overloaded),
        (Api::Responses, Kind::OpenAi, r#"data: {"code":"insufficient_quota","type":"error"}"#, Cause::NoCredit),
        (Api::Responses, Kind::OpenAi, r#"data: {"response":{"error":{"code":"invalid_prompt"}}}"#, Cause::BadRequest),
        (Api::Messages, Kind::Anthropic, r#"data: {"error":{"type":"overloaded_error"}}"#, Cause::Overloaded),
        (Api::Chat, Kind::OpenAi, r#"data: {"error":{"type":"server_error"}}"#, Cause::Overloaded),
        (Api::GenerateContent, Kind::Gemini, "{\n  \"error\": {\n    \"code\": 429\n  }\n}", Cause::MinuteLimit),
    ] {
        let reader = read(api, kind, &format!(": a \"comment {{\n\n{event}\n\n"));
        assert_eq!(reader.failure(&[], NOW).map(|failure| failure.cause), Some(cause), "{event}");
    }
    let failure = read(Api::Responses, Kind::Azure, &limited).failure(&headers(&[("retry-after", "7")]), NOW);
    assert_eq!(failure.unwrap().wait, Some(Span(7000)));
    let body = read(Api::Chat, Kind::OpenRouter, r#"  {"error":{"code":502}}"#);
    assert_eq!(body.failure(&[], NOW).unwrap().cause, Cause::Overloaded);
}

#[test]
fn the_usage_chunk_is_hidden_at_every_cut() {
    let first = "data: {\"choices\":[],\"prompt_filter_results\":[]}\r\n\r\n";
    let body = [first, DELTA, USAGE, "data: [DONE]"].concat();
    for size in 1..=body.len() {
        let mut reader = Reader::new(Api::Chat, Kind::Azure, true, None);
        assert_eq!(feed(&mut reader, body.as_bytes(), || size), body.replace(USAGE, "").as_bytes());
        assert_eq!(usage(&reader), (3, 5));
    }
}

#[test]
fn deltas_pass_without_a_copy_or_a_delay() {
    let mut reader = Reader::new(Api::Chat, Kind::OpenAi, true, None);
    let (start, end) = DELTA.split_at(30);
    for chunk in [DELTA, start, end] {
        assert_eq!(reader.feed(chunk.as_bytes(), false), None);
    }
    assert_eq!((reader.usage(), reader.output_seen()), (None, 2));
}

#[test]
fn an_aborted_anthropic_stream_has_its_input_and_a_guess() {
    let start = "event: a\ndata: {\"message\":{\"usage\":{\"input_tokens\":8,\"output_tokens\":1}}}\n\n";
    let mut reader = Reader::new(Api::Messages, Kind::Anthropic, false, None);
    reader.feed([start, &"event: b\ndata: {}\n\n".repeat(40)].concat().as_bytes(), false);
    assert_eq!((usage(&reader), reader.usage().unwrap().is_final), ((8, 1), false));
    assert!(reader.output_seen() >= 40);
}

fn sealed(seal: &Seal, response: &str) -> serde_json::Value {
    json(feed(&mut Reader::new(Api::Responses, Kind::OpenAi, false, Some(seal.clone())), response.as_bytes(), || 5))
}

#[test]
fn a_seal_binds_secret_account_tenant_and_value() {
    let seal = Seal::new(b"secret", 7, "search");
    let id = sealed(&seal, r#"{"id":"resp_00ff"}"#)["id"].as_str().unwrap().to_owned();
    assert!(id.starts_with("resp_") && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));
    let state = |id: &str| scan(RESPONSES, json!({"model": "m", "previous_response_id": id})).unwrap().state.remove(0);
    assert_eq!((state(&id).account(), seal.verifies(&state(&id))), (Some(7), true));
    for other in [Seal::new(b"other", 7, "search"), Seal::new(b"secret", 8, "search"), Seal::new(b"secret", 7, "ads")] {
        assert!(!other.verifies(&state(&id)));
    }
    assert!(!seal.verifies(&state(&id.replacen("resp_A", "resp_B", 1))));
    assert!(!seal.verifies(&state("resp_00ff")));
}

#[test]
fn escapes_do_not_break_a_seal() {
    let seal = Seal::new(b"secret", 7, "search");
    let output = sealed(&seal, r#"{"output":[{"encrypted_content":"a\/b="}]}"#)["output"].take();
    let body = json!({"model": "m", "input": output}).to_string().replace('=', "\\u003d");
    assert!(seal.verifies(&scan(RESPONSES, &body).unwrap().state[0]));
    assert_eq!(json(edit(RESPONSES, &body, to(Kind::OpenAi, "m")))["input"][0]["encrypted_content"], "a/b=");
}

#[test]
fn what_a_reply_echoes_is_not_sealed() {
    let echo = r#"{"metadata":{"id":"resp_00ff","encrypted_content":"x"},"tools":[{"encrypted_content":"x"}]}"#;
    assert_eq!(sealed(&Seal::new(b"secret", 7, "search"), echo), json(echo));
}

#[test]
fn passes_that_anthropic_leaves_out_are_reported_apart() {
    let pass =
        |kind, input| json!({"type": kind, "input_tokens": input, "cache_read_input_tokens": 1, "output_tokens": 7});
    let passes = [pass("compaction", 99_195), pass("message", 162), pass("advisor_message", 3)];
    let body = json!({"usage": {"input_tokens": 162, "iterations": passes, "output_tokens": 7}});
    let reader = read(Api::Messages, Kind::Anthropic, &body.to_string());
    assert_eq!(usage(&reader), (162, 7));
    assert_eq!(reader.usage().unwrap().passes, Usage { input: 99_200, cache_read: 2, cache_write: 0, output: 14 });
}
