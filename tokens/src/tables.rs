//! Look-ups in the tables that the build script baked.

use std::hint::select_unpredictable;

use crate::{
    Encoding,
    layout::{self, NO_TOKEN, Token, class},
};

macro_rules! baked {
    ($($name:literal),+) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $($name),+))
    };
}

macro_rules! perfect_table {
    ($name:literal) => {
        PerfectTable { pilots: baked!($name, ".pilots").as_chunks().0, slots: baked!($name, ".slots").as_chunks().0 }
    };
}

macro_rules! rules {
    ($name:literal) => {
        Rules {
            pairs: perfect_table!($name),
            ascii_pairs: baked!($name, ".ascii_pairs").as_chunks().0,
            characters: baked!($name, ".characters").as_chunks().0,
            thefts: baked!($name, ".thefts"),
        }
    };
}

static CLASS_INDEX: &[u8] = baked!("classes.index");
static CLASS_PAGES: &[u8] = baked!("classes.pages");
static VOCABULARY: PerfectTable = perfect_table!("vocabulary");
static SPELLINGS: &[u8] = baked!("vocabulary.spellings");
static O200K: Rules = rules!("o200k");
static CL100K: Rules = rules!("cl100k");

struct PerfectTable {
    pilots: &'static [[u8; 2]],
    slots: &'static [[u8; 8]],
}

impl PerfectTable {
    /// Where the entry of `key` is if it has one, else some other entry.
    #[inline(always)]
    fn slot(&self, key: u64) -> usize {
        let pilot = self.pilots.get(layout::bucket(key, self.pilots.len())).map_or(0, |&p| u16::from_le_bytes(p));
        layout::slot(key, pilot, self.slots.len())
    }

    #[inline(always)]
    fn entry(&self, slot: usize) -> u64 {
        self.slots.get(slot).map_or(0, |&entry| u64::from_le_bytes(entry))
    }
}

/// The class and width of the character that starts at `at`; zeros at the end of `text`.
#[inline(always)]
pub fn class_at(text: &[u8], at: usize) -> (u8, usize) {
    let class = |index: usize| CLASS_PAGES.get(index).copied().unwrap_or(class::SYMBOL);
    match text.get(at) {
        None => (0, 0),
        Some(&byte) if byte.is_ascii() => (class(usize::from(byte)), 1),
        Some(_) => {
            let (code, width) = decode(layout::word(text, at));
            let page = CLASS_INDEX.get(code / class::PAGE).copied().unwrap_or_default();
            (class(usize::from(page) * class::PAGE + code % class::PAGE), width)
        }
    }
}

/// The code point and width of the non-ASCII character at the start of `word`.
#[inline(always)]
fn decode(word: u64) -> (usize, usize) {
    let [lead, second, third, fourth] = (word as u32).to_le_bytes().map(usize::from);
    let extend = |code: usize, byte: usize| code << 6 | byte & 0x3f;
    match lead {
        ..0xe0 => (extend(lead & 0x1f, second), 2),
        0xe0..0xf0 => (extend(extend(lead & 0x0f, second), third), 3),
        _ => (extend(extend(extend(lead & 0x07, second), third), fourth), 4),
    }
}

/// Whether `piece` is one token, given the [`vocabulary_entry`] for its `key`.
#[inline(always)]
pub fn is_token(piece: &[u8], key: u64, entry: u64) -> bool {
    if piece.len() <= layout::INLINE_BYTES {
        return entry == key;
    }
    piece.len() <= usize::from(u8::MAX)
        && entry & !layout::SPELLING_OFFSET == layout::long_tag(key, piece.len())
        && spells(SPELLINGS, (entry & layout::SPELLING_OFFSET) as usize, piece)
}

/// Whether `spellings` has `piece`, of eight bytes or more, at `offset`. Comparing slices in wasm goes byte by byte.
#[inline(always)]
pub fn spells(spellings: &[u8], offset: usize, piece: &[u8]) -> bool {
    let same = |at: usize| layout::word(spellings, offset + at) == layout::word(piece, at);
    same(0) & same(piece.len() - 8) && (piece.len() <= 16 || (1..piece.len() / 8).all(|word| same(8 * word)))
}

/// The candidate entry for `key`, with its top bits clear only if it belongs to `encoding`.
#[inline(always)]
pub fn vocabulary_entry(encoding: Encoding, key: u64) -> u64 {
    let (member, other) = match encoding {
        Encoding::O200k => (layout::IN_O200K, layout::IN_CL100K),
        Encoding::Cl100k => (layout::IN_CL100K, layout::IN_O200K),
    };
    (VOCABULARY.entry(VOCABULARY.slot(key)) & !other) ^ member
}

/// The merge rules of one encoding.
pub struct Rules {
    pairs: PerfectTable,
    ascii_pairs: &'static [[u8; 4]],
    characters: &'static [[u8; 4]],
    thefts: &'static [u8; 1 << 16],
}

impl Rules {
    pub fn of(encoding: Encoding) -> &'static Self {
        match encoding {
            Encoding::O200k => &O200K,
            Encoding::Cl100k => &CL100K,
        }
    }

    /// [`Self::merged`], but quicker for the ASCII characters that most pieces start from.
    #[inline(always)]
    pub fn first_merged(&self, left: Token, right: Token) -> Token {
        match layout::ascii_pair(left, right).and_then(|index| self.ascii_pairs.get(index)) {
            Some(&merged) => Token::from_le_bytes(merged),
            None => self.merged(left, right),
        }
    }

    /// The token that two neighbours merge into, or [`NO_TOKEN`].
    #[inline(always)]
    pub fn merged(&self, left: Token, right: Token) -> Token {
        let key = Self::key(left, right);
        self.merged_at(self.slot(key), key)
    }

    /// The first of the three steps of [`Self::merged`].
    #[inline(always)]
    pub fn key(left: Token, right: Token) -> u64 {
        // All look-ups past an end of a piece share one key, whose slot stays in the CPU's cache.
        let is_past_end = left.max(right) == NO_TOKEN;
        select_unpredictable(is_past_end, layout::pair_key(NO_TOKEN, 0), layout::pair_key(left, right))
    }

    #[inline(always)]
    pub fn slot(&self, key: u64) -> usize {
        self.pairs.slot(key)
    }

    #[inline(always)]
    pub fn merged_at(&self, slot: usize, key: u64) -> Token {
        // The entry of any other pair leaves high bits set.
        (self.pairs.entry(slot) ^ key << layout::TOKEN_BITS).min(u64::from(NO_TOKEN)) as Token
    }

    /// The token and width of the character at `at`, if merging is sure to assemble it before a neighbour takes
    /// any of its bytes.
    #[inline(always)]
    pub fn whole_character(&self, piece: &[u8], at: usize) -> Option<(Token, usize)> {
        let (code, width) = decode(layout::word(piece, at));
        let token = Token::from_le_bytes(*self.characters.get(code)?);
        let first_theft = |seam: usize| match (piece.get(seam.wrapping_sub(1)), piece.get(seam)) {
            (Some(&before), Some(&after)) => self.thefts.get(layout::seam(before, after)).copied().unwrap_or(0),
            _ => u8::MAX,
        };
        (layout::era(token) < first_theft(at).min(first_theft(at + width))).then_some((token, width))
    }
}
