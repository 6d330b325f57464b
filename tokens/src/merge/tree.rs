//! Merges a piece of any length. Its candidates are the leaves of a tournament tree, so a merge takes O(log n).

use super::first_parts;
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
pub struct Tree {
    parts: Vec<Part>,
    /// Node `i` is the least of nodes `2i` and `2i + 1`; the second half holds each part's candidate.
    nodes: Vec<Candidate>,
}

impl Tree {
    /// The number of tokens that `piece` merges into.
    pub fn count(&mut self, rules: &Rules, piece: &[u8]) -> u64 {
        let link = |(index, token): (usize, Token)| Part { token, previous: index.wrapping_sub(1), next: index + 1 };
        self.parts.clear();
        self.parts.extend(first_parts(rules, piece).enumerate().map(link));
        self.seed(rules);
        let mut tokens = self.parts.len() as u64;
        while merge_next(rules, &mut self.parts, &mut self.nodes).is_some() {
            tokens -= 1;
        }
        tokens
    }

    fn seed(&mut self, rules: &Rules) {
        let leaves = self.parts.len().next_power_of_two();
        self.nodes.clear();
        self.nodes.resize(2 * leaves, NO_CANDIDATE);
        for (index, (leaf, [left, right])) in
            self.nodes.iter_mut().skip(leaves).zip(self.parts.array_windows()).enumerate()
        {
            *leaf = candidate(rules.first_merged(left.token, right.token), index);
        }
        for node in (1..leaves).rev() {
            if let Some(&[left, right]) = self.nodes.get(2 * node..2 * node + 2)
                && let Some(least) = self.nodes.get_mut(node)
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
    // The neighbours' ways to the root soon join the new part's, which is replayed last.
    replay(tree, absorbed, NO_TOKEN, absorbed ^ index);
    if let Some(merged) = with_previous {
        replay(tree, previous, merged, previous ^ index);
    }
    replay(tree, index, with_next, tree.len() / 2);
    Some(())
}

/// Gives part `index` a new candidate and replays its matches, one level for each significant bit of `height`.
#[inline(always)]
fn replay(tree: &mut [Candidate], index: usize, merged: Token, mut height: usize) {
    let mut node = tree.len() / 2 + index;
    let mut least = candidate(merged, index);
    while height > 0
        && let Some(&rival) = tree.get(node ^ 1)
        && let Some(own) = tree.get_mut(node)
    {
        *own = least;
        least = least.min(rival);
        (node, height) = (node / 2, height / 2);
    }
}

#[inline]
fn candidate(merged: Token, index: usize) -> Candidate {
    u64::from(merged) << INDEX_BITS | index as u64
}
