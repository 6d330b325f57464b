//! Builds a perfect hash table: for each bucket of keys, largest first, finds a pilot that sends all of them to
//! free slots.

use std::cmp::Reverse;

use anyhow::{Context, Result};

use crate::{layout, write};

const KEYS_PER_BUCKET: usize = 4;
const KEYS_PER_SPARE_SLOT: usize = 32;
/// Matches no key in any table.
const EMPTY: u64 = u64::MAX;

/// Writes `NAME.pilots` and `NAME.slots` for pairs of a key and its entry.
pub fn bake(name: &str, entries: &[(u64, u64)]) -> Result<()> {
    let mut pilots = vec![[0; 2]; entries.len() / KEYS_PER_BUCKET];
    let mut slots = vec![EMPTY; entries.len() + entries.len() / KEYS_PER_SPARE_SLOT];

    let mut buckets: Vec<_> = (0..pilots.len()).map(|index| (index, Vec::new())).collect();
    for &(key, entry) in entries {
        buckets[layout::bucket(key, pilots.len())].1.push((key, entry));
    }
    buckets.sort_by_key(|(_, bucket)| Reverse(bucket.len()));

    for (index, bucket) in buckets {
        let pilot = (0..=u16::MAX).find(|&pilot| try_place(&bucket, pilot, &mut slots));
        pilots[index] = pilot.with_context(|| format!("no pilot fits a bucket of {name}"))?.to_le_bytes();
    }

    let slots: Vec<_> = slots.into_iter().map(u64::to_le_bytes).collect();
    write(&format!("{name}.pilots"), pilots.as_flattened())?;
    write(&format!("{name}.slots"), slots.as_flattened())
}

/// Places all of `bucket`, or leaves `slots` as they were.
fn try_place(bucket: &[(u64, u64)], pilot: u16, slots: &mut [u64]) -> bool {
    let [(key, entry), rest @ ..] = bucket else { return true };
    let slot = layout::slot(*key, pilot, slots.len());
    if slots[slot] != EMPTY {
        return false;
    }
    slots[slot] = *entry;
    let placed = try_place(rest, pilot, slots);
    if !placed {
        slots[slot] = EMPTY;
    }
    placed
}
