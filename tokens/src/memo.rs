//! Remembers token counts by a keyed hash of the text, in fixed memory.

use std::hash::Hasher;

use fastrand::Rng;
use foldhash::{SharedSeed, quality::FoldHasher};

use crate::Encoding;

const SETS: usize = 8192;
const WAYS: usize = 4;

#[derive(Clone, Copy, Default)]
struct Entry {
    hash: u64,
    tokens: u64,
}

pub struct Memo {
    /// Each set runs from the most to the least recently used.
    sets: Vec<[Entry; WAYS]>,
    first_state: u64,
    keys: SharedSeed,
}

impl Memo {
    pub fn new(random: &mut Rng) -> Self {
        Self {
            sets: vec![Default::default(); SETS],
            first_state: random.u64(..),
            keys: SharedSeed::from_u64(random.u64(..)),
        }
    }

    /// Never zero, which marks an unused entry.
    pub fn hash(&self, encoding: Encoding, text: &str) -> u64 {
        let mut hasher = FoldHasher::with_seed(self.first_state, &self.keys);
        hasher.write_u8(encoding as u8);
        hasher.write_usize(text.len());
        hasher.write(text.as_bytes());
        hasher.finish().max(1)
    }

    pub fn get(&mut self, hash: u64) -> Option<u64> {
        let set = self.set(hash)?;
        let tokens = set.iter().find(|entry| entry.hash == hash)?.tokens;
        self.insert(hash, tokens);
        Some(tokens)
    }

    pub fn insert(&mut self, hash: u64, tokens: u64) {
        let mut moving = Entry { hash, tokens };
        for entry in self.set(hash).into_iter().flatten() {
            moving = std::mem::replace(entry, moving);
            if moving.hash == hash {
                break;
            }
        }
    }

    fn set(&mut self, hash: u64) -> Option<&mut [Entry; WAYS]> {
        self.sets.get_mut(hash as usize % SETS)
    }
}
