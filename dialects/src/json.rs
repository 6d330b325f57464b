//! A validating JSON cursor that borrows from its text and knows where each value lies.
//!
//! It accepts what RFC 8259 does, so unlike `serde_json` it lets lone surrogate escapes through.

use std::borrow::Cow;

use wide::u8x16;

use crate::ScanError;

/// Arrays and objects may nest this deep.
pub const MAX_NESTING: u32 = 256;

/// Strings are searched this many bytes at a time.
const BLOCK: usize = 32;

pub(crate) type Result<T = ()> = std::result::Result<T, ScanError>;

/// The inside of a JSON string, escapes and all.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Text<'a> {
    pub raw: &'a str,
    pub escaped: bool,
}

impl<'a> Text<'a> {
    pub fn decode(self) -> Cow<'a, str> {
        if self.escaped { Cow::Owned(unescape(self.raw)) } else { Cow::Borrowed(self.raw) }
    }
}

fn unescape(raw: &str) -> String {
    let mut text = String::with_capacity(raw.len() + BLOCK);
    let mut rest = raw;
    loop {
        let escape = copy_plain(rest, &mut text);
        if escape.is_empty() {
            return text;
        }
        let (letter, length) = match escape.as_bytes().get(1) {
            Some(b'u') => code_point(escape),
            Some(b'n') => ('\n', 2),
            Some(b't') => ('\t', 2),
            Some(b'r') => ('\r', 2),
            Some(b'b') => ('\u{8}', 2),
            Some(b'f') => ('\u{c}', 2),
            other => (other.copied().map_or('\\', char::from), 2),
        };
        text.push(letter);
        rest = escape.get(length..).unwrap_or_default();
    }
}

/// Appends `raw` up to its first escape, and gives the rest.
#[inline(always)]
fn copy_plain<'a>(mut raw: &'a str, text: &mut String) -> &'a str {
    // In wasm a copy of a fixed size is a few instructions, and any other is a call out of the VM.
    while let Some((block, bytes)) = raw.get(..BLOCK).zip(raw.as_bytes().first_chunk()) {
        let run = plain_start(bytes);
        text.push_str(block);
        text.truncate(text.len() - (BLOCK - run));
        raw = raw.get(run..).unwrap_or_default();
        if run < BLOCK {
            return raw;
        }
    }
    let (plain, rest) = raw.split_at_checked(plain_run(raw.as_bytes())).unwrap_or((raw, ""));
    text.push_str(plain);
    rest
}

/// The character of a leading `\uXXXX` or pair of them, and how many bytes spell it.
fn code_point(escape: &str) -> (char, usize) {
    let unit = |at: usize| u16::from_str_radix(escape.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    match char::decode_utf16([0, 6].into_iter().map_while(unit)).next() {
        Some(Ok(letter)) => (letter, 6 * letter.len_utf16()),
        _ => (char::REPLACEMENT_CHARACTER, 6),
    }
}

/// How many leading bytes are neither a quote, a backslash nor a control character.
#[inline]
pub(crate) fn plain_run(bytes: &[u8]) -> usize {
    let (blocks, rest) = bytes.as_chunks();
    for (place, block) in blocks.iter().enumerate() {
        let run = plain_start(block);
        if run < BLOCK {
            return place * BLOCK + run;
        }
    }
    let is_plain = |byte: &&u8| !matches!(byte, ..0x20 | b'"' | b'\\');
    bytes.len() - rest.len() + rest.iter().take_while(is_plain).count()
}

/// The same for one block, with no branch.
#[inline(always)]
fn plain_start(block: &[u8; BLOCK]) -> usize {
    let special = |half: &[u8; 16]| {
        let bytes = u8x16::from(*half);
        let is = |byte: u8| bytes.simd_eq(u8x16::splat(byte));
        (is(b'"') | is(b'\\') | bytes.min(u8x16::splat(0x1f)).simd_eq(bytes)).to_bitmask()
    };
    block.as_chunks().0.iter().rfold(0, |mask, half| mask << 16 | special(half)).trailing_zeros() as usize
}

#[derive(Debug)]
pub(crate) struct Cursor<'a> {
    text: &'a str,
    at: usize,
    depth: u32,
    last_key: Text<'a>,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        let at = if text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 };
        Cursor { text, at, depth: 0, last_key: Text::default() }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    /// The key of the member that was entered last.
    pub fn last_key(&self) -> Text<'a> {
        self.last_key
    }

    pub fn invalid(&self) -> ScanError {
        ScanError::Syntax(self.at)
    }

    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    pub fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    /// Moves past white space and gives the next byte.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        while matches!(self.byte(), Some(b' ' | b'\n' | b'\r' | b'\t')) {
            self.at += 1;
        }
        self.byte()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.byte() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn require(&mut self, byte: u8) -> Result {
        self.peek();
        if self.eat(byte) { Ok(()) } else { Err(self.invalid()) }
    }

    /// Steps into the array or object at the cursor, and tells whether it holds anything.
    #[inline]
    fn enter(&mut self, close: u8) -> Result<bool> {
        if self.depth == MAX_NESTING {
            return Err(ScanError::TooDeep);
        }
        self.at += 1;
        self.peek();
        let filled = !self.eat(close);
        self.depth += u32::from(filled);
        Ok(filled)
    }

    /// After an element: whether another follows.
    #[inline]
    fn more(&mut self, close: u8) -> Result<bool> {
        self.peek();
        if self.eat(b',') {
            return Ok(true);
        }
        self.depth -= 1;
        self.require(close).map(|()| false)
    }

    fn quoted(&mut self) -> Result<Text<'a>> {
        self.require(b'"')?;
        let (start, mut escaped) = (self.at, false);
        loop {
            self.at += plain_run(self.rest());
            self.at += match self.rest() {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) => 6,
                _ => return Err(self.invalid()),
            };
            escaped = true;
        }
        let raw = self.text.get(start..self.at).unwrap_or_default();
        self.at += 1;
        Ok(Text { raw, escaped })
    }

    fn digits(&mut self) -> Result {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.invalid()) } else { Ok(()) }
    }

    fn scalar(&mut self) -> Result {
        if let Some(word) = ["null", "true", "false"].iter().find(|word| self.rest().starts_with(word.as_bytes())) {
            self.at += word.len();
            return Ok(());
        }
        self.eat(b'-');
        if !self.eat(b'0') {
            self.digits()?;
        }
        if self.eat(b'.') {
            self.digits()?;
        }
        if self.eat(b'e') || self.eat(b'E') {
            let _signed = self.eat(b'+') || self.eat(b'-');
            self.digits()?;
        }
        Ok(())
    }
}

/// Reading values. Each method consumes exactly one value, whatever its type turns out to be.
pub(crate) trait Walk<'a>: Sized {
    fn cursor(&mut self) -> &mut Cursor<'a>;

    fn peek(&mut self) -> Option<u8> {
        Cursor::peek(self.cursor())
    }

    /// Calls `member` at each value of an object.
    fn object(&mut self, mut member: impl FnMut(&mut Self, &str) -> Result) -> Result {
        if self.peek() != Some(b'{') {
            return self.skip();
        }
        let mut more = self.cursor().enter(b'}')?;
        while more {
            let key = self.cursor().quoted()?;
            self.cursor().last_key = key;
            self.cursor().require(b':')?;
            member(self, &key.decode())?;
            more = self.cursor().more(b'}')?;
        }
        Ok(())
    }

    /// Calls `element` at each element of an array, or once at any other value.
    fn each(&mut self, mut element: impl FnMut(&mut Self) -> Result) -> Result {
        if self.peek() != Some(b'[') {
            return element(self);
        }
        let mut more = self.cursor().enter(b']')?;
        while more {
            element(self)?;
            more = self.cursor().more(b']')?;
        }
        Ok(())
    }

    fn skip(&mut self) -> Result {
        let cursor = self.cursor();
        match Cursor::peek(cursor) {
            Some(b'"') => cursor.quoted().map(drop),
            Some(b'{') => cursor.object(|cursor, _| cursor.skip()),
            Some(b'[') => cursor.each(Cursor::skip),
            _ => cursor.scalar(),
        }
    }

    /// The value as it is written.
    fn source(&mut self) -> Result<&'a str> {
        self.peek();
        let start = self.cursor().at;
        self.skip()?;
        let cursor = self.cursor();
        Ok(cursor.text.get(start..cursor.at).unwrap_or_default())
    }

    fn string(&mut self) -> Result<Option<Text<'a>>> {
        if self.peek() == Some(b'"') { self.cursor().quoted().map(Some) } else { self.skip().map(|()| None) }
    }

    /// A role, type or other name; empty if the value is not a string.
    fn word(&mut self) -> Result<Cow<'a, str>> {
        Ok(self.string()?.unwrap_or_default().decode())
    }

    /// A number that is not negative, in any notation.
    fn amount(&mut self) -> Result<Option<u64>> {
        let source = self.source()?;
        let fraction = || source.parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| number as u64);
        Ok(source.parse().ok().or_else(fraction))
    }
}

impl<'a> Walk<'a> for Cursor<'a> {
    fn cursor(&mut self) -> &mut Cursor<'a> {
        self
    }
}
