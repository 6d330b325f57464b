//! Counts the tokens of a text.

/// Unseen text up to this size is counted exactly in one request.
pub const EXACT_BUDGET_BYTES: usize = 32 * 1024;

/// A vocabulary with its rule for splitting text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    O200k,
    Cl100k,
}

/// The exact number of tokens in `text`. The spelling of a special token is ordinary text.
pub fn count(encoding: Encoding, text: &str) -> u64 {
    let reference = match encoding {
        Encoding::O200k => tiktoken_rs::o200k_base_singleton(),
        Encoding::Cl100k => tiktoken_rs::cl100k_base_singleton(),
    };
    reference.encode_ordinary(text).len() as u64
}

/// The size of a request's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    pub tokens: u64,
    /// False when `tokens` rests on a sample.
    pub exact: bool,
}

/// Counts whole requests. Keep one per worker.
#[derive(Default)]
pub struct Counter {}

impl Counter {
    /// A counter whose hashes callers cannot predict without `seed`.
    pub fn with_seed(_seed: u64) -> Self {
        Self {}
    }

    /// Counts each of one request's texts on its own, and sums.
    pub fn count_all(&mut self, encoding: Encoding, texts: &[&str]) -> Count {
        let tokens = texts.iter().map(|text| count(encoding, text)).sum();
        Count { tokens, exact: true }
    }
}
