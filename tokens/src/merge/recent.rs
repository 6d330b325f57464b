//! The counts of long pieces that were merged lately. Each is kept with its bytes, so that recognising it is never wrong.

use crate::{Encoding, layout, tables::spells};

const MAX_PLACES: usize = 2048;
const MAX_PIECE_BYTES: usize = 512;
const MAX_SPELLED_BYTES: usize = 128 * 1024;

#[derive(Clone, Copy)]
struct Entry {
    key: u64,
    encoding: Encoding,
    /// Where `spellings` has the piece.
    offset: u32,
    len: u16,
    tokens: u16,
}

/// A piece whose count is still to come.
#[derive(Clone, Copy)]
pub struct Ticket(Entry);

pub struct Recent {
    entries: Vec<Option<Entry>>,
    spellings: Vec<u8>,
}

impl Recent {
    pub fn new(places: usize) -> Self {
        Self { entries: vec![None; places.min(MAX_PLACES)], spellings: Vec::new() }
    }

    #[inline]
    pub fn get(&self, encoding: Encoding, piece: &[u8], key: u64) -> Option<u64> {
        let entry = (*self.entries.get(layout::bucket(key, self.entries.len()))?)?;
        let same = entry.key == key
            && entry.encoding == encoding
            && usize::from(entry.len) == piece.len()
            && spells(&self.spellings, entry.offset as usize, piece);
        same.then_some(u64::from(entry.tokens))
    }

    /// Notes the bytes of `piece`, if it is short enough to keep.
    #[inline]
    pub fn reserve(&mut self, encoding: Encoding, piece: &[u8], key: u64) -> Option<Ticket> {
        if piece.len() > MAX_PIECE_BYTES {
            return None;
        }
        let offset = self.spellings.len() as u32;
        self.spellings.extend_from_slice(piece);
        Some(Ticket(Entry { key, encoding, offset, len: piece.len() as u16, tokens: 0 }))
    }

    #[inline]
    pub fn fill(&mut self, ticket: Option<Ticket>, tokens: u64) {
        let places = self.entries.len();
        if let Some(Ticket(entry)) = ticket
            && let Some(place) = self.entries.get_mut(layout::bucket(entry.key, places))
        {
            *place = Some(Entry { tokens: tokens as u16, ..entry });
        }
    }

    pub fn is_full(&self) -> bool {
        self.spellings.len() >= MAX_SPELLED_BYTES
    }

    /// Forgets everything. No ticket may be outstanding.
    pub fn clear(&mut self) {
        self.entries.fill(None);
        self.spellings.clear();
    }
}
