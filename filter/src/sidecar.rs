//! The gRPC calls to the sidecar.

use std::time::Duration;

use foldhash::HashMap;
use sluice_governor::fleet::{LEASE_LIFE, Report, Ticket, Withdrawal};
use sluice_governor::spec::SidecarSpec;
use sluice_governor::usage::{Tally, UsageBatch};
use sluice_governor::{Span, Time};
use sluice_proto::{ADMIT, RECORD, SYNC, TOKEN_METADATA, TOKEN_PREFIX, WITHDRAW, decode, encode};

use crate::gateway::Filter;
use crate::{host, secrets};

const SYNC_TIMEOUT: Span = Span::SECOND;
const RECORD_TIMEOUT: Span = Span::seconds(5);
const UNAUTHENTICATED: u32 = 16;

enum Call {
    Report,
    Ticket(u64),
    Usage(u64),
}

pub struct Sidecar {
    /// A serialised `GrpcService`.
    service: String,
    token: Option<String>,
    calls: HashMap<u32, Call>,
    /// The token of each waiting request's call, and the name under which the sidecar knows its ticket.
    tickets: HashMap<u64, (u32, Withdrawal)>,
    /// The status of the last report, so that only a change is logged.
    last_status: u32,
}

/// Names a cluster in the one form that is safe. Envoy first tries to read the name as this message, and some names
/// make it abort; it would also send the name as the authority, which a strict server refuses.
fn grpc_service(cluster: &str) -> Option<String> {
    // A length below 128 is one byte, which keeps the message valid UTF-8 as the SDK demands.
    let field = |tag: char, value: &str| {
        Some(format!("{tag}{}{value}", char::from(u8::try_from(value.len()).ok().filter(u8::is_ascii)?)))
    };
    field('\x0a', &(field('\x0a', cluster)? + &field('\x12', "sluice")?))
}

impl Sidecar {
    pub fn new(spec: &SidecarSpec) -> Result<Sidecar, String> {
        let token = spec.token_env.as_ref().map(|name| secrets::variable(&name.0)).transpose()?;
        Ok(Sidecar {
            service: grpc_service(spec.cluster()).ok_or("sidecar.cluster: the name may have at most 117 bytes")?,
            token: token.map(|token| format!("{TOKEN_PREFIX}{token}")),
            calls: HashMap::default(),
            tickets: HashMap::default(),
            last_status: 0,
        })
    }

    fn call(&mut self, method: &str, message: &[u8], timeout: Span, purpose: Option<Call>) -> Option<u32> {
        let metadata = self.token.iter().map(|token| (TOKEN_METADATA, token.as_bytes())).collect();
        let token = host::grpc_call(&self.service, method, metadata, message, Duration::from_millis(timeout.0))?;
        self.calls.extend(purpose.map(|purpose| (token, purpose)));
        Some(token)
    }

    fn note_status(&mut self, status: u32) {
        match status {
            _ if status == self.last_status => {}
            0 => log::info!("the sidecar answers"),
            UNAUTHENTICATED => log::error!("the sidecar refuses this proxy's token; check `sidecar.token_env`"),
            _ => log::warn!("the sidecar does not answer (gRPC status {status})"),
        }
        self.last_status = status;
    }
}

/// Carries this worker's usage to the sidecar, exactly once. While a batch is unconfirmed the next one accumulates,
/// so an outage costs memory by the number of label sets and not by traffic.
pub struct Courier {
    source: u64,
    sequence: u64,
    next: Tally,
    /// The encoded batch that the sidecar has not confirmed, and when it may be sent again.
    unconfirmed: Option<(Vec<u8>, Time)>,
}

impl Courier {
    pub fn new(source: u64) -> Courier {
        Courier { source, sequence: 0, next: Tally::default(), unconfirmed: None }
    }
}

impl Filter<'_> {
    pub fn report(&mut self, report: &Report) {
        let Some(sidecar) = &mut self.core.sidecar else { return };
        if sidecar.call(SYNC, &encode(report), SYNC_TIMEOUT, Some(Call::Report)).is_none() {
            const UNAVAILABLE: u32 = 14;
            sidecar.note_status(UNAVAILABLE);
            self.core.worker.synced(None, report.now);
        }
    }

    pub fn ask(&mut self, id: u64, ticket: &Ticket) {
        let now = self.now();
        let Some(sidecar) = &mut self.core.sidecar else { return };
        match sidecar.call(ADMIT, &encode(ticket), ticket.patience + LEASE_LIFE, Some(Call::Ticket(id))) {
            Some(token) => {
                sidecar.tickets.insert(id, (token, Withdrawal { proxy: ticket.proxy, ticket: ticket.id }));
            }
            None => self.core.worker.verdict(id, None, now),
        }
    }

    /// Has the sidecar end a ticket's call. If it were cancelled here, the SDK would remember it for good.
    pub fn withdraw(&mut self, id: u64) {
        let Some(sidecar) = &mut self.core.sidecar else { return };
        if let Some((token, withdrawal)) = sidecar.tickets.remove(&id) {
            sidecar.calls.remove(&token);
            sidecar.call(WITHDRAW, &encode(&withdrawal), SYNC_TIMEOUT, None);
        }
    }

    pub fn send_usage(&mut self, tally: Tally) {
        let now = self.now();
        let (Some(sidecar), courier) = (&mut self.core.sidecar, &mut self.vm.courier) else { return };
        courier.next.add(tally);
        if courier.unconfirmed.is_none() && !courier.next.is_empty() {
            courier.sequence += 1;
            let batch = UsageBatch {
                source: courier.source,
                sequence: courier.sequence,
                tally: std::mem::take(&mut courier.next),
            };
            courier.unconfirmed = Some((encode(&batch), now));
        }
        if let Some((batch, due)) = courier.unconfirmed.as_mut().filter(|(_, due)| *due <= now)
            && sidecar.call(RECORD, batch, RECORD_TIMEOUT, Some(Call::Usage(courier.sequence))).is_some()
        {
            // No answer comes if this version of the policy is gone by then.
            *due = now + RECORD_TIMEOUT;
        }
    }

    /// `message` is absent if the call failed.
    pub fn on_sidecar_response(&mut self, token: u32, status: u32, message: Option<&[u8]>) {
        let now = self.now();
        let (Some(sidecar), courier) = (&mut self.core.sidecar, &mut self.vm.courier) else { return };
        match sidecar.calls.remove(&token) {
            Some(Call::Report) => {
                sidecar.note_status(status);
                self.core.worker.synced(message.and_then(|message| decode(message).ok()), now);
            }
            Some(Call::Ticket(id)) => {
                sidecar.tickets.remove(&id);
                self.core.worker.verdict(id, message.and_then(|message| decode(message).ok()), now);
            }
            Some(Call::Usage(sequence)) if sequence == courier.sequence => {
                courier.unconfirmed =
                    courier.unconfirmed.take().filter(|_| message.is_none()).map(|(batch, _)| (batch, now));
            }
            Some(Call::Usage(_)) | None => {}
        }
    }
}
