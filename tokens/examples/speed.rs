//! Times exact counting against `tiktoken-rs` on the text files given as arguments, natively or under WASI.
//!
//! The two take turns, the best run of each is reported, and no run remembers anything from the one before.

use std::{env, fs, hint::black_box, time::Instant};

use anyhow::{Context, Result, ensure};
use sluice_tokens::{Encoding, count};

const RUNS: usize = 9;

fn main() -> Result<()> {
    let references = [(Encoding::O200k, tiktoken_rs::o200k_base()?), (Encoding::Cl100k, tiktoken_rs::cl100k_base()?)];
    println!("encoding    tokens  sluice ns/B  tiktoken-rs ns/B   ratio  file");
    for path in env::args().skip(1) {
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        for (encoding, reference) in &references {
            let (mut ours, mut theirs, mut tokens) = (f64::MAX, f64::MAX, 0);
            for _ in 0..RUNS {
                tokens = timed(&mut ours, || count(*encoding, black_box(&text)));
                let expected = timed(&mut theirs, || reference.encode_ordinary(black_box(&text)).len() as u64);
                ensure!(tokens == expected, "{path}: counted {tokens} tokens, but tiktoken-rs makes {expected}");
            }
            let (name, bytes, ratio) = (format!("{encoding:?}"), text.len() as f64, theirs / ours);
            println!("{name:8} {tokens:9} {:12.1} {:17.1} {ratio:6.1}x  {path}", ours / bytes, theirs / bytes);
        }
    }
    Ok(())
}

/// Runs `work`, and lowers `best` to its time in nanoseconds if it was faster.
fn timed(best: &mut f64, work: impl FnOnce() -> u64) -> u64 {
    let start = Instant::now();
    let result = work();
    *best = best.min(start.elapsed().as_nanos() as f64);
    result
}
