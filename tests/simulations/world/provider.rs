//! A call's way to the provider and back.

use std::ops::RangeInclusive;

use sluice_governor::proxy::{Ending, Flight};
use sluice_governor::{Cause, Failure, LimitReport, Meter, Span, Usage};
use sluice_simulator::account::{self, Limit, Outcome, Refusal, Ticket};
use sluice_simulator::workload::Arrival;

use super::World;
use super::proxy::Place;
use crate::log::Call;
use crate::scenario::SECOND;

const LATENCY: RangeInclusive<u64> = 5..=50;
const FIRST_BYTE: u64 = 200;
const PER_TOKEN: u64 = 15;

/// A call that an account has taken.
struct Generation {
    account: usize,
    ticket: Ticket,
    output: u64,
    produced: u64,
    time_left: u64,
}

impl World {
    pub fn call_provider(&mut self, place: Place, id: u64, flight: Flight) {
        self.log.offers[id as usize].waited = flight.waited().0;
        self.send(LATENCY, move |world| {
            let key = &flight.target().unwrap().model.account.scope.key;
            let account = world.policy.accounts.iter().position(|it| it.scope.key == *key).unwrap();
            let offer = &world.log.offers[id as usize];
            let outcome = world.admit(account, offer.arrival, offer.conversation);
            world.log.calls.push(Call { at: world.elapsed(), refused: outcome.is_err() });
            let limits = world.limit_headers(account);
            match outcome {
                Ok(generation) => world.reply(place, id, flight, generation, limits),
                Err(refusal) => {
                    let ending = Ending { failure: Some(failure(refusal)), limits, ..Ending::default() };
                    world.send(LATENCY, move |world| world.fail_over(place, id, flight, ending));
                }
            }
        });
    }

    pub fn serve_outsider(&mut self, arrival: Arrival) {
        if let Ok(generation) = self.admit(0, arrival, None) {
            self.generate(generation);
        }
    }

    fn admit(&mut self, account: usize, arrival: Arrival, conversation: Option<u64>) -> Result<Generation, Refusal> {
        let (input_tokens, max_output, output) = (arrival.prompt_tokens, arrival.max_tokens, arrival.output_tokens);
        let call = account::Call { input_tokens, max_output, conversation, cached_tokens: None };
        let ticket = self.accounts[account].admit(self.now.0, call)?;
        let time_left = self.scenario.generation.clone().map_or(FIRST_BYTE + output * PER_TOKEN, |it| self.rng.u64(it));
        Ok(Generation { account, ticket, output, produced: 0, time_left })
    }

    fn limit_headers(&mut self, account: usize) -> Vec<LimitReport> {
        let gauge = self.accounts[account].gauge(self.now.0, Limit::Tpm).filter(|_| self.scenario.limit_headers);
        let (meter, window) = (Meter::Tokens, Span::MINUTE);
        Vec::from_iter(gauge.map(|it| LimitReport {
            meter,
            window,
            limit: Some(it.limit),
            remaining: Some(it.remaining),
        }))
    }

    fn reply(&mut self, place: Place, id: u64, mut flight: Flight, generation: Generation, limits: Vec<LimitReport>) {
        let (elapsed, ticket, length) = (self.elapsed(), &generation.ticket, generation.time_left);
        let offer = &mut self.log.offers[id as usize];
        (offer.served_at, offer.cached_tokens) = (Some(elapsed), ticket.cached_tokens);
        let (input, cache_read, output) = (ticket.input_tokens, ticket.cached_tokens, generation.output);
        let ending = Ending { usage: Usage { input, cache_read, cache_write: 0, output }, ..Ending::default() };
        let streamed = offer.arrival.streamed;
        let headers_after = if streamed { FIRST_BYTE } else { length };
        self.generate(generation);
        self.send(headers_after + LATENCY.start()..=headers_after + LATENCY.end(), move |world| {
            world.on(place, |filter, now| filter.worker.answered(&mut flight, limits, !streamed, now));
            world.after(length - headers_after, move |world| world.complete(place, id, flight, ending));
        });
    }

    /// Produces output evenly, a second's worth at a time.
    fn generate(&mut self, mut call: Generation) {
        let step = call.time_left.min(SECOND);
        self.after(step, move |world| {
            let (account, now) = (&mut world.accounts[call.account], world.now.0);
            if step == call.time_left {
                return account.finish(now, call.ticket, call.output, Outcome::Completed);
            }
            let tokens = (call.output - call.produced) * step / call.time_left;
            account.generate(now, &mut call.ticket, tokens);
            world.generate(Generation { produced: call.produced + tokens, time_left: call.time_left - step, ..call });
        });
    }
}

fn failure(refusal: Refusal) -> Failure {
    let cause = if matches!(refusal.limit, Limit::Rpd | Limit::Tpd) { Cause::DailyLimit } else { Cause::MinuteLimit };
    Failure { wait: refusal.retry_after_ms.map(Span), ..cause.into() }
}
