//! Counts o200k tokens with `tiktoken-rs`, fast enough for an unoptimised build.
//!
//! No token spans a space that follows a visible character, so text is cut there and each word's count is remembered.

use std::sync::{LazyLock, Mutex};

use foldhash::HashMap;

use super::state::lock;

/// A request's text is counted up to here; the rest is taken to be as dense.
const EXACT_BYTES: usize = 128 << 10;
/// A longer run without such a space is cut anyway, which can add a token.
const MAX_WORD_BYTES: usize = 1 << 10;
const MAX_REMEMBERED_WORDS: usize = 100_000;

pub fn tokens(texts: &[&str]) -> u64 {
    static COUNTS: LazyLock<Mutex<HashMap<String, u64>>> = LazyLock::new(Mutex::default);
    let mut counts = lock(&COUNTS);
    if counts.len() > MAX_REMEMBERED_WORDS {
        counts.clear();
    }
    let (mut tokens, mut counted_bytes) = (0, 0);
    for mut text in texts.iter().copied() {
        while !text.is_empty() && counted_bytes < EXACT_BYTES {
            let word;
            (word, text) = text.split_at(first_word_length(text));
            counted_bytes += word.len();
            tokens += counts.get(word).copied().unwrap_or_else(|| {
                let count = tiktoken_rs::o200k_base_singleton().encode_ordinary(word).len() as u64;
                counts.insert(word.to_owned(), count);
                count
            });
        }
    }
    let all_bytes: usize = texts.iter().map(|text| text.len()).sum();
    tokens * all_bytes as u64 / counted_bytes.max(1) as u64
}

fn first_word_length(text: &str) -> usize {
    let (bytes, limit) = (text.as_bytes(), text.floor_char_boundary(MAX_WORD_BYTES));
    let mut length = 1;
    while length < limit && !(bytes[length] == b' ' && bytes[length - 1].is_ascii_graphic()) {
        length += 1;
    }
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counting_by_word_equals_counting_whole() {
        let mut rng = fastrand::Rng::with_seed(2);
        let pieces =
            [" ", " ", "  ", "\n", "\t", "it", "'s", "Word", "12345", ".", "/", "é", "漢字", "\u{a0}", "<|endoftext|>"];
        for _ in 0..200 {
            let text: String = (0..20).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            assert_eq!(
                tokens(&[&text]),
                tiktoken_rs::o200k_base_singleton().encode_ordinary(&text).len() as u64,
                "{text:?}"
            );
        }
    }

    #[test]
    fn generated_text_has_the_length_asked_for() {
        for length in [0, 5_000, 100_000] {
            let counted = tokens(&[&crate::words::text(&mut fastrand::Rng::with_seed(1), length)]);
            assert!(counted.abs_diff(length) <= if length > 5_000 { 1_000 } else { 0 }, "{counted} for {length}");
        }
    }
}
