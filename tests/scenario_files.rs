//! Reading scenario files, profiles and fault words.

use std::fs;
use std::path::Path;
use std::time::Duration;

use shmfault::scenario::*;
use shmfault::{Error, Run};
use shmfault_engine::op::{Op, PROT_SHIFT};

const STEP: &str = "[[step]]\nrun = 'true'\n";

const FULL: &str = r#"profile = "docker"
seed = 18446744073709551615
requires = "ipcs"

[[fault]]
kind = "nattch"
value = -1
step = "restart"

[[step]]
id = "first"
run = ["./server", 1.10]
background = true
ready.stdout = "listening"

[[step]]
kill = 1

[[step]]
id = "restart"
run = "./server --once"
env.PORT = 80
expect.exit = [1, 2]
expect.stderr = [
  "still in use",
  { regex = "^ID \\d+$", not = { regex = "panic" } },
]
expect.never = ["shmctl cmd=IPC_RMID fault=nattch"]

[expect]
leaks = 1
"#;

fn parse(text: &str) -> Result<Scenario, Invalid> {
    Scenario::parse(text, Path::new("suite/case.toml"))
}

fn with_fault(words: &str) -> Result<Fault, Invalid> {
    let mut scenario = Scenario::wrapping(vec!["true".into()]);
    scenario.add_fault(words).map(|()| scenario.faults.remove(0))
}

fn fault(words: &str) -> Fault {
    with_fault(words).unwrap_or_else(|error| panic!("{error}"))
}

fn line(place: &Option<Place>) -> u32 {
    place.as_ref().unwrap().line
}

#[test]
fn a_full_scenario_is_read_with_its_lines() {
    let scenario = parse(FULL).unwrap();
    assert_eq!((&*scenario.name, &*scenario.folder), ("case", Path::new("suite")));
    assert_eq!((scenario.seed, scenario.requires), (Some(u64::MAX), vec!["ipcs".to_string()]));
    let [nattch, limit, _noexec] = &scenario.faults[..] else { panic!("three faults") };
    assert_eq!(nattch.effect_in_full(), format!("Value({})", u64::MAX));
    assert_eq!((line(&nattch.place), &nattch.selector.steps[..]), (6, &[2][..]));
    assert_eq!((*nattch.fires.start(), *limit.fires.start()), (1, 0));
    assert_eq!(limit.profile.as_deref(), Some("docker"));
    let [first, kill, restart] = &scenario.steps[..] else { panic!("three steps") };
    let (Action::Run(server), Action::Run(again)) = (&first.action, &restart.action) else {
        panic!("two programs")
    };
    assert_eq!(server.argv, ["./server", "1.10"]);
    assert_eq!(line(&server.ready[0].place), 14);
    assert!(matches!(kill.action, Action::Kill { step: 0, signal: libc::SIGKILL }));
    assert_eq!(again.argv, ["sh", "-c", "./server --once"]);
    assert_eq!(again.env, [("PORT".into(), "80".into())]);
    let Expect { exit, stderr, never, .. } = &restart.expect;
    assert_eq!(exit.as_ref().unwrap().value, Exit::OneOf(vec![1, 2]));
    assert_eq!(stderr.iter().map(|text| line(&text.place)).collect::<Vec<_>>(), [25, 26, 26]);
    assert!(matches!(&stderr[1].value, Text::Regex(id) if id.is_match(b"\xff\nID 7\n")));
    assert!(matches!(&stderr[2].value, Text::Not(inner) if matches!(**inner, Text::Regex(_))));
    assert_eq!((line(&never[0].place), line(&scenario.leaks.unwrap().place)), (28, 31));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let saved = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
    assert_eq!(format!("{:?}", parse(&saved).unwrap()), format!("{:?}", parse(FULL).unwrap()));
}

#[test]
fn an_error_shows_its_line_with_a_caret() {
    let error = parse("[[step]]\nrun = 'true'\nexpect.stder = 'x'\n").unwrap_err();
    let expected = "suite/case.toml:3:8: unknown key `stder`; did you mean `stderr`?
  3 | expect.stder = 'x'
    |        ^";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn mistakes_in_a_file_name_their_line_and_cause() {
    for (good, bad, at, cause) in [
        ("profile =", "profiles =", 1, "did you mean `profile`"),
        ("docker", "dokcer", 1, "did you mean `docker`"),
        ("\"docker", "\"absent.toml", 1, "suite/absent.toml: No such file"),
        ("615", "616", 2, "from 0 to 18446744073709551615"),
        ("[[fault]]", "[fault]", 5, "write each fault as [[fault]]"),
        ("kind =", "knid =", 6, "did you mean `kind`"),
        ("\"nattch\"", "\"natch\"", 6, "did you mean `nattch`"),
        ("value", "valeu", 7, "did you mean `value`"),
        ("value", "errno", 7, "`errno` makes no sense for `nattch`"),
        ("value = -1", "when = 2..5", 7, "needs quotes"),
        ("value = -1", "mode = 0600", 7, "needs quotes"),
        ("value = -1", "after = 10s", 7, "quote"),
        ("value = -1", "when = 3+", 7, "quote"),
        ("-1", "[1]", 7, "expected a single value"),
        ("step = \"restart", "step = \"restrat", 8, "did you mean `restart`"),
        ("step = \"restart", "step = \"2", 8, "runs no program"),
        ("background = true", "", 14, "`ready` needs `background = true`"),
        ("ready.stdout", "ready", 14, "expected a table"),
        ("kill = 1", "kill = 'restart'", 17, "has not started"),
        ("kill = 1", "kill = 1\nsignal = 'TREM'", 18, "did you mean `TERM`"),
        ("kill = 1", "kill = 1\ncwd = '/'", 18, "goes only with `run`"),
        ("kill = 1", "", 16, "exactly one of"),
        ("id = \"restart", "id = \"first", 20, "two steps have the id"),
        ("[1, 2]", "256", 23, "from 0 to 255"),
        ("\"still in use\"", "''", 25, "equals"),
        ("{ regex = \"p", "{ regexp = \"p", 26, "did you mean `regex`"),
        ("panic", "(", 26, "invalid regex: unclosed group"),
        ("panic", "(a{999}){999}", 26, "size limit"),
        ("IPC_RMID", "IPC_RMD", 28, "did you mean `IPC_RMID`"),
        ("shmctl cmd", "shmget cmd", 28, "never holds for shmget"),
        ("fault=nattch", "fault=natch", 28, "did you mean `nattch`"),
        ("leaks = 1", "leaks = ", 31, "quoted"),
    ] {
        let error = parse(&FULL.replacen(good, bad, 1)).expect_err(bad);
        assert!(line(&error.place) == at && error.message.contains(cause), "{bad}: {error}");
    }
}

#[test]
fn selectors_narrow_the_calls() {
    for (words, calls) in [
        ("error errno=EIO key=1 min_size=1", "shmget shmat shmctl semget mprotect"),
        ("error errno=EIO call=SHM_OPEN,unlink name=/a", "open unlink"),
        ("error errno=EIO cmd=ipc_rmid", "shmctl semctl"),
        ("error errno=EIO cmd=GETVAL", "semctl"),
        ("delay for=1ms flags=PROT_EXEC", "mmap mprotect"),
        ("bus key=*", "shmat"),
        ("stale", "shmget open"),
        ("stale call=semget key=7", "semget"),
        ("collide key=* onto=0x10", "shmget semget"),
        ("nattch-leak", "mprotect mlock munlock madvise"),
        ("nattch-leak on=attach", "shmat"),
        ("remove sweep=1s name=*", "open"),
        ("stat size=1 cuid=0", "shmctl"),
        ("stat free=1MiB", "statfs"),
        ("limit shmmni=1 semmni=1", "shmget semget"),
        ("cpu load=0.5 scope=loadavg,thread", "open sysinfo getrusage clock"),
    ] {
        let names: Vec<_> = fault(words).selector.ops.iter().map(Op::name).collect();
        assert_eq!(names.join(" "), calls, "{words}");
    }
}

#[test]
fn values_are_read_as_users_write_them() {
    let open = fault("ERROR errno=enospc flags=O_RDONLY,o_creat name=!/dev/shm/a*").selector;
    assert_eq!((open.flags, open.flags_mask), (0o100, 0o103));
    assert_eq!(open.name, Some(Glob { pattern: "a*".into(), negated: true }));
    assert_eq!(fault("bus flags=PROT_EXEC").selector.flags, 4 << PROT_SHIFT);
    assert_eq!(fault("bus key=0xffffffff").selector.key, Some(Key::Is(-1)));
    assert_eq!(fault("bus from=1MiB").effect_in_full(), "Bus { from: 1048576 }");
    assert_eq!(fault("bus after=250ms").trigger.after, Duration::from_millis(250));
    assert_eq!(fault("bus fires=2..5").fires, 2..=5);
    assert_eq!(fault("guard").fires, 0..=u64::MAX);
    for text in [r"text=a,\ b\n", r"text='a, b\n'", r#"text="a, b\n""#] {
        let effect = fault(&format!("content path=/proc/x {text}")).effect_in_full();
        assert_eq!(effect, format!("Content({:?})", b"a, b\n"));
    }
    assert_eq!(
        fault("corrupt bytes=64:01,4KiB:ABcd").effect_in_full(),
        "Corrupt(Bytes { fill: None, from: [], patches: [(64, [1]), (4096, [171, 205])] })"
    );
    for mode in ["600", "'0600'", "0o600"] {
        let text = format!("{STEP}[[fault]]\nkind = 'stale'\nbytes = ['0:01']\nmode = {mode}");
        let effect = parse(&text).unwrap().faults.remove(0).effect_in_full();
        assert!(effect.contains(&format!("mode: Some({})", 0o600)), "{effect}");
        assert!(effect.contains("fill: Some(Byte(0))"), "{effect}");
    }
}

#[test]
fn faults_that_make_no_sense_are_refused() {
    for (words, cause) in [
        ("error", "needs `errno`"),
        ("error errno=ENOSPCE", "did you mean `ENOSPC`"),
        ("error errno=EACCESS", "did you mean `EACCES`"),
        ("error errno=0", "from 1 to 4095"),
        ("error errno=EIO errno=EIO", "given twice"),
        ("error errno='EIO", "never closed"),
        ("error errno=EIO call=shmgte", "did you mean `shmget`"),
        ("error errno=EIO call=times", "does not apply"),
        ("error errno=EIO call=shmget name=a", "can never match"),
        ("error errno=EIO name=a key=1", "only one of them"),
        ("error errno=EIO name=a cmd=IPC_RMID", "nothing can match"),
        ("error errno=EIO path=/dev/shm/a", "name=a"),
        ("error errno=EIO flags=O_CRAET", "did you mean `O_CREAT`"),
        ("error errno=EIO flags=O_RDONLY,O_RDWR", "together with"),
        ("error errno=EIO flags=O_CREAT,IPC_EXCL", "together with"),
        ("remove cmd=IPC_STAT", "`call` may name shmctl, semctl"),
        ("remove sweep=1s exe=a", "follows no call"),
        ("delay for=5", "with a unit"),
        ("bus when=0", "counted from 1"),
        ("bus probability=NaN", "from 0 to 1"),
        ("bus min_size=99999999999999999999GiB", "not a size"),
        ("bus key=0x100000000", "not a System V key"),
        ("guard when=2", "makes no sense"),
        ("nattch value=1 add=1", "makes no sense"),
        ("nattch-leak amount=3", "add on=attach"),
        ("stale size=64 bytes=64:01", "needs 65 bytes"),
        ("stale bytes=0:1", "OFFSET:HEX"),
        ("stale key=0", "IPC_PRIVATE"),
        ("stale from=/dev/zero", "not a regular file"),
        ("collide onto=a", "needs `name` or `key`"),
        ("collide name=* onto=../a", "one plain name"),
        ("collide size=1", "with=stranger"),
        ("stat", "at least one of"),
        ("stat cpid=1 nlink=1", "nothing can match"),
        ("stat call=statfs uid=0", "can never match"),
        ("limit", "at least one of"),
        ("cpu mode=pin", "needs `value`"),
        ("cpu mode=frozen load=1", "makes no sense"),
        ("cpu mode=backwards scope=loadavg", "has no mode=backwards"),
        ("cpu mode=zero scope=thread field=steal", "but user and system"),
        ("content path=/etc/passwd text=a", "under /proc and /sys"),
    ] {
        let error = with_fault(words).expect_err(words);
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn every_kind_is_read_and_every_key_is_in_the_schema() {
    let schema = schema();
    let keys = schema["definitions"]["FaultTable"]["properties"].as_object().unwrap();
    let mut taken = vec!["kind", "id"];
    for kind in KINDS {
        match with_fault(kind.name) {
            Ok(fault) => assert_eq!(fault.kind().name, kind.name),
            Err(error) => assert!(error.message.contains("needs"), "{error}"),
        }
        taken.extend(kind.keys().chain([kind.selectors, kind.triggers].concat()));
    }
    taken.sort_unstable();
    taken.dedup();
    let mut described: Vec<_> = keys.keys().collect();
    described.sort_unstable();
    assert_eq!(described, taken);
}

#[test]
fn ids_are_unique_and_stay_as_faults_are_added() {
    let faults = "fault = [{ kind = 'bus' }, { kind = 'bus' }, { kind = 'guard', id = 'bus-2' }]";
    let mut scenario = parse(&format!("{faults}\n{STEP}")).unwrap();
    scenario.add_fault("bus").unwrap();
    let ids: Vec<_> = scenario.faults.iter().map(|fault| &fault.id).collect();
    assert_eq!(ids, ["bus", "bus-3", "bus-2", "bus-4"]);
    assert!(scenario.add_fault("guard id=bus").unwrap_err().message.contains("two faults"));
}

#[test]
fn every_profile_file_is_built_in_and_added_once() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios/profiles");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), PROFILES.len());
    for profile in PROFILES {
        let file = folder.join(format!("{}.toml", profile.name));
        assert!(is_profile_file(&file) && !profile.description().is_empty(), "{}", profile.name);
        let mut scenario = Scenario::default();
        scenario.add_profile(profile.name).unwrap();
        scenario.add_profile(&profile.name.to_uppercase()).unwrap();
        assert_eq!(scenario.faults.len(), check_profile(&file).unwrap());
        assert!(scenario.faults.iter().all(|fault| fault.fires.contains(&0)));
    }
}

#[test]
fn paths_are_relative_to_the_file_that_gives_them() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text: &str| fs::write(folder.path().join(name), text).unwrap();
    fs::create_dir(folder.path().join("machine")).unwrap();
    write("machine/quota", "50000 100000");
    write("machine/small.toml", "[[fault]]\nkind = 'content'\npath = '/sys/*'\nfrom = 'quota'");
    write(
        "case.toml",
        &format!("profile = ['machine/small.toml', './machine/small.toml']\n{STEP}"),
    );
    let faults = Scenario::load(folder.path().join("case.toml")).unwrap().faults;
    let effects: Vec<_> = faults.into_iter().map(|fault| fault.effect_in_full()).collect();
    assert_eq!(effects, [format!("Content({:?})", b"50000 100000")]);

    write("misspelt.toml", "[[fault]]\nkind = 'bus'\n[[steps]]\nrun = 'true'");
    assert!(!is_profile_file(folder.path().join("misspelt.toml")));
}

#[test]
fn input_past_a_limit_is_refused() {
    let faults = |count| format!("{STEP}{}", "[[fault]]\nkind = 'bus'\n".repeat(count));
    assert_eq!(parse(&faults(1024)).unwrap().faults.len(), 1024);
    assert_eq!(parse(&STEP.repeat(4096)).unwrap().steps.len(), 4096);
    for (text, cause) in [
        (faults(1025), "at most 1024 faults"),
        (STEP.repeat(4097), "at most 4096 steps"),
        ("#".repeat((4 << 20) + 1), "limit of 4 MiB"),
        (format!("{}name = '{}'", faults(1), "a".repeat(256)), "limit of 255 bytes"),
        (format!("{STEP}expect.stdout{} = 'a'", ".not".repeat(20)), "at most 16 deep"),
        (format!("tags = {}", "[".repeat(100_000)), "recurs"),
    ] {
        let error = parse(&text).expect_err(cause);
        assert!(error.message.contains(cause) && error.to_string().len() < 1000, "{error}");
    }
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("fifo.toml");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RWXU).unwrap();
    for endless in [&fifo, Path::new("/dev/zero")] {
        assert!(Scenario::load(endless).unwrap_err().message.contains("not a regular file"));
    }
}

#[test]
fn the_api_reports_the_first_mistake_and_runs_nothing() {
    for (run, cause) in [
        (Run::command("true").fault("eror").profile("dokcer"), "did you mean `error`"),
        (Run::toml(STEP).arg("-v"), "only `Run::command`"),
        (Run::file("absent.toml").seed(1), "absent.toml"),
    ] {
        let Err(Error::Invalid(error)) = run.outcome() else { panic!("{cause}") };
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn the_example_in_the_manual_is_valid() {
    let page = include_str!("../docs/scenarios.md");
    let example = page.split("```toml\n").nth(1).and_then(|rest| rest.split("```").next());
    assert_eq!(parse(example.unwrap()).unwrap().steps.len(), 3);
}

#[cfg(feature = "cli")]
mod search {
    use shmfault::suite::Suite;

    use super::*;

    /// What a search refuses in a folder that has this file beside a valid scenario.
    fn problems(name: &str, contents: impl AsRef<[u8]>) -> String {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("valid.toml"), STEP).unwrap();
        fs::write(folder.path().join(name), contents).unwrap();
        let suite = Suite::load(&[folder.path().into()], &[]);
        assert_eq!(suite.len(), 1, "{name}");
        suite.problems.iter().map(Invalid::to_string).collect()
    }

    #[test]
    fn steps_and_faults_under_a_wrong_heading_are_refused() {
        for (text, role, heading) in [
            ("[[scenario.step]]\nrun = 'true'", "step", "scenario.step"),
            ("[[Scenarios]]\n[[Scenarios.stage]]\nrun = 'a'\nx = 1", "step", "Scenarios.stage"),
            ("[scenario]\nname = 'a'\nrun = 'true'", "step", "scenario"),
            ("[[a.b.c.step]]\nname = 'a'\nrun = 'true'", "step", "a.b.c.step"),
            ("[test]\nsteps = [{ run = 'true' }]", "step", "test.steps"),
            ("[test.step.first]\nrun = 'true'", "step", "test.step.first"),
            ("[test.first]\nrun = 'true'\nexpect.exit = 1", "step", "test.first"),
            ("[[machine.faults]]\nkind = 'eror'", "fault", "machine.faults"),
            ("[[inject]]\nkind = 'error'\nerrno = 'EIO'", "fault", "inject"),
            ("[[step]]\nrun = 'true'\n[[step.fault]]\nkind = 'guard'", "fault", "step.fault"),
        ] {
            let said = problems("x.toml", text);
            let advice = format!("as [[{role}]], not under `{heading}`");
            assert!(said.contains("x.toml:") && said.contains(&advice), "{text}\n{said}");
        }
    }

    #[test]
    fn a_scenario_under_a_wrong_extension_is_refused() {
        let utf16: Vec<u8> = STEP.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let names = ["x.toml.txt", "X.TOML.TXT", "x.toml ", "x.tml", "x.txt", "x.yaml", "x", "old"];
        let others = [
            ("x.toml.txt", &utf16[..]),
            ("x.toml.txt", b"[[step]]\nrun = unquoted"),
            ("x.conf", b"\xef\xbb\xbfstep = [{ run = 'true' }]\r\n"),
            ("x.txt", b"[[scenario.step]]\nrun = 'true'"),
        ];
        for (name, contents) in names.map(|name| (name, STEP.as_bytes())).into_iter().chain(others)
        {
            let said = problems(name, contents);
            assert!(said.contains(&format!("{name}: ")) && said.contains("only *.toml"), "{name}");
        }
    }

    #[test]
    fn backups_templates_and_documents_are_passed_over() {
        let names = "x.toml~ #x.toml# .x.toml.swp x.toml.bak x.toml.BAK2 x.toml.orig x.toml.~1~ \
                     x.toml.1 x.toml.dpkg-old x.toml.off x.toml.j2 x.toml.example x.md x.toml.md";
        for name in names.split(' ') {
            assert_eq!(problems(name, STEP), "", "{name}");
        }
        assert_eq!(problems("README.txt", format!("Write this:\n{STEP}")), "");
        assert_eq!(problems("make.sh", format!("cat <<END\n{STEP}END\n")), "");
    }

    #[test]
    fn the_files_of_other_tools_are_passed_over() {
        for text in [
            "[tasks.build]\nrun = 'make'",
            "[[pre-commit.jobs]]\nrun = 'make'",
            "[[jobs.build.steps]]\nname = 'Build'\nrun = 'make'",
            "[slider]\nstep = 5\n[log]\nkind = 'error'",
            "[default.server]\nkind = 'http'\nwait = 5",
        ] {
            for name in ["tool.toml", "tool.toml.txt", "tool.conf"] {
                assert_eq!(problems(name, text), "", "{name}: {text}");
            }
        }
        assert_eq!(problems("machine.conf", "[[fault]]\nkind = 'guard'"), "");
    }

    #[test]
    fn a_file_that_is_named_may_have_any_extension() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("x.toml.txt");
        fs::write(&file, STEP).unwrap();
        let suite = Suite::load(&[folder.path().into(), file], &[]);
        assert_eq!((suite.len(), suite.problems), (1, Vec::new()));
    }
}
