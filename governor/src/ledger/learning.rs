//! What a provider's headers and errors teach about one limit. It can only lower what the policy says.
//!
//! `limit = min(configured, stated − 1.25 × outside, cap)`, where
//! - `stated` is the limit that the provider named within the last hour;
//! - `outside` is the peak of the use that it reported and Sluice cannot explain, fading over two windows;
//! - `cap` is 98.5% of what was used and held when it answered 429, growing by 0.5% a minute and forgotten after 15.

use serde::{Deserialize, Serialize};

use crate::{Span, Time};

const STATED_LIFE: Span = Span::HOUR;
const CAP_LIFE: Span = Span::minutes(15);
/// Providers round what remains, and count a little differently.
const NOISE: f64 = 0.02;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Learned {
    stated: Option<(u64, Time)>,
    outside: Option<(u64, Time)>,
    cap: Option<(u64, Time)>,
}

impl Learned {
    pub fn stated(&self, now: Time) -> Option<u64> {
        self.stated.filter(|(_, at)| now - *at < STATED_LIFE).map(|(limit, _)| limit)
    }

    fn outside(&self, window: Span, now: Time) -> u64 {
        self.outside.map_or(0, |(peak, at)| (peak as f64 * (-(now - at).per(window) / 2.0).exp()) as u64)
    }

    fn cap(&self, window: Span, now: Time) -> Option<u64> {
        let (cap, at) = self.cap.filter(|(_, at)| now - *at < CAP_LIFE)?;
        Some((cap as f64 * (1.0 + 0.005 * (now - at).per(window.min(Span::MINUTE)))) as u64)
    }

    pub fn limit(&self, configured: Option<u64>, window: Span, now: Time) -> Option<u64> {
        // Within a minute an outsider's bursts must be expected; over a day its use so far is simply known.
        let caution = if window <= Span::MINUTE { 1.25 } else { 1.0 };
        let outside = (self.outside(window, now) as f64 * caution) as u64;
        let left = self.stated(now).or(configured).map(|limit| limit.saturating_sub(outside).max(1));
        [configured, left, self.cap(window, now)].into_iter().flatten().min()
    }

    pub fn state(&mut self, limit: u64, now: Time) {
        self.stated = Some((limit, now));
    }

    /// The provider counted `theirs` of `limit` where Sluice counts `ours`.
    pub fn compare(&mut self, limit: u64, theirs: u64, ours: u64, window: Span, now: Time) {
        let unexplained = Some(theirs.saturating_sub(ours)).filter(|gap| *gap as f64 > limit as f64 * NOISE);
        if window > Span::MINUTE || unexplained > Some(self.outside(window, now)) {
            self.outside = unexplained.map(|amount| (amount, now));
        }
    }

    pub fn refused_at(&mut self, used: u64, now: Time) {
        self.cap = Some((((used as f64 * 0.985).round() as u64).max(1), now));
    }
}
