//! The counts of the short pieces that were seen last.
//!
//! A few thousand pieces make up most of any text. Here they lie close together and take one load each, where the
//! vocabulary takes two or three that are megabytes apart. Each entry spells its piece, so a hit is never wrong.

use std::hint::select_unpredictable;

use crate::{Encoding, layout};

pub const MAX_PLACES: usize = 16_384;
const MAX_PIECE_BYTES: usize = 15;
/// An entry's last byte holds the piece's length and, above that, its count.
const LENGTH_SHIFT: u32 = 56;
const COUNT_SHIFT: u32 = 60;

/// For each length, the bits that a piece's bytes take in its two words.
const MASKS: [[u64; 2]; MAX_PIECE_BYTES + 1] = {
    let mut masks = [[0; 2]; _];
    let (mut rest, mut mask) = (masks.as_mut_slice(), 0_u128);
    while let [first, others @ ..] = rest {
        *first = [mask as u64, (mask >> 64) as u64];
        (rest, mask) = (others, mask << 8 | 0xff);
    }
    masks
};

/// A piece's bytes and length. All pieces that are too long share one, which is never kept.
#[derive(Clone, Copy, Default)]
#[repr(align(16))]
pub struct Spelling(u64, u64);

impl Spelling {
    #[inline(always)]
    pub fn of(text: &[u8], start: usize, end: usize) -> Self {
        let len = select_unpredictable(end - start <= MAX_PIECE_BYTES, end - start, 0);
        let [low, high] = MASKS.get(len).copied().unwrap_or_default();
        let [first, second] = match text.get(start..).and_then(<[u8]>::first_chunk) {
            Some(&bytes) => [u128::from_le_bytes(bytes) as u64, (u128::from_le_bytes(bytes) >> 64) as u64],
            None => [layout::word(text, start), layout::word(text, start + 8)],
        };
        Self(first & low, second & high | (len as u64) << LENGTH_SHIFT)
    }

    pub fn fits(self) -> bool {
        self.1 != 0
    }

    #[inline(always)]
    fn place(self, places: usize) -> usize {
        layout::bucket(self.0 ^ self.1.rotate_left(13), places)
    }
}

pub struct Familiar {
    places: usize,
    /// A table for each encoding, made when it is first used.
    tables: [Vec<Spelling>; 2],
}

impl Familiar {
    pub fn new(places: usize) -> Self {
        Self { places: places.min(MAX_PLACES), tables: Default::default() }
    }

    pub fn of(&mut self, encoding: Encoding) -> Table<'_> {
        let [o200k, cl100k] = &mut self.tables;
        let table = if encoding == Encoding::O200k { o200k } else { cl100k };
        table.resize(self.places, Spelling::default());
        Table(table)
    }
}

pub struct Table<'a>(&'a mut [Spelling]);

impl Table<'_> {
    /// The piece's count, or 0 if it is not here.
    #[inline(always)]
    pub fn get(&self, piece: Spelling) -> u64 {
        let entry = self.0.get(piece.place(self.0.len())).copied().unwrap_or_default();
        let differs = (entry.0 ^ piece.0) | (entry.1 ^ piece.1) << (64 - COUNT_SHIFT);
        u64::from(differs == 0) * (entry.1 >> COUNT_SHIFT)
    }

    #[inline(always)]
    pub fn keep(&mut self, piece: Spelling, tokens: u64) {
        let place = piece.place(self.0.len());
        if let Some(entry) = self.0.get_mut(place).filter(|_| piece.fits()) {
            *entry = Spelling(piece.0, piece.1 | tokens << COUNT_SHIFT);
        }
    }
}
