//! The filter's state in one worker, and what it does on every tick.

use std::cell::OnceCell;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use foldhash::HashMap;
use sluice_dialects::Family;
use sluice_governor::proxy::{Action, Forecasts, Worker};
use sluice_governor::usage::Tally;
use sluice_governor::wiring::UNLOGGED;
use sluice_governor::{Kind, Policy, Span, Time};
use sluice_tokens::Counter;

use crate::attempts::Trails;
use crate::batch::{Batch, Bell};
use crate::exchange::{Exchange, Stage};
use crate::host;
use crate::metrics::Metrics;
use crate::plugin::Exchanges;
use crate::secrets::Secrets;
use crate::sidecar::{Courier, Sidecar};

pub const TICK_MILLIS: u32 = 10;
/// For a worker that has had no request for a whole round.
const IDLE_TICK_MILLIS: u32 = 100;
/// How often time-outs are looked for, and counts are passed on to metrics and the sidecar.
const ROUND: Span = Span(250);
/// Passing a tally on costs by its rows, so a busy worker keeps one with more for up to `LONGEST_TALLY`.
const FEW_ROWS: usize = 64;
const LONGEST_TALLY: Span = Span(900);
/// Envoy carries out the replies and resumptions of one callback each inside the one before, so some hundreds of them
/// overflow its stack. The rest wait for the next callback.
pub const ACTIONS_AT_ONCE: u32 = 32;

/// What a worker keeps through updates of the policy.
pub struct Vm {
    pub counter: Counter,
    pub families: HashMap<(Kind, Arc<str>), Family>,
    pub forecasts: Forecasts,
    pub trails: Trails,
    /// The requests that ended since `tallied_at`.
    pub tally: Tally,
    tallied_at: Time,
    pub metrics: Metrics,
    pub courier: Courier,
    pub bell: Bell,
    pub random: fastrand::Rng,
    actions_left: u32,
}

fn random() -> u64 {
    RandomState::new().hash_one(0)
}

impl Vm {
    pub fn new() -> Vm {
        Vm {
            counter: Counter::default(),
            families: HashMap::default(),
            forecasts: Forecasts::default(),
            trails: Trails::default(),
            tally: Tally::default(),
            tallied_at: Time::default(),
            metrics: Metrics::default(),
            courier: Courier::new(random()),
            bell: Bell::new(random()),
            random: fastrand::Rng::with_seed(random()),
            actions_left: 0,
        }
    }
}

/// One version of the policy in one worker, and the requests that it serves.
pub struct Gateway {
    pub core: Core,
    pub exchanges: Exchanges,
}

pub struct Core {
    pub worker: Worker<host::Shared>,
    pub secrets: Secrets,
    pub sidecar: Option<Sidecar>,
    /// A body has reached the filter while it held the headers, so Envoy is wired as it must be.
    pub is_wired: bool,
    pub root: u32,
    pub batch: Batch,
    pub is_logged: bool,
    /// The time of the last tick: exact enough for the age of a stream's last chunk, and free.
    pub ticked_at: Time,
    round_at: Time,
    /// The rounds since the last request came, up to two: then it is idle.
    quiet_rounds: u32,
}

impl Core {
    pub fn new(root: u32, configuration: &[u8]) -> Result<Core, String> {
        let text = str::from_utf8(configuration).map_err(|_| "it is not UTF-8 text; give it as a StringValue")?;
        let policy = Policy::parse(text).map_err(|error| error.to_string())?;
        if let (None, Some((profile, _))) = (policy.sidecar(), policy.rollouts().next()) {
            return Err(format!("profiles.{profile}.rollout: its progress is kept by the sidecar, so add `sidecar`"));
        }
        let secrets = Secrets::read(&policy)?;
        let sidecar = policy.sidecar().map(Sidecar::new).transpose()?;
        let now = host::now();
        let worker = Worker::new(Arc::new(policy), host::Shared, random(), now);
        let is_logged = host::text_property(&["plugin_root_id"]).is_none_or(|id| id != UNLOGGED);
        Ok(Core {
            worker,
            secrets,
            sidecar,
            is_wired: false,
            root,
            batch: Batch::default(),
            is_logged,
            ticked_at: now,
            round_at: now,
            quiet_rounds: 0,
        })
    }
}

/// All that one callback works with.
pub struct Filter<'a> {
    pub core: &'a mut Core,
    pub vm: &'a mut Vm,
    now: OnceCell<Time>,
}

impl<'a> Filter<'a> {
    pub fn new(core: &'a mut Core, vm: &'a mut Vm) -> Filter<'a> {
        Filter { core, vm, now: OnceCell::new() }
    }

    pub fn now(&self) -> Time {
        *self.now.get_or_init(host::now)
    }

    /// Reads the clock again, after work that can take long.
    pub fn fresh_now(&mut self) -> Time {
        self.now.take();
        self.now()
    }

    pub fn policy(&self) -> &Arc<Policy> {
        self.core.worker.policy()
    }

    /// For a callback that comes from Envoy's event loop, and so not from inside an earlier action.
    pub fn renew_actions(&mut self) {
        self.vm.actions_left = ACTIONS_AT_ONCE;
    }

    pub fn tick(&mut self, exchanges: &mut Exchanges) {
        self.renew_actions();
        let now = self.now();
        self.core.ticked_at = now;
        self.core.worker.tick(now);
        if !(self.core.round_at..self.core.round_at + ROUND).contains(&now) {
            self.core.round_at = now;
            self.end_overdue(exchanges);
            self.finish_round(exchanges, now);
        }
        // In case Envoy has dropped a ring of the bell.
        self.run_batch(exchanges);
        self.act(exchanges);
    }

    fn end_overdue(&mut self, exchanges: &mut Exchanges) {
        for exchange in exchanges.values_mut() {
            match exchange.stage {
                _ if self.vm.actions_left == 0 => break,
                Stage::Reading(_) if !self.core.is_wired => self.check_wiring(exchange),
                Stage::Sent(_) => self.check_time(exchange),
                _ => continue,
            }
            self.vm.actions_left -= u32::from(matches!(exchange.stage, Stage::Over));
        }
    }

    fn finish_round(&mut self, exchanges: &Exchanges, now: Time) {
        self.vm.trails.expire(now);
        self.vm.metrics.sample(&mut self.core.worker, now);
        let is_young = (self.vm.tallied_at..self.vm.tallied_at + LONGEST_TALLY).contains(&now);
        if !is_young || self.vm.tally.rows.len() <= FEW_ROWS || exchanges.is_empty() {
            let tally = std::mem::take(&mut self.vm.tally);
            self.vm.tally.rows.reserve(tally.rows.len());
            self.vm.tallied_at = now;
            self.vm.metrics.count(&tally);
            self.send_usage(tally);
        }
        match exchanges.is_empty() && !self.core.worker.is_reporter() {
            true if self.core.quiet_rounds == 1 => {
                self.core.quiet_rounds = 2;
                host::tick_every(IDLE_TICK_MILLIS);
            }
            true => self.core.quiet_rounds = self.core.quiet_rounds.max(1),
            false => self.wake(),
        }
    }

    /// Goes back to ticking at the full rate.
    pub fn wake(&mut self) {
        if std::mem::take(&mut self.core.quiet_rounds) > 1 {
            host::tick_every(TICK_MILLIS);
        }
    }

    /// Carries out what the governor has decided. Only the root does, since the SDK would drop the sidecar's answer
    /// to a stream that has ended.
    pub fn act(&mut self, exchanges: &mut Exchanges) {
        while self.vm.actions_left > 0
            && let Some(action) = self.core.worker.next_action()
        {
            self.vm.actions_left -= 1;
            match action {
                Action::Go(id, flight) => match enter(exchanges, id) {
                    Some(exchange) => self.dispatch(exchange, flight),
                    None => self.give_back(flight),
                },
                Action::Refuse(id, request, refusal) => {
                    if let Some(exchange) = enter(exchanges, id) {
                        self.refuse(exchange, &request, &refusal);
                    }
                }
                Action::Ask(id, ticket) if self.core.worker.is_asking(id) => self.ask(id, &ticket),
                Action::Ask(..) => {}
                Action::Withdraw(id) => self.withdraw(id),
                Action::Report(report) => self.report(&report),
            }
        }
    }
}

fn enter(exchanges: &mut Exchanges, id: u64) -> Option<&mut Box<Exchange>> {
    exchanges.get_mut(&(id as u32)).filter(|exchange| host::enter(exchange.id))
}
