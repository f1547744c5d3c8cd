//! `limit` and `mount`, and how they and `stale` compare with the real conditions.

use super::cases::{case, check, run, shown};
use super::targets::{TARGETS, equipped, everywhere};
use crate::support::{Machine, Ran, c_program, installed};

#[test]
#[rustfmt::skip]
fn dev_shm_is_small() {
    const SMALL: &str = "limit shm_size=1MiB";
    check(&[
        case(SMALL, "open e2e.a c; ?ftruncate 2M; ?mmap 2M; touch 1M; say fits; touch 2M", "ok ok fits", "ok ok fits SIGBUS"),
        case(SMALL, "open e2e.a c; ftruncate 2M; mmap 1p; ?mremap 2M; touch 2M", "ok", "ok SIGBUS"),
        case(SMALL, "open e2e.a c; ftruncate 2M; mmap 2M; mremap 0; touch 2M", "EINVAL", "EINVAL SIGBUS"),
        case(SMALL, "open e2e.a c; ?fallocate 1M; ?fallocate 2M; statfs free", "ok ok [0-9]+", "ok ENOSPC 0"),
        case(SMALL, "open e2e.a c; write 2M", "", "[0-9]+ ENOSPC"),
        case(SMALL, "fork; open e2e.a c; fallocate 1M; end; open e2e.b c; fallocate 1p; unlink e2e.a; ?fallocate 1p", "ok", "ENOSPC ok"),
        case(SMALL, "open e2e.a c; ftruncate 900M; mmap 900M; touch 900M 100M; say sparse; touch 2M", "sparse", "sparse SIGBUS"),
    ]);
}

#[test]
fn a_leftover_larger_than_dev_shm_is_planted_only_if_it_is_sparse() {
    everywhere(|machine, isolation, target| {
        // The first is planted before the run, and the second at its first use.
        for name in ["e2e.a", "e2e.*"] {
            let with = |keys: &str| {
                let faults = format!("limit shm_size=1MiB & stale name={name} {keys}");
                run(machine, isolation, &faults, target, "open e2e.a; fstat size; statfs free")
            };
            with("size=1MiB").exits(0).prints("1048576 0");
            with("size=2MiB fill=zero").exits(0).says("2097152");
            with("size=2MiB").exits(125).says("cannot plant /dev/shm/e2e.a: No space left");
            assert!(!machine.objects().contains("e2e.a"));
        }
    });
}

#[test]
#[rustfmt::skip]
fn the_system_v_space_is_small() {
    check(&[
        case("limit shmmax=1MiB", "?shmget 0 1M; ?shmget 0 1048577; limit shmmax; cat /proc/sys/kernel/shmmax", "ok ok .*", "ok EINVAL 1048576 1048576"),
        case("limit shmall=5", "2* ?shmget 0 3p; ?shmget 0 2p; limit shmall", "ok ok ok .*", "ok ENOSPC ok 5"),
        case("limit shmmni=2", "3* ?shmget 0 1p; rmid; ?shmget 0 1p; cat /proc/sys/kernel/shmmni", "ok ok ok ok .*", "ok ok ENOSPC ok 2"),
        case("limit semmni=1", "2* ?semget 0 1; semrm; ?semget 0 1; limit semmni", "ok ok ok .*", "ok ENOSPC ok 1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn dev_shm_is_mounted_as_given() {
    check(&[
        case("mount state=readonly", "open e2e.a c; sem-open e2e.a c; mkdir e2e.b; statfs ro; ?shmget 0 1p", "rw ok", "EROFS EROFS EROFS ro ok"),
        case("mount state=noexec", "open e2e.a c; mmap 1p x; mmap 1p; protect 0 1p rx; statfs noexec", "exec", "EPERM EACCES noexec"),
        case("mount state=absent", "open e2e.a c; access .; statfs; list; ?shmget 0 1p", "e2e.a ok", "ENOENT ENOENT ENOENT ENOENT ok"),
    ]);
}

/// The faults, the shell commands that make them true, scripts, and scripts that only the shim gets right.
type Condition = (&'static str, &'static str, &'static [&'static str], &'static [&'static str]);

#[rustfmt::skip]
const CONDITIONS: &[Condition] = &[
    ("limit shm_size=1MiB", "mount -o remount,size=1M tmpfs /dev/shm", &[
        "statfs size; statfs free; open e2e.a c; fallocate 3p; statfs free; ftruncate 1p; statfs free",
        "open e2e.a c; fallocate 2M; fstat size; statfs free; ?fallocate 1M; write 2M",
        "open e2e.a c; write 2M; statfs free; ftruncate 0; statfs free",
        "open e2e.a c; ftruncate 2M; mmap 2M; fstat size; touch 2M",
        "catch; open e2e.a c; ftruncate 2M; mmap 2M; touch 2M",
        "catch; open e2e.a c; ftruncate 2M; mmap 2M; touch 3p; crash",
        "open e2e.a c; ftruncate 2M; mmap 2M; catch; touch 3p; statfs free; crash",
        "open e2e.a c; ftruncate 2M; mmap 2M; touch 3p; crash",
        "open e2e.a c; ftruncate 2M; mmap 2M; ?read-into 3p; statfs free",
        "fork; open e2e.a c; fallocate 9p; end; catch; open e2e.b c; ftruncate 1M; mmap 1M; touch 1M",
        "open e2e.a c; fallocate 1M; unlink e2e.a; statfs free; close; statfs free",
        "open e2e.a c; fallocate 1M; mmap 1M; close; unlink e2e.a; statfs free; munmap; statfs free",
        "open e2e.a c; fallocate 1M; ?sem-open e2e.b c",
        "?sem-open e2e.b c; statfs free; open e2e.a c; ?fallocate 1M",
        "mkstemp; write 2M",
        "open e2e.a c; ftruncate 2M; mmap 2M; threads 4; touch 1M; end; join; statfs free",
    ], &[
        "open e2e.a c; ftruncate 900M; mmap 900M; touch 900M 100M; statfs free",
        "catch; open e2e.a c; ftruncate 1M; mmap 1M; fork; open e2e.b c; fallocate 9p; end; close; statfs free; touch 1M",
        "catch; open e2e.a c; mmap 2M; ftruncate 2M; touch 2M",
        "catch; open e2e.a c; ftruncate 1M; mmap 1M; fork; open e2e.b c; fallocate 9p; end; touch 1M",
        "catch; open e2e.a c; ftruncate 2M; mmap 2M; protect 0 2M r; protect 0 2M rw; touch 2M",
    ]),
    ("limit shmmax=65536 shmall=40 shmmni=4", "cd /proc/sys/kernel; echo 65536 >shmmax; echo 40 >shmall; echo 4 >shmmni", &[
        "?shmget 0 65536; ?shmget 0 65537; ?shmget 0 0; 3* ?shmget 0 65536; 4* ?shmget 0 1",
        "4* shmget 0 1; shmget 0xe2e1 1; shmget 0xe2e1 1 c; rmid; shmget 0xe2e1 1 c; ?shmget 0xe2e1 1 c; shmget 0xe2e1 1 cx",
        "4* shmget 0 1; shmat; rmid; ?shmget 0 1; shmdt; ?shmget 0 1; limit shmmax; limit shmall; limit shmmni",
    ], &[]),
    ("mount state=readonly & stale name=e2e.a size=1", "printf x >/dev/shm/e2e.a; mount -o remount,ro tmpfs /dev/shm", &[
        "?open e2e.a r; ?open e2e.a; ?open e2e.a cx; ?open e2e.b; ?open e2e.b c; ?unlink e2e.a; ?unlink e2e.b",
        "?access e2e.a; ?access e2e.a w; ?access . w; ?rename e2e.a e2e.b; ?mkdir e2e.a; ?mkdir e2e.b; ?mkstemp; statfs ro",
    ], &[]),
    ("mount state=noexec", "mount -o remount,noexec tmpfs /dev/shm", &[
        "open e2e.a c; ?mmap 1p x; ?mmap 1p; ?protect 0 1p rx; ?protect 0 1p r; statfs noexec; shmget 0 1p; shmat; ?protect 0 1p rx",
    ], &[]),
    ("mount state=absent", "mount -t tmpfs tmpfs /dev", &[
        "?open e2e.a c; ?sem-open e2e.a c; ?unlink e2e.a; ?access .; ?statfs; ?mkdir e2e.a; ?mkstemp; ?list; fstat mode .",
    ], &[]),
    ("stale name=e2e.a size=3 fill=0x78", "umask 077; printf xxx >/dev/shm/e2e.a", &[
        "list; ?open e2e.a cx; ?open e2e.a c; fstat size; fstat mode; mmap 2p; peek 2; peek 3; peek 1p",
        "?unlink e2e.a; ?open e2e.a; ?open e2e.a cx; fstat size",
    ], &[]),
    ("stale key=0xe2e1 size=9 fill=zero", "dynamic 'shmget 0xe2e1 9 c; shmat'", &[
        "?shmget 0xe2e1 9 cx; ?shmget 0xe2e1 10 c; ?shmget 0xe2e1 9; views nattch; views creator; views last; views mode; rmid; ?shmget 0xe2e1 10 cx",
    ], &[]),
];

/// A simulated SIGBUS may come some pages after the real one, but never before it.
fn agree(real: &str, faked: &str) -> bool {
    let page = |number: &str| number.parse::<u32>().unwrap();
    match (real.split_once("bus-in-page-"), faked.split_once("bus-in-page-")) {
        (Some(real), Some(faked)) => real.0 == faked.0 && page(real.1) <= page(faked.1),
        _ => real == faked,
    }
}

#[test]
fn without_namespaces_a_fault_agrees_with_the_real_condition() {
    let Some(machine) = equipped(Machine::new()) else { return };
    if !installed("unshare") || !machine.has_namespaces() {
        return;
    }
    let mut wrong = Vec::new();
    for (faults, setup, scripts, for_shim) in CONDITIONS {
        for (target, extra) in TARGETS.into_iter().zip([*for_shim, &[]]) {
            for script in scripts.iter().chain(extra) {
                let really =
                    format!("mount -t tmpfs tmpfs /dev/shm; {setup}; exec {target} '{script}'");
                let mut command = machine.line("unshare --map-root-user --ipc --mount sh -ec");
                command.arg(really);
                let real = Ran::of(command);
                assert_eq!(real.stderr, "", "{real}");
                let [real, faked] =
                    [&real, &run(&machine, "none", faults, target, script)].map(shown);
                if !agree(&real, &faked) {
                    wrong.push(format!(
                        "[{faults}] {target} '{script}': `{faked}`, but really `{real}`"
                    ));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn ordinary_tools_meet_the_same_machine_in_both_modes() {
    let machine = Machine::new();
    let copy = "head -c 2M /dev/zero >e2e.big; python3 -c 'import shutil; shutil.copy(\"e2e.big\", \"/dev/shm\")'";
    let cases = [
        ("limit shm_size=1MiB", copy, "No space left"),
        (
            "limit shm_size=1MiB",
            "head -c 600K /dev/urandom >/dev/shm/e2e.a; cp /dev/shm/e2e.a /dev/shm/e2e.b",
            "No space left",
        ),
        (
            "mount state=noexec",
            "cp /bin/true /dev/shm/e2e.true; /dev/shm/e2e.true",
            "Permission denied",
        ),
    ];
    for (fault, script, message) in cases.into_iter().filter(|_| installed("python3")) {
        machine.write("script", script);
        let tidy = || super::cases::remove_plain_files(&machine);
        machine.run("shmfault run --isolation none sh -e script").exits(0);
        tidy();
        for isolation in machine.isolations() {
            machine
                .run(&format!(
                    "shmfault run --isolation {isolation} --fault '{fault}' sh -e script"
                ))
                .says(message);
            tidy();
        }
    }
}

#[test]
fn mappings_run_out_as_they_do_at_the_real_limit() {
    let machine = Machine::ordinary();
    let real = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
    let beyond = real.trim().parse::<u64>().unwrap() + 9;
    for compiler in ["cc -pthread", "cc -static -pthread"] {
        let Some(program) = c_program(compiler, &["many_maps.c"]) else { return };
        machine.install("maps", &program);
        // The kernel lets a process pass the limit by one.
        if beyond < 1 << 21 {
            machine.run(&format!("./maps {beyond} pages")).prints("ENOMEM 1");
        }
        for isolation in machine.isolations() {
            let with = |most, work| {
                let fault = format!("--fault 'limit max_map_count={most}'");
                machine.run(&format!("shmfault run --isolation {isolation} {fault} ./maps {work}"))
            };
            with(9000, "2000 pages").exits(0).prints("all");
            with(900, "2000 pages").exits(0).prints("ENOMEM 1").says("fired 1 time");
            with(9000, "200 threads").exits(0).prints("all");
            with(200, "200 threads").exits(0).says("EAGAIN");
        }
    }
}
