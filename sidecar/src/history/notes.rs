//! Notes on refusals, in numbered pages of which only the newest are kept. Within a page the key is the trace id.

use foldhash::HashMap;
use prost::Message;
use serde::Serialize;
use sluice_governor::Time;
use sluice_governor::usage::{MAX_NOTES, Note};
use sluice_proto::v1;

use crate::store::{Batch, StoreError, Table};

pub const PAGES: u64 = 50;
const PAGE_LENGTH: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StoredNote {
    /// When the sidecar heard of it.
    pub at: Time,
    #[serde(flatten)]
    pub note: Note,
}

/// The notes of one trace on one page. Two encodings, joined, decode as one list.
#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(uint64, tag = "1")]
    at: u64,
    #[prost(message, required, tag = "2")]
    note: v1::Note,
}

pub fn decode(bytes: &[u8]) -> Result<Vec<StoredNote>, StoreError> {
    let stored =
        |entry: Entry| Ok(StoredNote { at: Time(entry.at), note: entry.note.try_into().map_err(StoreError::damaged)? });
    Trace::decode(bytes).map_err(StoreError::damaged)?.entries.into_iter().map(stored).collect()
}

pub struct Notes {
    fresh: Vec<Entry>,
    page: u64,
    length: usize,
    traces: HashMap<String, Vec<u8>>,
}

impl Notes {
    /// The first note opens a new page.
    pub fn after(page: u64) -> Notes {
        Notes { fresh: Vec::new(), page, length: PAGE_LENGTH, traces: HashMap::default() }
    }

    pub fn page(&self) -> u64 {
        self.page
    }

    /// In a flood of refusals the surplus is dropped, so that notes cannot crowd out the counts.
    pub fn add(&mut self, note: &Note, now: Time) {
        if self.fresh.len() < MAX_NOTES {
            self.fresh.push(Entry { at: now.0, note: note.into() });
        }
    }

    pub fn write_changes(&mut self, batch: &mut Batch) {
        for entry in self.fresh.drain(..) {
            if self.length == PAGE_LENGTH {
                (self.page, self.length) = (self.page + 1, 0);
                self.traces.clear();
                batch.drop_before(Table::Notes, (self.page + 1).saturating_sub(PAGES));
            }
            self.length += 1;
            let id = entry.note.trace_id.clone();
            let trace = self.traces.entry(id.clone()).or_default();
            trace.extend(Trace { entries: vec![entry] }.encode_to_vec());
            batch.put(Table::Notes, self.page, id.as_bytes(), trace.clone());
        }
    }
}
