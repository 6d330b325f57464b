//! What callers and providers send. An input's first bytes choose the circumstances.

use std::sync::{LazyLock, Mutex};

use serde::de::IgnoredAny;
use sluice_dialects::*;
use sluice_governor::{Api, Kind, Time};
use sluice_tokens::{Counter, Encoding};

const NOW: Time = Time(1_800_000_000_000);
const PATHS: [&str; 8] = [
    "/v1/chat/completions",
    "/v1/messages?beta=true",
    "/v1/responses",
    "/v1beta/models/m:streamGenerateContent?alt=sse&key=k",
    "/openai/deployments/d/completions?api-version=2024-10-21",
    "/v1/embeddings",
    "/v1beta/models/m:batchEmbedContents",
    "/v1beta/models/m:countTokens",
];
const APIS: [Api; 5] = [Api::Chat, Api::Messages, Api::Responses, Api::GenerateContent, Api::Embeddings];
const MODELS: [&str; 5] = ["gpt-4o", "gpt-5", "claude-sonnet-4-5", "gemini-2.5-flash", "llama-3.3-70b"];

static COUNTER: LazyLock<Mutex<Counter>> = LazyLock::new(|| Mutex::new(Counter::with_seed(1)));

fn one_of<T: Copy>(items: &[T], choice: u8) -> T {
    items[usize::from(choice) % items.len()]
}

fn numbered(texts: &[&str]) -> Vec<Vec<u8>> {
    (0..).zip(texts).map(|(number, text)| [&[number, number, 255], text.as_bytes()].concat()).collect()
}

fn is_json(bytes: &[u8]) -> bool {
    str::from_utf8(bytes)
        .is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text.trim_start_matches('\u{feff}')).is_ok())
}

pub fn request(input: &[u8]) -> Option<()> {
    let (&[path, kind, flags], body) = input.split_first_chunk()?;
    let Ok(Route::Call(call)) = Route::of("POST", one_of(&PATHS, path)) else { unreachable!() };
    let mut request = Request::scan(&call, body).ok()?;
    let (kind, model) = (one_of(&Kind::ALL, kind), one_of(&MODELS, flags >> 2));
    let estimate = request.estimate(Family::of(kind, model), &mut COUNTER.lock().unwrap());
    assert!(is_json(body) && estimate.certain_tokens <= estimate.input_tokens);

    let (ask_stream_usage, max_output) = (flags & 1 == 1, (flags & 2 == 2).then_some(2000));
    let edits = request.outline.edits(Destination { kind, model, ask_stream_usage, max_output });
    let (start, rest) = body.split_at(edits.prefix_len());
    let edited = [&edits.apply(start), rest].concat();
    let again = Request::scan(&call, &edited).expect("an edited body that is still valid").outline;
    assert!(is_json(&edited) && (call.model.is_some() || again.model == model));
    Some(())
}

pub fn requests() -> Vec<Vec<u8>> {
    numbered(&[
        r#"{"model":"m","stream":true,"max_tokens":9000,"tools":[{"function":{"name":"f","parameters":{"properties":{"a":{"enum":[1]}}}}}],
            "messages":[{"role":"user","content":[{"text":"Hi \u00e9\n"},{"image_url":{"url":"data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAAB"}}]}]}"#,
        r#"{"model":"m","max_tokens":9000,"thinking":{"budget_tokens":5000},"system":[{"text":"a","cache_control":{}}],
            "messages":[{"content":[{"type":"document","source":{"type":"base64","media_type":"application/pdf","data":"JVBERi0x"}}]}]}"#,
        r#"{"model":"m","previous_response_id":"resp_1","input":[{"type":"reasoning","encrypted_content":"abc"},{"role":"user","content":"x"}]}"#,
        r#"{"generationConfig":{"maxOutputTokens":9000},"contents":[{"parts":[{"inlineData":{"mimeType":"audio/wav","data":"UklGRiQAAABXQVZFZm10IBAAAAAB"}}]}]}"#,
        r#"{"prompt":[[1,2],[3]],"n":2,"stream":true,"stream_options":{"include_usage":false}}"#,
        r#"{"model":"m","input":["a","b"]}"#,
        r#"{"requests":[{"model":"models/m","content":{"parts":[{"text":"a"}]}}]}"#,
        r#"{"generateContentRequest":{"model":"models/m","contents":[{"parts":[{"text":"a"}]}]}}"#,
    ])
}

pub fn reply(input: &[u8]) -> Option<()> {
    let (&[api, kind, cut], body) = input.split_first_chunk()?;
    for rewrites in [false, true] {
        let seal = rewrites.then(|| Seal::new(b"secret", 1, "tenant"));
        let mut reader = Reader::new(one_of(&APIS, api), one_of(&Kind::ALL, kind), rewrites, seal);
        let chunks = body.chunks(usize::from(cut) + 1).map(|chunk| (chunk, false));
        for (chunk, is_last) in chunks.chain([(&[][..], true)]) {
            assert!(reader.feed(chunk, is_last).is_none() || rewrites);
        }
        let _ = (reader.usage(), reader.output_seen(), reader.failure(&[], NOW));
    }
    Some(())
}

pub fn replies() -> Vec<Vec<u8>> {
    numbered(&[
        "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\ndata: {\"choices\":[],\"usage\":{\"prompt_tokens\":5,\"total_tokens\":9}}\n\ndata: [DONE]\n\n",
        "data: {\"message\":{\"usage\":{\"input_tokens\":5,\"iterations\":[{\"output_tokens\":1}]}}}\n\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n",
        "data: {\"response\":{\"id\":\"resp_1\",\"output\":[{\"encrypted_content\":\"x\"}],\"usage\":{\"output_tokens\":3}}}\r\n\r\n",
        r#"[{"usageMetadata":{"promptTokenCount":5,"thoughtsTokenCount":2}}]"#,
    ])
}

/// Header lines, an empty line, and an error's body.
pub fn failure(input: &[u8]) -> Option<()> {
    let (&[kind, status, _], message) = input.split_first_chunk()?;
    let (head, body) = message.split_at(message.windows(2).position(|pair| pair == b"\n\n")?);
    let header = |line| <[u8]>::iter(line).position(|byte| *byte == b':').map(|at| (&line[..at], &line[at + 1..]));
    let headers: Vec<Header> = head.split(|byte| *byte == b'\n').filter_map(header).collect();
    let kind = one_of(&Kind::ALL, kind);
    classify(kind, one_of(&[429, 400, 401, 402, 403, 404, 413, 500, 529], status), &headers, body, NOW);
    let is_consistent = |it: &sluice_governor::LimitReport| it.limit.is_none() || it.remaining <= it.limit;
    assert!(limit_reports(kind, &headers).iter().all(is_consistent));
    Some(())
}

pub fn failures() -> Vec<Vec<u8>> {
    numbered(&[
        "x-ratelimit-limit-tokens:100\nx-ratelimit-remaining-tokens:0\nx-ratelimit-reset-tokens:6m0.5s\n\n{\"error\":{\"code\":\"rate_limit_exceeded\",\"message\":\"on tokens per min (TPM): Limit 100, Used 90, Requested 20. Please try again in 1.5s.\"}}",
        "retry-after:Wed, 21 Oct 2026 07:28:00 GMT\nx-ratelimit-renewalperiod-requests:10\nretry-after-ms:5\n\n{}",
        "anthropic-ratelimit-input-tokens-remaining:0\nanthropic-ratelimit-input-tokens-reset:2027-01-01T00:00:00Z\n\n{\"error\":{\"type\":\"rate_limit_error\"}}",
        "a:b\n\n[{\"error\":{\"details\":[{\"violations\":[{\"quotaId\":\"RequestsPerDay\",\"quotaValue\":\"50\"}]},{\"retryDelay\":\"7s\"}]}}]",
    ])
}

pub fn path(input: &[u8]) -> Option<()> {
    let (&[kind, ..], target) = input.split_first_chunk::<3>()?;
    let target = str::from_utf8(target).ok()?;
    query_key(target);
    let Route::Call(call) = Route::of("POST", target).ok()? else { return None };
    let path = upstream_path(&call, one_of(&Kind::ALL, kind), "/base", call.model.as_deref().unwrap_or("m"));
    assert!(path.starts_with("/base/") && !path.contains("/../") && path.bytes().all(|it| it.is_ascii_graphic()));
    Some(())
}

pub fn paths() -> Vec<Vec<u8>> {
    numbered(&PATHS)
}

pub fn tokens(input: &[u8]) -> Option<()> {
    let text = String::from_utf8_lossy(input);
    let references = [tiktoken_rs::o200k_base_singleton(), tiktoken_rs::cl100k_base_singleton()];
    for (encoding, reference) in [Encoding::O200k, Encoding::Cl100k].into_iter().zip(references) {
        let count = COUNTER.lock().unwrap().count_all(encoding, &[&text]);
        assert_eq!(count.tokens, reference.encode_ordinary(&text).len() as u64);
    }
    Some(())
}
