//! OpenAI chat completions, which nearly every provider speaks.

use super::{Figures, messages};
use crate::ScanError;
use crate::json::{Result, Text, Walk};
use crate::request::media::Media;
use crate::request::prompt::{Part, Role};
use crate::request::scanner::Scanner;

pub(super) const GUARDED: &[&str] = &[
    "model",
    "stream",
    "stream_options",
    "max_tokens",
    "max_completion_tokens",
    "n",
    "best_of",
    "models",
    "fallbacks",
];

pub(super) fn request(scan: &mut Scanner) -> Result {
    scan.guarded(GUARDED, |scan, key| match key {
        "messages" => scan.each(message),
        "max_completion_tokens" => scan.cap(),
        "tools" | "functions" => scan.preamble(Scanner::tools),
        "tool_choice" => scan.tool_choice(),
        "response_format" => scan.output_format(),
        "thinking" => messages::thinking(scan),
        "audio" => scan.source().map(|source| scan.outline.needs.audio |= source != "null"),
        "web_search_options" | "search_parameters" | "data_sources" | "plugins" | "preset" => scan.hidden(),
        _ => setting(scan, key),
    })
}

/// The members that chat shares with legacy completions and embeddings.
pub(super) fn setting(scan: &mut Scanner, key: &str) -> Result {
    match key {
        "stream_options" => scan.stream_options(),
        "max_tokens" => scan.cap(),
        "n" | "best_of" => scan.choices(),
        _ => common(scan, key),
    }
}

/// The members of every OpenAI request.
pub(super) fn common(scan: &mut Scanner, key: &str) -> Result {
    match key {
        "model" => scan.model(),
        "stream" => scan.stream(),
        "user" => scan.end_user(false),
        "safety_identifier" => scan.end_user(true),
        "prompt_cache_key" => scan.cache_key(),
        _ => routing(scan, key),
    }
}

/// The members by which OpenRouter and Anthropic move a request to another model.
pub(super) fn routing(scan: &mut Scanner, key: &str) -> Result {
    match key {
        "models" => scan.other_models("models"),
        "fallbacks" => scan.other_models("fallbacks"),
        "route" => (scan.word()? != "fallback").ok_or(ScanError::OtherModels("route")),
        _ => scan.skip(),
    }
}

fn message(scan: &mut Scanner) -> Result {
    let (start, mut role) = (scan.prompt.mark(), Role::User);
    scan.object(|scan, key| match key {
        "role" => scan.word().map(|name| role = Role::named(&name)),
        "content" => scan.each(part),
        "name" => scan.text_of(Part::Name),
        "refusal" => scan.text(),
        "tool_calls" => scan.each(|scan| scan.object(|scan, _| tool_call(scan))),
        "function_call" => tool_call(scan),
        "reasoning_content" | "reasoning" => scan.length_of(Part::Thought),
        "audio" => scan.hidden(),
        _ => scan.skip(),
    })?;
    scan.prompt.add(Part::Message, 1);
    scan.prompt.add(Part::ToolResult, u64::from(role == Role::Tool));
    scan.prompt.end_turn(start, role);
    Ok(())
}

fn tool_call(scan: &mut Scanner) -> Result {
    scan.object(|scan, key| match key {
        "name" => scan.text_of(Part::ToolCall),
        "arguments" | "input" => scan.data(),
        _ => scan.skip(),
    })
}

fn part(scan: &mut Scanner) -> Result {
    if scan.peek() == Some(b'"') {
        return scan.text();
    }
    scan.object(|scan, key| match key {
        "text" | "refusal" => scan.text(),
        "image_url" => attachment(scan, "image"),
        "input_audio" | "audio_url" => attachment(scan, "audio"),
        "video_url" => attachment(scan, "video"),
        "file" | "document_url" => attachment(scan, "application/pdf"),
        "cache_control" => scan.cache_control(),
        _ => scan.skip(),
    })
}

/// A URL, or an object that holds one or names a file.
fn attachment(scan: &mut Scanner, assumed: &str) -> Result {
    let (mut url, mut detail) = (Text::default(), Default::default());
    match scan.peek() {
        Some(b'"') => url = scan.string()?.unwrap_or(url),
        Some(b'{') => scan.object(|scan, key| match key {
            "url" | "data" | "file_data" => scan.string().map(|text| url = text.unwrap_or(url)),
            "detail" => scan.word().map(|word| detail = word),
            "file_id" => scan.files(),
            _ => scan.skip(),
        })?,
        _ => return scan.skip(),
    }
    scan.attach(Media::at(url, assumed).with_detail(&detail))
}

pub(super) fn figure<'f>(figures: &'f mut Figures, parent: &str, key: &str) -> Option<&'f mut u64> {
    Some(match (parent, key) {
        ("", "prompt_tokens") => &mut figures.input,
        ("", "completion_tokens") => &mut figures.output,
        ("", "total_tokens") => &mut figures.total,
        ("prompt_tokens_details", "cached_tokens") | ("", "num_cached_tokens" | "prompt_cache_hit_tokens") => {
            &mut figures.cache_read
        }
        ("prompt_tokens_details", "cache_write_tokens") => &mut figures.cache_write,
        _ => return None,
    })
}
