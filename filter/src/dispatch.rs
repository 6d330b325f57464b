//! Rewrites an admitted request for its target.

use std::fmt::NumBuffer;

use proxy_wasm::types::{BufferType, MapType};
use sluice_dialects::{Destination, forwards_request_header, upstream_path};
use sluice_governor::Time;
use sluice_governor::policy::Target;
use sluice_governor::proxy::{Ending, Flight};
use sluice_governor::wiring::CLUSTER_HEADER;

use crate::exchange::{Exchange, Reply, Sent, Stage, Waiting};
use crate::gateway::Filter;
use crate::headers::{self, pair};
use crate::host;
use crate::refusal::Invalid;

/// What a rewritten body is like.
struct Body {
    len: usize,
    hide_usage: bool,
}

fn rewrite_body(waiting: &Waiting, mut len: usize, target: &Target) -> Option<Body> {
    let edits = waiting.outline.edits(Destination {
        kind: target.model.account.kind,
        model: &target.name,
        ask_stream_usage: target.model.account.stream_usage,
        max_output: target.model.max_output,
    });
    if !edits.is_empty() {
        let start = edits.apply(&host::buffer(BufferType::HttpRequestBody, edits.prefix_len()));
        host::replace_start(BufferType::HttpRequestBody, edits.prefix_len(), &start).then_some(())?;
        len = len.saturating_sub(edits.prefix_len()) + start.len();
    }
    Some(Body { len, hide_usage: edits.hide_usage })
}

/// Of the caller's headers, only those on an allow-list go on.
fn rewrite_headers(waiting: &Waiting, target: &Target, key: Option<&String>, body_len: usize) -> bool {
    let (account, call) = (&target.model.account, &waiting.outline.call);
    let endpoint = &account.endpoint;
    let path = upstream_path(call, account.kind, &endpoint.base_path, &target.name);
    let scheme = if endpoint.tls { "https" } else { "http" };
    let mut length = NumBuffer::new();
    let key_header = account.credential_header(call.api);
    let bearer = key.filter(|_| key_header == "authorization").map(|key| ["Bearer ", key].concat());

    let mut list = headers::List::from([
        pair(":method", "POST"),
        pair(":scheme", scheme),
        pair(":authority", &endpoint.authority),
        pair(":path", &path),
        pair("x-forwarded-proto", scheme),
        pair(CLUSTER_HEADER, &endpoint.cluster),
        pair("content-type", "application/json"),
        pair("content-length", body_len.format_into(&mut length)),
        // The filter could not read usage from a compressed reply.
        pair("accept-encoding", "identity"),
    ]);
    list.extend(bearer.as_ref().or(key).map(|value| pair(key_header, value)));
    headers::edit(MapType::HttpRequestHeaders, &waiting.headers.list(), forwards_request_header, &list)
}

impl Filter<'_> {
    pub fn dispatch(&mut self, exchange: &mut Exchange, flight: Flight) {
        let (Stage::Waiting(waiting), Some(target)) = (exchange.take_stage(), flight.target()) else {
            return self.give_back(flight);
        };
        let key = self.core.secrets.keys(&target.model.account).get(flight.key());
        let body = rewrite_body(&waiting, exchange.body_len, target);
        let Some(body) = body.filter(|body| rewrite_headers(&waiting, target, key, body.len)) else {
            self.give_back(flight);
            return self.reject(
                exchange,
                &Invalid::new(500, "gateway_miswired", "Envoy did not let the request be rewritten"),
            );
        };
        let stream = waiting.outline.stream;
        let longest = flight.request.max_stream_duration(target).filter(|_| stream && !self.policy().shadow);
        exchange.stage = Stage::Sent(Sent {
            sketch: waiting.sketch,
            stream,
            hide_usage: body.hide_usage,
            heard_at: flight.sent,
            ends_by: longest.map_or(Time::NEVER, |longest| flight.sent + longest),
            reply: Reply::Awaited,
            flight,
        });
        host::resume_request();
    }

    /// Undoes the admission of a request that is not sent after all.
    pub fn give_back(&mut self, flight: Flight) {
        let now = self.now();
        self.core.worker.settle(flight, &Ending { unsent: true, retried: true, ..Ending::default() }, now);
    }
}
