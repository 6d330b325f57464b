//! The sidecar's clock. It is monotonic, and set from the store's when the sidecar becomes active, so that stored
//! times mean the same to whichever machine takes over.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use sluice_governor::{Span, Time};

pub struct Clock {
    started: Instant,
    started_at: AtomicU64,
}

impl Clock {
    pub fn new() -> Clock {
        Clock { started: Instant::now(), started_at: system_time().0.into() }
    }

    /// Unlike [`Clock::now`], this never jumps.
    pub fn uptime(&self) -> Span {
        Span(self.started.elapsed().as_millis() as u64)
    }

    pub fn now(&self) -> Time {
        Time(self.started_at.load(Relaxed)) + self.uptime()
    }

    pub fn set(&self, now: Time) {
        self.started_at.store((now - self.uptime()).0, Relaxed);
    }
}

pub fn system_time() -> Time {
    Time(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
}
