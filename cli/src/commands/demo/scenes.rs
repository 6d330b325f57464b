//! The accounts, policy, traffic and figures of each scene.

use std::net::SocketAddr;

use anyhow::Result;
use serde_json::{Map, json};
use sluice_governor::Policy;
use sluice_sidecar::ClientKey;
use sluice_simulator::account::{Limits, Rules};
use sluice_simulator::load::{Flow, FlowReport, Plan, Report, Target};
use sluice_simulator::server::{self, AccountConfig, Config, Provider};
use sluice_simulator::workload::Workload;

use super::table::{Row, percent};

pub const WINDOW_MS: u64 = 5_000;
pub const SCENE_MS: u64 = 3 * WINDOW_MS;

const MODEL: &str = "gpt-4o-mini";
const CHAT_SHARE: f64 = 0.3;

/// A name, and tokens a window.
type Account = (&'static str, u64);

#[derive(Clone, Copy)]
pub enum Scene {
    Overload,
    NoisyNeighbour,
}

/// What one tenant sends.
struct Traffic {
    tenant: &'static str,
    /// As a multiple of the quota.
    load: f64,
    start_ms: u64,
}

impl Scene {
    pub fn introduction(self) -> &'static str {
        match self {
            Scene::Overload => "1. Overload: three accounts are offered three times their quota.",
            Scene::NoisyNeighbour => {
                "2. A noisy neighbour: a batch job offers three times one account's quota.\n   \
                 Then a chat app, which is guaranteed 30%, wakes up and asks for 20%."
            }
        }
    }

    fn accounts(self) -> &'static [Account] {
        match self {
            Scene::Overload => &[("large", 50_000), ("medium", 30_000), ("small", 20_000)],
            Scene::NoisyNeighbour => &[("shared", 100_000)],
        }
    }

    fn quota(self) -> u64 {
        self.accounts().iter().map(|(_, tokens)| tokens).sum()
    }

    fn traffic(self) -> &'static [Traffic] {
        match self {
            Scene::Overload => &[Traffic { tenant: "chat", load: 3.0, start_ms: 0 }],
            Scene::NoisyNeighbour => &[
                Traffic { tenant: "batch", load: 3.0, start_ms: 0 },
                Traffic { tenant: "chat", load: 0.2, start_ms: WINDOW_MS + WINDOW_MS / 2 },
            ],
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Side {
    Direct,
    Governed,
}

const SIDES: [Side; 2] = [Side::Direct, Side::Governed];

fn flow_name(side: Side, tenant: &str) -> String {
    format!("{side:?}/{tenant}")
}

pub fn goes_through_sluice(flow: &str) -> bool {
    flow.starts_with(&flow_name(Side::Governed, ""))
}

/// The two providers, and the tenants' keys.
pub struct Stage {
    direct: Provider,
    governed: Provider,
    chat: ClientKey,
    batch: ClientKey,
}

impl Stage {
    pub async fn set() -> Result<Stage> {
        let account = |&(name, tokens): &Account| {
            let limits = Limits { tpm: Some(tokens), ..Limits::default() };
            let rules = Rules { limits, window_ms: WINDOW_MS, ..Rules::default() };
            // The headers would state each limit as one for a real minute.
            (name.to_owned(), AccountConfig { rules, limit_headers: false, ..AccountConfig::default() })
        };
        let config = Config { accounts: all_accounts().map(account).collect(), keep_requests: 0, ..Config::default() };
        let (direct, governed) = (server::start(config.clone()).await?, server::start(config).await?);
        Ok(Stage { direct, governed, chat: ClientKey::mint()?, batch: ClientKey::mint()? })
    }

    /// A simulated account's key is its name.
    pub fn provider_keys() -> Vec<(String, String)> {
        all_accounts().map(|(name, _)| (key_variable(name), name.to_string())).collect()
    }

    pub fn policy(&self, scene: Scene) -> Result<Policy> {
        let account = |&(name, tokens): &Account| {
            let windows = json!([{"tokens": tokens, "per": format!("{WINDOW_MS}ms")}]);
            (name.to_owned(), json!({"keys": key_variable(name), "models": {MODEL: {"windows": windows}}}))
        };
        let accounts: Map<_, _> = scene.accounts().iter().map(account).collect();
        let keys = |key: &ClientKey| json!({"demo": {"sha256": key.sha256}});
        let tenants = match scene {
            Scene::Overload => json!({"chat": {"api_keys": keys(&self.chat)}}),
            Scene::NoisyNeighbour => json!({
                "chat": {"share": CHAT_SHARE, "api_keys": keys(&self.chat)},
                "batch": {"class": "batch", "api_keys": keys(&self.batch)},
            }),
        };
        let policy = json!({
            "providers": {"openai": {"url": self.governed.url() + "/v1", "accounts": accounts}},
            "classes": {"batch": {"max_wait": "500ms"}},
            "tenants": tenants,
        });
        Ok(Policy::parse(&policy.to_string())?)
    }

    pub fn plan(&self, scene: Scene, gateway: SocketAddr, duration_ms: u64) -> Plan {
        let sizes =
            Workload { mean_prompt_tokens: 500.0, median_output_tokens: 50.0, max_tokens: 256, ..Workload::default() };
        let quota_per_minute = (scene.quota() * 60_000 / WINDOW_MS) as f64;
        let mut plan = Plan::default();
        for (seed, traffic) in (1..).zip(scene.traffic()) {
            let calls = Flow {
                model: MODEL.into(),
                workload: sizes.offering_tpm(traffic.load * quota_per_minute),
                start_delay_ms: traffic.start_ms,
                duration_ms: duration_ms - traffic.start_ms,
                seed,
                ..Flow::default()
            };
            // Without Sluice, callers take the accounts in turn.
            let account_keys = scene.accounts().iter().map(|(name, _)| name.to_string()).collect();
            let tenant_key = if traffic.tenant == "batch" { &self.batch } else { &self.chat };
            for (side, url, keys) in [
                (Side::Direct, self.direct.url(), account_keys),
                (Side::Governed, format!("http://{gateway}"), vec![tenant_key.secret.clone()]),
            ] {
                let flow = Flow { targets: vec![Target::new(url + "/v1")], keys, ..calls.clone() };
                plan.flows.insert(flow_name(side, traffic.tenant), flow);
            }
        }
        plan
    }

    /// Every figure is the provider's or the callers' own count, not Sluice's.
    pub fn outcome(&self, scene: Scene, report: &Report) -> Vec<Row> {
        let row = |label, figure: &dyn Fn(Side) -> String| (label, SIDES.map(figure));
        let flow = |side, tenant| &report.flows[&flow_name(side, tenant)];
        let flows = |side| scene.traffic().iter().map(move |traffic| flow(side, traffic.tenant));
        let provider = |side| {
            let totals = if let Side::Direct = side { self.direct.totals() } else { self.governed.totals() };
            let totals = scene.accounts().iter().map(|(name, _)| &totals[*name]);
            totals.fold((0, 0), |(refused, calls), it| (refused + it.refused, calls + it.calls))
        };
        let used = |tokens| percent(tokens, scene.quota() * SCENE_MS / WINDOW_MS);
        let served = |flow: &FlowReport| format!("{} of {}", flow.with_status(200), flow.sent);

        let mut rows = match scene {
            Scene::Overload => vec![row("calls served", &|side| served(flow(side, "chat")))],
            Scene::NoisyNeighbour => vec![
                row("chat calls served", &|side| served(flow(side, "chat"))),
                row("batch calls served", &|side| served(flow(side, "batch"))),
            ],
        };
        rows.extend([
            row("calls that reached the provider", &|side| provider(side).1.to_string()),
            row("provider 429s", &|side| {
                let (refused, calls) = provider(side);
                format!("{refused} ({})", percent(refused, calls))
            }),
            row("quota used", &|side| used(flows(side).map(tokens_in_time).sum())),
        ]);
        rows
    }
}

/// A call that waited past the end of the scene drew on the next window's quota.
fn tokens_in_time(flow: &FlowReport) -> u64 {
    flow.tokens_by_second.iter().take(SCENE_MS as usize / 1000).sum()
}

fn all_accounts() -> impl Iterator<Item = &'static Account> {
    [Scene::Overload, Scene::NoisyNeighbour].into_iter().flat_map(Scene::accounts)
}

fn key_variable(account: &str) -> String {
    format!("SLUICE_DEMO_KEY_{}", account.to_uppercase())
}
