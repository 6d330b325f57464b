//! The bounds of server-sent events, and which events are worth reading.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use sluice_governor::Api;

/// Where a stream stands between two chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Position {
    #[default]
    BetweenEvents,
    InLine,
    /// A line has ended, so an empty one ends the event.
    AfterLine,
}

impl Position {
    /// The length of the rest of the current event, or of all of `bytes` if it does not end there.
    pub fn advance(&mut self, bytes: &[u8]) -> usize {
        let is_blank = |line: Option<&[u8]>| matches!(line, Some(b"" | b"\r"));
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            if *self != Position::InLine && is_blank(bytes.get(start..end)) {
                *self = Position::BetweenEvents;
                return end + 1;
            }
            (*self, start) = (Position::AfterLine, end + 1);
        }
        if !is_blank(bytes.get(start..)) {
            *self = Position::InLine;
        }
        bytes.len()
    }
}

/// The length of the whole events at the start of `bytes`, which begins between two events.
pub(super) fn whole_events(bytes: &[u8]) -> usize {
    let ends_event = |end: &usize| matches!(bytes.get(..*end), Some([] | [b'\r'] | [.., b'\n'] | [.., b'\n', b'\r']));
    memchr::memrchr_iter(b'\n', bytes).find(ends_event).map_or(0, |end| end + 1)
}

/// Each Gemini event ends with the usage so far, so only the last matters. Gives the rest of its line from that value on.
pub(super) fn last_gemini_usage(events: &[u8]) -> Option<&[u8]> {
    static KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new("\"usageMetadata\""));
    let mut rest = events;
    while let Some(at) = KEY.find(rest) {
        rest = rest.get(at + KEY.needle().len()..)?;
    }
    let value = rest.trim_ascii_start().strip_prefix(b":").filter(|_| rest.len() < events.len())?;
    value.get(..memchr::memchr(b'\n', value)?)
}

/// Offsets into `events`, in order, that lie in every event that can hold an error, something to seal, or
/// usage other than Gemini's.
pub(super) fn clues(api: Api, sealing: bool, events: &[u8]) -> Vec<usize> {
    static ERROR: LazyLock<Finder> = LazyLock::new(|| Finder::new("\"error\""));
    // Not `usage`, which OpenAI sends as null with every delta.
    static TOKENS: LazyLock<Finder> = LazyLock::new(|| Finder::new("_tokens\""));
    static RESPONSE: LazyLock<Finder> = LazyLock::new(|| Finder::new("\"response\""));
    static ENCRYPTED: LazyLock<Finder> = LazyLock::new(|| Finder::new("\"encrypted_content\""));

    let mut clues = Vec::new();
    let mut collect = |finder: &Finder| {
        let mut from = 0;
        while let Some(at) = events.get(from..).and_then(|rest| finder.find(rest)) {
            clues.push(from + at);
            from += at + 1;
        }
    };
    collect(&ERROR);
    match api {
        Api::Responses if sealing => [&RESPONSE, &ENCRYPTED].into_iter().for_each(|finder| collect(finder)),
        Api::Responses => collect(&RESPONSE),
        Api::GenerateContent => {}
        _ => collect(&TOKENS),
    }
    clues.sort_unstable();
    clues
}
