//! Which calls a fault fires on: selectors, triggers, seeds, `fires` and profiles.

use super::cases::{case, check, run, shown};
use super::targets::{TARGETS, everywhere, in_each_mode};

#[test]
#[rustfmt::skip]
fn selectors_spare_other_calls() {
    const NAMES: &str = "?open e2e.a c; ?open e2e.b c";
    const KEYS: &str = "?shmget 0xe2e1 1p c; ?shmget 0xe2e2 1p c";
    check(&[
        case("error errno=EIO call=shmget,open", "?shmget 0 1p; ?semget 0 1; ?open e2e.a c", "ok ok ok", "EIO ok EIO"),
        case("error errno=EIO name=e2e.b", NAMES, "ok ok", "ok EIO"),
        case("error errno=EIO name=/e2e.b", NAMES, "ok ok", "ok EIO"),
        case("error errno=EIO name=e2?.[b-z]*", NAMES, "ok ok", "ok EIO"),
        case("error errno=EIO name=!e2e.a", NAMES, "ok ok", "ok EIO"),
        case("error errno=EIO name=e2e.b call=ftruncate", "open e2e.a c; ?ftruncate 1; open e2e.b c; unlink e2e.b; ?ftruncate 1", "ok ok", "ok EIO"),
        case("error errno=EIO name=e2e.b call=mprotect", "open e2e.a c; mmap 1p; ?protect 0 1p r; open e2e.b c; mmap 1p; close; ?protect 0 1p r", "ok ok", "ok EIO"),
        case("error errno=EIO name=e2e.a call=open", "?sem-open e2e.a c; ?sem-open e2e.b c", "ok ok", "EIO ok"),
        case("error errno=EIO key=0xe2e2", KEYS, "ok ok", "ok EIO"),
        case("error errno=EIO key=58082", KEYS, "ok ok", "ok EIO"),
        case("error errno=EIO key=*", "?shmget 0xe2e1 1p c; ?semget 0xe2e1 1 c; ?open e2e.a c", "ok ok ok", "EIO EIO ok"),
        case("error errno=EIO key=0xe2e2 call=shmat", "shmget 0xe2e1 1p c; ?shmat; shmget 0xe2e2 1p c; ?shmat", "ok ok", "ok EIO"),
        case("error errno=EIO call=open path=/dev/z*", "?openat /dev/zero; ?openat /dev/null; ?open e2e.a c", "ok ok ok", "EIO ok ok"),
        case("error errno=EIO cmd=IPC_RMID", "shmget 0 1p; ?stat; ?rmid; semget 0 1; ?semstat; ?semrm", "ok ok ok ok", "ok EIO ok EIO"),
        case("error errno=EIO flags=O_CREAT,O_EXCL", "?open e2e.a c; ?open e2e.b cx", "ok ok", "ok EIO"),
        case("error errno=EIO flags=IPC_EXCL", "?shmget 0xe2e1 1p c; ?shmget 0xe2e2 1p cx", "ok ok", "ok EIO"),
        case("error errno=EIO flags=SHM_RDONLY", "shmget 0 1p; ?shmat; ?shmat ro", "ok ok", "ok EIO"),
        case("error errno=EIO call=mprotect flags=PROT_WRITE", "shmget 0 1p; shmat; ?protect 0 1p r; ?protect 0 1p rw", "ok ok", "ok EIO"),
        case("error errno=EIO call=mmap flags=MAP_ANONYMOUS", "open e2e.a c; ?mmap 1p; ?mmap 1p anon", "ok ok", "ok EIO"),
        case("error errno=EIO call=shmget min_size=1MiB", "?shmget 0 1048575; ?shmget 0 1M", "ok ok", "ok EIO"),
        case("error errno=EIO call=shmget exe=*ic & error errno=EPERM call=semget exe=other fires=0", "?shmget 0 1p; ?semget 0 1", "ok ok", "EIO ok"),
    ]);
}

#[test]
#[rustfmt::skip]
fn every_spelling_of_a_name_matches() {
    let spelt = |script| case("error errno=EIO call=open name=e2e.a", script, "ok", "EIO");
    check(&[
        "?open /e2e.a c",
        "?openat /dev/shm/e2e.a c",
        "?openat //dev/./shm/../shm//e2e.a c",
        "?open-raw /dev/shm/e2e.a c",
        "cd /dev/shm; ?openat e2e.a c",
        "cd /dev; ?openat shm/e2e.a c",
        "folder /dev/shm; ?openat e2e.a c",
        "folder /dev/shm; ?open-raw ./e2e.a c",
    ].map(spelt));
}

#[test]
#[rustfmt::skip]
fn triggers_count_matching_calls() {
    const FIVE: &str = "5* ?shmget 0 1p";
    const WELL: &str = "ok ok ok ok ok";
    check(&[
        case("error errno=EIO when=2", FIVE, WELL, "ok EIO ok ok ok"),
        case("error errno=EIO when=2..4", FIVE, WELL, "ok EIO EIO EIO ok"),
        case("error errno=EIO when=3+", FIVE, WELL, "ok ok EIO EIO EIO"),
        case("error errno=EIO when=1+2", FIVE, WELL, "EIO ok EIO ok EIO"),
        case("error errno=EIO when=1 & error errno=EPERM when=3", FIVE, WELL, "EIO ok EPERM ok ok"),
        case("error errno=EIO probability=1 fires=5", FIVE, WELL, "EIO EIO EIO EIO EIO"),
        case("error errno=EIO when=3", "?shmget 0 1p; fork; ?shmget 0 1p; end; exec; 2* ?shmget 0 1p", "ok ok ok ok", "ok ok EIO ok"),
        case("error errno=EIO call=shmctl when=400 fires=1", "threads 4; shmget 0 1p; 100* stat; end; join", "", "EIO"),
        case("error errno=EIO after=1h fires=0 & error errno=EPERM after=20ms", "sleep 20; ?shmget 0 1p", "ok", "EPERM"),
        case("error errno=EIO enabled=false & error errno=EPERM", "?shmget 0 1p", "ok", "EPERM"),
    ]);
}

#[test]
#[rustfmt::skip]
fn fires_is_enforced() {
    const THREE: &str = "3* shmget 0 1p";
    check(&[
        case("error errno=EIO call=semget", THREE, "", "exit-123"),
        case("error errno=EIO when=4", THREE, "", "exit-123"),
        case("error errno=EIO fires=2", THREE, "", "EIO EIO EIO exit-123"),
        case("error errno=EIO fires=4+", THREE, "", "EIO EIO EIO exit-123"),
        case("error errno=EIO fires=2..3", THREE, "", "EIO EIO EIO"),
        case("error errno=EIO fires=0", THREE, "", "EIO EIO EIO exit-123"),
        case("error errno=EIO call=semget fires=any & error errno=EPERM when=1", THREE, "", "EPERM"),
    ]);
}

#[test]
fn a_fault_that_never_fired_says_why() {
    everywhere(|machine, isolation, target| {
        let ran = |faults, script| run(machine, isolation, faults, target, script);
        let missed = ran("error id=typo errno=EIO key=0xe2e2", "shmget 0xe2e1 1p c");
        missed.exits(123).says("typo").says("no call matched").says("0xe2e1");
        ran("error errno=EIO when=3", "2* shmget 0 1p").exits(123).says("2 calls matched");
        ran("collide", "open e2e.a c").exits(123).says("nothing collided");
        ran("cpu mode=zero", "").exits(123).says("nothing read");
        let idle = ran("@ubuntu-24.04", "shmget 0 1p; shmat");
        idle.exits(0).says("had no effect").says("never called mprotect").says("`nattch-leak`");
    });
}

#[test]
fn a_seed_replays_in_every_mode_and_on_both_back_ends() {
    const FAULTS: &str = "--fault 'error call=semget errno=EIO probability=0.5' --fault nattch \
        --fault 'stale name=e2e.*' --fault 'corrupt call=shmat when=2' --profile nattch-leak";
    const SCRIPT: &str = "40* ?semget 0xe2e1 1 c; shmget 0 1p; stat nattch; 2* shmat; dump; \
        open e2e.a; mmap 1p; dump";
    let seen = std::sync::Mutex::new(std::collections::BTreeSet::new());
    in_each_mode(|machine, isolation| {
        let with = |seed: &str, target| {
            machine.run(&format!(
                "shmfault run --isolation {isolation} {seed} {FAULTS} {target} '{SCRIPT}'"
            ))
        };
        let first = with("", "dynamic");
        let (_, advice) =
            first.exits(0).stderr.rsplit_once("replay with ").expect("no seed is printed");
        for target in TARGETS {
            assert_eq!(shown(&with(advice.trim(), target)), shown(&first));
            let seeded = [1, 2].map(|seed| (seed, shown(&with(&format!("--seed {seed}"), target))));
            seen.lock().unwrap().extend(seeded);
        }
        let unseeded = run(machine, isolation, "nattch value=1", "dynamic", "shmget 0 1p; stat");
        assert!(!unseeded.stderr.contains("--seed"), "{unseeded}");
    });
    if let Ok([(_, one), (_, two)]) = <[_; 2]>::try_from(Vec::from_iter(seen.into_inner().unwrap()))
        .inspect_err(|seen| assert!(seen.is_empty(), "{seen:#?}"))
    {
        assert_ne!(one, two);
        assert!((10..=30).contains(&one.matches("EIO").count()), "{one}");
    }
}

#[test]
#[rustfmt::skip]
fn each_profile_shows_its_machine() {
    let cases = [
        case("@android", "ticks all; shmget 0 1p", "[0-9]+", "EACCES SIGSYS"),
        case("@docker", "open e2e.a c; fallocate 64M; ?fallocate 65M", "ok", "ENOSPC"),
        case("@gvisor-legacy", "ticks all; ticks all cpu0", "[0-9 ]+", "0 0"),
        case("@lambda", "sem-open e2e.a c; open e2e.a c; statfs; list", "e2e.a sem.e2e.a", "ENOENT ENOENT ENOENT ENOENT"),
        case("@nattch-leak", "shmget 0 1p; shmat; shmdt; rmid; views nattch", "EINVAL", "4[89][0-9]|5[0-9][0-9]|6[0-2][0-9]|630"),
        case("@noexec", "open e2e.a c; ?mmap 1p; ?mmap 1p x", "ok ok", "ok EPERM"),
        case("@old-sysctls", "?shmget 0 32M; ?shmget 0 33M; limit shmall; limit semmni", "ok ok [0-9 ]+", "ok EINVAL 2097152 128"),
        case("@removeipc", "open e2e.a c; mmap 1p; access e2e.a; shmget 0 1p; shmat; stat mode", "600", "ENOENT 600"),
        case("@snap", "open e2e.a c; sem-open e2e.a c; ?open snap.e2e.a c; ?sem-open snap.e2e.a c", "ok ok", "EACCES EACCES ok EACCES"),
        case("@ubuntu-24.04", "shmget 0 2p; shmat; toggle; shmdt; views nattch", "0", "1"),
        case("@zos", "ticks all; loadavg", "[0-9. ]+", "ENOENT [0-9. ]+"),
    ];
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios/profiles");
    for file in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = format!("@{}", file.file_stem().unwrap().display());
        assert!(cases.iter().any(|case| case.faults == name), "{name} has no case");
    }
    check(&cases);
}
