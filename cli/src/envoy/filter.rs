//! The filter, its module and its access log.

use std::path::Path;

use serde_json::{Value, json};
use sluice_governor::Policy;
use sluice_governor::wiring::LOG_PROPERTY;

use super::{extension, merged, typed};

/// The HTTP filter's name, and the `vm_id` under which all workers share one ledger.
pub const NAME: &str = "sluice";

/// See `build.rs`.
#[cfg(not(clippy))]
pub static MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sluice.wasm"));
#[cfg(clippy)]
pub static MODULE: &[u8] = &[];

pub fn wasm(policy: &Policy, module: &Path) -> Value {
    let variables = policy.spec.env_names();
    wasm_with(&policy.source.json, json!(variables), &variables.join(" "), local_code(&module.to_string_lossy()))
}

pub fn wasm_with(policy: &str, variables: Value, variables_line: &str, code: Value) -> Value {
    let config = json!({
        "name": NAME,
        // The route depends on the body, so the headers must wait for it.
        "allow_on_headers_stop_iteration": true,
        "failure_policy": "FAIL_RELOAD",
        "configuration": text(policy),
        "vm_config": {
            "vm_id": NAME,
            "runtime": "envoy.wasm.runtime.v8",
            "code": code,
            "environment_variables": {"host_env_keys": variables},
            // On an update Envoy 1.36 keeps a VM, with its old variables, unless this or the code differs.
            "configuration": text(variables_line),
        },
    });
    extension(NAME, "filters.http.wasm.v3.Wasm", json!({"config": config}))
}

pub fn local_code(path: &str) -> Value {
    json!({"local": {"filename": path}})
}

/// Takes the filter's place in a listener, so that `source` can replace the filter and touch no connection.
pub fn discovered(source: Value, type_urls: Value) -> Value {
    json!({"name": NAME, "config_discovery": {"config_source": source, "type_urls": type_urls}})
}

/// A `Struct` would reach the module as binary protobuf.
fn text(value: &str) -> Value {
    typed("google.protobuf.StringValue", json!({"value": value}))
}

/// One line of JSON for each attempt. No path or header is logged, since either can hold a key.
pub fn access_log(path: &Path) -> Value {
    // `json_format` would quote the filter's object, and `%FILTER_STATE%` would print a missing one as a bare `-`.
    let state = format!("'wasm.{LOG_PROPERTY}'");
    let fields = [
        r#""time":"%START_TIME%""#,
        r#""status":%RESPONSE_CODE%"#,
        r#""flags":"%RESPONSE_FLAGS%""#,
        r#""duration_ms":%DURATION%"#,
        r#""bytes_received":%BYTES_RECEIVED%"#,
        r#""bytes_sent":%BYTES_SENT%"#,
        &format!(r#""sluice":%CEL({state} in filter_state ? filter_state[{state}] : 'null')%"#),
    ];
    let format =
        json!({"log_format": {"text_format_source": {"inline_string": format!("{{{}}}\n", fields.join(","))}}});
    if path == Path::new("-") {
        return extension("envoy.access_loggers.stdout", "access_loggers.stream.v3.StdoutAccessLog", format);
    }
    let file = merged(format, json!({"path": path.to_string_lossy()}));
    extension("envoy.access_loggers.file", "access_loggers.file.v3.FileAccessLog", file)
}
