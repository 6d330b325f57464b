//! Finds one piece at a time, in any text. Each function does what a part of the encoding's regular expression does,
//! and takes and returns byte offsets into valid UTF-8.
//!
//! ```text
//! o200k   P? U* L+ C? | P? U+ L* C? | \p{N}{1,3} | ␣? S+ [\r\n/]* | \s*[\r\n]+ | \s+(?!\S) | \s+
//! cl100k  C | P? \p{L}+ | \p{N}{1,3} | ␣? S+ [\r\n]* | \s+$ | \s*[\r\n] | \s+(?!\S) | \s
//!
//! P = [^\r\n\p{L}\p{N}]    U = [\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]    C = (?i:'s|'t|'re|'ve|'m|'ll|'d)
//! S = [^\s\p{L}\p{N}]      L = [\p{Ll}\p{Lm}\p{Lo}\p{M}]
//! ```

use crate::{
    Encoding,
    layout::class::{BLANK, CASELESS, LOWER, MARK, NEWLINE, NUMBER, SYMBOL, UPPER},
    tables::class_at,
};

const LETTER: u8 = UPPER | LOWER | CASELESS;

/// The length of the piece at the start of `text`, which is not empty.
#[inline(always)]
pub fn piece_len(encoding: Encoding, text: &[u8]) -> usize {
    let (first, width) = class_at(text, 0);
    let (second, _) = class_at(text, width);
    let starts = |word: u8| first & word != 0 || (first & (NUMBER | NEWLINE) == 0 && second & word != 0);
    match encoding {
        Encoding::O200k if starts(LETTER | MARK) => {
            let start = if first & (LETTER | MARK) == 0 { width } else { 0 };
            contraction_end(text, cased_word_end(text, start))
        }
        Encoding::Cl100k if starts(LETTER) => match contraction_end(text, 0) {
            0 => run_end(text, width, LETTER),
            end => end,
        },
        _ if first == NUMBER => number_end(text, width),
        _ if first & (SYMBOL | MARK) != 0 || (text.starts_with(b" ") && second & (SYMBOL | MARK) != 0) => {
            symbols_end(encoding, text, width)
        }
        _ => white_space_end(encoding, text),
    }
}

/// The first offset in `from..from + reach` where `text` can be cut without changing its pieces in either encoding:
/// after a word or a number, before a blank that follows something visible, or at the end.
pub fn clean_cut(text: &str, from: usize, reach: usize) -> Option<usize> {
    if from == 0 {
        return Some(0);
    }
    let mut at = text.ceil_char_boundary(from);
    let (mut before, _) = class_at(text.as_bytes(), text.floor_char_boundary(from - 1));
    while at < from + reach {
        let (after, width) = class_at(text.as_bytes(), at);
        let ends_word = before & LETTER != 0 && after & (LETTER | MARK) == 0 && text.as_bytes().get(at) != Some(&b'\'');
        let ends_number = before == NUMBER && after != NUMBER;
        let ends_symbols = before & (SYMBOL | MARK) != 0 && after == BLANK;
        if width == 0 || ends_word || ends_number || ends_symbols {
            return Some(at);
        }
        (before, at) = (after, at + width);
    }
    None
}

#[inline(always)]
fn run_end(text: &[u8], mut at: usize, classes: u8) -> usize {
    loop {
        let (class, width) = class_at(text, at);
        if class & classes == 0 {
            return at;
        }
        at += width;
    }
}

/// `U* L+ | U+ L*`
#[inline]
fn cased_word_end(text: &[u8], mut at: usize) -> usize {
    // With no lower-case letter to go on to, `U*` backtracks to the last character that is in both sets.
    let mut backtrack = None;
    loop {
        let (class, width) = class_at(text, at);
        match class {
            UPPER => {}
            CASELESS | MARK => backtrack = Some(at + width),
            LOWER => return run_end(text, at, LOWER | CASELESS | MARK),
            _ => return backtrack.unwrap_or(at),
        }
        at += width;
    }
}

/// `C?`
#[inline(always)]
fn contraction_end(text: &[u8], at: usize) -> usize {
    let Some([b'\'', rest @ ..]) = text.get(at..) else { return at };
    match rest {
        [b's' | b'S' | b't' | b'T' | b'm' | b'M' | b'd' | b'D', ..] => at + 2,
        [b'r' | b'R' | b'v' | b'V', b'e' | b'E', ..] | [b'l' | b'L', b'l' | b'L', ..] => at + 3,
        // U+017F, the long s, folds to `s`.
        [0xc5, 0xbf, ..] => at + 3,
        _ => at,
    }
}

/// `\p{N}{0,2}`
#[inline]
fn number_end(text: &[u8], at: usize) -> usize {
    (0..2).fold(at, |at, _| match class_at(text, at) {
        (NUMBER, width) => at + width,
        _ => at,
    })
}

/// `S* [\r\n/]*`, with no slash in cl100k.
#[inline]
fn symbols_end(encoding: Encoding, text: &[u8], at: usize) -> usize {
    let mut at = run_end(text, at, SYMBOL | MARK);
    while matches!((text.get(at), encoding), (Some(b'\r' | b'\n'), _) | (Some(b'/'), Encoding::O200k)) {
        at += 1;
    }
    at
}

/// White space ends after its last newline. Without one, it leaves its last character to whatever follows.
#[inline]
fn white_space_end(encoding: Encoding, text: &[u8]) -> usize {
    let (mut at, mut last, mut line_end) = (0, 0, 0);
    while let (class @ (BLANK | NEWLINE), width) = class_at(text, at) {
        (last, at) = (at, at + width);
        if class == NEWLINE {
            line_end = at;
        }
    }
    let ends_text = at == text.len();
    if line_end > 0 && !(ends_text && encoding == Encoding::Cl100k) {
        line_end
    } else if ends_text || last == 0 {
        at
    } else {
        last
    }
}
