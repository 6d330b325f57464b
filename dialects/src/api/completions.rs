//! OpenAI legacy completions and embeddings, whose input is bare text or tokens.

use super::chat;
use crate::json::{Result, Walk};
use crate::request::prompt::{Part, Role};
use crate::request::scanner::Scanner;

pub(super) fn request(scan: &mut Scanner) -> Result {
    let generates = scan.outline.call.api.generates();
    scan.guarded(chat::GUARDED, |scan, key| match key {
        "prompt" | "input" => inputs(scan).map(|count| scan.batch = scan.batch.max(if generates { count } else { 1 })),
        "suffix" => scan.text(),
        _ if generates => chat::setting(scan, key),
        _ => chat::common(scan, key),
    })
}

/// A text, a list of tokens, or a list of either. Gives the length of the last kind of list.
fn inputs(scan: &mut Scanner) -> Result<u64> {
    let (start, mut count) = (scan.prompt.mark(), 0);
    scan.each(|scan| {
        count += u64::from(matches!(scan.peek(), Some(b'"' | b'[')));
        scan.each(|scan| match scan.peek() {
            Some(b'0'..=b'9') => scan.skip().map(|()| scan.prompt.add(Part::Token, 1)),
            _ => scan.text(),
        })
    })?;
    scan.prompt.end_turn(start, Role::User);
    Ok(count)
}
