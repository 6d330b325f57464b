//! What proxies tell the sidecar about finished requests: totals for billing and charts, and notes on refusals.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::policy::Key;
use crate::{Cause, Decision, Span, Standing};

/// More notes than this in one batch are dropped; their totals are not.
pub const MAX_NOTES: usize = 5000;

/// What a group of requests has in common. The policy bounds the number of groups.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Labels {
    pub tenant: Arc<str>,
    pub team: Option<Arc<str>>,
    pub key_id: Option<Arc<str>>,
    pub class: Arc<str>,
    pub profile: Arc<str>,
    /// The target that served it, failed it or came nearest.
    pub provider: Option<Arc<str>>,
    pub account: Option<Arc<str>>,
    pub model: Option<Arc<str>>,
    pub decision: Decision,
    pub standing: Standing,
    /// In shadow mode: it was served, and `decision` is what would have become of it.
    pub shadow: bool,
    /// For a refusal, what ran out and where.
    pub limiter: Option<Arc<str>>,
    pub scope: Option<Key>,
    /// Why the provider failed it.
    pub cause: Option<Cause>,
}

/// Sums over a group of requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub requests: u64,
    /// With cache reads and writes.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// Cache reads that the provider did not count against its limits.
    pub exempt_tokens: u64,
    /// Billionths of a US dollar.
    pub nano_usd: u64,
    /// The input of the requests whose estimate can be judged, and the sum of how far off each estimate was.
    pub judged_input_tokens: u64,
    pub input_error_tokens: u64,
    pub estimated_input_tokens: u64,
    /// The output that was held for them.
    pub estimated_output_tokens: u64,
    pub wait_ms: u64,
    /// How many stated a time to retry after, and the sum of those times.
    pub retry_afters: u64,
    pub retry_after_ms: u64,
}

impl Totals {
    pub fn add(&mut self, other: &Totals) {
        macro_rules! add {
            ($($field:ident),*) => { *self = Totals { $($field: self.$field.saturating_add(other.$field)),* } };
        }
        add!(
            requests,
            input_tokens,
            output_tokens,
            cache_read_tokens,
            cache_write_tokens,
            exempt_tokens,
            nano_usd,
            judged_input_tokens,
            input_error_tokens,
            estimated_input_tokens,
            estimated_output_tokens,
            wait_ms,
            retry_afters,
            retry_after_ms
        );
    }
}

/// Why one request was refused, by Sluice or by a provider. It holds no text of a caller or a provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub trace_id: String,
    pub labels: Labels,
    /// One sentence for a person.
    pub message: String,
    pub retry_after: Option<Span>,
    pub waited: Span,
    pub estimated_input_tokens: u64,
    pub estimated_output_tokens: u64,
    pub fallback_allowed: bool,
}

/// How the requests that a rollout moved have fared.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RolloutSample {
    pub moved: u64,
    /// The new target answered 429.
    pub rate_limited: u64,
    /// The new target did not serve them, for that or any other reason.
    pub fell_back: u64,
    /// The new target's first byte came later than the rollout's `p95_latency`.
    pub slow: u64,
}

impl RolloutSample {
    pub fn add(&mut self, other: &RolloutSample) {
        self.moved = self.moved.saturating_add(other.moved);
        self.rate_limited = self.rate_limited.saturating_add(other.rate_limited);
        self.fell_back = self.fell_back.saturating_add(other.fell_back);
        self.slow = self.slow.saturating_add(other.slow);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub rows: HashMap<Labels, Totals>,
    pub notes: Vec<Note>,
    /// By [`crate::policy::Rollout::id`].
    pub rollouts: HashMap<Arc<str>, RolloutSample>,
}

impl Tally {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.notes.is_empty() && self.rollouts.is_empty()
    }

    pub fn add(&mut self, other: Tally) {
        if self.is_empty() {
            return *self = other;
        }
        other.rows.into_iter().for_each(|(labels, totals)| self.rows.entry(labels).or_default().add(&totals));
        other.notes.into_iter().for_each(|note| self.note(note));
        other.rollouts.into_iter().for_each(|(id, sample)| self.rollouts.entry(id).or_default().add(&sample));
    }

    pub fn note(&mut self, note: Note) {
        if self.notes.len() < MAX_NOTES {
            self.notes.push(note);
        }
    }
}

/// A worker sends the same batch until the sidecar says that it is stored, and only then starts the next.
#[derive(Clone, Debug, PartialEq)]
pub struct UsageBatch {
    /// Random, for one start of one worker.
    pub source: u64,
    /// From 1. A batch whose number is not above the last one stored for its source is a repeat.
    pub sequence: u64,
    pub tally: Tally,
}
