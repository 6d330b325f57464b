//! The way of a request: authenticate, read, admit, and play the reply at the pace asked for.

use std::future::pending;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::request::Parts;
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::config::{Simulate, Verbatim};
use super::request::{Api, Request, Vendor, api_key, route};
use super::state::{Flight, Live, Shared, lock, now_ms};
use super::wire::{Error, Event, Reply};
use super::{DropConnection, responses};
use crate::account::{Call, Outcome};
use crate::words;

const MAX_OUTPUT_TOKENS: u64 = 1_000_000;
/// Lets what was written reach the client before its connection is dropped.
const FLUSH_MS: u64 = 20;

pub async fn answer(State(shared): State<Arc<Shared>>, head: Parts, body: Bytes) -> Response {
    let key = api_key(&head);
    let account = shared.by_key(key);
    shared.journal.record(account.as_ref().map(|(name, _)| name.clone()), head.clone(), body.clone());
    let Some((api, vendor)) = route(&head) else { return Vendor::OpenAi.error(&Error::UnknownPath) };
    let Some((name, live)) = account else { return vendor.error(&Error::UnknownKey(key.to_owned())) };
    answer_as(&name, live, api, vendor, &head, body).await.unwrap_or_else(|error| vendor.error(&error))
}

async fn answer_as(
    account: &str,
    live: Arc<Mutex<Live>>,
    api: Api,
    vendor: Vendor,
    head: &Parts,
    body: Bytes,
) -> Result<Response, Error> {
    let body: Value = serde_json::from_slice(&body).map_err(Error::invalid)?;
    let simulate =
        lock(&live).steer(body.get("simulate")).map_err(|error| Error::invalid(format!("simulate: {error}")))?;
    if simulate.reset {
        pause(simulate.first_byte_ms).await;
        return Ok(Extension(DropConnection).into_response());
    }
    if let Some(reply) = simulate.reply {
        pause(simulate.first_byte_ms).await;
        return verbatim(reply, simulate.event_gap_ms).map_err(|error| Error::invalid(format!("simulate: {error}")));
    }
    let request = Request::read(api, vendor, head, body).map_err(Error::invalid)?;
    responses::check_state(&request.body, account)?;
    let mut reply = compose(&request, account, &simulate);
    if request.only_counts() {
        return Ok(Json(reply.json()).into_response());
    }

    let call = Call {
        input_tokens: reply.input_tokens,
        max_output: request.max_output.unwrap_or(0),
        conversation: request.generates().then_some(request.conversation),
        cached_tokens: simulate.cached_tokens,
    };
    let (admission, headers) = {
        let (live, now_ms) = (&mut *lock(&live), now_ms());
        let admission = live.account.admit(now_ms, call);
        let headers = live.config.limit_headers.then(|| vendor.limit_headers(&mut live.account, now_ms));
        (admission, AppendHeaders(headers.unwrap_or_default()))
    };
    let response = match admission {
        Ok(ticket) => {
            reply.cached_tokens = ticket.cached_tokens;
            play(reply, Flight::new(live, ticket), simulate).await
        }
        Err(refusal) => vendor.error(&Error::Refused(refusal)),
    };
    Ok((headers, response).into_response())
}

fn compose<'a>(request: &'a Request, account: &'a str, simulate: &Simulate) -> Reply<'a> {
    static SERIAL: AtomicU64 = AtomicU64::new(1);
    let wanted = if request.generates() { simulate.output_tokens } else { 0 };
    let output_tokens = wanted.min(request.max_output.unwrap_or(u64::MAX)).min(MAX_OUTPUT_TOKENS);
    let step = simulate.tokens_per_event.max(1);
    let mut rng = fastrand::Rng::with_seed(0);
    let sizes = (0..output_tokens).step_by(step as usize).map(|sent| step.min(output_tokens - sent));
    Reply {
        request,
        account,
        serial: SERIAL.fetch_add(1, Ordering::Relaxed),
        input_tokens: simulate.input_tokens.map_or(request.input_tokens, u64::from),
        cached_tokens: 0,
        output_tokens,
        pieces: sizes.map(|tokens| (words::text(&mut rng, tokens), tokens)).collect(),
        cut_short: output_tokens < wanted,
        omit_usage: simulate.omit_usage,
    }
}

async fn play(reply: Reply<'_>, mut flight: Flight, simulate: Simulate) -> Response {
    if simulate.hang {
        pending::<()>().await;
    }
    pause(simulate.first_byte_ms).await;
    if reply.request.streamed {
        let content_type = if reply.request.json_array { "application/json" } else { "text/event-stream" };
        return ([("content-type", content_type)], stream_body(&reply, flight, simulate)).into_response();
    }
    for (_, tokens) in &reply.pieces {
        pause(simulate.event_gap_ms).await;
        flight.generate(*tokens);
    }
    flight.finish(Outcome::Completed);
    Json(reply.json()).into_response()
}

enum Step {
    Send(Event),
    /// The call is settled before its last event leaves, so a client that has read it finds it in the totals.
    SendLast(Event, Outcome),
    Hang,
    Reset,
}

fn stream_body(reply: &Reply, flight: Flight, simulate: Simulate) -> Body {
    let mut events = reply.events();
    let before_last = |count: usize| count.min(events.len() - 1);
    let (count, ending) = if let Some(count) = simulate.error_after_events.map(before_last) {
        (count, Some(Step::SendLast(reply.error_event(simulate.error, count), Outcome::Aborted)))
    } else if let Some(count) = simulate.reset_after_events {
        (count, Some(Step::Reset))
    } else {
        simulate.hang_after_events.map_or((usize::MAX, None), |count| (count, Some(Step::Hang)))
    };
    let last = events.pop().map(|event| Step::SendLast(event, Outcome::Completed));
    let steps = events.into_iter().take(count).map(Step::Send).chain(ending.or(last));
    let gap_ms = simulate.event_gap_ms;
    Body::from_stream(stream::unfold((steps, flight), move |(mut steps, mut flight)| async move {
        let (event, outcome) = match steps.next()? {
            Step::Send(event) => (event, None),
            Step::SendLast(event, outcome) => (event, Some(outcome)),
            Step::Hang => pending().await,
            Step::Reset => {
                pause(FLUSH_MS).await;
                flight.finish(Outcome::Aborted);
                return Some((Err(io::Error::from(io::ErrorKind::ConnectionReset)), (steps, flight)));
            }
        };
        if event.tokens > 0 {
            pause(gap_ms).await;
            flight.generate(event.tokens);
        }
        if let Some(outcome) = outcome {
            flight.finish(outcome);
        }
        Some((Ok(event.bytes), (steps, flight)))
    }))
}

fn verbatim(mut reply: Verbatim, gap_ms: u64) -> axum::http::Result<Response> {
    let mut rest = Bytes::from(match reply.body {
        Value::String(text) => text,
        json => json.to_string(),
    });
    let body = if reply.chunks.is_empty() {
        Body::from(rest)
    } else {
        let sizes = reply.chunks.into_iter().cycle();
        let chunks = sizes.map_while(move |size| (!rest.is_empty()).then(|| rest.split_to(size.get().min(rest.len()))));
        Body::from_stream(stream::iter(chunks).then(move |chunk| async move {
            // Yielding makes the server write each chunk by itself.
            tokio::task::yield_now().await;
            pause(gap_ms).await;
            io::Result::Ok(chunk)
        }))
    };
    if !reply.headers.keys().any(|name| name.eq_ignore_ascii_case("content-type")) {
        reply.headers.insert("content-type".into(), "application/json".into());
    }
    let head = Response::builder().status(reply.status);
    reply.headers.into_iter().fold(head, |head, (name, value)| head.header(name, value)).body(body)
}

/// Even a sleep of zero would wait for the timer's next tick.
async fn pause(ms: u64) {
    if ms > 0 {
        tokio::time::sleep(Duration::from_millis(ms)).await;
    }
}
