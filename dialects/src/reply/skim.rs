//! Finds the few values of a reply that matter, by their path, in JSON that arrives in pieces.
//!
//! It follows only strings and braces. Arrays are transparent, so the elements of a Gemini array stream are outermost
//! objects, and an embedding's numbers pass at the speed of `memchr`.

use smallvec::SmallVec;

use crate::StateKind;
use crate::json::plain_run;

/// A value that the reader wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Usage,
    /// The usage at the start of an Anthropic stream.
    EarlyUsage,
    /// The answer of a counting call.
    Count,
    Error,
    /// The members of a Responses `error` event, which wraps nothing.
    Type,
    Code,
    Message,
    FinishReason,
    State(StateKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    /// A string, object or number begins.
    Start(Field),
    End,
    /// An element of `choices` begins.
    Choice,
    /// An outermost object ended.
    Close,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Key {
    #[default]
    Other,
    Choices,
    Code,
    Count,
    Encrypted,
    Error,
    FinishReason,
    Groq,
    Id,
    Items,
    Message,
    Response,
    Type,
    Usage,
}

impl Key {
    fn named(name: &[u8]) -> Key {
        match name {
            b"choices" => Key::Choices,
            b"code" => Key::Code,
            b"input_tokens" | b"totalTokens" => Key::Count,
            b"encrypted_content" => Key::Encrypted,
            b"error" => Key::Error,
            b"finish_reason" => Key::FinishReason,
            b"x_groq" => Key::Groq,
            b"id" | b"previous_response_id" => Key::Id,
            b"output" | b"item" => Key::Items,
            b"message" => Key::Message,
            b"response" => Key::Response,
            b"type" => Key::Type,
            b"usage" | b"usageMetadata" => Key::Usage,
            _ => Key::Other,
        }
    }
}

fn field_at(path: &[Key]) -> Option<Field> {
    Some(match path {
        [Key::Usage] | [Key::Response | Key::Groq, Key::Usage] => Field::Usage,
        [Key::Message, Key::Usage] => Field::EarlyUsage,
        [Key::Count] => Field::Count,
        [Key::Error] | [Key::Response | Key::Choices | Key::Groq, Key::Error] => Field::Error,
        [Key::Type] => Field::Type,
        [Key::Code] => Field::Code,
        [Key::Message] => Field::Message,
        [Key::Choices, Key::FinishReason] => Field::FinishReason,
        [Key::Id] | [Key::Response, Key::Id] => Field::State(StateKind::Response),
        [Key::Items, Key::Encrypted] | [Key::Response, Key::Items, Key::Encrypted] => {
            Field::State(StateKind::EncryptedContent)
        }
        _ => return None,
    })
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Structure,
    String,
    Escape,
    /// After a string, which a colon makes a key.
    AfterString,
    BeforeValue(Field),
    Number,
}

const LONGEST_KEY: usize = 24;

#[derive(Debug, Default)]
pub(super) struct Skimmer {
    state: State,
    depth: usize,
    path: [Key; 3],
    /// The start of the last string.
    word: SmallVec<u8, LONGEST_KEY>,
    /// The depth of the member whose value has started.
    inside: Option<usize>,
}

impl Skimmer {
    /// Moves `at` to the next mark, or to the end of `bytes`.
    pub fn next(&mut self, bytes: &[u8], at: &mut usize) -> Option<Mark> {
        loop {
            let rest = bytes.get(*at..).filter(|rest| !rest.is_empty())?;
            let (used, mark) = match self.state {
                State::Structure => self.structure(rest),
                State::String => self.string(rest),
                State::Escape => self.turn_to(State::String, 1),
                State::AfterString | State::BeforeValue(_) if rest.first().is_some_and(u8::is_ascii_whitespace) => {
                    (1, None)
                }
                State::AfterString if rest.starts_with(b":") => self.key(),
                State::AfterString => self.turn_to(State::Structure, 0),
                State::BeforeValue(field) => self.value(field, rest),
                State::Number if rest.first().is_some_and(u8::is_ascii_digit) => (1, None),
                State::Number => self.end_value(0),
            };
            *at += used;
            if mark.is_some() {
                return mark;
            }
        }
    }

    fn turn_to(&mut self, state: State, used: usize) -> (usize, Option<Mark>) {
        self.state = state;
        (used, None)
    }

    fn end_value(&mut self, used: usize) -> (usize, Option<Mark>) {
        (self.state, self.inside) = (State::Structure, None);
        (used, Some(Mark::End))
    }

    fn structure(&mut self, rest: &[u8]) -> (usize, Option<Mark>) {
        let near = rest.iter().take(8).position(|byte| matches!(byte, b'"' | b'{' | b'}'));
        let Some(at) = near.or_else(|| memchr::memchr3(b'"', b'{', b'}', rest)) else { return (rest.len(), None) };
        match rest.get(at) {
            Some(b'"') => {
                self.word.clear();
                self.turn_to(State::String, at + 1)
            }
            Some(b'{') => {
                self.depth = self.depth.saturating_add(1);
                (at + 1, (self.depth == 2 && matches!(self.path, [Key::Choices, ..])).then_some(Mark::Choice))
            }
            _ => {
                self.depth = self.depth.saturating_sub(1);
                if self.inside == Some(self.depth) {
                    return self.end_value(at + 1);
                }
                (at + 1, (self.depth == 0).then_some(Mark::Close))
            }
        }
    }

    fn string(&mut self, rest: &[u8]) -> (usize, Option<Mark>) {
        let run = plain_run(rest);
        let is_watched = self.inside.is_none() && self.depth <= self.path.len();
        if is_watched {
            self.word.extend(rest.get(..run.min(LONGEST_KEY - self.word.len())).unwrap_or_default());
        }
        match rest.get(run) {
            None => (run, None),
            Some(b'"') if self.inside == Some(self.depth) => self.end_value(run + 1),
            Some(b'"') => self.turn_to(if is_watched { State::AfterString } else { State::Structure }, run + 1),
            Some(b'\\') => self.turn_to(State::Escape, run + 1),
            Some(_) => (run + 1, None),
        }
    }

    fn key(&mut self) -> (usize, Option<Mark>) {
        let path = self.path.get_mut(..self.depth).unwrap_or_default();
        if let Some(last) = path.last_mut() {
            *last = Key::named(&self.word);
        }
        self.state = field_at(path).map_or(State::Structure, State::BeforeValue);
        (1, None)
    }

    fn value(&mut self, field: Field, rest: &[u8]) -> (usize, Option<Mark>) {
        self.state = match (rest.first(), field) {
            (Some(b'0'..=b'9'), Field::Count) => State::Number,
            (Some(b'{'), Field::Usage | Field::EarlyUsage | Field::Error) | (Some(b'"'), _) => State::Structure,
            _ => return self.turn_to(State::Structure, 0),
        };
        self.inside = Some(self.depth);
        (0, Some(Mark::Start(field)))
    }
}
