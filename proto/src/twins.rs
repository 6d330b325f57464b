//! Which type of the governor travels as which message.

use std::sync::Arc;

use sluice_governor::admission::{Amounts, Demand, Input, Output};
use sluice_governor::fleet::{
    Correction, Debit, Extent, GaugeLease, GaugeReport, News, Outcome, PolicyRef, Reply, Report, ScopeLease,
    ScopeReport, Synced, Ticket, Verdict, Withdrawal,
};
use sluice_governor::ledger::{BenchedKey, Cooldown, Health, Slot};
use sluice_governor::policy::{GaugeId, Period};
use sluice_governor::usage::{Labels, Note, RolloutSample, Tally, Totals, UsageBatch};
use sluice_governor::{Api, Cause, Decision, Grant, LimitReport, Limiter, Meter, Needs, Refusal, Remaining, Standing};

use crate::field::Field;
use crate::{Malformed, Twin, v1};

structs! {
    PolicyRef { digest, json }
    GaugeId { meter, period }

    Report { proxy, sequence, now, policy, extent, revision, scopes, redeemed, debits, corrections, news }
    ScopeReport { key, born, gauges }
    GaugeReport { id, spent, held, ceiling, recent, refunds }
    Slot { expires, amount }
    Debit { key, priority, owners, amounts }
    Correction { key, tenant, team, owners, guessed, used }
    Amounts { requests, tokens, input_tokens, output_tokens, nano_usd, concurrency }
    News { key, sent, outcome, limits }
    LimitReport { meter, window, limit, remaining }
    Synced { now, rank, proxies, next_report_in, leases, polls, overrides, rollouts }
    ScopeLease { key, born, health, debtors, gauges }
    GaugeLease { id, limit, spent, ceiling, horizon, outlook }
    Health { cooldown, strikes, failed_at, probing_until, benched_keys, latency, answered_at }
    Cooldown { cause, since, until }
    BenchedKey { name, until }

    Ticket { proxy, id, policy, caller, user, class, profile, demand, waited, patience }
    Withdrawal { proxy, ticket }
    Demand { api, count_only, inputs, output, duration, needs, conversation, pinned, moved, tried, seed }
    Input { tokens, certain, characters, cached }
    Output { cap, choices, p95, mean }
    Needs { tools, structured_output, vision, audio }
    Grant { target, standing, queued, probe, shadow, requests_left, tokens_left }
    Remaining { limit, remaining, reset }
    Refusal { decision, limiter, scope, target, retry_after, fallback_allowed }

    UsageBatch { source, sequence, tally }
    Tally { rows, notes, rollouts }
    Labels {
        tenant, team, key_id, class, profile, provider, account, model, decision, standing, shadow, limiter, scope, cause
    }
    Totals {
        requests, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, exempt_tokens, nano_usd,
        judged_input_tokens, input_error_tokens, estimated_input_tokens, estimated_output_tokens, wait_ms,
        retry_afters, retry_after_ms
    }
    Note {
        trace_id, labels, message, retry_after, waited, estimated_input_tokens, estimated_output_tokens,
        fallback_allowed
    }
    RolloutSample { moved, rate_limited, fell_back, slow }
}

enums! {
    Api { Chat, Responses, Completions, Embeddings, Messages, GenerateContent, EmbedContent }
    Cause { MinuteLimit, DailyLimit, NoCredit, BadKey, ModelGone, Overloaded, Unreachable, TooLarge, BadRequest }
    Decision {
        Admitted, Queued, Borrowed, Fallback, RejectedLocally, QueueTimeout, Paused, TooLarge,
        AdmittedThenProviderRejected, FailedOver
    }
    Extent { Hello, Everything, Changes }
    Meter { Requests, Tokens, InputTokens, OutputTokens, Usd, Concurrency }
    Standing { Unshared, Guaranteed, Reclaimed, Borrowed }
}

oneofs! {
    Period in period {
        empty: InFlight, Day, Month;
        value: Sliding;
    }
    Outcome in outcome {
        empty: Throttled;
        value: Answered, KeyRefused;
        fields: Failed { cause, wait };
    }
    Reply in reply {
        empty: UnknownPolicy, Rejoin, NotReady;
        value: Synced;
    }
    Verdict in verdict {
        empty: UnknownPolicy, NotReady;
        value: Refused;
        fields: Granted { id, grant };
    }
    Limiter in limiter {
        empty: QueueFull, Paused, Context, Sidecar, Api, Region, Capability, Price, StoredState, Tried;
        value: Limit, Reserved, Ramp, Cooldown;
    }
}

pairs! {
    Owner { party: u32, share: f64 }
    Overrides { revision: u64, json: Arc<str> }
    RolloutPart { id: Arc<str>, part: f64 }
    UsageRow { labels: Labels, totals: Totals }
    RolloutRow { id: Arc<str>, sample: RolloutSample }
}
