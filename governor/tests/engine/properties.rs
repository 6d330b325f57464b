//! Random sequences of events keep the books right, and junk in storage panics nothing.

use std::collections::BTreeSet;

use fastrand::Rng;
use sluice_governor::fleet::Authority;
use sluice_governor::ledger::{Ledger, Step};
use sluice_governor::proxy::{Ending, Flight, SharedLedger};
use sluice_governor::{Cause, Span};

use crate::rig::{Call, Rig, TICK, WORKERS, call, policy, used};

const RPM: usize = 12;
const TPM: u64 = 3000;
const SLOTS: usize = 4;
const MODEL: &str = "model/p/default/m";

fn limited() -> String {
    let provider = format!("limits: {{concurrency: {SLOTS}}}, models: {{m: {{rpm: {RPM}, tpm: {TPM}, tpd: 9000000}}}}");
    let users = "teams: {t: {end_users: {limits: {rpm: 5}}}}";
    let tenants = format!("tenants: {{a: {{share: 30%, limits: {{concurrency: 3}}}}, b: {{{users}}}}}");
    policy(&provider, &format!("organization: {{limits: {{rpd: 100000}}}}\n{tenants}"))
}

/// A request that the provider got, or may have got.
struct Sent {
    id: u64,
    /// Counts only the clock's steps forwards.
    elapsed: u64,
    input: u64,
}

/// A random run, with its own account of what the ledger should say.
struct Walk {
    rig: Rig,
    rng: Rng,
    elapsed: u64,
    undecided: BTreeSet<u64>,
    flights: Vec<(u64, Flight)>,
    sent: Vec<Sent>,
    tokens: u64,
    /// Junk in storage voids the limits, though not the promise of one decision for each request.
    checks_limits: bool,
}

/// What one worker does, ready to be run in the middle of another's write.
type Deed = (usize, Box<dyn FnOnce()>);

impl Walk {
    fn new(seed: u64, has_sidecar: bool) -> Walk {
        println!("seed {seed}");
        let (rig, rng) = (Rig::new(&limited(), has_sidecar), Rng::with_seed(seed));
        let (elapsed, undecided, flights, sent, tokens) = Default::default();
        Walk { rig, rng, elapsed, undecided, flights, sent, tokens, checks_limits: true }
    }

    fn step(&mut self) {
        match self.rng.u8(..100) {
            0..35 => self.deed().1(),
            35..45 => self.batch(),
            45..65 => self.race(),
            65..88 => (0..self.rng.u8(1..30)).for_each(|_| self.advance(TICK.0)),
            88..93 => {
                let jump = self.rng.u64(..40_000);
                self.advance(jump);
            }
            93..95 => self.rig.now = self.rig.now - Span(self.rng.u64(..20_000)),
            95..99 => self.leave(),
            _ => self.kill_worker(),
        }
        self.collect();
    }

    fn advance(&mut self, millis: u64) {
        (self.rig.now, self.elapsed) = (self.rig.now + Span(millis), self.elapsed + millis);
        self.rig.tick();
        self.collect();
    }

    fn deed(&mut self) -> Deed {
        if self.flights.is_empty() || self.rng.bool() { self.submission() } else { self.settlement() }
    }

    fn submission(&mut self) -> Deed {
        let caller = self.rng.choice(["tenant/a", "tenant/b", "team/b/t"]).unwrap();
        let class = self.rng.choice(["interactive", "interactive", "agent"]).unwrap();
        let call = Call { user: self.rng.u64(..3), ..call(self.rng.u64(1..500)).cap(self.rng.u64(..300)) };
        let (id, request) = self.rig.request(call.by(caller).class(class));
        let (worker, now) = (self.rig.worker_of(id), self.rig.now);
        self.undecided.insert(id);
        (id as usize % WORKERS, Box::new(move || worker.borrow_mut().submit(id, request, 0, now)))
    }

    fn settlement(&mut self) -> Deed {
        let (id, flight) = self.flights.swap_remove(self.rng.usize(..self.flights.len()));
        let (input, cap) = size(&flight);
        let ending = match self.rng.u8(..10) {
            0 => Ending { unsent: true, ..Ending::default() },
            1 => Ending { failure: Some(Cause::Overloaded.into()), ..used(input, 0) },
            _ => used(input, self.rng.u64(..=cap)),
        };
        self.sent.retain(|sent| sent.id != id || !ending.unsent);
        self.tokens += ending.usage.input + ending.usage.output;
        let (worker, now) = (self.rig.worker_of(id), self.rig.now);
        (id as usize % WORKERS, Box::new(move || drop(worker.borrow_mut().settle(flight, &ending, now))))
    }

    /// One worker does several things in a batch, while the others go on.
    fn batch(&mut self) {
        let worker = self.rig.workers[self.rng.usize(..WORKERS)].clone();
        worker.borrow_mut().open_batch();
        for _ in 0..self.rng.u8(2..10) {
            if self.rng.bool() { self.deed().1() } else { self.race() }
        }
        worker.borrow_mut().close_batch(self.rig.now);
    }

    /// One worker acts between another's read and its write.
    fn race(&mut self) {
        let ((worker, first), (other, second)) = (self.deed(), self.deed());
        let writes = if worker == other { usize::MAX } else { self.rng.usize(..5) };
        self.rig.memory.interruption.replace(Some((writes, second)));
        first();
        self.rig.memory.interruption.take().into_iter().for_each(|(_, second)| second());
    }

    fn leave(&mut self) {
        let Some(id) = self.undecided.pop_first() else { return };
        assert!(self.rig.worker_of(id).borrow_mut().leave(id, self.rig.now).is_some());
    }

    fn kill_worker(&mut self) {
        let worker = self.rng.usize(..WORKERS);
        let is_lost = |id: u64| id as usize % WORKERS == worker;
        for id in self.undecided.extract_if(.., |id| is_lost(*id)) {
            self.rig.sidecar.iter_mut().for_each(|sidecar| sidecar.withdraw(id, self.rig.now));
        }
        let lost = self.flights.extract_if(.., |(id, _)| is_lost(*id));
        self.tokens += lost.map(|(_, flight)| size(&flight)).map(|(input, cap)| input + cap).sum::<u64>();
        self.rig.workers[worker] = self.rig.new_worker();
    }

    fn collect(&mut self) {
        self.rig.pump();
        for (id, outcome) in std::mem::take(&mut self.rig.decided) {
            assert!(self.undecided.remove(&id), "request {id} was decided twice, or after it left");
            let Ok(flight) = outcome else { continue };
            self.sent.push(Sent { id, elapsed: self.elapsed, input: size(&flight).0 });
            self.flights.push((id, flight));
        }
        let recent = || self.sent.iter().filter(|sent| self.elapsed - sent.elapsed < 60_000);
        let counts = (self.flights.len(), recent().count(), recent().map(|sent| sent.input).sum::<u64>());
        assert!(!self.checks_limits || (counts.0 <= SLOTS && counts.1 <= RPM && counts.2 <= TPM), "{counts:?}");
    }

    /// Ends every call, and outlasts every wait.
    fn finish(&mut self) {
        for _ in 0..1500 {
            while !self.flights.is_empty() {
                self.settlement().1();
            }
            self.advance(200);
        }
        assert_eq!(self.undecided, BTreeSet::new());
    }

    /// The day's tokens at the model, and all that is still held anywhere.
    fn books(&mut self) -> (u64, u64) {
        // Holds of dead workers are freed when their record is next written.
        let last = self.rig.admit(call(0));
        self.rig.workers.iter().for_each(|worker| worker.borrow_mut().post());
        let id = *self.rig.order.last().unwrap();
        self.rig.worker_of(id).borrow_mut().settle(last, &Ending::default(), self.rig.now);
        self.rig.wait(Span::SECOND);
        let now = self.rig.now;
        if let Some(sidecar) = &mut self.rig.sidecar {
            let scopes = sidecar.status(now).scopes;
            let limits = || scopes.iter().flat_map(|scope| &scope.limits);
            return (limits().find(|it| it.name == "tpd").unwrap().used, limits().map(|it| it.held).sum());
        }
        let mut ledger = SharedLedger::new(self.rig.memory.clone());
        let keys = [MODEL, "account/p/default", "tenant/a", "organization"];
        let gauges = keys.map(|key| ledger.apply(&key.into(), |record| Step::Keep(record.gauges.clone()))).concat();
        let day = gauges.iter().find(|gauge| gauge.id.name() == "tpd").unwrap();
        (day.charges.used(now), gauges.iter().map(|gauge| gauge.held()).sum())
    }
}

fn size(flight: &Flight) -> (u64, u64) {
    let demand = &flight.request.demand;
    (demand.inputs[0].tokens, demand.output.cap.unwrap())
}

fn keeps_the_books(has_sidecar: bool) {
    for seed in 0..30 {
        let mut walk = Walk::new(seed, has_sidecar);
        (0..300).for_each(|_| walk.step());
        walk.finish();
        assert!(walk.sent.len() > RPM, "only {} were admitted", walk.sent.len());
        assert_eq!(walk.books(), (walk.tokens, 0));
    }
}

#[test]
fn no_sequence_of_events_leaks_double_counts_or_admits_too_much() {
    keeps_the_books(false);
}

#[test]
fn nor_does_any_with_a_sidecar() {
    keeps_the_books(true);
}

#[test]
fn junk_in_shared_data_panics_nothing() {
    for seed in 0..40 {
        let mut walk = Walk { checks_limits: false, ..Walk::new(seed, seed % 2 == 0) };
        for _ in 0..200 {
            walk.step();
            let (mut values, rng) = (walk.rig.memory.values.0.borrow_mut(), &mut walk.rng);
            let place = rng.usize(..values.len());
            let (bytes, _) = values.values_mut().nth(place).unwrap();
            let at = rng.usize(..=bytes.len());
            match rng.u8(..4) {
                0 => bytes.truncate(at),
                1 => bytes.insert(at, rng.u8(..)),
                // Makes a number huge, and leaves the rest readable.
                2 => drop(bytes.splice(at..(at + 1).min(bytes.len()), [[0xff; 9].as_slice(), &[1]].concat())),
                _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte = rng.u8(..)),
            }
        }
    }
}

fn spoil(value: &mut serde_json::Value, rng: &mut Rng) {
    match value {
        serde_json::Value::Object(fields) => fields.values_mut().for_each(|field| spoil(field, rng)),
        serde_json::Value::Array(items) => items.iter_mut().for_each(|item| spoil(item, rng)),
        serde_json::Value::Number(_) if rng.u8(..40) == 0 => {
            *value = rng.choice([0, 1, u32::MAX.into(), i64::MAX as u64, u64::MAX]).unwrap().into();
        }
        _ => {}
    }
}

#[test]
fn junk_in_the_store_is_refused_or_harmless() {
    let mut restored = 0;
    for seed in 0..40 {
        let mut walk = Walk { checks_limits: false, ..Walk::new(seed, true) };
        (0..60).for_each(|_| walk.step());
        let entries = walk.rig.sidecar.take().unwrap().all_entries().into_iter().map(|(name, json)| {
            let mut value = serde_json::from_str(&json.unwrap()).unwrap();
            spoil(&mut value, &mut walk.rng);
            (name, value.to_string())
        });
        let Ok(sidecar) = Authority::restore(entries, walk.rig.now) else { continue };
        walk.rig.restore_sidecar(sidecar);
        (0..100).for_each(|_| walk.step());
        walk.rig.sidecar.unwrap().status(walk.rig.now);
        restored += 1;
    }
    assert!(restored >= 10, "{restored}");
    for (name, json) in [("scope:x", "{"), ("proxy:not hex", "{}"), ("rollout:x", "[]"), ("other", "{}")] {
        let error = Authority::restore([(name.into(), json.into())], Default::default()).err().unwrap();
        assert!(error.contains(name), "{error}");
    }
}
