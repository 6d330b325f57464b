//! Holds the counter to `tiktoken-rs`. One test program, so that the reference is loaded once.

mod exact;
mod requests;

use sluice_tokens::Encoding;
use tiktoken_rs::CoreBPE;

const ENCODINGS: [Encoding; 2] = [Encoding::O200k, Encoding::Cl100k];

fn reference(encoding: Encoding) -> &'static CoreBPE {
    match encoding {
        Encoding::O200k => tiktoken_rs::o200k_base_singleton(),
        Encoding::Cl100k => tiktoken_rs::cl100k_base_singleton(),
    }
}

fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Characters and strings on which the splitting patterns turn.
#[rustfmt::skip]
const EDGES: &[&str] = &[
    "'", "'s", "'S", "'t", "'re", "'rE", "'Ve", "'m", "'ll", "'Ll", "'l", "'d", "'\u{17f}", "'\u{212a}", "\u{2019}s",
    "a", "z", "`", "{", "e", "the", "ing", "A", "Z", "HTTP", "é", "É", "ß", "\u{17f}", "\u{212a}", "\u{130}", "ǅ",
    "ʰ", "中", "文", "の", "한", "ก", "д", "Д", "𐐀", "𠀀", "\u{301}", "\u{93f}", "\u{20dd}", "\u{fe0f}",
    "0", "7", "2024", "٣", "½", "Ⅷ", "𝟘",
    " ", " ", " ", "  ", "\t", "\n", "\n", "\r", "\r\n", "\u{b}", "\u{1c}", "\u{85}", "\u{a0}", "\u{2028}", "\u{3000}",
    "/", "//", ".", ",", "-", "_", "\"", "(", "。", "😀", "\u{200d}", "\u{feff}", "\0", "\u{10ffff}", "<|endoftext|>",
];

/// Up to `parts` of the edge cases, runs of them and arbitrary characters.
fn awkward_text(random: &mut fastrand::Rng, parts: usize) -> String {
    (0..random.usize(..=parts))
        .map(|_| match random.u8(..40) {
            0 => pick(random, EDGES).repeat(random.usize(..40)),
            1 => random.char(..).into(),
            2..6 => random.char(..='\u{ffff}').into(),
            _ => pick(random, EDGES).into(),
        })
        .collect()
}
