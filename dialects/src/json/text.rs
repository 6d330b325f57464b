//! The inside of a JSON string: where it ends, and what it says.
//!
//! Prose and code have an escape every few dozen bytes, at places that no CPU predicts. So the usual escapes are
//! handled a block at a time, with no branch.

use std::borrow::Cow;
use std::hint::select_unpredictable;

use wide::u8x16;

const BLOCK: usize = 32;

/// By the letter of a short escape, its meaning; else 0. As a `match` it would be compiled to branches.
const MEANINGS: [u8; 256] = {
    let mut meanings = [0; _];
    let (mut rest, mut letter) = (meanings.as_mut_slice(), 0_u8);
    while let [meaning, others @ ..] = rest {
        *meaning = match letter {
            b'"' | b'/' | b'\\' => letter,
            b'b' => 0x08,
            b'f' => 0x0c,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            _ => 0,
        };
        (rest, letter) = (others, letter.wrapping_add(1));
    }
    meanings
};

/// The inside of a JSON string, escapes and all.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Text<'a> {
    pub raw: &'a str,
    pub escaped: bool,
}

impl<'a> Text<'a> {
    /// As much of `source` as can stand between quotes.
    #[inline]
    pub fn longest_start(source: &'a str) -> Self {
        let bytes = source.as_bytes();
        let (mut at, mut escaped) = (plain_run(bytes), false);
        loop {
            at += match bytes.get(at..).unwrap_or_default() {
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) => 6,
                [b'\\', letter, ..] if short_escape(*letter).is_some() => 2,
                [] | [..0x20 | b'"' | b'\\', ..] => return Text { raw: source.get(..at).unwrap_or_default(), escaped },
                rest => usual_run(rest),
            };
            escaped = true;
        }
    }

    pub fn decode(self) -> Cow<'a, str> {
        if self.escaped { Cow::Owned(unescape(self.raw)) } else { Cow::Borrowed(self.raw) }
    }
}

/// What a backslash and this letter stand for.
#[inline(always)]
fn short_escape(letter: u8) -> Option<char> {
    // The mask shows the compiler that the character takes one byte.
    MEANINGS.get(usize::from(letter)).filter(|meaning| **meaning != 0).map(|meaning| char::from(meaning & 0x7f))
}

fn unescape(mut raw: &str) -> String {
    let mut text = String::with_capacity(raw.len() + BLOCK);
    loop {
        let (character, length) = match raw.as_bytes() {
            [] | [..0x20 | b'"', ..] | [b'\\'] => return text,
            escape @ [b'\\', letter, ..] => short_escape(*letter).map_or_else(|| code_point(escape), |it| (it, 2)),
            _ => {
                raw = unescape_blocks(raw, &mut text);
                let (plain, rest) = raw.split_at_checked(plain_run(raw.as_bytes())).unwrap_or_default();
                if !plain.is_empty() {
                    text.push_str(plain);
                }
                raw = rest;
                continue;
            }
        };
        text.push(character);
        raw = raw.get(length..).unwrap_or_default();
    }
}

/// Appends `raw` for as long as it is whole blocks and short escapes, and gives the rest.
#[inline(always)]
fn unescape_blocks<'a>(mut raw: &'a str, text: &mut String) -> &'a str {
    while let Some((block, bytes)) = raw.get(..BLOCK).zip(raw.as_bytes().first_chunk()) {
        let run = mask(bytes, |bytes| is(bytes, b'\\')).trailing_zeros() as usize;
        let is_escape = run < BLOCK;
        let letter = select_unpredictable(is_escape, raw.as_bytes().get(run + 1).copied().unwrap_or(0), b'n');
        let character = short_escape(letter);
        // In wasm a copy of a fixed size is a few instructions, and any other is a call out of the VM.
        text.push_str(block);
        text.truncate(text.len() - (BLOCK - run));
        let Some(character) = character else { return raw.get(run..).unwrap_or_default() };
        text.push(character);
        text.truncate(text.len() - usize::from(!is_escape));
        raw = raw.get(run + 2 * usize::from(is_escape)..).unwrap_or_default();
    }
    raw
}

/// The character of a leading `\uXXXX` or pair of them, and how many bytes spell it.
#[inline(always)]
fn code_point(escape: &[u8]) -> (char, usize) {
    let unit = |at: usize| {
        let [b'\\', b'u', digits @ ..] = escape.get(at..)?.first_chunk::<6>()? else { return None };
        Some(digits.iter().fold(0, |unit, digit| unit << 4 | u16::from((digit & 0xf) + 9 * (digit >> 6))))
    };
    match char::decode_utf16([0, 6].into_iter().map_while(unit)).next() {
        Some(Ok(letter)) => (letter, 6 * letter.len_utf16()),
        _ => (char::REPLACEMENT_CHARACTER, 6),
    }
}

/// How many leading bytes are neither a quote, a backslash nor a control character.
#[inline]
pub(crate) fn plain_run(bytes: &[u8]) -> usize {
    run_before(bytes, |block| mask(block, |bytes| is(bytes, b'"') | is(bytes, b'\\') | is_control(bytes)))
}

/// The same, but it mostly goes on past `\n`, `\r`, `\t` and `\"`.
#[inline]
fn usual_run(bytes: &[u8]) -> usize {
    run_before(bytes, |block| {
        let (backslashes, quotes) = (mask(block, |bytes| is(bytes, b'\\')), mask(block, |bytes| is(bytes, b'"')));
        let letters = mask(block, |bytes| is(bytes, b'n') | is(bytes, b'r') | is(bytes, b't')) | quotes;
        // Of two backslashes the first stops the run, so what is made of the second does not matter.
        backslashes & !(letters >> 1) | quotes & !(backslashes << 1) | mask(block, is_control)
    })
}

/// How many bytes come before the first that `stops` marks. Past the last whole block, only plain ones count.
#[inline(always)]
fn run_before(bytes: &[u8], stops: impl Fn(&[u8; BLOCK]) -> u32) -> usize {
    let (blocks, rest) = bytes.as_chunks();
    for (place, block) in blocks.iter().enumerate() {
        if let found @ 1.. = stops(block) {
            return place * BLOCK + found.trailing_zeros() as usize;
        }
    }
    let is_plain = |byte: &&u8| !matches!(byte, ..0x20 | b'"' | b'\\');
    bytes.len() - rest.len() + rest.iter().take_while(is_plain).count()
}

/// A bit for each byte that passes `test`.
#[inline(always)]
fn mask(block: &[u8; BLOCK], test: impl Fn(u8x16) -> u8x16) -> u32 {
    block.as_chunks().0.iter().rfold(0, |mask, half: &[u8; 16]| mask << 16 | test(u8x16::from(*half)).to_bitmask())
}

#[inline(always)]
fn is(bytes: u8x16, byte: u8) -> u8x16 {
    bytes.simd_eq(u8x16::splat(byte))
}

#[inline(always)]
fn is_control(bytes: u8x16) -> u8x16 {
    bytes.min(u8x16::splat(0x1f)).simd_eq(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_ends_and_reads_as_in_serde_json() {
        let good: Vec<_> = r#"n|t|u|a longer run of words|é|汉|\n|\t|\r|\"|\\|\/|\b|\f|\u00e9|\u6C49|\uD83D\ude00"#
            .split('|')
            .collect();
        let (mut random, mut valid) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            // Most strings are of a few kinds of part, so that each kind meets the edges of blocks.
            let mut kinds = random.choose_multiple(good.iter().copied(), 4);
            kinds.extend(random.choice(["\"", "\\", "\n", "\\x", "\\u12g4"]).filter(|_| random.u8(..3) == 0));
            let source: String = (0..random.u8(..90)).filter_map(|_| random.choice(kinds.clone())).collect();
            let source = source + "\", \"next\": \"one that is longer than a block\\n\"";

            let text = Text::longest_start(&source);
            let is_closed = source.as_bytes().get(text.raw.len()) == Some(&b'"');
            let quoted = format!("\"{source}");
            let mut values = serde_json::Deserializer::from_str(&quoted).into_iter::<serde::de::IgnoredAny>();
            let expected_len = values.next().and_then(Result::ok).map(|_| values.byte_offset() - 2);
            assert_eq!(is_closed.then_some(text.raw.len()), expected_len, "{source}");
            if let Ok(expected) = serde_json::from_str::<String>(&format!("\"{}\"", text.raw)) {
                assert_eq!(text.decode(), expected);
                valid += u32::from(is_closed);
            }
        }
        assert!((12_000..19_000).contains(&valid), "{valid}");
    }
}
