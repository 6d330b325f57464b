//! The plain ways of doing what Sluice does, one for each configuration text.
//!
//! | Configuration | With a request's body |
//! |---|---|
//! | `noop` | nothing |
//! | `floor` | reads it, updates four shared values and sets three headers: the least that a governor does |
//! | `parse` | parses it with `serde_json` |
//! | `parse-tiktoken` | also counts its messages with `tiktoken-rs` |
//! | `count` | counts it as text in the way that its `x-counter` header names, and answers with the count |

use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, ContextType};
use serde_json::Value;
use sluice_tokens::Encoding;
use tiktoken_rs::{cl100k_base_singleton, o200k_base_singleton};

proxy_wasm::main! {{
    proxy_wasm::set_root_context(|_| Box::new(Yardstick::default()));
}}

#[derive(Clone, Default)]
struct Yardstick {
    mode: String,
}

impl Context for Yardstick {}

impl RootContext for Yardstick {
    fn on_configure(&mut self, _: usize) -> bool {
        self.mode = String::from_utf8(self.get_plugin_configuration().unwrap()).unwrap();
        true
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, _: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(self.clone()))
    }
}

impl HttpContext for Yardstick {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        if self.mode == "noop" { Action::Continue } else { Action::Pause }
    }

    fn on_http_request_body(&mut self, size: usize, ended: bool) -> Action {
        if self.mode == "noop" {
            return Action::Continue;
        }
        if !ended {
            return Action::Pause;
        }
        let body = self.get_http_request_body(0, size).unwrap();
        if self.mode == "floor" {
            for key in ["tenant", "model", "tenant", "model"] {
                let (_, version) = self.get_shared_data(key);
                self.set_shared_data(key, body.get(..64), version).unwrap();
            }
            for name in ["x-cluster", ":authority", "authorization"] {
                self.set_http_request_header(name, Some("provider"));
            }
            return Action::Continue;
        }
        if self.mode == "count" {
            let count = count(&self.get_http_request_header("x-counter").unwrap(), str::from_utf8(&body).unwrap());
            self.send_http_response(200, Vec::new(), Some(count.to_string().as_bytes()));
            return Action::Pause;
        }
        let request: Value = serde_json::from_slice(&body).unwrap();
        if self.mode == "parse-tiktoken" {
            let texts = request["messages"].as_array().unwrap().iter().filter_map(|it| it["content"].as_str());
            std::hint::black_box(texts.map(|text| count("tiktoken o200k", text)).sum::<u64>());
        }
        std::hint::black_box(request);
        Action::Continue
    }
}

fn count(counter: &str, text: &str) -> u64 {
    match counter {
        "sluice o200k" => sluice_tokens::count(Encoding::O200k, text),
        "sluice cl100k" => sluice_tokens::count(Encoding::Cl100k, text),
        "tiktoken o200k" => o200k_base_singleton().encode_ordinary(text).len() as u64,
        "tiktoken cl100k" => cl100k_base_singleton().encode_ordinary(text).len() as u64,
        _ => 0,
    }
}
