//! Cooldowns: how long a provider's scope is left alone after a failure, and how it comes back.
//!
//! | Cause | Cooldown |
//! |---|---|
//! | Minute limit | the stated wait plus up to 10% (at most 1 s); 90 s if none is stated |
//! | Daily limit | the stated wait, else until the provider's day ends, else 2 min, 10 min, 1 h, 24 h |
//! | No credit | the stated wait, else 2 min, 10 min, then 1 h |
//! | Model gone | 10 s, doubling up to about 5 min; nothing while the model is answering others |
//! | Overload, no connection | 1 s, doubling up to 30 s |
//! | Bad key | that key, for 5 min |
//!
//! Failures of calls that were already on their way belong to one burst and are one step. When a cooldown ends, one
//! request at a time probes until one succeeds.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Cause, Span, Time};

const UNSTATED_WAIT: Span = Span::seconds(90);
const LADDER: [Span; 4] = [Span::minutes(2), Span::minutes(10), Span::HOUR, Span::DAY];
const KEY_BENCH: Span = Span::minutes(5);
/// A refusal comes at once, so a probe that has been silent this long need not hold up the next.
const PROBE_INTERVAL: Span = Span::seconds(2);
/// How long a failure or a latency still says something about a target.
const MEMORY: Span = Span::MINUTE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cooldown {
    pub cause: Cause,
    pub since: Time,
    pub until: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BenchedKey {
    /// The name of its environment variable.
    pub name: Arc<str>,
    pub until: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    /// Stays until a call succeeds.
    pub cooldown: Option<Cooldown>,
    /// Bursts of failures of the cooldown's cause, with no success between.
    pub strikes: u32,
    /// When the last burst began.
    pub failed_at: Time,
    /// No further probe starts before this.
    pub probing_until: Time,
    pub benched_keys: Vec<BenchedKey>,
    /// A moving average of the time to the first byte, and when it was last fed.
    pub latency: Span,
    pub answered_at: Time,
}

impl Health {
    /// Why and until when nothing may be sent.
    pub fn closed(&self, now: Time) -> Option<(Cause, Time)> {
        let cooldown = self.cooldown?;
        Some((cooldown.cause, cooldown.until.max(self.probing_until))).filter(|(_, until)| *until > now)
    }

    /// Notes a request that is being sent, and says whether it is a probe.
    pub fn send(&mut self, now: Time) -> bool {
        if self.cooldown.is_some() {
            self.probing_until = now + PROBE_INTERVAL;
        }
        self.cooldown.is_some()
    }

    fn is_benched(&self, key: &str, now: Time) -> bool {
        self.benched_keys.iter().any(|benched| *benched.name == *key && benched.until > now)
    }

    /// The place of the first of `keys` that is not benched, going round from `first`.
    pub fn usable_key(&self, keys: &[Arc<str>], first: usize, now: Time) -> Option<usize> {
        let mut round = keys.iter().enumerate().cycle().skip(first).take(keys.len());
        round.find(|(_, key)| !self.is_benched(key, now)).map(|(place, _)| place)
    }

    /// When the first of `keys` comes back, if all of them are benched.
    pub fn without_keys(&self, keys: &[Arc<str>], now: Time) -> Option<Time> {
        let all = !self.benched_keys.is_empty() && keys.iter().all(|key| self.is_benched(key, now));
        self.benched_keys.iter().filter(|benched| all && keys.contains(&benched.name)).map(|it| it.until).min()
    }

    /// A factor from 0 to 1 for the score: lower for a slow target, and for a while after a failure.
    pub fn merit(&self, now: Time) -> f64 {
        let freshness = |at: Time| 1.0 - (now - at).per(MEMORY).min(1.0);
        let trouble = if self.failed_at == Time::default() { 0.0 } else { 0.5 * freshness(self.failed_at) };
        (1.0 - trouble) / (1.0 + freshness(self.answered_at) * self.latency.per(Span::seconds(30)))
    }

    pub fn answered(&mut self, sent: Time, latency: Span, now: Time) {
        let fresh = now - self.answered_at < MEMORY;
        self.latency = if fresh { self.latency.times(0.8) + latency.times(0.2) } else { latency };
        self.answered_at = now;
        if self.cooldown.is_some_and(|cooldown| sent > self.failed_at && now >= cooldown.until) {
            self.lift();
        }
    }

    /// `day_ends` is the end of the provider's day, if it has one. `jitter` is from 0 to 1.
    pub fn failed(
        &mut self,
        cause: Cause,
        wait: Option<Span>,
        day_ends: Option<Time>,
        jitter: f64,
        sent: Time,
        now: Time,
    ) {
        let same_cause = self.cooldown.is_some_and(|cooldown| cooldown.cause == cause);
        let same_burst = same_cause && sent <= self.failed_at;
        let strikes = if same_cause { self.strikes.saturating_add(u32::from(!same_burst)) } else { 1 };
        let step = strikes.saturating_sub(1) as usize;
        let ladder = LADDER.get(step).copied().unwrap_or(Span::DAY);
        let stated = wait.map(|wait| wait.min(Span::DAY));
        let length = match cause {
            Cause::MinuteLimit => {
                stated.map_or(UNSTATED_WAIT, |wait| wait + wait.times(0.1).min(Span::SECOND).times(jitter))
            }
            Cause::DailyLimit => stated.or(day_ends.map(|end| (end - now).max(Span::MINUTE))).unwrap_or(ladder),
            Cause::NoCredit | Cause::BadKey => stated.unwrap_or(ladder.min(Span::HOUR)),
            // A caller can provoke this one, by asking for a model through an API that it does not serve.
            Cause::ModelGone if now - self.answered_at < MEMORY => return,
            Cause::ModelGone => Span::seconds(10 << step.min(5)),
            Cause::Overloaded | Cause::Unreachable => {
                let back_off = Span::seconds(1 << step.min(5)).min(Span::seconds(30));
                stated.map_or(back_off, |wait| wait.min(Span::MINUTE).max(back_off))
            }
            Cause::TooLarge | Cause::BadRequest => return,
        };
        // The rest of a burst can lengthen the cooldown only by saying so.
        if same_burst && stated.is_none() {
            return;
        }
        if !same_burst {
            (self.failed_at, self.probing_until) = (now, Time::default());
        }
        let until = now + length;
        if self.cooldown.is_none_or(|cooldown| cooldown.until <= until) {
            let since = self.cooldown.filter(|_| same_cause).map_or(now, |cooldown| cooldown.since);
            (self.cooldown, self.strikes) = (Some(Cooldown { cause, since, until }), strikes);
        }
    }

    pub fn bench(&mut self, key: &Arc<str>, now: Time) {
        self.benched_keys.retain(|benched| benched.name != *key && benched.until > now);
        self.benched_keys.push(BenchedKey { name: key.clone(), until: now + KEY_BENCH });
    }

    pub fn lift(&mut self) {
        (self.cooldown, self.strikes, self.probing_until) = (None, 0, Time::default());
    }

    /// The same facts on another clock.
    pub fn shifted(mut self, shift: impl Fn(Time) -> Time) -> Health {
        let cooldown = self.cooldown.iter_mut().flat_map(|cooldown| [&mut cooldown.since, &mut cooldown.until]);
        let keys = self.benched_keys.iter_mut().map(|benched| &mut benched.until);
        let others = [&mut self.failed_at, &mut self.probing_until, &mut self.answered_at];
        cooldown
            .chain(keys)
            .chain(others)
            .filter(|time| **time != Time::default())
            .for_each(|time| *time = shift(*time));
        self
    }
}
