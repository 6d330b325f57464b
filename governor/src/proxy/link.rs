//! What the workers of one Envoy share about the sidecar: the state of the link, and the post for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::fleet::{Debit, News, Outcome};
use crate::ledger::{Allowance, Holder};
use crate::policy::Key;
use crate::spec::{SidecarSpec, WhenDown};

pub(super) const LINK: &str = "link";
pub(super) const OUTBOX: &str = "outbox";
/// The JSON of the overrides that [`Link::revision`] names.
pub(super) const OVERRIDES: &str = "overrides";

/// More news or debits than this between two reports are dropped. Counts are never among them.
const MOST_ITEMS: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Link {
    pub proxy: u64,
    /// The worker that reports, and when it last said so.
    pub reporter: Option<Reporting>,
    pub sequence: u64,
    pub leased_until: Time,
    /// The leases have just come back, and the sidecar has yet to hear of the last requests admitted without them.
    pub is_catching_up: bool,
    /// This proxy's rank and the size of the fleet, once the sidecar has told.
    pub place: Option<(u32, u32)>,
    pub revision: u64,
    pub rollouts: Vec<(Arc<str>, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Reporting {
    pub holder: Holder,
    /// The digest of its policy.
    pub policy: u64,
    pub renewed: Time,
}

impl Link {
    pub fn allowance(&self, sidecar: &SidecarSpec, now: Time) -> Allowance {
        let most = sidecar.max_proxies.map(|most| most.0);
        match (self.place, most) {
            _ if now < self.leased_until => Allowance::Leased,
            _ if sidecar.when_down == WhenDown::Refuse => Allowance::Nothing,
            (Some((rank, proxies)), _) => {
                Allowance::Part { rank: rank.into(), of: most.unwrap_or(1).max(proxies.into()) }
            }
            // Its rank is unknown, and the first has the smallest part.
            (None, Some(of)) => Allowance::Part { rank: 0, of },
            (None, None) => Allowance::Nothing,
        }
    }
}

/// What workers have for the next report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Outbox {
    pub changed: BTreeSet<Key>,
    pub redeemed: Vec<u64>,
    pub debits: Vec<Debit>,
    pub news: Vec<News>,
    /// It should not wait for the next report's time.
    pub urgent: bool,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.changed.is_empty()
            && self.redeemed.is_empty()
            && self.debits.is_empty()
            && self.news.is_empty()
            && !self.urgent
    }

    pub fn debit(&mut self, debit: Debit) {
        let is_alike = |known: &&mut Debit| {
            known.priority == debit.priority && known.key == debit.key && known.owners == debit.owners
        };
        // Only the last few are searched: a twin that is missed costs a little space and no time.
        if let Some(known) = self.debits.iter_mut().rev().take(8).find(is_alike) {
            known.amounts = known.amounts.plus(&debit.amounts);
        } else if self.debits.len() < MOST_ITEMS {
            self.debits.push(debit);
        }
    }

    /// Of several answers in a row from one scope, the one to the latest call says all.
    pub fn tell(&mut self, news: News) {
        let is_answer = |news: &News| matches!(news.outcome, Outcome::Answered(_));
        let has_space = self.news.len() < MOST_ITEMS;
        match self.news.iter_mut().rev().take(8).find(|known| known.key == news.key) {
            Some(known) if is_answer(known) && is_answer(&news) => {
                let says_more = news.sent >= known.sent && (known.limits.is_empty() || !news.limits.is_empty());
                if says_more {
                    *known = news;
                }
            }
            _ if has_space => self.news.push(news),
            _ => {}
        }
    }

    pub fn add(&mut self, other: &Outbox) {
        self.changed.extend(other.changed.iter().cloned());
        self.redeemed.extend(&other.redeemed);
        other.debits.iter().for_each(|debit| self.debit(debit.clone()));
        other.news.iter().for_each(|news| self.tell(news.clone()));
        self.urgent |= other.urgent;
    }
}
