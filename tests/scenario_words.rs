//! Fault words, call patterns and globs, on examples and on generated input.

#[macro_use]
#[path = "support/build.rs"]
mod build;

use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use shmfault::outcome::{Call, Object};
use shmfault::scenario::{CallPattern, Fault, KINDS, Scenario};
use shmfault_engine::glob;
use shmfault_engine::op::{Family, Op, PROT_SHIFT};

fn fault(words: &str) -> Option<Fault> {
    let mut scenario = Scenario::wrapping(vec!["true".into()]);
    scenario.add_fault(words).ok().and_then(|()| scenario.faults.pop())
}

fn call(op: Op, object: Object) -> Call {
    build!(Call {
        time: std::time::Duration::ZERO,
        pid: 0,
        exe: "db",
        step: 0,
        op: op.name(),
        object: object,
        cmd: 0,
        flags: 0,
        size: 0,
        errno: 0,
    })
}

fn open(name: &str) -> Call {
    call(Op::Open, Object::Name(name.into()))
}

#[test]
fn a_bare_letter_is_a_binary_unit() {
    let size = shmfault::vocabulary::number::size;
    for (words, bytes) in [
        (["4k", "4K", "4KiB"], 4 << 10),
        (["64m", "64M", "64 M"], 64 << 20),
        (["1.5g", "1.5G", "1.5Gi"], 3 << 29),
        (["2t", "2T", "2tib"], 2 << 40),
        (["4kB", "4KB", "4000"], 4_000),
        (["64MB", "64mb", "64 MB"], 64_000_000),
        (["1GB", "1gb", "1000MB"], 1_000_000_000),
        (["30", "30B", "0x1e"], 30),
    ] {
        assert_eq!(words.map(size), [Ok(bytes), Ok(bytes), Ok(bytes)], "{words:?}");
    }
    for word in ["M", "-1M", "1MM", "1x", "99999999999T"] {
        assert!(size(word).unwrap_err().contains(&format!("`{word}` is not a size")));
    }
}

#[test]
fn calls_are_shown_in_the_words_of_patterns() {
    let segment = |op, id| call(op, Object::Segment { key: 0x1234, id });
    for (call, words) in [
        (
            changed!(segment(Op::Shmctl, 3), cmd: libc::IPC_STAT, nattch: Some(8717)),
            "shmctl key=0x1234 id=3 cmd=IPC_STAT nattch=8717 result=ok",
        ),
        (
            changed!(segment(Op::Shmget, -1), flags: 0o3600, size: 64, errno: libc::EEXIST),
            "shmget key=0x1234 size=64 flags=IPC_CREAT,IPC_EXCL mode=0600 result=EEXIST",
        ),
        (
            changed!(open("a"), op: Op::Mmap, flags: 3 << PROT_SHIFT | 1, size: 4096),
            "mmap name=a size=4096 flags=PROT_READ,PROT_WRITE,MAP_SHARED result=ok",
        ),
        (
            changed!(segment(Op::Madvise, 0), flags: 10, size: 1),
            "madvise key=0x1234 id=0 size=1 flags=MADV_DONTFORK result=ok",
        ),
        (open("a b*\n"), r"open name='a b\*\x0a' flags=O_RDONLY result=ok"),
    ] {
        assert_eq!(call.to_string(), words);
    }
}

#[test]
fn patterns_tell_calls_apart() {
    let refused = changed!(open("job.1"), errno: libc::EEXIST, fault: Some("stale".into()));
    let outside = call(Op::Open, Object::Path("/etc/job".into()));
    for (pattern, matching, other) in [
        ("shm_open name=/job.*", open("job.1"), open("jobs")),
        ("open name=lock", open("sem.lock"), open("a.lock")),
        ("open name=!snap.*", open("sem.a"), open("sem.snap.a")),
        ("open name=*", open(".a"), open(".")),
        ("open name=!a", open("b"), open(".")),
        ("open name=.", open("."), open("a")),
        ("open result=error", refused.clone(), open("a")),
        ("open result=eexist fault=stale", refused.clone(), open("a")),
        ("open fault=none exe=d?", open("a"), refused),
        ("open flags=O_RDONLY", open("a"), changed!(open("a"), flags: 2)),
        ("open path=/etc/*", outside.clone(), open("job")),
        ("open", open("job"), outside),
    ] {
        let parsed: CallPattern = pattern.parse().unwrap();
        assert!(parsed.matches(&matching) && !parsed.matches(&other), "{pattern}");
    }
}

fn any_call() -> impl Strategy<Value = Call> {
    let awkward = select(&b"a *?[]\\!'\"x0=,\n\xff\xc3\xa9"[..]);
    let numbers = (any::<i32>(), -1..99, 0..32, any::<u64>(), any::<u64>(), 0..140);
    (select(Op::ALL), vec(awkward, 1..12), numbers, any::<Option<u64>>()).prop_map(
        |(op, name, (key, id, cmd, flags, size, errno), nattch)| {
            let object = match op.family() {
                Family::Cpu => Object::None,
                Family::Semaphores => Object::Semaphores { key, id },
                Family::Queue => Object::Queue { key, id },
                Family::NamedQueue => Object::NamedQueue(name),
                Family::Segment => Object::Segment { key, id },
                _ if op == Op::Open && key < 0 => Object::Path([b"/", &name[..]].concat()),
                Family::File | Family::Mapping => Object::Name(name),
            };
            changed!(call(op, object), cmd: cmd, flags: flags, size: size, errno: errno, nattch: nattch)
        },
    )
}

/// A kind with some of its keys, and values that are often right.
fn likely_fault() -> impl Strategy<Value = String> {
    let values = "0 1 7 -1 0x10 1..3 2+ 1MiB 5ms 0.5 * a 'a\tb' EIO KILL open,mmap shmctl IPC_STAT \
        O_CREAT zero 8:ff attach stranger process 18446744073709551615 /proc/a é ''";
    let values: Vec<_> = values.split(' ').collect();
    (0..KINDS.len()).prop_flat_map(move |index| {
        let kind = &KINDS[index];
        let keys = select([&Vec::from_iter(kind.keys()), kind.selectors, kind.triggers].concat());
        vec((keys, select(values.clone())), 0..3).prop_map(|pairs| {
            let pairs = pairs.iter().map(|(key, value)| format!(" {key}={value}"));
            format!("{}{}", kind.name, pairs.collect::<String>())
        })
    })
}

/// Each element of a glob, with the bytes of `ab*` that it matches. `None` is a star.
const ELEMENTS: &[(&str, Option<&str>)] = &[
    ("*", None),
    ("a", Some("a")),
    ("b", Some("b")),
    ("?", Some("ab*")),
    (r"\*", Some("*")),
    ("[a-b]", Some("ab")),
    ("[!a]", Some("b*")),
];

fn matches_slowly(elements: &[(&str, Option<&str>)], text: &str) -> bool {
    match elements {
        [] => text.is_empty(),
        [(_, None), rest @ ..] => (0..=text.len()).any(|at| matches_slowly(rest, &text[at..])),
        [(_, Some(set)), rest @ ..] => {
            text.starts_with(|c| set.contains(c)) && matches_slowly(rest, &text[1..])
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_shown_call_matches_itself_as_a_pattern(call in any_call()) {
        let shown = call.to_string();
        let pattern: CallPattern = shown.parse().map_err(TestCaseError::fail)?;
        prop_assert!(pattern.matches(&call), "{shown}");
        prop_assert!(!shown.contains(char::is_control));
        let other = changed!(call.clone(), errno: call.errno + 1);
        prop_assert!(!pattern.matches(&other));
    }

    #[test]
    fn a_fault_has_calls_and_its_words_give_it_back(words in likely_fault()) {
        if let Some(first) = fault(&words) {
            prop_assert!(!first.selector.ops.is_empty());
            prop_assert_eq!(format!("{:?}", fault(first.words()).unwrap()), format!("{first:?}"));
        }
    }

    #[test]
    fn text_survives_the_way_from_a_file_to_words(text in r#"[an ,'"\\\n\t=#]{0,12}"#) {
        let file = format!(
            "step = [{{ run = 'true' }}]\n[[fault]]\nkind = 'content'\npath = '/proc/a'\ntext = {}",
            toml::Value::from(&*text),
        );
        let scenario = Scenario::parse(&file, Path::new("a.toml")).unwrap();
        let effect = fault(scenario.faults[0].words()).unwrap().effect_in_full();
        prop_assert_eq!(effect, format!("Content({:?})", text.as_bytes()));
    }

    #[test]
    fn when_picks_the_ordinals_that_it_names(first in 1..9usize, more in 0..9usize, every in 1..5usize) {
        let last = first + more;
        for (when, last, every) in [
            (format!("{first}"), first, 1),
            (format!("{first}..{last}"), last, 1),
            (format!("{first}+"), 30, 1),
            (format!("{first}+{every}"), 30, every),
            (format!("{first}..{last}+{every}"), last, every),
        ] {
            let when = fault(&format!("bus when={when}")).unwrap().trigger.when;
            let picked = (0..=30).filter(|ordinal| when.includes(*ordinal as u64));
            prop_assert!(picked.eq((first..=last).step_by(every)));
        }
    }

    #[test]
    fn globs_agree_with_a_plain_search(elements in vec(select(ELEMENTS), 0..7), text in "[ab*]{0,7}") {
        let pattern: String = elements.iter().map(|element| element.0).collect();
        let matched = glob::matches(pattern.as_bytes(), text.as_bytes());
        prop_assert_eq!(matched, matches_slowly(&elements, &text));
    }

    #[test]
    fn noise_gives_short_safe_errors(noise in r#"[\[\]{}=.,'"\\ \n\r\x00\x1bé0-9a-c+-]{0,30}"#) {
        let mut scenario = Scenario::default();
        let step = "[[step]]\nrun = 'true'\n";
        let files = ["", step, &format!("{step}expect.stdout = "), &format!("{step}[[fault]]\nkind = ")];
        let faults = ["", "bus when=", "stale bytes=", "bus name=", "signal signal="];
        let of_files = files.map(|start| Scenario::parse(&format!("{start}{noise}"), Path::new("a")).err());
        let of_faults = faults.map(|start| scenario.add_fault(&format!("{start}{noise}")).err());
        for error in of_files.iter().chain(&of_faults).flatten().map(ToString::to_string) {
            prop_assert!(error.len() < 1000 && !error.contains(['\x1b', '\0', '\r']), "{error}");
        }
        if let Ok(pattern) = format!("open name={noise}").parse::<CallPattern>() {
            prop_assert!(!pattern.matches(&call(Op::Open, Object::None)));
        }
    }
}
