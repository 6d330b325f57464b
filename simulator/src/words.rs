//! Text of a known length in tokens.

use std::sync::LazyLock;

/// Each is one o200k token when a space precedes it.
static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    "the of and to in is that for with on as by from at this which will can should about after before between \
     report customer order invoice account market river bridge garden window morning evening winter summer city \
     village engine signal network server request answer question summary history science music picture letter \
     number table figure result method process system project meeting budget contract policy review change design \
     explain describe compare write read check build measure improve deliver follow return open close begin finish \
     small large early late simple careful recent useful common different important possible quickly often never \
     water light paper stone train harbor kitchen teacher doctor family company country language weather journey"
        .split(' ')
        .collect()
});

/// Random words that make exactly `tokens` tokens, however such texts are joined.
pub fn text(rng: &mut fastrand::Rng, tokens: u64) -> String {
    let words = &*WORDS;
    let mut text = String::with_capacity(tokens as usize * 8);
    for _ in 0..tokens {
        text.push(' ');
        text.push_str(words[rng.usize(..words.len())]);
    }
    text
}
