//! The SDK's contexts. They hold no state of their own: a tick must reach any request, so all of it is the gateway's.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, BufferType, ContextType, MapType};

use crate::exchange::Exchange;
use crate::gateway::{Core, Filter, Gateway, TICK_MILLIS, Vm};
use crate::{headers, host};

thread_local! {
    static VM: RefCell<Vm> = RefCell::new(Vm::new());
}

#[derive(Clone, Default)]
struct Handle(Rc<RefCell<Option<Gateway>>>);

impl Handle {
    /// Runs one callback. Envoy defers whatever would call back in, so nothing is borrowed already.
    fn run<R>(&self, callback: impl FnOnce(&mut Filter<'_>, &mut Exchanges) -> R) -> Option<R> {
        VM.with(|vm| {
            let (mut vm, mut gateway) = (vm.try_borrow_mut().ok()?, self.0.try_borrow_mut().ok()?);
            let Gateway { core, exchanges } = gateway.as_mut()?;
            Some(callback(&mut Filter::new(core, &mut vm), exchanges))
        })
    }
}

pub type Exchanges = foldhash::HashMap<u32, Box<Exchange>>;

pub struct Root {
    id: u32,
    gateway: Handle,
}

impl Root {
    pub fn new(id: u32) -> Root {
        Root { id, gateway: Handle::default() }
    }
}

impl Context for Root {
    fn on_grpc_call_response(&mut self, token: u32, status: u32, size: usize) {
        self.gateway.run(|filter, exchanges| {
            let message = (status == 0).then(|| host::buffer(BufferType::GrpcReceiveBuffer, size));
            // A call that fails at once is reported from inside the callback that made it.
            if message.is_some() {
                filter.renew_actions();
            }
            filter.on_sidecar_response(token, status, message.as_deref());
            filter.act(exchanges);
        });
    }

    fn on_done(&mut self) -> bool {
        self.gateway.run(|filter, _| filter.core.worker.post());
        true
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, size: usize) -> bool {
        match Core::new(self.id, &host::buffer(BufferType::PluginConfiguration, size)) {
            Ok(core) => {
                self.gateway = Handle(Rc::new(RefCell::new(Some(Gateway { core, exchanges: Exchanges::default() }))));
                host::tick_every(TICK_MILLIS);
                true
            }
            Err(message) => {
                log::error!("the policy is refused: {message}");
                false
            }
        }
    }

    fn on_tick(&mut self) {
        self.gateway.run(|filter, exchanges| filter.tick(exchanges));
    }

    fn on_queue_ready(&mut self, bell: u32) {
        host::Queue(bell).pop();
        self.gateway.run(|filter, exchanges| {
            filter.renew_actions();
            filter.run_batch(exchanges);
            filter.act(exchanges);
        });
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Stream { id, gateway: self.gateway.clone() }))
    }
}

struct Stream {
    id: u32,
    gateway: Handle,
}

impl Stream {
    fn run<R>(&self, step: impl FnOnce(&mut Filter<'_>, &mut Exchange) -> R) -> Option<R> {
        self.gateway.run(|filter, exchanges| Some(step(filter, exchanges.get_mut(&self.id)?))).flatten()
    }
}

impl Context for Stream {}

/// A request is always held here, so nothing passes that the filter has not rewritten.
impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _: usize, ended: bool) -> Action {
        self.gateway.run(|filter, exchanges| exchanges.insert(self.id, filter.on_request_headers(self.id, ended)));
        Action::Pause
    }

    fn on_http_request_body(&mut self, buffered: usize, ended: bool) -> Action {
        self.run(|filter, exchange| filter.on_request_body(exchange, Some(buffered), ended));
        Action::Pause
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        // They would reach an HTTP/2 provider past the allow-list of headers.
        host::set_pairs(MapType::HttpRequestTrailers, &headers::encode(&[]));
        self.run(|filter, exchange| filter.on_request_body(exchange, None, true));
        Action::Pause
    }

    fn on_http_response_headers(&mut self, _: usize, ended: bool) -> Action {
        self.run(|filter, exchange| filter.on_response_headers(exchange, ended)).unwrap_or(Action::Continue)
    }

    fn on_http_response_body(&mut self, size: usize, ended: bool) -> Action {
        self.run(|filter, exchange| filter.on_response_body(exchange, Some(size), ended)).unwrap_or(Action::Continue)
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        self.run(|filter, exchange| filter.on_response_body(exchange, None, true)).unwrap_or(Action::Continue)
    }

    /// Envoy calls this once for every stream, however it ended.
    fn on_log(&mut self) {
        self.gateway.run(|filter, exchanges| {
            if let Some(mut exchange) = exchanges.remove(&self.id) {
                filter.on_stream_end(&mut exchange);
            }
        });
    }
}
