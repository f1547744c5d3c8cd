//! What a wild target, a symbolic link or another user cannot do to a run.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::state::{assert_clean, processes, scaled, with_program};
use crate::support::{Machine, Ran, is_root, require};

#[test]
fn a_target_that_writes_over_the_region_gets_no_verdict() {
    let Some(machine) = with_program(Machine::new(), "wild") else { return };
    let faults =
        "[[fault]]\nkind = 'error'\nkey = 0x5151\nerrno = 'ENOSPC'\n[[fault]]\nkind = 'nattch'";
    machine.write("faults.toml", faults);
    let mut damages = vec!["truncate none 0".to_owned(), "rewrite zero 0".to_owned()];
    for way in ["mapping", "file"] {
        damages.extend(["zero", "ones", "fives"].map(|pattern| format!("{way} {pattern} 0")));
        damages.extend((0..scaled(2, 100)).map(|seed| format!("{way} random {seed}")));
    }
    for isolation in machine.isolations() {
        let both = |damage: &str| {
            // Nothing is expected of the step, so that only the guard can keep it from passing.
            let expect = "expect.exit = 'any'\nexpect.signal = ['BUS', 'SEGV', 'KILL']";
            machine.write(
                "wild.toml",
                format!("{faults}\n[[step]]\nrun = 'exec wild {damage}'\n{expect}"),
            );
            let run = format!("--timeout 100s --profile ./faults.toml wild {damage}");
            [("test", "--timeout 100s wild.toml"), ("run", &run)].map(|(command, rest)| {
                let started = std::time::Instant::now();
                let ran =
                    machine.run(&format!("shmfault {command} --isolation {isolation} {rest}"));
                assert!(started.elapsed().as_secs() < 100, "it hung: {ran}");
                ran
            })
        };
        both("mapping none 0").iter().for_each(|control| _ = control.exits(0));
        for damage in &damages {
            let [test, run] = both(damage);
            test.exits(3).says("wrote over shmfault's shared region");
            run.exits(125).says("wrote over shmfault's shared region");
            assert_eq!(processes(&machine), [], "{run}");
            assert_eq!(fs::read_dir(machine.path("tmp")).unwrap().count(), 0, "{run}");
        }
    }
}

#[test]
fn a_message_counter_that_is_set_back_holds_up_no_call() {
    let Some(machine) = with_program(Machine::new(), "wild") else { return };
    let offset = std::mem::offset_of!(shmfault_engine::region::Region, live.mailbox.sequence);
    machine
        .run(&format!("shmfault run --timeout 100s --fault nattch wild counter {offset}"))
        .exits(0);
}

#[test]
fn no_fault_and_no_clean_up_follows_a_link_out_of_the_run() {
    let faults = [
        "stale name=* fill=0xff",
        "stale name=*/* fill=0xff",
        "stale name=folder/new fill=0xff",
        "stale name=file owner=other mode=0600",
        "corrupt name=* fill=0xff",
        "truncate name=* size=1",
        "remove name=file call=open",
        "remove name=*/* call=open",
        "collide name=* with=stranger",
    ];
    let script = "
        ln -s $PWD/outside/file /dev/shm/file; ln -s $PWD/outside /dev/shm/folder
        ln -s $PWD/outside/absent /dev/shm/dangling
        mkdir /dev/shm/own; ln -s $PWD/outside /dev/shm/own/folder
        for name in file dangling folder/file folder/new own/folder/file; do cat /dev/shm/$name; done
        echo swapped > /dev/shm/swapped; ln -sfn $PWD/outside/file /dev/shm/swapped
        ln -s absent /dev/shm/first; sleep 0.03; mv /dev/shm/first /dev/shm/second
        cat /dev/shm/swapped; echo finished";
    // `run` leaves these to the user.
    let tidy = "cd /dev/shm; rm -rf file folder dangling own swapped second";
    for machine in Machine::for_each_user() {
        machine.write("links.sh", script);
        machine.write("links.toml", "[[step]]\nrun = 'sh links.sh'");
        machine.shell("mkdir outside && echo precious > outside/file").exits(0);
        let look = || {
            let status = fs::metadata(machine.path("outside/file")).unwrap();
            let count = fs::read_dir(machine.path("outside")).unwrap().count();
            (fs::read(machine.path("outside/file")).unwrap(), status.ctime_nsec(), count)
        };
        let (outside, before) = (look(), machine.objects());
        for isolation in machine.isolations() {
            for backend in ["preload", "seccomp"] {
                let options = format!("--isolation {isolation} --backend {backend}");
                let ran = machine.run(&format!("shmfault test {options} links.toml"));
                assert_eq!(look(), outside, "{}", ran.exits(0));
                assert_clean(&machine, &before, &ran.to_string());
                for fault in faults {
                    let ran = machine
                        .run(&format!("shmfault run {options} --fault '{fault}' sh links.sh"));
                    ran.says("finished");
                    machine.shell(tidy).exits(0);
                    assert_eq!(look(), outside, "{ran}");
                    assert_clean(&machine, &before, &ran.to_string());
                }
            }
        }
        machine.run("shmfault run sh links.sh").exits(0).says("precious");
        machine.shell(tidy).exits(0);
    }
}

#[test]
fn the_supervisor_reads_nothing_outside_proc_and_sys_for_a_target() {
    if !require(is_root(), "root, for a target with fewer rights than the supervisor") {
        return;
    }
    let machine = Machine::new();
    machine.write("closed", "private");
    fs::set_permissions(machine.path("closed"), Permissions::from_mode(0o600)).unwrap();
    // The fault spares the first reading, for which the supervisor copies the real text.
    let scenario = "
        [[fault]]
        kind = 'content'
        path = '/proc/*/closed'
        text = 'given'
        when = 2
        [[step]]
        user = '65534'
        run = 'cat /proc/self/cwd/closed; cat /proc/self/cwd/closed'
        expect.stdout.equals = 'given'
        expect.stderr = 'Permission denied'";
    machine.write("closed.toml", scenario);
    machine.run("shmfault test closed.toml").exits(0);
}

#[test]
fn another_user_cannot_replace_the_shim_or_find_the_region() {
    if !require(is_root(), "root, to act as a second user") {
        return;
    }
    for machine in Machine::for_each_user() {
        for isolation in machine.isolations() {
            let target = "sh -c 'echo $$ $PPID $LD_PRELOAD ${SHMFAULT_RUN#*:}; cat'";
            let mut command =
                machine.line(&format!("shmfault run --isolation {isolation} {target}"));
            let mut run = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let line = BufReader::new(run.stdout.take().unwrap()).lines().next().unwrap().unwrap();
            let [target, supervisor, shim, region] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            let (folder, secret) = region.rsplit_once('/').unwrap();
            let as_other = |script: &str| {
                let mut command = Command::new("sh");
                command.args(["-c", script]).uid(65533).gid(65533).current_dir("/");
                Ran::of(command)
            };
            as_other(&format!("ls -d {folder}")).exits(0);
            let mut attempts = vec![
                format!("echo >> {shim}"),
                format!("rm -f {shim}"),
                format!("chmod 777 {shim}"),
                format!("touch {folder}/new"),
                format!("ls {folder}"),
            ];
            // Root's targets may take any uid, so there the region has only its name to guard it.
            attempts.extend((!machine.is_root()).then(|| format!("echo >> {region}")));
            for attempt in attempts {
                assert_ne!(as_other(&attempt).status, 0, "{attempt}");
            }
            let search = format!(
                "for pid in {target} {supervisor} {}; do
                    cd /proc/$pid; cat cmdline environ maps mountinfo net/unix; ls -l fd map_files
                done",
                run.id()
            );
            assert!(!as_other(&search).says("shmfault").stdout.contains(secret));
            assert!(run.wait().unwrap().success());
        }
    }
}
