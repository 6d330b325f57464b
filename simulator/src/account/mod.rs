//! A provider account with no clock: every method is given the time, in milliseconds.
//!
//! A call is refused, and charged nothing, when `used + its arrival charge > limit` for any limit. Output that is
//! charged later is never refused, so it can push use above a limit.
//!
//! ```
//! use sluice_simulator::account::{Account, Call, Limits, Outcome, Rules};
//!
//! let mut account = Account::new(Rules { limits: Limits { tpm: Some(1_000), ..Limits::default() }, ..Rules::default() });
//! let call = Call { input_tokens: 600, ..Call::default() };
//! let ticket = account.admit(0, call).unwrap();
//! account.finish(2_000, ticket, 150, Outcome::Completed);
//! assert_eq!(account.admit(10_000, call).unwrap_err().retry_after_ms, Some(50_000));
//! ```

mod meter;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use meter::Meter;
pub use rules::{Acceleration, Limit, Limits, Metering, OutputCharge, PromptCache, Rules};

/// The limits that have a meter, in the order of `Account::meters`.
const METERED: [Limit; 6] = [Limit::Rpm, Limit::Tpm, Limit::InputTpm, Limit::OutputTpm, Limit::Rpd, Limit::Tpd];

/// What the provider knows of a call when it arrives.
#[derive(Clone, Copy, Debug, Default)]
pub struct Call {
    /// The whole prompt, cache reads included.
    pub input_tokens: u64,
    /// Matters only under [`OutputCharge::CapUpFront`].
    pub max_output: u64,
    /// The prompt cache's key.
    pub conversation: Option<u64>,
    /// Overrides what the prompt cache holds.
    pub cached_tokens: Option<u64>,
}

/// An admitted call. It holds a concurrency slot until it is given to [`Account::finish`].
#[derive(Debug)]
#[must_use]
pub struct Ticket {
    pub input_tokens: u64,
    /// The part of the input that was read from the prompt cache.
    pub cached_tokens: u64,
    admitted_at_ms: u64,
    output_charged: u64,
}

/// A 429. Of several limits that were hit, it names the one with the longest wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub limit: Limit,
    pub allowed: u64,
    pub used: u64,
    pub requested: u64,
    /// The first moment at which the call fits, if nothing else is charged. `None` when time alone does not help:
    /// the call is too large, or waits for a concurrency slot.
    pub retry_after_ms: Option<u64>,
}

/// A limit's figures for response headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gauge {
    pub limit: u64,
    pub remaining: u64,
    /// The time until the whole limit is free again.
    pub reset_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Completed,
    /// Either side ended the call early.
    Aborted,
}

/// What an account has seen: `calls = refused + in_flight + completed.calls + aborted.calls`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub calls: u64,
    pub refused: u64,
    pub refused_by: BTreeMap<Limit, u64>,
    pub in_flight: u64,
    pub completed: Served,
    pub aborted: Served,
    pub peak_concurrency: u64,
    /// The most that was charged in any sliding window, whatever the metering. A daily limit shows only if it is set.
    pub peak_use: BTreeMap<Limit, u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Served {
    pub calls: u64,
    /// Cache reads included.
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
}

impl Served {
    pub fn tokens(&self) -> u64 {
        self.input_tokens + self.output_tokens
    }
}

#[derive(Clone, Debug)]
pub struct Account {
    rules: Rules,
    meters: [Meter; 6],
    /// For each conversation, the time and the input tokens of its last call.
    cache: HashMap<u64, (u64, u64)>,
    now_ms: u64,
    totals: Totals,
}

impl Account {
    pub fn new(rules: Rules) -> Self {
        let mut account =
            Self { rules, meters: Default::default(), cache: HashMap::default(), now_ms: 0, totals: Totals::default() };
        account.set_rules(0, rules);
        account
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// Changes the rules and keeps the use so far. A daily limit counts from when it is first set.
    pub fn set_rules(&mut self, now_ms: u64, rules: Rules) {
        self.advance(now_ms);
        self.rules = rules;
        let Limits { rpm, tpm, input_tpm, output_tpm, rpd, tpd, .. } = rules.limits;
        for ((meter, name), limit) in
            self.meters.iter_mut().zip(METERED).zip([rpm, tpm, input_tpm, output_tpm, rpd, tpd])
        {
            meter.configure(limit, rules.metering, if is_daily(name) { rules.day_ms } else { rules.window_ms });
            meter.advance(self.now_ms);
        }
    }

    pub fn admit(&mut self, now_ms: u64, call: Call) -> Result<Ticket, Refusal> {
        self.advance(now_ms);
        self.totals.calls += 1;
        let cached_tokens = call.cached_tokens.or_else(|| self.cached(call.conversation?)).unwrap_or(0);
        let cached_tokens = cached_tokens.min(call.input_tokens);
        let exempt = if self.rules.cache.is_some_and(|cache| cache.exempt) { cached_tokens } else { 0 };
        let output_charged = if self.rules.output_charge == OutputCharge::CapUpFront { call.max_output } else { 0 };
        let amounts = amounts(1, call.input_tokens - exempt, output_charged);
        if let Some(refusal) = self.refusal(amounts) {
            self.totals.refused += 1;
            *self.totals.refused_by.entry(refusal.limit).or_default() += 1;
            return Err(refusal);
        }
        self.charge(amounts);
        self.remember(call);
        self.totals.in_flight += 1;
        self.totals.peak_concurrency = self.totals.peak_concurrency.max(self.totals.in_flight);
        Ok(Ticket { input_tokens: call.input_tokens, cached_tokens, admitted_at_ms: self.now_ms, output_charged })
    }

    /// Notes that a call has generated `tokens` more. It matters only under [`OutputCharge::AsGenerated`].
    pub fn generate(&mut self, now_ms: u64, ticket: &mut Ticket, tokens: u64) {
        if self.rules.output_charge == OutputCharge::AsGenerated {
            self.advance(now_ms);
            self.charge(amounts(0, 0, tokens));
            ticket.output_charged += tokens;
        }
    }

    /// Ends a call that generated `output_tokens` in all, and corrects its charge to that.
    pub fn finish(&mut self, now_ms: u64, ticket: Ticket, output_tokens: u64, outcome: Outcome) {
        self.advance(now_ms);
        match output_tokens.checked_sub(ticket.output_charged) {
            Some(owed) => self.charge(amounts(0, 0, owed)),
            None => {
                for (meter, amount) in self.meters.iter_mut().zip(amounts(0, 0, ticket.output_charged - output_tokens))
                {
                    meter.refund(ticket.admitted_at_ms, amount);
                }
            }
        }
        self.totals.in_flight -= 1;
        let served = match outcome {
            Outcome::Completed => &mut self.totals.completed,
            Outcome::Aborted => &mut self.totals.aborted,
        };
        served.calls += 1;
        served.input_tokens += ticket.input_tokens;
        served.cached_tokens += ticket.cached_tokens;
        served.output_tokens += output_tokens;
    }

    /// The state of a minute or day limit, if it is set.
    pub fn gauge(&mut self, now_ms: u64, limit: Limit) -> Option<Gauge> {
        self.advance(now_ms);
        let meter = self.meters.get(limit as usize)?;
        let limit = meter.limit?;
        Some(Gauge { limit, remaining: limit.saturating_sub(meter.used()), reset_ms: meter.ms_until(0) })
    }

    pub fn totals(&self) -> Totals {
        let meters = METERED.into_iter().zip(&self.meters).filter(|(name, meter)| is_kept(*name, meter));
        Totals { peak_use: meters.map(|(name, meter)| (name, meter.peak)).collect(), ..self.totals.clone() }
    }

    fn advance(&mut self, now_ms: u64) {
        self.now_ms = self.now_ms.max(now_ms);
        for (name, meter) in METERED.into_iter().zip(&mut self.meters) {
            if is_kept(name, meter) {
                meter.advance(self.now_ms);
            }
        }
    }

    fn charge(&mut self, amounts: [u64; 6]) {
        for ((name, meter), amount) in METERED.into_iter().zip(&mut self.meters).zip(amounts) {
            if is_kept(name, meter) {
                meter.charge(amount);
            }
        }
    }

    fn refusal(&self, amounts: [u64; 6]) -> Option<Refusal> {
        let windows = METERED.into_iter().zip(&self.meters).zip(amounts).filter_map(|((limit, meter), requested)| {
            let (allowed, used) = (meter.limit?, meter.used());
            (used + requested > allowed).then(|| {
                let retry_after_ms = allowed.checked_sub(requested).map(|level| meter.ms_until(level));
                Refusal { limit, allowed, used, requested, retry_after_ms }
            })
        });
        let longest = windows
            .chain(self.acceleration_refusal(amounts[Limit::Tpm as usize]))
            .max_by_key(|refusal| refusal.retry_after_ms.unwrap_or(u64::MAX));
        longest.or_else(|| {
            let (allowed, used) = (self.rules.limits.concurrency?, self.totals.in_flight);
            let limit = Limit::Concurrency;
            (used >= allowed).then_some(Refusal { limit, allowed, used, requested: 1, retry_after_ms: None })
        })
    }

    fn acceleration_refusal(&self, requested: u64) -> Option<Refusal> {
        let Acceleration { floor, factor } = self.rules.acceleration?;
        let allowed_after = |previous: u64| floor.max((previous as f64 * factor) as u64);
        let tokens = &self.meters[Limit::Tpm as usize];
        let (allowed, used) = (allowed_after(tokens.last_fixed_window), tokens.this_fixed_window);
        let retry_after_ms = (requested <= allowed_after(used)).then(|| tokens.ms_until_next_fixed_window());
        let limit = Limit::Acceleration;
        (used + requested > allowed).then_some(Refusal { limit, allowed, used, requested, retry_after_ms })
    }

    fn cached(&self, conversation: u64) -> Option<u64> {
        let &(at, tokens) = self.cache.get(&conversation)?;
        (self.now_ms - at < self.rules.cache?.ttl_ms).then_some(tokens)
    }

    fn remember(&mut self, call: Call) {
        let (Some(cache), Some(conversation)) = (self.rules.cache, call.conversation) else { return };
        if self.cache.len() == self.cache.capacity() {
            // Sweeping only when full, and then leaving as much room again, keeps the cost per call constant.
            self.cache.retain(|_, (at, _)| self.now_ms - *at < cache.ttl_ms);
            self.cache.reserve(self.cache.len());
        }
        self.cache.insert(conversation, (self.now_ms, call.input_tokens));
    }
}

/// What a charge takes from each of [`METERED`].
fn amounts(requests: u64, input: u64, output: u64) -> [u64; 6] {
    [requests, input + output, input, output, requests, input + output]
}

fn is_daily(limit: Limit) -> bool {
    matches!(limit, Limit::Rpd | Limit::Tpd)
}

/// A day's log is long, so it is kept only for a limit that is set.
fn is_kept(name: Limit, meter: &Meter) -> bool {
    meter.limit.is_some() || !is_daily(name)
}
