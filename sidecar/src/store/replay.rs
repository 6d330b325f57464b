//! The last writes, kept for a store that loses them, as Redis does when a replica that lags becomes the master.

use std::mem;

use super::Batch;

/// At the usual interval this is 12 s, and by default a master with `min-replicas-to-write` runs at most 10 s ahead.
const WRITES_KEPT: u32 = 30;

/// Batches are merged, so memory follows the rows that changed and not how often they did.
#[derive(Default)]
pub struct Replay {
    older: Batch,
    newer: Batch,
    writes_in_newer: u32,
}

impl Replay {
    pub fn keep(&mut self, written: Batch) {
        self.newer.append(written);
        self.writes_in_newer += 1;
        if self.writes_in_newer == WRITES_KEPT {
            *self = Replay { older: mem::take(&mut self.newer), ..Replay::default() };
        }
    }

    /// One batch that does all that the kept ones did.
    pub fn take(&mut self) -> Batch {
        let Replay { mut older, newer, .. } = mem::take(self);
        older.append(newer);
        older
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Table;

    #[test]
    fn it_holds_the_last_writes_in_order_and_forgets_older_ones() {
        for count in WRITES_KEPT..4 * WRITES_KEPT {
            let mut replay = Replay::default();
            for number in 0..count {
                let mut batch = Batch::default();
                batch.put(Table::Audit, number.into(), b"", Vec::new());
                batch.put(Table::Sidecar, 0, b"", number.to_be_bytes().into());
                replay.keep(batch);
            }
            let mut writes = replay.take().writes;
            let last = writes.remove(&(Table::Sidecar, 0)).unwrap().pop_first().unwrap().1;
            assert_eq!(last, Some((count - 1).to_be_bytes().into()));
            assert!((count - WRITES_KEPT..count).all(|number| writes.contains_key(&(Table::Audit, number.into()))));
            assert!(writes.len() < 2 * WRITES_KEPT as usize);
        }
    }
}
