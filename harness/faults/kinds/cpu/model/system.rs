//! /proc/stat, and the idle time in /proc/uptime.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::counters::{COLUMNS, Counters, Drive, Drives, IDLE, Row, covers, drives, follow};
use super::online::gone;
use super::{Accounting, lines, number, to_ticks, words};
use super::{Cpu, CpuMode};

/// The counters as of the last sample, without overlays.
#[derive(Debug, Default)]
pub struct Machine {
    cpus: BTreeMap<usize, Processor>,
    /// The aggregate line: real, and shown.
    total: Option<(Row, Row)>,
}

#[derive(Debug)]
struct Processor {
    real: Row,
    counters: Counters,
    /// In ticks since boot.
    sampled: u64,
}

/// The `cpu` lines of one reading.
struct Sample {
    total: Row,
    /// Never empty: where the kernel lists no CPU, the aggregate stands for CPU 0.
    cpus: BTreeMap<usize, Row>,
}

/// One `cpu` line.
struct Line {
    /// None on the aggregate line.
    cpu: Option<usize>,
    row: Row,
    /// Old kernels and sandboxes print fewer.
    columns: usize,
}

impl Accounting {
    /// The text of /proc/stat.
    pub fn proc_stat(&mut self, real: &[u8], faults: &[&Cpu], now: Duration) -> Vec<u8> {
        let Some(sample) = Sample::parse(real) else { return real.to_vec() };
        let shown = self.machine.sample(&sample, faults, now);
        let width = faults.iter().rev().find_map(|fault| match fault.mode {
            CpuMode::Wide(counters) => Some(counters as usize),
            _ => None,
        });
        let mut text = Vec::with_capacity(real.len());
        for line in lines(real) {
            match (Line::parse(line), width) {
                (Some(line), _) => text.extend(line.render(&shown).unwrap_or_default().bytes()),
                (None, Some(width)) if line.starts_with(b"intr ") => {
                    // The label and the sum come before the counters.
                    let padded = words(line).chain(std::iter::repeat(&b"0"[..]));
                    for (index, word) in padded.take(width.saturating_add(2)).enumerate() {
                        text.extend((index > 0).then_some(b' '));
                        text.extend(word);
                    }
                    text.push(b'\n');
                }
                _ => text.extend(line),
            }
        }
        text
    }

    /// The text of /proc/uptime, whose idle time is that of /proc/stat. It counts as a sample.
    pub fn proc_uptime(
        &mut self,
        real: &[u8],
        real_proc_stat: &[u8],
        faults: &[&Cpu],
        now: Duration,
    ) -> Vec<u8> {
        let (Some(uptime), Some(sample)) = (words(real).next(), Sample::parse(real_proc_stat))
        else {
            return real.to_vec();
        };
        let idle = self.machine.sample(&sample, faults, now).total[IDLE];
        if faults.is_empty() && idle == sample.total[IDLE] {
            return real.to_vec();
        }
        [uptime, format!(" {}.{:02}\n", idle / 100, idle % 100).as_bytes()].concat()
    }
}

impl Machine {
    fn sample(&mut self, real: &Sample, faults: &[&Cpu], now: Duration) -> Sample {
        let gone = gone(real.cpus.keys().copied(), faults);
        let mut shown = self.integrate(real, faults, &gone, to_ticks(now));
        for fault in faults {
            shown.overlay(fault);
        }
        shown.cpus.retain(|cpu, _| !gone.contains(cpu));
        shown
    }

    fn integrate(
        &mut self,
        real: &Sample,
        faults: &[&Cpu],
        gone: &BTreeSet<usize>,
        now: u64,
    ) -> Sample {
        let mut cpus = BTreeMap::new();
        let (real_before, total_before) = self.total.unwrap_or_default();
        // A column that a fault drives follows the CPUs' lines in the aggregate. Any other follows
        // the real aggregate, which differs from their sum by rounding.
        let (mut summed, mut driven) = (total_before, [false; COLUMNS]);
        for (&cpu, row) in &real.cpus {
            let concerned = faults.iter().filter(|fault| fault.cpu.is_none_or(|only| only == cpu));
            let mut drives = drives(concerned.copied());
            let known = self.cpus.get(&cpu).map(|processor| processor.counters.shown);
            // An offline CPU stops counting, but what it has counted stays in the aggregate.
            if known.is_some() && gone.contains(&cpu) {
                drives = [Drive::Hold; COLUMNS];
            }
            let after = self.advance(cpu, row, &drives, now);
            let before = known.unwrap_or(if self.total.is_some() { after } else { Row::default() });
            for column in 0..COLUMNS {
                summed[column] = follow(summed[column], before[column], after[column]);
                driven[column] |= drives[column] != Drive::Real;
            }
            cpus.insert(cpu, after);
        }
        let total = std::array::from_fn(|column| match driven[column] {
            true => summed[column],
            false => follow(total_before[column], real_before[column], real.total[column]),
        });
        self.total = Some((real.total, total));
        Sample { total, cpus }
    }

    fn advance(&mut self, cpu: usize, real: &Row, drives: &Drives, now: u64) -> Row {
        let processor = self.cpus.entry(cpu).and_modify(|last| {
            last.counters.advance(&last.real, real, drives, now.saturating_sub(last.sampled));
            (last.real, last.sampled) = (*real, now.max(last.sampled));
        });
        let counters = || Counters::start(real, drives, now, 1);
        let first = || Processor { real: *real, counters: counters(), sampled: now };
        processor.or_insert_with(first).counters.shown
    }
}

impl Sample {
    fn parse(text: &[u8]) -> Option<Sample> {
        let (mut total, mut cpus) = (None, BTreeMap::new());
        for line in lines(text).filter_map(Line::parse) {
            match line.cpu {
                Some(cpu) => cpus.insert(cpu, line.row),
                None => total.replace(line.row),
            };
        }
        let total = total?;
        if cpus.is_empty() {
            cpus.insert(0, total);
        }
        Some(Sample { total, cpus })
    }

    fn overlay(&mut self, fault: &Cpu) {
        for column in 0..COLUMNS {
            let value = match fault.mode {
                CpuMode::Zero if covers(fault, column) => 0,
                CpuMode::Pin(value) if fault.field.unwrap_or(IDLE) == column => value,
                _ => continue,
            };
            let Some(cpu) = fault.cpu else {
                self.cpus.values_mut().chain([&mut self.total]).for_each(|row| row[column] = value);
                continue;
            };
            if let Some(row) = self.cpus.get_mut(&cpu) {
                self.total[column] = follow(self.total[column], row[column], value);
                row[column] = value;
            }
        }
    }
}

impl Line {
    fn parse(text: &[u8]) -> Option<Line> {
        let mut words = words(text);
        let cpu = match words.next()?.strip_prefix(b"cpu")? {
            b"" => None,
            digits => Some(number(digits)?),
        };
        let mut line = Line { cpu, row: Row::default(), columns: 0 };
        for word in words {
            *line.row.get_mut(line.columns)? = number(word)?;
            line.columns += 1;
        }
        (line.columns > 0).then_some(line)
    }

    /// This line with the counters of `shown`, unless its CPU has left.
    fn render(&self, shown: &Sample) -> Option<String> {
        let (label, row) = match self.cpu {
            Some(cpu) => (cpu.to_string(), shown.cpus.get(&cpu)?),
            None => (" ".to_owned(), &shown.total),
        };
        let counters: Vec<String> = row[..self.columns].iter().map(u64::to_string).collect();
        Some(format!("cpu{label} {}\n", counters.join(" ")))
    }
}
