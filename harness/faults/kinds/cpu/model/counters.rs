//! One row of counters, a CPU's or a task's, and how faults move it.

use super::{Cpu, CpuMode};

/// The columns of a `cpu` line of /proc/stat.
pub const COLUMNS: usize = 10;
pub const USER: usize = 0;
const NICE: usize = 1;
pub const SYSTEM: usize = 2;
pub const IDLE: usize = 3;
const IOWAIT: usize = 4;
const GUEST: usize = 8;
const GUEST_NICE: usize = 9;

pub type Row = [u64; COLUMNS];

/// What moves one counter between two samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drive {
    Real,
    Hold,
    Back,
    /// This share of the time that passed.
    Share(f64),
}

pub type Drives = [Drive; COLUMNS];

/// Whether `fault` covers `column`, for the modes that cover all columns by default.
pub fn covers(fault: &Cpu, column: usize) -> bool {
    fault.field.is_none_or(|field| field == column)
}

/// What `faults` do to each column. Loads in different columns add up; otherwise the last one wins.
pub fn drives<'a>(faults: impl IntoIterator<Item = &'a Cpu>) -> Drives {
    let mut drives = [Drive::Real; COLUMNS];
    for fault in faults {
        for (column, drive) in drives.iter_mut().enumerate() {
            *drive = match (fault.mode, *drive) {
                (CpuMode::Frozen, _) if covers(fault, column) => Drive::Hold,
                (CpuMode::Backwards, _) if covers(fault, column) => Drive::Back,
                (CpuMode::Load(load), before) => match (fault.field.unwrap_or(USER), before) {
                    (field, _) if field == column => Drive::Share(load),
                    (IDLE, _) if column == USER => Drive::Share(1.0 - load),
                    (_, Drive::Share(_)) => before,
                    _ => Drive::Share(0.0),
                },
                (_, before) => before,
            };
        }
    }
    drives
}

#[derive(Clone, Copy, Debug)]
pub struct Counters {
    pub shown: Row,
    /// Fractions of a unit that are owed, so that rounding never adds up.
    owed: [f64; COLUMNS],
    /// One tick, in the counters' unit.
    tick: u64,
}

impl Counters {
    /// The first sample, `age` after counting began. A load has held all that time.
    pub fn start(real: &Row, drives: &Drives, age: u64, tick: u64) -> Counters {
        let mut counters = Counters { shown: *real, owed: [0.0; COLUMNS], tick };
        let shares = counters.share_out(drives, age);
        for (column, shown) in counters.shown.iter_mut().enumerate() {
            match drives[column] {
                Drive::Real | Drive::Hold => {}
                Drive::Back => *shown = shown.saturating_add(headroom(column) * tick),
                Drive::Share(_) => *shown = shares[column],
            }
        }
        counters
    }

    /// A later sample. The real counters went from `before` to `real` while `elapsed` passed.
    pub fn advance(&mut self, before: &Row, real: &Row, drives: &Drives, elapsed: u64) {
        let shares = self.share_out(drives, elapsed);
        let no_room = (0..COLUMNS).all(|at| drives[at] != Drive::Back || self.shown[at] == 0);
        for (column, shown) in self.shown.iter_mut().enumerate() {
            *shown = match drives[column] {
                Drive::Real => follow(*shown, before[column], real[column]),
                Drive::Hold => *shown,
                Drive::Back if no_room => headroom(column) * self.tick,
                Drive::Back => shown.saturating_sub(self.tick),
                Drive::Share(_) => shown.saturating_add(shares[column]),
            };
        }
    }

    /// Divides `elapsed` among the columns. Idle gets what is left.
    fn share_out(&mut self, drives: &Drives, elapsed: u64) -> Row {
        let mut shares = [0; COLUMNS];
        let mut left = elapsed;
        for column in (0..COLUMNS).filter(|&column| column != IDLE) {
            if let Drive::Share(share) = drives[column] {
                let due = share * elapsed as f64 + self.owed[column];
                self.owed[column] = due.fract();
                shares[column] = (due as u64).min(left);
                left -= shares[column];
            }
        }
        shares[IDLE] = left;
        // The kernel counts a guest's time twice.
        shares[USER] += shares[GUEST];
        shares[NICE] += shares[GUEST_NICE];
        shares
    }
}

/// In ticks, how far `backwards` lifts a counter so that it has room to fall, one tick a sample.
/// When idle and iowait fall, mpstat reports their ratio, so that is kept as on a quiet machine.
fn headroom(column: usize) -> u64 {
    match column {
        IDLE => 1_000_000_000,
        IOWAIT => 100_000,
        _ => 10_000_000,
    }
}

/// `value`, moved by as much as another counter that went from `before` to `after`.
pub fn follow(value: u64, before: u64, after: u64) -> u64 {
    match after.checked_sub(before) {
        Some(rise) => value.saturating_add(rise),
        None => value.saturating_sub(before - after),
    }
}
