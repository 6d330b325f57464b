//! Exact counting: split the text into pieces, and merge only those that are neither a token nor recently merged.

use crate::{
    Encoding, layout,
    merge::Merger,
    split,
    tables::{self, Rules},
};

/// The most merged pieces that are kept, at 40 bytes each.
pub const MAX_RECENT: usize = 4096;
const RECENT_WORDS: usize = 4;

/// A merge step takes about as long as splitting and looking up this many bytes.
const WORK_PER_STEP: u64 = 6;

/// A piece that was merged, in full, so that a hit is never wrong.
#[derive(Clone, Copy, Default)]
struct Recent {
    words: [u64; RECENT_WORDS],
    shape: Option<(Encoding, u8)>,
    tokens: u8,
}

pub struct Exact {
    recent: Vec<Recent>,
    merger: Merger,
    bytes: u64,
}

impl Exact {
    /// Keeps up to `recent` merged pieces.
    pub fn new(recent: usize) -> Self {
        Self { recent: vec![Recent::default(); recent.min(MAX_RECENT)], merger: Merger::default(), bytes: 0 }
    }

    /// A clock that ticks with the effort spent so far: once for a byte that needed no merging.
    pub fn work(&self) -> u64 {
        self.bytes + WORK_PER_STEP * self.merger.steps
    }

    pub fn count(&mut self, encoding: Encoding, text: &str) -> u64 {
        self.bytes += text.len() as u64;
        // Each arm is compiled with its encoding as a constant.
        match encoding {
            Encoding::O200k => self.count_pieces(Encoding::O200k, text.as_bytes()),
            Encoding::Cl100k => self.count_pieces(Encoding::Cl100k, text.as_bytes()),
        }
    }

    #[inline(always)]
    fn count_pieces(&mut self, encoding: Encoding, mut text: &[u8]) -> u64 {
        let mut tokens = 0;
        while !text.is_empty() {
            let len = split::piece_len(encoding, text);
            let Some((piece, rest)) = text.split_at_checked(len) else { break };
            let key = layout::piece_key(text, len);
            tokens += if tables::is_token(encoding, text, len, key) { 1 } else { self.merge(encoding, piece, key) };
            text = rest;
        }
        tokens
    }

    #[inline(never)]
    fn merge(&mut self, encoding: Encoding, piece: &[u8], key: u64) -> u64 {
        let rules = Rules::of(encoding);
        let index = layout::bucket(key, self.recent.len());
        let Some(recent) = self.recent.get_mut(index).filter(|_| piece.len() <= 8 * RECENT_WORDS) else {
            return self.merger.count(rules, piece) as u64;
        };
        let shape = Some((encoding, piece.len() as u8));
        let words = match piece.len().checked_sub(8) {
            None => [key; RECENT_WORDS],
            Some(last) => std::array::from_fn(|word| layout::word(piece, last.min(8 * word))),
        };
        if recent.shape != shape || recent.words.iter().zip(words).any(|(&known, word)| known != word) {
            *recent = Recent { words, shape, tokens: self.merger.count(rules, piece) as u8 };
        }
        u64::from(recent.tokens)
    }
}
