//! What a request is expected to use, and what that comes to under each way of counting.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::kinds::{Counting, InputRule, OutputRule};
use crate::policy::{Price, Target};
use crate::{Api, Meter, Needs, Span, Usage};

/// All that admission needs to know of a request's body and history.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub api: Api,
    /// It only counts tokens, and so takes nothing from a provider's limits.
    pub count_only: bool,
    /// One for each of the profile's tokenizers.
    pub inputs: SmallVec<Input, 2>,
    pub output: Output,
    /// How long such requests have taken.
    pub duration: Option<Span>,
    pub needs: Needs,
    /// The same for all turns of a conversation whose prompt is worth caching.
    pub conversation: Option<u64>,
    /// The tag of the account that holds state which it refers to.
    pub pinned: Option<u32>,
    /// The profile's rollout moves it.
    pub moved: bool,
    /// The targets that have failed it, by their place in the profile.
    pub tried: SmallVec<u32, 2>,
    /// Random; breaks ties.
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Input {
    pub tokens: u64,
    /// The part of `tokens` that is no guess.
    pub certain: u64,
    /// The estimate of a provider that goes by characters.
    pub characters: u64,
    /// The part of `tokens` that is expected to come from the prompt cache.
    pub cached: u64,
}

/// Tokens of one choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Output {
    pub cap: Option<u64>,
    pub choices: u64,
    /// The learned 95th percentile; absent until there is one.
    pub p95: Option<u64>,
    pub mean: u64,
}

/// Held for a request with no cap until its like has been seen.
const UNLEARNED_OUTPUT: u64 = 4096;

impl Output {
    pub(super) fn capped(&self, target: &Target) -> Option<u64> {
        self.cap.into_iter().chain(target.model.max_output).min()
    }

    fn total(&self, target: &Target, guess: u64) -> u64 {
        guess.min(self.capped(target).unwrap_or(u64::MAX)).saturating_mul(self.choices)
    }

    /// What is held for it: the least of its cap and the learned 95th percentile.
    pub fn likely(&self, target: &Target) -> u64 {
        self.total(target, self.p95.or(self.cap).unwrap_or(UNLEARNED_OUTPUT))
    }
}

/// An amount on every meter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amounts {
    pub requests: u64,
    pub tokens: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub nano_usd: u64,
    pub concurrency: u64,
}

impl Amounts {
    pub fn on(&self, meter: Meter) -> u64 {
        match meter {
            Meter::Requests => self.requests,
            Meter::Tokens => self.tokens,
            Meter::InputTokens => self.input_tokens,
            Meter::OutputTokens => self.output_tokens,
            Meter::Usd => self.nano_usd,
            Meter::Concurrency => self.concurrency,
        }
    }

    pub fn plus(&self, other: &Amounts) -> Amounts {
        self.zip(other, u64::saturating_add)
    }

    pub fn minus(&self, other: &Amounts) -> Amounts {
        self.zip(other, u64::saturating_sub)
    }

    pub fn divided_by(&self, parts: u64) -> Amounts {
        self.zip(self, |amount, _| amount / parts.max(1))
    }

    fn zip(&self, other: &Amounts, join: impl Fn(u64, u64) -> u64) -> Amounts {
        Amounts {
            requests: join(self.requests, other.requests),
            tokens: join(self.tokens, other.tokens),
            input_tokens: join(self.input_tokens, other.input_tokens),
            output_tokens: join(self.output_tokens, other.output_tokens),
            nano_usd: join(self.nano_usd, other.nano_usd),
            concurrency: join(self.concurrency, other.concurrency),
        }
    }
}

/// One request on one target, under one way of counting.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// Charged when it is sent.
    pub charge: Amounts,
    /// Held while it is in flight.
    pub hold: Amounts,
    /// The part that is no guess. Only this can make it too large.
    pub certain: Amounts,
    /// What such a request uses on average, for shares and for predicting waits.
    pub expected: Amounts,
    /// Nothing is known of its output: it has no cap, and none like it has been seen.
    pub blind: bool,
}

/// No request is believed to use more tokens than this, so no sum overflows.
const MOST_TOKENS: u64 = 1 << 40;

/// Weighs tokens by one way of counting.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    pub counting: Counting,
    pub price: Option<Price>,
}

impl Scale {
    /// As the target's provider counts.
    pub fn provider(target: &Target) -> Scale {
        Scale { counting: target.model.counting, price: target.price }
    }

    /// As callers' own limits count.
    pub fn plain(target: &Target) -> Scale {
        Scale { counting: Counting::PLAIN, price: target.price }
    }

    fn weigh(&self, requests: u64, usage: &Usage) -> Amounts {
        let counting = &self.counting;
        let scaled = |tokens: u64, factor: f64| (tokens.min(MOST_TOKENS) as f64 * factor).ceil().min(1e15) as u64;
        let exempt = if counting.cache_reads { 0 } else { usage.cache_read };
        let input_tokens = scaled(usage.input.saturating_sub(exempt), counting.multiplier);
        let output_tokens = scaled(usage.output, counting.multiplier * counting.output_multiplier);
        Amounts {
            requests,
            tokens: input_tokens + if counting.output == OutputRule::Never { 0 } else { output_tokens },
            input_tokens,
            output_tokens,
            nano_usd: self.price.map_or(0, |price| price.of(usage).min(1 << 56)),
            concurrency: 0,
        }
    }

    /// The output that the provider takes on arrival, if it takes any.
    fn output_up_front(&self, demand: &Demand, target: &Target) -> Option<u64> {
        let takes_cap = matches!(self.counting.output, OutputRule::Cap | OutputRule::CapKept) && demand.api.generates();
        let cap = demand.output.capped(target).or(self.counting.assumed_cap).filter(|_| takes_cap)?;
        Some(cap.saturating_mul(demand.output.choices))
    }

    pub fn cost(&self, demand: &Demand, target: &Target) -> Cost {
        let input = demand.input(target);
        let (sent, certain_input) = match self.counting.input {
            InputRule::Tokens if self.counting.cache_reads || input.cached == 0 => (input.tokens, input.certain),
            InputRule::Tokens => (input.tokens, 0),
            InputRule::Characters => (input.characters, input.characters.min(input.certain)),
        };
        let up_front = self.output_up_front(demand, target);
        let mean = demand.output.total(target, demand.output.mean);
        let (kept, held) = match (self.counting.output, up_front) {
            (OutputRule::CapKept, Some(cap)) => (cap, 0),
            (_, Some(cap)) => (0, cap),
            // On average a call in flight has generated half of its output. A little more is held.
            (OutputRule::AsGenerated, _) if demand.output.p95.is_some() => (0, mean.saturating_mul(8) / 10),
            _ => (0, demand.output.likely(target)),
        };
        let with_output = |output| Usage { input: sent, cache_read: input.cached, cache_write: 0, output };
        let certain_output = up_front.filter(|_| demand.output.cap.is_some()).unwrap_or(0);
        Cost {
            charge: self.weigh(1, &with_output(kept)),
            hold: Amounts { concurrency: 1, ..self.weigh(0, &Usage { output: held, ..Usage::default() }) },
            certain: Amounts {
                nano_usd: 0,
                ..self.weigh(1, &Usage { input: certain_input, output: certain_output, ..Usage::default() })
            },
            expected: Amounts { concurrency: 1, ..self.weigh(1, &with_output(kept.max(mean))) },
            blind: up_front.is_none() && demand.output.p95.is_none() && demand.output.cap.is_none(),
        }
    }

    /// What a call that used `usage` has cost in the end.
    pub fn settled(&self, demand: &Demand, target: &Target, usage: &Usage) -> Amounts {
        let mut counted = *usage;
        if self.counting.input == InputRule::Characters {
            counted.input = demand.input(target).characters;
        }
        if self.counting.output == OutputRule::CapKept {
            counted.output = self.output_up_front(demand, target).unwrap_or(usage.output);
        }
        Amounts { nano_usd: self.weigh(0, usage).nano_usd, ..self.weigh(1, &counted) }
    }
}

impl Demand {
    pub fn input(&self, target: &Target) -> Input {
        self.inputs.get(target.tokenizer).copied().unwrap_or_default()
    }
}
