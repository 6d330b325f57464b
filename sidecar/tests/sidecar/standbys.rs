//! Takeovers and outages of the store.

use std::time::Duration;

use sluice_sidecar::Running;
use sluice_sidecar::store::LEASE;
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use crate::fixtures::*;
use crate::servers::Backing;

async fn pair(backing: &Backing) -> (Running, Running) {
    let (first, second) = (active(backing).await, started(backing).await);
    assert!(second.found_active && !first.found_active);
    eventually(async || backing.servers.is_empty() || first.handle.health().standbys == 1).await;
    (first, second)
}

/// Checks for longer than any lease or pledge lasts.
pub async fn throughout(check: impl Fn() -> bool) {
    let end = Instant::now() + Duration::from_millis(LEASE.0 + 1000);
    while Instant::now() < end {
        assert!(check());
        sleep(Duration::from_millis(20)).await;
    }
}

async fn a_standby_takes_over(backing: Backing) {
    let (first, second) = pair(&backing).await;
    record(&first, &batch(1, 1, 5)).await.unwrap();
    pause(&first, "tenant/shop").await.unwrap();
    assert_eq!(record(&second, &batch(1, 2, 10)).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!((says_it_serves(&first).await, says_it_serves(&second).await), (true, false));
    assert_eq!(stored_requests(&second).await, 5);

    drop(first);
    eventually(async || says_it_serves(&second).await).await;
    record(&second, &batch(1, 1, 5)).await.unwrap();
    record(&second, &batch(1, 2, 10)).await.unwrap();
    assert_eq!((stored_requests(&second).await, second.handle.health().epoch), (15, Some(2)));

    let third = started(&backing).await;
    second.stop().await.unwrap();
    eventually(async || third.handle.is_active()).await;
    assert_eq!(paused(&third), ["tenant/shop"]);
}

#[tokio::test]
async fn a_standby_takes_over_on_sqlite() {
    a_standby_takes_over(Backing::sqlite().await).await;
}

#[tokio::test]
async fn a_standby_takes_over_on_redis() {
    a_standby_takes_over(Backing::redis().await).await;
}

#[tokio::test]
async fn without_the_store_it_counts_on_and_writes_later() {
    let mut backing = Backing::redis().await;
    let (first, second) = pair(&backing).await;
    record(&first, &batch(1, 1, 5)).await.unwrap();
    backing.servers[0].kill();

    let late = started(&backing).await;
    let unanswered = timeout(Duration::from_millis(300), record(&first, &batch(1, 2, 10))).await;
    assert!(unanswered.is_err(), "it was answered before it was stored");
    let only_the_first = || [&first, &second, &late].map(|it| it.handle.is_active()) == [true, false, false];
    let (changed, ()) = tokio::join!(pause(&first, "tenant/shop"), throughout(only_the_first));
    assert!(!changed.unwrap().durable && first.handle.health().store_error.is_some());

    backing.servers[0].revive().await;
    record(&first, &batch(1, 2, 10)).await.unwrap();
    eventually(async || first.handle.health().store_error.is_none()).await;
    assert!(only_the_first());
    assert_eq!(stored_requests(&first).await, 15);
    assert_eq!(first.handle.audit(None, 9).await.unwrap().len(), 1);
}

#[tokio::test]
async fn without_the_store_and_a_standbys_word_it_stops_serving() {
    let mut backing = Backing::redis().await;
    let (first, second) = pair(&backing).await;
    backing.servers[0].kill();
    drop(second);
    eventually(async || !says_it_serves(&first).await).await;
    assert_eq!(record(&first, &batch(1, 1, 5)).await.unwrap_err().code(), Code::Unavailable);

    backing.servers[0].revive().await;
    eventually(async || says_it_serves(&first).await).await;
    assert_eq!(first.handle.health().epoch, Some(1));
}

/// Lets the second sidecar in as another user, and cuts off the first alone.
async fn pair_with_the_first_cut_off(backing: &mut Backing, advertise: Option<String>) -> (Running, Running) {
    backing.servers[0].ask(&["ACL", "SETUSER", "first", "on", "nopass", "~*", "+@all"]);
    let own_login = backing.url.replace("://:", "://first:").parse().unwrap();
    let first = try_start(backing, |it| (it.store, it.advertise) = (own_login, advertise)).await.unwrap();
    eventually(async || first.handle.is_active()).await;
    let second = started(backing).await;
    eventually(async || first.handle.health().standbys == 1).await;
    backing.servers[0].ask(&["ACL", "SETUSER", "first", "-@all"]);
    (first, second)
}

#[tokio::test]
async fn a_standby_leaves_a_lapsed_lease_to_a_holder_that_answers() {
    let mut backing = Backing::redis().await;
    let (first, second) = pair_with_the_first_cut_off(&mut backing, None).await;
    throughout(|| first.handle.is_active() && !second.handle.is_active()).await;
    assert!(first.handle.health().store_error.is_some());
}

#[tokio::test]
async fn a_holder_that_is_cut_off_from_all_stops_before_the_standby_starts() {
    let mut backing = Backing::redis().await;
    let nowhere = format!("127.0.0.1:{}", crate::servers::free_port());
    let (first, second) = pair_with_the_first_cut_off(&mut backing, Some(nowhere)).await;
    eventually(async || second.handle.is_active()).await;
    assert!(!first.handle.is_active());

    backing.servers[0].ask(&["ACL", "SETUSER", "first", "+@all"]);
    eventually(async || first.handle.health().epoch.is_none() && second.handle.health().standbys == 1).await;
    assert!(second.handle.is_active());
}

#[tokio::test]
async fn a_store_that_lost_its_data_is_given_the_present_again() {
    let backing = Backing::redis().await;
    let sidecar = active(&backing).await;
    record(&sidecar, &batch(1, 1, 5)).await.unwrap();
    pause(&sidecar, "tenant/shop").await.unwrap();
    assert_eq!(backing.servers[0].ask(&["FLUSHALL"]), "ok");
    record(&sidecar, &batch(2, 1, 10)).await.unwrap();
    assert_eq!(sidecar.handle.audit(None, 9).await.unwrap().len(), 1);
    sidecar.stop().await.unwrap();

    let sidecar = active(&backing).await;
    record(&sidecar, &batch(1, 1, 5)).await.unwrap();
    let mut today = 0;
    let times = sluice_governor::Time(0)..sluice_governor::Time::NEVER;
    sidecar.handle.usage(sluice_sidecar::Step::Day, times, |_, _, totals| today += totals.requests).await.unwrap();
    assert_eq!((today, paused(&sidecar)), (15, vec!["tenant/shop".into()]));
}

#[tokio::test]
async fn it_follows_sentinel_to_a_new_master_that_lacks_the_last_writes() {
    let mut backing = Backing::sentinel().await;
    let sidecar = active(&backing).await;
    let [master, replica, sentinel] = &mut backing.servers[..] else { unreachable!() };
    eventually(async || sentinel.ask(&["SENTINEL", "REPLICAS", "main"]).contains(r#""ok""#)).await;
    eventually(async || replica.ask(&["EXISTS", "{sluice}:lease"]) == "int(1)").await;
    assert_eq!(replica.ask(&["CONFIG", "SET", "masterauth", "wrong"]), "ok");
    assert_eq!(master.ask(&["CLIENT", "KILL", "TYPE", "replica"]), "int(1)");
    record(&sidecar, &batch(1, 1, 5)).await.unwrap();
    assert!(pause(&sidecar, "tenant/shop").await.unwrap().durable);

    master.kill();
    assert_eq!(sentinel.ask(&["SENTINEL", "SET", "main", "down-after-milliseconds", "2000"]), "ok");
    eventually(async || record(&sidecar, &batch(1, 2, 10)).await.is_ok()).await;
    assert_eq!((stored_requests(&sidecar).await, sidecar.handle.health().epoch), (15, Some(1)));
    assert_eq!(sidecar.handle.audit(None, 9).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_loss_is_made_good_though_the_write_that_met_it_had_no_answer() {
    let backing = Backing::redis().await;
    let (sidecar, server) = (active(&backing).await, &backing.servers[0]);
    assert!(pause(&sidecar, "tenant/shop").await.unwrap().durable);
    // A write now fails just after it has put its own number in the place of the last.
    assert_eq!(server.ask(&["ACL", "SETUSER", "default", "-zadd"]), "ok");
    assert_eq!(server.ask(&["FLUSHALL"]), "ok");
    eventually(async || server.ask(&["ACL", "LOG"]).contains("zadd")).await;

    assert_eq!(server.ask(&["ACL", "SETUSER", "default", "+zadd"]), "ok");
    record(&sidecar, &batch(1, 1, 5)).await.unwrap();
    assert_eq!((stored_requests(&sidecar).await, sidecar.handle.audit(None, 9).await.unwrap().len()), (5, 1));
}
