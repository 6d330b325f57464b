//! Exact counting: split the text into pieces, and merge only those that are neither familiar nor a token already.

use crate::{
    Encoding,
    familiar::{Familiar, Spelling, Table},
    layout::{self, INLINE_BYTES},
    merge::Merger,
    split, tables,
};

/// What starting on a text costs, on the clock of [`Exact::work`].
const WORK_PER_TEXT: u64 = 24;

/// A piece that is not familiar.
#[derive(Clone, Copy, Default)]
struct Stranger {
    start: usize,
    end: usize,
    /// Its key in the vocabulary, and the entry that stands there.
    key: u64,
    entry: u64,
}

pub struct Exact {
    /// Where the pieces in hand end.
    ends: Vec<usize>,
    strangers: Vec<Stranger>,
    familiar: Familiar,
    merger: Merger,
    work: u64,
}

impl Exact {
    /// Keeps the counts of up to `recent` pieces.
    pub fn new(recent: usize) -> Self {
        let (familiar, merger) = (Familiar::new(recent), Merger::new(recent));
        Self { ends: Vec::new(), strangers: Vec::new(), familiar, merger, work: 0 }
    }

    /// A clock that ticks with the effort spent so far: once for a byte that needed no merging.
    pub fn work(&self) -> u64 {
        self.work + self.merger.work()
    }

    /// The sum of the counts of `texts`.
    pub fn count(&mut self, encoding: Encoding, texts: &[&str]) -> u64 {
        let mut familiar = self.familiar.of(encoding);
        let mut tokens = 0;
        for text in texts {
            self.work += WORK_PER_TEXT + text.len() as u64;
            let mut rest = text.as_bytes();
            while !rest.is_empty() {
                split::first_pieces(encoding, rest, &mut self.ends);
                tokens += recognise(&familiar, rest, &self.ends, &mut self.strangers);
                tokens += look_up(encoding, rest, &mut self.strangers, &mut familiar, &mut self.merger);
                rest = self.ends.last().and_then(|&end| rest.get(end..)).unwrap_or_default();
            }
        }
        tokens + self.merger.finish(encoding, &mut familiar)
    }
}

/// Gives the tokens of the familiar pieces, and lists the others in `strangers`.
#[inline(never)]
fn recognise(familiar: &Table<'_>, text: &[u8], ends: &[usize], strangers: &mut Vec<Stranger>) -> u64 {
    strangers.clear();
    let (mut start, mut tokens) = (0, 0);
    for ends in ends.chunks(u64::BITS as usize) {
        let (first_start, mut unknown) = (start, 0_u64);
        // No branch and no address depends on what this loop finds, so its cache misses overlap.
        for &end in ends {
            let known = familiar.get(Spelling::of(text, start, end));
            (start, tokens, unknown) = (end, tokens + known, unknown << 1 | u64::from(known == 0));
        }
        strangers.extend((0..unknown.count_ones()).map(|_| {
            let index = ends.len() - 1 - unknown.trailing_zeros() as usize;
            unknown &= unknown - 1;
            let end_of = |index| ends.get(index).copied().unwrap_or(first_start);
            Stranger { start: end_of(index.wrapping_sub(1)), end: end_of(index), ..Stranger::default() }
        }));
    }
    tokens
}

/// Counts the pieces that are one token, and gives the others to the merger.
#[inline(never)]
fn look_up(
    encoding: Encoding,
    text: &[u8],
    strangers: &mut [Stranger],
    familiar: &mut Table<'_>,
    merger: &mut Merger,
) -> u64 {
    let piece = |stranger: &Stranger| text.get(stranger.start..stranger.end).unwrap_or_default();
    for stranger in strangers.iter_mut() {
        stranger.key = match piece(stranger) {
            long if long.len() > INLINE_BYTES => layout::long_key(long),
            short => layout::short_key(layout::word(text, stranger.start), short.len()),
        };
    }
    // A loop of its own, so that these cache misses overlap too.
    strangers.iter_mut().for_each(|stranger| stranger.entry = tables::vocabulary_entry(encoding, stranger.key));

    let mut tokens = 0;
    for stranger in strangers {
        let spelling = Spelling::of(text, stranger.start, stranger.end);
        if tables::is_token(piece(stranger), stranger.key, stranger.entry) {
            familiar.keep(spelling, 1);
            tokens += 1;
        } else {
            merger.add(encoding, piece(stranger), stranger.key, spelling, familiar);
        }
    }
    tokens
}
