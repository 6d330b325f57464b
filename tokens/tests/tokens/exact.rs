use fastrand::Rng;
use sluice_tokens::{Encoding, count};

use crate::{EDGES, ENCODINGS, awkward_text, pick, reference};

fn assert_agrees(encoding: Encoding, text: &str) {
    assert_eq!(count(encoding, text), reference(encoding).encode_ordinary(text).len() as u64, "{encoding:?} {text:?}");
}

fn spelled_tokens(encoding: Encoding) -> Vec<String> {
    let tokens = (0..).map_while(|rank| reference(encoding).decode_bytes(&[rank]).ok());
    tokens.filter_map(|token| String::from_utf8(token).ok()).collect()
}

#[test]
fn agrees_on_arbitrary_unicode() {
    let mut random = Rng::with_seed(1);
    for _ in 0..8000 {
        let text = awkward_text(&mut random, 12);
        ENCODINGS.into_iter().for_each(|encoding| assert_agrees(encoding, &text));
    }
}

/// Long stretches of ASCII are split by other code than the rest.
#[test]
fn agrees_on_arbitrary_ascii() {
    let mut random = Rng::with_seed(5);
    let edges: Vec<_> = EDGES.iter().copied().filter(|edge| edge.is_ascii()).collect();
    for _ in 0..4000 {
        // Few kinds of character in one text make every order of them likely.
        let kinds = [" ", "\n", pick(&mut random, &edges), pick(&mut random, &edges), pick(&mut random, &edges)];
        let text: String = (0..random.usize(..60))
            .map(|_| match random.u8(..40) {
                0 => pick(&mut random, &kinds).repeat(random.usize(..70)),
                1 => pick(&mut random, EDGES).into(),
                2..6 => random.char(..='\x7f').into(),
                _ => pick(&mut random, &kinds).into(),
            })
            .collect();
        ENCODINGS.into_iter().for_each(|encoding| assert_agrees(encoding, &text));
    }
}

#[test]
fn agrees_on_every_pair_of_edge_cases() {
    for encoding in ENCODINGS {
        for first in EDGES {
            EDGES.iter().for_each(|second| assert_agrees(encoding, &format!("{first}{second}")));
        }
    }
}

#[test]
fn agrees_on_tokens_of_either_vocabulary_and_their_near_misses() {
    let mut random = Rng::with_seed(2);
    let tokens = ENCODINGS.map(spelled_tokens).concat();
    for _ in 0..300 {
        let mut text = String::new();
        for _ in 0..40 {
            let mut token: Vec<char> = tokens[random.usize(..tokens.len())].chars().collect();
            if random.u8(..4) == 0 {
                let at = random.usize(..token.len());
                token[at] = random.lowercase();
            }
            text.extend(token);
            text += pick(&mut random, &["", "\n"]);
        }
        ENCODINGS.into_iter().for_each(|encoding| assert_agrees(encoding, &text));
    }
}

/// Characters start out whole unless a neighbour may take one of their bytes, which happens within a script.
#[test]
fn agrees_on_runs_of_one_script() {
    let mut random = Rng::with_seed(3);
    for encoding in ENCODINGS {
        let mut characters: Vec<char> =
            spelled_tokens(encoding).iter().filter_map(|token| token.parse().ok()).collect();
        characters.sort_unstable();
        for script in characters.chunks(64) {
            let mut text = String::new();
            for _ in 0..600 {
                text.push(match random.u8(..8) {
                    0 => ' ',
                    1 => random.char(script[0]..=script[script.len() - 1]),
                    _ => pick(&mut random, script),
                });
            }
            assert_agrees(encoding, &text);
        }
    }
}

#[test]
fn agrees_on_long_pieces() {
    let mut random = Rng::with_seed(4);
    let mut texts: Vec<String> = ["a", "A", "ab", " ", "\n", " \n", "=", "9", "中", "\u{301}", "😀"]
        .into_iter()
        .flat_map(|unit| [129, 257, 3001].map(|times| unit.repeat(times)))
        .collect();
    texts.push((0..5000).map(|_| random.lowercase()).collect());
    for text in texts {
        ENCODINGS.into_iter().for_each(|encoding| assert_agrees(encoding, &text));
    }
}

#[test]
fn agrees_while_merged_pieces_are_kept_and_forgotten() {
    let mut random = Rng::with_seed(6);
    let words: Vec<String> =
        (0..3000).map(|_| (0..random.usize(2..90)).map(|_| random.lowercase()).collect()).collect();
    let text: Vec<_> = (0..6000).map(|_| words[random.usize(..words.len())].as_str()).collect();
    assert_agrees(Encoding::O200k, &text.join(" "));
}

/// A quadratic merge would not finish.
#[test]
fn counts_a_piece_of_a_million_bytes() {
    for encoding in ENCODINGS {
        assert_eq!(count(encoding, &"a".repeat(1_000_000)), 1000 * count(encoding, &"a".repeat(1000)));
    }
}
