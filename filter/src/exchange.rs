//! One request and its reply, on their way through the filter.

use std::sync::Arc;

use sluice_dialects::{Call, Envelope, Outline, Reader};
use sluice_governor::Time;
use sluice_governor::policy::{Caller, Class};
use sluice_governor::proxy::{Flight, Sketch};

use crate::attempts::Trail;
use crate::headers::Headers;

pub struct Exchange {
    /// Its stream's context.
    pub id: u32,
    pub envelope: Envelope,
    pub trail: Trail,
    /// How much of the request's body is in Envoy's buffer, and whether that is all.
    pub body_len: usize,
    pub has_body: bool,
    pub stage: Stage,
}

#[allow(clippy::large_enum_variant, reason = "nearly every exchange reaches the largest, in the same allocation")]
pub enum Stage {
    /// Its headers are held for the batch.
    Unread,
    /// Its headers are held while its body comes in.
    Reading(Reading),
    /// The governor has it. Its body stays in Envoy's buffer.
    Waiting(Waiting),
    Sent(Sent),
    /// Envoy has answered it, and this is to be the body.
    Replacing(Vec<u8>),
    /// It has been answered and accounted for. Whatever else Envoy calls back with passes untouched.
    Over,
}

pub struct Reading {
    pub call: Call,
    pub headers: Headers,
    pub caller: Arc<Caller>,
    pub class: Arc<Class>,
    /// A hash of the end user's name, if the headers tell it.
    pub user: Option<u64>,
    pub is_gzip: bool,
    /// How much of the request Envoy had when the headers came, while its wiring is in doubt.
    pub size_at_headers: Option<Vec<u8>>,
}

pub struct Waiting {
    pub headers: Headers,
    pub outline: Outline,
    pub sketch: Sketch,
}

pub struct Sent {
    pub flight: Flight,
    pub sketch: Sketch,
    pub stream: bool,
    pub hide_usage: bool,
    /// When the provider last sent anything, and when its stream must end.
    pub heard_at: Time,
    pub ends_by: Time,
    pub reply: Reply,
}

pub enum Reply {
    Awaited,
    /// A success, which is held for the batch.
    Unread {
        headers: Headers,
        progress: Progress,
    },
    /// A success, which is read as it passes.
    Passing {
        headers: Headers,
        reader: Box<Reader>,
    },
    /// An error, which is held until its body tells what to make of it.
    Held {
        status: u16,
        headers: Headers,
        buffered: usize,
    },
}

/// What has come of a reply, after its headers.
#[derive(Clone, Copy)]
pub struct Progress {
    pub body_len: Option<usize>,
    pub ended: bool,
    /// The batch found it incomplete, so its next chunk is not held.
    pub is_late: bool,
}

impl Exchange {
    pub fn new(id: u32, trail: Trail) -> Exchange {
        Exchange { id, envelope: Envelope::OpenAi, trail, body_len: 0, has_body: false, stage: Stage::Unread }
    }

    /// Takes the stage out, leaving it over unless another is put in.
    pub fn take_stage(&mut self) -> Stage {
        std::mem::replace(&mut self.stage, Stage::Over)
    }
}
