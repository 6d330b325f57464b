//! Estimates the tokens of many texts from a stratified random sample.
//!
//! The texts are laid end to end and divided into equal strata. A round counts one small window at a random place
//! in each stratum, and the estimate is `all bytes × sampled tokens / sampled bytes`. Both edges of a window move
//! forward to where a cut changes no token, so cutting adds no bias. Many small windows beat a few large ones,
//! because neighbouring text is alike.

use fastrand::Rng;

use crate::{Encoding, exact::Exact, split};

const STRATA: u64 = 256;
/// Each round moves on by this share of a stratum, which spreads any number of rounds evenly over it.
const GOLDEN_STEP: f64 = std::f64::consts::GOLDEN_RATIO - 1.0;
const WINDOW_BYTES: u64 = 48;
/// About how much text one round counts.
pub const ROUND_BYTES: usize = (STRATA * WINDOW_BYTES) as usize;
/// How far an edge may move. A multiple of the longest token, so that a run of one character is cut between tokens.
pub const REACH_BYTES: usize = 256;

/// Samples one round, and more until the work clock of `exact` reaches `deadline`. Some text must not be empty.
pub fn estimate(exact: &mut Exact, random: &mut Rng, encoding: Encoding, texts: &[&str], deadline: u64) -> u64 {
    let mut total = 0;
    let mut placed = Vec::with_capacity(texts.len());
    for &text in texts.iter().filter(|text| !text.is_empty()) {
        placed.push((total, text));
        total += text.len() as u64;
    }

    let stratum_bytes = total as f64 / STRATA as f64;
    let (mut bytes, mut tokens) = (0, 0);
    let mut phases: Vec<_> = (0..STRATA).map(|_| random.f64()).collect();
    loop {
        phases.iter_mut().for_each(|phase| *phase = (*phase + GOLDEN_STEP).fract());
        let starts =
            phases.iter().zip(0..).map(|(phase, stratum)| ((f64::from(stratum) + phase) * stratum_bytes) as u64);
        let parts: Vec<_> = starts.flat_map(|start| window(&placed, start)).collect();
        bytes += parts.iter().map(|part| part.len()).sum::<usize>();
        tokens += exact.count(encoding, &parts);
        if exact.work() >= deadline {
            return (total as f64 * tokens as f64 / bytes.max(1) as f64).round() as u64;
        }
    }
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
