//! The names by which the filter and Envoy's configuration meet.

/// Set by the filter; the route takes its cluster from it.
pub const CLUSTER_HEADER: &str = "x-sluice-cluster";
/// Set by the filter on a reply to make the outer hop try again.
pub const RETRY_HEADER: &str = "x-sluice-retry";

/// The internal listener that hosts the filter, its statistics and the cluster that leads to it.
pub const HOP: &str = "sluice_hop";
/// Stamped by the outer hop: the same for every attempt of one request.
pub const HOP_ID_HEADER: &str = "x-sluice-hop-id";
/// Stamped by the outer hop: the URI names, the DNS names and the subject of the peer's certificate.
pub const HOP_PRINCIPAL_HEADER: &str = "x-sluice-hop-principal";
pub const PRINCIPAL_SEPARATOR: &str = "|";
/// Stamped by the outer hop: the verified JWT claims, as JSON.
pub const HOP_CLAIMS_HEADER: &str = "x-sluice-hop-claims";
/// Starts every stamped value. Envoy keeps the caller's header when the value to overwrite it with is empty.
pub const HOP_PREFIX: &str = "v=";

/// Answered without a credential: 200 once the proxy can admit requests, 503 while it waits for the sidecar.
pub const READY_PATH: &str = "/sluice/ready";

/// The filter state, `wasm.sluice`, that holds one JSON object for the access log.
pub const LOG_PROPERTY: &str = "sluice";
/// As the filter's `root_id`: nothing reads that object, so it is not made.
pub const UNLOGGED: &str = "unlogged";

/// The labels that the filter writes into metric names as `LABEL=.=VALUE;.;`.
pub const METRIC_LABELS: [&str; 11] = [
    "tenant",
    "class",
    "profile",
    "account",
    "decision",
    "standing",
    "limiter",
    "cause",
    "gen_ai_provider_name",
    "gen_ai_request_model",
    "gen_ai_token_type",
];
