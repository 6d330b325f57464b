//! The requests that wait, in one worker or in the sidecar.
//!
//! Requests that could go to the same targets stand in one *line*, and only its head is tried, so a tick costs the
//! same for ten waiters as for ten thousand. Within a line each team has a *flow* in order of arrival, and the head
//! comes from the flow of the best rank. Lines yield to each other through marks in the ledger, as workers do.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::attempt::{Admission, Attempt, attempt, wave_through};
use super::choice::Blocked;
use super::{Amounts, Request, Scale};
use crate::ledger::{Context, Head, Ledger, Obstacle, Rank, Record, Step};
use crate::policy::{Level, Scope};
use crate::{Decision, Grant, Span, Time};

/// The most requests that one tick looks at, so that it never stalls a worker.
const WORK_PER_TICK: usize = 256;
/// A head is tried at least this often, since a refund or an operator can make room early.
const LONGEST_NAP: Span = Span(100);

struct Waiter {
    request: Request,
    line: u64,
    expected: Amounts,
}

#[derive(Default)]
struct Flow {
    order: BTreeSet<(Time, u64)>,
    expected: Amounts,
}

#[derive(Default)]
struct Line {
    flows: BTreeMap<(u32, u32), Flow>,
    /// The deepest level of the caller's own limits that all in this line have in common.
    depth: Option<Level>,
    /// Where its head has left marks.
    gates: SmallVec<Arc<Scope>, 4>,
    due: Time,
}

#[derive(Default)]
pub struct Queue {
    waiters: HashMap<u64, Waiter>,
    lines: HashMap<u64, Line>,
    due: BTreeSet<(Time, u64)>,
    deadlines: BTreeSet<(Time, u64)>,
    /// What waits for each profile, by priority.
    backlog: HashMap<Arc<str>, BTreeMap<u8, Amounts>>,
}

fn flow_of(request: &Request) -> (u32, u32) {
    (request.caller.tenant.party.id, request.caller.team.as_ref().map_or(0, |(_, team)| team.id))
}

/// The line for a request, if it waits for `own`, a limit of its caller's, or for the provider.
fn line_of(request: &Request, own: Option<&Scope>) -> u64 {
    let (demand, needs) = (&request.demand, request.demand.needs);
    let needs = [needs.tools, needs.structured_output, needs.vision, needs.audio, demand.count_only, demand.moved];
    let route =
        (&request.profile.name, demand.api, &request.caller.tenant.regions, demand.pinned, &demand.tried, needs);
    foldhash::fast::FixedState::default().hash_one((route, request.class.party.id, own.map(|scope| &scope.key)))
}

/// The limit of its caller's own that holds a request up, if that is what does.
fn own_gate(blocked: &Blocked) -> Option<&Arc<Scope>> {
    blocked.nearest().map(|delay| &delay.gate).filter(|gate| gate.level.is_callers())
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn get(&self, id: u64) -> Option<&Request> {
        self.waiters.get(&id).map(|waiter| &waiter.request)
    }

    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.waiters.values().map(|waiter| &waiter.request)
    }

    /// Decides on a new request, or keeps it under `id` if it is to wait.
    pub fn submit(
        &mut self,
        ledger: &mut impl Ledger,
        id: u64,
        request: Request,
        shadow: bool,
        cx: &Context<'_>,
    ) -> Option<Admission> {
        let blocked = match attempt(ledger, &request, None, self.ahead_of(&request), cx) {
            Attempt::Granted(reservation, grant) => return Some(Admission::Granted(request, reservation, grant)),
            Attempt::Short => return Some(Admission::Short(request)),
            Attempt::Refused(refusal) if shadow => return Some(wave_through(ledger, request, refusal, false, cx)),
            Attempt::Refused(refusal) => return Some(Admission::Refused(request, refusal)),
            Attempt::Blocked(blocked) => blocked,
        };
        // In shadow mode no wait will tell whether the calls in flight give anything back, so none is counted on.
        let ready = blocked.nearest().filter(|_| shadow).map_or(blocked.soonest(), |delay| delay.obstacle.surely);
        let waits = cx.now < request.deadline && ready <= request.deadline;
        if waits && !shadow {
            self.join(id, request, &blocked, cx.now);
            return None;
        }
        let refusal = blocked.refusal(&request, Decision::RejectedLocally, cx.now);
        for scope in blocked.gates(Time::NEVER).iter().map(|delay| &delay.gate) {
            ledger.apply(&scope.key, |record| Step::of(record.hold_back(&request.stake(scope), cx), ()));
        }
        Some(if shadow {
            wave_through(ledger, request, refusal, waits, cx)
        } else {
            Admission::Refused(request, refusal)
        })
    }

    /// What will certainly be served before a new request: its own flow, and, unless it has a share, all of a
    /// higher priority.
    fn ahead_of(&self, request: &Request) -> Amounts {
        let Some(backlog) = self.backlog.get(&request.profile.name) else { return Amounts::default() };
        let has_share = request.caller.tenant.party.share > 0.0 || request.class.party.share > 0.0;
        let urgent = backlog.range(..request.class.priority).map(|(_, amounts)| amounts).filter(|_| !has_share);
        let own_gates = request.own_scopes().filter(|scope| scope.has_record()).map(|scope| Some(&**scope));
        let lines = own_gates.chain([None]).filter_map(|own| self.lines.get(&line_of(request, own)));
        let flows = lines.filter_map(|line| Some(&line.flows.get(&flow_of(request))?.expected));
        flows.chain(urgent).fold(Amounts::default(), |sum, amounts| sum.plus(amounts))
    }

    fn join(&mut self, id: u64, request: Request, blocked: &Blocked, now: Time) {
        let own = own_gate(blocked);
        let line_id = line_of(&request, own.map(|scope| &**scope));
        let target = blocked.nearest().and_then(|delay| request.target(delay.target));
        let expected = target.map_or_default(|it| Scale::provider(it).cost(&request.demand, it).expected);
        let line = self.lines.entry(line_id).or_default();
        line.depth = own.map(|scope| scope.level);
        let flow = line.flows.entry(flow_of(&request)).or_default();
        let is_first = flow.order.is_empty();
        flow.order.insert((request.arrived, id));
        flow.expected = flow.expected.plus(&expected);
        let backlog = self.backlog.entry(request.profile.name.clone()).or_default();
        // Those that their own limit holds up stand in nobody else's way.
        let backlog = backlog.entry(request.class.priority).or_default();
        *backlog = backlog.plus(&if own.is_none() { expected } else { Amounts::default() });
        self.deadlines.insert((request.deadline, id));
        self.waiters.insert(id, Waiter { request, line: line_id, expected });
        if is_first {
            self.schedule(line_id, now);
        }
    }

    fn schedule(&mut self, id: u64, due: Time) {
        if let Some(line) = self.lines.get_mut(&id) {
            self.due.remove(&(line.due, id));
            line.due = due;
            self.due.insert((due, id));
        }
    }

    /// Takes a request out, as when its caller has left.
    pub fn remove(&mut self, ledger: &mut impl Ledger, id: u64, cx: &Context<'_>) -> Option<Request> {
        let Waiter { request, line: line_id, expected } = self.waiters.remove(&id)?;
        self.deadlines.remove(&(request.deadline, id));
        let line = self.lines.get_mut(&line_id)?;
        let backlog = self.backlog.get_mut(&request.profile.name).filter(|_| line.depth.is_none());
        if let Some(backlog) = backlog.and_then(|backlog| backlog.get_mut(&request.class.priority)) {
            *backlog = backlog.minus(&expected);
        }
        let flow = line.flows.get_mut(&flow_of(&request))?;
        let was_first = flow.order.first() == Some(&(request.arrived, id));
        flow.order.remove(&(request.arrived, id));
        flow.expected = flow.expected.minus(&expected);
        if flow.order.is_empty() {
            line.flows.remove(&flow_of(&request));
        }
        if line.flows.is_empty() {
            ledger.refresh();
            line.gates.iter().for_each(|gate| unmark(ledger, gate, line_id, cx));
            self.due.remove(&(line.due, line_id));
            self.lines.remove(&line_id);
        } else if was_first {
            self.schedule(line_id, cx.now);
        }
        if self.waiters.is_empty() {
            self.backlog.clear();
        }
        Some(request)
    }

    /// Takes every request out, oldest first.
    pub fn drain(&mut self, ledger: &mut impl Ledger, cx: &Context<'_>) -> Vec<(u64, Request)> {
        let mut ids: Vec<_> = self.waiters.iter().map(|(id, waiter)| (waiter.request.arrived, *id)).collect();
        ids.sort_unstable();
        ids.into_iter().filter_map(|(_, id)| Some((id, self.remove(ledger, id, cx)?))).collect()
    }

    /// Tries the head of every line that is due, then ends the waits that are over.
    pub fn tick(&mut self, ledger: &mut impl Ledger, cx: &Context<'_>, decided: &mut Vec<(u64, Admission)>) {
        // Lines that yielded in this tick. They are tried again when the one in front has moved.
        let mut yielded = Vec::new();
        for _ in 0..WORK_PER_TICK {
            let Some(&(_, line)) = self.due.first().filter(|(due, _)| *due <= cx.now) else { break };
            let before = decided.len();
            let Some(head) = self.head(ledger, line, cx) else { break };
            if self.try_waiter(ledger, head, Some(line), cx, decided) {
                yielded.push(line);
            } else if decided.len() > before {
                yielded.drain(..).take(4).for_each(|line| self.schedule(line, cx.now));
            }
        }
        for _ in 0..WORK_PER_TICK {
            let Some(&(_, id)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= cx.now) else { break };
            self.try_waiter(ledger, id, None, cx, decided);
        }
    }

    fn head(&self, ledger: &mut impl Ledger, line: u64, cx: &Context<'_>) -> Option<u64> {
        let line = self.lines.get(&line)?;
        let firsts = line.flows.values().filter_map(|flow| flow.order.first());
        let mut heads: Vec<(Option<Rank>, Time, u64)> = firsts.map(|&(arrived, id)| (None, arrived, id)).collect();
        ledger.refresh();
        for gate in line.gates.iter().filter(|_| line.flows.len() > 1) {
            ledger.apply(&gate.key, |record| {
                for (known, arrived, id) in &mut heads {
                    let Some(waiter) = self.waiters.get(id) else { continue };
                    let rank = record.rank(&waiter.request.stake(gate), *arrived, cx);
                    *known = Some(known.map_or(rank, |known| known.merge(rank)));
                }
                Step::Keep(())
            });
        }
        heads.into_iter().min().map(|(.., id)| id)
    }

    /// Says whether it still waits and could go at any moment.
    fn try_waiter(
        &mut self,
        ledger: &mut impl Ledger,
        id: u64,
        line: Option<u64>,
        cx: &Context<'_>,
        decided: &mut Vec<(u64, Admission)>,
    ) -> bool {
        let Some(waiter) = self.waiters.get(&id) else { return false };
        let (request, line_id) = (&waiter.request, waiter.line);
        ledger.refresh();
        let outcome = match attempt(ledger, request, line, Amounts::default(), cx) {
            Attempt::Blocked(blocked) if cx.now >= request.deadline || blocked.soonest() > request.deadline => {
                // It has timed out only if it was not seen to be hopeless before.
                let decision =
                    if cx.now >= request.deadline { Decision::QueueTimeout } else { Decision::RejectedLocally };
                Attempt::Refused(blocked.refusal(request, decision, cx.now))
            }
            Attempt::Blocked(blocked) => return self.keep_waiting(ledger, id, line_id, &blocked, cx),
            outcome => outcome,
        };
        let Some(request) = self.remove(ledger, id, cx) else { return false };
        decided.push((
            id,
            match outcome {
                Attempt::Granted(taken, grant) => Admission::Granted(request, taken, Grant { queued: true, ..grant }),
                Attempt::Refused(refusal) => Admission::Refused(request, refusal),
                Attempt::Short | Attempt::Blocked(_) => Admission::Short(request),
            },
        ));
        false
    }

    fn keep_waiting(
        &mut self,
        ledger: &mut impl Ledger,
        id: u64,
        line_id: u64,
        blocked: &Blocked,
        cx: &Context<'_>,
    ) -> bool {
        let (Some(waiter), Some(line)) = (self.waiters.get(&id), self.lines.get_mut(&line_id)) else { return false };
        // A limit that the rest of the line does not share must not hold them up.
        if own_gate(blocked).map(|gate| gate.level) > line.depth {
            if let Some(request) = self.remove(ledger, id, cx) {
                self.join(id, request, blocked, cx.now);
            }
            return false;
        }
        let (request, soonest) = (&waiter.request, blocked.soonest());
        let gates = blocked.gates(request.deadline);
        let left = line.gates.iter().filter(|old| gates.iter().all(|delay| delay.gate.key != old.key));
        left.for_each(|gate| unmark(ledger, gate, line_id, cx));
        let head = Head { line: line_id, arrived: request.arrived, has_rivals: line.flows.len() > 1 };
        for delay in &gates {
            let (stake, obstacle) = (request.stake(&delay.gate), Obstacle { soonest, ..delay.obstacle });
            let mark = |record: &mut Record| Step::of(record.mark(&stake, head, obstacle, cx), ());
            ledger.apply(&delay.gate.key, mark);
        }
        line.gates = gates.iter().map(|delay| delay.gate.clone()).collect();
        self.schedule(line_id, soonest.clamp(cx.now + Span(1), cx.now + LONGEST_NAP));
        soonest <= cx.now
    }
}

fn unmark(ledger: &mut impl Ledger, gate: &Scope, line: u64, cx: &Context<'_>) {
    ledger.apply(&gate.key, |record| Step::of(record.marks.remove(cx.holder, line), ()));
}
