//! The rules of estimates, at sizes and in forms that the recordings lack.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use serde_json::{Value, json};
use sluice_governor::Kind;

use crate::support::*;

/// What one part adds to a chat request.
fn cost(model: &str, part: Value) -> u64 {
    let tokens = |content| {
        let body = json!({"model": model, "messages": [{"role": "user", "content": content}]});
        estimate(CHAT, Kind::OpenRouter, body.to_string().replace('/', "\\/")).input_tokens
    };
    tokens(json!([part])) - tokens(json!([]))
}

fn png(width: u32, height: u32) -> Vec<u8> {
    [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..], &width.to_be_bytes(), &height.to_be_bytes(), &[0xff; 100_000]].concat()
}

fn image(bytes: &[u8], detail: &str) -> Value {
    json!({"image_url": {"url": format!("data:image/png;base64,{}", STANDARD.encode(bytes)), "detail": detail}})
}

#[test]
fn images_count_by_their_dimensions() {
    for (model, width, height, detail, tokens) in [
        ("gpt-4o", 1024, 1024, "high", 765),
        ("gpt-4o", 2048, 4096, "auto", 1105),
        ("gpt-4o", 2048, 4096, "low", 85),
        ("openai/gpt-4o-mini", 100, 100, "auto", 8500),
        ("gpt-4.1-nano", 540, 360, "auto", 502),
        ("claude-sonnet-4-5-20250929", 1001, 1001, "auto", 1296),
        ("claude-opus-4-20250514", 8000, 8000, "auto", 1568),
        ("claude-opus-4-7", 8000, 8000, "auto", 4784),
        ("gemini-2.0-flash", 540, 360, "auto", 1806),
        ("gemini-2.5-pro", 540, 360, "auto", 258),
    ] {
        assert_eq!(cost(model, image(&png(width, height), detail)), tokens, "{model}");
    }
}

#[test]
fn a_jpeg_is_measured_behind_its_metadata() {
    let frame = [0xff, 0xc0, 0, 17, 8, 0, 56, 0, 84];
    let jpeg = [&[0xff, 0xd8, 0xff, 0xe1, 0xc0, 0x02][..], &[0xfb; 0xc000], &frame, &[0; 64]].concat();
    let part = json!({"image_url": format!("data:image/jpeg;base64,{}", URL_SAFE.encode(jpeg))});
    assert_eq!(cost("claude-haiku-4-5", part), 2 * 3);
}

#[test]
fn documents_count_by_pages_and_sound_by_seconds() {
    let pdf =
        format!("%PDF-1.4\n{}endobj 2 0 obj <</Type/Pages/Kids[3 0 R]/Count 12>> endobj %%EOF", "?".repeat(90_000));
    assert_eq!(cost("gemini-2.5-pro", json!({"file": {"file_data": STANDARD.encode(pdf)}})), 12 * 258);
    let wav = [&b"RIFF"[..], &[0; 24], &8000_u32.to_le_bytes(), &[0; 79_968]].concat();
    assert_eq!(cost("gemini-2.5-pro", json!({"input_audio": {"data": STANDARD.encode(wav)}})), 10 * 32);
}

#[test]
fn given_tokens_are_certain_and_guesses_are_not() {
    let given = estimate("/embeddings", Kind::OpenAi, json!({"model": "m", "input": [[1, 2, 3], [4]]}));
    assert_eq!((given.input_tokens, given.certain_tokens), (4, 4));
    let link = json!({"model": "m", "input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]});
    let link = estimate(RESPONSES, Kind::OpenAi, link);
    assert!(link.hidden_input && link.input_tokens > 1000 && link.certain_tokens == 0);
}

#[test]
fn anthropic_caches_only_up_to_the_last_mark() {
    let text = "word ".repeat(2000);
    let share = |mark: Value| {
        let system = json!([{"type": "text", "text": text, "cache_control": mark}]);
        let body = json!({"model": "m", "system": system, "messages": [{"role": "user", "content": text}]});
        let estimate = estimate(MESSAGES, Kind::Anthropic, body);
        (100.0 * estimate.cacheable_tokens as f64 / estimate.input_tokens as f64).round()
    };
    assert_eq!([share(Value::Null), share(json!({"type": "ephemeral"}))], [0.0, 50.0]);
}

#[test]
fn deferred_tools_cost_nothing() {
    let tool = json!({"name": "f", "description": "word ".repeat(500), "defer_loading": true});
    let tokens = |tools| estimate(MESSAGES, Kind::Anthropic, json!({"model": "m", "tools": tools, "messages": [{}]}));
    assert_eq!(tokens(json!([tool])).input_tokens, tokens(json!([])).input_tokens);
}

#[test]
fn more_pieces_than_are_kept_still_count() {
    let body = format!(r#"{{"model":"m","input":[{}"word"]}}"#, r#""word","#.repeat(299_999));
    assert!(estimate("/embeddings", Kind::OpenAi, body).input_tokens.abs_diff(300_000) < 6000);
}
