//! The printed tables.

use crate::measure::Figure;

pub type Unit = fn(f64) -> String;

pub fn time(seconds: f64) -> String {
    match seconds.abs() {
        ..1e-6 => format!("{:.1} ns", seconds * 1e9),
        ..1e-3 => format!("{:.2} us", seconds * 1e6),
        ..1.0 => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

pub fn memory(kibibytes: f64) -> String {
    format!("{:.2} MiB", kibibytes / 1024.0)
}

pub fn row(label: &str, cells: [&str; 4]) {
    let [a, b, c, d] = cells;
    println!("{}", format!("{label:<58} {a:>10} {b:>10} {c:>10}  {d}").trim_end());
}

/// A row of figures, followed by the reasons for those that are missing.
pub fn figures(label: &str, cells: [(&Figure, Unit); 3], remark: &str) {
    let [a, b, c] = cells.map(|(figure, unit)| figure.as_ref().map_or("-".into(), |it| unit(*it)));
    row(label, [&a, &b, &c, remark]);
    let mut reasons: Vec<_> = cells.iter().filter_map(|cell| cell.0.as_ref().err()).collect();
    reasons.sort();
    reasons.dedup();
    reasons.iter().for_each(|why| println!("    not measured: {why}"));
}

pub fn ratio(above: &Figure, below: &Figure) -> Figure {
    Ok(above.clone()? / below.clone()?)
}

pub fn contest_heading(what: &str) {
    row(what, ["shmfault", "peer", "ratio", "peer, and goal"]);
}

pub fn contest(label: &str, ours: &Figure, theirs: &Figure, peer: &str) {
    let ratio = (&ratio(ours, theirs), (|ratio| format!("{ratio:.3}")) as Unit);
    figures(label, [(ours, time), (theirs, time), ratio], peer);
}
