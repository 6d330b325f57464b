//! Seeded traffic: Poisson arrivals, exponential prompt sizes, log-normal output under a cap.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workload {
    /// Mean calls a second: 10.
    pub rate: f64,
    /// 1,500.
    pub mean_prompt_tokens: f64,
    /// 150.
    pub median_output_tokens: f64,
    /// The standard deviation of the output's logarithm: 0.8. With 0 every reply has the median length.
    pub output_sigma: f64,
    /// 1,024.
    pub max_tokens: u64,
    /// 0.5.
    pub streamed_share: f64,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            rate: 10.0,
            mean_prompt_tokens: 1_500.0,
            median_output_tokens: 150.0,
            output_sigma: 0.8,
            max_tokens: 1_024,
            streamed_share: 0.5,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub at_ms: u64,
    pub prompt_tokens: u64,
    /// What the provider will generate, which a gateway cannot know beforehand.
    pub output_tokens: u64,
    pub max_tokens: u64,
    pub streamed: bool,
}

impl Workload {
    /// Sets the rate so that about this many tokens are offered a minute. It ignores what `max_tokens` cuts off.
    pub fn offering_tpm(self, tokens: f64) -> Self {
        let mean_output = self.median_output_tokens * (self.output_sigma.powi(2) / 2.0).exp();
        Self { rate: tokens / 60.0 / (self.mean_prompt_tokens + mean_output), ..self }
    }

    /// Endless arrivals from time 0, in order. The same seed gives the same ones.
    pub fn arrivals(self, seed: u64) -> impl Iterator<Item = Arrival> + Clone + Send {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut at_ms = 0.0;
        std::iter::repeat_with(move || {
            at_ms += exponential(&mut rng) * 1_000.0 / self.rate;
            // Box and Muller's transform.
            let normal = (2.0 * exponential(&mut rng)).sqrt() * (TAU * rng.f64()).cos();
            let output = self.median_output_tokens * (self.output_sigma * normal).exp();
            Arrival {
                at_ms: at_ms as u64,
                prompt_tokens: (exponential(&mut rng) * self.mean_prompt_tokens) as u64 + 1,
                output_tokens: (output.round() as u64).max(1).min(self.max_tokens),
                max_tokens: self.max_tokens,
                streamed: rng.f64() < self.streamed_share,
            }
        })
    }
}

fn exponential(rng: &mut fastrand::Rng) -> f64 {
    -(1.0 - rng.f64()).ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrivals_have_the_stated_distributions() {
        let workload = Workload::default().offering_tpm(600_000.0);
        let mut arrivals: Vec<_> = workload.arrivals(3).take_while(|call| call.at_ms < 100 * 60_000).collect();
        assert!(workload.arrivals(3).take(100).eq(arrivals[..100].iter().copied()));
        let tokens: u64 = arrivals.iter().map(|call| call.prompt_tokens + call.output_tokens).sum();
        assert!(tokens.abs_diff(60_000_000) < 1_200_000, "{tokens}");
        arrivals.sort_by_key(|call| call.output_tokens);
        assert!(arrivals[arrivals.len() / 2].output_tokens.abs_diff(150) <= 3);
        assert_eq!(arrivals.last().unwrap().output_tokens, 1_024);
    }
}
