//! Byte-pair merging: in each piece the leftmost pair of the lowest rank merges, until no pair can.
//!
//! Short pieces, which are nearly all, merge side by side in a [`Batch`], and their counts are kept because text
//! repeats its rare words. The others take O(n log n) in a [`Tree`].

mod batch;
mod tree;

use std::{array, iter, mem};

use self::{batch::Batch, tree::Tree};
use crate::{
    Encoding,
    layout::{self, Token},
    tables::Rules,
};

pub const MAX_RECENT_PIECES: usize = 4096;
const SPELLING_WORDS: usize = 4;

/// What merging costs, in bytes that could be split and looked up in the same time.
const WORK_PER_BATCHED_PART: u64 = 8;
const WORK_PER_TREE_BYTE: u64 = 12;

/// A short piece in full, so that recognising it is never wrong.
#[derive(Clone, Copy, PartialEq)]
struct Spelling {
    encoding: Encoding,
    len: u8,
    words: [u64; SPELLING_WORDS],
}

impl Spelling {
    fn new(encoding: Encoding, piece: &[u8], key: u64) -> Option<Self> {
        let words = match piece.len() {
            ..=layout::INLINE_BYTES => [key; SPELLING_WORDS],
            len if len <= 8 * SPELLING_WORDS => array::from_fn(|word| layout::word(piece, (8 * word).min(len - 8))),
            _ => return None,
        };
        Some(Self { encoding, len: piece.len() as u8, words })
    }
}

/// Adds up the tokens of pieces. All pieces between two calls of [`Merger::finish`] are in one encoding.
pub struct Merger {
    /// Pieces that were merged, with their counts.
    recent: Vec<Option<(Spelling, u32)>>,
    /// Each piece's note is its place in `recent`.
    batch: Batch<(usize, Option<Spelling>)>,
    tree: Tree,
    tokens: u64,
    work: u64,
}

impl Merger {
    /// Keeps the counts of up to `recent` pieces.
    pub fn new(recent: usize) -> Self {
        let recent = vec![None; recent.min(MAX_RECENT_PIECES)];
        Self { recent, batch: Batch::new(), tree: Tree::default(), tokens: 0, work: 0 }
    }

    pub fn work(&self) -> u64 {
        self.work
    }

    /// Takes a piece with its key in the vocabulary.
    #[inline(never)]
    pub fn add(&mut self, encoding: Encoding, piece: &[u8], key: u64) {
        let rules = Rules::of(encoding);
        let place = layout::bucket(key, self.recent.len());
        let spelling = Spelling::new(encoding, piece, key);
        if let Some(&Some((known, tokens))) = self.recent.get(place)
            && Some(known) == spelling
        {
            self.tokens += u64::from(tokens);
        } else if let Some(parts) = self.batch.push(rules, piece, (place, spelling)) {
            self.work += WORK_PER_BATCHED_PART * u64::from(parts);
            if self.batch.is_full() {
                self.merge_batch(rules);
            }
        } else {
            self.work += WORK_PER_TREE_BYTE * piece.len() as u64;
            self.tokens += self.tree.count(rules, piece);
        }
    }

    /// The tokens of the pieces that were added since the last call.
    pub fn finish(&mut self, encoding: Encoding) -> u64 {
        self.merge_batch(Rules::of(encoding));
        mem::take(&mut self.tokens)
    }

    fn merge_batch(&mut self, rules: &Rules) {
        for (tokens, (place, spelling)) in self.batch.drain(rules) {
            self.tokens += u64::from(tokens);
            if let (Some(recent), Some(spelling)) = (self.recent.get_mut(place), spelling) {
                *recent = Some((spelling, tokens));
            }
        }
    }
}

/// The tokens that merging starts from.
///
/// Ranks only rise as merging goes on, since a token ranks after its parts. So a character that no neighbour can
/// take a byte from before its own rank comes up may start out whole, which saves most merges outside ASCII.
#[inline(always)]
fn first_parts(rules: &Rules, piece: &[u8]) -> impl Iterator<Item = Token> {
    let mut at = 0;
    iter::from_fn(move || {
        let byte = *piece.get(at)?;
        let character = if byte >= 0xc0 { rules.whole_character(piece, at) } else { None };
        let (token, width) = character.unwrap_or((Token::from(byte), 1));
        at += width;
        Some(token)
    })
}
