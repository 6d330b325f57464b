//! One proxy with three workers on a virtual clock, and a sidecar that answers at once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use sluice_governor::admission::Request;
use sluice_governor::fleet::Authority;
use sluice_governor::proxy::{self, Action, Ending, Flight, Forecasts, SharedData, Sketch, Worker};
use sluice_governor::{Api, Cause, Estimate, Failure, Needs, Policy, Refusal, Span, Time, Usage};

pub const WORKERS: usize = 3;
pub const TICK: Span = Span(10);

/// Runs just before a write, after this many others.
type Interruption = (usize, Box<dyn FnOnce()>);

#[derive(Clone, Default)]
pub struct Memory {
    pub values: proxy::Memory,
    pub interruption: Rc<RefCell<Option<Interruption>>>,
}

impl SharedData for Memory {
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        self.values.get(key)
    }

    fn set(&self, key: &str, value: &[u8], version: Option<u32>) -> bool {
        match self.interruption.take() {
            Some((0, interrupt)) => interrupt(),
            Some((writes, interrupt)) => *self.interruption.borrow_mut() = Some((writes - 1, interrupt)),
            None => {}
        }
        self.values.set(key, value, version)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub caller: &'static str,
    pub model: &'static str,
    pub class: &'static str,
    pub input: u64,
    pub cap: Option<u64>,
    pub user: u64,
    pub needs: Needs,
    pub pinned: Option<u32>,
    pub conversation: Option<u64>,
    pub duration: Option<Span>,
    pub bytes: u64,
}

/// An interactive request of tenant `a` for `m`, with no output.
pub fn call(input: u64) -> Call {
    let (user, needs, pinned, conversation, duration, bytes) = Default::default();
    let (caller, model, class) = ("tenant/a", "m", "interactive");
    Call { caller, model, class, input, cap: Some(0), user, needs, pinned, conversation, duration, bytes }
}

impl Call {
    pub fn by(self, caller: &'static str) -> Call {
        Call { caller, ..self }
    }

    pub fn to(self, model: &'static str) -> Call {
        Call { model, ..self }
    }

    pub fn class(self, class: &'static str) -> Call {
        Call { class, ..self }
    }

    pub fn cap(self, cap: u64) -> Call {
        Call { cap: Some(cap), ..self }
    }
}

pub fn used(input: u64, output: u64) -> Ending {
    Ending { usage: Usage { input, output, ..Usage::default() }, ..Ending::default() }
}

pub fn waiting(cause: Cause, wait: Span) -> Failure {
    Failure { wait: Some(wait), ..cause.into() }
}

pub fn at(moment: &str) -> Time {
    Time(moment.parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64)
}

/// A policy whose provider `p` has these fields, followed by `rest`. Tenants `a` and `b` exist unless it has its own.
pub fn policy(provider: &str, rest: &str) -> String {
    let tenants = if rest.contains("tenants:") { "" } else { "tenants: {a: {}, b: {}}" };
    let provider = format!("kind: openai-compatible, url: 'http://127.0.0.1/v1', {provider}");
    format!("identity: header\nproviders: {{p: {{{provider}}}}}\n{tenants}\n{rest}")
}

/// A policy with the one model `m`.
pub fn model(limits: &str) -> String {
    policy(&format!("models: {{m: {{{limits}}}}}"), "")
}

/// The same policy without and with a sidecar.
pub fn rigs(policy: &str) -> impl Iterator<Item = Rig> + use<> {
    let policy = policy.to_owned();
    [false, true].into_iter().map(move |sidecar| Rig::new(&policy, sidecar))
}

pub struct Rig {
    pub now: Time,
    pub policy: Arc<Policy>,
    pub memory: Memory,
    pub workers: Vec<Rc<RefCell<Worker<Memory>>>>,
    pub sidecar: Option<Authority>,
    pub decided: BTreeMap<u64, Result<Flight, Refusal>>,
    /// The requests that have been decided, in that order.
    pub order: Vec<u64>,
    /// How often a report has named each scope.
    pub reported: BTreeMap<String, u64>,
    submitted: u64,
}

impl Rig {
    pub fn new(policy: &str, has_sidecar: bool) -> Rig {
        println!("with a sidecar: {has_sidecar}");
        let text = format!("{policy}\n{}", if has_sidecar { "sidecar: {}" } else { "" });
        let parse = || Policy::parse(&text).unwrap_or_else(|error| panic!("{error}"));
        let now = at("2030-01-15T12:00:00Z");
        let mut sidecar = has_sidecar.then(|| Authority::new(now));
        sidecar.iter_mut().for_each(|sidecar| sidecar.adopt(parse(), now));
        let (memory, workers, decided, order, reported, submitted) = Default::default();
        let mut rig =
            Rig { now, policy: Arc::new(parse()), memory, workers, sidecar, decided, order, reported, submitted };
        rig.workers = (0..WORKERS).map(|_| rig.new_worker()).collect();
        rig.wait(Span(100));
        rig
    }

    pub fn new_worker(&self) -> Rc<RefCell<Worker<Memory>>> {
        Rc::new(RefCell::new(Worker::new(self.policy.clone(), self.memory.clone(), self.now.0, self.now)))
    }

    /// Stops everything and starts it again from what the sidecar has stored.
    pub fn restart(&mut self) {
        self.wait(Span::SECOND);
        let mut stopped = self.sidecar.take().unwrap();
        stopped.release_leases(self.now);
        let entries = stopped.take_changes().into_iter().filter_map(|(name, json)| Some((name, json?)));
        self.restore_sidecar(Authority::restore(entries, self.now).unwrap());
        self.memory = Memory::default();
        self.workers = (0..WORKERS).map(|_| self.new_worker()).collect();
        self.wait(Span(100));
    }

    pub fn restore_sidecar(&mut self, mut sidecar: Authority) {
        sidecar.adopt(self.policy.with_overrides(&Default::default()).unwrap(), self.now);
        self.sidecar = Some(sidecar);
    }

    pub fn worker_of(&self, id: u64) -> Rc<RefCell<Worker<Memory>>> {
        self.workers[id as usize % WORKERS].clone()
    }

    /// Carries out what the workers ask for, until they ask for nothing more.
    pub fn pump(&mut self) {
        let next = |rig: &Rig| rig.workers.iter().find_map(|it| Some((it.clone(), it.borrow_mut().next_action()?)));
        while let Some((worker, action)) = next(self) {
            let (mut worker, now) = (worker.borrow_mut(), self.now);
            match (action, &mut self.sidecar) {
                (Action::Go(id, flight), _) => self.decide(id, Ok(flight)),
                (Action::Refuse(id, _, refusal), _) => self.decide(id, Err(refusal)),
                (Action::Ask(id, ticket), Some(sidecar)) => {
                    sidecar.ask(id, ticket, now).into_iter().for_each(|it| worker.verdict(id, Some(it), now));
                }
                (Action::Withdraw(id), Some(sidecar)) => sidecar.withdraw(id, now),
                (Action::Report(report), Some(sidecar)) => {
                    report.scopes.iter().for_each(|it| *self.reported.entry(it.key.to_string()).or_default() += 1);
                    worker.synced(Some(sidecar.sync(report, now)), now);
                }
                (Action::Ask(id, _), None) => worker.verdict(id, None, now),
                (Action::Withdraw(_), None) => {}
                (Action::Report(_), None) => worker.synced(None, now),
            }
        }
    }

    fn decide(&mut self, id: u64, outcome: Result<Flight, Refusal>) {
        assert!(self.decided.insert(id, outcome).is_none(), "request {id} was decided twice");
        self.order.push(id);
    }

    pub fn tick(&mut self) {
        self.workers.iter().for_each(|worker| worker.borrow_mut().tick(self.now));
        self.pump();
        for (id, verdict) in self.sidecar.iter_mut().flat_map(|sidecar| sidecar.tick(self.now)).collect::<Vec<_>>() {
            self.worker_of(id).borrow_mut().verdict(id, Some(verdict), self.now);
        }
        self.pump();
    }

    pub fn wait(&mut self, span: Span) {
        for _ in 0..span.0.div_ceil(TICK.0) {
            self.now = self.now + TICK;
            self.tick();
        }
    }

    /// Like [`Rig::wait`], but only the first and the last moments are lived through.
    pub fn skip_to(&mut self, moment: Time) {
        self.wait(Span(200));
        self.now = self.now.max(moment - Span(300));
        self.wait(moment - self.now);
    }

    pub fn skip(&mut self, span: Span) {
        self.skip_to(self.now + span);
    }

    pub fn request(&mut self, call: Call) -> (u64, Request) {
        self.submitted += 1;
        let estimate = Estimate {
            input_tokens: call.input,
            certain_tokens: call.input,
            character_tokens: call.input,
            cacheable_tokens: call.conversation.map_or(0, |_| call.input),
            hidden_input: false,
        };
        let policy = self.worker_of(self.submitted).borrow().policy().clone();
        let (caller, class) = (policy.caller(call.caller).unwrap(), policy.class(call.class).unwrap());
        let profile = policy.profiles.get(call.model).unwrap();
        let sketch = Sketch {
            api: Api::Chat,
            count_only: false,
            estimates: profile.tokenizers.iter().map(|_| estimate).collect(),
            output_cap: call.cap,
            choices: 1,
            needs: call.needs,
            conversation: call.conversation,
            has_history: false,
        };
        let seed = fastrand::Rng::with_seed(self.submitted).u64(..);
        let mut demand = Forecasts::default().demand(&sketch, &profile, caller, class, seed);
        (demand.pinned, demand.duration) = (call.pinned, call.duration);
        (self.submitted, Request::new(caller.clone(), call.user, class.clone(), profile, demand, self.now))
    }

    /// Workers take requests in turn.
    pub fn submit(&mut self, call: Call) -> u64 {
        let (id, request) = self.request(call);
        self.worker_of(id).borrow_mut().submit(id, request, call.bytes, self.now);
        self.pump();
        id
    }

    /// Waits for a request's decision.
    pub fn outcome(&mut self, id: u64) -> Result<Flight, Refusal> {
        let patience = self.now + Span::minutes(21);
        while !self.decided.contains_key(&id) && self.now < patience {
            self.wait(TICK);
        }
        self.decided.remove(&id).expect("a decision")
    }

    #[track_caller]
    pub fn admit(&mut self, call: Call) -> Flight {
        let id = self.submit(call);
        self.outcome(id).expect("an admission")
    }

    #[track_caller]
    pub fn refuse(&mut self, call: Call) -> Refusal {
        let id = self.submit(call);
        self.outcome(id).map(|flight| flight.grant).expect_err("a refusal")
    }

    /// The name of the limiter that refuses it.
    #[track_caller]
    pub fn limiter(&mut self, call: Call) -> String {
        self.refuse(call).limiter.name()
    }

    /// The worker that admitted a flight.
    pub fn owner(&self, flight: &Flight) -> Rc<RefCell<Worker<Memory>>> {
        self.worker_of(flight.request.holder)
    }

    /// Settles a flight, and lets a sidecar hear of it.
    pub fn settle(&mut self, flight: Flight, ending: &Ending) -> Request {
        let request = self.owner(&flight).borrow_mut().settle(flight, ending, self.now);
        self.wait(Span(150));
        request
    }

    /// A request that is admitted and answered. Returns its target's key.
    #[track_caller]
    pub fn serve(&mut self, call: Call) -> String {
        let mut flight = self.admit(call);
        let target = target_of(&flight);
        self.owner(&flight).borrow_mut().answered(&mut flight, Vec::new(), true, self.now);
        self.settle(flight, &used(call.input, 0));
        target
    }

    pub fn fail(&mut self, flight: Flight, failure: impl Into<Failure>) -> Request {
        self.wait(TICK);
        self.settle(flight, &Ending { failure: Some(failure.into()), ..Ending::default() })
    }
}

/// `ACCOUNT/MODEL`.
pub fn target_of(flight: &Flight) -> String {
    flight.target().unwrap().scope.key.trim_start_matches("model/p/").into()
}

/// Within the grain of a sliding minute, and the moments that a test takes.
#[track_caller]
pub fn assert_about(found: Option<Span>, expected: Span) {
    assert!(found.is_some_and(|found| found.0.abs_diff(expected.0) <= 2000), "{found:?} is not about {expected}");
}
