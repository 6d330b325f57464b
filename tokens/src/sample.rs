//! Estimates the tokens of many texts from a stratified random sample.
//!
//! The texts are laid end to end and divided into equal strata. A round counts one small window in each stratum,
//! and the estimate is `all bytes × sampled tokens / sampled bytes`. Rounds go on until they agree well enough or
//! the work allowed is spent.
//!
//! Many small windows beat a few large ones, because neighbouring text is alike. Both edges of a window move forward
//! to where a cut changes no token, so cutting adds no bias.

use std::f64::consts::GOLDEN_RATIO;

use fastrand::Rng;

use crate::{Encoding, exact::Exact, split};

const STRATA: u64 = 64;
const WINDOW_BYTES: u64 = 48;
/// How far an edge may move. A multiple of the longest token, so that a run of one character is cut between tokens.
pub const REACH_BYTES: usize = 256;

/// Rounds that are made even past the deadline.
const MIN_ROUNDS: usize = 4;
/// About how much text they count.
pub const MIN_BYTES: usize = MIN_ROUNDS * (STRATA * WINDOW_BYTES) as usize;
/// Fewer rounds than these may agree by chance.
const CONVINCING_ROUNDS: usize = 10;
/// The relative standard error to reach: a quarter of the 2% that is tolerated.
const TARGET_ERROR: f64 = 0.005;

/// While the error is above this, as for tables amid Chinese, sampling goes on for this much work past the deadline.
const POOR_ERROR: f64 = 0.01;
const OVERTIME: u64 = 256 * 1024;

struct Round {
    bytes: f64,
    tokens: f64,
}

/// Estimates the tokens of `texts`, which are not all empty. `deadline` is on the work clock of `exact`.
pub fn estimate(exact: &mut Exact, random: &mut Rng, encoding: Encoding, texts: &[&str], deadline: u64) -> u64 {
    let mut total = 0;
    let mut placed = Vec::with_capacity(texts.len());
    for &text in texts.iter().filter(|text| !text.is_empty()) {
        placed.push((total, text));
        total += text.len() as u64;
    }

    let stratum_bytes = total as f64 / STRATA as f64;
    let phases: Vec<_> = (0..STRATA).map(|_| random.f64()).collect();
    let mut rounds = Vec::new();
    loop {
        // Steps of the golden ratio spread any number of rounds evenly over a stratum.
        let shift = rounds.len() as f64 * GOLDEN_RATIO;
        let starts = phases.iter().zip(0..).map(|(phase, stratum)| f64::from(stratum) + (phase + shift).fract());
        let parts: Vec<_> = starts.flat_map(|start| window(&placed, (start * stratum_bytes) as u64)).collect();
        let bytes: usize = parts.iter().map(|part| part.len()).sum();
        rounds.push(Round { bytes: bytes as f64, tokens: exact.count(encoding, &parts) as f64 });

        let (density, error) = density(&rounds);
        let convinced = rounds.len() >= CONVINCING_ROUNDS && error <= TARGET_ERROR * density;
        let overtime = if error > POOR_ERROR * density { OVERTIME } else { 0 };
        if convinced || (rounds.len() >= MIN_ROUNDS && exact.work() >= deadline + overtime) {
            return (total as f64 * density).round() as u64;
        }
    }
}

/// Tokens per byte, and its standard error.
fn density(rounds: &[Round]) -> (f64, f64) {
    let bytes = rounds.iter().map(|round| round.bytes).sum::<f64>().max(1.0);
    let density = rounds.iter().map(|round| round.tokens).sum::<f64>() / bytes;
    let squares: f64 = rounds.iter().map(|round| (round.tokens - density * round.bytes).powi(2)).sum();
    (density, squares.sqrt() / bytes)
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
