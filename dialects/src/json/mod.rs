//! A validating JSON cursor that borrows from its text and knows where each value lies.
//!
//! It accepts what RFC 8259 does, so unlike `serde_json` it lets lone surrogate escapes through.

mod text;

use std::borrow::Cow;

pub(crate) use text::{Text, plain_run};

use crate::ScanError;

/// Arrays and objects may nest this deep.
pub const MAX_NESTING: u32 = 256;

pub(crate) type Result<T = ()> = std::result::Result<T, ScanError>;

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
        let rest = self.text.get(self.at..).unwrap_or_default();
        let text = Text::longest_start(rest);
        self.at += text.raw.len();
        if self.eat(b'"') { Ok(text) } else { Err(self.invalid()) }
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
