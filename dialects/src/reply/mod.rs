//! Reads a successful reply chunk by chunk: a JSON body, server-sent events, or Gemini's streamed array.

mod events;
mod findings;
mod skim;

use std::ops::Range;

use sluice_governor::{Api, Failure, Kind, Time};

use crate::json::{Cursor, Walk};
use crate::{Header, MAX_ERROR_BYTES, Seal, failure};
use events::Position;
use findings::Findings;
pub use findings::Reported;
use skim::{Field, Mark, Skimmer};

/// A longer value passes unsealed.
const MAX_SEALED_BYTES: usize = 8 * 1024 * 1024;
/// A longer event is not the usage chunk.
const MAX_HELD_BYTES: usize = 16 * 1024;

/// What the first event of a stream has beyond the usual.
const OPENING_EVENT_BYTES: u64 = 350;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    /// Only white space has come.
    Unknown,
    Json,
    Events,
}

/// A chunk and the changes made to it so far, in order. Nothing is copied until there is one.
struct Rewrite<'a> {
    chunk: &'a [u8],
    copied: usize,
    output: Option<Vec<u8>>,
}

impl<'a> Rewrite<'a> {
    fn get(&self, range: Range<usize>) -> &'a [u8] {
        self.chunk.get(range).unwrap_or_default()
    }

    fn replace(&mut self, range: Range<usize>, bytes: &[u8]) {
        if range.is_empty() && bytes.is_empty() {
            return;
        }
        let kept = self.get(self.copied..range.start);
        let output = self.output.get_or_insert_with(|| Vec::with_capacity(self.chunk.len() + 64));
        output.extend_from_slice(kept);
        output.extend_from_slice(bytes);
        self.copied = range.end;
    }

    fn finish(mut self) -> Option<Vec<u8>> {
        let mut output = self.output.take()?;
        output.extend_from_slice(self.get(self.copied..self.chunk.len()));
        Some(output)
    }
}

/// The reader of one reply.
pub struct Reader {
    format: Format,
    position: Position,
    skimmer: Skimmer,
    findings: Findings,
    /// The value being read, and its bytes so far. One that is to be sealed is held back.
    field: Option<Field>,
    value: Vec<u8>,
    seal: Option<Seal>,
    hide_usage: bool,
    /// The start of an event that may turn out to be the usage chunk.
    held: Vec<u8>,
    /// Some of the current event has been passed on, so the rest must be.
    released: bool,
    only_usage: bool,
    bytes: u64,
    lines: u64,
}

impl Reader {
    /// `hide_usage` is [`Edits::hide_usage`](crate::Edits::hide_usage). Only the Responses API uses a `seal`.
    pub fn new(api: Api, kind: Kind, hide_usage: bool, seal: Option<Seal>) -> Reader {
        Reader {
            format: Format::Unknown,
            position: Position::default(),
            skimmer: Skimmer::default(),
            findings: Findings::new(api, kind),
            field: None,
            value: Vec::new(),
            seal: seal.filter(|_| api == Api::Responses),
            hide_usage: hide_usage && matches!(api, Api::Chat | Api::Completions),
            held: Vec::new(),
            released: false,
            only_usage: false,
            bytes: 0,
            lines: 0,
        }
    }

    /// Whether the body's length may change, so that `content-length` has to go.
    pub fn may_rewrite(&self) -> bool {
        self.hide_usage || self.seal.is_some()
    }

    /// Reads the next chunk, and gives the bytes that replace it, or `None` to pass it on unchanged.
    /// `last` says that the body ends here as it should; the chunk may then be empty.
    pub fn feed(&mut self, chunk: &[u8], last: bool) -> Option<Vec<u8>> {
        let mut rewrite = Rewrite { chunk, copied: 0, output: None };
        if self.format == Format::Unknown {
            // The first byte tells, even where the content type is wrong or a stream was answered with one body.
            self.format = match chunk.trim_ascii_start().first() {
                None => Format::Unknown,
                Some(b'{' | b'[') => Format::Json,
                Some(_) => Format::Events,
            };
        }
        self.bytes += chunk.len() as u64;
        self.lines += memchr::memchr_iter(b'\n', chunk).count() as u64;
        match self.format {
            Format::Unknown => {}
            Format::Json => self.skim(&mut rewrite, 0..chunk.len()),
            Format::Events => self.read_events(&mut rewrite),
        }
        if last {
            self.findings.finish();
            self.end_event(&mut rewrite, chunk.len()..chunk.len());
        }
        rewrite.finish()
    }

    pub fn usage(&self) -> Option<Reported> {
        self.findings.reported()
    }

    /// The output so far: the final figure if it has come, else the larger of the reported one and a guess from the
    /// reply's size. Reasoning that a provider does not stream cannot be seen.
    pub fn output_seen(&self) -> u64 {
        let reported = match self.usage() {
            Some(Reported { usage, is_final, .. }) if is_final || self.findings.api == Api::GenerateContent => {
                return usage.output;
            }
            other => other.map_or(0, |reported| reported.usage.output),
        };
        // A delta has at least one token, and one more for every four bytes beyond its usual wrapping.
        let deltas = |lines: u64, wrapping: u64| {
            let events = self.lines / lines;
            events.max(self.bytes.saturating_sub(OPENING_EVENT_BYTES + events * wrapping) / 4)
        };
        reported.max(match (self.format, self.findings.api) {
            (_, Api::Embeddings | Api::EmbedContent) => 0,
            (Format::Unknown | Format::Json, _) => self.bytes / 4,
            (Format::Events, Api::Messages) => deltas(3, 125),
            // Its other events repeat the instructions, the tools and the output.
            (Format::Events, Api::Responses) => self.lines / 3,
            (Format::Events, _) => deltas(2, 380),
        })
    }

    /// The error inside the reply, if any. `headers` are the reply's: Azure states its wait there.
    pub fn failure(&self, headers: &[Header], now: Time) -> Option<Failure> {
        let kind = self.findings.kind;
        // Anthropic sends `retry-after` with successes too.
        let headers = if kind == Kind::Anthropic { &[] } else { headers };
        self.findings.error.as_ref().map(|error| failure::classify_embedded(kind, headers, error, now))
    }

    /// Reads the events that the chunk's ends cut and those that show a clue. The others are not looked at again.
    fn read_events(&mut self, rewrite: &mut Rewrite) {
        let length = rewrite.chunk.len();
        let start = if self.position == Position::BetweenEvents { 0 } else { self.read_event(rewrite, 0) };
        let end = start + events::whole_events(rewrite.get(start..length));
        let mut at = start;
        for clue in events::clues(self.findings.api, self.seal.is_some(), rewrite.get(start..end)) {
            if start + clue >= at {
                at = self.read_event(rewrite, at + events::whole_events(rewrite.get(at..start + clue)));
            }
        }
        if self.findings.api == Api::GenerateContent
            && let Some(usage) = events::last_gemini_usage(rewrite.get(start..end))
        {
            self.findings.running_usage(usage);
        }
        at = end;
        while at < length {
            at = self.read_event(rewrite, at);
        }
    }

    /// Reads from `start` to the end of the event or the chunk, and gives that end.
    fn read_event(&mut self, rewrite: &mut Rewrite, start: usize) -> usize {
        let end = start + self.position.advance(rewrite.get(start..rewrite.chunk.len()));
        self.skim(rewrite, start..end);
        if self.position == Position::BetweenEvents {
            self.end_event(rewrite, start..end);
        } else if self.hide_usage && !self.released {
            self.released = self.findings.has_choice() || self.held.len() + (end - start) > MAX_HELD_BYTES;
            if self.released {
                rewrite.replace(start..start, &std::mem::take(&mut self.held));
            } else {
                self.held.extend_from_slice(rewrite.get(start..end));
                rewrite.replace(start..end, b"");
            }
        }
        end
    }

    /// `rest` is the part of the event that lies in this chunk.
    fn end_event(&mut self, rewrite: &mut Rewrite, rest: Range<usize>) {
        let held = std::mem::take(&mut self.held);
        if self.format == Format::Events && self.hide_usage && self.only_usage && !self.released {
            rewrite.replace(rest.clone(), b"");
        } else {
            rewrite.replace(rest.start..rest.start, &held);
        }
        self.drop_value(rewrite, rest.end);
        self.findings.close();
        (self.skimmer, self.only_usage, self.released) = (Skimmer::default(), false, false);
    }

    fn skim(&mut self, rewrite: &mut Rewrite, range: Range<usize>) {
        let bytes = rewrite.get(0..range.end);
        let (mut at, mut value_start) = (range.start, range.start);
        while let Some(mark) = self.skimmer.next(bytes, &mut at) {
            match mark {
                Mark::Start(Field::State(_)) if self.seal.is_none() => {}
                Mark::Start(field) => (self.field, value_start) = (Some(field), at),
                Mark::End => {
                    self.keep(rewrite, value_start..at);
                    self.end_value(rewrite, at);
                }
                Mark::Choice => self.findings.choice(),
                Mark::Close => self.only_usage = self.findings.close(),
            }
        }
        self.keep(rewrite, value_start..range.end);
    }

    /// Adds to the value being read, if there is one.
    fn keep(&mut self, rewrite: &mut Rewrite, range: Range<usize>) {
        let Some(field) = self.field else { return };
        let sealing = matches!(field, Field::State(_));
        if self.value.len() + range.len() > if sealing { MAX_SEALED_BYTES } else { MAX_ERROR_BYTES } {
            return self.drop_value(rewrite, range.start);
        }
        self.value.extend_from_slice(rewrite.get(range.clone()));
        if sealing {
            rewrite.replace(range, b"");
        }
    }

    /// Gives up on the value being read, and passes on what was held of it.
    fn drop_value(&mut self, rewrite: &mut Rewrite, at: usize) {
        if let Some(Field::State(_)) = self.field.take() {
            rewrite.replace(at..at, &self.value);
        }
        self.value.clear();
    }

    fn end_value(&mut self, rewrite: &mut Rewrite, at: usize) {
        match (self.field, str::from_utf8(&self.value), &self.seal) {
            (Some(Field::State(kind)), Ok(source), Some(seal)) => {
                if let Some(text) = Cursor::new(source).string().ok().flatten().filter(|text| !text.raw.is_empty()) {
                    self.value = ["\"", &seal.seal(kind, &text.decode(), text.raw), "\""].concat().into_bytes();
                }
            }
            (Some(field), Ok(source), _) => self.findings.value(field, source),
            _ => {}
        }
        self.drop_value(rewrite, at);
    }
}
