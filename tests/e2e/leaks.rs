//! `nattch-leak` against what was recorded on a leaking kernel.

use std::fmt::Write;

use serde_json::Value;

use super::cases::{Case, case, check};
use super::targets::{TARGETS, everywhere, install_both};
use crate::support::{Machine, c_program, in_parallel, installed};

/// The input for tests/programs/replay.c, and the output that the leaking kernel gave.
fn recordings() -> (String, String) {
    let files = [include_str!("../data/vectors.jsonl"), include_str!("../data/vectors-ext.jsonl")];
    let (mut input, mut output) = (String::new(), String::new());
    for line in files.into_iter().flat_map(str::lines) {
        let vector: Value = serde_json::from_str(line).unwrap();
        write!(input, "{} {}", vector["pages"], if vector["rdonly"] == true { "ro" } else { "rw" })
            .unwrap();
        for op in vector["ops"].as_array().unwrap() {
            write!(input, " {} {} {}", op[0], op[1], op[2].as_str().unwrap()).unwrap();
        }
        let counts = vector["nattch"].as_array().unwrap().iter().zip(-1..).map(|(count, op)| {
            let errno = vector["errors"][op.to_string()].as_str();
            errno.map_or(count.to_string(), |errno| format!("{count}:{errno}"))
        });
        input.push('\n');
        writeln!(output, "{}", counts.collect::<Vec<_>>().join(" ")).unwrap();
    }
    (input, output)
}

#[test]
fn all_recorded_sequences_give_the_recorded_counts() {
    let (input, recorded) = recordings();
    assert_eq!(recorded.lines().count(), 1200);
    let replay = |options: &str| {
        let machine = Machine::ordinary();
        install_both(&machine, |compiler| c_program(compiler, &["replay.c"]))?;
        machine.write("input", &input);
        Some(machine.shell(&format!("shmfault run {options} <input")).exits(0).stdout.clone())
    };
    let Some(healthy) = replay("dynamic") else { return };
    // Output that is cut short would differ too.
    assert_eq!(healthy.lines().count(), 1200);
    assert_ne!(healthy, recorded);
    let isolations = Machine::ordinary().isolations();
    let ways = isolations.iter().flat_map(|isolation| TARGETS.map(|target| (isolation, target)));
    in_parallel(ways, |(isolation, target)| {
        let shown =
            replay(&format!("--isolation {isolation} --profile ubuntu-24.04 {target}")).unwrap();
        assert_eq!(shown.lines().count(), 1200);
        for ((shown, recorded), sequence) in shown.lines().zip(recorded.lines()).zip(input.lines())
        {
            assert_eq!(shown, recorded, "{isolation}, {target}: {sequence}");
        }
    });
}

#[test]
fn the_real_ipcs_sees_the_counts_grow_and_the_segment_stay() {
    if !installed("ipcs") {
        return;
    }
    everywhere(|machine, isolation, target| {
        machine.write("session", format!(
            "for run in 1 2 3; do
                {target} 'shmget 0xe2e1 3p c; shmat; 500* toggle'
                set -- $(ipcs -m | grep 0x0000e2e1); echo $6
            done
            ipcrm -m $2; ipcs -m | while read key id _ _ _ rest; do [ \"$id\" != $2 ] || echo $key $rest; done"
        ));
        let with = |profile| {
            machine.run(&format!("shmfault run --isolation {isolation} {profile} sh session"))
        };
        with("").exits(0).prints("0 0 0");
        with("--profile ubuntu-24.04").exits(0).prints("500 1000 1500 0x00000000 1500 dest");
        with("--fault 'nattch value=8717'").exits(0).prints("8717 8717 8717");
    });
}

/// Healthy kernels merge pieces in different ways, so a control says little but that nothing stays.
const fn observed(script: &'static str, recorded: &'static str) -> Case {
    case("@ubuntu-24.04", script, ".*EINVAL", recorded)
}

#[test]
#[rustfmt::skip]
fn a_leaked_segment_lives_as_was_observed() {
    check(&[
        observed("shmget 0xe2e1 3p c; shmat; toggle; shmdt; views nattch; views key; views last; rmid; views key; views mode; views nattch; rmid; views mode", "1 0xe2e1 me 0 1600 1 1600"),
        observed("shmget 0 3p; shmat; toggle; shmdt; rmid; setmode 0640; views mode", "1640"),
        case("@ubuntu-24.04", "shmget 0 3p; shmat; poke 0 7; toggle; shmdt; rmid; shmat; peek 0; stat nattch; shmdt; stat nattch", "EINVAL SIGSEGV", "07 2 1"),
        case("@ubuntu-24.04", "shmget 0xe2e1 3p c; shmat; poke 0 7; toggle; shmdt; rmid; ?stat; shmget 0xe2e1 0; shmget 0xe2e1 3p cx; shmat; peek 0", "EINVAL ENOENT 00", "ok ENOENT 00"),
        case("@ubuntu-24.04 & limit shmmni=1", "shmget 0 3p; shmat; toggle; shmdt; rmid; ?shmget 0 1p", "ok", "ENOSPC"),
        case("@ubuntu-24.04 & limit shmall=5", "shmget 0 3p; shmat; toggle; shmdt; rmid; ?shmget 0 3p", "ok", "ENOSPC"),
        observed("shmget 0 3p; shmat; rmid; protect 1p 1p r; stat nattch; protect 1p 1p rw; shmdt; stat nattch", "3 1"),
        observed("shmget 0 3p; shmat; toggle; stat nattch; fork; stop; end; stat nattch; resume; stat nattch; shmdt; rmid; stat nattch", "3 5 3 1"),
        observed("shmget 0 3p; shmat; protect 1p 1p r; stat nattch; fork; stop; protect 1p 1p rw; stop; end; stat nattch; resume; stat nattch; resume; stat nattch; protect 1p 1p rw; stat nattch; shmdt; rmid; stat nattch", "3 6 6 4 4 2"),
        observed("shmget 0 3p; fork; shmat; toggle; stop; end; stat nattch; resume; rmid; stat nattch", "3 1"),
        observed("shmget 0 3p; fork; shmat; toggle; stop; end; stat nattch; kill; rmid; stat nattch", "3 1"),
        observed("shmget 0 3p; fork; shmat; toggle; stat nattch; exec; stop; end; stat nattch; kill; rmid; stat nattch", "3 1 1"),
        observed("shmget 0 3p; shmat ro; protect 1p 1p rw; stat nattch; protect 1p 1p none; stat nattch; protect 1p 1p r; stat nattch; shmdt; rmid; stat nattch", "EACCES 1 3 3 1"),
        observed("shmget 0 3p; 2* shmat; stat nattch; use 0; toggle; stat nattch; use 1; toggle; stat nattch; use 0; shmdt; stat nattch; use 1; shmdt; rmid; stat nattch", "2 4 6 4 2"),
        observed("shmget 0 3p; shmat; toggle; munmap 0 3p; stat nattch; shmdt; rmid; stat nattch", "1 EINVAL 1"),
        observed("shmget 0 3p; shmat; mlock 1p; stat nattch; munlock 1p; stat nattch; shmdt; rmid; stat nattch", "3 3 1"),
        // MADV_DONTFORK and MADV_DOFORK, MADV_DONTDUMP and MADV_DODUMP, MADV_RANDOM and MADV_NORMAL.
        observed("shmget 0 3p; shmat; madvise 1p 10; stat nattch; madvise 1p 11; stat nattch; shmdt; rmid; stat nattch", "3 3 1"),
        observed("shmget 0 3p; shmat; madvise 1p 16; stat nattch; madvise 1p 17; stat nattch; shmdt; rmid; stat nattch", "3 3 1"),
        observed("shmget 0 3p; shmat; madvise 1p 1; stat nattch; madvise 1p 0; stat nattch; shmdt; rmid; stat nattch", "3 3 1"),
        case("nattch-leak on=attach amount=5", "shmget 0 1p; shmat; views nattch; shmdt; shmat; shmdt; rmid; views nattch", "1 EINVAL", "6 10"),
        case("nattch-leak on=attach", "shmget 0 1p; shmat; shmdt; views nattch; stat last", "0 me", "1 me"),
        case("nattch-leak on=mprotect when=2", "shmget 0 2p; shmat; 3* toggle; shmdt; views nattch", "0", "1"),
    ]);
}

#[test]
fn what_did_not_leak_on_that_kernel_does_not_leak() {
    let observations = [
        ("shmget 0 3p; fork; shmat; protect 1p 1p r; stop; end; stat nattch; resume", "3"),
        (
            "shmget 0 3p; shmat at; shmat-next 3p; stat nattch; protect 3p 3p r; stat nattch; protect 0 6p rw; stat nattch; munmap 0 6p",
            "2 2 2",
        ),
        ("shmget 0 3p; shmat; munmap 1p 1p; stat nattch; ?shmdt", "2 ok"),
        ("shmget 0 3p; shmat; munmap 0 1p; stat nattch; ?shmdt", "1 ok"),
        // MADV_DONTNEED and MADV_WILLNEED.
        ("shmget 0 3p; shmat; madvise 1p 4; stat nattch; madvise 1p 3; stat nattch; shmdt", "1 1"),
    ];
    everywhere(|machine, isolation, target| {
        // Without this control, a profile that does nothing would pass.
        let leaking = "shmget 0 3p; shmat; toggle; shmdt; stat nattch";
        super::cases::run(machine, isolation, "@ubuntu-24.04", target, leaking)
            .exits(0)
            .prints("1");
        for (script, recorded) in observations {
            let script = format!("{script}; stat nattch; rmid; stat");
            let ran = super::cases::run(machine, isolation, "@ubuntu-24.04", target, &script);
            ran.exits(0).prints(&format!("{recorded} 0 EINVAL"));
        }
    });
}
