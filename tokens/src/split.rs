//! Splits text into pieces, as an encoding's regular expression does. No token spans two pieces.

mod ascii;
mod pattern;

pub use pattern::clean_cut;

use crate::{Encoding, layout::word};

const PIECES_AT_ONCE: usize = 256;
const NOT_ASCII: u8 = 0x80;
const HIGH_BITS: u64 = u64::from_le_bytes([NOT_ASCII; 8]);

/// Replaces `ends` with the offsets in `text` at which its first few hundred pieces end.
#[inline(never)]
pub fn first_pieces(encoding: Encoding, text: &[u8], ends: &mut Vec<usize>) {
    ends.clear();
    // Each arm is compiled with its encoding as a constant.
    match encoding {
        Encoding::O200k => push_ends(Encoding::O200k, text, ends),
        Encoding::Cl100k => push_ends(Encoding::Cl100k, text, ends),
    }
}

#[inline(always)]
fn push_ends(encoding: Encoding, text: &[u8], ends: &mut Vec<usize>) {
    let mut at = 0;
    while at < text.len() && ends.len() < PIECES_AT_ONCE {
        let rest = text.get(at..).unwrap_or_default();
        if rest.len() >= 8 && word(rest, 0) & HIGH_BITS == 0 {
            let mut padded = [NOT_ASCII; ascii::WINDOW];
            let window = rest.first_chunk().unwrap_or_else(|| {
                padded.iter_mut().zip(rest).for_each(|(padded, &byte)| *padded = byte);
                &padded
            });
            let mut found = ascii::piece_ends(encoding, window);
            let covered = (found | 1).ilog2() as usize;
            ends.extend((0..found.count_ones()).map(|_| {
                let end = at + found.trailing_zeros() as usize;
                found &= found - 1;
                end
            }));
            at += covered;
            // A window that stops early has often met a piece that only the full pattern can find.
            if covered >= ascii::WINDOW * 3 / 4 {
                continue;
            }
        }
        at += pattern::piece_len(encoding, text.get(at..).unwrap_or_default());
        ends.push(at);
    }
}
