//! The ledger, and a few other values, in the data that the workers of one Envoy share.
//!
//! Shared keys can never be deleted, so scopes that traffic names live in a table of fixed size.

use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::deferred;
use crate::ledger::{Ledger, Record, Step};
use crate::pattern::stable_hash;
use crate::policy::Key;
use crate::{Span, Time};

/// Starts every key. It changes with the layout of any value, since shared data outlives a new module.
const LAYOUT: &str = "sluice2/";
const SHARDS: u64 = 8192;
const SHARD_SIZE: usize = 16;
const MOST_KNOWN: usize = 4096;

/// A store with compare-and-swap, as proxy-wasm offers.
pub trait SharedData {
    /// The value and its version.
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)>;

    /// Stores the value unless the key's version has changed, or, with no version, unless the key exists.
    /// Says whether it was stored.
    fn set(&self, key: &str, value: &[u8], version: Option<u32>) -> bool;
}

struct Store<S> {
    data: S,
    name: String,
}

impl<S: SharedData> Store<S> {
    fn name(&mut self, key: &str) {
        self.name.truncate(LAYOUT.len());
        self.name.push_str(key);
    }

    fn get(&mut self, key: &str) -> (Vec<u8>, Option<u32>) {
        self.name(key);
        self.data.get(&self.name).map_or((Vec::new(), None), |(bytes, version)| (bytes, Some(version)))
    }

    /// Says whether it was stored.
    fn set(&mut self, key: &str, bytes: &[u8], version: Option<u32>) -> bool {
        self.name(key);
        self.data.set(&self.name, bytes, version)
    }
}

/// Writing into a slice is several times quicker than growing a vector byte by byte.
fn encode(value: &impl Serialize, bytes: &mut Vec<u8>) {
    let mut room = bytes.len() + 64;
    let len = loop {
        bytes.resize(room, 0);
        match postcard::to_slice(value, bytes) {
            Err(postcard::Error::SerializeBufferFull) => room *= 2,
            written => break written.map_or(0, |written| written.len()),
        }
    };
    bytes.truncate(len);
}

/// Comparing slices in wasm goes byte by byte, but this compiles to SIMD.
fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && one.iter().zip(other).fold(0, |differences, (a, b)| differences | (a ^ b)) == 0
}

/// A value that is missing, or that cannot be read, is as new.
fn decode<T: DeserializeOwned + Default>(bytes: &[u8]) -> T {
    postcard::from_bytes(bytes).unwrap_or_default()
}

type Shard = Vec<(Key, Record)>;
/// Says whether the record must be stored. It is not generic, so that all callers share one copy of the code around it.
type Change<'a> = &'a mut dyn FnMut(&mut Record) -> bool;

/// A record as this worker last read or wrote it. While the stored bytes are the same it need not be decoded again.
#[derive(Default)]
struct Known {
    record: Record,
    bytes: Vec<u8>,
    version: Option<u32>,
    /// The decision in which `version` was read. Within that one, taking needs no second read.
    read_in: u64,
}

pub struct SharedLedger<S> {
    store: Store<S>,
    known: HashMap<Key, Box<Known>>,
    /// Counts the decisions, from 1.
    decision: u64,
    /// See [`super::post::Post::changed`].
    pub(super) written: Vec<(Key, Span)>,
    /// Tells a new record in the table from an earlier one of the same name.
    pub(super) now: Time,
}

impl<S: SharedData> SharedLedger<S> {
    pub fn new(data: S) -> Self {
        let (known, written) = Default::default();
        SharedLedger { store: Store { data, name: LAYOUT.into() }, known, decision: 1, written, now: Time::default() }
    }

    pub(super) fn get<T: DeserializeOwned + Default>(&mut self, key: &str) -> T {
        decode(&self.store.get(key).0)
    }

    pub(super) fn update<T, R>(&mut self, key: &str, mut change: impl FnMut(&mut T) -> Step<R>) -> R
    where
        T: Serialize + DeserializeOwned + Default,
    {
        self.update_bytes(key, |bytes| {
            let mut value = decode(bytes);
            let step = change(&mut value);
            if let Step::Write(_) = step {
                encode(&value, bytes);
            }
            step
        })
    }

    pub(super) fn update_bytes<R>(&mut self, key: &str, mut change: impl FnMut(&mut Vec<u8>) -> Step<R>) -> R {
        loop {
            let (mut bytes, version) = self.store.get(key);
            match change(&mut bytes) {
                Step::Keep(result) => return result,
                Step::Write(result) if self.store.set(key, &bytes, version) => return result,
                Step::Write(_) => {}
            }
        }
    }

    /// The keys of all scopes in the table.
    pub(super) fn named_keys(&mut self) -> Vec<Key> {
        (0..SHARDS).flat_map(|shard| self.get::<Shard>(&format!("table/{shard}"))).map(|(key, _)| key).collect()
    }

    fn apply_in_table(&mut self, key: &Key, change: Change<'_>) -> bool {
        let now = self.now;
        self.update(&format!("table/{}", stable_hash(key) % SHARDS), |shard: &mut Shard| {
            let known = shard.iter().position(|(name, _)| name == key).map(|place| shard.remove(place).1);
            let mut record = known.unwrap_or_else(|| Record { born: now.0, ..Record::default() });
            if !change(&mut record) {
                return Step::Keep(false);
            }
            // The least recently written come first, and an idle one makes way before a busy one.
            if shard.len() >= SHARD_SIZE {
                shard.remove(shard.iter().position(|(_, record)| record.is_idle(now)).unwrap_or(0));
            }
            shard.push((key.clone(), record));
            Step::Write(true)
        })
    }

    fn apply_to_own_key(&mut self, key: &Key, change: Change<'_>) -> bool {
        if self.known.len() >= MOST_KNOWN {
            self.known.clear();
        }
        let known = self.known.entry(key.clone()).or_default();
        loop {
            if known.read_in != self.decision {
                let (bytes, version) = self.store.get(key);
                if !is_same(&bytes, &known.bytes) {
                    (known.record, known.bytes) = (decode(&bytes), bytes);
                }
                (known.version, known.read_in) = (version, self.decision);
            }
            if !change(&mut known.record) {
                return false;
            }
            // The store does not tell a write's new version.
            known.read_in = 0;
            encode(&known.record, &mut known.bytes);
            if self.store.set(key, &known.bytes, known.version) {
                return true;
            }
        }
    }

    #[inline(never)]
    fn apply_change(&mut self, key: &Key, change: Change<'_>) {
        let mut patience = Span::ZERO;
        let change = &mut |record: &mut Record| {
            let is_changed = change(record);
            if is_changed {
                patience = deferred::patience(key, record);
            }
            is_changed
        };
        let written =
            if key.contains('#') { self.apply_in_table(key, change) } else { self.apply_to_own_key(key, change) };
        let is_noted = |(known, noted): &(Key, Span)| Arc::ptr_eq(known, key) && *noted == patience;
        if written && !self.written.iter().rev().take(8).any(is_noted) {
            self.written.push((key.clone(), patience));
        }
    }
}

impl<S: SharedData> Ledger for SharedLedger<S> {
    fn apply<R>(&mut self, key: &Key, mut change: impl FnMut(&mut Record) -> Step<R>) -> R {
        let mut last = None;
        // It runs the change at least once, so this does not repeat.
        loop {
            self.apply_change(key, &mut |record| matches!(last.insert(change(record)), Step::Write(_)));
            if let Some(Step::Keep(result) | Step::Write(result)) = last {
                return result;
            }
        }
    }

    fn refresh(&mut self) {
        self.decision += 1;
    }
}
