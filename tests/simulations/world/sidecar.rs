//! The sidecar, its store, and the calls that proxies make to it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use sluice_governor::fleet::{Authority, PolicyRef, Report, Status, Ticket, Verdict};
use sluice_governor::usage::Tally;
use sluice_governor::{Policy, Time};

use super::proxy::Place;
use super::{TICK, World};
use crate::scenario::SECOND;

const LATENCY: RangeInclusive<u64> = 1..=5;
const TIME_OUT: u64 = SECOND;
const STORE_EVERY: u64 = 500;

#[derive(Default)]
pub struct Sidecar {
    authority: Option<Authority>,
    store: BTreeMap<String, String>,
    /// The tickets that wait, by call: who asked, and for which request.
    calls: BTreeMap<u64, (Place, u64)>,
    next_call: u64,
    pub tally: Tally,
}

impl Sidecar {
    pub fn new(runs: bool, now: Time) -> Sidecar {
        Sidecar { authority: runs.then(|| Authority::new(now)), ..Sidecar::default() }
    }

    pub fn restart(&mut self, now: Time) {
        self.authority = Some(Authority::restore(self.store.clone(), now).unwrap());
    }

    pub fn isolate(&mut self) {
        self.authority.as_mut().unwrap().set_isolated(true);
    }

    pub fn status(&mut self, now: Time) -> Option<Status> {
        Some(self.authority.as_mut()?.status(now))
    }

    /// The engine, if it runs, knowing any policy that a message brings.
    fn reading(&mut self, policy: &PolicyRef, now: Time) -> Option<&mut Authority> {
        let authority = self.authority.as_mut()?;
        if let Some(json) = &policy.json {
            authority.adopt_as(policy.digest, Policy::parse(json).unwrap(), now);
        }
        Some(authority)
    }
}

impl World {
    pub fn report(&mut self, place: Place, report: Report) {
        if self.proxies[place.proxy].is_cut_off {
            return self.after(TIME_OUT, move |world| world.on(place, |filter, now| filter.worker.synced(None, now)));
        }
        self.send(LATENCY, move |world| {
            let reply = world.sidecar.reading(&report.policy, world.now).map(|it| it.sync(report, world.now));
            world.send(LATENCY, move |world| world.on(place, |filter, now| filter.worker.synced(reply, now)));
        });
    }

    pub fn ask(&mut self, place: Place, id: u64, ticket: Ticket) {
        self.log.offers[id as usize].tickets += 1;
        if self.proxies[place.proxy].is_cut_off {
            return self.after(ticket.patience.0 + TIME_OUT, move |world| world.deliver(place, id, None));
        }
        self.send(LATENCY, move |world| {
            world.sidecar.next_call += 1;
            let call = world.sidecar.next_call;
            match world.sidecar.reading(&ticket.policy, world.now).map(|it| it.ask(call, ticket, world.now)) {
                Some(None) => drop(world.sidecar.calls.insert(call, (place, id))),
                verdict => world.deliver(place, id, verdict.flatten()),
            }
        });
    }

    pub fn withdraw(&mut self, place: Place, id: u64) {
        let Sidecar { authority: Some(authority), calls, .. } = &mut self.sidecar else { return };
        if !self.proxies[place.proxy].is_cut_off {
            calls.extract_if(.., |_, (_, asked)| *asked == id).for_each(|(call, _)| authority.withdraw(call, self.now));
        }
    }

    fn deliver(&mut self, place: Place, id: u64, verdict: Option<Verdict>) {
        let verdict = verdict.filter(|_| !self.proxies[place.proxy].is_cut_off);
        self.send(LATENCY, move |world| world.on(place, |filter, now| filter.worker.verdict(id, verdict, now)));
    }

    pub fn tick_sidecar(&mut self) {
        let Sidecar { authority: Some(authority), store, tally, .. } = &mut self.sidecar else { return };
        if self.now.0 % STORE_EVERY < TICK {
            authority.observe_rollouts(&std::mem::take(tally), self.now);
            // Only a sidecar that starts again reads its store.
            let changes = if self.scenario.faults.is_empty() { Vec::new() } else { authority.take_changes() };
            for (name, json) in changes {
                match json {
                    Some(json) => store.insert(name, json),
                    None => store.remove(&name),
                };
            }
        }
        for (call, verdict) in authority.tick(self.now) {
            let (place, id) = self.sidecar.calls.remove(&call).expect("one verdict for each ticket");
            self.deliver(place, id, Some(verdict));
        }
    }

    pub fn stop_sidecar(&mut self) {
        self.sidecar.authority = None;
        std::mem::take(&mut self.sidecar.calls).into_values().for_each(|(place, id)| self.deliver(place, id, None));
    }
}
