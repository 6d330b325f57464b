//! What a run is made of: accounts, callers, proxies and faults. Times are milliseconds from its start.

use std::ops::Range;

use sluice_simulator::account::{Limits, Rules};
use sluice_simulator::workload::{Arrival, Workload};

pub const SECOND: u64 = 1000;
pub const MINUTE: u64 = 60 * SECOND;

/// The accounts that most scenarios use, and their sum.
pub const THREE_ACCOUNTS: [u64; 3] = [100_000, 60_000, 40_000];
pub const QUOTA: u64 = 200_000;

#[derive(Clone, Copy)]
pub struct Layout {
    pub name: &'static str,
    pub proxies: usize,
    pub workers: usize,
    pub sidecar: bool,
}

pub const ALONE: Layout = Layout { name: "no sidecar", proxies: 1, workers: 4, sidecar: false };
pub const SINGLE: Layout = Layout { name: "1 proxy", proxies: 1, workers: 2, sidecar: true };
pub const LARGE_FLEET: Layout = Layout { name: "100 proxies", proxies: 100, workers: 1, sidecar: true };

/// Eight proxies, or as many as `SLUICE_PROXIES` says.
pub fn fleet() -> Layout {
    let proxies = std::env::var("SLUICE_PROXIES").map_or(8, |count| count.parse().expect("SLUICE_PROXIES"));
    Layout { name: format!("{proxies} proxies").leak(), proxies, workers: 1, sidecar: true }
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It loses what it has not stored, which is up to half a second of changes.
    SidecarStops,
    SidecarStarts,
    SidecarLosesStore,
    ProxyDies(usize),
    /// The first worker of this proxy is replaced by a new one.
    WorkerDies(usize),
    /// The proxy reaches providers, but its calls to the sidecar time out.
    CutOff(usize),
    Reconnected(usize),
}

pub struct Flow {
    /// The key of a tenant or team. Without one, the flow goes straight to the first account.
    pub caller: Option<String>,
    pub arrivals: Vec<Arrival>,
}

pub struct Scenario {
    pub seed: u64,
    pub layout: Layout,
    pub length: u64,
    /// For each account, its fields in the policy and what it really enforces. They are named `a0`, `a1`, and so on.
    pub accounts: Vec<(String, Rules)>,
    /// More fields of the provider `p`, and the rest of the policy. Every request asks for the profile or model `m`.
    pub provider: &'static str,
    pub policy: String,
    pub flows: Vec<Flow>,
    pub faults: Vec<(u64, Fault)>,
    pub limit_headers: bool,
    /// How long a reply takes. By default its length decides.
    pub generation: Option<Range<u64>>,
    /// Requests are turns of conversations, of which this many go on at a time.
    pub conversations: Option<u64>,
    /// Sluice is told which conversation a request belongs to.
    pub affinity: bool,
}

pub fn tpm(tpm: u64) -> Rules {
    Rules { limits: Limits { tpm: Some(tpm), ..Limits::default() }, ..Rules::default() }
}

/// The default traffic, offering this many tokens a minute.
pub fn offering(tokens: u64) -> Workload {
    Workload::default().offering_tpm(tokens as f64)
}

impl Scenario {
    /// Half an hour with one tenant, `a`, and accounts whose limits the policy states truly.
    pub fn new(seed: u64, layout: Layout, accounts: &[u64]) -> Scenario {
        Scenario {
            seed,
            layout,
            length: 30 * MINUTE,
            accounts: accounts.iter().map(|limit| (format!("models: {{m: {{tpm: {limit}}}}}"), tpm(*limit))).collect(),
            provider: "",
            policy: "tenants: {a: {}}".into(),
            flows: Vec::new(),
            faults: Vec::new(),
            limit_headers: false,
            generation: None,
            conversations: None,
            affinity: true,
        }
    }

    pub fn lasting(self, length: u64) -> Scenario {
        Scenario { length, ..self }
    }

    pub fn policy(self, policy: impl Into<String>) -> Scenario {
        Scenario { policy: policy.into(), ..self }
    }

    pub fn faults(self, faults: impl Into<Vec<(u64, Fault)>>) -> Scenario {
        Scenario { faults: faults.into(), ..self }
    }

    pub fn arrivals(&self, workload: Workload, span: Range<u64>) -> impl Iterator<Item = Arrival> + use<> {
        let all = workload.arrivals(self.seed * 1000 + self.flows.len() as u64);
        all.map(move |it| Arrival { at_ms: it.at_ms + span.start, ..it }).take_while(move |it| it.at_ms < span.end)
    }

    /// `caller` is `TENANT` or `TENANT/TEAM`.
    pub fn sending(mut self, caller: &str, arrivals: impl IntoIterator<Item = Arrival>) -> Scenario {
        let level = if caller.contains('/') { "team" } else { "tenant" };
        self.flows.push(Flow { caller: Some(format!("{level}/{caller}")), arrivals: arrivals.into_iter().collect() });
        self
    }

    pub fn flow_from(self, start: u64, caller: &str, workload: Workload) -> Scenario {
        let arrivals = self.arrivals(workload, start..self.length);
        self.sending(caller, arrivals)
    }

    pub fn flow(self, caller: &str, workload: Workload) -> Scenario {
        self.flow_from(0, caller, workload)
    }

    pub fn policy_text(&self) -> String {
        let account = |(place, (fields, _)): (usize, &(String, Rules))| format!("a{place}: {{{fields}}}");
        let accounts = self.accounts.iter().enumerate().map(account).collect::<Vec<_>>().join(", ");
        let provider = format!("kind: openai-compatible, url: 'http://127.0.0.1/v1', accounts: {{{accounts}}}");
        let sidecar = if self.layout.sidecar { "sidecar: {}" } else { "" };
        format!("identity: header\nproviders: {{p: {{{provider}, {}}}}}\n{sidecar}\n{}", self.provider, self.policy)
    }
}
