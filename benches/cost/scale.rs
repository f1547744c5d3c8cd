//! Each feature at a usual size and at ten times that. Linear growth is 10, and n log n about 13.

use std::fs;
use std::time::Instant;

use shmfault::Run;

use crate::measure::{Result, interleave, number, seconds};
use crate::table::{self, Unit, memory, time};
use crate::wrap::{self, PROBE_FAULT, shmfault};

pub fn section() -> Result<()> {
    table::row("the usual size", ["usual", "ten-fold", "growth", ""]);
    runs();
    suites();
    segments()?;
    memory_use();
    Ok(())
}

fn grow(
    size: usize,
    what: &str,
    unit: Unit,
    rounds: usize,
    measure: impl Fn(usize) -> Result<f64>,
) {
    let [usual, large] = interleave(rounds, [size, size * 10], |size| measure(*size));
    let growth = (&table::ratio(&large, &usual), (|growth| format!("{growth:.1}")) as Unit);
    table::figures(&format!("{size} {what}"), [(&usual, unit), (&large, unit), growth], "");
}

fn load(size: usize, what: &str, wrapper: &str, work: &str) {
    grow(size, what, time, 3, |size| seconds(&format!("{wrapper} ./load {work} {size}")));
}

fn runs() {
    for isolation in ["namespaces", "none"] {
        for backend in ["preload", "seccomp"] {
            let options = format!("--isolation {isolation} --backend {backend}");
            load(300, &format!("objects, {options}"), &shmfault(&options, PROBE_FAULT), "objects");
        }
    }
    load(5000, "calls, --trace", &shmfault("--trace=trace", PROBE_FAULT), "misses");
    for count in [1, 100] {
        grow(count, "faults on each of 10000 calls", time, 3, |count| {
            let idle =
                |n| format!("--fault 'error call=open name=other-{n}.* errno=EIO fires=any' ");
            let idle: String = (1..count).map(idle).collect();
            seconds(&format!("{} ./load misses 10000", shmfault(&idle, PROBE_FAULT)))
        });
    }
    grow(20, "runs through the Rust API", time, 3, |count| {
        let (run, start) = (Run::command("./probe").fault(PROBE_FAULT), Instant::now());
        for _ in 0..count {
            let outcome = run.outcome()?;
            if !outcome.passed() {
                return Err(shmfault::report::describe(&outcome).into());
            }
        }
        Ok(start.elapsed().as_secs_f64())
    });
}

fn suites() {
    let test = |count, options: &str| {
        seconds(&format!("./shmfault test {options} {}", wrap::scenarios(count)?))
    };
    grow(1000, "scenarios", time, 1, |count| test(count, ""));
    let reports = ["--format json", "--format tap", "--junit report.xml", "--html report.html"];
    for options in ["--isolation none"].iter().chain(&reports) {
        grow(50, &format!("scenarios, {options}"), time, 1, |count| test(count, options));
    }
}

fn segments() -> Result<()> {
    let nattch = |isolation| shmfault(isolation, "nattch value=7");
    load(400, "segments, --isolation namespaces", &nattch("--isolation namespaces"), "segments");
    // So many would leave the machine's own space with none to spare.
    let apart = format!("unshare --map-current-user --ipc {}", nattch("--isolation none"));
    load(400, "segments, --isolation none", &apart, "segments");

    let mappings: usize = fs::read_to_string("/proc/sys/vm/max_map_count")?.trim().parse()?;
    let most = (2 * mappings.saturating_sub(1000)).min(100_000);
    let leak = shmfault("", "nattch-leak on=mprotect");
    grow(most / 10, "pieces in the leak model, in two processes", time, 1, |count| {
        seconds(&format!("{leak} ./load pieces {count}"))
    });
    Ok(())
}

fn memory_use() {
    let peak = |run: String| {
        fs::write("peak.toml", wrap::scenario(&format!("'{run}'")))?;
        number("./peak ./shmfault test peak.toml")
    };
    grow(100, "MB of output: peak of harness or supervisor", memory, 1, |size| {
        peak(format!("yes | head -c {size}000000; ./probe"))
    });
    grow(100_000, "calls: peak of harness or supervisor", memory, 1, |count| {
        peak(format!("./load misses {count}"))
    });
    grow(10_000, "calls: resident memory that the shim adds", memory, 3, |count| {
        let program = format!("./load resident {count}");
        Ok(number(&format!("{} {program}", shmfault("", PROBE_FAULT)))? - number(&program)?)
    });
}
