//! Counts a whole request at a bounded cost.
//!
//! 1. The texts are cut into blocks of a few KiB, at places where a cut changes no token. Blocks that were counted
//!    before cost only their hash.
//! 2. If the unseen blocks fit [`EXACT_BUDGET_BYTES`], all are counted and remembered.
//! 3. Otherwise some are, so a history that is sent again and again becomes exact, and the others are sampled.
//!
//! Beyond the exact budget, effort is limited in work, not bytes, since a byte of some texts costs ten of others.

use std::{
    hash::{BuildHasher, RandomState},
    iter,
};

use fastrand::Rng;

use crate::{Encoding, exact::Exact, familiar, memo::Memo, sample, split};

/// A request with at most this much unseen text is counted exactly.
///
/// Text is unseen unless the counter remembers it. A request of more than 2 MiB or 8,192 texts is all unseen, since
/// sampling it is cheaper than recognising it.
pub const EXACT_BUDGET_BYTES: usize = 32 * 1024;

const MAX_RECOGNISED_BYTES: usize = 2 * 1024 * 1024;
const MAX_RECOGNISED_TEXTS: usize = 8192;
const BLOCK_BYTES: usize = 4096;

/// What a request over the exact budget may spend, on the clock of [`Exact::work`].
const REQUEST_WORK: u64 = 208 * 1024;
/// The share of it that goes to whole blocks when the rest will have to be sampled.
const LEARNING_WORK: u64 = REQUEST_WORK / 6;

/// The size of a request's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    pub tokens: u64,
    /// False when `tokens` rests on a sample.
    pub exact: bool,
}

/// Counts whole requests and remembers their texts, in about 2 MiB at most. Keep one per worker.
pub struct Counter {
    exact: Exact,
    memo: Memo,
    random: Rng,
}

impl Default for Counter {
    /// A counter with a seed from the system's source of randomness.
    fn default() -> Self {
        Self::with_seed(RandomState::new().hash_one(()))
    }
}

impl Counter {
    /// A counter that is reproducible from `seed`. Whoever knows the seed can craft text that is miscounted.
    pub fn with_seed(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        Self { exact: Exact::new(familiar::MAX_PLACES), memo: Memo::new(&mut random), random }
    }

    /// Counts each of one request's texts on its own, and sums.
    pub fn count_all(&mut self, encoding: Encoding, texts: &[&str]) -> Count {
        let started = self.exact.work();
        let bytes = texts.iter().fold(0, |bytes: usize, text| bytes.saturating_add(text.len()));
        if bytes > MAX_RECOGNISED_BYTES || texts.len() > MAX_RECOGNISED_TEXTS {
            let exact = bytes <= EXACT_BUDGET_BYTES;
            let tokens = if exact { self.exact.count(encoding, texts) } else { self.sample(encoding, texts, started) };
            return Count { tokens, exact };
        }

        let mut tokens = 0;
        let mut unseen = Vec::new();
        for block in texts.iter().flat_map(|text| blocks(text)) {
            let hash = self.memo.hash(encoding, block);
            match self.memo.get(hash) {
                Some(known) => tokens += known,
                None => unseen.push((hash, block)),
            }
        }

        let unseen_bytes: usize = unseen.iter().map(|(_, block)| block.len()).sum();
        let may_finish = unseen_bytes as u64 <= REQUEST_WORK / 4;
        let deadline = started + if may_finish { REQUEST_WORK } else { LEARNING_WORK };
        let (mut uncounted, mut bytes_left) = (Vec::new(), unseen_bytes);
        for (hash, block) in unseen {
            let affordable = block.len() <= 2 * BLOCK_BYTES && self.exact.work() < deadline;
            if affordable || unseen_bytes <= EXACT_BUDGET_BYTES || bytes_left <= sample::MIN_BYTES {
                let counted = self.exact.count(encoding, &[block]);
                self.memo.insert(hash, counted);
                tokens += counted;
                bytes_left -= block.len();
            } else {
                uncounted.push(block);
            }
        }

        let exact = uncounted.is_empty();
        if !exact {
            tokens += self.sample(encoding, &uncounted, started);
        }
        Count { tokens, exact }
    }

    fn sample(&mut self, encoding: Encoding, texts: &[&str], started: u64) -> u64 {
        sample::estimate(&mut self.exact, &mut self.random, encoding, texts, started + REQUEST_WORK)
    }
}

/// Parts of `text` whose counts add up to its count. A block grows for as long as no clean cut turns up.
fn blocks(mut text: &str) -> impl Iterator<Item = &str> {
    iter::from_fn(move || {
        let mut marks = (BLOCK_BYTES..text.len()).step_by(BLOCK_BYTES);
        let cut = marks.find_map(|mark| split::clean_cut(text, mark, sample::REACH_BYTES));
        let (block, rest) = text.split_at_checked(cut.unwrap_or(text.len()))?;
        text = rest;
        (!block.is_empty()).then_some(block)
    })
}
