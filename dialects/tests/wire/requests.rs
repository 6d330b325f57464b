//! What a scan finds, what it refuses, and the edits that follow from it.

use serde_json::json;
use sluice_dialects::{Destination, MAX_ITEMS, MAX_NESTING, Request, ScanError, StateKind};
use sluice_governor::{Kind, Needs};

use crate::support::*;

#[test]
fn a_scan_finds_what_admission_needs() {
    let body = json!({
        "model": "m", "stream": true, "max_completion_tokens": 1e3, "n": 3, "user": "old", "safety_identifier": "new",
        "tools": [{"type": "function", "function": {"name": "f"}}], "response_format": {"type": "json_object"},
        "messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://a.test/b"}}]}],
    });
    let outline = scan(CHAT, body).unwrap();
    assert_eq!((&*outline.model, outline.stream, outline.output_cap, outline.choices), ("m", true, Some(1000), 3));
    assert_eq!(outline.needs, Needs { tools: true, structured_output: true, vision: true, audio: false });
    assert_eq!(outline.end_user.as_deref(), Some("new"));

    let gemini = scan(GEMINI, json!({"generation_config": {"max_output_tokens": "70", "candidateCount": 2}})).unwrap();
    assert_eq!((gemini.output_cap, gemini.choices), (Some(70), 2));
    for (prompt, choices) in [(json!("a"), 4), (json!([1, 2, 3]), 4), (json!(["a", "b"]), 8), (json!([[1], [2]]), 8)] {
        let body = json!({"model": "m", "prompt": prompt, "n": 2, "best_of": 4});
        assert_eq!(scan("/completions", body).unwrap().choices, choices);
    }
}

#[test]
fn odd_but_valid_bodies_pass() {
    for body in [
        r#"{"model":"m","models":[],"fallbacks":"default","route":null}"#,
        "\u{feff}{\"model\":\"m\"}",
        r#"{"model":"m","messages":[{"role":"assistant","content":null,"tool_calls":null}],"n":null}"#,
        r#"{"model":"m","messages":[{"content":"\ud83d <|endoftext|> \udc00\ud83d\ude00"}]}"#,
        r#" {"x":{"model":1,"model":2},"mod\u0065l":"m","top_p":1,"top_p":1} "#,
    ] {
        assert_eq!(scan(CHAT, body).unwrap().model, "m");
        assert!(estimate(CHAT, Kind::OpenAi, body).input_tokens < 30);
    }
}

#[test]
fn ambiguous_and_broken_bodies_are_refused() {
    for (body, error) in [
        (r#"{"model":"a","\u006dodel":"b"}"#, ScanError::Repeated("model")),
        (r#"{"model":"a","MODEL":"b"}"#, ScanError::Repeated("model")),
        (r#"{"model":"a","ſtream":true}"#, ScanError::WrongCase("stream")),
        (r#"{"model":"a","max_tokens":1,"max_tokens":9}"#, ScanError::Repeated("max_tokens")),
        (r#"{"stream_options":{"include_usage":true,"include_usage":false}}"#, ScanError::Repeated("include_usage")),
        (r#"{"model":"a","stream":"true"}"#, ScanError::WrongType("stream", "true or false")),
        (r#"{"model":"a"} x"#, ScanError::Syntax(14)),
        (r#"{"model":"a","models":["b"]}"#, ScanError::OtherModels("models")),
        (r#"{"model":"a","route":"fallback"}"#, ScanError::OtherModels("route")),
        (r#"{"model":"a","fallbacks":[{"model":"b"}]}"#, ScanError::OtherModels("fallbacks")),
        ("{}", ScanError::NoModel),
        ("[]", ScanError::NotAnObject),
        ("", ScanError::NotAnObject),
    ] {
        assert_eq!(scan(CHAT, body).unwrap_err(), error, "{body}");
    }
    let both = r#"{"generationConfig":{},"generation_config":{}}"#;
    assert_eq!(scan(GEMINI, both).unwrap_err(), ScanError::Repeated("generationConfig"));
    assert_eq!(Request::scan(&call(CHAT), b"{\"model\":\"\xff\"}").unwrap_err(), ScanError::NotUtf8);
}

#[test]
fn nesting_and_lists_have_limits() {
    let nested =
        |depth| format!(r#"{{"model":"m","messages":{}1{}}}"#, r#"{"content":"#.repeat(depth), "}".repeat(depth));
    assert!(scan(MESSAGES, nested(MAX_NESTING as usize - 1)).is_ok());
    assert_eq!(scan(MESSAGES, nested(MAX_NESTING as usize)).unwrap_err(), ScanError::TooDeep);
    let images = json!({"model": "m", "messages": [{"content": vec![json!({"image_url": ""}); MAX_ITEMS + 1]}]});
    assert_eq!(scan(CHAT, images).unwrap_err(), ScanError::TooMany("media parts"));
}

#[test]
fn a_conversation_keeps_its_key_as_it_grows() {
    let outline =
        |system, messages| scan(MESSAGES, json!({"model": "m", "system": system, "messages": messages})).unwrap();
    let marked = json!([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]);
    let first = outline("Be kind", json!([{"role": "user", "content": marked}]));
    let turn = |role, text| json!({"role": role, "content": text});
    let later = outline("Be kind", json!([turn("user", "Hi"), turn("assistant", "Yes?"), turn("user", "Bye")]));
    assert_eq!(first.conversation_key, later.conversation_key);
    assert_eq!((first.has_history, later.has_history), (false, true));
    assert_ne!(first.conversation_key, outline("Be kind", json!([turn("user", "Ho")])).conversation_key);
    assert_ne!(first.conversation_key, outline("Be rude", json!([turn("user", "Hi")])).conversation_key);

    let keyed = |input| scan(RESPONSES, json!({"model": "m", "prompt_cache_key": "k", "input": input})).unwrap();
    assert_eq!(keyed("a").conversation_key, keyed("b").conversation_key);
}

#[test]
fn references_to_stored_state_are_listed() {
    for (path, member, kinds) in [
        (RESPONSES, r#""previous_response_id":"resp_1""#, &[StateKind::Response][..]),
        (RESPONSES, r#""previous_response_id":null,"input":[{"type":"message","role":"user","id":"a"}]"#, &[]),
        (RESPONSES, r#""conversation":{"id":"conv_1"}"#, &[StateKind::Conversation]),
        (RESPONSES, r#""input":[{"id":"a"},{"type":"item_reference","id":"b"}]"#, &[StateKind::Item]),
        (
            RESPONSES,
            r#""input":[{"type":"reasoning","id":"a","encrypted_content":"x"}]"#,
            &[StateKind::EncryptedContent],
        ),
        (GEMINI, r#""cachedContent":"cachedContents/1""#, &[StateKind::CachedContent]),
        (CHAT, r#""messages":[{"content":[{"file":{"file_id":"f"}}]}]"#, &[StateKind::File]),
        (RESPONSES, r#""input":[{"role":"user","content":[{"file_id":"f"}]}]"#, &[StateKind::File]),
        (RESPONSES, r#""input":[{"role":"user","content":[{"file_id":null}]}]"#, &[]),
        (RESPONSES, r#""input":[{"type":"code_interpreter_call","container_id":"c"}]"#, &[StateKind::File]),
        (RESPONSES, r#""tools":[{"vector_store_ids":["v"]}]"#, &[StateKind::File]),
        (RESPONSES, r#""tools":[{"container":"c"}]"#, &[StateKind::File]),
        (RESPONSES, r#""tools":[{"container":{"type":"auto","file_ids":["f"]}}]"#, &[StateKind::File]),
        (RESPONSES, r#""tools":[{"container":{"type":"auto","file_ids":[]}}]"#, &[]),
        (RESPONSES, r#""tools":[{"parameters":{"default":{"file_id":"f"}}}]"#, &[]),
        (MESSAGES, r#""container":"c""#, &[StateKind::File]),
        (MESSAGES, r#""container":{"skills":[]}"#, &[]),
        (MESSAGES, r#""messages":[{"content":[{"source":{"type":"file","file_id":"f"}}]}]"#, &[StateKind::File]),
        (MESSAGES, r#""messages":[{"content":[{"type":"container_upload","file_id":"f"}]}]"#, &[StateKind::File]),
        (MESSAGES, r#""messages":[{"content":[{"type":"tool_use","input":{"file_id":"f"}}]}]"#, &[]),
        (GEMINI, r#""tools":[{"fileSearch":{"fileSearchStoreNames":["s"]}}]"#, &[StateKind::File]),
        (GEMINI, r#""contents":[{"parts":[{"fileData":{"fileUri":"files/f"}}]}]"#, &[StateKind::File]),
        (GEMINI, r#""contents":[{"parts":[{"fileData":{"fileUri":"https://video.example/1"}}]}]"#, &[]),
    ] {
        let state = scan(path, format!(r#"{{"model":"m",{member}}}"#)).unwrap().state;
        assert_eq!(state.iter().map(|state| state.kind).collect::<Vec<_>>(), kinds, "{member}");
        assert!(state.iter().all(|state| state.account().is_none()));
    }
}

#[test]
fn stream_usage_is_asked_for_without_touching_other_bytes() {
    let ask = Destination { ask_stream_usage: true, ..to(Kind::OpenAi, "m") };
    let body = |options| format!(r#"{{ "model": "m", "stream": true, "stream_options": {options} }}"#);
    for (options, edited) in [
        ("null", r#"{"include_usage":true}"#),
        ("{ }", r#"{"include_usage":true }"#),
        (r#"{"a": 1.0}"#, r#"{"include_usage":true,"a": 1.0}"#),
        (r#"{"include_usage": false}"#, r#"{"include_usage": true}"#),
    ] {
        assert_eq!(edit(CHAT, &body(options), ask), body(edited));
        assert!(scan(CHAT, body(options)).unwrap().edits(ask).hide_usage);
        assert_eq!(scan(CHAT, body(edited)).unwrap().edits(ask), Default::default());
    }
    assert_eq!(scan(CHAT, r#"{"model":"m","stream":true}"#).unwrap().edits(ask).prefix_len(), 1);
    assert!(scan(RESPONSES, r#"{"model":"m","stream":true}"#).unwrap().edits(ask).is_empty());
}

#[test]
fn the_model_is_renamed_wherever_it_stands() {
    let deployment = "/openai/deployments/d/embeddings?api-version=2024-02-01";
    assert_eq!(edit(deployment, "{}", to(Kind::OpenAi, "a\"b")), r#"{"model":"a\"b"}"#);
    assert_eq!(edit(deployment, "{}", to(Kind::Azure, "e")), "{}");
    assert_eq!(edit(deployment, r#"{"model":"other"}"#, to(Kind::OpenAi, "d")), r#"{"model":"d"}"#);
    let batch = r#"{"requests":[{"model":"models/m"},{"model":"models/x"}]}"#;
    assert_eq!(edit("/models/m:batchEmbedContents", batch, to(Kind::Gemini, "m")), batch.replace("/x", "/m"));
    let count = r#"{"generateContentRequest":{"model":"models/m"}}"#;
    assert_eq!(edit("/models/m:countTokens", count, to(Kind::Gemini, "n")), count.replace("/m", "/n"));
}

#[test]
fn max_output_lowers_or_imposes_the_cap() {
    for (path, kind, members, edited) in [
        (CHAT, Kind::OpenAi, "", r#""max_completion_tokens":50,"#),
        (CHAT, Kind::Mistral, "", r#""max_tokens":50,"#),
        (CHAT, Kind::OpenAi, r#""max_tokens":9,"#, r#""max_tokens":9,"#),
        (CHAT, Kind::Ollama, r#""max_tokens":-1,"#, r#""max_tokens":50,"#),
        (
            CHAT,
            Kind::OpenAi,
            r#""max_tokens":null,"max_completion_tokens":99,"#,
            r#""max_tokens":null,"max_completion_tokens":50,"#,
        ),
        ("/completions", Kind::OpenAi, "", ""),
        (RESPONSES, Kind::OpenAi, "", r#""max_output_tokens":50,"#),
        ("/messages/count_tokens", Kind::Anthropic, "", ""),
        (GEMINI, Kind::Gemini, "", r#""generationConfig":{"maxOutputTokens":50},"#),
        (GEMINI, Kind::Gemini, r#""generation_config":{},"#, r#""generation_config":{"maxOutputTokens":50},"#),
    ] {
        let body = |members| format!(r#"{{{members}"model":"m"}}"#);
        assert_eq!(edit(path, &body(members), Destination { max_output: Some(50), ..to(kind, "m") }), body(edited));
    }
}

#[test]
fn a_lowered_cap_takes_the_thinking_budget_with_it() {
    let budget = |tokens: u64| json!({"type": "enabled", "budget_tokens": tokens});
    for (cap, asked, most, sent) in [
        (32_000, 31_999, 8000, budget(4000)),
        (32_000, 2000, 8000, budget(2000)),
        (32_000, 2000, 1025, budget(1024)),
        (32_000, 2000, 1024, json!({"type": "disabled"})),
        // Interleaved thinking may exceed a cap that the caller chose.
        (4000, 9000, 8000, budget(9000)),
    ] {
        let body = json!({"model": "m", "max_tokens": cap, "thinking": budget(asked)}).to_string();
        let edited = json(edit(MESSAGES, &body, Destination { max_output: Some(most), ..to(Kind::Anthropic, "m") }));
        assert_eq!(edited, json!({"model": "m", "max_tokens": most.min(cap), "thinking": sent}));
    }
}
