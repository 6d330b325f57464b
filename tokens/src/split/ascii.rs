//! Finds all the pieces in 64 bytes of ASCII at once, with a bit for each byte and no branch on the text.
//!
//! `mask << 1` marks the bytes that follow one of `mask`, and `mask >> 1` those that precede one.

use wide::i8x16;

use crate::Encoding;

pub const WINDOW: usize = 64;

/// The offsets at which a piece ends, given that one starts at 0. They stop short of the end of the window, and of
/// anything that is left to the full pattern: other characters, contractions and long numbers.
#[inline(always)]
pub fn piece_ends(encoding: Encoding, window: &[u8; WINDOW]) -> u64 {
    let within = |first: u8, last: u8| {
        let (below, above) = (i8x16::splat(first as i8 - 1), i8x16::splat(last as i8 + 1));
        mask(window, |bytes| bytes.simd_gt(below) & above.simd_gt(bytes))
    };
    let equal = |byte: u8| mask(window, |bytes| bytes.simd_eq(i8x16::splat(byte as i8)));

    let (upper, lower, digit) = (within(b'A', b'Z'), within(b'a', b'z'), within(b'0', b'9'));
    let (space, newline) = (equal(b' '), equal(b'\n') | equal(b'\r'));
    let letter = upper | lower;
    let blank = space | within(b'\t', b'\r') & !newline;
    let symbol = !(letter | digit | blank | newline);

    let contraction = equal(b'\'') & letter >> 1;
    let long_number = digit & digit << 1 & digit << 2 & digit << 3;
    let undecided = mask(window, |bytes| bytes) | contraction | long_number | 1 << (WINDOW - 1);
    let decided = (1 << undecided.trailing_zeros()) - 1;

    // Symbols keep the newlines after them. Adding a run's first bit to it clears the run.
    let (keepable, case_change) = match encoding {
        Encoding::O200k => (newline | equal(b'/'), upper & lower << 1),
        Encoding::Cl100k => (newline, 0),
    };
    let first_kept = newline & symbol << 1;
    let kept = keepable & !keepable.wrapping_add(first_kept) | first_kept;
    let (symbol, newline) = (symbol & !kept, newline & !kept);

    // White space is one piece up to its last newline, which may lie beyond what is decided.
    let white = blank | newline;
    let (mut before_newline, mut blank_run) = (blank & (newline | !decided) >> 1, blank);
    for shift in [1, 2, 4, 8, 16, 32] {
        before_newline |= blank_run & before_newline >> shift;
        blank_run &= blank_run >> shift;
    }
    let white_starts = white & !(white << 1) | blank & !before_newline & (newline << 1 | !(white >> 1));

    let symbol_starts = symbol & !((symbol | space) << 1);
    let word_starts = letter & !((letter | blank | symbol_starts) << 1) | case_change;
    let number_starts = digit & !(digit << 1);
    (white_starts | symbol_starts | word_starts | number_starts) & decided & !1
}

/// The sign bit of `test` for each byte.
#[inline(always)]
fn mask(window: &[u8; WINDOW], test: impl Fn(i8x16) -> i8x16) -> u64 {
    let vectors = window.as_chunks::<16>().0.iter().map(|bytes| i8x16::from_array(bytes.map(u8::cast_signed)));
    vectors.rfold(0, |mask, bytes| mask << 16 | u64::from(test(bytes).to_bitmask()))
}
