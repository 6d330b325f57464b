//! Policies, and what Sluice's parts store and tell each other. An input takes the place of one such value in a
//! short scene of one worker and its sidecar.

use std::sync::{Arc, LazyLock};

use sluice_governor::admission::Request;
use sluice_governor::fleet::{Authority, Reply, Report, Ticket, Verdict};
use sluice_governor::proxy::{Action, Ending, Forecasts, Memory, Sketch, Worker};
use sluice_governor::{Api, Cause, Estimate, LimitReport, Meter, Needs, Policy, Span, Time, Usage};
use sluice_proto::{Twin, decode, encode};

const POLICY: &str = "
identity: header
sidecar: {}
providers:
  openai:
    accounts: {a: {keys: K, ramp: {tokens: 900}, models: {m: {rpm: 9, tpm: 999, tpd: 1M, concurrency: 2}}}}
tenants: {a: {share: 30%, class: agent, limits: {rpm: 99}}}
";

static PARSED: LazyLock<Arc<Policy>> = LazyLock::new(|| Arc::new(Policy::parse(POLICY).unwrap()));

struct Scene<'a> {
    now: Time,
    memory: Memory,
    worker: Worker<Memory>,
    sidecar: Authority,
    /// Each message so far, after its number.
    messages: Vec<Vec<u8>>,
    /// The number of a message, and what arrives in its place.
    forged: Option<(&'a u8, &'a [u8])>,
}

impl<'a> Scene<'a> {
    fn new(forged: Option<(&'a u8, &'a [u8])>) -> Scene<'a> {
        let (now, memory) = (Time(1_800_000_000_000), Memory::default());
        let worker = Worker::new(PARSED.clone(), memory.clone(), 1, now);
        let mut scene = Scene { now, memory, worker, sidecar: Authority::default(), messages: Vec::new(), forged };
        scene.start_sidecar(Authority::new(now));
        scene.play();
        scene
    }

    fn start_sidecar(&mut self, sidecar: Authority) {
        self.sidecar = sidecar;
        self.sidecar.adopt(PARSED.with_overrides(&Default::default()).unwrap(), self.now);
    }

    fn carry<T: Twin>(&mut self, message: T) -> T {
        let number = self.messages.len() as u8;
        self.messages.push([vec![number], encode(&message)].concat());
        self.forged.filter(|(at, _)| **at == number).and_then(|(_, bytes)| decode(bytes).ok()).unwrap_or(message)
    }

    fn request(&self) -> Request {
        let (caller, profile) = (PARSED.caller("tenant/a").unwrap(), PARSED.profiles.get("m").unwrap());
        let sketch = Sketch {
            api: Api::Chat,
            count_only: false,
            estimates: [Estimate { input_tokens: 100, ..Estimate::default() }].into_iter().collect(),
            output_cap: Some(50),
            choices: 1,
            needs: Needs::default(),
            conversation: None,
            has_history: false,
        };
        let demand = Forecasts::default().demand(&sketch, &profile, caller, &caller.class, 1);
        Request::new(caller.clone(), 0, caller.class.clone(), profile, demand, self.now)
    }

    fn play(&mut self) {
        for step in 0..9 {
            // The last pause outlasts the leases.
            self.now = self.now + Span(if step == 7 { 3000 } else { 120 });
            self.worker.submit(self.now.0, self.request(), 100, self.now);
            self.worker.tick(self.now);
            for (id, verdict) in self.sidecar.tick(self.now) {
                self.worker.verdict(id, Some(verdict), self.now);
            }
            while let Some(action) = self.worker.next_action() {
                self.act(action, step == 5);
            }
        }
        self.sidecar.status(self.now);
    }

    fn act(&mut self, action: Action, fails: bool) {
        let now = self.now;
        match action {
            Action::Go(_, mut flight) => {
                let limit =
                    LimitReport { meter: Meter::Tokens, window: Span::MINUTE, limit: Some(990), remaining: Some(500) };
                self.worker.answered(&mut flight, vec![limit], false, now);
                let usage = Usage { input: 90, output: 20, ..Usage::default() };
                let failure = fails.then(|| Cause::Overloaded.into());
                self.worker.settle(flight, &Ending { usage, failure, ..Ending::default() }, now);
            }
            Action::Ask(id, ticket) => {
                let ticket: Ticket = self.carry(ticket);
                if let Some(verdict) = self.sidecar.ask(id, ticket, now) {
                    let verdict: Verdict = self.carry(verdict);
                    self.worker.verdict(id, Some(verdict), now);
                }
            }
            Action::Report(report) => {
                let report: Report = self.carry(report);
                let reply = self.sidecar.sync(report, now);
                let reply: Reply = self.carry(reply);
                self.worker.synced(Some(reply), now);
            }
            Action::Withdraw(id) => self.sidecar.withdraw(id, now),
            Action::Refuse(..) => {}
        }
    }
}

pub fn policy(input: &[u8]) -> Option<()> {
    let json = Policy::parse(str::from_utf8(input).ok()?).ok()?.source.json.clone();
    assert_eq!(Policy::parse(&json).expect("a policy that survives as JSON").source.json, json);
    Some(())
}

pub fn policies() -> Vec<Vec<u8>> {
    vec![POLICY.into(), include_bytes!("../../../sluice.example.yaml").into()]
}

pub fn shared(input: &[u8]) -> Option<()> {
    let ((place, value), mut scene) = (input.split_first()?, Scene::new(None));
    *scene.memory.0.borrow_mut().values_mut().nth(usize::from(*place))? = (value.into(), 1);
    scene.play();
    Some(())
}

pub fn shared_values() -> Vec<Vec<u8>> {
    (0..)
        .zip(Scene::new(None).memory.0.take().into_values().map(|(value, _)| value))
        .map(|(place, value)| [vec![place], value].concat())
        .collect()
}

/// A line for each entry: its name, a tab, and its JSON.
pub fn store(input: &[u8]) -> Option<()> {
    let entries = str::from_utf8(input).ok()?.lines().filter_map(|line| line.split_once('\t'));
    let restored = Authority::restore(entries.map(|(name, json)| (name.into(), json.into())), Time(1_800_000_004_000));
    let (restored, mut scene) = (restored.ok()?, Scene::new(None));
    scene.start_sidecar(restored);
    scene.play();
    Some(())
}

pub fn stores() -> Vec<Vec<u8>> {
    let entries = Scene::new(None).sidecar.all_entries().into_iter();
    vec![entries.filter_map(|(name, json)| Some(format!("{name}\t{}\n", json?))).collect::<String>().into()]
}

pub fn message(input: &[u8]) -> Option<()> {
    Scene::new(Some(input.split_first()?));
    Some(())
}

pub fn messages() -> Vec<Vec<u8>> {
    Scene::new(None).messages
}
