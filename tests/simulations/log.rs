//! What happened in a run, and the figures that are read from it. Shares are in percent.

use std::ops::RangeBounds;

use sluice_governor::fleet::Status;
use sluice_simulator::workload::Arrival;

use crate::figures::{Figure, at_most};
use crate::scenario::MINUTE;

/// What a caller sent.
pub struct Offer {
    pub flow: usize,
    pub arrival: Arrival,
    pub conversation: Option<u64>,
    /// How often it was put to the sidecar.
    pub tickets: u32,
    /// When a provider took it.
    pub served_at: Option<u64>,
    pub waited: u64,
    pub cached_tokens: u64,
}

/// What reached a provider.
pub struct Call {
    pub at: u64,
    pub refused: bool,
}

#[derive(Default)]
pub struct Log {
    pub offers: Vec<Offer>,
    pub calls: Vec<Call>,
    /// When the callers stopped.
    pub end: u64,
    /// The sidecar's view at the end.
    pub status: Option<Status>,
}

pub fn percent(part: usize, whole: usize) -> f64 {
    100.0 * part as f64 / whole as f64
}

impl Offer {
    pub fn tokens(&self) -> u64 {
        self.arrival.prompt_tokens + self.arrival.output_tokens
    }
}

impl Log {
    pub fn served(&self, span: impl RangeBounds<u64>) -> impl Iterator<Item = &Offer> {
        self.offers.iter().filter(move |offer| offer.served_at.is_some_and(|at| at < self.end && span.contains(&at)))
    }

    /// The share of the calls since `from` that the provider refused.
    pub fn refused(&self, from: u64) -> f64 {
        let calls = || self.calls.iter().filter(|call| call.at >= from);
        percent(calls().filter(|call| call.refused).count(), calls().count())
    }

    /// The bound that holds unless a scenario has its own.
    pub fn few_429s(&self) -> Figure {
        at_most("429s, %", self.refused(0), 0.1)
    }

    /// The share of a quota of `tpm` that was served between two moments.
    pub fn used_between(&self, from: u64, to: u64, tpm: u64) -> f64 {
        let tokens: u64 = self.served(from..to).map(Offer::tokens).sum();
        percent((tokens * MINUTE) as usize, (tpm * (to - from)) as usize)
    }

    pub fn used(&self, tpm: u64) -> f64 {
        self.used_between(0, self.end, tpm)
    }

    pub fn tokens_of(&self, flow: usize, from: u64) -> f64 {
        self.served(from..).filter(|offer| offer.flow == flow).map(Offer::tokens).sum::<u64>() as f64
    }

    /// The share of a flow's requests that meet a condition.
    pub fn share_of(&self, flow: usize, condition: impl Fn(&Offer) -> bool) -> f64 {
        let offers = || self.offers.iter().filter(|offer| offer.flow == flow);
        percent(offers().filter(|offer| condition(offer)).count(), offers().count())
    }

    pub fn admitted(&self, flow: usize) -> f64 {
        self.share_of(flow, |offer| offer.served_at.is_some())
    }

    /// How far the flow that is furthest from its due part of all that was served is from it.
    pub fn unfairness(&self, weights: &[f64], from: u64) -> f64 {
        let all: f64 = (0..weights.len()).map(|flow| self.tokens_of(flow, from)).sum();
        let due = |weight: &f64| all * weight / weights.iter().sum::<f64>();
        let error = |(flow, weight)| 100.0 * (self.tokens_of(flow, from) / due(weight) - 1.0).abs();
        weights.iter().enumerate().map(error).fold(0.0, f64::max)
    }
}
