//! Usage, notes, samples and operators' changes are stored once and outlive the sidecar.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sluice_governor::usage::{MAX_NOTES, Note, UsageBatch};
use sluice_governor::{Span, Time};
use sluice_sidecar::{Error, Sample, SampleKey, Step};

use crate::fixtures::*;
use crate::servers::Backing;

async fn both_stores() -> [Backing; 2] {
    [Backing::sqlite().await, Backing::redis().await]
}

#[tokio::test]
async fn a_batch_counts_once_however_often_it_is_sent() {
    for backing in both_stores().await {
        let sidecar = active(&backing).await;
        let heard = Arc::new(AtomicU64::new(0));
        let count = heard.clone();
        sidecar.handle.on_tally(move |_| _ = count.fetch_add(1, Relaxed));
        let first = batch(u64::MAX, 1, 5);
        tokio::try_join!(record(&sidecar, &first), record(&sidecar, &first)).unwrap();
        assert_eq!(stored_requests(&sidecar).await, 5, "it is stored by the time of the answer");
        for next in [batch(u64::MAX, 2, 20), first.clone(), batch(7, 1, 100)] {
            record(&sidecar, &next).await.unwrap();
        }
        assert_eq!((stored_requests(&sidecar).await, heard.load(Relaxed)), (125, 3));

        drop(sidecar);
        let sidecar = active(&backing).await;
        for next in [batch(u64::MAX, 2, 20), batch(7, 1, 100), batch(7, 2, 1000)] {
            record(&sidecar, &next).await.unwrap();
        }
        assert_eq!(stored_requests(&sidecar).await, 1125);
        let long_ago = Time(0)..sidecar.handle.now() - Span::HOUR;
        sidecar.handle.usage(Step::Minute, long_ago, |at, _, _| panic!("a row at {at:?}")).await.unwrap();
    }
}

fn refusals(sequence: u64, traces: impl Iterator<Item = String>) -> UsageBatch {
    let mut batch = batch(1, sequence, 0);
    batch.tally.notes.extend(traces.enumerate().map(|(place, trace_id)| Note {
        trace_id,
        labels: labels("shop"),
        message: format!("{sequence}.{place}"),
        retry_after: Some(Span::SECOND),
        waited: Span::ZERO,
        estimated_input_tokens: 1,
        estimated_output_tokens: 2,
        fallback_allowed: false,
    }));
    batch
}

#[tokio::test]
async fn the_newest_notes_are_found_by_trace() {
    let backing = Backing::sqlite().await;
    let sidecar = active(&backing).await;
    let of = async |trace| -> Vec<_> {
        sidecar.handle.notes_of(trace).await.unwrap().into_iter().map(|it| it.note.message).collect()
    };
    record(&sidecar, &refusals(1, ["a", "b", "a"].into_iter().map(String::from))).await.unwrap();
    assert_eq!((of("a").await, of("c").await), (vec!["1.2".into(), "1.0".into()], vec![]));

    for sequence in 2..12 {
        record(&sidecar, &refusals(sequence, (0..MAX_NOTES).map(|it| format!("{sequence}-{it}")))).await.unwrap();
    }
    assert_eq!((of("a").await, of("3-0").await), (vec![], vec!["3.0".to_owned()]));
    let recent = sidecar.handle.recent_notes(1500).await.unwrap();
    assert_eq!(recent.len(), 1500);
    assert!(recent.iter().all(|it| it.note.message.starts_with("11.")));
    assert_eq!(sidecar.handle.recent_notes(usize::MAX).await.unwrap().len(), 49_003);
}

#[tokio::test]
async fn a_clean_stop_writes_what_is_left() {
    for backing in both_stores().await {
        let sidecar = active(&backing).await;
        let key = SampleKey { scope: "account/openai/main".into(), limit: "rpm".into() };
        let look = |used| (key.clone(), Sample { looks: 1, used, peak: used / 10.0, ..Sample::default() });
        sidecar.handle.add_samples(&[look(5.0), look(2.0)]).unwrap();
        sidecar.stop().await.unwrap();

        let mut sum = Sample::default();
        let sidecar = active(&backing).await;
        sidecar.handle.samples(Step::Hour, Time(0)..Time::NEVER, |_, _, sample| sum.add(sample)).await.unwrap();
        assert_eq!((sum.looks, sum.used, sum.peak), (2, 7.0, 0.5));
    }
}

#[tokio::test]
async fn a_change_is_stored_with_its_audit_entry_or_not_at_all() {
    for backing in both_stores().await {
        let sidecar = active(&backing).await;
        assert!(pause(&sidecar, "tenant/shop").await.unwrap().durable);
        let revision = sidecar.handle.settings().unwrap().revision;
        let failed = sidecar.handle.change(action("nothing"), |settings, _, _| {
            settings.overrides.paused.clear();
            Err::<(), _>(Error::Inactive)
        });
        assert!(failed.await.is_err());
        let document = |settings: &mut sluice_sidecar::Settings| settings.documents.insert("partner".into(), 7.into());
        sidecar.handle.change(action("partner"), |it, _, _| Ok::<_, Error>(document(it))).await.unwrap();

        drop(sidecar);
        let sidecar = active(&backing).await;
        let settings = sidecar.handle.settings().unwrap();
        assert_eq!((settings.revision, &settings.documents["partner"]), (revision, &7.into()));
        assert_eq!(paused(&sidecar), ["tenant/shop"]);
        pause(&sidecar, "account/openai/main").await.unwrap();
        assert!(sidecar.handle.settings().unwrap().revision > revision);
        let log = async |before, limit| -> Vec<_> {
            let entries = sidecar.handle.audit(before, limit).await.unwrap();
            entries.into_iter().map(|entry| format!("{} {}", entry.id, entry.action.subject)).collect()
        };
        assert_eq!(log(None, 2).await, ["3 account/openai/main", "2 partner"]);
        assert_eq!(log(Some(2), 9).await, ["1 tenant/shop"]);
    }
}
