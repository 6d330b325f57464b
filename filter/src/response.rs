//! A provider's reply: a success is read as it passes, and an error is held until it is understood.

use proxy_wasm::types::{Action, BufferType, MapType};
use sluice_dialects::{Allowance, Header, MAX_ERROR_BYTES, Reader, hides_response_header, limit_reports};
use sluice_governor::proxy::{Ending, Flight};
use sluice_governor::{Cause, Meter, Usage};

use crate::batch::MOST_UNREAD;
use crate::books::End;
use crate::exchange::{Exchange, Reply, Sent, Stage, Unread};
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
        if sent.stream || self.policy().max_body < LEAST_MAX_BODY {
            return self.start_reply(exchange, ended);
        }
        sent.heard_at = self.core.ticked_at;
        sent.reply = Reply::Unread(Unread { body_len: None, ended, is_late: false });
        self.put_off(exchange.id);
        Action::Pause
    }

    pub fn take_up_reply(&mut self, exchange: &mut Exchange) {
        let Stage::Sent(Sent { reply: Reply::Unread(unread), .. }) = &mut exchange.stage else { return };
        // After a resumption in the middle of a body, Envoy would keep the next chunk in its buffer for good.
        unread.is_late = unread.body_len.is_some() && !unread.ended;
        let unread = *unread;
        if !unread.is_late && host::enter(exchange.id) && self.catch_up(exchange, unread) == Action::Continue {
            host::resume_response();
        }
    }

    fn catch_up(&mut self, exchange: &mut Exchange, Unread { body_len, ended, .. }: Unread) -> Action {
        let action = self.start_reply(exchange, ended && body_len.is_none());
        if body_len.is_some() { self.on_response_body(exchange, body_len, ended) } else { action }
    }

    fn start_reply(&mut self, exchange: &mut Exchange, ended: bool) -> Action {
        let Stage::Sent(sent) = &mut exchange.stage else { return Action::Continue };
        sent.reply = self.read_reply_headers(sent);
        if let Reply::Passing { headers, reader } = &sent.reply {
            let trace_id = exchange.trail.trace_id();
            let more = [pair("x-sluice-trace-id", &trace_id)];
            self.pass_headers(exchange.envelope, &sent.flight, &headers.list(), !reader.may_rewrite(), &more);
        }
        self.on_response_body(exchange, None, ended)
    }

    fn read_reply_headers(&mut self, sent: &mut Sent) -> Reply {
        let Some(kind) = sent.flight.target().map(|target| target.model.account.kind) else { return Reply::Awaited };
        let headers = Headers(host::pairs(MapType::HttpResponseHeaders));
        let list = headers.list();
        let status = headers::text(&list, ":status").and_then(|status| status.parse().ok()).unwrap_or(502);
        if !(200..300).contains(&status) {
            drop(list);
            return Reply::Held { status, headers, buffered: 0 };
        }
        let now = self.now();
        self.core.worker.answered(&mut sent.flight, limit_reports(kind, &list), !sent.stream, now);
        drop(list);
        self.note_first_byte(&sent.flight);
        self.passing(sent, headers)
    }

    fn passing(&self, sent: &Sent, headers: Headers) -> Reply {
        let Some(account) = sent.flight.target().map(|target| &target.model.account) else { return Reply::Awaited };
        let seal = self.seal_for(sent.sketch.api, account, &sent.flight.request.caller);
        Reply::Passing { headers, reader: Box::new(Reader::new(sent.sketch.api, account.kind, sent.hide_usage, seal)) }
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
        let mut waited = itoa::Buffer::new();
        let is_kept = |name: &[u8]| !hides_response_header(name) && (keeps_length || name != b"content-length");
        let mut list = headers::List::new();
        list.push(pair("x-sluice-decision", flight.decision().name()));
        list.push(pair("x-sluice-wait-ms", waited.format(flight.waited().0)));
        if let Some(target) = flight.target().filter(|_| self.policy().reveal_targets) {
            list.push(pair("x-sluice-target", &target.label));
            list.push(pair("x-sluice-account", &target.model.account.name));
        }
        list.extend(flight.grant.shadow.as_ref().map(|refusal| pair("x-sluice-shadow", refusal.decision.name())));
        list.extend(allowances.iter().flatten().flatten().map(|(name, value)| pair(name, value)));
        list.extend_from_slice(more);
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
            Reply::Unread(unread) => {
                *unread = Unread { body_len: size.or(unread.body_len), ended, ..*unread };
                let (unread, can_wait) = (*unread, size.is_some_and(|size| size <= MOST_UNREAD));
                if can_wait && !unread.is_late { Action::Pause } else { self.catch_up(exchange, unread) }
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
            Stage::Sent(sent) => {
                if let Reply::Unread(Unread { body_len, .. }) = sent.reply {
                    // If it broke off, the headers are Envoy's own by now. The body may still tell what it cost.
                    sent.reply = self.passing(sent, Headers::default());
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
        ending.usage = ending.usage.plus(final_report.map(|reported| reported.passes).unwrap_or_default());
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
