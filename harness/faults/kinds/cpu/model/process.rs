//! The CPU time of one process or thread, through any of the calls and files that report it.

use std::time::Duration;

use super::counters::{COLUMNS, Counters, Drive, Drives, Row, SYSTEM, USER, covers, drives};
use super::{Accounting, TICK, from_ticks, number, to_ticks};
use super::{Cpu, CpuMode};

/// Whose time is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Process(i32),
    Thread(i32),
}

/// CPU time used. A clock, which gives only the sum, is passed in as all `user`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub user: Duration,
    pub system: Duration,
}

/// One subject as of its last sample, without overlays. The rows are in nanoseconds.
#[derive(Debug)]
pub(super) struct Task {
    started: Duration,
    sampled: Duration,
    real: Row,
    counters: Counters,
    faulted: bool,
}

/// Fields of /proc/PID/stat, counted from the one after the command's name.
const UTIME: usize = 11;
const STIME: usize = 12;
const STARTTIME: usize = 19;

impl Accounting {
    /// The times of `who`, for whom a load is a share of one CPU. `started` is the time since boot
    /// at which it began, as in /proc/PID/stat: a different one means that the id has been reused.
    pub fn times(
        &mut self,
        who: Subject,
        real: Times,
        faults: &[&Cpu],
        started: Duration,
        now: Duration,
    ) -> Times {
        let all = drives(faults.iter().copied());
        let mut drives = [Drive::Hold; COLUMNS];
        (drives[USER], drives[SYSTEM]) = (all[USER], all[SYSTEM]);
        let task = match self.tasks.get_mut(&who) {
            Some(task) if task.started.abs_diff(started) <= TICK => {
                task.advance(real, &drives, now);
                task
            }
            _ => {
                let task = Task::start(real, &drives, started, now);
                self.tasks.entry(who).insert_entry(task).into_mut()
            }
        };
        task.faulted |= !faults.is_empty();
        if !task.faulted {
            return real;
        }
        let shown = |column| {
            let counted = Duration::from_nanos(task.counters.shown[column]);
            faults.iter().fold(counted, |shown, fault| match fault.mode {
                CpuMode::Pin(ticks) if fault.field.unwrap_or(USER) == column => from_ticks(ticks),
                // A pin without a field holds the sum still.
                CpuMode::Zero | CpuMode::Pin(_) if covers(fault, column) => Duration::ZERO,
                _ => shown,
            })
        };
        Times { user: shown(USER), system: shown(SYSTEM) }
    }

    /// The text of /proc/PID/stat or /proc/PID/task/TID/stat.
    pub fn proc_pid_stat(
        &mut self,
        who: Subject,
        real: &[u8],
        faults: &[&Cpu],
        now: Duration,
    ) -> Vec<u8> {
        // The name may hold spaces, line breaks and brackets. Nothing after it does.
        let Some(close) = memchr::memmem::rfind(real, b") ") else { return real.to_vec() };
        let (head, rest) = real.split_at(close + 2);
        let mut fields: Vec<&[u8]> = rest.split(|&byte| byte == b' ').collect();
        let time = |index: usize| number(fields.get(index)?).map(from_ticks);
        let [Some(user), Some(system), Some(started)] = [UTIME, STIME, STARTTIME].map(time) else {
            return real.to_vec();
        };
        let shown = self.times(who, Times { user, system }, faults, started, now);
        let [user, system] = [shown.user, shown.system].map(|time| to_ticks(time).to_string());
        (fields[UTIME], fields[STIME]) = (user.as_bytes(), system.as_bytes());
        [head, &fields.join(&b' ')].concat()
    }
}

impl Task {
    fn start(real: Times, drives: &Drives, started: Duration, now: Duration) -> Task {
        let real = row(nanos(real.user), nanos(real.system));
        let age = nanos(now.saturating_sub(started));
        let counters = Counters::start(&real, drives, age, nanos(TICK));
        Task { started, sampled: now, real, counters, faulted: false }
    }

    /// Views differ in granularity, and a clock calls everything user time. So only a rise in the
    /// sum counts, and it goes to system time as far as that is known to be behind.
    fn advance(&mut self, reading: Times, drives: &Drives, now: Duration) {
        let (user, system) = (self.real[USER], self.real[SYSTEM]);
        let sum = nanos(reading.user.saturating_add(reading.system));
        let rise = sum.saturating_sub(user.saturating_add(system));
        let behind = nanos(reading.system).saturating_sub(system);
        // Until a fault fires nobody has seen these counters, so user time may still be put right.
        let unseen = !self.faulted && [drives[USER], drives[SYSTEM]] == [Drive::Real; 2];
        let correctable = if unseen { user } else { 0 };
        let to_system = behind.min(rise + correctable);
        let real = row(user + rise - to_system, system + to_system);
        self.counters.advance(&self.real, &real, drives, nanos(now.saturating_sub(self.sampled)));
        (self.real, self.sampled) = (real, now.max(self.sampled));
    }
}

fn row(user: u64, system: u64) -> Row {
    let mut row = Row::default();
    (row[USER], row[SYSTEM]) = (user, system);
    row
}

fn nanos(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}
