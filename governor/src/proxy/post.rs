//! What the workers of one Envoy leave for the next report.
//!
//! Each worker appends its own post to one shared value, so posting costs the same however much lies there.

use serde::{Deserialize, Serialize};

use super::{SharedData, SharedLedger};
use crate::Span;
use crate::fleet::{Correction, Debit, News, Outcome};
use crate::ledger::Step;
use crate::policy::Key;

/// One byte that says whether any post is urgent, and then the posts.
const POSTS: &str = "posts";
/// More news, debits or corrections than this between two reports are dropped. Counts are never among them.
const MOST_ITEMS: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Post {
    /// The scopes that were written, each with its [`super::deferred::patience`].
    pub changed: Vec<(Key, Span)>,
    pub redeemed: Vec<u64>,
    pub debits: Vec<Debit>,
    pub corrections: Vec<Correction>,
    pub news: Vec<News>,
    /// It should not wait for the next report's time.
    pub urgent: bool,
}

/// Only the last few are searched: a twin that is missed costs a little space and no time.
fn recent<T>(items: &mut [T], is_alike: impl Fn(&T) -> bool) -> Option<&mut T> {
    items.iter_mut().rev().take(8).find(|known| is_alike(known))
}

fn add<T>(items: &mut Vec<T>, item: T) {
    if items.len() < MOST_ITEMS {
        items.push(item);
    }
}

impl Post {
    pub fn debit(&mut self, debit: Debit) {
        let is_alike = |it: &Debit| it.owners == debit.owners && it.priority == debit.priority && it.key == debit.key;
        match recent(&mut self.debits, is_alike) {
            Some(known) => known.amounts = known.amounts.plus(&debit.amounts),
            None => add(&mut self.debits, debit),
        }
    }

    pub fn correct(&mut self, new: Correction) {
        match recent(&mut self.corrections, |it| it.team == new.team && it.owners == new.owners && it.key == new.key) {
            Some(known) => (known.guessed, known.used) = (known.guessed.plus(&new.guessed), known.used.plus(&new.used)),
            None => add(&mut self.corrections, new),
        }
    }

    /// Of several answers in a row from one scope, the one to the latest call says all.
    pub fn tell(&mut self, news: News) {
        let is_answer = |news: &News| matches!(news.outcome, Outcome::Answered(_));
        match recent(&mut self.news, |it| it.key == news.key) {
            Some(known) if is_answer(known) && is_answer(&news) => {
                let says_more = news.sent >= known.sent && (known.limits.is_empty() || !news.limits.is_empty());
                if says_more {
                    *known = news;
                }
            }
            _ => add(&mut self.news, news),
        }
    }

    pub fn send(&self, shared: &mut SharedLedger<impl SharedData>) {
        let Some(own) = (*self != Post::default()).then(|| postcard::to_stdvec(self).ok()).flatten() else { return };
        shared.update_bytes(POSTS, |posts| {
            match posts.first_mut() {
                Some(urgent) => *urgent |= u8::from(self.urgent),
                None => posts.push(self.urgent.into()),
            }
            posts.extend_from_slice(&own);
            Step::Write(())
        });
    }

    pub fn is_any_urgent(shared: &mut SharedLedger<impl SharedData>) -> bool {
        shared.update_bytes(POSTS, |posts| Step::Keep(posts.first() == Some(&1)))
    }

    /// Takes all that has been sent.
    pub fn collect(shared: &mut SharedLedger<impl SharedData>) -> Post {
        let posts = shared.update_bytes(POSTS, |posts| Step::of(!posts.is_empty(), std::mem::take(posts)));
        let (mut all, mut rest) = (Post::default(), posts.get(1..).unwrap_or_default());
        while let Ok((post, after)) = postcard::take_from_bytes::<Post>(rest) {
            all.changed.extend(post.changed);
            all.redeemed.extend(post.redeemed);
            post.debits.into_iter().for_each(|debit| all.debit(debit));
            post.corrections.into_iter().for_each(|correction| all.correct(correction));
            post.news.into_iter().for_each(|news| all.tell(news));
            rest = after;
        }
        all
    }
}
