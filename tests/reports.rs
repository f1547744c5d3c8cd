//! Every report format, fed with outcomes built by hand and read back by a real parser.

#[macro_use]
#[path = "support/build.rs"]
mod build;

mod support;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use proptest::prelude::*;
use serde_json::{Value, json};
use shmfault::outcome::*;
use shmfault::report::*;
use shmfault::scenario::Place;
use shmfault::text;
use shmfault_engine::op::Op;
use tempfile::NamedTempFile;

const HOSTILE: &str = "<img src=x onerror=alert(1)>]]>&amp;\"' \\# SKIP # TODO \x1b[31m\0\u{9b}\u{ffff}\
    \r\n::error::forged\nok 9\nBail out!\n  ...\n##[error]forged 100%0A \u{2028}é";

fn call(millis: u64, pid: i32, op: Op, nattch: u64, fault: Option<&str>) -> Call {
    build!(Call {
        time: Duration::from_millis(millis),
        pid: pid,
        exe: "server",
        step: 0,
        op: op.name(),
        object: Object::Segment { key: 0x5eed, id: 3 },
        cmd: libc::IPC_STAT,
        flags: 0,
        size: 0,
        errno: 0,
        nattch: Some(nattch),
        fault: fault,
    })
}

/// A record with `words` wherever a user's text can be.
fn failed(words: &str) -> Record {
    let output = [words.as_bytes(), b"\xff\xfe last words\n"].concat();
    let calls = vec![
        call(10, 100, Op::Shmat, 1, None),
        call(30, 101, Op::Shmat, 2, None),
        changed!(call(50, 102, Op::Shmctl, u64::MAX, Some(words)), exe: words.into()),
        changed!(call(70, 100, Op::Open, 0, None), object: Object::Name(output.clone()), errno: 2),
    ];
    let outcome = changed!(Outcome::default(),
        failures: vec![build!(Failure {
            cause: Cause::Output,
            place: Some(Place { file: words.into(), line: 12, text: words.into() }),
            step: Some(words),
            expected: words,
            actual: words,
            calls: calls.clone(),
        })],
        notes: vec![words.into()],
        seed: Some(7),
        duration: Duration::from_millis(125),
        steps: vec![build!(StepOutcome {
            segfaulted: false,
            crashed: false,
            id: words,
            ending: Ending::Exited(1),
            started: Duration::ZERO,
            duration: Duration::from_millis(100),
            stdout: output.clone(),
            stderr: output.clone(),
        })],
        faults: vec![build!(FaultOutcome {
            id: words,
            words: words,
            profile: Some(words),
            enabled: true,
            matched: 1,
            fired: 1,
        })],
        leftovers: vec![build!(Leftover { object: Object::Name(output), size: 4096, planted: false })],
        call_count: calls.len() as u64,
        calls: calls);
    Record {
        case: Case { name: words.into(), file: words.into(), repeat: None },
        description: Some(words.into()),
        outcome,
        error: None,
        replay: words::shell_command(["shmfault", "test", "--seed", "7", words]),
    }
}

/// Failed, passed, skipped, and without a verdict.
fn one_of_each(words: &str) -> [Record; 4] {
    let mut passed = failed(words);
    passed.outcome.failures.clear();
    let bare = Record { outcome: Outcome::default(), ..passed.clone() };
    let outcome = changed!(Outcome::default(), skipped: Some(words.into()));
    let skipped = Record { outcome, ..bare.clone() };
    [failed(words), passed, skipped, Record { error: Some(words.into()), ..bare }]
}

fn write<R: Reporter>(format: fn(File) -> R, records: &[Record], not_run: u64) -> NamedTempFile {
    let file = tempfile::Builder::new().suffix(".html").tempfile().unwrap();
    let mut reporter = format(file.reopen().unwrap());
    let mut summary = Summary { not_run, ..Summary::default() };
    reporter.report(Event::Started { runs: records.len() as u64 + not_run, jobs: 2 }).unwrap();
    reporter.report(Event::Notice(HOSTILE)).unwrap();
    for record in records {
        summary.count(record.status());
        reporter.report(Event::Finished(record)).unwrap();
    }
    reporter.report(Event::Ended(&summary)).unwrap();
    file
}

/// The report, which must be safe to print.
fn printable(file: &NamedTempFile) -> String {
    let report = fs::read_to_string(file).unwrap();
    assert_eq!(report.chars().find(|&c| c.is_control() && !"\n\t".contains(c)), None, "{report}");
    report
}

/// What a program prints, or `None` if it is not installed.
fn output_of(command: &mut Command) -> Option<String> {
    let Ok(output) = command.output() else {
        support::skip(&format!("needs {:?}", command.get_program()));
        return None;
    };
    assert!(output.status.success(), "{output:?}");
    Some(String::from_utf8(output.stdout).unwrap())
}

fn parsed_by(program: &str, option: &str, script: &str, file: &NamedTempFile) -> Option<Value> {
    let printed = output_of(Command::new(program).args([option, script]).arg(file.path()))?;
    Some(serde_json::from_str(&printed).unwrap())
}

#[test]
fn a_failure_shows_its_line_the_output_the_calls_and_the_replay() {
    let mut record = failed("words");
    let failure = &mut record.outcome.failures[0];
    failure.place = Some(Place { file: "a.toml".into(), line: 9, text: "expect.exit = 0".into() });
    (failure.expected, failure.actual) = ("exit 0".into(), "exit 1\nat once".into());
    let plain = describe(&record.outcome);
    let human = write(|file| Human::new(anstream::StripStream::new(file)), &[record], 0);
    let human = printable(&human);
    for part in [
        "      at | a.toml:9\n         | expect.exit = 0\n",
        "expected | exit 0\n  actual | exit 1\n         | at once\n",
        "  stderr | words\\xff\\xfe last words\n",
        "   calls | 0.0100s server[100] shmat",
        "  <- fault words\n",
    ] {
        assert!(plain.contains(part) && human.contains(part), "{part}\n{plain}\n{human}");
    }
    assert!(plain.ends_with("seed | 7\n"), "{plain}");
    assert!(human.contains("replay | shmfault test --seed 7 words\n"), "{human}");
    assert_eq!(describe(&Outcome::default()), "");
}

#[test]
fn long_output_is_cut_to_its_end() {
    let mut record = failed("words");
    record.outcome.steps[0].stdout =
        ("line\n".repeat(100_000) + &"x".repeat(1 << 20) + "end").into();
    let plain = describe(&record.outcome);
    assert!(plain.len() < 3000 && plain.contains("xxxend\n"), "{plain}");
}

#[test]
fn users_text_neither_colours_nor_begins_a_human_line() {
    let report = fs::read_to_string(write(Human::new, &one_of_each(HOSTILE), 0)).unwrap();
    assert!(report.contains("\\u{1b}[31m\\0") && !report.contains("\x1b[31m\0"), "{report}");
    let plain =
        write(|file| Human::new(anstream::StripStream::new(file)), &one_of_each(HOSTILE), 0);
    let plain = printable(&plain);
    assert!(!plain.lines().any(|line| line.trim_start().starts_with("::")), "{plain}");
    assert!(plain.contains("1 passed, 1 failed, 1 error, 1 skipped"), "{plain}");
}

#[test]
fn json_lines_keep_names_exactly() {
    let report = printable(&write(Json, &one_of_each(HOSTILE), 0));
    assert!(!report.contains("##[") && !report.contains('\u{2028}'));
    let events: Vec<Value> = report.lines().map(|l| serde_json::from_str(l).unwrap()).collect();
    let statuses: Value = events[2..6].iter().map(|event| event["status"].clone()).collect();
    assert_eq!(statuses, json!(["failed", "passed", "skipped", "error"]));
    let failed = &events[2];
    assert_eq!((&failed["name"], &failed["duration"]), (&json!(HOSTILE), &json!(0.125)));
    assert!(failed["steps"][0]["stdout"].as_str().unwrap().ends_with("\\xff\\xfe last words\n"));
    assert_eq!(failed["failures"][0]["place"]["line"], 12);
    assert_eq!(failed["failures"][0]["calls"][2]["nattch"], u64::MAX);
    assert_eq!((&events[6]["event"], &events[6]["success"]), (&json!("summary"), &json!(false)));
}

const READ_TAP: &str = r#"
    use TAP::Parser; use JSON::PP;
    my $parser = TAP::Parser->new({ tap => do { local $/; <> } });
    my ($lines, $bails) = ([], 0);
    while (my $item = $parser->next) {
        push @$lines, $item->data->{line} + 0 if $item->is_yaml;
        $bails++ if $item->is_bailout;
        die $item->raw if $item->is_unknown;
    }
    print encode_json({ lines => $lines, bails => $bails, errors => scalar(() = $parser->parse_errors),
        map { $_ => [map { $_ + 0 } $parser->$_] } qw(failed skipped todo) });"#;

#[test]
fn perl_reads_the_tap() {
    let report = write(Tap::new, &one_of_each(HOSTILE), 0);
    assert!(!printable(&report).contains("##["));
    let Some(read) = parsed_by("perl", "-e", READ_TAP, &report) else { return };
    let expected = json!({
        "failed": [1, 4], "skipped": [3], "todo": [], "lines": [12, 0], "bails": 0, "errors": 0,
    });
    assert_eq!(read, expected);
    let stopped = write(Tap::new, &one_of_each("words"), 3);
    assert_eq!(parsed_by("perl", "-e", READ_TAP, &stopped).unwrap()["bails"], 1);
}

const READ_JUNIT: &str = "
import json, sys, xml.etree.ElementTree as tree
root = tree.parse(sys.argv[1]).getroot()
cases = list(root.iter('testcase'))
print(json.dumps({
    'counts': [int(root[0].get(key)) for key in ('tests', 'failures', 'errors', 'skipped')],
    'name': cases[0].get('name'),
    'text': cases[0].findtext('failure'),
}))";

#[test]
fn python_reads_the_junit() {
    let report = write(Junit::new, &one_of_each(HOSTILE), 0);
    printable(&report);
    let Some(read) = parsed_by("python3", "-c", READ_JUNIT, &report) else { return };
    assert_eq!(read["counts"], json!([4, 1, 1, 1]));
    assert_eq!(read["name"], text::line(HOSTILE));
    let account = read["text"].as_str().unwrap();
    assert!(account.contains("]]>&amp;") && account.contains("replay | shmfault"), "{account}");

    let stopped = write(Junit::new, &one_of_each("words")[1..2], 3);
    let read = parsed_by("python3", "-c", READ_JUNIT, &stopped).unwrap();
    assert_eq!(read["counts"], json!([2, 0, 1, 0]), "stopping early is no pass");
}

#[test]
fn an_annotation_is_one_line_on_the_failing_line() {
    let report = printable(&write(Annotations, &one_of_each(HOSTILE), 0));
    assert_eq!(report.lines().count(), 2);
    let (properties, message) = report["::error ".len()..].split_once("::").unwrap();
    let keys: Vec<_> = properties.split(',').map(|pair| pair.split_once('=').unwrap().0).collect();
    assert_eq!(keys, ["file", "line", "title"]);
    assert!(properties.contains(",line=12,") && message.contains("100%250A"), "{report}");
}

/// The page's document, as Chromium has built it.
fn in_chromium(page: &Path) -> Option<String> {
    let profile = tempfile::tempdir().unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.args(["--disable-sync", "--dump-dom"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    output_of(chromium.arg(format!("--user-data-dir={}", profile.path().display())).arg(page))
}

#[test]
fn chromium_finds_timelines_and_no_injected_element() {
    let page = write(Html::new, &one_of_each(HOSTILE), 0);
    let source = printable(&page);
    assert!(!["<script", "<link", "url(", "://"].iter().any(|load| source.contains(load)));
    let Some(document) = in_chromium(page.path()) else { return };
    assert!(!document.contains("<img") && document.contains("&lt;img src=x"), "{document}");
    let count = |part| document.matches(part).count();
    assert_eq!((count("<details class=\"card "), count("<svg")), (4, 2));
    // Each has a step and three processes, and its faulted call in a lane and in the chart.
    assert_eq!((count("<g class=\"lane\""), count("<path class=\"faulted\"")), (8, 4));
    assert_eq!(count("<path class=\"count\""), 2);
}

#[test]
fn a_huge_suite_makes_a_bounded_page_that_keeps_its_failure() {
    let [failure, pass, ..] = one_of_each("words");
    let mut records = vec![pass; 10_000];
    records.push(failure);
    let page = fs::read_to_string(write(Html::new, &records, 0)).unwrap();
    assert!(page.len() < 4 << 20, "{} bytes", page.len());
    assert!(page.contains("expected | words") && page.contains("9000 more are counted"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_shell_reads_a_replay_back(
        word in prop_oneof![prop::collection::vec(1u8.., 0..20), "[ -~é]{0,20}".prop_map(Vec::from)]
    ) {
        let command = words::shell_command([&b"printf"[..], b"%s", &word].map(OsStr::from_bytes));
        prop_assert_eq!(&text::line(&command), &command);
        prop_assert_eq!(Command::new("bash").args(["-c", &command]).output().unwrap().stdout, word);
    }

    #[test]
    fn any_counts_and_times_stay_in_the_picture(
        points in prop::collection::vec((0..100_000u64, 0..40, any::<u64>(), 0..64u32), 0..80)
    ) {
        let mut record = failed("words");
        let point = |&(time, id, count, shift): &(u64, i32, u64, u32)| changed!(call(time, id, Op::Shmat, count >> shift, None),
            object: Object::Segment { key: id, id });
        record.outcome.calls = points.iter().map(point).collect();
        let page = fs::read_to_string(write(Html::new, &[record], 0)).unwrap();
        for place in regex::Regex::new(r#" c?[xy][12]?="([^"]*)""#).unwrap().captures_iter(&page) {
            prop_assert!(place[1].parse::<i32>().is_ok_and(|at| at <= 1000), "{}", &place[0]);
        }
    }
}
