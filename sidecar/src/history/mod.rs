//! The past: usage and samples by minute, hour and day, and notes on refusals.
//!
//! The active sidecar is the only writer. It keeps the open buckets in memory and stores their whole sums, never
//! increments, so a write can be repeated without harm.

mod notes;
mod query;
mod series;

use serde::{Deserialize, Serialize};
use sluice_governor::usage::{Labels, Tally, Totals};
use sluice_governor::{Span, Time};

pub use notes::StoredNote;

use crate::store::{Batch, Store, StoreError, Table};
use notes::Notes;
use series::{Measure, Series};

/// The length of a bucket. Days are those of UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Minute,
    Hour,
    Day,
}

impl Step {
    pub const ALL: [Step; 3] = [Step::Minute, Step::Hour, Step::Day];

    pub const fn length(self) -> Span {
        match self {
            Step::Minute => Span::MINUTE,
            Step::Hour => Span::HOUR,
            Step::Day => Span::DAY,
        }
    }

    /// How far back buckets of this length reach.
    pub const fn kept(self) -> Span {
        match self {
            Step::Minute => Span(2 * Span::DAY.0),
            Step::Hour | Step::Day => Span(35 * Span::DAY.0),
        }
    }

    fn bucket(self, at: Time) -> u64 {
        at.0 / self.length().0
    }
}

/// One limit of one scope.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, prost::Message)]
pub struct SampleKey {
    #[prost(string, tag = "1")]
    pub scope: String,
    #[prost(string, tag = "2")]
    pub limit: String,
}

/// Looks at a limit, added up. Divide by `looks` for a mean. A field with a new tag needs no new format version.
#[derive(Clone, Copy, PartialEq, Serialize, prost::Message)]
pub struct Sample {
    #[prost(uint64, tag = "1")]
    pub looks: u64,
    #[prost(double, tag = "2")]
    pub used: f64,
    #[prost(double, tag = "3")]
    pub limit: f64,
    /// The highest part of the limit that was in use; not a sum.
    #[prost(double, tag = "4")]
    pub peak: f64,
    /// The looks at which requests were waiting for the scope or being refused.
    #[prost(uint64, tag = "5")]
    pub contended: u64,
    /// The looks at which it was cooling down.
    #[prost(uint64, tag = "6")]
    pub cooling: u64,
    /// What was left unused although it was wanted.
    #[prost(double, tag = "7")]
    pub stranded: f64,
}

impl Sample {
    pub fn add(&mut self, other: &Sample) {
        *self = Sample {
            looks: self.looks + other.looks,
            used: self.used + other.used,
            limit: self.limit + other.limit,
            peak: self.peak.max(other.peak),
            contended: self.contended + other.contended,
            cooling: self.cooling + other.cooling,
            stranded: self.stranded + other.stranded,
        };
    }
}

impl Measure for Sample {
    type Key = SampleKey;

    fn table(step: Step) -> Table {
        Table::Samples(step)
    }

    fn merge(&mut self, other: &Sample) {
        self.add(other);
    }
}

impl Measure for Totals {
    type Key = Labels;

    fn table(step: Step) -> Table {
        Table::Usage(step)
    }

    fn merge(&mut self, other: &Totals) {
        self.add(other);
    }
}

/// The part of the history that is still being added to.
pub struct History {
    usage: Series<Totals>,
    samples: Series<Sample>,
    notes: Notes,
}

impl History {
    pub async fn load(store: &dyn Store, last_note_page: u64, now: Time) -> Result<History, StoreError> {
        let (usage, samples) = (Series::load(store, now).await?, Series::load(store, now).await?);
        Ok(History { usage, samples, notes: Notes::after(last_note_page) })
    }

    pub fn record(&mut self, tally: &Tally, now: Time) {
        tally.rows.iter().for_each(|(labels, totals)| self.usage.add(labels, totals));
        tally.notes.iter().for_each(|note| self.notes.add(note, now));
    }

    pub fn note_page(&self) -> u64 {
        self.notes.page()
    }

    /// Writes what came in since the last call, and drops what has grown too old.
    pub fn write_changes(&mut self, batch: &mut Batch, now: Time) {
        self.usage.write_changes(batch, now);
        self.samples.write_changes(batch, now);
        self.notes.write_changes(batch);
    }

    pub fn write_open_buckets(&self, batch: &mut Batch) {
        self.usage.write_open_buckets(batch);
        self.samples.write_open_buckets(batch);
    }
}
