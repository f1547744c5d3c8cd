//! The limits in docs/limits.md: what lies past them is refused, and nothing grows without end.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use super::state::{assert_clean, processes, scaled, with_program};
use crate::support::{Machine, Ran, require};

const MOST_FILES: u64 = 16_384;

/// Runs `line`, and checks that harness and supervisor together stay under 50 MB of memory, and the
/// run's folder under 100 MB.
fn run_small(machine: &Machine, line: &str) -> Ran {
    let peak = |pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        line.split_whitespace().next()?.parse::<u64>().ok()
    };
    let stored = || {
        let folders = fs::read_dir(machine.path("tmp")).unwrap().flatten();
        let files = folders.filter_map(|folder| fs::read_dir(folder.path()).ok()).flatten();
        files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum::<u64>()
    };
    let (mut kilobytes, mut disk, before) = (HashMap::new(), 0, machine.objects());
    let ran = std::thread::scope(|scope| {
        let running = scope.spawn(|| machine.run(line));
        while !running.is_finished() {
            for (pid, name) in processes(machine) {
                // The witness has no memory of its own.
                let counts = name.starts_with("shm") && name != "shm-witness";
                kilobytes.extend(peak(pid).filter(|_| counts).map(|peak| (name, peak)));
            }
            disk = disk.max(stored());
            std::thread::sleep(Duration::from_millis(5));
        }
        running.join().unwrap()
    });
    println!("{line}: {kilobytes:?} kB, {disk} bytes");
    assert!(
        kilobytes.len() == 2 && kilobytes.values().sum::<u64>() < 50_000,
        "{kilobytes:?}: {line}"
    );
    assert!(disk < 100_000_000, "{disk} bytes: {line}");
    assert_clean(machine, &before, line);
    ran
}

#[test]
fn a_scenario_past_a_limit_is_refused_quickly_in_little_memory() {
    let machine = Machine::new();
    let step = "[[step]]\nrun = 'true'\n";
    let fault = |rest: &str| format!("{step}[[fault]]\nkind = 'stale'\n{rest}\n");
    let regexes = |count, regex: &str| {
        format!("{step}expect.stdout = [{}]", format!("{{ regex = '{regex}' }},").repeat(count))
    };
    let sparse = |name: &str, size: usize| {
        fs::File::create(machine.path(name)).unwrap().set_len(size as u64).unwrap();
    };
    // For each limit: a scenario of a given size, and the largest size.
    let limits: [(&dyn Fn(usize) -> String, usize); 10] = [
        (&|size| format!("{step}{}", "#".repeat(size - step.len())), 4 << 20),
        (&|count| step.repeat(count), 4096),
        (&|count| step.to_owned() + &"[[fault]]\nkind = 'guard'\n".repeat(count), 1024),
        (&|count| format!("profile = [{}]\n{step}", "'docker',".repeat(count)), 64),
        (&|size| fault(&format!("name = '{}'", "n".repeat(size))), 255),
        (
            &|size| format!("{step}[[fault]]\nkind = 'bus'\npath = '/{}'", "p".repeat(size - 1)),
            1024,
        ),
        (&|count| regexes(count, "a"), 1024),
        (&|size| regexes(1, &"a".repeat(size)), 4096),
        (&|days| format!("timeout = '{days}days'\n{step}"), 365),
        (
            &|size| {
                sparse("bytes", size);
                fault("name = 'n'\nfrom = 'bytes'")
            },
            64 << 20,
        ),
    ];
    let check = |path: &str, status| {
        // The time is CPU time, which other work on the machine does not add to.
        let ran =
            machine.shell(&format!("ulimit -d 262144; ulimit -t 20; exec shmfault check {path}"));
        assert!(ran.exits(status).stderr.len() < 50_000, "{ran}");
    };
    let check_text = |text: String, status| {
        machine.write("large.toml", text);
        check("large.toml", status);
    };
    for (scenario, most) in limits {
        check_text(scenario(most), 0);
        check_text(scenario(most + 1), 2);
    }
    check_text(format!("{step}expect.stdout = {}'a'{}", "{ not = ".repeat(17), " }".repeat(17)), 2);
    check_text(format!("tags = {}", "[".repeat(1 << 20)), 2);
    check_text(format!("{}a = 1", "a.".repeat(1 << 20)), 2);
    check_text(step.repeat((4 << 20) / step.len()), 2);
    check_text(format!("tags = [{}]", "{a.a.a.a=1},".repeat(300_000)), 2);
    check_text(format!("tags = [{}]", "{a.a.a.a=1},".repeat(24_000)), 2);
    check_text(format!("tags = [{}]", "1,".repeat(2_000_000)), 2);
    check_text(regexes(1, "((a{999}){999}){999}"), 2);
    check_text(fault("name = 'n'\nfrom = '/dev/zero'"), 2);
    sparse("huge.toml", 1 << 36);
    check("huge.toml", 2);
    check("/dev/zero", 2);
}

#[test]
fn endless_output_and_calls_fill_neither_memory_nor_disk() {
    let Some(machine) = with_program(Machine::new(), "endless") else { return };
    let commands = ["yes & yes >&2", "cat /dev/zero", "endless calls 0", "endless reused 0"];
    for command in commands {
        let scenario = format!(
            "[[step]]
            run = '{command}'
            timeout = '{}s'
            expect = {{ hangs = true, never = ['shmat'], stdout.not = 'absent' }}",
            scaled(1, 20)
        );
        machine.write("endless.toml", scenario);
        let reports = "--format json --html page.html --junit junit.xml";
        run_small(&machine, &format!("shmfault test --isolation none {reports} endless.toml"))
            .exits(0);
    }
}

#[test]
fn a_run_with_too_many_files_is_ended_and_leaves_none() {
    let Some(machine) = with_program(Machine::new(), "endless") else { return };
    for isolation in machine.isolations() {
        let run = |count| {
            run_small(
                &machine,
                &format!("shmfault run --isolation {isolation} endless files {count}"),
            )
        };
        run(0).exits(125).says("more than 16384 files");
        if scaled(0, 1) == 1 || *isolation == "namespaces" {
            run(MOST_FILES).exits(0).says("removed 16384 leftovers");
            run(MOST_FILES + 1).exits(125).says("more than 16384 files");
        }
    }
}

#[test]
fn a_full_or_read_only_temporary_folder_is_a_clear_error() {
    let machine = Machine::new();
    machine.write("true.toml", "[[step]]\nrun = 'true'");
    let unshare = if machine.is_root() { "unshare -m" } else { "unshare -rm" };
    let on_mount = |options: &str, command: &str| {
        machine.run(&format!(
            "{unshare} sh -c 'mount -t tmpfs -o {options} tmpfs tmp || exit 99
            shmfault {command}; status=$?; ls -A tmp | sed s/^/left:/; exit $status'"
        ))
    };
    if !require(on_mount("size=8m", "--version").status == 0, "a mount namespace") {
        return;
    }
    on_mount("size=8m", "run true").exits(0);
    let no_space = "No space left on device";
    for (options, cause) in
        [("ro", "Read-only file system"), ("size=64k", no_space), ("nr_inodes=3", no_space)]
    {
        for (command, status) in [("run true", 125), ("test true.toml", 3)] {
            let ran = on_mount(options, command);
            ran.exits(status).says(cause).says(machine.path("tmp").to_str().unwrap());
            assert!(!ran.stdout.contains("left:"), "{ran}");
        }
    }
}
