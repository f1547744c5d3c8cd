//! `cpu`: leads every view of CPU accounting, in text or from a call, through one model.

use std::time::Duration;

use libc::{CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID, RUSAGE_SELF, RUSAGE_THREAD};
use rustix::time::ClockId;
use shmfault_engine::call::{Answer, Layout};
use shmfault_engine::op::Op;

use super::texts::{Reading, read_real};
use super::{Asked, Change, Machine};
use crate::kernel::{self, process, view_as};
use crate::model::cpu::{self, Subject, Times};
use crate::scenario::{Cpu, CpuMode, CpuScope, Effect, Fault};

/// The fixed-point unit of `sysinfo`'s load averages.
const LOAD_UNIT: f64 = 65536.0;

/// The files that show CPU accounting, as globs.
pub fn files(scope: CpuScope) -> &'static [&'static str] {
    match scope {
        CpuScope::System => {
            &["/proc/stat", "/proc/uptime", "/proc/cpuinfo", "/sys/devices/system/cpu/online"]
        }
        CpuScope::Loadavg => &["/proc/loadavg"],
        CpuScope::Process | CpuScope::Thread => &["/proc/*/stat"],
    }
}

#[derive(Clone, Copy, PartialEq)]
enum File {
    Stat,
    Uptime,
    Cpuinfo,
    Online,
    Loadavg,
    Task(Subject),
}

impl File {
    fn at(path: &[u8]) -> Option<File> {
        Some(match *str::from_utf8(path).ok()?.split('/').collect::<Vec<_>>() {
            ["", "proc", "stat"] => File::Stat,
            ["", "proc", "uptime"] => File::Uptime,
            ["", "proc", "cpuinfo"] => File::Cpuinfo,
            ["", "sys", "devices", "system", "cpu", "online"] => File::Online,
            ["", "proc", "loadavg"] => File::Loadavg,
            ["", "proc", pid, "stat"] => File::Task(Subject::Process(pid.parse().ok()?)),
            ["", "proc", _, "task", tid, "stat"] => File::Task(Subject::Thread(tid.parse().ok()?)),
            _ => return None,
        })
    }

    fn scope(self) -> CpuScope {
        match self {
            File::Loadavg => CpuScope::Loadavg,
            File::Task(who) => scope_of(who),
            _ => CpuScope::System,
        }
    }
}

fn scope_of(who: Subject) -> CpuScope {
    if matches!(who, Subject::Process(_)) { CpuScope::Process } else { CpuScope::Thread }
}

fn id_of(who: Subject) -> i32 {
    let (Subject::Process(id) | Subject::Thread(id)) = who;
    id
}

fn cpu_count() -> usize {
    // SAFETY: it takes a plain number.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

/// Whose time a call asks for.
fn subject_of(asked: Asked) -> Option<Subject> {
    let (process, thread) = (Subject::Process(asked.pid), Subject::Thread(asked.tid));
    match (asked.call.op, asked.call.args.cmd) {
        (Op::Times, _) | (Op::Getrusage, RUSAGE_SELF) | (Op::Clock, CLOCK_PROCESS_CPUTIME_ID) => {
            Some(process)
        }
        (Op::Getrusage, RUSAGE_THREAD) | (Op::Clock, CLOCK_THREAD_CPUTIME_ID) => Some(thread),
        // Such a clock is the complement of an id, a bit that is set for a thread, and two bits of kind.
        (Op::Clock, clock @ ..0) if clock & 3 != 3 => Some(match (!(clock >> 3), clock & 4 != 0) {
            (0, false) => process,
            (0, true) => thread,
            (pid, false) => Subject::Process(pid),
            (tid, true) => Subject::Thread(tid),
        }),
        _ => None,
    }
}

impl Machine {
    fn cpu_faults(&self, asked: Asked, scope: CpuScope) -> Vec<(usize, &'static Cpu)> {
        let faults = self.faults.of_kind("cpu").filter(|(fault, _)| {
            self.faults.plan.selects_caller(self.faults.rule(*fault), &asked.caller)
        });
        faults
            .filter_map(|(fault, effect)| {
                if let Effect::Cpu(cpu) = effect {
                    cpu.scopes.contains(&scope).then_some((fault, cpu))
                } else {
                    None
                }
            })
            .collect()
    }

    /// The faults that fire on one sample, or the errno that one of them gives instead.
    fn sample(
        &mut self,
        asked: Asked,
        scope: CpuScope,
        usual_errno: i32,
        shows: impl Fn(&Cpu) -> bool,
    ) -> Result<Vec<&'static Cpu>, i32> {
        let mut firing = Vec::new();
        for (fault, cpu) in self.cpu_faults(asked, scope) {
            match cpu.mode {
                _ if !shows(cpu) || !self.faults.fire(fault) => {}
                CpuMode::Unavailable { errno } => return Err(errno.unwrap_or(usual_errno)),
                _ => firing.push(cpu),
            }
        }
        Ok(firing)
    }

    /// The faults in force, for a file that only has to agree with the samples.
    fn in_force(&self, asked: Asked, scope: CpuScope) -> Vec<(usize, &'static Cpu)> {
        let is_in_force = |fault: usize| {
            let (rule, tally) = (self.faults.rule(fault), &self.faults.live.tallies[fault]);
            let next = tally.matched.load(std::sync::atomic::Ordering::Relaxed).wrapping_add(1);
            rule.conditional == 0
                || rule.chance == u64::MAX
                    && rule.when.includes(next)
                    && kernel::now() - self.faults.plan.head.started >= rule.after
        };
        self.cpu_faults(asked, scope).into_iter().filter(|(fault, _)| is_in_force(*fault)).collect()
    }

    /// Tools read /proc/uptime beside each sample, so it counts only as a fault's first firing.
    fn shown_in_uptime(&mut self, asked: Asked) -> Vec<&'static Cpu> {
        let in_force = self.in_force(asked, CpuScope::System);
        for (fault, cpu) in &in_force {
            let changes_idle = matches!(
                cpu.mode,
                CpuMode::Frozen
                    | CpuMode::Zero
                    | CpuMode::Backwards
                    | CpuMode::Load(_)
                    | CpuMode::Pin(_)
            );
            if changes_idle
                && cpu.field.is_none()
                && !self.faults.witnessed[*fault]
                && *self.faults.all[*fault].fires.end() == u64::MAX
            {
                self.faults.met(*fault);
            }
        }
        in_force.into_iter().map(|(_, cpu)| cpu).collect()
    }

    /// The errno of `stat` or `access` on a file that is unavailable.
    pub(super) fn look_for_accounting(&self, asked: Asked, path: &[u8]) -> Option<i32> {
        let file = File::at(path).filter(|file| matches!(file, File::Stat | File::Loadavg))?;
        self.in_force(asked, file.scope()).into_iter().find_map(|(_, cpu)| match cpu.mode {
            CpuMode::Unavailable { errno: None | Some(libc::ENOENT) } => Some(libc::ENOENT),
            CpuMode::Unavailable { errno }
                if asked.call.op == Op::Access && asked.has_flag(libc::R_OK) =>
            {
                errno
            }
            _ => None,
        })
    }

    pub(super) fn accounting_text(&mut self, asked: Asked, path: &[u8]) -> Reading {
        let file = File::at(path)?;
        let is_in_scope = |fault: &Fault| fault.effect.has_cpu_scope(file.scope());
        let is_outsider = |id| process::Status::of(id).is_none_or(|status| !status.is_descendant());
        if !self.faults.all.iter().any(is_in_scope)
            || matches!(file, File::Task(who) if is_outsider(id_of(who)))
        {
            return None;
        }
        let faults = match file {
            File::Uptime => Ok(self.shown_in_uptime(asked)),
            File::Cpuinfo | File::Online => {
                self.sample(asked, CpuScope::System, 0, |cpu| cpu.mode == CpuMode::Offline)
            }
            _ => self.sample(asked, file.scope(), libc::ENOENT, |_| true),
        };
        let mut faults = match faults {
            Ok(faults) => faults,
            Err(errno) => return Some(Err(errno)),
        };
        faults.retain(|cpu| !matches!(cpu.mode, CpuMode::Unavailable { .. }));
        let (real, now, accounting) =
            (read_real(path)?, kernel::clock(ClockId::Boottime), &mut self.accounting);
        Some(Ok(match file {
            File::Stat => accounting.proc_stat(&real, &faults, now),
            File::Uptime => accounting.proc_uptime(&real, &read_real(b"/proc/stat")?, &faults, now),
            File::Cpuinfo => cpu::proc_cpuinfo(&real, &faults),
            File::Online => cpu::cpus_online(&real, &faults),
            File::Loadavg => accounting.proc_loadavg(&real, &faults, cpu_count()),
            File::Task(who) => accounting.proc_pid_stat(who, &real, &faults, now),
        }))
    }

    /// Edits what a call has just read.
    pub(super) fn account(&mut self, asked: Asked, layout: Layout, answer: &mut Answer) -> Change {
        let edited = match subject_of(asked) {
            Some(who) => self.account_times(asked, who, layout, answer),
            None if asked.call.op == Op::Sysinfo => self.account_load(asked, layout, answer),
            None => Ok(Change::None),
        };
        edited.unwrap_or_else(Change::Fail)
    }

    fn account_load(
        &mut self,
        asked: Asked,
        layout: Layout,
        answer: &mut Answer,
    ) -> Result<Change, i32> {
        let faults = self.sample(asked, CpuScope::Loadavg, libc::ENOSYS, |_| true)?;
        // SAFETY: these structures are plain numbers.
        unsafe {
            if layout == Layout::Sysinfo {
                let loads = &mut view_as::<libc::sysinfo>(answer).loads;
                let shown = self.accounting.load_average(
                    loads.map(|load| load as f64 / LOAD_UNIT),
                    &faults,
                    cpu_count(),
                );
                *loads = shown.map(|load| (load * LOAD_UNIT) as _);
            } else {
                // The caller may have asked for fewer than three, and all three may be frozen now.
                let real = rustix::system::sysinfo().loads.map(|load| load as f64 / LOAD_UNIT);
                *view_as(answer) = self.accounting.load_average(real, &faults, cpu_count());
            }
        }
        Ok(Change::None)
    }

    fn account_times(
        &mut self,
        asked: Asked,
        who: Subject,
        layout: Layout,
        answer: &mut Answer,
    ) -> Result<Change, i32> {
        let faults = self.sample(asked, scope_of(who), libc::EINVAL, |_| true)?;
        let (started, now) =
            (process::start_time(id_of(who)).unwrap_or_default(), kernel::clock(ClockId::Boottime));
        let mut shown = |user, system| {
            self.accounting.times(who, Times { user, system }, &faults, started, now)
        };
        let mut total = |real| {
            Some(shown(real, Duration::ZERO))
                .map(|times| times.user.saturating_add(times.system))
                .unwrap_or_default()
        };
        let tick = Duration::from_secs(1) / rustix::param::clock_ticks_per_second() as u32;
        let time = |seconds: i64, nanoseconds: i64| {
            Duration::from_secs(seconds.max(0) as u64)
                .saturating_add(Duration::from_nanos(nanoseconds.max(0) as u64))
        };
        // SAFETY: these structures are plain numbers.
        unsafe {
            match (layout, asked.call.op) {
                (Layout::Timespec, _) => {
                    let clock: &mut libc::timespec = view_as(answer);
                    let total = total(time(clock.tv_sec, clock.tv_nsec));
                    (clock.tv_sec, clock.tv_nsec) =
                        (total.as_secs() as _, total.subsec_nanos().into());
                }
                (Layout::None, Op::Clock) => {
                    let real = Duration::from_micros(asked.result.unwrap_or(0).max(0) as u64);
                    return Ok(Change::Return(total(real).as_micros() as i64));
                }
                (Layout::Rusage, _) => {
                    let usage: &mut libc::rusage = view_as(answer);
                    let [user, system] = [usage.ru_utime, usage.ru_stime]
                        .map(|real| time(real.tv_sec, real.tv_usec.saturating_mul(1000)));
                    let times = shown(user, system);
                    [usage.ru_utime, usage.ru_stime] =
                        [times.user, times.system].map(|time| libc::timeval {
                            tv_sec: time.as_secs() as _,
                            tv_usec: time.subsec_micros().into(),
                        });
                }
                (Layout::Tms, _) => {
                    let ticks: &mut libc::tms = view_as(answer);
                    let [user, system] = [ticks.tms_utime, ticks.tms_stime]
                        .map(|real| tick.saturating_mul(real.try_into().unwrap_or(0)));
                    let times = shown(user, system);
                    [ticks.tms_utime, ticks.tms_stime] = [times.user, times.system]
                        .map(|time| (time.as_nanos() / tick.as_nanos()) as _);
                }
                _ => {}
            }
        }
        Ok(Change::None)
    }
}
