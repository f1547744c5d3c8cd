//! Every feature of a step and every expectation, passing and failing.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::targets::{equipped, everywhere};
use crate::support::Machine;

/// A scenario, and `""` if it passes or else what its failure says. `---` begins a step, ` | ` is a
/// line break, and `T` is each scripted target.
#[rustfmt::skip]
const SCENARIOS: &[(&str, &str)] = &[
    ("--- run = 'T \"exit 3\"'", "exit 0 / exit 3"),
    ("--- run = ['T', 'exit 3'] | expect.exit = 3", ""),
    ("--- run = ['T', 'exit 3'] | expect.exit = [1, 3]", ""),
    ("--- run = ['T', 'exit 3'] | expect.exit = [1, 2]", "exit 1 or exit 2 / exit 3"),
    ("--- run = ['T', 'exit 3'] | expect.exit = 'nonzero'", ""),
    ("--- run = ['T'] | expect.exit = 'nonzero'", "a non-zero exit / exit 0"),
    ("--- run = ['T', 'exit 3'] | expect.exit = 'any'", ""),
    ("--- run = ['T', 'crash'] | expect.exit = 'any'", "SIGSEGV"),
    ("--- run = ['T', 'crash'] | expect.exit = 'nonzero'", "SIGSEGV"),
    ("--- run = ['T', 'crash'] | expect.signal = ['BUS', 'SIGSEGV']", ""),
    ("--- run = ['T', 'crash'] | expect.signal = 'BUS'", "death by SIGBUS"),
    ("--- run = ['T', 'exit 3'] | expect.signal = 'BUS' | expect.exit = 3", ""),
    ("--- run = ['T', 'exit 139'] | expect.signal = 'SEGV'", "exit 139"),
    ("--- run = ['./absent']", "cannot run ./absent"),
    ("--- run = ['T', 'hang'] | timeout = '30ms' | expect.hangs = true", ""),
    ("--- run = ['T'] | expect.hangs = true", "a hang / exit 0"),
    ("timeout = '30ms' --- run = ['T', 'hang']", "time"),

    ("--- run = ['T', 'say ab; complain cd'] | expect.stdout = ['a', { regex = '^ab$' }, { equals = \"ab\\n\" }, { not = 'cd' }] | expect.stderr = 'cd'", ""),
    ("--- run = ['T', 'complain ab'] | expect.stdout = 'ab'", "stdout to contain"),
    ("--- run = ['T', 'say ab'] | expect.stderr = 'ab'", "stderr to contain"),
    ("--- run = ['T', 'say ab'] | expect.stdout.regex = '^b'", "to match"),
    ("--- run = ['T', 'say ab'] | expect.stdout.equals = 'ab'", "to equal"),
    ("--- run = ['T', 'say ab'] | expect.stdout.not = 'b'", "not to contain"),
    ("--- run = '''printf 'a\\000\\377b' ''' | expect.stdout = [\"a\\u0000\", { regex = 'a..b' }]", ""),

    ("[[fault]] | kind = 'stale' | name = 'e2e.*' --- run = ['T', 'open e2e.a cx; unlink e2e.a; open e2e.a cx'] | expect.calls = ['open name=e2e.* result=EEXIST', 'unlink', 'open result=ok']", ""),
    ("--- run = ['T', 'open e2e.a cx; unlink e2e.a'] | expect.calls = ['unlink', 'open']", "a call `open` after"),
    ("--- run = ['T', 'shmget 0 1p; stat'] | expect.never = ['shmctl cmd=IPC_RMID']", ""),
    ("--- run = ['T', 'shmget 0 1p; rmid'] | expect.never = ['shmctl cmd=IPC_RMID']", "no call `shmctl"),
    ("--- run = ['T', 'shmget 0 1p; shmat; protect 0 1p r; shmdt'] | expect.calls = ['mprotect', 'shmdt']", ""),
    ("--- run = ['T', 'shmget 0 1p; shmat; shmdt'] | expect.never = ['shmdt']", "no call `shmdt`"),
    ("profile = 'noexec' --- run = ['T', 'open e2e.a c; mmap 1p x; mmap 1p; protect 0 1p rx'] | expect.calls = ['mmap result=EPERM', 'mmap result=ok', 'mprotect result=EACCES']", ""),
    ("--- run = ['T', 'shmget 0 1p'] --- run = ['T'] | expect.never = ['shmget']", ""),

    ("expect.leaks = 3 --- run = ['T', 'shmget 0 1p; semget 0 1; open e2e.a c']", ""),
    ("expect.leaks = 0 --- run = ['T', 'shmget 0 1p; shmat; rmid; open e2e.a c; unlink e2e.a']", ""),
    ("expect.leaks = 0 --- run = ['T', 'open e2e.a c']", "/dev/shm/e2e.a"),
    ("expect.leaks = 1 | profile = 'nattch-leak' --- run = ['T', 'shmget 0 1p; shmat; shmdt; rmid']", ""),
    ("expect.leaks = 1 --- run = ['T', 'shmget 0 1p; shmat; shmdt; rmid']", "1 object to be left at the end / none"),

    ("--- run = ['T', 'cat /dev/stdin'] | stdin = 'fed' | expect.stdout = 'fed'", ""),
    ("--- run = 'cat' | expect.stdout.equals = ''", ""),
    ("env = { A = '1', B = '2' } --- run = 'echo $A$B' | env.B = '3' | expect.stdout = '13'", ""),
    ("--- run = 'echo kept >$SHMFAULT_TMP/f' --- run = ['T', 'cat f'] | cwd = '$SHMFAULT_TMP' | expect.stdout = 'kept'", ""),
    ("--- run = ['T'] | cwd = 'absent'", "cannot enter"),
    ("[[fault]] | kind = 'error' | call = 'semget' | errno = 'EIO' --- run = '''id -u; T 'open e2e.a c; fstat owner; semget 0 1' ''' | user = 'nobody' | expect.stdout = [{ regex = '^[1-9]' }, 'mine', 'EIO']", ""),

    ("--- id = 'a' | run = ['T', 'sleep 20; shmget 0xe2e1 1 c; say up; hang'] | background = true | ready.stdout = 'up' --- run = ['T', '?shmget 0xe2e1 0'] | expect.stdout = 'ok'", ""),
    ("--- id = 'a' | run = ['T', 'sleep 20; shmget 0xe2e1 1 c; complain up; hang'] | background = true | ready.stderr = 'up' --- run = ['T', '?shmget 0xe2e1 0'] | expect.stdout = 'ok'", ""),
    ("--- id = 'a' | run = ['T', 'sleep 20; shmget 0xe2e1 1 c; hang'] | background = true | ready.object = '0xe2e1' --- run = ['T', '?shmget 0xe2e1 0'] | expect.stdout = 'ok'", ""),
    ("--- id = 'a' | run = ['T', 'sleep 20; open e2e.a c; hang'] | background = true | ready.object = 'e2e.*' --- run = ['T', '?open e2e.a'] | expect.stdout = 'ok'", ""),
    ("--- id = 'a' | run = ['T', 'daemon; sleep 20; openat $SHMFAULT_TMP/f c; hang'] | background = true | ready.file = '$SHMFAULT_TMP/f' --- run = 'test -e $SHMFAULT_TMP/f'", ""),
    ("--- run = ['T', 'exit 3'] | background = true | ready.stdout = 'up'", "it ended first, with exit 3"),
    ("--- run = ['T', 'hang'] | background = true | ready.file = 'absent' | timeout = '30ms'", "the timeout came first"),
    ("--- run = ['T', 'hang'] | background = true | ready.object = 'e2e.*' | timeout = '30ms'", "the timeout came first"),
    ("--- run = ['T', 'say up; hang'] | background = true | ready.stdout = 'up' | expect.stdout = 'down'", "to contain \"down\""),

    ("--- id = 'a' | run = ['T', 'shmget 0xe2e1 1 c; shmat; daemon; say up; hang'] | background = true | ready.stdout = 'up' --- kill = 'a' --- run = ['T', 'shmget 0xe2e1 0; stat nattch'] | expect.stdout.equals = \"0\\n\"", ""),
    ("--- id = 'a' | run = ['T', 'say up; hang'] | background = true | ready.stdout = 'up' --- kill = 'a' | signal = 'TERM' | expect.signal = 'TERM'", ""),
    ("--- id = 'a' | run = ['T', 'say up; hang'] | background = true | ready.stdout = 'up' --- kill = 'a' | signal = 'TERM' | expect.exit = 0", "SIGTERM"),
    ("--- id = 'a' | run = ['T', 'catch 15; say up; hang'] | background = true | ready.stdout = 'up' --- kill = 'a' | signal = 'TERM' | timeout = '30ms'", "time"),
    ("--- id = 'a' | run = ['T', 'sleep 20; say over; exit 3'] | background = true --- wait = 'a' | expect.exit = 3 | expect.stdout = 'over'", ""),
    ("--- id = 'a' | run = ['T', 'exit 3'] | background = true --- wait = 'a'", "exit 0 / exit 3"),
    ("--- id = 'a' | run = ['T', 'hang'] | background = true --- wait = 'a' | timeout = '30ms'", "time"),

    ("[[fault]] | kind = 'error' | errno = 'EIO' | step = 'b' --- run = ['T', '?shmget 0 1'] | expect.stdout = 'ok' --- id = 'b' | run = ['T', '?shmget 0 1'] | expect.stdout = 'EIO'", ""),
    ("[[fault]] | kind = 'error' | errno = 'EIO' | when = 2 --- run = ['T', '?shmget 0 1'] | expect.stdout = 'ok' --- run = ['T', '?shmget 0 1'] | expect.stdout = 'EIO'", ""),
    ("[[fault]] | kind = 'stale' | name = 'e2e.a' | step = 'b' --- run = ['T', 'list'] | expect.stdout.equals = '' --- id = 'b' | run = ['T', 'list'] | expect.stdout = 'e2e.a'", ""),
    ("[[fault]] | kind = 'error' | errno = 'EIO' | step = 'b' --- run = ['T', 'shmget 0 1'] --- id = 'b' | run = ['T']", "never fired"),
    ("[[fault]] | kind = 'collide' | with = 'stranger' | name = 'e2e.a' --- run = ['T', 'unlink e2e.a']", "to be left alone / it was removed"),
];

#[test]
fn each_scenario_gets_its_verdict() {
    everywhere(|machine, isolation, target| {
        for (index, (scenario, _)) in SCENARIOS.iter().enumerate() {
            machine.write(&format!("{index}.toml"), file(scenario, target));
        }
        let ran = machine.run(&format!("shmfault test --format json --isolation {isolation} ."));
        let verdicts = ran.exits(1).events("scenario");
        assert_eq!(verdicts.len(), SCENARIOS.len());
        let misjudged = |verdict: &Value| {
            let (scenario, wanted) = SCENARIOS[verdict["name"].as_str()?.parse::<usize>().ok()?];
            let failure = &verdict["failures"][0];
            let said = [&failure["expected"], &failure["actual"]]
                .map(|text| text.as_str().unwrap_or(""))
                .join(" / ");
            let status = if wanted.is_empty() { "passed" } else { "failed" };
            (verdict["status"] != status || !said.contains(wanted))
                .then(|| format!("{scenario}\n    {}: {said}", verdict["status"]))
        };
        let wrong: Vec<_> = verdicts.iter().filter_map(misjudged).collect();
        assert!(wrong.is_empty(), "{isolation}, {target}:\n{}", wrong.join("\n"));
    });
}

#[test]
fn kill_finds_a_daemon_whose_parent_is_just_exiting() {
    let Some(machine) = equipped(Machine::new()) else { return };
    let (scenario, _) = SCENARIOS.iter().find(|(text, _)| text.contains("shmat; daemon")).unwrap();
    machine.write("a.toml", file(scenario, "dynamic"));
    machine.run("shmfault test --repeat 200 --fail-fast a.toml").exits(0);
}

fn file(scenario: &str, target: &str) -> String {
    static TARGET: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\bT\b").unwrap());
    let text = scenario.replace("---", "\n[[step]]\n").replace(" | ", "\n");
    TARGET.replace_all(&text, target).into()
}
