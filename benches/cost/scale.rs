//! Each feature at a usual size and at ten times that. Linear growth is 10, and n log n about 13.

use std::fs;
use std::time::Instant;

use shmfault::Run;

use crate::measure::{Result, interleave, number, output, seconds};
use crate::table::{self, Unit, memory, time};
use crate::wrap::{self, PROBE_FAULT, shmfault};

fn heading() {
    table::row("the usual size", ["usual", "ten-fold", "growth", ""]);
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

pub fn runs() -> Result<()> {
    heading();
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
    Ok(())
}

pub fn suites() -> Result<()> {
    heading();
    let test = |count, options: &str| {
        seconds(&format!("./shmfault test {options} {}", wrap::scenarios(count)?))
    };
    grow(1000, "scenarios", time, 1, |count| test(count, ""));
    let reports = ["--format json", "--format tap", "--junit report.xml", "--html report.html"];
    for options in ["--isolation none"].iter().chain(&reports) {
        grow(50, &format!("scenarios, {options}"), time, 1, |count| test(count, options));
    }
    Ok(())
}

pub fn explore() -> Result<()> {
    const PLACES: usize = 4;
    heading();
    for count in [PLACES, PLACES * 10] {
        let place = |n| format!("if (shmget(IPC_PRIVATE, 1, 0600) < 0) err(1, \"{n}\");\n");
        let body: String = (0..count).map(place).collect();
        let source =
            format!("#include <err.h>\n#include <sys/shm.h>\nint main(void) {{\n{body}}}\n");
        fs::write("places.c", source)?;
        output(&format!("cc -o places-{count} places.c"))?;
    }
    let rate: Unit = |rate| format!("{rate:.0}/s");
    grow(PLACES, "places in explore: trials a second (1 is linear)", rate, 1, |count| {
        let start = Instant::now();
        let events = output(&format!("./shmfault explore --format json -- ./places-{count}"))?;
        match events.matches(r#""event":"trial""#).count() {
            0 => Err("explore made no trial".into()),
            trials => Ok(trials as f64 / start.elapsed().as_secs_f64()),
        }
    });
    Ok(())
}

pub fn segments() -> Result<()> {
    heading();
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

pub fn memory_use() -> Result<()> {
    heading();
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
    Ok(())
}
