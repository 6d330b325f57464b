//! The virtual world: a clock, a network, and the parts that it connects.
//!
//! A message takes 5 to 50 ms to or from a provider, and 1 to 5 ms to or from the sidecar. Each proxy's clock is
//! off by up to 30 s. In a fleet, 80% of the traffic enters at one proxy, and at another every 45 s.

mod provider;
mod proxy;
mod sidecar;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use fastrand::Rng;
use sluice_governor::{Policy, Time};
use sluice_simulator::account::Account;

use crate::log::{Log, Offer};
use crate::scenario::{Fault, SECOND, Scenario};
use proxy::{Place, Proxy};
use sidecar::Sidecar;

/// The start of every run: ten seconds into a UTC day.
const START: u64 = 20_000 * 86_400_000 + 10 * SECOND;
/// The parts run this long before the first request.
const LEAD: u64 = 3 * SECOND;
const TICK: u64 = 10;

type Event = Box<dyn FnOnce(&mut World)>;

struct World {
    scenario: Scenario,
    policy: Arc<Policy>,
    rng: Rng,
    /// The true time.
    now: Time,
    events: BTreeMap<(Time, u64), Event>,
    scheduled: u64,
    proxies: Vec<Proxy>,
    sidecar: Sidecar,
    accounts: Vec<Account>,
    log: Log,
}

impl Scenario {
    pub fn run(self) -> Log {
        let mut world = World::new(self);
        world.plan();
        // The last requests get a moment to be decided.
        while world.elapsed() < world.scenario.length + SECOND {
            world.step();
        }
        Log { status: world.sidecar.status(world.now), end: world.scenario.length, ..world.log }
    }
}

impl World {
    fn new(scenario: Scenario) -> World {
        let policy = Arc::new(Policy::parse(&scenario.policy_text()).unwrap_or_else(|error| panic!("{error}")));
        let (mut rng, now, layout) = (Rng::with_seed(scenario.seed), Time(START - LEAD), scenario.layout);
        World {
            proxies: (0..layout.proxies).map(|_| Proxy::new(&policy, layout.workers, &mut rng, now)).collect(),
            sidecar: Sidecar::new(layout.sidecar, now),
            accounts: scenario.accounts.iter().map(|(_, rules)| Account::new(*rules)).collect(),
            events: BTreeMap::new(),
            scheduled: 0,
            log: Log::default(),
            scenario,
            policy,
            rng,
            now,
        }
    }

    fn plan(&mut self) {
        for (at, fault) in self.scenario.faults.clone() {
            self.after(LEAD + at, move |world| world.suffer(fault));
        }
        (0..self.scenario.flows.len()).for_each(|flow| self.expect_arrival(flow, 0));
    }

    fn elapsed(&self) -> u64 {
        self.now.0.saturating_sub(START)
    }

    fn after(&mut self, delay: u64, event: impl FnOnce(&mut World) + 'static) {
        self.scheduled += 1;
        self.events.insert((Time(self.now.0 + delay), self.scheduled), Box::new(event));
    }

    fn send(&mut self, latency: RangeInclusive<u64>, event: impl FnOnce(&mut World) + 'static) {
        let delay = self.rng.u64(latency);
        self.after(delay, event);
    }

    /// One millisecond. Workers tick out of step with each other.
    fn step(&mut self) {
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= self.now) {
            entry.remove()(self);
        }
        let (layout, phase) = (self.scenario.layout, self.now.0 % TICK);
        for worker in (phase as usize..layout.proxies * layout.workers).step_by(TICK as usize) {
            self.tick_worker(worker / layout.workers, worker % layout.workers);
        }
        if phase == TICK / 2 {
            self.tick_sidecar();
        }
        self.now.0 += 1;
    }

    fn expect_arrival(&mut self, flow: usize, nth: usize) {
        let Some(&arrival) = self.scenario.flows[flow].arrivals.get(nth) else { return };
        self.after(START + arrival.at_ms - self.now.0, move |world| {
            world.expect_arrival(flow, nth + 1);
            if world.scenario.flows[flow].caller.is_none() {
                return world.serve_outsider(arrival);
            }
            // A conversation has eight turns on average.
            let at_a_time = world.scenario.conversations;
            let conversation = at_a_time.map(|count| nth as u64 / (8 * count) * count + world.rng.u64(..count));
            let (tickets, served_at, waited, cached_tokens) = Default::default();
            let offer = Offer { flow, arrival, conversation, tickets, served_at, waited, cached_tokens };
            world.log.offers.push(offer);
            let place = world.entrance();
            world.receive(place, world.log.offers.len() as u64 - 1);
        });
    }

    fn entrance(&mut self) -> Place {
        let count = self.proxies.len();
        let busy = (self.elapsed() / (45 * SECOND)) as usize;
        let first = if self.rng.f64() < 0.8 { busy } else { busy + self.rng.usize(1..count.max(2)) };
        let proxy = (first..first + count).map(|it| it % count).find(|it| self.proxies[*it].is_alive()).unwrap();
        self.proxies[proxy].place(proxy, self.rng.usize(..self.scenario.layout.workers))
    }

    fn suffer(&mut self, fault: Fault) {
        match fault {
            Fault::SidecarStops => self.stop_sidecar(),
            Fault::SidecarStarts => self.sidecar.restart(self.now),
            Fault::SidecarLosesStore => self.sidecar.isolate(),
            Fault::ProxyDies(proxy) => self.proxies[proxy].die(),
            Fault::WorkerDies(proxy) => self.proxies[proxy].replace_worker(&self.policy, &mut self.rng, self.now),
            Fault::CutOff(proxy) => self.proxies[proxy].is_cut_off = true,
            Fault::Reconnected(proxy) => self.proxies[proxy].is_cut_off = false,
        }
    }
}
