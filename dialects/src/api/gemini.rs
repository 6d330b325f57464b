//! Gemini's generating, counting and embedding calls. Each key has a camel-case and a snake-case spelling.

use std::borrow::Cow;

use super::Figures;
use crate::ScanError;
use crate::StateKind;
use crate::json::{Result, Walk};
use crate::request::media::Media;
use crate::request::prompt::Part;
use crate::request::scanner::Scanner;

/// Counting and batch calls wrap whole requests, which are not `outermost`.
pub(super) fn request(scan: &mut Scanner, outermost: bool) -> Result {
    scan.guarded(&["model", "cachedContent", "cached_content"], |scan, key| match key {
        "model" => scan.model(),
        "contents" | "content" => scan.turns("parts", part),
        "systemInstruction" | "system_instruction" => scan.preamble(|scan| {
            scan.prompt.add(Part::Message, 1);
            scan.member("parts", |scan| scan.each(part))
        }),
        "title" => scan.text(),
        "tools" => scan.preamble(Scanner::tools),
        "cachedContent" | "cached_content" => scan.state(StateKind::CachedContent).map(drop),
        "generationConfig" | "generation_config" if outermost => {
            let guarded = &["maxOutputTokens", "max_output_tokens", "candidateCount", "candidate_count"];
            scan.options("generationConfig", guarded, setting)
        }
        "requests" | "generateContentRequest" | "generate_content_request" if outermost => {
            scan.each(|scan| request(scan, false))
        }
        _ => scan.skip(),
    })
}

fn setting(scan: &mut Scanner, key: &str) -> Result {
    match key {
        "maxOutputTokens" | "max_output_tokens" if scan.outline.layout.caps.is_empty() => scan.cap(),
        "maxOutputTokens" | "max_output_tokens" => Err(ScanError::Repeated("maxOutputTokens")),
        "candidateCount" | "candidate_count" => scan.choices(),
        "responseSchema" | "response_schema" | "responseJsonSchema" | "response_json_schema" => scan.output_schema(),
        "responseMimeType" | "response_mime_type" => {
            scan.word().map(|mime| scan.outline.needs.structured_output |= mime == "application/json")
        }
        _ => scan.skip(),
    }
}

fn part(scan: &mut Scanner) -> Result {
    scan.object(|scan, key| match key {
        "text" => scan.text(),
        "inlineData" | "inline_data" | "fileData" | "file_data" if scan.peek() == Some(b'{') => blob(scan),
        "functionCall" | "function_call" => function(scan, Part::ToolCall),
        "functionResponse" | "function_response" => function(scan, Part::ToolResult),
        "executableCode" | "executable_code" | "codeExecutionResult" | "code_execution_result" => scan.data(),
        "thoughtSignature" | "thought_signature" => signature(scan),
        _ => scan.skip(),
    })
}

/// A signature is the model's reasoning, encrypted. What the provider counts for it can only be guessed from its size.
fn signature(scan: &mut Scanner) -> Result {
    const WRAPPING_BYTES: usize = 130;
    let bytes = scan.string()?.unwrap_or_default().raw.len().saturating_sub(WRAPPING_BYTES);
    scan.prompt.add(Part::Signature, bytes as u64);
    scan.prompt.hidden |= bytes > 0;
    Ok(())
}

fn function(scan: &mut Scanner, kind: Part) -> Result {
    scan.object(|scan, key| match key {
        "name" => scan.text_of(kind),
        "args" | "response" => scan.data(),
        "parts" => scan.each(part),
        _ => scan.skip(),
    })
}

fn blob(scan: &mut Scanner) -> Result {
    // A file with no type is a link to a video.
    let (mut mime, mut data) = (Cow::from("video"), None);
    scan.object(|scan, key| match key {
        "mimeType" | "mime_type" => scan.word().map(|word| mime = word),
        "data" => scan.string().map(|text| data = text),
        "fileUri" | "file_uri" => scan.word().map(|uri| {
            if uri.starts_with("files/") || uri.to_ascii_lowercase().contains("generativelanguage.googleapis.com") {
                scan.unsealed_state(StateKind::File);
            }
        }),
        _ => scan.skip(),
    })?;
    scan.attach(Media::new(&mime, data))
}

pub(super) fn figure<'f>(figures: &'f mut Figures, parent: &str, key: &str) -> Option<&'f mut u64> {
    Some(match (parent, key) {
        ("", "promptTokenCount") => &mut figures.input,
        ("", "toolUsePromptTokenCount") => &mut figures.more_input,
        ("", "cachedContentTokenCount") => &mut figures.cache_read,
        ("", "candidatesTokenCount") => &mut figures.output,
        ("", "thoughtsTokenCount") => &mut figures.more_output,
        _ => return None,
    })
}
