use libc::*;
use serde::Deserialize;

use super::{Applied, Attach, BTreeMap, Change, Range};

const RW: i32 = PROT_READ | PROT_WRITE;

/// A line of the files that tests/data/README.md describes.
#[derive(Deserialize)]
struct Recording {
    pages: u64,
    ops: Vec<(u64, u64, String)>,
    #[serde(default)]
    rdonly: bool,
    #[serde(default)]
    errors: BTreeMap<usize, String>,
    nattch: Vec<u64>,
}

fn pages(first: u64, count: u64) -> Range<u64> {
    let address = |page| 0x7f00_0000_0000 + page * 4096;
    address(first)..address(first + count)
}

fn attached(count: u64, read_only: bool) -> Attach {
    let mut attach = Attach::new(read_only);
    attach.insert(pages(0, count), if read_only { PROT_READ } else { RW });
    attach
}

fn change(operation: &str) -> Change {
    match operation {
        "none" => Change::Protect(PROT_NONE),
        "r" => Change::Protect(PROT_READ),
        "w" => Change::Protect(PROT_WRITE),
        "rw" => Change::Protect(RW),
        "lock" => Change::Lock,
        "unlock" => Change::Unlock,
        "dontfork" => Change::Advise(MADV_DONTFORK),
        "dofork" => Change::Advise(MADV_DOFORK),
        "dontdump" => Change::Advise(MADV_DONTDUMP),
        "dodump" => Change::Advise(MADV_DODUMP),
        "random" => Change::Advise(MADV_RANDOM),
        "sequential" => Change::Advise(MADV_SEQUENTIAL),
        "normal" => Change::Advise(MADV_NORMAL),
        "dontneed" => Change::Advise(MADV_DONTNEED),
        _ => panic!("unknown operation {operation}"),
    }
}

#[test]
fn every_recorded_sequence_gives_the_recorded_counts() {
    let files = [
        include_str!("../../../../../tests/data/vectors.jsonl"),
        include_str!("../../../../../tests/data/vectors-ext.jsonl"),
    ];
    let lines: Vec<&str> = files.iter().flat_map(|file| file.lines()).collect();
    assert_eq!(lines.len(), 1200);
    for line in lines {
        let recording: Recording = serde_json::from_str(line).unwrap();
        let mut attach = attached(recording.pages, recording.rdonly);
        let (mut counts, mut leaked) = (vec![attach.pieces()], 0);
        for (index, (first, count, operation)) in recording.ops.iter().enumerate() {
            let mut in_child = 0;
            match operation.as_str() {
                "fork" => in_child = attach.forked().pieces(),
                "unmap" => attach.unmap(pages(*first, *count)),
                other => {
                    let applied = attach.apply(pages(*first, *count), change(other));
                    leaked += applied.leaked;
                    // madvise carries on past a hole, and mlock also fails on PROT_NONE pages,
                    // after it has set every flag.
                    let failed = recording.errors.contains_key(&index);
                    let stops = match change(other) {
                        Change::Advise(_) => false,
                        Change::Lock => failed && applied.stopped,
                        _ => failed,
                    };
                    assert_eq!(applied.stopped, stops, "operation {index} of {line}");
                }
            }
            counts.push(attach.pieces() + in_child + leaked);
        }
        counts.push(leaked);
        assert_eq!(counts, recording.nattch, "{line}");
    }
}

#[test]
fn a_range_is_clipped_to_the_span() {
    let mut attach = attached(2, false);
    attach.apply(pages(1, 9), Change::Protect(PROT_READ));
    let applied = attach.apply(0..u64::MAX, Change::Protect(RW));
    assert_eq!(applied, Applied { leaked: 1, stopped: false });
    assert_eq!((attach.pieces(), attach.span()), (1, pages(0, 2)));
    assert_eq!(attached(2, true).apply(pages(2, 1), Change::Protect(RW)), Applied::default());
}

#[test]
fn keep_only_cuts_at_gaps_alone() {
    let mut attach = attached(8, false);
    attach.keep_only(&[pages(1, 1), pages(2, 2), pages(5, 9)]);
    assert_eq!((attach.pieces(), attach.span()), (2, pages(0, 8)));
    assert!(attach.apply(pages(0, 1), Change::Lock).stopped);
    attach.keep_only(&[]);
    assert_eq!(attach.pieces(), 0);
}

#[test]
fn a_child_inherits_no_lock() {
    let mut parent = attached(2, false);
    parent.apply(pages(1, 1), Change::Lock);
    assert_eq!(parent.forked().apply(pages(0, 2), Change::Unlock).leaked, 0);
    assert_eq!(parent.apply(pages(0, 2), Change::Unlock).leaked, 1);
}

#[test]
fn a_hundred_thousand_pieces_merge_in_one_call() {
    let mut attach = attached(100_000, false);
    for page in (1..100_000).step_by(2) {
        attach.apply(pages(page, 1), Change::Protect(PROT_READ));
    }
    assert_eq!(attach.pieces(), 100_000);
    assert_eq!(attach.apply(pages(0, 100_000), Change::Protect(PROT_NONE)).leaked, 99_999);
}
