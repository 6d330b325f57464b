//! The format of the baked tables, shared by the build script that writes them and the code that reads them.
//!
//! The vocabulary and the merge rules are perfect hash tables: a key's [`bucket`] holds a 16-bit pilot, and key and
//! pilot give the one 64-bit [`slot`] where the key can be. No input makes a look-up longer than those two loads.
//!
//! | Slot of         | High bits to low                                                    |
//! |-----------------|---------------------------------------------------------------------|
//! | a merge rule    | [`pair_key`], the merged token                                      |
//! | a short token   | its encodings, [`short_key`] (its length and bytes)                 |
//! | a longer token  | its encodings, [`long_tag`], the offset of its bytes in "spellings" |

/// A single byte's value, or the rank of any longer token. The lowest rank merges first.
pub type Token = u32;

pub const TOKEN_BITS: u32 = 18;
pub const NO_TOKEN: Token = (1 << TOKEN_BITS) - 1;

pub const IN_O200K: u64 = 1 << 63;
pub const IN_CL100K: u64 = 1 << 62;
/// The longest token that is spelled in its slot.
pub const INLINE_BYTES: usize = 7;
pub const SPELLING_OFFSET: u64 = (1 << 24) - 1;

const MIX: u64 = 0x9e37_79b9_7f4a_7c15;
const REMIX: u64 = 0xd6e8_feb8_6659_fd93;

/// What the splitting patterns tell apart. Each character has exactly one of these bits.
pub mod class {
    pub const UPPER: u8 = 1;
    pub const LOWER: u8 = 1 << 1;
    pub const CASELESS: u8 = 1 << 2;
    pub const MARK: u8 = 1 << 3;
    pub const NUMBER: u8 = 1 << 4;
    /// White space other than CR and LF.
    pub const BLANK: u8 = 1 << 5;
    pub const NEWLINE: u8 = 1 << 6;
    pub const SYMBOL: u8 = 1 << 7;

    /// Characters in a page of the class table.
    pub const PAGE: usize = 256;
}

#[inline]
pub fn bucket(key: u64, buckets: usize) -> usize {
    scale(key.wrapping_mul(MIX), buckets)
}

#[inline]
pub fn slot(key: u64, pilot: u16, slots: usize) -> usize {
    scale((key.wrapping_mul(MIX) ^ (pilot as u64).wrapping_mul(MIX)).wrapping_mul(REMIX), slots)
}

/// Maps the high half of `hash` onto `0..range`.
#[inline]
fn scale(hash: u64, range: usize) -> usize {
    (((hash >> 32) * range as u64) >> 32) as usize
}

#[inline]
pub fn pair_key(left: Token, right: Token) -> u64 {
    (left as u64) << TOKEN_BITS | right as u64
}

/// The place of two ASCII characters in a small table that repeats their rules.
#[inline]
pub fn ascii_pair(left: Token, right: Token) -> Option<usize> {
    (left | right < 128).then_some((left << 7 | right) as usize)
}

/// The key of a piece of up to [`INLINE_BYTES`] at the start of `word`: its length and bytes.
#[inline]
pub fn short_key(word: u64, len: usize) -> u64 {
    word & ((1 << (8 * len % 64)) - 1) | (len as u64) << 56
}

/// The key of a longer piece: its hash.
#[inline]
pub fn long_key(piece: &[u8]) -> u64 {
    let len = piece.len();
    let mix = |hash: u64, at: usize| (hash.rotate_left(29) ^ word(piece, at)).wrapping_mul(REMIX);
    let mut hash = mix(len as u64, 0);
    let mut at = 8;
    while at + 8 < len {
        hash = mix(hash, at);
        at += 8;
    }
    mix(hash, len - 8)
}

/// A longer token's length and 16 bits of its key, which turn most other pieces away before bytes are compared.
#[inline]
pub fn long_tag(key: u64, len: usize) -> u64 {
    (len as u64) << 40 | key >> 48 << 24
}

/// The eight bytes from `at`, first byte lowest, with zeros past the end of `text`.
#[inline]
pub fn word(text: &[u8], at: usize) -> u64 {
    let rest = text.get(at..).unwrap_or_default();
    match (rest.first_chunk(), text.last_chunk()) {
        (Some(&bytes), _) => u64::from_le_bytes(bytes),
        (None, Some(&last)) => u64::from_le_bytes(last).unbounded_shr(8 * (8 - rest.len() as u32)),
        (None, None) => rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// The place of two neighbouring bytes in the "thefts" table. It holds the [`era`] of the first rule that joins
/// them while one belongs to an unfinished character.
#[inline]
pub fn seam(before: u8, after: u8) -> usize {
    usize::from(before) << 8 | usize::from(after)
}

/// A rank, rounded down to fit a byte. [`NO_TOKEN`] is in the last era.
#[inline]
pub fn era(token: Token) -> u8 {
    (token >> (TOKEN_BITS - 8)) as u8
}
