//! What a fleet costs one sidecar.
//!
//! ```text
//! cargo run --release -p sluice-sidecar --example fleet -- PROXIES REQUESTS_PER_SECOND LOAD [STORE]
//! ```
//!
//! The sidecar is a child process with one runtime thread. Each proxy is the engine that the filter runs, on its own
//! gRPC connection. `LOAD` is the offered tokens as a multiple of the providers' limits. Linux only.

mod proxy;

use std::cell::RefCell;
use std::process::Stdio;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Map, json};
use sluice_governor::Policy;
use sluice_sidecar::Options;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;
use tokio::time::sleep;

use proxy::{Counts, INPUT_TOKENS, MODEL, OUTPUT_TOKENS, Proxy, TENANTS};

/// Longer than the window, so that the measured time is the steady state.
const WARM_UP: Duration = Duration::from_secs(15);
const MEASURED: Duration = Duration::from_secs(20);
const WINDOW_SECONDS: f64 = 10.0;
const ACCOUNTS: u32 = 3;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", policy, store @ ..] => serve(policy, store.first().copied()).await,
        [proxies, rate, load, store @ ..] => {
            tokio::task::LocalSet::new().run_until(measure(proxies.parse()?, rate.parse()?, load.parse()?, store)).await
        }
        _ => bail!("usage: fleet PROXIES REQUESTS_PER_SECOND LOAD [STORE]"),
    }
}

/// Prints its address, and serves until standard input ends.
async fn serve(policy: &str, store: Option<&str>) -> Result<()> {
    let (data, any_port) = (tempfile::tempdir()?, ([127, 0, 0, 1], 0).into());
    let defaults = Options::new(Policy::parse(policy)?, data.path())?;
    let store = store.map_or(Ok(defaults.store), str::parse)?;
    let mut sidecar =
        sluice_sidecar::start(Options { store, listen: any_port, admin_listen: any_port, ..defaults }).await?;
    sidecar.active().await?;
    println!("{}", sidecar.address);
    tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
    sidecar.stop().await
}

fn policy(rate: f64, load: f64) -> Result<Policy> {
    let requests = rate * WINDOW_SECONDS / f64::from(ACCOUNTS) / load;
    let tokens = requests * (INPUT_TOKENS + OUTPUT_TOKENS) as f64;
    let window = json!({"per": format!("{WINDOW_SECONDS}s"), "tokens": tokens as u64, "requests": 2 * requests as u64});
    let account = |number| (format!("a{number}"), json!({"keys": "KEY", "models": {MODEL: {"windows": [window]}}}));
    let limits = json!({"rpm": 1e9, "tpd": 1e13});
    let tenant =
        |number| (format!("t{number}"), json!({"match": {"principal": format!("t{number}")}, "limits": limits}));
    let policy = json!({
        "identity": "principal",
        "providers": {"openai": {"accounts": (0..ACCOUNTS).map(account).collect::<Map<_, _>>()}},
        "tenants": (0..TENANTS).map(tenant).collect::<Map<_, _>>(),
        "sidecar": {},
    });
    Ok(Policy::parse(&policy.to_string())?)
}

async fn measure(proxies: u32, rate: f64, load: f64, store: &[&str]) -> Result<()> {
    let policy = Arc::new(policy(rate, load)?);
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["serve", &policy.source.json]).args(store).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut sidecar = command.spawn()?;
    let output = BufReader::new(sidecar.stdout.take().context("no output")?);
    let address = output.lines().next_line().await?.context("the sidecar did not start")?;
    let (pid, counts) = (sidecar.id().context("the sidecar ended")?, Rc::new(RefCell::new(Counts::default())));

    let mut fleet = tokio::task::JoinSet::new();
    for number in 0..proxies {
        let proxy = Proxy::connect(&address, policy.clone(), number.into(), counts.clone()).await?;
        fleet.spawn_local(proxy.run(rate / f64::from(proxies)));
    }
    sleep(WARM_UP).await;
    let (_, sidecar_before, own_before) = (counts.take(), cpu_seconds(pid)?, cpu_seconds(std::process::id())?);
    sleep(MEASURED).await;
    let (mut counts, seconds) = (counts.take(), MEASURED.as_secs_f64());
    let sidecar_cores = (cpu_seconds(pid)? - sidecar_before) / seconds;
    let own_cores = (cpu_seconds(std::process::id())? - own_before) / seconds;
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let memory = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no memory figure")?.trim();
    fleet.shutdown().await;
    sidecar.wait().await?;

    counts.sync_times.sort_unstable();
    let (syncs, per_second) = (&counts.sync_times, |count: u64| count as f64 / seconds);
    let part = |count: u64| 100.0 * count as f64 / counts.offered as f64;
    let percentile = |rank: usize| syncs.get(syncs.len() * rank / 100).copied().unwrap_or_default();
    println!("sidecar     {sidecar_cores:.2} cores, {memory} at most (the proxies took {own_cores:.2} cores)");
    println!("requests    {:.0}/s offered, {:.1}% served", per_second(counts.offered), part(counts.served));
    println!("            {:.1}% met a lapsed lease", part(counts.unleased));
    println!(
        "Sync        {:.0}/s, p50 {:.1?}, p99 {:.1?}",
        per_second(syncs.len() as u64),
        percentile(50),
        percentile(99)
    );
    println!("Admit       {:.0}/s", per_second(counts.admits));
    println!("Record      {:.0}/s", per_second(counts.records));
    Ok(())
}

/// User and system time of all threads.
fn cpu_seconds(pid: u32) -> Result<f64> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let ticks: Result<f64, _> = stat.split(' ').skip(13).take(2).map(str::parse::<f64>).sum();
    Ok(ticks? / TICKS_PER_SECOND)
}
