//! Calls into the proxy. None of them can panic.
//!
//! The SDK's wrappers panic on a status that they do not expect, such as for a stream that has just ended, and on
//! text that is not UTF-8. A panic takes every stream of the worker with it.

use std::time::Duration;

use proxy_wasm::types::{BufferType, MapType, MetricType, StreamType};
use sluice_governor::Time;
use sluice_governor::proxy::SharedData;

const OK: u32 = 0;
const CAS_MISMATCH: u32 = 8;
/// As a version, it creates a key that is missing and matches none that exists.
const ONLY_IF_MISSING: u32 = u32::MAX;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_get_current_time_nanoseconds(time: *mut u64) -> u32;
    safe fn proxy_set_tick_period_milliseconds(period: u32) -> u32;
    safe fn proxy_set_effective_context(context: u32) -> u32;
    safe fn proxy_continue_stream(stream: StreamType) -> u32;
    safe fn proxy_close_stream(stream: StreamType) -> u32;
    fn proxy_get_buffer_bytes(
        buffer: BufferType,
        start: usize,
        len: usize,
        out: *mut *mut u8,
        out_len: *mut usize,
    ) -> u32;
    fn proxy_set_buffer_bytes(buffer: BufferType, start: usize, len: usize, data: *const u8, data_len: usize) -> u32;
    fn proxy_get_header_map_pairs(map: MapType, out: *mut *mut u8, out_len: *mut usize) -> u32;
    fn proxy_set_header_map_pairs(map: MapType, pairs: *const u8, pairs_len: usize) -> u32;
    fn proxy_replace_header_map_value(
        map: MapType,
        name: *const u8,
        name_len: usize,
        value: *const u8,
        value_len: usize,
    ) -> u32;
    fn proxy_remove_header_map_value(map: MapType, name: *const u8, name_len: usize) -> u32;
    fn proxy_get_property(path: *const u8, path_len: usize, out: *mut *mut u8, out_len: *mut usize) -> u32;
    fn proxy_set_property(path: *const u8, path_len: usize, value: *const u8, value_len: usize) -> u32;
    fn proxy_get_shared_data(
        key: *const u8,
        key_len: usize,
        out: *mut *mut u8,
        out_len: *mut usize,
        cas: *mut u32,
    ) -> u32;
    fn proxy_set_shared_data(key: *const u8, key_len: usize, value: *const u8, value_len: usize, cas: u32) -> u32;
    fn proxy_register_shared_queue(name: *const u8, name_len: usize, id: *mut u32) -> u32;
    fn proxy_enqueue_shared_queue(id: u32, value: *const u8, value_len: usize) -> u32;
    fn proxy_dequeue_shared_queue(id: u32, out: *mut *mut u8, out_len: *mut usize) -> u32;
    fn proxy_define_metric(kind: MetricType, name: *const u8, name_len: usize, id: *mut u32) -> u32;
    safe fn proxy_increment_metric(id: u32, offset: i64) -> u32;
    safe fn proxy_record_metric(id: u32, value: u64) -> u32;
    fn proxy_send_local_response(
        status: u32,
        details: *const u8,
        details_len: usize,
        body: *const u8,
        body_len: usize,
        pairs: *const u8,
        pairs_len: usize,
        grpc_status: i32,
    ) -> u32;
}

// SAFETY, for every block below: the host reads only the given bytes of a live slice, and writes only to the given
// local variables.

/// Takes ownership of the bytes that `call` has the host allocate.
fn returned(call: impl FnOnce(*mut *mut u8, *mut usize) -> u32) -> Option<Vec<u8>> {
    let (mut data, mut len) = (std::ptr::null_mut(), 0);
    let status = call(&raw mut data, &raw mut len);
    // SAFETY: the host got the memory from the SDK's `proxy_on_memory_allocate`, with exactly this capacity.
    (status == OK).then(|| if data.is_null() { Vec::new() } else { unsafe { Vec::from_raw_parts(data, len, len) } })
}

pub fn now() -> Time {
    let mut nanos = 0;
    unsafe { proxy_get_current_time_nanoseconds(&raw mut nanos) };
    Time(nanos / 1_000_000)
}

pub fn tick_every(millis: u32) {
    proxy_set_tick_period_milliseconds(millis);
}

/// Makes the calls that follow act on a stream or root. Says whether it still exists.
pub fn enter(context: u32) -> bool {
    proxy_set_effective_context(context) == OK
}

pub fn resume_request() {
    proxy_continue_stream(StreamType::HttpRequest);
}

pub fn resume_response() {
    proxy_continue_stream(StreamType::HttpResponse);
}

pub fn reset_response() {
    proxy_close_stream(StreamType::HttpResponse);
}

/// The first `len` bytes of a buffer.
pub fn buffer(buffer: BufferType, len: usize) -> Vec<u8> {
    let read = || returned(|out, out_len| unsafe { proxy_get_buffer_bytes(buffer, 0, len, out, out_len) });
    (len > 0).then(read).flatten().unwrap_or_default()
}

/// Replaces the first `len` bytes of a buffer. Says whether the host allowed it.
pub fn replace_start(buffer: BufferType, len: usize, data: &[u8]) -> bool {
    unsafe { proxy_set_buffer_bytes(buffer, 0, len, data.as_ptr(), data.len()) == OK }
}

pub fn pairs(map: MapType) -> Vec<u8> {
    returned(|out, out_len| unsafe { proxy_get_header_map_pairs(map, out, out_len) }).unwrap_or_default()
}

/// Says whether the host allowed it.
pub fn set_pairs(map: MapType, pairs: &[u8]) -> bool {
    unsafe { proxy_set_header_map_pairs(map, pairs.as_ptr(), pairs.len()) == OK }
}

/// Replaces every header of that name. Says whether the host allowed it.
pub fn set_header(map: MapType, name: &[u8], value: &[u8]) -> bool {
    unsafe { proxy_replace_header_map_value(map, name.as_ptr(), name.len(), value.as_ptr(), value.len()) == OK }
}

/// Says whether the host allowed it.
pub fn remove_header(map: MapType, name: &[u8]) -> bool {
    unsafe { proxy_remove_header_map_value(map, name.as_ptr(), name.len()) == OK }
}

pub fn property(path: &[&str]) -> Option<Vec<u8>> {
    let path = path.join("\0");
    returned(|out, out_len| unsafe { proxy_get_property(path.as_ptr(), path.len(), out, out_len) })
}

pub fn text_property(path: &[&str]) -> Option<String> {
    String::from_utf8(property(path)?).ok().filter(|text| !text.is_empty())
}

pub fn set_property(name: &str, value: &[u8]) {
    unsafe { proxy_set_property(name.as_ptr(), name.len(), value.as_ptr(), value.len()) };
}

pub fn reply(status: u16, details: &str, pairs: &[u8], body: &[u8]) {
    let (details, body) = ((details.as_ptr(), details.len()), (body.as_ptr(), body.len()));
    unsafe {
        proxy_send_local_response(status.into(), details.0, details.1, body.0, body.1, pairs.as_ptr(), pairs.len(), -1)
    };
}

/// A shared queue of empty items. Each one is announced to the root that registered the queue last.
#[derive(Clone, Copy)]
pub struct Queue(pub u32);

impl Queue {
    pub fn register(name: &str) -> Queue {
        let mut id = 0;
        unsafe { proxy_register_shared_queue(name.as_ptr(), name.len(), &raw mut id) };
        Queue(id)
    }

    pub fn push(self) {
        unsafe { proxy_enqueue_shared_queue(self.0, b"".as_ptr(), 0) };
    }

    pub fn pop(self) {
        returned(|out, out_len| unsafe { proxy_dequeue_shared_queue(self.0, out, out_len) });
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Metric(Option<u32>);

impl Metric {
    pub fn define(kind: MetricType, name: &str) -> Metric {
        let mut id = 0;
        let status = unsafe { proxy_define_metric(kind, name.as_ptr(), name.len(), &raw mut id) };
        Metric((status == OK).then_some(id))
    }

    pub fn add(self, amount: u64) {
        if let (Some(id), Ok(amount @ 1..)) = (self.0, i64::try_from(amount)) {
            proxy_increment_metric(id, amount);
        }
    }

    pub fn record(self, value: u64) {
        if let Some(id) = self.0 {
            proxy_record_metric(id, value);
        }
    }
}

/// Starts a gRPC call and returns its token. The SDK must know of the call to deliver its answer, and its wrapper
/// expects every status that Envoy gives here.
pub fn grpc_call(
    service: &str,
    method: &str,
    metadata: Vec<(&str, &[u8])>,
    message: &[u8],
    timeout: Duration,
) -> Option<u32> {
    proxy_wasm::hostcalls::dispatch_grpc_call(service, sluice_proto::SERVICE, method, metadata, Some(message), timeout)
        .ok()
}

/// The data that all workers with this `vm_id` share.
pub struct Shared;

impl SharedData for Shared {
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        let mut version = 0;
        let value =
            returned(|out, len| unsafe { proxy_get_shared_data(key.as_ptr(), key.len(), out, len, &raw mut version) });
        value.map(|value| (value, version))
    }

    fn set(&self, key: &str, value: &[u8], version: Option<u32>) -> bool {
        let version = version.unwrap_or(ONLY_IF_MISSING);
        unsafe { proxy_set_shared_data(key.as_ptr(), key.len(), value.as_ptr(), value.len(), version) != CAS_MISMATCH }
    }
}
