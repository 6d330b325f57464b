//! Estimates the tokens of many texts from a stratified random sample.
//!
//! The texts are laid end to end and divided into equal strata. A round counts one small window at a random place
//! in each stratum, and the estimate is `all bytes × sampled tokens / sampled bytes`. Both edges of a window move
//! forward to where a cut changes no token, so cutting adds no bias. Many small windows beat a few large ones,
//! because neighbouring text is alike.

use fastrand::Rng;

use crate::{Encoding, exact::Exact, split};

const STRATA: u64 = 256;
const WINDOW_BYTES: u64 = 48;
/// How far an edge may move. A multiple of the longest token, so that a run of one character is cut between tokens.
pub const REACH_BYTES: usize = 256;

const MIN_ROUNDS: usize = 2;

/// Samples round after round until the work clock of `exact` reaches `deadline`.
pub fn estimate(exact: &mut Exact, random: &mut Rng, encoding: Encoding, texts: &[&str], deadline: u64) -> u64 {
    let mut total = 0;
    let mut placed = Vec::with_capacity(texts.len());
    for &text in texts.iter().filter(|text| !text.is_empty()) {
        placed.push((total, text));
        total += text.len() as u64;
    }

    let (mut bytes, mut tokens, mut rounds) = (0, 0, 0);
    while rounds < MIN_ROUNDS || (exact.work() < deadline && rounds < 16) {
        for stratum in 0..STRATA {
            let start = (stratum * total + random.u64(..total.max(1))) / STRATA;
            for part in window(&placed, start) {
                bytes += part.len() as u64;
                tokens += exact.count(encoding, part);
            }
        }
        rounds += 1;
    }
    (total as f64 * tokens as f64 / bytes.max(1) as f64).round() as u64
}

/// The parts of texts that the window at `start` covers.
fn window<'a>(placed: &[(u64, &'a str)], start: u64) -> impl Iterator<Item = &'a str> {
    let end = start + WINDOW_BYTES;
    let first = placed.partition_point(|&(offset, _)| offset <= start).saturating_sub(1);
    placed
        .iter()
        .skip(first)
        .take_while(move |&&(offset, _)| offset < end)
        .filter_map(move |&(offset, text)| text.get(edge(text, start.saturating_sub(offset))..edge(text, end - offset)))
}

/// Where an edge at `at` moves to. It never overtakes a later edge, so every byte is as likely to be sampled.
fn edge(text: &str, at: u64) -> usize {
    let at = text.len().min(at as usize);
    split::clean_cut(text, at, REACH_BYTES).unwrap_or_else(|| text.ceil_char_boundary(at.next_multiple_of(REACH_BYTES)))
}
