//! Times exact counting against `tiktoken-rs` on the text files given as arguments, natively or under WASI.
//!
//! The two take turns of two runs each. The first is "cold", since the other has just filled the CPU's cache with
//! its own tables; the second is "warm". The best times are reported, and no run remembers any text.

use std::{env, fs, hint::black_box, time::Instant};

use anyhow::{Context, Result, ensure};
use sluice_tokens::{Encoding, count};

const TURNS: usize = 9;

fn main() -> Result<()> {
    let references = [(Encoding::O200k, tiktoken_rs::o200k_base()?), (Encoding::Cl100k, tiktoken_rs::cl100k_base()?)];
    println!("ns per byte, tiktoken-rs / sluice");
    for path in env::args().skip(1) {
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        for (encoding, reference) in &references {
            let (mut ours, mut theirs) = ([f64::MAX; 2], [f64::MAX; 2]);
            for _ in 0..TURNS {
                let tokens = turn(&mut ours, || count(*encoding, black_box(&text)));
                let expected = turn(&mut theirs, || reference.encode_ordinary(black_box(&text)).len() as u64);
                ensure!(tokens == expected, "{path}: counted {tokens} tokens, but tiktoken-rs makes {expected}");
            }
            let [cold, warm] = [0, 1].map(|run| {
                let (ours, theirs) = (ours[run] / text.len() as f64, theirs[run] / text.len() as f64);
                format!("{theirs:5.1} / {ours:4.1} = {:4.1}x", theirs / ours)
            });
            println!("cold {cold}   warm {warm}   {encoding:?} {path}");
        }
    }
    Ok(())
}

/// Runs `work` twice, and lowers each `best` time in nanoseconds if its run was faster.
fn turn(best: &mut [f64; 2], work: impl Fn() -> u64) -> u64 {
    let mut result = 0;
    for best in best {
        let start = Instant::now();
        result = black_box(work());
        *best = best.min(start.elapsed().as_nanos() as f64);
    }
    result
}
