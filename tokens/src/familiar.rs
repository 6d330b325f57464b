//! The counts of the short pieces that were seen last.
//!
//! A few thousand pieces make up most of any text. Here they lie close together and take one load each, where the
//! vocabulary takes two or three that are megabytes apart. Each entry spells its piece, so a hit is never wrong.

use std::hint::select_unpredictable;

use wide::{bytemuck::cast, u64x2};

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
pub struct Spelling(u64x2);

impl Spelling {
    #[inline(always)]
    pub fn of(text: &[u8], start: usize, end: usize) -> Self {
        let len = select_unpredictable(end - start <= MAX_PIECE_BYTES, end - start, 0);
        let bytes = match text.get(start..).and_then(<[u8]>::first_chunk::<16>) {
            Some(&bytes) => u64x2::from_array(cast::<_, [u64; 2]>(bytes).map(u64::from_le)),
            None => u64x2::from_array([layout::word(text, start), layout::word(text, start + 8)]),
        };
        let mask = u64x2::from_array(MASKS.get(len).copied().unwrap_or_default());
        Self(bytes & mask | u64x2::from_array([0, (len as u64) << LENGTH_SHIFT]))
    }

    pub fn fits(self) -> bool {
        self.0.to_array()[1] != 0
    }

    #[inline(always)]
    fn place(self, places: usize) -> usize {
        let [low, high] = self.0.to_array();
        layout::bucket(low ^ high.rotate_left(13), places)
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
        let [low, high] = (entry.0 ^ piece.0).to_array();
        u64::from(low | high << (64 - COUNT_SHIFT) == 0) * (high >> COUNT_SHIFT)
    }

    #[inline(always)]
    pub fn keep(&mut self, piece: Spelling, tokens: u64) {
        let place = piece.place(self.0.len());
        if let Some(entry) = self.0.get_mut(place).filter(|_| piece.fits()) {
            *entry = Spelling(piece.0 | u64x2::from_array([0, tokens << COUNT_SHIFT]));
        }
    }
}
