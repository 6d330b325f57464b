//! What a record makes of a provider's answer.

use super::gauge::HEADER_LIFE;
use super::{Allowance, Context, Gauge, Record};
use crate::fleet::{News, Outcome};
use crate::pattern::stable_hash;
use crate::policy::{GaugeId, Period, Scope};
use crate::{Cause, LimitReport, Meter, Span, Time};

/// Providers may name any window. Beyond this many gauges, further ones are not tracked.
const MAX_GAUGES: usize = 16;

impl Record {
    pub fn hear(&mut self, scope: &Scope, news: &News, cx: &Context<'_>) {
        // Under a lease the counts here are only this proxy's, so learning is left to the sidecar.
        let learns = cx.allowance == Allowance::Whole;
        if learns {
            news.limits.iter().for_each(|report| self.learn(scope, report, news.sent, cx.now));
        }
        match &news.outcome {
            Outcome::Answered(latency) => self.health.answered(news.sent, *latency, cx.now),
            Outcome::Throttled => self.cooled_at = cx.now,
            Outcome::KeyRefused(key) => {
                self.health.bench(key, cx.now);
                self.cooled_at = cx.now;
            }
            Outcome::Failed { cause, wait } => {
                if learns && *cause == Cause::MinuteLimit && news.limits.is_empty() && news.sent > self.health.failed_at
                {
                    self.learn_from_refusal(scope, cx.now);
                }
                let jitter = ((stable_hash(&scope.key) ^ cx.now.0) % 100) as f64 / 100.0;
                self.health.failed(
                    *cause,
                    *wait,
                    scope.calendar.end_of(Period::Day, cx.now),
                    jitter,
                    news.sent,
                    cx.now,
                );
                self.cooled_at = cx.now;
            }
        }
    }

    fn learn(&mut self, scope: &Scope, report: &LimitReport, sent: Time, now: Time) {
        let id = GaugeId { meter: report.meter, period: Period::of(report.window) };
        let is_known = self.gauges.iter().any(|gauge| gauge.id == id);
        let limit = report.limit.filter(|limit| *limit > 0);
        let can_start = limit.is_some() && self.gauges.len() < MAX_GAUGES && report.window >= Span::SECOND;
        if matches!(id.meter, Meter::Concurrency | Meter::Usd) || !(is_known || can_start) {
            return;
        }
        let Some(gauge) = self.gauge_mut(id) else { return };
        let limit_or_ours = limit.or(gauge.size(scope, now));
        let theirs = limit_or_ours.zip(report.remaining).map(|(limit, remaining)| limit.saturating_sub(remaining));
        if !is_known {
            // Until now nothing was counted here, so the provider's count is all there is to go by.
            gauge.charge(scope, theirs.unwrap_or(0), now);
        }
        let ours = gauge.charges.used(sent).saturating_add(gauge.held());
        let learned = gauge.learned.get_or_insert_default();
        if let Some(limit) = limit {
            learned.state(limit, now);
        }
        if let (Some(limit), Some(theirs), true) = (limit_or_ours, theirs, now - sent <= HEADER_LIFE) {
            learned.compare(limit, theirs, ours, report.window, now);
        }
    }

    /// A 429 that names no limit is laid to the fullest one.
    fn learn_from_refusal(&mut self, scope: &Scope, now: Time) {
        // Providers also answer 429 when they are short of capacity, which says nothing of a limit far from full.
        let believed_from = if self.health.strikes >= 2 { 0.05 } else { 0.25 };
        let fill = |gauge: &Gauge| {
            let limit = gauge.limit(scope, now).filter(|_| gauge.id.period.length() <= Span::MINUTE);
            limit.map_or(0.0, |limit| gauge.charges.used(now) as f64 / limit.max(1) as f64)
        };
        // A handful of calls is too few to tell a limit from chance.
        let has_evidence = |gauge: &Gauge| gauge.id.meter != Meter::Requests || gauge.charges.used(now) >= 10;
        let fullest = self.gauges.iter_mut().max_by(|a, b| fill(a).total_cmp(&fill(b)));
        if let Some(gauge) = fullest.filter(|gauge| fill(gauge) >= believed_from && has_evidence(gauge)) {
            let used = gauge.charges.used(now).saturating_add(gauge.held());
            gauge.learned.get_or_insert_default().refused_at(used, now);
        }
    }
}
