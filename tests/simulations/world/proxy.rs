//! An Envoy: its shared data, and what the filter does on each worker.

use std::sync::Arc;

use fastrand::Rng;
use sluice_governor::admission::Request;
use sluice_governor::policy::Stage;
use sluice_governor::proxy::{Action, Ending, Flight, Forecasts, Memory, Sketch, Worker};
use sluice_governor::usage::RolloutSample;
use sluice_governor::{Api, Estimate, Needs, Policy, Time};

use super::World;
use crate::log::Offer;

const MOST_SKEW: i64 = 30_000;

pub struct Filter {
    pub worker: Worker<Memory>,
    forecasts: Forecasts,
    life: u64,
}

/// One life of one worker. What is sent to it after its death is lost.
#[derive(Clone, Copy)]
pub struct Place {
    pub proxy: usize,
    worker: usize,
    life: u64,
}

pub struct Proxy {
    memory: Memory,
    filters: Vec<Filter>,
    skew: i64,
    pub is_cut_off: bool,
}

impl Proxy {
    pub fn new(policy: &Arc<Policy>, workers: usize, rng: &mut Rng, now: Time) -> Proxy {
        let skew = rng.i64(-MOST_SKEW..=MOST_SKEW);
        let mut proxy = Proxy { memory: Memory::default(), filters: Vec::new(), skew, is_cut_off: false };
        proxy.filters = (0..workers).map(|_| proxy.start_filter(policy, rng, now)).collect();
        proxy
    }

    fn start_filter(&self, policy: &Arc<Policy>, rng: &mut Rng, now: Time) -> Filter {
        let life = rng.u64(..);
        let worker = Worker::new(policy.clone(), self.memory.clone(), life, self.clock(now));
        Filter { worker, forecasts: Forecasts::default(), life }
    }

    fn clock(&self, now: Time) -> Time {
        Time(now.0.saturating_add_signed(self.skew))
    }

    pub fn place(&self, proxy: usize, worker: usize) -> Place {
        Place { proxy, worker, life: self.filters[worker].life }
    }

    pub fn is_alive(&self) -> bool {
        !self.filters.is_empty()
    }

    pub fn die(&mut self) {
        self.filters.clear();
    }

    pub fn replace_worker(&mut self, policy: &Arc<Policy>, rng: &mut Rng, now: Time) {
        self.filters[0] = self.start_filter(policy, rng, now);
    }
}

fn sketch(offer: &Offer, affinity: bool) -> Sketch {
    let tokens = offer.arrival.prompt_tokens;
    let estimate = Estimate {
        input_tokens: tokens,
        certain_tokens: tokens,
        character_tokens: tokens,
        cacheable_tokens: offer.conversation.map_or(0, |_| tokens),
        hidden_input: false,
    };
    Sketch {
        api: Api::Chat,
        count_only: false,
        estimates: [estimate].into_iter().collect(),
        output_cap: Some(offer.arrival.max_tokens),
        choices: 1,
        needs: Needs::default(),
        conversation: offer.conversation.filter(|_| affinity),
        has_history: offer.conversation.is_some(),
    }
}

impl World {
    /// Runs one callback of a worker, on its own clock, and carries out what it asks for.
    pub fn on(&mut self, place: Place, callback: impl FnOnce(&mut Filter, Time)) {
        let proxy = &mut self.proxies[place.proxy];
        let now = proxy.clock(self.now);
        let Some(filter) = proxy.filters.get_mut(place.worker).filter(|it| it.life == place.life) else { return };
        callback(filter, now);
        for action in std::iter::from_fn(|| filter.worker.next_action()).collect::<Vec<_>>() {
            match action {
                Action::Go(id, flight) => self.call_provider(place, id, flight),
                Action::Refuse(..) => {}
                Action::Ask(id, ticket) => self.ask(place, id, ticket),
                Action::Withdraw(id) => self.withdraw(place, id),
                Action::Report(report) => self.report(place, report),
            }
        }
    }

    pub fn tick_worker(&mut self, proxy: usize, worker: usize) {
        if self.proxies[proxy].is_alive() {
            self.on(self.proxies[proxy].place(proxy, worker), |filter, now| filter.worker.tick(now));
        }
    }

    pub fn receive(&mut self, place: Place, id: u64) {
        let offer = &self.log.offers[id as usize];
        let caller = self.scenario.flows[offer.flow].caller.as_ref().and_then(|key| self.policy.caller(key));
        let (caller, profile) = (caller.unwrap().clone(), self.policy.profiles.get("m").unwrap());
        let (sketch, seed, draw) = (sketch(offer, self.scenario.affinity), self.rng.u64(..), self.rng.f64());
        self.on(place, |filter, now| {
            let class = caller.class.clone();
            let mut demand = filter.forecasts.demand(&sketch, &profile, &caller, &class, seed);
            demand.moved = profile.rollout.as_ref().is_some_and(|rollout| draw < filter.worker.moved_part(rollout));
            filter.worker.submit(id, Request::new(caller, 0, class, profile, demand, now), 4096, now);
        });
    }

    pub fn complete(&mut self, place: Place, id: u64, flight: Flight, ending: Ending) {
        self.sample_rollout(&flight, false);
        let sketch = sketch(&self.log.offers[id as usize], self.scenario.affinity);
        self.on(place, |filter, now| {
            filter.forecasts.learn(
                &sketch,
                &flight.request,
                flight.target().unwrap(),
                &ending.usage,
                now - flight.sent,
            );
            filter.worker.settle(flight, &ending, now);
        });
    }

    pub fn fail_over(&mut self, place: Place, id: u64, mut flight: Flight, ending: Ending) {
        self.sample_rollout(&flight, true);
        flight.request.demand.tried.push(flight.grant.target);
        let retried = flight.request.has_target();
        self.on(place, |filter, now| {
            let request = filter.worker.settle(flight, &Ending { retried, ..ending }, now);
            if retried {
                filter.worker.submit(id, request, 4096, now);
            }
        });
    }

    fn sample_rollout(&mut self, flight: &Flight, refused: bool) {
        let request = &flight.request;
        let is_first_attempt = request.demand.tried.is_empty();
        if let Some(rollout) = request.profile.rollout.as_ref().filter(|_| request.demand.moved && is_first_attempt) {
            let reached = flight.target().unwrap().stage == Stage::Rollout;
            let (rate_limited, fell_back) = ((reached && refused).into(), (!reached || refused).into());
            let sample = RolloutSample { moved: 1, rate_limited, fell_back, slow: 0 };
            self.sidecar.tally.rollouts.entry(rollout.id.clone()).or_default().add(&sample);
        }
    }
}
