//! Races and deaths: `pause`, the calls on locks, and `explore`'s search for both.

mod support;

use std::path::Path;
use std::process::Stdio;

use support::{Machine, Ran, c_program, installed, require, wait_until};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/programs");

/// A machine with both builds of tests/programs/locker.c.
fn with_locker() -> Option<Machine> {
    let machine = Machine::new();
    machine.install("dynamic", &c_program("cc -pthread", &["locker.c"])?);
    machine.install("static", &c_program("cc -static -pthread", &["locker.c"])?);
    Some(machine)
}

fn test(machine: &Machine, options: &str, scenario: &str) -> Ran {
    machine.write("a.toml", scenario);
    machine.run(&format!("shmfault test {options} a.toml"))
}

fn in_each_way(check: impl Fn(&Machine, &str, &str)) {
    let Some(machine) = with_locker() else { return };
    for isolation in machine.isolations() {
        for build in ["dynamic", "static"] {
            check(&machine, &format!("--isolation {isolation}"), build);
        }
    }
}

/// A step that is held at its `ftruncate`, and then `rest`.
fn held(build: &str, at: &str, rest: &str) -> String {
    format!(
        "[[fault]]\nid = 'gap'\nkind = 'pause'\ncall = 'ftruncate'\nat = '{at}'\n\
         [[step]]\nid = 'first'\nrun = ['./{build}', 'flock']\nbackground = true\nready.fault = 'gap'\n{rest}"
    )
}

#[test]
fn a_pause_holds_a_thread_just_before_or_just_after_its_call() {
    in_each_way(|machine, options, build| {
        for (at, size) in [("before", 0), ("after", 4096)] {
            let rest = format!(
                "[[step]]\nrun = 'test $(stat -c %s /dev/shm/e2e.locks) = {size}'\n\
                 [[step]]\nresume = 'gap'\n[[step]]\nwait = 'first'\nexpect.stdout = 'done'"
            );
            test(machine, options, &held(build, at, &rest)).exits(0);
        }
    });
}

#[test]
fn a_resumed_pause_lets_later_calls_through() {
    in_each_way(|machine, options, build| {
        let again = format!("[[step]]\nrun = ['./{build}', 'flock']\ntimeout = 'TIME'");
        let resumed = format!("[[step]]\nresume = 'gap'\n{}", again.replace("TIME", "1min"));
        test(machine, options, &held(build, "before", &resumed)).exits(0);
        test(machine, options, &held(build, "before", &again.replace("TIME", "300ms"))).exits(1);
    });
}

#[test]
fn a_pause_that_is_never_resumed_is_no_hang() {
    in_each_way(|machine, options, build| {
        let rest = "[[step]]\nwait = 'first'\ntimeout = '100ms'\nexpect.hangs = true";
        let ran = test(machine, options, &held(build, "after", rest));
        ran.exits(1).says("was paused by fault `gap`, and never resumed");
    });
}

#[test]
fn a_paused_program_can_be_ended() {
    in_each_way(|machine, options, build| {
        for signal in ["TERM", "KILL"] {
            let rest = format!(
                "[[step]]\nkill = 'first'\nsignal = '{signal}'\nexpect.signal = '{signal}'"
            );
            test(machine, options, &held(build, "before", &rest)).exits(0);
        }
    });
}

#[test]
fn ctl_waits_for_a_pause_and_resumes_it() {
    in_each_way(|machine, options, build| {
        let script = format!(
            "./{build} flock & ./shmfault ctl wait pause; echo held; ./shmfault ctl resume pause; wait"
        );
        let line = format!("shmfault run {options} --fault 'pause call=flock' sh -c '{script}'");
        machine.run(&line).exits(0).prints("held done");
    });
}

#[test]
fn ctl_wait_fails_if_the_run_ends_first() {
    let machine = Machine::new();
    let mut command = machine.line("shmfault run --fault 'pause call=flock' sh -c '>up; cat'");
    let mut run = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the run is up", || machine.path("up").exists());
    machine.run("shmfault ctl resume absent").exits(2).says("absent");
    let mut waiting =
        machine.line("shmfault ctl wait pause").stderr(Stdio::null()).spawn().unwrap();
    let has_region = |file: std::fs::DirEntry| {
        file.path().read_link().is_ok_and(|to| to.starts_with(machine.path("tmp")) && to.is_file())
    };
    let files = format!("/proc/{}/fd", waiting.id());
    wait_until("ctl has found the run", || {
        Path::new(&files).read_dir().unwrap().flatten().any(has_region)
    });
    run.wait().unwrap();
    assert!(matches!(waiting.wait().unwrap().code(), Some(1 | 2)));
}

#[test]
fn a_misspelt_pause_is_refused_with_its_line() {
    let machine = Machine::new();
    let start = "[[fault]]\nid = 'gap'\nkind = 'pause'\n[[step]]\n";
    test(&machine, "", &format!("{start}resume = 'gpa'")).exits(2).says("a.toml:5").says("gap");
    let ready = "run = 'true'\nbackground = true\nready.fault = 'gpa'";
    test(&machine, "", &format!("{start}{ready}")).exits(2).says("a.toml:7").says("gap");
}

#[test]
fn a_holder_dies_with_each_sort_of_lock() {
    let Some(machine) = with_locker() else { return };
    let locks = [
        ("mutex", "mutex_lock", "mutex_unlock"),
        ("rwlock", "mutex_lock", "mutex_unlock"),
        ("spin", "mutex_lock", "mutex_unlock"),
        ("anonymous", "mutex_lock", "mutex_unlock"),
        ("semaphore", "sem_wait", "sem_post"),
        ("named", "sem_wait", "sem_post"),
    ];
    for (lock, take, give) in locks {
        let killed = |call, at| {
            let fault = format!("signal signal=KILL call={call} at={at} when=1");
            machine.run(&format!("shmfault run --fault '{fault}' ./dynamic {lock}"))
        };
        killed(take, "before").exits(0).prints("free");
        killed(take, "after").exits(0).prints("taken");
        killed(give, "before").exits(0).prints("taken");
        killed(give, "after").exits(0).prints("free");
    }
}

#[test]
fn a_lock_that_is_not_shared_or_not_won_does_not_count() {
    let Some(machine) = with_locker() else { return };
    let with = |keys, lock| {
        machine.run(&format!(
            "shmfault run --fault 'signal signal=WINCH call=mutex_lock {keys}' ./dynamic {lock}"
        ))
    };
    with("", "private").exits(123);
    // The child takes it, tries it again in vain, and then the parent takes it.
    with("at=before fires=3", "mutex").exits(0);
    with("at=after fires=2", "mutex").exits(0);
}

#[test]
fn each_way_to_lock_a_file_is_flock() {
    in_each_way(|machine, options, build| {
        for lock in ["flock", "lockf", "fcntl"] {
            let with =
                |fault| machine.run(&format!("shmfault run {options} {fault} ./{build} {lock}"));
            with("").exits(0).prints("done");
            with("--fault 'error call=flock errno=ENOLCK'").exits(1).says("No locks available");
        }
    });
}

#[test]
fn the_tracer_refuses_the_locks_that_it_cannot_see() {
    let Some(machine) = with_locker() else { return };
    let fault = "--fault 'delay for=1ms call=mutex_lock'";
    machine.run(&format!("shmfault run {fault} ./dynamic mutex")).exits(0);
    machine.run(&format!("shmfault run {fault} ./static mutex")).exits(123).says("`mutex_lock`");
    let traced = format!("shmfault run --backend seccomp {fault} ./dynamic mutex");
    machine.run(&traced).exits(125).says("`mutex_lock`");
    for build in ["dynamic", "static"] {
        let step = format!("[[step]]\nrun = ['./{build}', 'mutex']\nexpect.never = ['mutex_lock']");
        test(&machine, "", &step).exits(1).says("mutex_lock");
    }
}

#[test]
fn per_process_counts_in_each_process() {
    in_each_way(|machine, options, build| {
        let thrice = format!("sh -c 'for i in 1 2 3; do ./{build} flock; done; true'");
        for (per, failures) in [("run", 1), ("process", 3)] {
            let fault = format!("error call=flock errno=ENOLCK when=2 per={per}");
            let ran = machine.run(&format!("shmfault run {options} --fault '{fault}' {thrice}"));
            assert_eq!(ran.exits(0).stderr.matches("No locks").count(), failures, "{ran}");
        }
    });
}

/// `explore` finds one mistake, whose scenario fails until FIXED is set. Then it finds nothing.
fn is_found(machine: &Machine, subject: &str, finding: &str) {
    let explore = format!("shmfault explore --only kills,races --timeout 2s --out found {subject}");
    machine.run(&explore).exits(1).says("1 finding from").says(finding);
    machine.run("shmfault test found").exits(1);
    machine.run("env FIXED=1 shmfault test found").exits(0);
    machine.run(&format!("env FIXED=1 {explore}")).exits(0).says("no findings");
}

fn with_stand_in(name: &str) -> Option<Machine> {
    let machine = Machine::new();
    installed("cc").then(|| {
        machine.run(&format!("cc -g -pthread -o program {PROGRAMS}/{name}.c")).exits(0);
        machine
    })
}

#[test]
fn explore_finds_the_race_to_create() {
    let Some(machine) = with_stand_in("shared_network") else { return };
    is_found(&machine, "-- ./program", "on a deleted copy");
}

#[test]
fn explore_finds_the_dead_holder_of_a_mutex() {
    let Some(machine) = with_stand_in("publisher") else { return };
    machine.write(
        "port.toml",
        "[[step]]\nrun = ['./program', 'setup']\n[[step]]\nrun = ['./program']",
    );
    is_found(&machine, "port.toml", "mutex_lock publisher.port in main");
}

#[test]
fn explore_finds_the_dead_worker() {
    if installed("/usr/bin/python3") {
        let subject = format!("-- /usr/bin/python3 {PROGRAMS}/ring_workers.py");
        is_found(&Machine::new(), &subject, "after one process was killed here");
    }
}

#[test]
fn explore_finds_that_php_loses_the_race_to_create() {
    let machine = Machine::new();
    if installed("php") {
        machine.write("attach.php", "<?php exit(shm_attach(0xe2e1, 10000) ? 0 : 1);");
        let explore =
            |families| machine.run(&format!("shmfault explore {families} -- php attach.php"));
        explore("--only races").exits(1).says("File exists");
        explore("--only kills").exits(0);
    }
}

#[test]
fn a_check_finds_what_a_race_does_silently() {
    let Some(machine) = with_stand_in("shared_network") else { return };
    // Each engine adds one to the count in the region, and one line to a file.
    let subject = "-- sh -c './program >/dev/null && echo >>$SHMFAULT_TMP/runs'";
    let check = "test $(od -An -N4 -td4 /dev/shm/engine.network) = $(wc -l <$SHMFAULT_TMP/runs)";
    let explore = |environment, options| {
        machine.run(&format!("env {environment} shmfault explore --only races {options} {subject}"))
    };
    let checked = format!("--check '{check}'");
    explore("", "").exits(0);
    explore("", &checked).exits(1).says("wrong").says("the check failed");
    explore("FIXED=1", &checked).exits(0);
}

#[test]
fn families_can_be_chosen() {
    let Some(machine) = with_stand_in("shared_network") else { return };
    let faults = |options| {
        machine.run(&format!("shmfault explore --format json {options} -- ./program")).stdout
    };
    let (only, skip) = (faults("--only races"), faults("--skip races,KILLS"));
    assert!(only.contains("\"pause ") && !only.contains("\"error "), "{only}");
    assert!(
        !skip.contains("\"pause ") && !skip.contains("\"signal ") && skip.contains("\"error "),
        "{skip}"
    );
    machine.run("shmfault explore --only cpu -- ./program").exits(2).says("no trial");
}

/// Explores one of the dozen mistakes of tests/explore/planted.c, and then its fix.
fn planted(mistake: &str, outcome: &str) {
    let machine = Machine::new();
    let Some(program) = c_program("cc -g -pthread", &["../explore/planted.c"]) else { return };
    if !require(
        std::fs::read_to_string("/proc/cpuinfo").unwrap().contains(" ospke"),
        "protection keys",
    ) {
        return;
    }
    machine.install("planted", &program);
    let step =
        |role| format!("[[step]]\nid = '{role}'\nrun = ['./planted', '{mistake}', '{role}']\n");
    machine.write("a.toml", step("setup") + &step("work"));
    let check = format!("--check './planted {mistake} check'");
    let explore =
        format!("shmfault explore --only kills,races --timeout 1500ms {check} --out found a.toml");
    machine.run(&explore).exits(1).says(&format!(" {outcome}  "));
    machine.run("shmfault test found").exits(1);
    machine.run(&format!("env FIXED=1 {explore}")).exits(0).says("no findings");
}

macro_rules! planted {
    ($($mistake:ident: $outcome:literal,)*) => {
        mod planted {
            $(#[test]
            fn $mistake() {
                super::planted(stringify!($mistake), $outcome);
            })*
        }
    };
}

planted! {
    lost_update: "wrong",
    torn_pair: "wrong",
    early_flag: "wrong",
    early_count: "wrong",
    shared_ticket: "wrong",
    spin_lock: "stuck",
    null_link: "stuck",
    plain_mutex: "stuck",
    unrepaired: "wrong",
    no_undo: "stuck",
    semaphore: "stuck",
    lock_file: "stuck",
}

#[test]
fn a_program_that_cannot_be_traced_is_explored_without_its_stores() {
    let Some(machine) = with_stand_in("shared_network") else { return };
    let untraced = "grep -q TracerPid:.0 /proc/self/status && ./program";
    let ran = machine.run(&format!("shmfault explore --only races -- sh -c '{untraced}'"));
    ran.exits(1).says("on a deleted copy").says("while its stores are watched");
}

#[test]
fn explore_finds_a_queue_of_boost_left_locked() {
    let machine = Machine::new();
    let Some(program) = c_program("c++ -g -pthread", &["../explore/queue.cpp"]) else { return };
    machine.install("queue", &program);
    let ran =
        machine.run("shmfault explore --only kills --timeout 500ms -j 8 --out found -- ./queue");
    ran.exits(1).says("stuck-locked-queue");
}
