//! Byte-pair merging: in each piece the leftmost pair of the lowest rank merges, until no pair can.
//!
//! Text repeats its rare words, so the counts of long ones are kept in [`Recent`]. Of the other pieces the short ones, which are nearly
//! all, merge side by side in a [`Batch`]. The long ones take O(n log n) in a [`Tree`].

mod batch;
mod recent;
mod tree;

use std::{iter, mem};

use self::{
    batch::Batch,
    recent::{Recent, Ticket},
    tree::Tree,
};
use crate::{
    Encoding,
    familiar::{Spelling, Table},
    layout::Token,
    tables::Rules,
};

/// What merging costs, in bytes that could be split and looked up in the same time.
const WORK_PER_BATCHED_PART: u64 = 8;
const WORK_PER_TREE_BYTE: u64 = 12;

/// Where a piece's count is kept once it is known.
#[derive(Clone, Copy)]
enum Home {
    Familiar(Spelling),
    Recent(Option<Ticket>),
}

impl Home {
    #[inline(always)]
    fn keep(self, tokens: u64, familiar: &mut Table<'_>, recent: &mut Recent) {
        match self {
            Home::Familiar(spelling) => familiar.keep(spelling, tokens),
            Home::Recent(ticket) => recent.fill(ticket, tokens),
        }
    }
}

/// Adds up the tokens of pieces. All pieces between two calls of [`Merger::finish`] are in one encoding.
pub struct Merger {
    recent: Recent,
    batch: Batch<Home>,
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
    pub fn add(&mut self, encoding: Encoding, piece: &[u8], key: u64, spelling: Spelling, familiar: &mut Table<'_>) {
        let home = if spelling.fits() {
            Home::Familiar(spelling)
        } else if let Some(tokens) = self.recent.get(encoding, piece, key) {
            self.tokens += tokens;
            return;
        } else {
            Home::Recent(self.recent.reserve(encoding, piece, key))
        };
        let rules = Rules::of(encoding);
        if let Some(parts) = self.batch.push(rules, piece, home) {
            self.work += WORK_PER_BATCHED_PART * u64::from(parts);
        } else {
            let tokens = self.tree.count(rules, piece);
            home.keep(tokens, familiar, &mut self.recent);
            self.tokens += tokens;
            self.work += WORK_PER_TREE_BYTE * piece.len() as u64;
        }
        if self.batch.is_full() || self.recent.is_full() {
            self.merge_batch(rules, familiar);
        }
    }

    /// The tokens of the pieces that were added since the last call.
    pub fn finish(&mut self, encoding: Encoding, familiar: &mut Table<'_>) -> u64 {
        self.merge_batch(Rules::of(encoding), familiar);
        mem::take(&mut self.tokens)
    }

    fn merge_batch(&mut self, rules: &Rules, familiar: &mut Table<'_>) {
        for (tokens, home) in self.batch.drain(rules) {
            home.keep(u64::from(tokens), familiar, &mut self.recent);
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
    iter::from_fn(
        #[inline(always)]
        move || {
            let byte = *piece.get(at)?;
            let character = if byte >= 0xc0 { rules.whole_character(piece, at) } else { None };
            let (token, width) = character.unwrap_or((Token::from(byte), 1));
            at += width;
            Some(token)
        },
    )
}
