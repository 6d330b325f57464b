//! What a model will read, in a form that no API and no model shapes: pieces of text, counts of parts, and media.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use sluice_tokens::{Count, Counter, Encoding};

use super::media::Media;
use crate::json::Text;

/// Further pieces are taken to be like these, which bounds memory.
const MAX_PIECES: usize = 250_000;

/// Something that a model's template spends tokens on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Message,
    ModelTurn,
    Name,
    ToolCall,
    ToolResult,
    /// A member of a JSON object in a tool's arguments or result.
    Member,
    Element,
    Tool,
    /// A list of tools in the middle of a conversation.
    LateTools,
    /// The model must call a tool.
    ForcedTool,
    /// Thinking is asked for.
    Thinking,
    /// A schema for the output.
    Format,
    FormatBytes,
    TextDocument,
    Citations,
    /// A token given by its number.
    Token,
    /// Bytes of reasoning since the user last spoke. Providers drop what is older.
    Thought,
    /// Bytes of encrypted reasoning since the user last spoke.
    Signature,
    /// The parts of a tool's schema, then those of an output schema.
    Property,
    Description,
    Choice,
    Keyword,
    FormatProperty,
    FormatDescription,
    FormatChoice,
    FormatKeyword,
}

const PARTS: usize = Part::FormatKeyword as usize + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    System,
    User,
    Model,
    Tool,
}

impl Role {
    pub fn named(name: &str) -> Role {
        match name {
            "system" | "developer" => Role::System,
            "assistant" | "model" => Role::Model,
            "tool" | "function" => Role::Tool,
            _ => Role::User,
        }
    }
}

/// How much had been read at some point.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    pieces: usize,
    pub bytes: u64,
    results: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Prompt<'a> {
    pieces: Vec<Text<'a>>,
    /// The text's length in the body, and how much of it is not in `pieces`.
    pub bytes: u64,
    unkept_bytes: u64,
    parts: [u64; PARTS],
    pub media: Vec<Media>,
    /// The provider will add input that the request does not show.
    pub hidden: bool,
    pub tool_bytes: u64,
    preamble_bytes: u64,
    turn_bytes: u64,
    last_turn_bytes: u64,
    /// The bytes of the turns up to the last `cache_control`, if there is one.
    marked_turn_bytes: Option<u64>,
    in_marked_part: bool,
    pub caches_everything: bool,
    /// Covers the preamble and the turns up to the user's first, in whatever order they came.
    pub opening_hash: u64,
    user_spoke: bool,
    /// The count and decoded length of the text, for each encoding that was asked for.
    counted: [Option<(Count, u64)>; 2],
}

/// A hash that every proxy agrees on. Of a long text it reads the length and the ends.
pub(crate) fn fingerprint(text: &str) -> u64 {
    let bytes = text.as_bytes();
    match (bytes.first_chunk::<1024>(), bytes.last_chunk::<1024>()) {
        (Some(head), Some(tail)) => FixedState::with_seed(bytes.len() as u64).hash_one((head, tail)),
        _ => FixedState::with_seed(0).hash_one(bytes),
    }
}

impl<'a> Prompt<'a> {
    pub fn add_text(&mut self, text: Text<'a>) {
        self.bytes += text.raw.len() as u64;
        if self.pieces.len() == MAX_PIECES {
            self.unkept_bytes += text.raw.len() as u64;
        } else if !text.raw.is_empty() {
            self.pieces.push(text);
        }
    }

    pub fn add(&mut self, part: Part, amount: u64) {
        if let Some(count) = self.parts.get_mut(part as usize) {
            *count += amount;
        }
    }

    pub fn amount(&self, part: Part) -> u64 {
        self.parts.get(part as usize).copied().unwrap_or(0)
    }

    pub fn has(&self, part: Part) -> bool {
        self.amount(part) > 0
    }

    fn clear(&mut self, part: Part) {
        if let Some(count) = self.parts.get_mut(part as usize) {
            *count = 0;
        }
    }

    pub fn mark(&self) -> Mark {
        Mark { pieces: self.pieces.len(), bytes: self.bytes, results: self.amount(Part::ToolResult) }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { mark: self.mark(), unkept_bytes: self.unkept_bytes, parts: self.parts }
    }

    /// Forgets the text and parts found since `checkpoint`.
    pub fn roll_back(&mut self, checkpoint: &Checkpoint) {
        self.pieces.truncate(checkpoint.mark.pieces);
        (self.bytes, self.unkept_bytes, self.parts) =
            (checkpoint.mark.bytes, checkpoint.unkept_bytes, checkpoint.parts);
    }

    /// The part being read has a `cache_control`.
    pub fn mark_cached(&mut self) {
        self.in_marked_part = true;
    }

    fn hash_since(&mut self, start: Mark) {
        let pieces = self.pieces.get(start.pieces..).unwrap_or_default();
        self.opening_hash = pieces.iter().fold(self.opening_hash, |sum, text| sum.wrapping_add(fingerprint(text.raw)));
    }

    pub fn end_preamble(&mut self, start: Mark) {
        self.hash_since(start);
        self.preamble_bytes += self.bytes - start.bytes;
        if std::mem::take(&mut self.in_marked_part) {
            self.marked_turn_bytes.get_or_insert(0);
        }
    }

    pub fn end_turn(&mut self, start: Mark, role: Role) {
        if !self.user_spoke {
            self.hash_since(start);
        }
        self.last_turn_bytes = self.bytes - start.bytes;
        self.turn_bytes += self.last_turn_bytes;
        if std::mem::take(&mut self.in_marked_part) {
            self.marked_turn_bytes = Some(self.turn_bytes);
        }
        match role {
            Role::Model => self.add(Part::ModelTurn, 1),
            Role::User if self.amount(Part::ToolResult) == start.results => {
                self.user_spoke = true;
                self.clear(Part::Signature);
                self.clear(Part::Thought);
            }
            Role::System | Role::User | Role::Tool => {}
        }
    }

    /// The share of the text that a cache may hold: what the request marks, else, where the provider caches unasked,
    /// all but the last turn.
    pub fn cacheable_share(&self, unasked: bool) -> f64 {
        let turns = match self.marked_turn_bytes {
            _ if self.caches_everything => self.turn_bytes,
            Some(marked) => marked,
            None if unasked => self.turn_bytes - self.last_turn_bytes,
            None => return 0.0,
        };
        ((self.preamble_bytes + turns) as f64 / self.bytes.max(1) as f64).min(1.0)
    }

    /// About how many digits the text has, from the starts of a few dozen pieces.
    pub fn digits(&self) -> f64 {
        let sample = self.pieces.iter().step_by(self.pieces.len() / 64 + 1);
        let (mut digits, mut seen) = (0, 0);
        for text in sample {
            let start = text.raw.get(..text.raw.floor_char_boundary(512)).unwrap_or_default();
            digits += Text { raw: start, ..*text }.decode().bytes().filter(u8::is_ascii_digit).count();
            seen += start.len();
        }
        self.bytes as f64 * digits as f64 / seen.max(1) as f64
    }

    /// The tokens of the text, and its length without escapes.
    pub fn count(&mut self, encoding: Encoding, counter: &mut Counter) -> (Count, u64) {
        let [o200k, cl100k] = &mut self.counted;
        let slot = if encoding == Encoding::O200k { o200k } else { cl100k };
        *slot.get_or_insert_with(|| {
            let decoded: Vec<Cow<str>> = self.pieces.iter().map(|text| text.decode()).collect();
            let texts: Vec<&str> = decoded.iter().map(Cow::as_ref).collect();
            let count = counter.count_all(encoding, &texts);
            let unkept = count.tokens * self.unkept_bytes / (self.bytes - self.unkept_bytes).max(1);
            let bytes = texts.iter().map(|text| text.len() as u64).sum::<u64>() + self.unkept_bytes;
            (Count { tokens: count.tokens + unkept, exact: count.exact && self.unkept_bytes == 0 }, bytes)
        })
    }
}

pub(crate) struct Checkpoint {
    mark: Mark,
    unkept_bytes: u64,
    parts: [u64; PARTS],
}
