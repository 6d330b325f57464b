//! Runs a scenario over many seeds, and holds its worst figures against their targets.

use std::fmt;
use std::ops::RangeInclusive;

/// `SLUICE_SEEDS` is a count, or `FIRST-LAST`. The default is one seed.
fn seeds() -> RangeInclusive<u64> {
    let seeds = std::env::var("SLUICE_SEEDS").unwrap_or_else(|_| "1".into());
    let (first, last) = seeds.split_once('-').unwrap_or(("1", &seeds));
    first.parse().expect("SLUICE_SEEDS")..=last.parse().expect("SLUICE_SEEDS")
}

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

pub struct Figure {
    name: &'static str,
    value: f64,
    bound: Bound,
}

pub fn at_least(name: &'static str, value: f64, bound: f64) -> Figure {
    Figure { name, value, bound: Bound::AtLeast(bound) }
}

pub fn at_most(name: &'static str, value: f64, bound: f64) -> Figure {
    Figure { name, value, bound: Bound::AtMost(bound) }
}

impl Figure {
    /// Negative if it misses its target.
    fn slack(&self) -> f64 {
        match self.bound {
            Bound::AtLeast(bound) => self.value - bound,
            Bound::AtMost(bound) => bound - self.value,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Bound::AtLeast(bound) => write!(f, "≥ {bound}"),
            Bound::AtMost(bound) => write!(f, "≤ {bound}"),
        }
    }
}

/// The scenarios of one test. All of them are run and printed before a miss fails it.
#[derive(Default)]
#[must_use]
pub struct Table {
    missed: Vec<String>,
}

impl Table {
    pub fn row<const N: usize>(&mut self, scenario: &str, run: impl Fn(u64) -> [Figure; N]) {
        if std::env::var("SLUICE_ROWS").is_ok_and(|words| !words.split(',').any(|word| scenario.contains(word))) {
            return;
        }
        let runs: Vec<_> = seeds().map(|seed| (seed, run(seed))).collect();
        for place in 0..N {
            let mut figures: Vec<_> = runs.iter().map(|(seed, figures)| (seed, &figures[place])).collect();
            figures.sort_by(|a, b| a.1.slack().total_cmp(&b.1.slack()));
            let ((seed, worst), (_, median)) = (figures[0], figures[(figures.len() - 1) / 2]);
            let row =
                format!("| {scenario} | {} | {} | {:.2} | {:.2} |", worst.name, worst.bound, worst.value, median.value);
            println!("{row}");
            if !figures.iter().all(|(_, figure)| figure.slack() >= 0.0) {
                self.missed.push(format!("{row} seed {seed}"));
            }
        }
    }

    pub fn check(self) {
        assert!(self.missed.is_empty(), "targets missed:\n{}", self.missed.join("\n"));
    }
}
