//! One suite for every store.

use std::assert_matches;
use std::ops::Range;

use sluice_sidecar::Step;
use sluice_sidecar::store::{
    Batch, Bid, Claim, FORMAT, Fence, Intent, Leader, LeaseState, Store, StoreError, Table, Table::Notes,
};

use crate::fixtures::eventually;
use crate::servers::Backing;

const FIRST: u64 = u64::MAX - 1;
const SECOND: u64 = u64::MAX;

macro_rules! suite {
    ($($store:ident),*) => {$(
        mod $store {
            #[tokio::test]
            async fn keeps_rows() {
                super::keeps_rows(super::Backing::$store().await).await;
            }

            #[tokio::test]
            async fn has_one_writer_at_a_time() {
                super::has_one_writer_at_a_time(super::Backing::$store().await).await;
            }
        }
    )*};
}

suite!(sqlite, redis, redis_over_tls, sentinel, cluster);

async fn claim(store: &dyn Store, id: u64, intent: Intent) -> Claim {
    store.claim(Bid { id, address: "here:1", intent }).await.unwrap()
}

async fn take(store: &dyn Store, id: u64) -> Option<u64> {
    match claim(store, id, Intent::Take).await {
        Claim::Won { epoch, .. } => Some(epoch),
        Claim::Lost(_) => None,
    }
}

async fn put(store: &dyn Store, (id, epoch, serial): (u64, u64, u64), value: &str) -> Result<u64, StoreError> {
    let mut batch = Batch::default();
    batch.put(Notes, 1, b"key", value.into());
    store.commit(Fence { id, epoch, serial }, batch.into()).await
}

/// Each row as `POSITION KEY=VALUE`.
async fn rows(store: &dyn Store, table: Table, positions: Range<u64>, key: Option<&[u8]>) -> Vec<String> {
    let mut rows = store.read(table, positions, key).await.unwrap();
    assert!(rows.is_sorted_by_key(|row| row.position));
    rows.sort();
    rows.iter().map(|row| format!("{} {}={}", row.position, row.key.escape_ascii(), row.value.escape_ascii())).collect()
}

async fn keeps_rows(backing: Backing) {
    let store = &*backing.location().open().unwrap();
    assert!(rows(store, Notes, 0..100, None).await.is_empty());
    let epoch = take(store, FIRST).await.unwrap();
    let commit = async |serial, batch: Batch| store.commit(Fence { id: FIRST, epoch, serial }, batch.into()).await;

    let (mut batch, large) = (Batch::default(), Table::Usage(Step::Hour));
    for (position, key, value) in [(9, &b"a"[..], "1"), (10, b"a", "2"), (10, b"\xff\0", ""), (11, b"", "4")] {
        batch.put(Notes, position, key, value.into());
    }
    (0..10_000_u32).for_each(|key| batch.put(large, 10, &key.to_be_bytes(), vec![1]));
    batch.put(Table::Authority, 0, b"policy", vec![b'x'; 16 << 20]);
    commit(1, batch).await.unwrap();
    assert_eq!(rows(store, Notes, 0..100, None).await, ["9 a=1", "10 a=2", r"10 \xff\x00=", "11 =4"]);
    assert_eq!(rows(store, Notes, 10..11, None).await, ["10 a=2", r"10 \xff\x00="]);
    assert_eq!(rows(store, Notes, 0..100, Some(b"a")).await, ["9 a=1", "10 a=2"]);
    assert_eq!(rows(store, Notes, 0..100, Some(b"")).await, ["11 =4"]);
    assert_eq!(store.read(large, 10..11, None).await.unwrap().len(), 10_000);
    assert_eq!(store.read(Table::Authority, 0..1, None).await.unwrap()[0].value.len(), 16 << 20);

    let (mut batch, mut later) = (Batch::default(), Batch::default());
    batch.put(Notes, 8, b"dropped before it is written", vec![]);
    batch.put(Notes, 10, b"a", "replaced before it is written".into());
    later.drop_before(Notes, 10);
    later.put(Notes, 7, b"after", "the drop".into());
    later.put(Notes, 10, b"a", "5".into());
    later.set(Notes, 11, b"", None);
    (1..10_000_u32).for_each(|key| later.set(large, 10, &key.to_be_bytes(), None));
    batch.append(later);
    commit(2, batch).await.unwrap();
    let reopened = &*backing.location().open().unwrap();
    assert_eq!(rows(reopened, Notes, 0..100, None).await, ["7 after=the drop", "10 a=5", r"10 \xff\x00="]);
    assert_eq!(rows(reopened, large, 0..100, None).await.len(), 1);
}

async fn has_one_writer_at_a_time(backing: Backing) {
    let [first, second] = [(); 2].map(|()| backing.location().open().unwrap());
    let fenced = |outcome| matches!(outcome, Err(StoreError::Fenced));
    assert_eq!(claim(&*second, SECOND, Intent::Watch).await, Claim::Lost(None));
    assert_eq!(take(&*first, FIRST).await, Some(1));
    assert_eq!(take(&*second, SECOND).await, None);
    let seen = claim(&*second, SECOND, Intent::Watch).await;
    assert_matches!(seen, Claim::Lost(Some(Leader { lease: LeaseState::Live, .. })));
    let Claim::Won { epoch: 1, standbys, .. } = claim(&*first, FIRST, Intent::Renew { epoch: 1 }).await else {
        panic!()
    };
    assert_eq!(standbys, if first.is_local() { vec![] } else { vec![SECOND] });

    assert_eq!(put(&*first, (FIRST, 1, 2), "newer").await.unwrap(), 0);
    assert!(fenced(put(&*first, (FIRST, 1, 1), "overtaken").await));
    assert!(fenced(put(&*second, (SECOND, 1, 3), "a standby's").await));
    assert_eq!(put(&*first, (FIRST, 1, 3), "kept").await.unwrap(), 2);

    first.resign(FIRST).await.unwrap();
    assert_eq!(take(&*second, SECOND).await, Some(2));
    assert!(fenced(put(&*first, (FIRST, 1, 4), "deposed").await));
    assert_matches!(claim(&*first, FIRST, Intent::Renew { epoch: 1 }).await, Claim::Lost(_));

    drop(second);
    eventually(async || take(&*first, FIRST).await == Some(3)).await;
    assert!(fenced(put(&*first, (FIRST, 1, 5), "of an old epoch").await));
    assert_eq!(rows(&*first, Notes, 0..9, None).await, ["1 key=kept"]);
}

#[tokio::test]
async fn sqlite_leaves_a_newer_or_foreign_file_untouched() {
    let backing = Backing::sqlite().await;
    take(&*backing.location().open().unwrap(), FIRST).await.unwrap();
    let path = backing.url.strip_prefix("sqlite:").unwrap();
    let refusal = || {
        let before = std::fs::read(path).unwrap();
        let error = backing.location().open().err().unwrap().to_string();
        assert_eq!(std::fs::read(path).unwrap(), before);
        error
    };
    ::rusqlite::Connection::open(path).unwrap().pragma_update(None, "user_version", FORMAT + 1).unwrap();
    assert!(refusal().contains(&format!("it holds format {}", FORMAT + 1)));
    ::rusqlite::Connection::open(path).unwrap().pragma_update(None, "application_id", 7).unwrap();
    assert!(refusal().contains("not Sluice's"));
    std::fs::write(path, "a letter to a friend\n".repeat(100)).unwrap();
    assert!(refusal().contains("not a database"));
}

#[tokio::test]
async fn redis_leaves_a_newer_format_untouched() {
    let mut backing = Backing::redis().await;
    backing.url = backing.url.replace("/2", "");
    backing.servers[0].ask(&["HSET", "{sluice}:lease", "format", &(FORMAT + 1).to_string()]);
    let refused = crate::fixtures::try_start(&backing, |_| {}).await.err().unwrap();
    assert!(format!("{refused:#}").contains(&format!("it holds format {}", FORMAT + 1)), "{refused:#}");
    assert_eq!([&["DBSIZE"][..], &["HLEN", "{sluice}:lease"]].map(|it| backing.servers[0].ask(it)), ["int(1)"; 2]);
}

#[tokio::test]
async fn fleets_with_different_prefixes_share_a_server() {
    let backing = Backing::redis().await;
    for (id, url) in [(FIRST, backing.url.clone()), (SECOND, format!("{}?prefix=other", backing.url))] {
        let store = url.parse::<sluice_sidecar::store::Location>().unwrap().open().unwrap();
        assert_eq!(take(&*store, id).await, Some(1));
    }
}

#[tokio::test]
async fn redis_needs_the_right_password_and_a_trusted_certificate() {
    let backing = Backing::redis_over_tls().await;
    let untrusting = backing.url.split('?').next().unwrap().to_owned();
    for (url, fault) in [(backing.url.replace("p%40ss", "guess"), "wrongpass"), (untrusting, "certificate")] {
        let store = url.parse::<sluice_sidecar::store::Location>().unwrap().open().unwrap();
        let error = store.read(Notes, 0..1, None).await.unwrap_err().to_string();
        assert!(error.to_lowercase().contains(fault) && !error.contains("guess"), "{error}");
    }
}
