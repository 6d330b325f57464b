//! A provider's reply: a success is read as it passes, and an error is held until it is understood.

use std::fmt::NumBuffer;

use proxy_wasm::types::{Action, BufferType, MapType};
use sluice_dialects::{Allowance, Header, MAX_ERROR_BYTES, Reader, hides_response_header, limit_reports};
use sluice_governor::proxy::{Ending, Flight};
use sluice_governor::{Cause, Meter, Usage};

use crate::batch::MOST_UNREAD;
use crate::books::End;
use crate::exchange::{Exchange, Progress, Reply, Sent, Stage};
use crate::gateway::Filter;
use crate::headers::{self, Headers, pair};
use crate::host;

/// Envoy's buffer follows `max_body`. From here on it can take a whole read on top of what waits.
const LEAST_MAX_BODY: u64 = 1 << 20;

impl Filter<'_> {
    pub fn on_response_headers(&mut self, exchange: &mut Exchange, ended: bool) -> Action {
        let Stage::Sent(sent) = &mut exchange.stage else {
            // The filter, another filter or Envoy has answered a request that was not sent.
            match code_details().as_str() {
                // A reply of the filter's that Envoy has dropped still leaves its details.
                "request_payload_too_large" | "sluice_request_too_large" => self.explain_overflow(exchange),
                _ => self.on_stream_end(exchange),
            }
            return Action::Continue;
        };
        sent.heard_at = self.core.ticked_at;
        // They are read now, since Envoy puts its own in their place if the reply breaks off while it is held.
        let headers = Headers(host::pairs(MapType::HttpResponseHeaders));
        let status = headers.status().unwrap_or(502);
        if !(200..300).contains(&status) {
            sent.reply = Reply::Held { status, headers, buffered: 0 };
            return self.on_response_body(exchange, None, ended);
        }
        sent.reply = Reply::Unread { headers, progress: Progress { body_len: None, ended, is_late: false } };
        if sent.stream || self.policy().max_body < LEAST_MAX_BODY {
            return self.catch_up(exchange);
        }
        self.put_off(exchange.id);
        Action::Pause
    }

    pub fn take_up_reply(&mut self, exchange: &mut Exchange) {
        let Stage::Sent(Sent { reply: Reply::Unread { progress, .. }, .. }) = &mut exchange.stage else { return };
        // After a resumption in the middle of a body, Envoy would keep the next chunk in its buffer for good.
        progress.is_late = progress.body_len.is_some() && !progress.ended;
        if !progress.is_late && host::enter(exchange.id) && self.catch_up(exchange) == Action::Continue {
            host::resume_response();
        }
    }

    /// Lets a success pass, with what has come of its body.
    fn catch_up(&mut self, exchange: &mut Exchange) -> Action {
        let Stage::Sent(sent) = &mut exchange.stage else { return Action::Continue };
        let Some(Progress { body_len, ended, .. }) = self.read_reply_headers(sent) else { return Action::Continue };
        if let Reply::Passing { headers, reader } = &sent.reply {
            let trace_id = exchange.trail.trace_id();
            let more = [pair("x-sluice-trace-id", &trace_id)];
            self.pass_headers(exchange.envelope, &sent.flight, &headers.list(), !reader.may_rewrite(), &more);
        }
        self.on_response_body(exchange, body_len, ended)
    }

    /// Learns from the headers of a success that is still unread, and says what has come after them.
    fn read_reply_headers(&mut self, sent: &mut Sent) -> Option<Progress> {
        let Reply::Unread { headers, progress } = &mut sent.reply else { return None };
        let (headers, progress) = (std::mem::take(headers), *progress);
        let account = &sent.flight.target()?.model.account;
        let (kind, seal) = (account.kind, self.seal_for(sent.sketch.api, account, &sent.flight.request.caller));
        let now = self.now();
        self.core.worker.answered(&mut sent.flight, limit_reports(kind, &headers.list()), !sent.stream, now);
        self.note_first_byte(&sent.flight);
        let reader = Box::new(Reader::new(sent.sketch.api, kind, sent.hide_usage, seal));
        sent.reply = Reply::Passing { headers, reader };
        Some(progress)
    }

    /// Replaces the headers that describe the provider's account by those that describe the caller's allowance.
    pub fn pass_headers(
        &self,
        envelope: sluice_dialects::Envelope,
        flight: &Flight,
        provided: &[Header<'_>],
        keeps_length: bool,
        more: &[Header<'_>],
    ) {
        let left = [(Meter::Requests, flight.grant.requests_left), (Meter::Tokens, flight.grant.tokens_left)];
        let allowances = left.map(|(meter, left)| {
            let allowance =
                left.map(|it| Allowance { meter, limit: it.limit, remaining: it.remaining, reset: it.reset });
            envelope.allowance_headers(allowance?, self.now())
        });
        let mut waited = NumBuffer::new();
        let is_kept = |name: &[u8]| !hides_response_header(name) && (keeps_length || name != b"content-length");
        let mut list = headers::List::new();
        list.push(pair("x-sluice-decision", flight.decision().name()));
        list.push(pair("x-sluice-wait-ms", flight.waited().0.format_into(&mut waited)));
        if let Some(target) = flight.target().filter(|_| self.policy().reveal_targets) {
            list.push(pair("x-sluice-target", &target.label));
            list.push(pair("x-sluice-account", &target.model.account.name));
        }
        list.extend(flight.grant.shadow.as_ref().map(|refusal| pair("x-sluice-shadow", refusal.decision.name())));
        list.extend(allowances.iter().flatten().flatten().map(|(name, value)| pair(name, value)));
        list.extend(more);
        headers::edit(MapType::HttpResponseHeaders, provided, is_kept, &list);
    }

    /// `size` is that of the chunk, or of all that is held; trailers and headers bring none.
    pub fn on_response_body(&mut self, exchange: &mut Exchange, size: Option<usize>, ended: bool) -> Action {
        if let (Stage::Replacing(body), Some(size)) = (&mut exchange.stage, size) {
            host::replace_start(BufferType::HttpResponseBody, size, &std::mem::take(body));
        }
        let Stage::Sent(sent) = &mut exchange.stage else { return Action::Continue };
        sent.heard_at = self.core.ticked_at;
        match &mut sent.reply {
            Reply::Awaited => Action::Continue,
            Reply::Unread { progress, .. } => {
                *progress = Progress { body_len: size.or(progress.body_len), ended, ..*progress };
                let can_wait = !progress.is_late && size.is_some_and(|size| size <= MOST_UNREAD);
                if can_wait { Action::Pause } else { self.catch_up(exchange) }
            }
            Reply::Passing { reader, .. } => {
                let size = size.unwrap_or(0);
                if let Some(replacement) = reader.feed(&host::buffer(BufferType::HttpResponseBody, size), ended) {
                    host::replace_start(BufferType::HttpResponseBody, size, &replacement);
                }
                if ended {
                    self.finish(exchange, true);
                }
                Action::Continue
            }
            Reply::Held { buffered, .. } => {
                *buffered = size.unwrap_or(*buffered);
                if ended || *buffered >= MAX_ERROR_BYTES { self.on_error(exchange) } else { Action::Pause }
            }
        }
    }

    /// The stream is gone, or is being answered by somebody else.
    pub fn on_stream_end(&mut self, exchange: &mut Exchange) {
        match &mut exchange.stage {
            Stage::Sent(Sent { reply: Reply::Held { .. }, .. }) => self.on_error_cut_short(exchange),
            Stage::Sent(sent) => {
                if let Some(Progress { body_len, .. }) = self.read_reply_headers(sent) {
                    // The body may still tell what it cost.
                    self.on_response_body(exchange, body_len, false);
                }
                self.finish(exchange, false);
            }
            Stage::Waiting(_) => {
                let now = self.now();
                if let Some(request) = self.core.worker.leave(exchange.id.into(), now) {
                    self.log_departure(exchange, &request);
                }
            }
            Stage::Unread | Stage::Reading(_) | Stage::Replacing(_) | Stage::Over => {}
        }
        exchange.stage = Stage::Over;
    }

    /// Settles a call on its reported usage or, failing that, on what was seen of it.
    pub fn finish(&mut self, exchange: &mut Exchange, is_complete: bool) {
        let Stage::Sent(sent) = exchange.take_stage() else { return };
        let estimate = sent.flight.target().map_or(0, |target| sent.flight.request.demand.input(target).tokens);
        let mut ending = Ending { usage: Usage { input: estimate, ..Usage::default() }, ..Ending::default() };
        let mut final_report = None;
        if let Reply::Passing { headers, reader } = &sent.reply {
            let reported = reader.usage();
            final_report = reported.filter(|reported| reported.is_final);
            ending.failure = reader.failure(&headers.list(), self.now());
            ending.usage = match reported {
                _ if sent.sketch.count_only => Usage::default(),
                Some(reported) => Usage { output: reader.output_seen(), ..reported.usage },
                None if ending.failure.as_ref().is_some_and(|failure| is_refusal(failure.cause)) => Usage::default(),
                None => Usage { output: reader.output_seen(), ..ending.usage },
            };
        }
        let is_whole = final_report.is_some() && (is_complete || sent.stream) && ending.failure.is_none();
        if let Some(target) = sent.flight.target().filter(|_| is_whole) {
            let duration = self.now() - sent.flight.sent;
            self.vm.forecasts.learn(&sent.sketch, &sent.flight.request, target, &ending.usage, duration);
        }
        let decision = sent.flight.decision();
        ending.usage = ending.usage.plus(final_report.map_or_default(|reported| reported.passes));
        self.close(exchange, sent, End { ending, decision, status: None, reported: final_report });
    }
}

/// Envoy's word for who made the reply, and why.
pub fn code_details() -> String {
    host::text_property(&["response", "code_details"]).unwrap_or_default()
}

/// Whether the provider turned the request down without working on it.
fn is_refusal(cause: Cause) -> bool {
    !matches!(cause, Cause::Overloaded | Cause::Unreachable)
}
