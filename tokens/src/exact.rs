//! Exact counting: split the text into pieces, and merge only those that are not a token already.

use std::ops::Range;

use crate::{
    Encoding,
    layout::{self, INLINE_BYTES},
    merge::Merger,
    split, tables,
};

/// What starting on a text costs, on the clock of [`Exact::work`].
const WORK_PER_TEXT: u64 = 24;

pub struct Exact {
    /// Where the pieces in hand end.
    ends: Vec<usize>,
    /// Those of them that are not short tokens.
    unsettled: Vec<Range<usize>>,
    merger: Merger,
    work: u64,
}

impl Exact {
    /// Keeps the counts of up to `recent` merged pieces.
    pub fn new(recent: usize) -> Self {
        Self { ends: Vec::new(), unsettled: Vec::new(), merger: Merger::new(recent), work: 0 }
    }

    /// A clock that ticks with the effort spent so far: once for a byte that needed no merging.
    pub fn work(&self) -> u64 {
        self.work + self.merger.work()
    }

    /// The sum of the counts of `texts`.
    pub fn count(&mut self, encoding: Encoding, texts: &[&str]) -> u64 {
        let mut tokens = 0;
        for text in texts {
            self.work += WORK_PER_TEXT + text.len() as u64;
            let mut rest = text.as_bytes();
            while !rest.is_empty() {
                split::first_pieces(encoding, rest, &mut self.ends);
                tokens += self.settle(encoding, rest);
                rest = self.ends.last().and_then(|&end| rest.get(end..)).unwrap_or_default();
            }
        }
        tokens + self.merger.finish(encoding)
    }

    /// Counts the pieces in hand that are one token, and gives the others to the merger.
    fn settle(&mut self, encoding: Encoding, text: &[u8]) -> u64 {
        let short_key = |span: &Range<usize>| layout::short_key(layout::word(text, span.start), span.len());

        // Most pieces are short tokens. With no branch on what it finds, this loop overlaps its cache misses.
        self.unsettled.resize(self.unsettled.len().max(self.ends.len()), 0..0);
        let (mut start, mut unsettled) = (0, 0);
        for &end in &self.ends {
            let key = if end - start <= INLINE_BYTES { short_key(&(start..end)) } else { 0 };
            if let Some(span) = self.unsettled.get_mut(unsettled) {
                *span = start..end;
            }
            unsettled += usize::from(!tables::is_short_token(encoding, key));
            start = end;
        }

        let mut tokens = (self.ends.len() - unsettled) as u64;
        for span in self.unsettled.iter().take(unsettled) {
            let piece = text.get(span.clone()).unwrap_or_default();
            let is_long = piece.len() > INLINE_BYTES;
            let key = if is_long { layout::long_key(piece) } else { short_key(span) };
            if is_long && tables::is_long_token(encoding, piece, key) {
                tokens += 1;
            } else {
                self.merger.add(encoding, piece, key);
            }
        }
        tokens
    }
}
