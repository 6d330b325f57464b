//! What one worker has learned of the requests that it sees: their output, their duration, and how far the
//! estimates of their input are off.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::admission::{Demand, Input, Output, Request};
use crate::policy::{Caller, Class, Profile, Target};
use crate::{Api, Estimate, Kind, Needs, Span, Usage};

/// Output is believed to be known after this many replies.
const SAMPLES: u32 = 20;
/// When a histogram reaches this many, all its counts are halved, so the past fades.
const HISTORY: u32 = 1000;
/// Buckets to each doubling.
const STEPS: f64 = 8.0;
const BUCKETS: usize = 21 * 8;
const FIRST_MEAN: f64 = 256.0;
/// Providers cache no prompt shorter than this.
const WORTH_CACHING: u64 = 1024;
const MOST_FORECASTS: usize = 16_384;

/// What a request's body says about it.
#[derive(Clone, Debug)]
pub struct Sketch {
    pub api: Api,
    pub count_only: bool,
    /// One for each of the profile's tokenizers.
    pub estimates: SmallVec<Estimate, 2>,
    pub output_cap: Option<u64>,
    pub choices: u64,
    pub needs: Needs,
    pub conversation: Option<u64>,
    pub has_history: bool,
}

/// A mean in which the past fades.
#[derive(Clone, Copy, Debug, Default)]
struct Mean {
    value: f64,
    samples: u32,
}

impl Mean {
    fn add(&mut self, sample: f64, memory: u32) {
        self.samples = self.samples.saturating_add(1);
        self.value += (sample - self.value) / f64::from(self.samples.min(memory));
    }

    fn after(self, samples: u32) -> Option<f64> {
        (self.samples >= samples).then_some(self.value)
    }
}

struct Forecast {
    outputs: [u16; BUCKETS],
    total: u32,
    p95: Option<u64>,
    output: Mean,
    duration: Mean,
    /// The part of cacheable input that was read from the cache: on first turns, and on later ones.
    cache_hits: [Mean; 2],
    /// The input that providers counted beyond what requests showed, where they were known to.
    hidden_input: Mean,
}

impl Forecast {
    fn new() -> Forecast {
        let (output, duration, cache_hits, hidden_input) = Default::default();
        Forecast { outputs: [0; BUCKETS], total: 0, p95: None, output, duration, cache_hits, hidden_input }
    }

    fn add_output(&mut self, tokens: u64) {
        self.output.add(tokens as f64, 200);
        let bucket = ((tokens.max(1) as f64).log2() * STEPS).ceil() as usize;
        if let Some(count) = self.outputs.get_mut(bucket.min(BUCKETS - 1)) {
            *count += 1;
            self.total += 1;
        }
        if self.total >= HISTORY {
            self.outputs.iter_mut().for_each(|count| *count /= 2);
            self.total = self.outputs.iter().map(|count| u32::from(*count)).sum();
        }
        if self.total >= SAMPLES && (self.total < 5 * SAMPLES || self.total.is_multiple_of(8)) {
            self.p95 = self.percentile();
        }
    }

    /// The 95th, as if each bucket's outputs were spread evenly over it.
    fn percentile(&self) -> Option<u64> {
        let mut above = f64::from(self.total) / 20.0;
        let (bucket, count) = self.outputs.iter().enumerate().rfind(|(_, count)| {
            above -= f64::from(**count);
            above <= 0.0
        })?;
        Some(((bucket as f64 - 1.0 - above / f64::from(*count)) / STEPS).exp2().ceil() as u64)
    }
}

/// Reported against estimated input, for a tokenizer that is not public. Both sums fade.
#[derive(Clone, Copy)]
struct Calibration {
    reported: f64,
    estimated: f64,
}

#[derive(Default)]
pub struct Forecasts {
    forecasts: HashMap<u64, Forecast>,
    calibrations: HashMap<(Kind, Arc<str>), Calibration>,
}

fn key(api: Api, profile: &Profile, caller: &Caller, class: &Class) -> u64 {
    foldhash::fast::FixedState::default().hash_one((api, &profile.name, caller.tenant.party.id, class.party.id))
}

impl Forecasts {
    pub fn demand(&self, sketch: &Sketch, profile: &Profile, caller: &Caller, class: &Class, seed: u64) -> Demand {
        let forecast = self.forecasts.get(&key(sketch.api, profile, caller, class));
        let hits = forecast.and_then(|it| it.cache_hits.get(usize::from(sketch.has_history))?.after(3)).unwrap_or(0.0);
        let hidden = forecast.and_then(|it| it.hidden_input.after(1)).unwrap_or(0.0) as u64;
        let input = |(estimate, tokenizer): (&Estimate, &(Kind, Arc<str>))| {
            let is_guess = estimate.certain_tokens < estimate.input_tokens;
            let calibration = is_guess.then(|| self.calibrations.get(tokenizer)).flatten();
            let ratio = calibration.map_or(1.0, |it| (it.reported / it.estimated).clamp(0.5, 2.5));
            let tokens = ((estimate.input_tokens as f64 * ratio).round() as u64).max(estimate.certain_tokens);
            Input {
                tokens: tokens.saturating_add(if estimate.hidden_input { hidden } else { 0 }),
                certain: estimate.certain_tokens,
                characters: estimate.character_tokens,
                cached: ((estimate.cacheable_tokens as f64 * ratio * hits) as u64).min(tokens),
            }
        };
        let is_long = sketch.estimates.iter().any(|estimate| estimate.cacheable_tokens >= WORTH_CACHING);
        let choices = if sketch.api.generates() && !sketch.count_only { sketch.choices.max(1) } else { 0 };
        Demand {
            api: sketch.api,
            count_only: sketch.count_only,
            inputs: match sketch.count_only {
                true => SmallVec::new(),
                false => sketch.estimates.iter().zip(&profile.tokenizers).map(input).collect(),
            },
            output: Output {
                cap: sketch.output_cap,
                choices,
                p95: forecast.and_then(|it| it.p95),
                mean: forecast.and_then(|it| it.output.after(1)).unwrap_or(FIRST_MEAN).ceil() as u64,
            },
            duration: forecast.and_then(|it| it.duration.after(3)).map(|millis| Span(millis as u64)),
            needs: sketch.needs,
            conversation: sketch.conversation.filter(|_| is_long),
            pinned: None,
            moved: false,
            tried: SmallVec::new(),
            seed,
        }
    }

    /// Learns from a call that ran to its end and reported `usage`.
    pub fn learn(&mut self, sketch: &Sketch, request: &Request, target: &Target, usage: &Usage, duration: Span) {
        let Some(estimate) = sketch.estimates.get(target.tokenizer).filter(|_| !sketch.count_only) else { return };
        if self.forecasts.len() >= MOST_FORECASTS {
            *self = Forecasts::default();
        }
        let key = key(sketch.api, &request.profile, &request.caller, &request.class);
        let forecast = self.forecasts.entry(key).or_insert_with(Forecast::new);
        forecast.add_output(usage.output / sketch.choices.max(1));
        forecast.duration.add(duration.0 as f64, 20);
        if let Some(hits) = forecast.cache_hits.get_mut(usize::from(sketch.has_history))
            && estimate.cacheable_tokens > 0
        {
            let cacheable = estimate.cacheable_tokens as f64 / estimate.input_tokens.max(1) as f64 * usage.input as f64;
            hits.add((usage.cache_read as f64 / cacheable.max(1.0)).min(1.0), 20);
        }
        if estimate.hidden_input {
            forecast.hidden_input.add(usage.input.saturating_sub(estimate.input_tokens) as f64, 20);
        } else if let Some(tokenizer) = request.profile.tokenizers.get(target.tokenizer)
            && estimate.certain_tokens < estimate.input_tokens
        {
            // It starts as if 500 tokens had been estimated exactly.
            let start = Calibration { reported: 500.0, estimated: 500.0 };
            let calibration = self.calibrations.entry(tokenizer.clone()).or_insert(start);
            calibration.reported = calibration.reported * 0.95 + usage.input as f64;
            calibration.estimated = calibration.estimated * 0.95 + estimate.input_tokens as f64;
        }
    }
}
