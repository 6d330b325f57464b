//! From a request's headers and body to a question for the governor.

use std::io::Read;
use std::sync::Arc;

use proxy_wasm::types::{BufferType, MapType};
use sluice_dialects::{Envelope, Family, Header, NotServed, Operation, Route};
use sluice_governor::admission::Request;
use sluice_governor::ledger::Allowance;
use sluice_governor::pattern::stable_hash;
use sluice_governor::policy::{Caller, Class, Credentials, Profile, Stage as TargetStage};
use sluice_governor::proxy::Sketch;
use sluice_governor::spec::EndUserSource;
use sluice_governor::wiring::{HOP_ID_HEADER, READY_PATH};
use sluice_governor::{Api, Policy};

use crate::attempts::Trail;
use crate::batch::MOST_UNREAD;
use crate::credentials::Presented;
use crate::exchange::{Exchange, Reading, Stage, Waiting};
use crate::gateway::Filter;
use crate::headers::{self, Headers};
use crate::host;
use crate::refusal::{Invalid, reply_json};

const CLASS_HEADER: &str = "x-sluice-class";
/// Callers can name any number of models, so the table of their families is emptied at this size.
const MOST_FAMILIES: usize = 4096;

fn too_large(policy: &Policy) -> Invalid {
    Invalid::new(413, "request_too_large", format!("the body is larger than the limit of {} bytes", policy.max_body))
}

fn unknown_model() -> Invalid {
    Invalid::new(404, "model_not_found", "no profile or model has that name; GET /v1/models lists them")
}

/// A caller may lower its priority, never raise it.
fn class_of(policy: &Policy, caller: &Caller, headers: &[Header<'_>]) -> Result<Arc<Class>, Invalid> {
    let Some(name) = headers::text(headers, CLASS_HEADER) else { return Ok(caller.class.clone()) };
    let unknown = || Invalid::new(400, "unknown_class", format!("{CLASS_HEADER} names no class of the policy"));
    let asked = policy.class(name.trim()).ok_or_else(unknown)?;
    Ok(if asked.priority > caller.class.priority { asked } else { &caller.class }.clone())
}

fn is_gzip(headers: &[Header<'_>]) -> Result<bool, Invalid> {
    match headers::text(headers, "content-encoding").map(|name| name.trim().to_ascii_lowercase()).as_deref() {
        None | Some("" | "identity") => Ok(false),
        Some("gzip" | "x-gzip") => Ok(true),
        Some(_) => Err(Invalid::new(415, "unsupported_encoding", "send the body uncompressed, or with gzip")),
    }
}

/// Replaces a compressed body in Envoy's buffer by its content.
fn inflate(body: &[u8], policy: &Policy) -> Result<Vec<u8>, Invalid> {
    let mut content = Vec::new();
    let read = flate2::read::MultiGzDecoder::new(body).take(policy.max_body + 1).read_to_end(&mut content);
    read.map_err(|_| Invalid::new(400, "invalid_body", "the body is not valid gzip"))?;
    if content.len() as u64 > policy.max_body {
        return Err(too_large(policy));
    }
    host::replace_start(BufferType::HttpRequestBody, body.len(), &content);
    Ok(content)
}

/// The names that a caller can use through the APIs of one envelope.
fn models<'a>(policy: &'a Policy, caller: &Caller, envelope: Envelope) -> Vec<&'a str> {
    let is_served = |profile: &&Arc<Profile>| {
        let targets = profile.targets.iter().filter(|target| caller.tenant.allows(target));
        targets.flat_map(|target| &target.model.account.apis).any(|api| Envelope::of(*api) == envelope)
    };
    policy.profiles.listed().filter(|it| caller.may_use(&it.name)).filter(is_served).map(|it| &*it.name).collect()
}

impl Filter<'_> {
    pub fn on_request_headers(&mut self, id: u32, ended: bool) -> Box<Exchange> {
        self.wake();
        let mut exchange = Box::new(Exchange::new(id, Trail::new(self.vm.random.u64(..))));
        // The check of the wiring must see the request before its body has come.
        if ended || !self.core.is_wired {
            self.start_reading(&mut exchange, ended);
        } else {
            self.put_off(id);
        }
        exchange
    }

    pub fn take_up_headers(&mut self, exchange: &mut Exchange) {
        if matches!(exchange.stage, Stage::Unread) && host::enter(exchange.id) {
            self.start_reading(exchange, false);
        }
    }

    fn start_reading(&mut self, exchange: &mut Exchange, ended: bool) {
        let headers = Headers(host::pairs(MapType::HttpRequestHeaders));
        let read = self.read_headers(exchange, &headers.list(), ended);
        match read {
            Ok(Some(reading)) => exchange.stage = Stage::Reading(Reading { headers, ..reading }),
            Ok(None) => exchange.stage = Stage::Over,
            Err(invalid) => self.reject(exchange, &invalid),
        }
    }

    /// Gives `None` for a request that it has answered by itself.
    fn read_headers(
        &mut self,
        exchange: &mut Exchange,
        headers: &[Header<'_>],
        ended: bool,
    ) -> Result<Option<Reading>, Invalid> {
        let policy = self.policy().clone();
        let path = headers::text(headers, ":path").unwrap_or_default();
        let route = Route::of(headers::text(headers, ":method").unwrap_or_default(), path);
        exchange.envelope = match &route {
            Ok(Route::Call(call)) => Envelope::of(call.api),
            _ => Envelope::of_request(path, |name| headers::find(headers, name).is_some()),
        };
        if headers.iter().any(|(_, value)| !value.is_ascii() && str::from_utf8(value).is_err()) {
            return Err(Invalid::new(400, "invalid_header", "a header's value is not UTF-8"));
        }
        if headers::find(headers, "upgrade").is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket")) {
            return Err(Invalid::new(426, "upgrade_not_supported", "WebSockets are not served; use HTTP"));
        }
        if path == READY_PATH {
            return self.answer_readiness();
        }
        let route = route.map_err(|error| {
            let code = if error == NotServed::Path { "unknown_path" } else { "method_not_allowed" };
            Invalid::new(error.status(), code, error.to_string())
        })?;

        if let Some(hop_id) = headers::find(headers, HOP_ID_HEADER) {
            let first = || Trail { hop_id: Some(hop_id.into()), ..exchange.trail.clone() };
            exchange.trail = self.vm.trails.pick_up(hop_id).unwrap_or_else(first);
        }
        let presented = Presented::new(&policy, headers, path);
        let unknown = || Invalid::new(401, "invalid_api_key", "the request carries no credential that Sluice knows");
        let caller = policy.identities.identify(&presented).ok_or_else(unknown)?;
        let call = match route {
            Route::Call(call) => call,
            Route::ListModels => {
                return Ok(answer(&exchange.envelope.model_list(&models(&policy, caller, exchange.envelope))));
            }
            Route::GetModel(name) if caller.may_use(&name) && policy.profiles.get(&name).is_some() => {
                return Ok(answer(&exchange.envelope.model(&name)));
            }
            Route::GetModel(_) => return Err(unknown_model()),
        };
        if ended {
            return Err(Invalid::new(400, "invalid_body", "the request has no body"));
        }
        if headers::text(headers, "content-length").and_then(|length| length.parse().ok()) > Some(policy.max_body) {
            return Err(too_large(&policy));
        }
        let user = caller.end_users.as_ref().and_then(|users| match users.by {
            EndUserSource::User => None,
            EndUserSource::Header => Some(stable_hash(presented.header(&users.header).unwrap_or_default())),
            EndUserSource::JwtSubject => Some(stable_hash(&presented.claim("sub").concat())),
        });
        Ok(Some(Reading {
            call,
            headers: Headers::default(),
            caller: caller.clone(),
            class: class_of(&policy, caller, headers)?,
            user,
            is_gzip: is_gzip(headers)?,
            size_at_headers: (!self.core.is_wired).then(received_size).flatten(),
        }))
    }

    fn answer_readiness(&mut self) -> Result<Option<Reading>, Invalid> {
        let now = self.now();
        match self.core.worker.allowance(now) == Allowance::Nothing && !self.policy().shadow {
            true => reply_json(503, "sluice_not_ready", &[], br#"{"ready":false,"waiting_for":"sidecar"}"#),
            false => reply_json(200, "sluice_ready", &[], br#"{"ready":true}"#),
        }
        Ok(None)
    }

    /// Without `allow_on_headers_stop_iteration` Envoy receives the body but never shows it to the filter.
    pub fn check_wiring(&mut self, exchange: &mut Exchange) {
        let Stage::Reading(reading) = &exchange.stage else { return };
        if host::enter(exchange.id) && received_size() != reading.size_at_headers {
            let message = "Envoy is mis-wired: set `allow_on_headers_stop_iteration: true` on the Sluice filter";
            log::error!("{message}");
            self.reject(exchange, &Invalid::new(500, "gateway_miswired", message));
        }
    }

    /// `buffered` is the size of the body so far; trailers bring none.
    pub fn on_request_body(&mut self, exchange: &mut Exchange, buffered: Option<usize>, ended: bool) {
        self.core.is_wired = true;
        (exchange.body_len, exchange.has_body) = (buffered.unwrap_or(exchange.body_len), ended);
        let is_too_large = exchange.body_len as u64 > self.policy().max_body;
        if is_too_large || exchange.body_len > MOST_UNREAD {
            self.take_up_headers(exchange);
        }
        match exchange.stage {
            Stage::Reading(_) if is_too_large => self.reject(exchange, &too_large(self.policy())),
            Stage::Reading(_) if ended => self.put_off(exchange.id),
            _ => {}
        }
    }

    pub fn take_up_request(&mut self, exchange: &mut Exchange) {
        if matches!(exchange.stage, Stage::Reading(_))
            && exchange.has_body
            && host::enter(exchange.id)
            && let Err(invalid) = self.submit(exchange)
        {
            self.reject(exchange, &invalid);
        }
    }

    fn submit(&mut self, exchange: &mut Exchange) -> Result<(), Invalid> {
        let Stage::Reading(reading) = exchange.take_stage() else { return Ok(()) };
        let policy = self.policy().clone();
        let mut body = host::buffer(BufferType::HttpRequestBody, exchange.body_len);
        if reading.is_gzip {
            body = inflate(&body, &policy)?;
            exchange.body_len = body.len();
        }
        let scanned = sluice_dialects::Request::scan(&reading.call, &body);
        let mut scanned = scanned.map_err(|error| Invalid::new(400, "invalid_body", error.to_string()))?;
        let profile = policy.profiles.get(&scanned.outline.model).ok_or_else(unknown_model)?;
        if !reading.caller.may_use(&profile.name) {
            return Err(Invalid::new(403, "model_not_allowed", "this caller may not use that model"));
        }
        let sketch = self.sketch(&mut scanned, &profile);
        let outline = scanned.outline;

        let now = self.fresh_now();
        let trail = &mut exchange.trail;
        let mut demand = self.vm.forecasts.demand(&sketch, &profile, &reading.caller, &reading.class, trail.trace);
        demand.pinned = self.account_holding(&outline, &profile, &reading.caller)?;
        if !trail.failed.is_empty() {
            let failed = (0..).zip(&profile.targets).filter(|(_, target)| trail.failed.contains(&target.scope.key));
            demand.tried = failed.map(|(index, _)| index).collect();
        }
        let user = reading.user.unwrap_or_else(|| stable_hash(outline.end_user.as_deref().unwrap_or_default()));
        let arrived = *trail.arrived.get_or_insert(now);
        let mut request = Request::new(reading.caller, user, reading.class, profile, demand, arrived);
        request.demand.moved = self.is_moved(&request, &reading.headers);
        exchange.stage = Stage::Waiting(Waiting { headers: reading.headers, outline, sketch });
        self.core.worker.submit(exchange.id.into(), request, body.len() as u64, now);
        Ok(())
    }

    fn sketch(&mut self, scanned: &mut sluice_dialects::Request<'_>, profile: &Profile) -> Sketch {
        let count_only = scanned.outline.call.operation == Operation::CountTokens;
        if self.vm.families.len() > MOST_FAMILIES {
            self.vm.families.clear();
        }
        let estimate = |tokenizer: &(_, Arc<str>)| {
            let family =
                self.vm.families.entry(tokenizer.clone()).or_insert_with(|| Family::of(tokenizer.0, &tokenizer.1));
            scanned.estimate(*family, &mut self.vm.counter)
        };
        let estimates = profile.tokenizers.iter().filter(|_| !count_only).map(estimate).collect();
        let outline = &scanned.outline;
        Sketch {
            api: outline.call.api,
            count_only,
            estimates,
            output_cap: outline.output_cap,
            choices: outline.choices,
            needs: outline.needs,
            conversation: Some(outline.conversation_key),
            has_history: outline.has_history,
        }
    }

    /// Whether the profile's rollout takes this request. A conversation moves as a whole.
    fn is_moved(&self, request: &Request, headers: &Headers) -> bool {
        let Some(rollout) = request.profile.rollout.as_ref().filter(|_| !request.demand.count_only) else {
            return false;
        };
        let api: Api = request.demand.api;
        let could_serve =
            request.profile.targets.iter().take_while(|it| it.stage == TargetStage::Rollout).any(|target| {
                let is_accepted = target.changes.iter().all(|change| request.class.accepts.contains(change));
                is_accepted && request.caller.tenant.allows(target) && target.model.account.apis.contains(&api)
            });
        let lot = fastrand::Rng::with_seed(!request.demand.conversation.unwrap_or(request.demand.seed)).f64();
        could_serve
            && request.demand.pinned.is_none()
            && lot < self.core.worker.moved_part(rollout)
            && rollout.covers(&request.caller.tenant.name, headers::text(&headers.list(), ":path").unwrap_or_default())
    }
}

fn received_size() -> Option<Vec<u8>> {
    host::property(&["request", "total_size"])
}

fn answer(body: &[u8]) -> Option<Reading> {
    reply_json(200, "sluice_models", &[], body);
    None
}
