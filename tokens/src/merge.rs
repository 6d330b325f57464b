//! Byte-pair merging of one piece: the leftmost pair of the lowest rank merges, until no pair can.
//!
//! The candidates are the leaves of a tournament tree, so a piece of n bytes takes O(n log n) steps, almost none of
//! them a branch on the data.
//!
//! Ranks only rise as merging goes on, since a token ranks after its parts. So a character that no neighbour can
//! take a byte from before its own rank comes up may start out as one part, which saves most merges outside ASCII.

use crate::{
    layout::{NO_TOKEN, Token},
    tables::Rules,
};

/// The merged token above the index of its left part, so that the least candidate is the next merge.
type Candidate = u64;

const INDEX_BITS: u32 = 40;
const NO_CANDIDATE: Candidate = (NO_TOKEN as u64) << INDEX_BITS;

/// A token in a doubly linked list.
#[derive(Clone, Copy)]
struct Part {
    token: Token,
    previous: usize,
    next: usize,
}

/// Space that is reused from piece to piece.
#[derive(Default)]
pub struct Merger {
    parts: Vec<Part>,
    /// Node `i` is the least of nodes `2i` and `2i + 1`; the second half holds each part's candidate.
    tree: Vec<Candidate>,
    /// Parts made and merged so far: the measure of what merging has cost.
    pub steps: u64,
}

impl Merger {
    /// The number of tokens that `piece` merges into.
    pub fn count(&mut self, rules: &Rules, piece: &[u8]) -> usize {
        self.lay_out(rules, piece);
        self.seed_tree(rules);
        let mut tokens = self.parts.len();
        while merge_next(rules, &mut self.parts, &mut self.tree).is_some() {
            tokens -= 1;
        }
        self.steps += (2 * self.parts.len() - tokens) as u64;
        tokens
    }

    fn lay_out(&mut self, rules: &Rules, piece: &[u8]) {
        self.parts.clear();
        let mut at = 0;
        while let Some(&byte) = piece.get(at) {
            let character = if byte >= 0xc0 { rules.whole_character(piece, at) } else { None };
            let (token, width) = character.unwrap_or((Token::from(byte), 1));
            let index = self.parts.len();
            self.parts.push(Part { token, previous: index.wrapping_sub(1), next: index + 1 });
            at += width;
        }
    }

    fn seed_tree(&mut self, rules: &Rules) {
        let leaves = self.parts.len().next_power_of_two();
        self.tree.clear();
        self.tree.resize(2 * leaves, NO_CANDIDATE);
        for (index, (leaf, [left, right])) in
            self.tree.iter_mut().skip(leaves).zip(self.parts.array_windows()).enumerate()
        {
            *leaf = candidate(rules.merged(left.token, right.token), index);
        }
        for node in (1..leaves).rev() {
            if let Some(&[left, right]) = self.tree.get(2 * node..2 * node + 2)
                && let Some(least) = self.tree.get_mut(node)
            {
                *least = left.min(right);
            }
        }
    }
}

/// Makes the next merge, if there is one.
#[inline(always)]
fn merge_next(rules: &Rules, parts: &mut [Part], tree: &mut [Candidate]) -> Option<()> {
    let least = *tree.get(1).filter(|&&least| least < NO_CANDIDATE)?;
    let (token, index) = ((least >> INDEX_BITS) as Token, (least & ((1 << INDEX_BITS) - 1)) as usize);
    let Part { previous, next: absorbed, .. } = *parts.get(index)?;
    let next = parts.get(absorbed)?.next;
    *parts.get_mut(index)? = Part { token, previous, next };

    let with_previous = parts.get(previous).map(|part| rules.merged(part.token, token));
    let with_next = parts.get_mut(next).map_or(NO_TOKEN, |part| {
        part.previous = index;
        rules.merged(token, part.token)
    });
    replay(tree, absorbed, NO_TOKEN);
    replay(tree, index, with_next);
    if let Some(merged) = with_previous {
        replay(tree, previous, merged);
    }
    Some(())
}

/// Gives part `index` a new candidate and replays its matches up to the root.
#[inline(always)]
fn replay(tree: &mut [Candidate], index: usize, merged: Token) {
    let mut node = tree.len() / 2 + index;
    let mut least = candidate(merged, index);
    while node > 0
        && let Some(&rival) = tree.get(node ^ 1)
        && let Some(own) = tree.get_mut(node)
    {
        *own = least;
        least = least.min(rival);
        node /= 2;
    }
}

#[inline]
fn candidate(merged: Token, index: usize) -> Candidate {
    u64::from(merged) << INDEX_BITS | index as u64
}
