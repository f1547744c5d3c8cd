//! The files and calls that show CPU accounting.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use libc::{CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID, RUSAGE_SELF, RUSAGE_THREAD};
use rustix::time::ClockId;
use shmfault_engine::op::Op;

use super::model::{self, Accounting, Subject, Times};
use super::{Cpu, CpuMode, CpuScope};
use crate::faults::Handler;
use crate::faults::machine::{Answer, KernelFile, Machine, Tallies};
use crate::os::{self, process};
use crate::space::{Attempt, Change};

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
fn subject_of(attempt: &Attempt) -> Option<Subject> {
    let (process, thread) = (Subject::Process(attempt.pid), Subject::Thread(attempt.tid));
    match (attempt.call.op, attempt.call.args.cmd) {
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

/// The enabled faults on `scope` that concern the caller.
fn on_scope(faults: &Tallies, attempt: &Attempt, scope: CpuScope) -> Vec<(usize, &'static Cpu)> {
    let concerns = |(fault, cpu): &(usize, &Cpu)| {
        cpu.scopes.contains(&scope)
            && faults.plan.selects_caller(faults.rule(*fault), &attempt.caller)
    };
    faults.enabled().filter(concerns).collect()
}

/// The faults that fire on one sample, or the errno that one of them gives instead.
fn sample(
    faults: &mut Tallies,
    candidates: Vec<(usize, &'static Cpu)>,
    usual_errno: i32,
) -> Result<Vec<&'static Cpu>, i32> {
    let mut firing = Vec::new();
    for (_, cpu) in candidates.into_iter().filter(|(fault, _)| faults.fire(*fault)) {
        match cpu.mode {
            CpuMode::Unavailable { errno } => return Err(errno.unwrap_or(usual_errno)),
            _ => firing.push(cpu),
        }
    }
    Ok(firing)
}

/// Whether a fault would fire on the next sample, for a view that only has to agree with the samples.
fn is_in_force(faults: &Tallies, fault: usize) -> bool {
    let rule = faults.rule(fault);
    let next = faults.live.tallies[fault].matched.load(Relaxed).wrapping_add(1);
    rule.conditional == 0
        || rule.chance == u64::MAX
            && rule.when.includes(next)
            && os::now() - faults.plan.head.started >= rule.after
}

/// Tools read /proc/uptime beside each sample, so it counts only as a fault's first firing.
fn shown_in_uptime(faults: &mut Tallies, mut all: Vec<(usize, &'static Cpu)>) -> Vec<&'static Cpu> {
    use CpuMode::*;
    all.retain(|(fault, cpu)| {
        is_in_force(faults, *fault) && !matches!(cpu.mode, Unavailable { .. })
    });
    for (fault, cpu) in &all {
        let changes_idle = matches!(cpu.mode, Frozen | Zero | Backwards | Load(_) | Pin(_));
        let may_fire_freely = *faults.all[*fault].fires.end() == u64::MAX;
        if changes_idle && cpu.field.is_none() && !faults.witnessed[*fault] && may_fire_freely {
            faults.met(*fault);
        }
    }
    all.into_iter().map(|(_, cpu)| cpu).collect()
}

/// The errno of `stat` or `access` on a file that is unavailable.
fn refusal_to_look(faults: &Tallies, attempt: &Attempt, file: File) -> Option<i32> {
    if !matches!(file, File::Stat | File::Loadavg) {
        return None;
    }
    let asks_to_read = attempt.call.op == Op::Access && attempt.call.has_any_flag(libc::R_OK);
    on_scope(faults, attempt, file.scope()).into_iter().find_map(|(fault, cpu)| match cpu.mode {
        _ if !is_in_force(faults, fault) => None,
        CpuMode::Unavailable { errno: None | Some(libc::ENOENT) } => Some(libc::ENOENT),
        CpuMode::Unavailable { errno } if asks_to_read => errno,
        _ => None,
    })
}

#[derive(Default)]
pub struct Views {
    accounting: Accounting,
}

impl Handler for Views {
    fn kernel_file(&mut self, machine: &mut Machine, attempt: &Attempt, text: &mut KernelFile) {
        let faults = &mut machine.faults;
        let Some(file) = File::at(&text.path) else { return };
        if attempt.call.op != Op::Open {
            refusal_to_look(faults, attempt, file).inspect(|errno| text.settle(Err(*errno)));
            return;
        }
        let is_outsider = |id| process::Status::of(id).is_none_or(|status| !status.is_descendant());
        if !faults.all_of::<Cpu>().any(|(_, cpu)| cpu.scopes.contains(&file.scope()))
            || matches!(file, File::Task(who) if is_outsider(id_of(who)))
        {
            return;
        }
        let mut candidates = on_scope(faults, attempt, file.scope());
        if matches!(file, File::Cpuinfo | File::Online) {
            candidates.retain(|(_, cpu)| cpu.mode == CpuMode::Offline);
        }
        let firing = match file {
            File::Uptime => Ok(shown_in_uptime(faults, candidates)),
            _ => sample(faults, candidates, libc::ENOENT),
        };
        let firing = match firing {
            Ok(firing) => firing,
            Err(errno) => return text.settle(Err(errno)),
        };
        let now = os::clock(ClockId::Boottime);
        let accounting = &mut self.accounting;
        text.edit(|real| match file {
            File::Stat => accounting.proc_stat(real, &firing, now),
            File::Uptime => {
                let stat = std::fs::read("/proc/stat").unwrap_or_default();
                accounting.proc_uptime(real, &stat, &firing, now)
            }
            File::Cpuinfo => model::proc_cpuinfo(real, &firing),
            File::Online => model::cpus_online(real, &firing),
            File::Loadavg => accounting.proc_loadavg(real, &firing, cpu_count()),
            File::Task(who) => accounting.proc_pid_stat(who, real, &firing, now),
        });
    }

    fn after(&mut self, machine: &mut Machine, attempt: &Attempt, answer: &mut Answer) -> Change {
        let faults = &mut machine.faults;
        let edited = match subject_of(attempt) {
            Some(who) => sample(faults, on_scope(faults, attempt, scope_of(who)), libc::EINVAL)
                .map(|firing| self.show_times(attempt, who, &firing, answer)),
            None if attempt.call.op == Op::Sysinfo => {
                sample(faults, on_scope(faults, attempt, CpuScope::Loadavg), libc::ENOSYS)
                    .map(|firing| self.show_load(&firing, answer))
            }
            None => Ok(Change::None),
        };
        edited.unwrap_or_else(Change::Fail)
    }
}

impl Views {
    fn show_load(&mut self, firing: &[&Cpu], answer: &mut Answer) -> Change {
        // The caller may have asked for fewer than three, and all three may be frozen now.
        let real = rustix::system::sysinfo().loads.map(|load| load as f64 / LOAD_UNIT);
        let shown = self.accounting.load_average(real, firing, cpu_count());
        match answer {
            Answer::Sysinfo(info) => info.loads = shown.map(|load| (load * LOAD_UNIT) as _),
            Answer::Loadavg(loads) => **loads = shown,
            _ => {}
        }
        Change::None
    }

    fn show_times(
        &mut self,
        attempt: &Attempt,
        who: Subject,
        firing: &[&Cpu],
        answer: &mut Answer,
    ) -> Change {
        let started = process::start_time(id_of(who)).unwrap_or_default();
        let now = os::clock(ClockId::Boottime);
        let mut shown = |[user, system]: [Duration; 2]| {
            let times = self.accounting.times(who, Times { user, system }, firing, started, now);
            [times.user, times.system]
        };
        let total = |[user, system]: [Duration; 2]| user.saturating_add(system);
        let time = |seconds: i64, nanoseconds: i64| {
            Duration::from_secs(seconds.max(0) as u64)
                .saturating_add(Duration::from_nanos(nanoseconds.max(0) as u64))
        };
        match answer {
            Answer::Timespec(clock) => {
                let total = total(shown([time(clock.tv_sec, clock.tv_nsec), Duration::ZERO]));
                clock.tv_sec = total.as_secs() as _;
                clock.tv_nsec = total.subsec_nanos().into();
            }
            // `clock` returns its answer.
            Answer::None if attempt.call.op == Op::Clock => {
                let real = Duration::from_micros(attempt.result.unwrap_or(0).max(0) as u64);
                return Change::Return(total(shown([real, Duration::ZERO])).as_micros() as i64);
            }
            Answer::Rusage(usage) => {
                let real = [usage.ru_utime, usage.ru_stime]
                    .map(|real| time(real.tv_sec, real.tv_usec.saturating_mul(1000)));
                [usage.ru_utime, usage.ru_stime] = shown(real).map(|time| libc::timeval {
                    tv_sec: time.as_secs() as _,
                    tv_usec: time.subsec_micros().into(),
                });
            }
            Answer::Tms(ticks) => {
                let tick = Duration::from_secs(1) / rustix::param::clock_ticks_per_second() as u32;
                let real = [ticks.tms_utime, ticks.tms_stime]
                    .map(|real| tick.saturating_mul(real.try_into().unwrap_or(0)));
                [ticks.tms_utime, ticks.tms_stime] =
                    shown(real).map(|time| (time.as_nanos() / tick.as_nanos()) as _);
            }
            _ => {}
        }
        Change::None
    }
}
