//! Merges short pieces side by side.
//!
//! Each merge in a piece waits for the look-ups of the one before, and those mostly miss the CPU's cache. So all pieces
//! make one merge, and then their look-ups run in short loops with no branch, where the waits overlap.

use super::first_parts;
use crate::{
    layout::{NO_TOKEN, Token},
    tables::Rules,
};

const LANES: usize = 32;
/// A piece's parts stand in a ring, whose last place holds [`NO_TOKEN`] and borders on both ends of the piece.
const RING: u32 = 32;
const NO_CANDIDATE: u32 = NO_TOKEN * RING;

/// Pieces that wait to be merged, each with a note `T` of the caller's.
pub struct Batch<T> {
    lanes: Vec<(Lane, T)>,
}

impl<T> Batch<T> {
    pub fn new() -> Self {
        Self { lanes: Vec::new() }
    }

    pub fn is_full(&self) -> bool {
        self.lanes.len() >= LANES
    }

    /// Takes `piece` unless it is too long, and returns the number of parts it starts with.
    #[inline]
    pub fn push(&mut self, rules: &Rules, piece: &[u8], note: T) -> Option<u32> {
        let (lane, _) = self.lanes.push_mut((Lane::EMPTY, note));
        let (mut parts, mut before) = (0, 0);
        for token in first_parts(rules, piece) {
            if parts == RING - 1 {
                self.lanes.pop();
                return None;
            }
            *at(&mut lane.tokens, parts) = token;
            if parts > 0 {
                lane.propose(parts - 1, rules.first_merged(before, token));
            }
            (parts, before) = (parts + 1, token);
        }
        lane.live |= (1 << parts) - 1;
        Some(parts)
    }

    /// Merges every piece, and gives its number of tokens and its note.
    pub fn drain(&mut self, rules: &Rules) -> impl Iterator<Item = (u32, T)> {
        let mut unfinished = (1_u64 << self.lanes.len()) - 1;
        let mut questions = [Question::default(); 2 * LANES];
        while unfinished != 0 {
            let (mut turns, mut asked) = (unfinished, 0);
            while let Some((lane, _)) = self.lanes.get_mut(turns.trailing_zeros() as usize) {
                match (lane.merge_next(turns.trailing_zeros()), questions.get_mut(asked..asked + 2)) {
                    (Some([first, second]), Some([one, other])) => (*one, *other, asked) = (first, second, asked + 2),
                    _ => unfinished ^= 1 << turns.trailing_zeros(),
                }
                turns &= turns - 1;
            }
            let questions = questions.get_mut(..asked).unwrap_or_default();
            questions.iter_mut().for_each(|question| question.slot = rules.slot(question.key));
            for question in questions {
                if let Some((lane, _)) = self.lanes.get_mut((question.place / RING) as usize) {
                    lane.propose(question.place, rules.merged_at(question.slot, question.key));
                }
            }
        }
        self.lanes.drain(..).map(|(lane, note)| (lane.live.count_ones() - 1, note))
    }
}

/// What the part at `place`, counted through all lanes, and the next one would merge into.
#[derive(Clone, Copy, Default)]
struct Question {
    key: u64,
    place: u32,
    slot: usize,
}

struct Lane {
    tokens: [Token; RING as usize],
    /// For each place, `merged token × RING + place`, so that the least is the next merge.
    candidates: [u32; RING as usize],
    /// A bit for each place that still holds a part.
    live: u32,
}

impl Lane {
    const EMPTY: Self = Self { tokens: [NO_TOKEN; _], candidates: [NO_CANDIDATE; _], live: 1 << (RING - 1) };

    /// Makes the next merge, if there is one. The new part's two candidates remain to be looked up.
    #[inline(always)]
    fn merge_next(&mut self, lane: u32) -> Option<[Question; 2]> {
        let least = self.candidates.iter().fold(NO_CANDIDATE, |least, &candidate| least.min(candidate));
        if least == NO_CANDIDATE {
            return None;
        }
        let (token, place) = (least / RING, least % RING);
        let absorbed = self.after(place);
        self.live ^= 1 << absorbed;
        let (previous, next) = (self.before(place), self.after(place));
        *at(&mut self.tokens, place) = token;
        self.propose(absorbed, NO_TOKEN);
        let ask = |place, left, right| Question { key: Rules::key(left, right), place: lane * RING + place, slot: 0 };
        Some([ask(previous, *at(&mut self.tokens, previous), token), ask(place, token, *at(&mut self.tokens, next))])
    }

    #[inline(always)]
    fn propose(&mut self, place: u32, merged: Token) {
        *at(&mut self.candidates, place) = merged * RING + place % RING;
    }

    #[inline(always)]
    fn after(&self, place: u32) -> u32 {
        (place + 1 + self.live.rotate_right(place + 1).trailing_zeros()) % RING
    }

    #[inline(always)]
    fn before(&self, place: u32) -> u32 {
        (place + RING - 1 - self.live.rotate_right(place).leading_zeros()) % RING
    }
}

#[inline(always)]
#[expect(clippy::indexing_slicing, reason = "the index is taken modulo the length")]
fn at(ring: &mut [u32; RING as usize], place: u32) -> &mut u32 {
    &mut ring[(place % RING) as usize]
}
