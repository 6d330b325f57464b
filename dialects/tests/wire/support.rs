use serde_json::Value;
use sluice_dialects::{Call, Destination, Family, Header, Outline, Reader, Request, Route, ScanError};
use sluice_governor::{Estimate, Kind, Time};
use sluice_tokens::Counter;

/// 2026-08-19T14:00:00Z.
pub const NOW: Time = Time(1_787_148_000_000);

pub const CHAT: &str = "/v1/chat/completions";
pub const RESPONSES: &str = "/v1/responses";
pub const MESSAGES: &str = "/v1/messages";
pub const GEMINI: &str = "/v1beta/models/m:generateContent";

pub fn call(path: &str) -> Call {
    match Route::of("POST", path) {
        Ok(Route::Call(call)) => call,
        other => panic!("{path}: {other:?}"),
    }
}

pub fn scan(path: &str, body: impl ToString) -> Result<Outline, ScanError> {
    Request::scan(&call(path), body.to_string().as_bytes()).map(|request| request.outline)
}

pub fn estimate(path: &str, kind: Kind, body: impl ToString) -> Estimate {
    let body = body.to_string();
    let mut request = Request::scan(&call(path), body.as_bytes()).unwrap();
    request.estimate(Family::of(kind, &request.outline.model), &mut Counter::default())
}

/// A destination that asks for no change but the model's name.
pub fn to(kind: Kind, model: &str) -> Destination<'_> {
    Destination { kind, model, ask_stream_usage: false, max_output: None }
}

pub fn edit(path: &str, body: &str, to: Destination) -> String {
    let edits = scan(path, body).unwrap().edits(to);
    let (prefix, rest) = body.split_at(edits.prefix_len());
    String::from_utf8(edits.apply(prefix.as_bytes())).unwrap() + rest
}

pub fn json(text: impl AsRef<[u8]>) -> Value {
    serde_json::from_slice(text.as_ref()).unwrap()
}

pub fn headers<'a>(pairs: &[(&'a str, &'a str)]) -> Vec<Header<'a>> {
    pairs.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect()
}

/// Feeds a whole body in pieces of the sizes given, and returns what the caller would receive.
pub fn feed(reader: &mut Reader, mut body: &[u8], mut size: impl FnMut() -> usize) -> Vec<u8> {
    let mut received = Vec::new();
    loop {
        let (chunk, rest) = body.split_at(size().min(body.len()));
        received.extend_from_slice(reader.feed(chunk, rest.is_empty()).as_deref().unwrap_or(chunk));
        if rest.is_empty() {
            return received;
        }
        body = rest;
    }
}
