//! Any program is reached with no extra option, or else it is named with the cause and the way out.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::cases::run;
use super::targets::{TARGETS, equipped, everywhere, in_each_mode, scripted};
use crate::support::{
    Machine, Ran, build, c_program, forbid, in_parallel, installed, is_root, require,
};

const SECOND: &str = "--fault 'error call=shmget errno=ENOSPC when=2'";
/// It tidies up, as without namespaces nothing else can after a program that is out of reach.
const THREE: &str = "'3* ?shmget 0xe2e1 1 c; rmid'";

fn go(with_cgo: bool) -> Option<PathBuf> {
    let sources = &["shmgets.go", "shmgets_cgo.go"][..1 + usize::from(with_cgo)];
    let compiler = format!("CGO_ENABLED={} go build", u8::from(with_cgo));
    (installed("go") && installed("cc"))
        .then(|| build(&compiler, sources).unwrap_or_else(|ran| panic!("{ran}")))
}

/// Each of `starts` is a command line in which `$` stands for the program and its arguments.
fn second_shmget_fails(program: Option<PathBuf>, starts: &[&str]) {
    let Some(program) = program else { return };
    let isolations = Machine::ordinary().isolations();
    in_parallel(isolations, |isolation| {
        let machine = Machine::ordinary();
        machine.install("program", &program);
        for start in starts.iter().map(|start| start.replace('$', &format!("./program {THREE}"))) {
            let with = |fault| {
                machine.run(&format!("shmfault run --isolation {isolation} {fault} {start}"))
            };
            let results = |ran: Ran| {
                let lines =
                    ran.exits(0).stdout.lines().filter(|line| ["ok", "ENOSPC"].contains(line));
                assert!(!ran.stderr.contains("ld.so"), "{ran}");
                (lines.collect::<Vec<_>>().join(" "), ran)
            };
            for (fault, wanted) in [("", "ok ok ok"), (SECOND, "ok ENOSPC ok")] {
                let (shown, ran) = results(with(fault));
                assert_eq!(shown, wanted, "{ran}");
            }
        }
    });
}

const USUAL_STARTS: &[&str] =
    &["$", "sh -c \"$; true\"", "env -i $", "sh -c \"env -i $\"", "--backend seccomp $"];

#[test]
fn glibc_programs_are_reached() {
    for compiler in
        ["cc", "cc -static", "cc -static-pie", "cc -O2 -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64"]
    {
        second_shmget_fails(scripted(compiler), USUAL_STARTS);
    }
}

#[test]
fn musl_programs_are_reached() {
    second_shmget_fails(scripted("musl-gcc"), USUAL_STARTS);
    second_shmget_fails(scripted("musl-gcc -static"), USUAL_STARTS);
}

#[test]
fn sanitised_programs_are_reached() {
    // LeakSanitizer traces its own process, which it cannot do under the tracer.
    let traced = "--backend seccomp env ASAN_OPTIONS=detect_leaks=0 $";
    second_shmget_fails(
        scripted("cc -fsanitize=address"),
        &[&USUAL_STARTS[..4], &[traced]].concat(),
    );
    second_shmget_fails(scripted("cc -fsanitize=thread"), USUAL_STARTS);
}

#[test]
fn go_programs_are_reached() {
    second_shmget_fails(go(false), USUAL_STARTS);
    second_shmget_fails(go(true), USUAL_STARTS);
}

#[test]
fn programs_are_reached_under_valgrind() {
    if installed("valgrind") {
        second_shmget_fails(
            scripted("cc"),
            &[
                "valgrind -q --error-exitcode=9 $",
                "--profile ubuntu-24.04 valgrind -q --error-exitcode=9 $ 'shmget 0 2p; shmat; toggle; stat nattch; open e2e.a c; ftruncate 1; mmap 1; fstat size; statfs; semget 0 1; semop'",
            ],
        );
    }
}

#[test]
fn programs_are_reached_under_gdb() {
    let gdb = "gdb -nx -batch -return-child-result -ex run --args";
    if !installed("gdb") {
        return;
    }
    second_shmget_fails(scripted("cc"), &[&format!("{gdb} $")]);
    // A process can have only one tracer.
    if let Some(machine) = with_program(scripted("cc -static")) {
        let ran = machine.run(&format!("shmfault run {SECOND} {gdb} ./program {THREE}"));
        ran.exits(123).says("a debugger or strace has it already");
    }
}

#[test]
fn children_of_a_static_shell_are_reached() {
    for compiler in ["cc", "cc -static"].into_iter().filter(|_| installed("busybox")) {
        second_shmget_fails(scripted(compiler), &["busybox sh -c \"$; true\"", "busybox env -i $"]);
    }
}

#[test]
fn two_thousand_calls_from_go_count_as_two_thousand() {
    let machine = Machine::ordinary();
    for (name, program) in [("pure", go(false)), ("cgo", go(true))] {
        let Some(program) = program else { return };
        machine.install(name, &program);
        for isolation in machine.isolations() {
            let faults = "delay call=shmget for=1us fires=2000 & error call=shmget errno=ENOSPC when=2000+ fires=1";
            let ran = run(&machine, isolation, faults, name, "2000");
            assert_eq!(ran.exits(0).stdout.matches("ok").count(), 1999);
        }
    }
}

#[test]
fn back_ends_share_counts_and_state() {
    in_each_mode(|machine, isolation| {
        let with = |faults, script: &str| {
            machine.write("script", script);
            run(machine, isolation, faults, "sh", "script")
        };
        let turns = "for t in dynamic static dynamic static; do $t '?shmget 0 1p'; done";
        with("error errno=EIO when=2..3 fires=2", turns).exits(0).prints("ok EIO EIO ok");
        with("error errno=EIO exe=stat* fires=2", turns).exits(0).prints("ok EIO ok EIO");
        with("error errno=EIO exe=!stat* fires=2", turns).exits(0).prints("EIO ok EIO ok");
        let peers = "static 'open e2e.a cx'; dynamic '?open e2e.b cx'";
        with("", peers).prints("ok");
        with("collide", peers).exits(0).prints("EEXIST");
    });
}

#[test]
fn a_delay_stalls_only_its_caller() {
    everywhere(|machine, isolation, target| {
        // Whichever thread calls first is stalled, and the other ends the process.
        let script = "threads 2; 300* shmget 0xe2e1 1 c; say done; exit 0; end; join";
        run(machine, isolation, "delay call=shmget for=1h when=1", target, script)
            .exits(0)
            .prints("done");
        let alone = format!(
            "shmfault run --isolation {isolation} --timeout 100ms --fault 'delay for=1h' {target} '?shmget 0 1'"
        );
        machine.run(&alone).exits(124).prints("");
    });
}

/// Directly and as a child, `./program` is named as out of reach, and the run fails.
fn is_named(start: impl Fn(&str) -> Ran, cause: &str, way_out: &str) {
    for command in [format!("./program {THREE}"), format!("sh -c \"./program {THREE}; true\"")] {
        let ran = start(&format!("{SECOND} {command}"));
        ran.exits(123).says("/program (pid ").says(cause).says(way_out);
        assert!(!ran.stderr.contains("ld.so"), "{ran}");
    }
}

fn with_program(program: Option<PathBuf>) -> Option<Machine> {
    let machine = equipped(Machine::new())?;
    machine.install("program", &program?);
    Some(machine)
}

#[test]
fn a_static_program_is_named_when_seccomp_is_off_or_forbidden() {
    let Some(machine) = with_program(scripted("cc -static")) else { return };
    let preloaded = |rest: &str| machine.run(&format!("shmfault run --backend preload {rest}"));
    is_named(preloaded, "statically linked", "--backend preload");
    let confined = |rest: &str| {
        Ran::of(forbid(machine.line(&format!("shmfault run {rest}")), libc::SYS_seccomp))
    };
    is_named(confined, "filter was refused", "dynamically linked");
    confined(&format!("{SECOND} dynamic {THREE}")).exits(0).prints("ok ENOSPC ok");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_is_named() {
    for compiler in ["cc -m32", "cc -m32 -static"] {
        let Some(machine) = with_program(c_program(compiler, &["empty.c"])) else { return };
        for backend in ["auto", "seccomp"] {
            is_named(
                |rest| machine.run(&format!("shmfault run --backend {backend} {rest}")),
                "32-bit",
                "64-bit build",
            );
        }
    }
}

#[test]
fn a_setuid_program_is_named() {
    let Some(machine) = equipped(Machine::new()).filter(|_| require(is_root(), "root")) else {
        return;
    };
    machine.shell("cp dynamic program && chown 4242 program").exits(0);
    fs::set_permissions(machine.path("program"), Permissions::from_mode(0o4755)).unwrap();
    let flags = rustix::fs::statvfs(machine.path("")).unwrap().f_flag;
    if require(!flags.contains(rustix::fs::StatVfsMountFlags::NOSUID), "a /tmp without nosuid") {
        is_named(|rest| machine.run(&format!("shmfault run {rest}")), "setuid", "Run a copy");
    }
}

#[test]
fn a_program_that_does_not_load_the_shim_is_named() {
    let program = c_program("cc -Wl,--dynamic-linker=./loader", &["empty.c"]);
    let (Some(machine), Some(loader)) =
        (with_program(program), c_program("cc -static -nostartfiles", &["idle_loader.c"]))
    else {
        return;
    };
    machine.install("loader", &loader);
    is_named(
        |rest| machine.run(&format!("shmfault run {rest}")),
        "did not load the shim",
        "--backend seccomp",
    );
}

#[test]
fn a_static_program_that_hides_its_memory_is_reached_or_named() {
    in_each_mode(|machine, isolation| {
        let ran = run(
            machine,
            isolation,
            "error call=open errno=EIO",
            "static",
            "hide; open e2e.a c; unlink e2e.a",
        );
        match ran.status {
            0 => ran.prints("EIO ENOENT"),
            _ => ran.exits(123).says("non-dumpable").says("as root"),
        };
    });
}

#[test]
fn runs_do_not_nest() {
    let Some(machine) = equipped(Machine::new()) else { return };
    for between in ["", "env -i"] {
        let ran = machine
            .run(&format!("shmfault run {between} ./shmfault run {SECOND} ./dynamic {THREE}"));
        ran.exits(125).prints("").says("do not nest").says("outer");
    }
}

#[test]
fn the_manuals_table_of_faults_by_back_end_is_true() {
    let Some(machine) = equipped(Machine::new()) else { return };
    let manual = include_str!("../../docs/backends.md");
    let table =
        manual.split("## Faults by back end").nth(1).unwrap().split("\n## ").next().unwrap();
    let mut kinds = std::collections::BTreeSet::new();
    for row in table.lines().filter_map(|line| line.strip_prefix("| `")) {
        let cells: Vec<_> = row.split(" | ").collect();
        let fault = cells[0].trim_end_matches('`');
        kinds.insert(fault.split(' ').next().unwrap());
        for ((backend, target), cell) in
            ["preload", "seccomp"].into_iter().zip(TARGETS).zip(&cells[1..])
        {
            let ran = machine.run(&format!(
                "shmfault run --backend {backend} --fault '{fault}' {target} 'exit 7'"
            ));
            match cell.starts_with("no") {
                true => {
                    let what = fault
                        .rsplit_once("call=")
                        .map_or(fault.split(' ').next().unwrap(), |it| it.1);
                    ran.exits(125).says("cannot deliver").says(what)
                }
                false => ran.exits(if ran.stderr.contains("never fired") { 123 } else { 7 }),
            };
        }
    }
    let manual = include_str!("../../docs/faults.md");
    for kind in shmfault::scenario::KINDS {
        assert!(kinds.contains(kind.name), "docs/backends.md lacks {}", kind.name);
        for word in
            [&Vec::from_iter(kind.keys()), kind.selectors, kind.triggers, &[kind.name]].concat()
        {
            assert!(manual.contains(&format!("`{word}`")), "docs/faults.md lacks {word}");
        }
    }
}
