//! `sluice demo`: each scene sends the same calls to two copies of a strict provider, one of them behind Sluice.

mod scenes;
mod table;

use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::Result;
use sluice_simulator::load;
use tempfile::TempDir;

use crate::gateway::{Gateway, Options};
use crate::print;
use crate::signals::StopSignals;
use scenes::{SCENE_MS, Scene, Stage, WINDOW_MS};

const KEEP_MS: u64 = 3_600_000;

#[derive(clap::Args)]
pub struct Args {
    /// Afterwards, keep it running under live traffic until Ctrl-C, for at most an hour.
    #[arg(long)]
    keep: bool,
    /// The gateway's port; 0 picks a free one.
    #[arg(long, default_value_t = 0)]
    port: u16,
}

pub async fn run(args: Args) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let stage = Stage::set().await?;
    let data = TempDir::with_prefix("sluice-demo-")?;
    let options = Options {
        port: args.port,
        workers: NonZeroU16::new(2),
        data: data.path().into(),
        access_log: None,
        environment: Stage::provider_keys(),
    };
    let mut gateway = Gateway::start(&stage.policy(Scene::Overload)?, options).await?;
    let played = tokio::select! {
        played = play(&stage, &mut gateway, args.keep) => played,
        () = signals.next() => Ok(()),
    };
    gateway.drain(Duration::from_secs(5)).await.and(gateway.stop().await).and(played)
}

async fn play(stage: &Stage, gateway: &mut Gateway, keep: bool) -> Result<()> {
    print(format!(
        "Real Envoy runs the filter in front of a simulated provider, whose \"minute\" lasts {} s.\n\
         Each scene takes {} s and sends the same calls without and with Sluice.\n\n{}",
        WINDOW_MS / 1000,
        SCENE_MS / 1000,
        gateway.links(),
    ))?;
    for scene in [Scene::Overload, Scene::NoisyNeighbour] {
        print(format!("\n{}\n\n", scene.introduction()))?;
        gateway.reload(&stage.policy(scene)?).await?;
        let report = load::run(stage.plan(scene, gateway.address, SCENE_MS)).await?;
        print(table::render(&stage.outcome(scene, &report)))?;
    }
    if keep {
        print(format!("\nThe second scene goes on for an hour. Ctrl-C stops it.\n\n{}", gateway.links()))?;
        let mut plan = stage.plan(Scene::NoisyNeighbour, gateway.address, KEEP_MS);
        plan.flows.retain(|name, _| scenes::goes_through_sluice(name));
        load::run(plan).await?;
    }
    Ok(())
}
