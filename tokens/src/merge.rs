//! Byte-pair merging: in each piece the leftmost pair of the lowest rank merges, until no pair can.
//!
//! Text repeats its rare words, so [`Recent`] counts are kept. Of the other pieces the short ones, which are nearly
//! all, merge side by side in a [`Batch`]. The long ones take O(n log n) in a [`Tree`].

mod batch;
mod recent;
mod tree;

use std::{iter, mem};

pub use self::recent::MAX_PLACES as MAX_RECENT_PIECES;
use self::{
    batch::Batch,
    recent::{Recent, Ticket},
    tree::Tree,
};
use crate::{Encoding, layout::Token, tables::Rules};

/// What merging costs, in bytes that could be split and looked up in the same time.
const WORK_PER_BATCHED_PART: u64 = 8;
const WORK_PER_TREE_BYTE: u64 = 12;

/// Adds up the tokens of pieces. All pieces between two calls of [`Merger::finish`] are in one encoding.
pub struct Merger {
    recent: Recent,
    batch: Batch<Option<Ticket>>,
    tree: Tree,
    tokens: u64,
    work: u64,
}

impl Merger {
    /// Keeps the counts of up to `recent` pieces.
    pub fn new(recent: usize) -> Self {
        Self { recent: Recent::new(recent), batch: Batch::new(), tree: Tree::default(), tokens: 0, work: 0 }
    }

    pub fn work(&self) -> u64 {
        self.work
    }

    /// Takes a piece with its key in the vocabulary.
    #[inline(never)]
    pub fn add(&mut self, encoding: Encoding, piece: &[u8], key: u64) {
        if let Some(tokens) = self.recent.get(encoding, piece, key) {
            self.tokens += tokens;
            return;
        }
        let rules = Rules::of(encoding);
        let ticket = self.recent.reserve(encoding, piece, key);
        if let Some(parts) = self.batch.push(rules, piece, ticket) {
            self.work += WORK_PER_BATCHED_PART * u64::from(parts);
        } else {
            let tokens = self.tree.count(rules, piece);
            self.recent.fill(ticket, tokens);
            self.tokens += tokens;
            self.work += WORK_PER_TREE_BYTE * piece.len() as u64;
        }
        if self.batch.is_full() || self.recent.is_full() {
            self.merge_batch(rules);
        }
    }

    /// The tokens of the pieces that were added since the last call.
    pub fn finish(&mut self, encoding: Encoding) -> u64 {
        self.merge_batch(Rules::of(encoding));
        mem::take(&mut self.tokens)
    }

    fn merge_batch(&mut self, rules: &Rules) {
        for (tokens, ticket) in self.batch.drain(rules) {
            self.recent.fill(ticket, u64::from(tokens));
            self.tokens += u64::from(tokens);
        }
        if self.recent.is_full() {
            self.recent.clear();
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
