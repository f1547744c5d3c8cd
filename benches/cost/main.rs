//! What shmfault costs, beside libfiu, strace and bats: `cargo bench [-- SECTION...]`.
//!
//! The contenders of a row take turns, round after round, so that the ratio holds on a busy machine.
//! Every round checks that its fault was really injected. No figure is judged.

mod calls;
mod measure;
mod scale;
mod startup;
mod table;
mod workloads;
mod wrap;

use measure::Result;

type Section = fn() -> Result<()>;

const SECTIONS: [(&str, Section); 13] = [
    ("startup", startup::section),
    ("unrelated", calls::unrelated),
    ("injected", calls::injected),
    ("trapped", calls::trapped),
    ("suite", workloads::suite),
    ("pgbench", workloads::pgbench),
    ("build", workloads::build),
    ("hooks", calls::hooks),
    ("scale-runs", scale::runs),
    ("scale-suites", scale::suites),
    ("scale-explore", scale::explore),
    ("scale-segments", scale::segments),
    ("scale-memory", scale::memory_use),
];

fn main() -> Result<()> {
    let (options, filters): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|word| word.starts_with('-'));
    // `cargo test --all-targets` starts this too, without the option.
    if !options.iter().any(|option| option == "--bench") {
        return Ok(());
    }
    let is_chosen =
        |name: &str| filters.is_empty() || filters.iter().any(|part| name.contains(part));
    let names = SECTIONS.map(|(name, _)| name);
    if !names.into_iter().any(is_chosen) {
        return Err(format!("the sections are {}", names.join(", ")).into());
    }
    let _scratch = wrap::enter_scratch()?;
    println!("{}", machine()?);
    for (name, section) in SECTIONS.into_iter().filter(|(name, _)| is_chosen(name)) {
        println!("\n== {name}");
        if let Err(why) = section() {
            println!("not measured: {why}");
        }
    }
    Ok(())
}

fn machine() -> Result<String> {
    let processors = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let (cores, system) = (std::thread::available_parallelism()?, rustix::system::uname());
    let (release, machine) = (system.release().to_str()?, system.machine().to_str()?);
    Ok(format!("{cores} cores of {}, Linux {release}", model.unwrap_or(machine)))
}
