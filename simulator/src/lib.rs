//! A strict LLM provider for tests and the demo. It shares no code with Sluice, so it can judge it.
//!
//! - [`account`] and [`workload`]: a provider account and the traffic offered to it, with no clock and no I/O.
//! - `server`: the OpenAI, Azure, Anthropic and Gemini APIs in front of such accounts.
//! - `load`: a driver that sends the workload over HTTP and reports what came back.
//!
//! The last two need the default feature `server`.

pub mod account;
#[cfg(feature = "server")]
pub mod load;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "server")]
mod words;
pub mod workload;
