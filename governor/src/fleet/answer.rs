//! The answer to a proxy's report: which of its leases are looked at, and what else it is told.
//!
//! Each answer looks at the scopes that the report names, at those that are hot, and at the next few of the proxy's
//! other leases. So its cost does not grow with the policy.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashSet;

use super::books::Page;
use super::leasing::{Terms, review};
use super::{Authority, Report, Synced};
use crate::admission::Reservation;
use crate::ledger::{Context, Holder};
use crate::policy::{Key, Level, Scope};
use crate::{Policy, Span, Time};

/// A policy with up to this many counted scopes has all of them leased ahead of need; a larger one, its providers'.
const LEASED_AHEAD: usize = 256;
/// How many of a proxy's quiet leases are looked at in each report.
const REVIEWED_PER_REPORT: usize = 16;
/// A lease that was not given ahead of need is taken back when it has not been used for this long.
const UNUSED_LEASE: Span = Span::MINUTE;
/// What a proxy has in flight is asked for again after this long, in case the worker that held it has died.
const POLL_AFTER: Span = Span::seconds(5);
/// Waiters need to hear quickly of calls that have ended.
const CONTENDED_INTERVAL: Span = Span(30);
const USUAL_INTERVAL: Span = Span(100);
const LONGEST_INTERVAL: Span = Span(400);

/// The scopes that a proxy has leases on, in the order in which they are next looked at.
#[derive(Debug, Default)]
pub(super) struct Rotation {
    order: VecDeque<Key>,
    members: HashSet<Key>,
}

impl Rotation {
    fn extend(&mut self, keys: &BTreeSet<Key>) {
        self.order.extend(keys.iter().filter(|key| self.members.insert((*key).clone())).cloned());
    }

    /// The next few. After a join the proxy has been told of none, and all are dealt with at once.
    fn turn(&mut self, is_untold: impl Fn(&Key) -> bool) -> impl Iterator<Item = &Key> {
        let untold = self.order.iter().take_while(|key| is_untold(key)).count();
        let turn = untold.max(REVIEWED_PER_REPORT).min(self.order.len());
        self.order.rotate_left(turn);
        self.order.iter().rev().take(turn)
    }

    fn remove(&mut self, keys: &[Key]) {
        if keys.iter().filter(|key| self.members.remove(*key)).count() > 0 {
            self.order.retain(|key| self.members.contains(key));
        }
    }
}

impl Authority {
    /// The scopes that a proxy should hear of as soon as it joins.
    pub(super) fn first_rotation(&mut self, proxy: Holder, policy: &Policy) -> Rotation {
        self.books.values_mut().filter_map(|book| book.pages.get_mut(&proxy)).for_each(|page| page.told = None);
        let counted = || policy.scopes.iter().filter(|scope| !scope.limits.is_empty() && !scope.is_template);
        let is_small = counted().nth(LEASED_AHEAD).is_none();
        let ahead = counted().filter(|scope| is_small || scope.level.is_provider()).map(|scope| &scope.key);
        let providers = self.ledger.records.keys().filter(|key| Level::is_provider_key(key));
        let paged = self.books.keys().filter(|key| self.page(key, proxy).is_some());
        let mut rotation = Rotation::default();
        rotation.extend(&ahead.chain(providers).chain(paged).cloned().collect());
        rotation
    }

    fn page(&self, key: &str, proxy: Holder) -> Option<&Page> {
        self.books.get(key)?.pages.get(&proxy)
    }

    pub(super) fn answer(&mut self, report: &Report, policy: &Policy, now: Time) -> Synced {
        let live = || self.proxies.iter().filter(|(_, proxy)| !proxy.silent).map(|(id, _)| *id);
        let overrides = self.versions.published.clone().unwrap_or_else(|| (0, "{}".into()));
        let mut synced = Synced {
            now,
            rank: live().take_while(|id| *id != report.proxy).count() as u32,
            proxies: live().count() as u32,
            next_report_in: USUAL_INTERVAL,
            leases: Vec::new(),
            polls: Vec::new(),
            overrides: Some(overrides).filter(|(revision, _)| *revision != report.revision),
            rollouts: self.rollouts.parts(policy, now),
        };
        let Some(proxy) = self.proxies.get_mut(&report.proxy) else { return synced };
        proxy.leased_at.get_or_insert(now);
        proxy.polled.append(&mut proxy.doubted);
        synced.polls.extend(proxy.polled.iter().flat_map(Reservation::parts).map(|(scope, _)| scope.key.clone()));
        let mut rotation = std::mem::take(&mut proxy.rotation);
        let mut finished = Vec::new();
        let (cx, is_in_charge) = (self.granting(now), self.is_in_charge(now));
        for key in self.due_for_review(report, &mut rotation) {
            let scope = policy.scope(&key).or_else(|| self.versions.scope(&key));
            let is_small = rotation.order.len() <= LEASED_AHEAD;
            let withheld = !is_in_charge || self.is_contended(&key, now);
            let terms = Terms { proxy: report.proxy, proxies: synced.proxies.into(), withheld };
            if !scope.is_some_and(|scope| self.review_scope(&scope, terms, is_small, &cx, &mut synced)) {
                finished.push(key);
            }
        }
        rotation.remove(&finished);
        self.proxies.entry(report.proxy).and_modify(|proxy| proxy.rotation = rotation);
        // A large fleet reports less often: a thousand times a second in all.
        synced.next_report_in = synced.next_report_in.max(Span(synced.proxies.into())).min(LONGEST_INTERVAL);
        synced
    }

    fn due_for_review(&self, report: &Report, rotation: &mut Rotation) -> BTreeSet<Key> {
        let mut keys: BTreeSet<Key> = report.scopes.iter().map(|scope| scope.key.clone()).collect();
        rotation.extend(&keys);
        keys.extend(rotation.turn(|key| self.page(key, report.proxy).is_none_or(|page| page.told.is_none())).cloned());
        keys.extend(
            self.hot
                .keys()
                .filter(|key| Level::is_provider_key(key) || self.page(key, report.proxy).is_some())
                .cloned(),
        );
        keys
    }

    /// Adds what the proxy must hear of one scope. Says whether the scope stays in its rotation.
    fn review_scope(
        &mut self,
        scope: &Scope,
        terms: Terms,
        is_small: bool,
        cx: &Context<'_>,
        synced: &mut Synced,
    ) -> bool {
        let (key, now) = (&scope.key, cx.now);
        if terms.withheld {
            synced.next_report_in = CONTENDED_INTERVAL;
        }
        let (book, record) = self.open(scope, now);
        let page = book.pages.entry(terms.proxy).or_default();
        let is_ahead = !key.contains('#') && (is_small || scope.level.is_provider());
        let is_unused = !is_ahead && now - page.active_at > UNUSED_LEASE;
        let is_open = page.entries.iter().any(|entry| entry.held > 0 || entry.ceiling > entry.leased);
        let stays = !is_unused || is_open || page.entries.iter().any(|entry| entry.leased != 0);
        if is_open && now - page.reported_at > POLL_AFTER {
            synced.polls.push(key.clone());
        }
        let terms = Terms { withheld: terms.withheld || is_unused, ..terms };
        if let Some(lease) = review(book, record, scope, terms, cx) {
            synced.leases.push(lease);
            self.unstored.insert(key.clone());
        }
        stays
    }
}
