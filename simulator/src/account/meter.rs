//! One quantity over one window. All three meterings are kept side by side, so rules can change in mid-run.

use std::collections::VecDeque;

use super::Metering;

#[derive(Clone, Debug, Default)]
pub(super) struct Meter {
    pub limit: Option<u64>,
    metering: Metering,
    window_ms: u64,
    now_ms: u64,
    /// The charges of the last window as (time, amount), oldest first, one entry a millisecond.
    log: VecDeque<(u64, u64)>,
    log_sum: u64,
    /// What the bucket lacks, times the window, so that the refill of `limit` each millisecond is exact.
    bucket_debt: u128,
    pub this_fixed_window: u64,
    pub last_fixed_window: u64,
    /// The highest sum of any sliding window.
    pub peak: u64,
}

impl Meter {
    pub fn configure(&mut self, limit: Option<u64>, metering: Metering, window_ms: u64) {
        let window_ms = window_ms.max(1);
        if self.limit.is_none() || window_ms != self.window_ms {
            // The bucket had no refill rate to go by.
            self.bucket_debt = u128::from(self.log_sum) * u128::from(window_ms);
        }
        (self.limit, self.metering, self.window_ms) = (limit, metering, window_ms);
    }

    /// Moves the clock forwards; an earlier time changes nothing.
    pub fn advance(&mut self, now_ms: u64) {
        if now_ms <= self.now_ms {
            return;
        }
        while let Some((_, amount)) = self.log.pop_front_if(|(at, _)| now_ms - *at >= self.window_ms) {
            self.log_sum -= amount;
        }
        let refill = u128::from(now_ms - self.now_ms) * u128::from(self.limit.unwrap_or(0));
        self.bucket_debt = self.bucket_debt.saturating_sub(refill);
        match now_ms / self.window_ms - self.now_ms / self.window_ms {
            0 => {}
            1 => (self.last_fixed_window, self.this_fixed_window) = (self.this_fixed_window, 0),
            _ => (self.last_fixed_window, self.this_fixed_window) = (0, 0),
        }
        self.now_ms = now_ms;
    }

    pub fn charge(&mut self, amount: u64) {
        if amount == 0 {
            return;
        }
        match self.log.back_mut() {
            Some((at, sum)) if *at == self.now_ms => *sum += amount,
            _ => self.log.push_back((self.now_ms, amount)),
        }
        self.log_sum += amount;
        self.bucket_debt += self.scaled(amount);
        self.this_fixed_window += amount;
        self.peak = self.peak.max(self.log_sum);
    }

    /// Takes back part of a charge. A window that has already forgotten the charge gains nothing.
    pub fn refund(&mut self, charged_at_ms: u64, amount: u64) {
        if let Ok(index) = self.log.binary_search_by_key(&charged_at_ms, |&(at, _)| at) {
            let amount = amount.min(self.log[index].1);
            self.log[index].1 -= amount;
            self.log_sum -= amount;
        }
        self.bucket_debt = self.bucket_debt.saturating_sub(self.scaled(amount));
        match (self.now_ms / self.window_ms).saturating_sub(charged_at_ms / self.window_ms) {
            0 => self.this_fixed_window = self.this_fixed_window.saturating_sub(amount),
            1 => self.last_fixed_window = self.last_fixed_window.saturating_sub(amount),
            _ => {}
        }
    }

    pub fn used(&self) -> u64 {
        match self.metering {
            Metering::Sliding => self.log_sum,
            Metering::Bucket => self.bucket_debt.div_ceil(self.window_ms.into()) as u64,
            Metering::Fixed => self.this_fixed_window,
        }
    }

    /// The time until use has fallen to `level`, if nothing more is charged.
    pub fn ms_until(&self, level: u64) -> u64 {
        if self.used() <= level {
            return 0;
        }
        match self.metering {
            Metering::Sliding => {
                let last_to_expire = if level == 0 {
                    self.log.iter().rfind(|(_, amount)| *amount > 0)
                } else {
                    let mut left = self.log_sum;
                    self.log.iter().find(|(_, amount)| {
                        left -= amount;
                        left <= level
                    })
                };
                last_to_expire.map_or(0, |(at, _)| self.window_ms.saturating_sub(self.now_ms - at))
            }
            Metering::Bucket => {
                (self.bucket_debt - self.scaled(level)).div_ceil(self.limit.unwrap_or(0).max(1).into()) as u64
            }
            Metering::Fixed => self.ms_until_next_fixed_window(),
        }
    }

    pub fn ms_until_next_fixed_window(&self) -> u64 {
        self.window_ms - self.now_ms % self.window_ms
    }

    fn scaled(&self, amount: u64) -> u128 {
        u128::from(amount) * u128::from(self.window_ms)
    }
}
