use fastrand::Rng;
use sluice_tokens::{Count, Counter, EXACT_BUDGET_BYTES, Encoding, count};

use crate::{ENCODINGS, awkward_text, pick};

const PROSE: &str = include_str!("../../../LICENSE");
const CODE: &str = include_str!("main.rs");
const CHINESE: &str =
    "每个请求在发送之前先预留配额，收到回复之后再按照实际用量结算。\n如果账户的额度已经用完，请求就会排队等待。\n";

/// Lines of `source` in a random order, up to exactly `bytes` when the source is ASCII.
fn shuffled(random: &mut Rng, source: &str, bytes: usize) -> String {
    let lines: Vec<_> = source.split_inclusive('\n').collect();
    let mut text = String::new();
    while text.len() < bytes {
        text += pick(random, &lines);
    }
    text.truncate(text.floor_char_boundary(bytes));
    text
}

fn exactly(encoding: Encoding, texts: &[&str]) -> Count {
    Count { tokens: texts.iter().map(|text| count(encoding, text)).sum(), exact: true }
}

fn assert_estimates(encoding: Encoding, texts: &[&str], tokens: u64) {
    for seed in 0..5 {
        let estimate = Counter::with_seed(seed).count_all(encoding, texts);
        assert!(!estimate.exact);
        assert!(estimate.tokens.abs_diff(tokens) * 50 <= tokens, "{encoding:?}: {estimate:?} for {tokens} tokens");
    }
}

#[test]
fn is_exact_within_the_budget_wherever_blocks_are_cut() {
    let mut random = Rng::with_seed(1);
    let mut counter = Counter::with_seed(1);
    for _ in 0..300 {
        let mut text = awkward_text(&mut random, 8000);
        text.truncate(text.floor_char_boundary(EXACT_BUDGET_BYTES));
        let (first, second) = text.split_at(text.floor_char_boundary(random.usize(..=text.len())));
        for encoding in ENCODINGS {
            assert_eq!(counter.count_all(encoding, &[first, "", second]), exactly(encoding, &[first, second]));
        }
    }
}

#[test]
fn the_budget_holds_for_the_costliest_shapes() {
    let run = "a".repeat(EXACT_BUDGET_BYTES);
    for texts in [vec![], vec![""; 100_000], vec!["a"; EXACT_BUDGET_BYTES], vec![run.as_str()]] {
        assert_eq!(Counter::with_seed(1).count_all(Encoding::O200k, &texts), exactly(Encoding::O200k, &texts));
    }
    assert!(!Counter::with_seed(1).count_all(Encoding::O200k, &[&format!("{run}a")]).exact);
}

#[test]
fn a_growing_history_stays_exact_in_its_own_encoding() {
    let mut random = Rng::with_seed(2);
    let messages: Vec<_> = (0..20).map(|_| shuffled(&mut random, PROSE, EXACT_BUDGET_BYTES)).collect();
    let history: Vec<_> = messages.iter().map(String::as_str).collect();
    let mut counter = Counter::with_seed(2);
    for turn in 1..=history.len() {
        assert_eq!(counter.count_all(Encoding::O200k, &history[..turn]), exactly(Encoding::O200k, &history[..turn]));
    }
    assert!(!counter.count_all(Encoding::Cl100k, &history).exact);
}

#[test]
fn a_large_text_that_is_sent_again_becomes_exact() {
    let text = shuffled(&mut Rng::with_seed(3), PROSE, 400_000);
    let mut counter = Counter::with_seed(3);
    let counts: Vec<_> = (0..20).map(|_| counter.count_all(Encoding::O200k, &[&text])).collect();
    assert!(!counts[0].exact);
    assert_eq!(counts[19], exactly(Encoding::O200k, &[&text]));
}

#[test]
fn texts_that_differ_only_in_length_are_told_apart() {
    let mut counter = Counter::with_seed(0);
    for unit in ["\0", "q", "7", "ab"] {
        for text in (0..300).map(|times| unit.repeat(times)) {
            assert_eq!(counter.count_all(Encoding::O200k, &[&text]), exactly(Encoding::O200k, &[&text]));
        }
    }
}

#[test]
fn counts_stay_right_when_the_memory_overflows() {
    let mut counter = Counter::with_seed(4);
    let numbers: Vec<_> = (0..100_000).map(|number| format!("{number}{}", "!?".repeat(number % 7))).collect();
    for batch in numbers.chunks(1000).cycle().take(200) {
        let texts: Vec<_> = batch.iter().map(String::as_str).collect();
        assert_eq!(counter.count_all(Encoding::O200k, &texts), exactly(Encoding::O200k, &texts));
    }
}

#[test]
fn a_sample_is_within_two_percent() {
    let mut random = Rng::with_seed(5);
    let [prose, code, chinese] = [PROSE, CODE, CHINESE].map(|source| shuffled(&mut random, source, 1_000_000));
    let lines = prose.split_inclusive('\n').collect();
    for texts in [vec![prose.as_str()], vec![&code], vec![&chinese], vec![&prose, &chinese, &code], lines] {
        for encoding in ENCODINGS {
            assert_estimates(encoding, &texts, exactly(encoding, &texts).tokens);
        }
    }
}

#[test]
fn a_sample_is_within_two_percent_on_huge_repetitive_requests() {
    const TIMES: usize = 25 * 1024;
    for encoding in ENCODINGS {
        for unit in ["a", " ", "中"] {
            let kibibyte = unit.repeat(1024 / unit.len());
            assert_estimates(encoding, &[&kibibyte.repeat(TIMES)], count(encoding, &kibibyte) * TIMES as u64);
        }
        assert_estimates(encoding, &["hi there"; 100_000], 200_000);
    }
}
