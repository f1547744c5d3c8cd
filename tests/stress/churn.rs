//! Targets, and then shmfault itself, killed at random moments.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::state::{assert_clean, processes, scaled, with_program};
use crate::support::{Machine, in_parallel, wait_until};

/// How many runs there are between looks at the machine: each kind of scenario twice.
const BATCH: u64 = 14;
const FAULTS: &str = "
    [[fault]]
    kind = 'error'
    call = 'shmget'
    key = 0x5151
    errno = 'ENOSPC'
    [[fault]]
    kind = 'nattch'
    fires = 'any'
";

/// A scenario, and the cause for which it must fail, if it must.
fn scenario(seed: u64) -> (String, Option<&'static str>) {
    let step = |end, rest| {
        format!(
            "[[step]]\nid = 'churn'\nrun = ['churn', '{seed}', '{end}']\nexpect.stdout.not = 'wrong'\n{rest}"
        )
    };
    let (rest, cause) = match seed % 7 {
        0 => (step("exit", ""), None),
        1 => (step("die", "expect.signal = 'KILL'\nexpect.calls = ['shmget result=ENOSPC']"), None),
        2 => (
            step("stay", "background = true\nready.stdout = 'started'\n[[step]]\nkill = 'churn'"),
            None,
        ),
        3 => (step("die", ""), Some("ending")),
        4 => (step("exit", "expect.never = ['open name=churn-kept']"), Some("calls")),
        5 => (step("exit", "[expect]\nleaks = 0"), Some("leaks")),
        _ => (step("exit", "[[fault]]\nkind = 'stale'\nname = 'unused'"), Some("fires")),
    };
    (format!("{FAULTS}{rest}"), cause)
}

/// Calls `test` with each number below `count`, and a machine and options. The users, isolation modes
/// and back ends take turns at `streak` numbers each.
fn in_each_setup(count: u64, streak: u64, test: impl Fn(&Machine, &str, u64) + Sync) {
    let mut setups = Vec::new();
    for (backend, new) in [
        ("preload", Machine::new as fn() -> Machine),
        ("preload", Machine::ordinary),
        ("seccomp", Machine::new),
    ] {
        let options = |isolation| (new, format!("--isolation {isolation} --backend {backend}"));
        setups.extend(new().isolations().iter().map(options));
    }
    in_parallel(setups.iter().zip(0..), |((new, options), turn)| {
        let Some(machine) = with_program(new(), "churn") else { return };
        machine.run("churn 0 bystander").exits(0);
        let numbers = (0..count).filter(|number| number / streak % setups.len() as u64 == turn);
        numbers.for_each(|number| test(&machine, options, number));
    });
}

#[test]
fn killed_targets_get_the_right_verdict_and_leave_nothing() {
    in_each_setup(scaled(6 * BATCH, 10_000).div_ceil(BATCH), 1, |machine, options, batch| {
        machine.run(&format!("churn {batch} bystander")).exits(0);
        let (before, first) = (machine.objects(), batch * BATCH);
        for index in 0..BATCH {
            machine.write(&format!("{index}.toml"), scenario(first + index).0);
        }
        let records = machine
            .run(&format!("shmfault test {options} --format json ."))
            .exits(1)
            .events("scenario");
        assert_eq!(records.len() as u64, BATCH);
        for record in records {
            let seed = first + record["name"].as_str().unwrap().parse::<u64>().unwrap();
            let failures = record["failures"].as_array().unwrap().iter();
            let causes: Vec<_> =
                failures.map(|failure| failure["cause"].as_str().unwrap()).collect();
            let cause = scenario(seed).1;
            assert_eq!(causes, cause.as_slice(), "seed {seed}, {options}: {record}");
            assert_eq!(record["status"], cause.map_or("passed", |_| "failed"), "{record}");
        }
        assert_clean(machine, &before, &format!("the seeds from {first}, {options}"));
    });
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Harness,
    Group,
    Supervisor,
    Both,
}

fn kill_at_random(machine: &Machine, options: &str, victim: Victim, seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let target = format!("churn {seed} stay");
    machine.write("stay.toml", format!("{FAULTS}[[step]]\nrun = '{target}'"));
    let is_test = random.random();
    let mut command = machine.line(&match is_test {
        true => format!("shmfault test {options} stay.toml"),
        false => format!("shmfault run {options} --fault 'error key=0x5151 errno=ENOSPC' {target}"),
    });
    let log = File::create(machine.path("log")).unwrap();
    let said = || fs::read_to_string(machine.path("log")).unwrap();
    command.process_group(0).stdout(log.try_clone().unwrap()).stderr(log);
    let mut harness = command.spawn().unwrap();
    let harness_pid = Pid::from_child(&harness);
    let supervisor = || {
        let is_child = |pid: &i32| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            status.contains(&format!("PPid:\t{harness_pid}\n"))
        };
        Pid::from_raw(
            processes(machine)
                .into_iter()
                .filter(|(_, name)| name == "shm-supervisor")
                .map(|(pid, _)| pid)
                .find(is_child)?,
        )
    };
    match victim {
        Victim::Harness | Victim::Group => {}
        // The first supervisor of `test` only tries out namespaces.
        _ if is_test => wait_until("the target runs", || {
            processes(machine).iter().any(|(_, name)| name == "churn")
        }),
        _ => wait_until("there is a supervisor", || supervisor().is_some()),
    }
    std::thread::sleep(Duration::from_micros(random.random_range(0..30_000)));
    let mut bystander = machine.line(&format!("churn {seed} bystander")).spawn().unwrap();
    if random.random() {
        bystander.wait().unwrap();
    }
    let kill_supervisor = || {
        let pid = supervisor().unwrap_or_else(|| panic!("seed {seed}, {options}: {}", said()));
        kill_process(pid, Signal::KILL).unwrap()
    };
    match victim {
        Victim::Harness => harness.kill().unwrap(),
        Victim::Group => kill_process_group(harness_pid, Signal::KILL).unwrap(),
        Victim::Supervisor => kill_supervisor(),
        Victim::Both => {
            kill_process(harness_pid, Signal::STOP).unwrap();
            kill_supervisor();
            harness.kill().unwrap();
        }
    }
    assert!(!harness.wait().unwrap().success() && bystander.wait().unwrap().success());
    if victim == Victim::Both {
        let is_unlocked = |folder: fs::DirEntry| {
            let lock = rustix::fs::FlockOperation::NonBlockingLockExclusive;
            rustix::fs::flock(File::open(folder.path()).unwrap(), lock).is_ok()
        };
        let mut folders = || fs::read_dir(machine.path("tmp")).unwrap().flatten().all(is_unlocked);
        wait_until("the supervisor is dead", &mut folders);
        // Long enough, at times, for the survivors to notice that they are alone.
        std::thread::sleep(Duration::from_millis(random.random_range(0..2) * 300));
        machine.run("shmfault run true").exits(0);
    }
    wait_until("the run's processes are gone", || processes(machine).is_empty());
    // A trapped call that has lost its supervisor fails with ENOSYS.
    let is_wrong = |line: &str| line.starts_with("wrong") && !line.ends_with("errno 38");
    assert!(!said().lines().any(is_wrong), "seed {seed}, {options}: {}", said());
}

#[test]
fn a_killed_shmfault_leaves_nothing_and_takes_nothing_else() {
    let victims = [Victim::Harness, Victim::Group, Victim::Supervisor, Victim::Both];
    in_each_setup(scaled(48, 1000), victims.len() as u64, |machine, options, seed| {
        let (victim, before) = (victims[seed as usize % victims.len()], machine.objects());
        kill_at_random(machine, options, victim, seed);
        let after = machine.objects();
        let what = format!("seed {seed}, {victim:?}, {options}:\n{before}\nbecame\n{after}");
        assert!(before.lines().all(|old| after.lines().any(|line| line == old)), "{what}");
        // The bystander has made three objects during the run.
        assert_eq!(after.lines().count(), before.lines().count() + 3, "{what}");
    });
}
