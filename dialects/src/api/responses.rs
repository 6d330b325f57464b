//! OpenAI responses, with its counting and compacting calls.

use super::{Figures, chat};
use crate::StateKind;
use crate::json::{Result, Text, Walk};
use crate::request::media::Media;
use crate::request::prompt::{Part, Role};
use crate::request::scanner::Scanner;

const GUARDED: &[&str] =
    &["model", "stream", "max_output_tokens", "previous_response_id", "conversation", "models", "fallbacks"];

pub(super) fn request(scan: &mut Scanner) -> Result {
    scan.guarded(GUARDED, |scan, key| match key {
        "input" => scan.each(item),
        "instructions" => scan.preamble(|scan| scan.text_of(Part::Message)),
        "max_output_tokens" => scan.cap(),
        "tools" => scan.preamble(Scanner::tools),
        "tool_choice" => scan.tool_choice(),
        "text" => scan.member("format", Scanner::output_format),
        "reasoning" => scan.member("mode", |scan| scan.word().map(|mode| scan.prompt.hidden |= mode == "pro")),
        "prompt" => scan.hidden(),
        "previous_response_id" => history(scan, StateKind::Response),
        "conversation" if scan.peek() == Some(b'{') => scan.member("id", |scan| history(scan, StateKind::Conversation)),
        "conversation" => history(scan, StateKind::Conversation),
        _ => chat::common(scan, key),
    })
}

fn history(scan: &mut Scanner, kind: StateKind) -> Result {
    scan.state(kind).map(|present| scan.outline.has_history |= present)
}

fn item(scan: &mut Scanner) -> Result {
    let start = scan.prompt.mark();
    let (mut role, mut kind) = (None, std::borrow::Cow::default());
    let (mut has_id, mut encrypted) = (false, false);
    if scan.peek() == Some(b'"') {
        role = Some(Role::User);
        scan.text()?;
    } else {
        scan.guarded(&["type", "id", "encrypted_content"], |scan, key| match key {
            "type" => scan.word().map(|word| kind = word),
            "role" => scan.word().map(|name| role = Some(Role::named(&name))),
            "id" => scan.string().map(|id| has_id = id.is_some()),
            "content" | "output" => scan.each(part),
            "name" => scan.text_of(Part::ToolCall),
            "arguments" | "input" | "action" => scan.data(),
            "tools" => scan.tools(),
            "container_id" | "environment" => scan.tool_setting(key),
            "encrypted_content" => scan.state(StateKind::EncryptedContent).map(|present| encrypted = present),
            _ => scan.skip(),
        })?;
    }
    match (&*kind, role) {
        ("" | "message", Some(_)) => scan.prompt.add(Part::Message, 1),
        ("" | "item_reference" | "reasoning", _) if has_id && !encrypted => scan.unsealed_state(StateKind::Item),
        ("additional_tools", _) => scan.prompt.add(Part::LateTools, 1),
        _ if kind.ends_with("_output") => {
            role = Some(Role::Tool);
            scan.prompt.add(Part::ToolResult, 1);
            scan.prompt.add(Part::Message, 1);
        }
        _ => {}
    }
    scan.prompt.end_turn(start, role.unwrap_or(Role::Model));
    Ok(())
}

fn part(scan: &mut Scanner) -> Result {
    if scan.peek() == Some(b'"') {
        return scan.text();
    }
    let (mut url, mut kind, mut detail) = (Text::default(), Default::default(), Default::default());
    scan.object(|scan, key| match key {
        "text" | "refusal" | "stdout" | "stderr" => scan.text(),
        "type" => scan.word().map(|word| kind = word),
        "detail" => scan.word().map(|word| detail = word),
        "file_id" => scan.files(),
        "image_url" | "file_data" | "file_url" => scan.string().map(|text| url = text.unwrap_or(url)),
        "input_audio" => scan.member("data", |scan| scan.string().map(|text| url = text.unwrap_or(url))),
        _ => scan.skip(),
    })?;
    let assumed = match &*kind {
        "input_image" | "computer_screenshot" => "image",
        "input_audio" => "audio",
        "input_file" => "application/pdf",
        _ => return Ok(()),
    };
    scan.attach(Media::at(url, assumed).with_detail(&detail))
}

pub(super) fn figure<'f>(figures: &'f mut Figures, parent: &str, key: &str) -> Option<&'f mut u64> {
    Some(match (parent, key) {
        ("", "input_tokens") => &mut figures.input,
        ("", "output_tokens") => &mut figures.output,
        ("", "total_tokens") => &mut figures.total,
        ("input_tokens_details", "cached_tokens") => &mut figures.cache_read,
        ("input_tokens_details", "cache_write_tokens") => &mut figures.cache_write,
        _ => return None,
    })
}
