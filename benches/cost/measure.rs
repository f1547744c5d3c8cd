//! Running commands and taking turns.

use std::process::{Command, Stdio};
use std::time::Instant;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The standard output of a command that has to succeed.
pub fn output(line: &str) -> Result<String> {
    Ok(run(line)?.1)
}

/// The first number that a command prints.
pub fn number(line: &str) -> Result<f64> {
    Ok(output(line)?.split_whitespace().next().unwrap_or_default().parse()?)
}

/// How long a command takes to succeed.
pub fn seconds(line: &str) -> Result<f64> {
    Ok(run(line)?.0)
}

/// `line` is split as a shell would split it, but no shell runs.
fn run(line: &str) -> Result<(f64, String)> {
    let words = shlex::split(line).ok_or("a quote is never closed")?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null());
    let start = Instant::now();
    let ran = command.output().map_err(|error| format!("cannot run {}: {error}", words[0]))?;
    let time = start.elapsed().as_secs_f64();
    let [stdout, stderr] = [ran.stdout, ran.stderr].map(shmfault::text::block);
    if !ran.status.success() {
        let said = shmfault::text::cut(&(stderr + &stdout), 300);
        let line = shmfault::text::cut(line, 200);
        return Err(format!("`{line}` ended with {}: {}", ran.status, said.trim_end()).into());
    }
    Ok((time, stdout))
}

/// The median of each contender's figures, or why it has none. Each round starts with another one.
pub fn interleave<C, const N: usize>(
    rounds: usize,
    contenders: [C; N],
    measure: impl Fn(&C) -> Result<f64>,
) -> [Figure; N] {
    let mut samples = [const { Ok(Vec::new()) }; N];
    for turn in (0..rounds).flat_map(|round| (round..round + N).map(|turn| turn % N)) {
        if let Ok(figures) = &mut samples[turn] {
            match measure(&contenders[turn]) {
                Ok(figure) => figures.push(figure),
                Err(why) => samples[turn] = Err(why.to_string()),
            }
        }
    }
    samples.map(|figures| {
        let mut figures = figures?;
        figures.sort_by(f64::total_cmp);
        Ok(figures[(figures.len() - 1) / 2])
    })
}

/// A measurement, or why there is none.
pub type Figure = std::result::Result<f64, String>;

pub fn minus(wrapped: &Figure, bare: &Figure) -> Figure {
    Ok(wrapped.clone()? - bare.clone()?)
}
