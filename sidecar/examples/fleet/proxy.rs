//! A proxy without Envoy: one worker of the real engine, whose every call to a provider takes a second.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use fastrand::Rng;
use sluice_governor::admission::Request;
use sluice_governor::fleet::{Reply, Verdict};
use sluice_governor::ledger::Allowance;
use sluice_governor::proxy::{Action, Ending, Flight, Forecasts, Memory, Sketch, Worker};
use sluice_governor::usage::{Labels, Tally, UsageBatch};
use sluice_governor::{Api, Estimate, Needs, Policy, Span, Time, Usage};
use sluice_proto::v1;
use sluice_proto::v1::quota_client::QuotaClient;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tonic::transport::Channel;

pub const MODEL: &str = "gpt-4o-mini";
pub const TENANTS: u32 = 20;
pub const INPUT_TOKENS: u64 = 800;
pub const OUTPUT_TOKENS: u64 = 200;
/// Slower than the filter's, so that one core can play hundreds of proxies. Reports are due every 100 to 400 ms, and
/// at this pace they go out just after.
const TICK: Duration = Duration::from_millis(105);

#[derive(Default)]
pub struct Counts {
    pub offered: u64,
    pub served: u64,
    pub unleased: u64,
    pub admits: u64,
    pub records: u64,
    pub sync_times: Vec<Duration>,
}

enum Answer {
    Synced(Option<Reply>, Duration),
    Verdict(u64, Option<Verdict>),
    Recorded,
}

pub struct Proxy {
    worker: Worker<Memory>,
    client: QuotaClient<Channel>,
    calls: JoinSet<Answer>,
    asks: HashMap<u64, tokio::task::AbortHandle>,
    flights: VecDeque<Flight>,
    usage: UsageBatch,
    recorded_at: Time,
    rng: Rng,
    counts: Rc<RefCell<Counts>>,
}

fn now() -> Time {
    Time(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
}

impl Proxy {
    pub async fn connect(address: &str, policy: Arc<Policy>, seed: u64, counts: Rc<RefCell<Counts>>) -> Result<Proxy> {
        let mut rng = Rng::with_seed(seed);
        Ok(Proxy {
            worker: Worker::new(policy, Memory::default(), rng.u64(..), now()),
            client: QuotaClient::connect(format!("http://{address}")).await?,
            calls: JoinSet::new(),
            asks: HashMap::new(),
            flights: VecDeque::new(),
            usage: UsageBatch { source: now().0 << 16 | seed, sequence: 0, tally: Tally::default() },
            recorded_at: now() - Span(rng.u64(..1000)),
            rng,
            counts,
        })
    }

    pub async fn run(mut self, requests_per_second: f64) -> Result<()> {
        sleep(Duration::from_millis(self.rng.u64(..1000))).await;
        let (mut ticks, mut next_arrival) = (interval(TICK), now().0 as f64);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                _ = ticks.tick() => {
                    while next_arrival <= now().0 as f64 {
                        next_arrival -= (1.0 - self.rng.f64()).ln() * 1000.0 / requests_per_second;
                        self.arrive()?;
                    }
                    self.tick();
                }
                Some(Ok(answer)) = self.calls.join_next() => self.answered(answer),
            }
            while let Some(action) = self.worker.next_action() {
                self.act(action);
            }
        }
    }

    fn arrive(&mut self) -> Result<()> {
        let policy = self.worker.policy();
        let caller = policy.caller(&format!("tenant/t{}", self.rng.u32(..TENANTS))).context("no such tenant")?.clone();
        let (profile, class) = (policy.profiles.get(MODEL).context("no such model")?, caller.class.clone());
        let sketch = Sketch {
            api: Api::Chat,
            count_only: false,
            estimates: [Estimate { input_tokens: INPUT_TOKENS, ..Estimate::default() }].into_iter().collect(),
            output_cap: Some(OUTPUT_TOKENS),
            choices: 1,
            needs: Needs::default(),
            conversation: None,
            has_history: false,
        };
        let id = self.rng.u64(..);
        let demand = Forecasts::default().demand(&sketch, &profile, &caller, &class, id);
        let mut counts = self.counts.borrow_mut();
        counts.offered += 1;
        counts.unleased += u64::from(self.worker.allowance(now()) != Allowance::Leased);
        self.worker.submit(id, Request::new(caller, 0, class, profile, demand, now()), 4096, now());
        Ok(())
    }

    fn tick(&mut self) {
        let now = now();
        while let Some(mut flight) = self.flights.pop_front_if(|flight| now - flight.sent >= Span::SECOND) {
            let totals = self.usage.tally.rows.entry(labels(&flight)).or_default();
            totals.requests += 1;
            totals.input_tokens += INPUT_TOKENS;
            totals.output_tokens += OUTPUT_TOKENS;
            let usage = Usage { input: INPUT_TOKENS, output: OUTPUT_TOKENS, ..Usage::default() };
            self.worker.answered(&mut flight, Vec::new(), true, now);
            self.worker.settle(flight, &Ending { usage, ..Ending::default() }, now);
        }
        self.worker.tick(now);
        if now - self.recorded_at >= Span::SECOND && !self.usage.tally.is_empty() {
            self.usage.sequence += 1;
            let (mut client, batch) = (self.client.clone(), v1::UsageBatch::from(&self.usage));
            (self.usage.tally, self.recorded_at) = (Tally::default(), now);
            self.calls.spawn(async move {
                while client.record(batch.clone()).await.is_err() {
                    sleep(Duration::from_secs(1)).await;
                }
                Answer::Recorded
            });
        }
    }

    fn act(&mut self, action: Action) {
        let mut client = self.client.clone();
        match action {
            Action::Go(_, flight) => {
                self.counts.borrow_mut().served += 1;
                self.flights.push_back(flight);
            }
            Action::Refuse(..) => {}
            Action::Ask(id, ticket) => {
                self.counts.borrow_mut().admits += 1;
                let call = self.calls.spawn(async move {
                    let verdict = client.admit(v1::Ticket::from(&ticket)).await.ok();
                    Answer::Verdict(id, verdict.and_then(|verdict| verdict.into_inner().try_into().ok()))
                });
                self.asks.insert(id, call);
            }
            Action::Withdraw(id) => self.asks.remove(&id).iter().for_each(|call| call.abort()),
            Action::Report(report) => {
                self.calls.spawn(async move {
                    let sent = Instant::now();
                    let reply = client.sync(v1::Report::from(&report)).await.ok();
                    Answer::Synced(reply.and_then(|reply| reply.into_inner().try_into().ok()), sent.elapsed())
                });
            }
        }
    }

    fn answered(&mut self, answer: Answer) {
        match answer {
            Answer::Synced(reply, time) => {
                self.counts.borrow_mut().sync_times.push(time);
                self.worker.synced(reply, now());
            }
            Answer::Verdict(id, verdict) => {
                self.asks.remove(&id);
                self.worker.verdict(id, verdict, now());
            }
            Answer::Recorded => self.counts.borrow_mut().records += 1,
        }
    }
}

fn labels(flight: &Flight) -> Labels {
    let (request, account) = (&flight.request, flight.target().map(|target| &target.model.account));
    Labels {
        tenant: request.caller.tenant.name.clone(),
        team: None,
        key_id: None,
        class: request.class.name.clone(),
        profile: request.profile.name.clone(),
        provider: account.map(|account| account.provider.clone()),
        account: account.map(|account| account.name.clone()),
        model: Some(request.profile.name.clone()),
        decision: flight.decision(),
        standing: flight.grant.standing,
        shadow: false,
        limiter: None,
        scope: None,
        cause: None,
    }
}
