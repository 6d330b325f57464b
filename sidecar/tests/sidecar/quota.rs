//! Reports and tickets, from the socket to the authority and back.

use std::assert_matches;
use std::sync::Arc;
use std::time::Duration;

use sluice_governor::admission::{Demand, Input, Output};
use sluice_governor::fleet::{Extent, GaugeReport, PolicyRef, Reply, Report, ScopeReport, Synced, Ticket, Verdict};
use sluice_governor::ledger::Slot;
use sluice_governor::policy::{GaugeId, Period};
use sluice_governor::spec::MAX_POLICY_BYTES;
use sluice_governor::{Api, Meter, Needs, Policy, Span, Time};
use sluice_proto::v1::quota_client::QuotaClient;
use sluice_proto::{MAX_MESSAGE_BYTES, v1};
use sluice_sidecar::Running;
use sluice_sidecar::store::LEASE;
use tokio::task::JoinHandle;
use tonic::{Code, Status};

use crate::fixtures::*;
use crate::servers::Backing;

const MODEL: &str = "model/openai/main/gpt-4o-mini";
/// The proxy's clock, decades behind the sidecar's.
const NOW: Time = Time(1_000_000_000);

fn report(sequence: u64, scopes: Vec<ScopeReport>) -> Report {
    Report {
        proxy: 1,
        sequence,
        now: NOW,
        policy: PolicyRef { digest: Policy::parse(POLICY).unwrap().source.digest, json: None },
        extent: Extent::Everything,
        revision: 0,
        scopes,
        redeemed: Vec::new(),
        debits: Vec::new(),
        corrections: Vec::new(),
        news: Vec::new(),
    }
}

fn scope(key: &str, (meter, period): (Meter, Period), spent: u64, held: u64) -> ScopeReport {
    let recent = vec![Slot { expires: NOW + Span::DAY, amount: spent }];
    let gauge =
        GaugeReport { id: GaugeId { meter, period }, spent: spent as i64, held, ceiling: 0, recent, refunds: vec![] };
    ScopeReport { key: key.into(), born: 0, gauges: vec![gauge] }
}

fn in_flight(held: u64) -> Vec<ScopeReport> {
    vec![scope(MODEL, (Meter::Concurrency, Period::InFlight), 0, held)]
}

async fn sync(sidecar: &Running, report: &Report) -> Result<Reply, Status> {
    let reply = QuotaClient::new(channel(sidecar)).sync(v1::Report::from(report)).await?;
    Ok(reply.into_inner().try_into().unwrap())
}

/// Reports until the sidecar has warmed up.
async fn synced(sidecar: &Running, mut report: Report) -> Synced {
    let mut reply = Reply::NotReady;
    eventually(async || {
        report.sequence += 1;
        reply = sync(sidecar, &report).await.unwrap();
        reply != Reply::NotReady
    })
    .await;
    let Reply::Synced(synced) = reply else { panic!("{reply:?}") };
    synced
}

fn admit(sidecar: &Running) -> JoinHandle<Result<Verdict, Status>> {
    let demand = Demand {
        api: Api::Chat,
        count_only: false,
        inputs: [Input::default()].into_iter().collect(),
        output: Output { cap: Some(10), choices: 1, ..Output::default() },
        duration: None,
        needs: Needs::default(),
        conversation: None,
        pinned: None,
        moved: false,
        tried: Default::default(),
        seed: 0,
    };
    let ticket = Ticket {
        id: 5,
        proxy: 1,
        policy: report(0, Vec::new()).policy,
        caller: "key/shop/web".into(),
        user: 0,
        class: "batch".into(),
        profile: "gpt-4o-mini".into(),
        demand,
        waited: Span::ZERO,
        patience: Span::MINUTE,
    };
    let mut client = QuotaClient::new(channel(sidecar));
    tokio::spawn(async move { Ok(client.admit(v1::Ticket::from(&ticket)).await?.into_inner().try_into().unwrap()) })
}

async fn until_waiting(sidecar: &Running, requests: u64) {
    let queues = || sidecar.handle.with_authority(|authority, now| authority.status(now).queues).unwrap();
    eventually(async || queues().iter().map(|queue| queue.waiting).sum::<u64>() == requests).await;
}

#[tokio::test]
async fn a_ticket_waits_until_there_is_room_or_its_call_ends() {
    let backing = Backing::sqlite().await;
    let sidecar = active(&backing).await;
    synced(&sidecar, report(0, in_flight(1))).await;
    let leaving = admit(&sidecar);
    until_waiting(&sidecar, 1).await;
    leaving.abort();
    until_waiting(&sidecar, 0).await;

    let withdrawn = admit(&sidecar);
    until_waiting(&sidecar, 1).await;
    QuotaClient::new(channel(&sidecar)).withdraw(v1::Withdrawal { proxy: 1, ticket: 5 }).await.unwrap();
    assert_eq!(withdrawn.await.unwrap().unwrap_err().code(), Code::Unavailable);
    until_waiting(&sidecar, 0).await;

    synced(&sidecar, report(1000, in_flight(1))).await;
    let replaced = admit(&sidecar);
    until_waiting(&sidecar, 1).await;
    let staying = admit(&sidecar);
    assert_eq!(replaced.await.unwrap().unwrap_err().code(), Code::Unavailable);
    until_waiting(&sidecar, 1).await;
    synced(&sidecar, report(2000, in_flight(0))).await;
    let verdict = staying.await.unwrap().unwrap();
    assert_matches!(&verdict, Verdict::Granted { grant, .. } if grant.queued);

    let abandoned = admit(&sidecar);
    until_waiting(&sidecar, 1).await;
    sidecar.stop().await.unwrap();
    assert_eq!(abandoned.await.unwrap().unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn counts_and_overrides_outlive_a_crash_and_a_repeated_report_adds_nothing() {
    let used = |sidecar: &Running| {
        let status = sidecar.handle.with_authority(|authority, now| authority.status(now)).unwrap();
        let model = status.scopes.into_iter().find(|scope| &*scope.key == MODEL).unwrap();
        model.limits.into_iter().find(|limit| limit.name == "rpd").unwrap().used
    };
    let spent = |requests| report(0, vec![scope(MODEL, (Meter::Requests, Period::Day), requests, 0)]);
    for backing in [Backing::sqlite().await, Backing::redis().await] {
        let sidecar = active(&backing).await;
        sync(&sidecar, &spent(6)).await.unwrap();
        assert!(pause(&sidecar, "tenant/shop").await.unwrap().durable);
        drop(sidecar);

        let sidecar = active(&backing).await;
        assert_eq!(used(&sidecar), 6);
        let (_, overrides) = synced(&sidecar, spent(7)).await.overrides.unwrap();
        assert_eq!(used(&sidecar), 7);
        assert!(overrides.contains("tenant/shop"));
    }
}

#[tokio::test]
async fn it_asks_for_a_policy_that_it_does_not_know() {
    let backing = Backing::sqlite().await;
    let sidecar = active(&backing).await;
    let under = |digest, json: Option<&str>| Report {
        policy: PolicyRef { digest, json: json.map(Arc::from) },
        ..report(1, Vec::new())
    };
    assert_eq!(sync(&sidecar, &under(7, None)).await.unwrap(), Reply::UnknownPolicy);
    for _ in 0..2 {
        let refused = sync(&sidecar, &under(8, Some("colour: red"))).await.unwrap_err();
        assert!(refused.code() == Code::InvalidArgument && refused.message().contains("colour"), "{refused}");
    }
    let leases = synced(&sidecar, under(7, Some(&POLICY.replace("rpd: 10", "rpd: 77")))).await.leases;
    assert!(leases.iter().flat_map(|lease| &lease.gauges).any(|gauge| gauge.limit == 77), "{leases:?}");
}

#[tokio::test]
async fn the_largest_policy_fits_beside_ten_thousand_scopes() {
    let backing = Backing::sqlite().await;
    let sidecar = active(&backing).await;
    let busy = |user| {
        let mut scope = scope(&format!("user/shop#{user:016x}"), (Meter::Tokens, Period::Day), 1 << 20, 1 << 20);
        scope.gauges[0].recent = vec![Slot { expires: Time(1 << 41), amount: 1 << 20 }; 60];
        scope
    };
    let mut large = report(1, (0..10_000).map(busy).collect());
    large.policy.json = Some(" ".repeat(MAX_POLICY_BYTES).into());
    assert!(sync(&sidecar, &large).await.is_ok());
    large.policy.json = Some(" ".repeat(MAX_MESSAGE_BYTES).into());
    assert_eq!(sync(&sidecar, &large).await.unwrap_err().code(), Code::OutOfRange);
}

#[tokio::test]
async fn without_the_store_it_stops_serving_when_another_sidecar_has_answered_its_proxy() {
    let mut backing = Backing::redis().await;
    let sidecar = active(&backing).await;
    synced(&sidecar, report(0, Vec::new())).await;
    backing.servers[0].kill();
    eventually(async || sidecar.handle.health().store_error.is_some()).await;
    // No other sidecar can take over sooner. The error may be a write's, with the renewal still to fail.
    tokio::time::sleep(Duration::from_millis(LEASE.0)).await;

    // Reports that were merely lost are followed by a hello.
    assert_eq!(sync(&sidecar, &Report { extent: Extent::Hello, ..report(500, vec![]) }).await.unwrap(), Reply::Rejoin);
    synced(&sidecar, report(500, Vec::new())).await;
    assert!(!sidecar.handle.with_authority(|authority, _| authority.has_rival()).unwrap());

    sync(&sidecar, &Report { extent: Extent::Changes, ..report(1000, Vec::new()) }).await.unwrap();
    eventually(async || !says_it_serves(&sidecar).await).await;
    backing.servers[0].revive().await;
    eventually(async || says_it_serves(&sidecar).await).await;
}
