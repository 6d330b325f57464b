//! Anthropic messages, with its counting call.

use std::borrow::Cow;

use super::{Figures, chat};
use crate::StateKind;
use crate::json::{Result, Walk};
use crate::request::edit::Thinking;
use crate::request::media::Media;
use crate::request::prompt::Part;
use crate::request::scanner::Scanner;

pub(super) fn request(scan: &mut Scanner) -> Result {
    scan.guarded(&["model", "stream", "max_tokens", "models", "fallbacks"], |scan, key| match key {
        "model" => scan.model(),
        "stream" => scan.stream(),
        "max_tokens" => scan.cap(),
        "messages" => scan.turns("content", block),
        "system" => scan.preamble(|scan| scan.each(block)),
        "tools" => scan.preamble(Scanner::tools),
        "tool_choice" => scan.tool_choice(),
        "thinking" => thinking(scan),
        "output_config" => scan.member("format", Scanner::output_format),
        "output_format" => scan.output_format(),
        "metadata" => scan.member("user_id", |scan| scan.end_user(true)),
        "cache_control" => scan.source().map(|source| scan.prompt.caches_everything = source != "null"),
        "container" if scan.peek() == Some(b'{') => {
            scan.prompt.hidden = true;
            scan.member("id", Scanner::files)
        }
        "container" => scan.files(),
        "mcp_servers" => scan.hidden(),
        _ => chat::routing(scan, key),
    })
}

pub(super) fn thinking(scan: &mut Scanner) -> Result {
    let mut budget = None;
    let (whole, ()) = scan.located(|scan| {
        scan.object(|scan, key| match key {
            "type" => scan.word().map(|mode| scan.prompt.add(Part::Thinking, u64::from(mode == "enabled"))),
            "budget_tokens" => scan.located(Scanner::count).map(|(range, tokens)| budget = tokens.zip(Some(range))),
            _ => scan.skip(),
        })
    })?;
    scan.outline.layout.thinking = budget.map(|(tokens, budget)| Thinking { whole, budget, tokens });
    Ok(())
}

fn block(scan: &mut Scanner) -> Result {
    if scan.peek() == Some(b'"') {
        return scan.text();
    }
    let (mut kind, mut elsewhere) = (Cow::default(), false);
    scan.object(|scan, key| match key {
        "type" => scan.word().map(|word| kind = word),
        "text" | "title" | "context" | "stdout" | "stderr" => scan.text(),
        "content" => scan.each(block),
        "source" => source(scan).map(|remote| elsewhere = remote),
        "name" => scan.text_of(Part::ToolCall),
        "input" => scan.data(),
        "tool_use_id" => scan.skip().map(|()| scan.prompt.add(Part::ToolResult, 1)),
        "thinking" => scan.length_of(Part::Thought),
        "citations" => scan
            .member("enabled", |scan| scan.source().map(|on| scan.prompt.add(Part::Citations, (on == "true").into()))),
        "cache_control" => scan.cache_control(),
        // Redacted thinking, search results, uploads and tools that were found by a search.
        "data" | "encrypted_content" | "file_id" | "tool_name" => scan.hidden(),
        _ => scan.skip(),
    })?;
    // The `file_id` of any other block names a file that the model has made, and gives no access to it.
    if kind == "container_upload" {
        scan.unsealed_state(StateKind::File);
    }
    if elsewhere { scan.attach(Media::new(&kind, None)) } else { Ok(()) }
}

/// The content of an image or document. Tells whether it is only pointed to.
fn source(scan: &mut Scanner) -> Result<bool> {
    let (mut kind, mut mime, mut data) = (Cow::default(), Cow::default(), None);
    scan.object(|scan, key| match key {
        "type" => scan.word().map(|word| kind = word),
        "media_type" => scan.word().map(|word| mime = word),
        "data" => scan.string().map(|text| data = text),
        "content" => scan.each(block),
        "file_id" => scan.files(),
        _ => scan.skip(),
    })?;
    match &*kind {
        "base64" => scan.attach(Media::new(&mime, data))?,
        "text" | "content" => {
            scan.prompt.add(Part::TextDocument, 1);
            scan.prompt.add_text(data.unwrap_or_default());
        }
        _ => {}
    }
    Ok(matches!(&*kind, "url" | "file"))
}

pub(super) fn figure<'f>(figures: &'f mut Figures, parent: &str, key: &str) -> Option<&'f mut u64> {
    Some(match (parent, key) {
        ("", "input_tokens") => &mut figures.input,
        ("", "output_tokens") => &mut figures.output,
        ("", "cache_read_input_tokens") => &mut figures.cache_read,
        ("", "cache_creation_input_tokens") => &mut figures.cache_write,
        _ => return None,
    })
}
