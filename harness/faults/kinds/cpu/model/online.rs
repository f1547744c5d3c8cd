//! The files that list CPUs, when some have gone offline.

use std::collections::BTreeSet;

use super::{Cpu, CpuMode};
use super::{lines, number};

/// More CPUs than any kernel can be built for.
const MOST_CPUS: usize = 1 << 16;

/// Those of `cpus` that `faults` take offline. As on a real machine, one always stays.
pub(super) fn gone(cpus: impl Iterator<Item = usize>, faults: &[&Cpu]) -> BTreeSet<usize> {
    let mut online: BTreeSet<usize> = cpus.collect();
    let offline = faults.iter().filter(|fault| fault.mode == CpuMode::Offline);
    offline
        .filter_map(|fault| match fault.cpu {
            _ if online.len() < 2 => None,
            Some(cpu) => online.take(&cpu),
            None => online.pop_last(),
        })
        .collect()
}

/// The text of /sys/devices/system/cpu/online.
pub fn cpus_online(real: &[u8], faults: &[&Cpu]) -> Vec<u8> {
    let cpus = parse_list(real).unwrap_or_default();
    let gone = gone(cpus.iter().copied(), faults);
    if gone.is_empty() {
        return real.to_vec();
    }
    let online: Vec<usize> = cpus.into_iter().filter(|cpu| !gone.contains(cpu)).collect();
    let ranges = online.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    (ranges.collect::<Vec<_>>().join(",") + "\n").into_bytes()
}

/// A rising list such as `0-3,6`.
fn parse_list(text: &[u8]) -> Option<Vec<usize>> {
    let mut cpus: Vec<usize> = Vec::new();
    for range in str::from_utf8(text).ok()?.trim_end().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        if last >= MOST_CPUS || cpus.last().is_some_and(|&before| before >= first) {
            return None;
        }
        cpus.extend(first..=last);
    }
    Some(cpus)
}

/// The text of /proc/cpuinfo.
pub fn proc_cpuinfo(real: &[u8], faults: &[&Cpu]) -> Vec<u8> {
    let gone = gone(lines(real).filter_map(processor), faults);
    let mut text = Vec::with_capacity(real.len());
    let mut hidden = false;
    for line in lines(real) {
        hidden = processor(line).map_or(hidden, |cpu| gone.contains(&cpu));
        if !hidden {
            text.extend(line);
        }
        hidden &= line != b"\n";
    }
    text
}

/// The CPU whose paragraph `line` opens.
fn processor(line: &[u8]) -> Option<usize> {
    number(line.strip_prefix(b"processor")?.trim_ascii().strip_prefix(b":")?.trim_ascii())
}
