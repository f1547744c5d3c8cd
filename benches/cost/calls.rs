//! The cost of single calls, as `programs/calls.c` times them from inside.

use crate::measure::{Figure, Result, interleave, minus, output};
use crate::table::{self, time};
use crate::wrap::{FIU_PROBE, PROBE_FAULT, STRACE, STRACE_PROBE, shmfault};

const ROUNDS: usize = 9;

/// What the timed calls must have met.
#[derive(Clone, Copy, PartialEq)]
enum Met {
    Nothing,
    /// A preloaded library, which let them all pass.
    Hook,
    /// An injected error, every one of them.
    Error,
}

/// Seconds per call of `program` under each wrapper.
fn per_call<const N: usize>(rounds: usize, program: &str, all: [(&str, Met); N]) -> [Figure; N] {
    interleave(rounds, all, |(wrapper, wanted)| {
        let line = format!("{wrapper} ./{program}");
        let printed = output(&line)?;
        let mut numbers = printed.split_whitespace();
        let nanoseconds: f64 = numbers.next().unwrap_or_default().parse()?;
        let met = match (numbers.next().unwrap_or_default().parse()?, numbers.next()) {
            (1.0, _) => Some(Met::Error),
            (0.0, Some("1")) => Some(Met::Hook),
            (0.0, _) => Some(Met::Nothing),
            _ => None,
        };
        if met != Some(*wanted) {
            return Err(format!("`{line}` did not meet what it should: {}", printed.trim()).into());
        }
        Ok(nanoseconds / 1e9)
    })
}

pub fn unrelated() -> Result<()> {
    table::contest_heading("added to a call that an active rule on it lets pass");
    let mmap_fault = "error call=mmap flags=MAP_SHARED,MAP_ANONYMOUS errno=ENFILE";
    let named_mmap = "error call=mmap name=shmfault-bench errno=ENFILE fires=any";
    let cases = [
        ("open of /dev/null", "open", shmfault("", PROBE_FAULT), "io/oc/open"),
        (
            "private mmap, rule on a name",
            "mmap",
            shmfault(&format!("--fault '{named_mmap}'"), PROBE_FAULT),
            "mm/mmap",
        ),
        (
            "private mmap, rule on anonymous shared ones",
            "mmap",
            shmfault("", mmap_fault),
            "mm/mmap",
        ),
    ];
    for (label, call, ours, point) in cases {
        // libfiu cannot select by argument, so its rule spares calls by chance.
        let fiu = format!("fiu-run -x -c 'enable_random name=posix/{point},probability=0'");
        let wrappers = [("", Met::Nothing), (&ours, Met::Hook), (&fiu, Met::Hook)];
        let [bare, ours, fiu] = per_call(ROUNDS, &format!("calls added-{call}"), wrappers);
        table::contest(label, &minus(&ours, &bare), &minus(&fiu, &bare), "libfiu, 0.25");
    }
    Ok(())
}

pub fn injected() -> Result<()> {
    table::contest_heading("a call that is made to fail");
    let [isolated, shared] = ["--isolation namespaces", "--isolation none"]
        .map(|isolation| shmfault(isolation, PROBE_FAULT));
    let wrappers = [&isolated, &shared, FIU_PROBE, &format!("{STRACE} {STRACE_PROBE}")];
    let [isolated, shared, fiu, strace] =
        per_call(ROUNDS, "calls open", wrappers.map(|wrapper| (wrapper, Met::Error)));
    for (isolation, ours) in [("namespaces", isolated), ("none", shared)] {
        let label = format!("open under /dev/shm, isolation {isolation}");
        table::contest(&label, &ours, &fiu, "libfiu, 0.5");
        table::contest("", &ours, &strace, "strace");
    }
    Ok(())
}

pub fn trapped() -> Result<()> {
    output("cc -O2 -static -DSTATIC -o static-calls programs/calls.c")?;
    table::contest_heading("a call that is made to fail in a static program");
    let shmget = "-e trace=shmget -e inject=shmget:error=ENFILE";
    for (call, fault, rule) in
        [("shmget", "error call=shmget errno=ENFILE", shmget), ("open", PROBE_FAULT, STRACE_PROBE)]
    {
        let (ours, strace) = (shmfault("", fault), format!("{STRACE} {rule}"));
        let wrappers = [(&*ours, Met::Error), (&strace, Met::Error)];
        let [ours, strace] = per_call(ROUNDS, &format!("static-calls {call}"), wrappers);
        table::contest(call, &ours, &strace, "strace --seccomp-bpf, 0.5");
    }
    Ok(())
}

pub fn hooks() -> Result<()> {
    const CPU: &str = "cpu mode=frozen scope=process";
    let unrelated_write = "error call=write name=shmfault-absent errno=ENFILE fires=any";
    let cases = [
        ("clock_gettime, time of day", "time-of-day", CPU, Met::Hook),
        ("clock_gettime, CPU clock", "cpu-clock", CPU, Met::Hook),
        ("getrusage", "getrusage", CPU, Met::Hook),
        ("open, read and close /proc/stat", "proc-stat", "cpu mode=frozen", Met::Hook),
        ("write to /dev/null", "write-null", unrelated_write, Met::Hook),
        ("write under /dev/shm", "write-shm", "error call=write errno=ENFILE", Met::Error),
        ("semop", "semop", "error call=semop errno=ENFILE", Met::Error),
        ("shmctl IPC_STAT", "ipc-stat", "nattch value=7", Met::Hook),
        ("lock and unlock a private mutex", "mutex", "pause call=mutex_lock fires=any", Met::Hook),
    ];
    table::row("time per call", ["bare", "fault off", "fault on", "fault"]);
    let off = shmfault("", PROBE_FAULT);
    for (label, call, fault, met) in cases {
        let on = shmfault(&format!("--fault '{fault}'"), PROBE_FAULT);
        let wrappers = [("", Met::Nothing), (&off, Met::Hook), (&on, met)];
        let [bare, off, on] = per_call(5, &format!("calls {call}"), wrappers);
        table::figures(label, [(&bare, time), (&off, time), (&on, time)], fault);
    }
    Ok(())
}
