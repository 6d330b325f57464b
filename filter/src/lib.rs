//! Sluice's proxy-wasm filter. It connects Envoy's callbacks to the governor, which decides, and to the dialects,
//! which read and write the wire formats.
//!
//! A request passes [`intake`], then [`dispatch`] or [`refusal`], then [`response`] and perhaps [`failure`], and
//! ends in [`books`]. Most of that is done in a [`batch`].

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::unreachable)]
#![deny(clippy::indexing_slicing, clippy::string_slice)]

mod attempts;
mod batch;
mod books;
mod credentials;
mod dispatch;
mod exchange;
mod failure;
mod gateway;
mod headers;
#[allow(unsafe_code)]
mod host;
mod intake;
mod metrics;
mod plugin;
mod refusal;
mod response;
mod secrets;
mod sidecar;
mod stored_state;

#[cfg(target_family = "wasm")]
#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();

proxy_wasm::main! {{
    proxy_wasm::set_log_level(proxy_wasm::types::LogLevel::Info);
    proxy_wasm::set_root_context(|id| Box::new(plugin::Root::new(id)));
}}
