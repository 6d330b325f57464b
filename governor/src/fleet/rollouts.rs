//! How far each rollout has come, and when it stops by itself.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Authority, RolloutState, RolloutStatus, Steer};
use crate::policy::Rollout;
use crate::usage::{RolloutSample, Tally};
use crate::{Policy, Span, Time};

/// Fewer moved requests than this in a minute prove nothing.
const EVIDENCE: u64 = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Progress {
    state: RolloutState,
    /// The part that had been reached at `at`.
    part: f64,
    pub at: Time,
    reason: Option<String>,
    changed_at: Time,
    #[serde(skip)]
    samples: VecDeque<(Time, RolloutSample)>,
}

#[derive(Default)]
pub(super) struct Rollouts {
    pub progress: BTreeMap<Arc<str>, Progress>,
    pub unstored: BTreeSet<Arc<str>>,
}

impl Progress {
    fn enter(&mut self, state: RolloutState, reason: Option<String>, now: Time) {
        (self.state, self.reason, self.changed_at) = (state, reason, now);
        self.samples.clear();
    }

    fn alarm(&self, rollout: &Rollout, waiting: u64) -> Option<String> {
        let mut sum = RolloutSample::default();
        self.samples.iter().for_each(|(_, sample)| sum.add(sample));
        let rates = [
            (sum.rate_limited, rollout.max_rate_limited, "got a 429"),
            (sum.fell_back, rollout.max_fallback, "were not served by the new target"),
            (sum.slow, 0.05, "were slower than p95_latency"),
        ];
        let passed =
            rates.iter().find(|(count, most, _)| sum.moved >= EVIDENCE && *count as f64 > most * sum.moved as f64);
        let too_deep = rollout.max_queue_depth.filter(|most| waiting > *most);
        (passed.map(|(count, _, what)| format!("{count} of the last {} moved requests {what}", sum.moved)))
            .or_else(|| too_deep.map(|most| format!("{waiting} requests were waiting, more than {most}")))
    }
}

impl Rollouts {
    /// The progress of a rollout as of `now`. One that was never seen starts here.
    fn advance(&mut self, rollout: &Rollout, now: Time) -> &mut Progress {
        let progress = self.progress.entry(rollout.id.clone()).or_insert_with(|| {
            let samples = VecDeque::new();
            Progress { state: RolloutState::Running, part: 0.0, at: now, reason: None, changed_at: now, samples }
        });
        if progress.state == RolloutState::Complete && progress.part < rollout.goal {
            progress.enter(RolloutState::Running, None, now);
        }
        if progress.state == RolloutState::Running {
            progress.part += (now - progress.at).per(rollout.over) * rollout.goal;
            if progress.part >= rollout.goal {
                progress.enter(RolloutState::Complete, None, now);
            }
            self.unstored.insert(rollout.id.clone());
        }
        (progress.part, progress.at) = (progress.part.min(rollout.goal), now);
        progress
    }

    pub fn parts(&mut self, policy: &Policy, now: Time) -> Vec<(Arc<str>, f64)> {
        policy.rollouts().map(|(_, rollout)| (rollout.id.clone(), self.advance(rollout, now).part)).collect()
    }

    pub fn status(&mut self, policy: &Policy, now: Time) -> Vec<RolloutStatus> {
        let status = |(profile, rollout): (&Arc<str>, &Rollout)| {
            let Progress { state, part, reason, changed_at, .. } = self.advance(rollout, now).clone();
            let (profile, to) = (profile.clone(), rollout.to.clone());
            RolloutStatus { profile, to, state, part, goal: rollout.goal, reason, changed_at }
        };
        policy.rollouts().map(status).collect()
    }
}

impl Authority {
    /// Says whether the profile has a rollout.
    pub fn steer_rollout(&mut self, profile: &str, steer: Steer, now: Time) -> bool {
        let Some(profile) = self.policy().and_then(|policy| policy.profiles.get(profile)) else { return false };
        let Some(rollout) = &profile.rollout else { return false };
        let progress = self.rollouts.advance(rollout, now);
        match steer {
            Steer::Pause => progress.enter(RolloutState::Paused, Some("an operator paused it".into()), now),
            Steer::Resume => progress.enter(RolloutState::Running, None, now),
            Steer::Rollback => {
                progress.enter(RolloutState::RolledBack, None, now);
                progress.part = 0.0;
            }
        }
        self.rollouts.unstored.insert(rollout.id.clone());
        true
    }

    /// Pauses the rollouts that have passed a threshold.
    pub fn observe_rollouts(&mut self, tally: &Tally, now: Time) {
        let Some(policy) = self.policy() else { return };
        for (profile, rollout) in policy.rollouts() {
            let progress = self.rollouts.advance(rollout, now);
            if progress.state != RolloutState::Running {
                continue;
            }
            progress.samples.retain(|(at, _)| now - *at < Span::MINUTE);
            progress.samples.extend(tally.rollouts.get(&rollout.id).map(|sample| (now, sample.clone())));
            let waiting = self.tickets.queue.requests().filter(|request| request.profile.name == *profile);
            if let Some(reason) = progress.alarm(rollout, rollout.max_queue_depth.map_or(0, |_| waiting.count() as u64))
            {
                progress.enter(RolloutState::Paused, Some(reason), now);
            }
        }
    }
}
