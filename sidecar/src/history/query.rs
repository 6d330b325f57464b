//! Reading the history. It comes from the store, so a standby can answer too, and it lags by at most one write.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::ops::Range;

use foldhash::HashMap;
use sluice_governor::Time;
use sluice_governor::usage::{Labels, Totals};

use super::notes::{self, PAGES};
use super::series::{Measure, Stored};
use super::{Sample, SampleKey, Step, StoredNote};
use crate::store::Table;
use crate::term::Marks;
use crate::{AuditEntry, Error, Handle};

/// A query holds this many buckets in memory at a time.
const BUCKETS_PER_READ: u64 = 12;

impl Handle {
    /// Shows `visit` each row of every bucket that overlaps `times`, oldest first, with its bucket's start.
    pub async fn usage(
        &self,
        step: Step,
        times: Range<Time>,
        visit: impl FnMut(Time, &Labels, &Totals),
    ) -> Result<(), Error> {
        self.scan(step, times, visit).await
    }

    /// Like [`Handle::usage`], over what [`Handle::add_samples`] was given.
    pub async fn samples(
        &self,
        step: Step,
        times: Range<Time>,
        visit: impl FnMut(Time, &SampleKey, &Sample),
    ) -> Result<(), Error> {
        self.scan(step, times, visit).await
    }

    /// Adds to the present minute, hour and day. Each key costs a row in each, so leave out limits that are idle.
    pub fn add_samples(&self, samples: &[(SampleKey, Sample)]) -> Result<(), Error> {
        let mut term = self.term()?;
        samples.iter().for_each(|(key, sample)| term.history.samples.add(key, sample));
        Ok(())
    }

    async fn scan<M: Measure>(
        &self,
        step: Step,
        times: Range<Time>,
        mut visit: impl FnMut(Time, &M::Key, &M),
    ) -> Result<(), Error> {
        let now = self.now();
        let first = step.bucket(times.start.max(now - step.kept()));
        let end = times.end.0.div_ceil(step.length().0).min(step.bucket(now) + 1);
        let mut keys: HashMap<Vec<u8>, M::Key> = HashMap::default();
        for start in (first..end).step_by(BUCKETS_PER_READ as usize) {
            for row in self.0.store.read(M::table(step), start..end.min(start + BUCKETS_PER_READ), None).await? {
                let key = match keys.entry(row.key) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => M::Key::from_bytes(new.key()).map(|key| new.insert(key))?,
                };
                visit(Time(row.position * step.length().0), key, &M::from_bytes(&row.value)?);
            }
        }
        Ok(())
    }

    /// The refusals of one trace, newest first.
    pub async fn notes_of(&self, trace_id: &str) -> Result<Vec<StoredNote>, Error> {
        let last = Marks::read(&*self.0.store).await?.note_page;
        self.notes(last.saturating_sub(PAGES)..last + 1, Some(trace_id)).await
    }

    /// The latest refusals, newest first.
    pub async fn recent_notes(&self, limit: usize) -> Result<Vec<StoredNote>, Error> {
        let last = Marks::read(&*self.0.store).await?.note_page;
        let mut notes = Vec::new();
        for page in (last.saturating_sub(PAGES)..=last).rev() {
            if notes.len() < limit {
                notes.extend(self.notes(page..page + 1, None).await?);
            }
        }
        notes.truncate(limit);
        Ok(notes)
    }

    async fn notes(&self, pages: Range<u64>, trace_id: Option<&str>) -> Result<Vec<StoredNote>, Error> {
        let mut found = Vec::new();
        for row in self.0.store.read(Table::Notes, pages, trace_id.map(str::as_bytes)).await? {
            found.extend(notes::decode(&row.value)?);
        }
        found.reverse();
        found.sort_by_key(|note| Reverse(note.at));
        Ok(found)
    }

    /// Up to `limit` entries, newest first, from below the id `before` if that is given.
    pub async fn audit(&self, before: Option<u64>, limit: usize) -> Result<Vec<AuditEntry>, Error> {
        let end = (Marks::read(&*self.0.store).await?.audit + 1).min(before.unwrap_or(u64::MAX));
        let rows = self.0.store.read(Table::Audit, end.saturating_sub(limit as u64)..end, None).await?;
        Ok(rows.iter().rev().map(|row| row.json()).collect::<Result<_, _>>()?)
    }
}
