//! Counts the tokens of a text in OpenAI's o200k and cl100k encodings, without making the tokens.
//!
//! [`count`] is exact for a text of any size. A [`Counter`] counts whole requests at a bounded cost, by remembering
//! what it has seen and sampling what is too large. `tiktoken-rs` is the reference and, at build time, the source of
//! the vocabularies; the tables are static data, so nothing is built at start.
//!
//! ```
//! use sluice_tokens::{Count, Counter, Encoding, count};
//!
//! assert_eq!(count(Encoding::O200k, "Hello, world"), 3);
//!
//! let request = ["Be brief.", "Hello, world"];
//! assert_eq!(Counter::default().count_all(Encoding::O200k, &request), Count { tokens: 6, exact: true });
//! ```

#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod counter;
mod exact;
mod familiar;
mod layout;
mod memo;
mod merge;
mod sample;
mod split;
mod tables;

pub use counter::{Count, Counter, EXACT_BUDGET_BYTES};

/// A vocabulary with its rule for splitting text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    O200k,
    Cl100k,
}

/// The exact number of tokens in `text`. The spelling of a special token is ordinary text.
///
/// Time and memory grow with the text. Where they must not, use a [`Counter`].
pub fn count(encoding: Encoding, text: &str) -> u64 {
    // A short text repeats too few pieces to pay for much room to keep them.
    exact::Exact::new(text.len() / 16).count(encoding, &[text])
}
