//! One module for each API: what its requests hold, and what its usage objects call things.
//!
//! Scans go by key, not by `type`, because an object's members come in any order.

mod chat;
mod completions;
mod gemini;
mod messages;
mod responses;

use sluice_governor::Api;

use crate::json::Result;
use crate::request::scanner::Scanner;

pub(crate) fn scan(api: Api, scan: &mut Scanner) -> Result {
    match api {
        Api::Chat => chat::request(scan),
        Api::Responses => responses::request(scan),
        Api::Completions | Api::Embeddings => completions::request(scan),
        Api::Messages => messages::request(scan),
        Api::GenerateContent | Api::EmbedContent => gemini::request(scan, true),
    }
}

/// The figures of a usage object. What is missing is zero.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Figures {
    pub input: u64,
    /// Input that `input` leaves out, other than Anthropic's cached tokens.
    pub more_input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
    /// Output that `output` leaves out.
    pub more_output: u64,
    pub total: u64,
}

impl Figures {
    /// The figure that `key` names in the object `parent`, which is empty for the usage object itself.
    pub fn named(&mut self, api: Api, parent: &str, key: &str) -> Option<&mut u64> {
        match api {
            Api::Chat | Api::Completions | Api::Embeddings => chat::figure(self, parent, key),
            Api::Responses => responses::figure(self, parent, key),
            Api::Messages => messages::figure(self, parent, key),
            Api::GenerateContent | Api::EmbedContent => gemini::figure(self, parent, key),
        }
    }
}
