//! The System V limits. Where they are simulated, only the run's own objects count, as they would in
//! a private space.

use libc::{EINVAL, ENOSPC};
use shmfault_engine::call::Class;
use shmfault_engine::op::{Op, Ops};
use shmfault_engine::plan::{Ask, Objects};

use super::{Limits, Which, count_use, tightest};
use crate::faults::machine::{Answer, KernelFile, Machine};
use crate::faults::{Handler, Selector, Subscriptions};
use crate::os::{page_size, system_v};
use crate::space::private::{Setup, Sysctl};
use crate::space::{Attempt, Change, object};

pub const CALLS: Ops = Ops::of(&[Op::Shmget, Op::Semget]);

const SHMMAX: Which = |limits| limits.shmmax;
const SHMALL: Which = |limits| limits.shmall;
const SHMMNI: Which = |limits| limits.shmmni;
const SEMMNI: Which = |limits| limits.semmni;

/// Each limit, the call that it governs, its file below /proc/sys, and which number there it is.
const ALL: [(Which, Op, &str, usize); 4] = [
    (SHMMAX, Op::Shmget, "kernel/shmmax", 0),
    (SHMALL, Op::Shmget, "kernel/shmall", 0),
    (SHMMNI, Op::Shmget, "kernel/shmmni", 0),
    (SEMMNI, Op::Semget, "kernel/sem", 3),
];

pub fn calls(limits: &Limits) -> Ops {
    let given = ALL.iter().filter(|(which, ..)| which(limits).is_some());
    given.fold(Ops::NONE, |calls, (_, op, ..)| calls.union(Ops::of(&[*op])))
}

pub fn subscribe(limits: &Limits, to: &mut Subscriptions) {
    if calls(limits) != Ops::NONE {
        to.ask(calls(limits), Ask::BOTH);
        to.ask_on(Objects::NONE, Selector::of(Ops::of(&[Op::Shmctl, Op::Semctl])), Ask::AFTER);
        to.ask_about_text("/proc/sys/kernel/s[he]m*", &[Op::Open]);
    }
}

pub fn set_up(limits: &Limits, setup: &mut Setup) {
    for (which, _, name, field) in ALL {
        setup.sysctls.extend(which(limits).map(|value| Sysctl { name, field, value }));
    }
    // Of several, the last holds.
    setup.sysctls.sort_by_key(|sysctl| std::cmp::Reverse(sysctl.value));
}

/// The fault whose limit forbids a new object of `size`, and the error. The order is the kernel's.
fn refusal(machine: &Machine, class: Class, size: u64) -> Option<(usize, i32)> {
    let exceeds = |which, amount: &dyn Fn() -> u64| {
        tightest(machine, which).filter(|(_, most)| amount() > *most).map(|(fault, _)| fault)
    };
    let sizes = || {
        let objects = machine.space.objects().into_iter();
        let alike = objects.filter(|it| it.borrowed().system_v().is_some_and(|it| it.0 == class));
        alike.filter_map(|it| object::size(&it)).chain([size])
    };
    let count = || sizes().count() as u64;
    let pages = || sizes().map(|size| size.div_ceil(page_size())).fold(0, u64::saturating_add);
    let most_in_a_set = || system_v::semaphore_table().map_or(0, |(_, real)| real.semmsl as u64);
    match class {
        // The kernel refuses an impossible size before it looks for room.
        _ if size == 0 => None,
        Class::Segment => match exceeds(SHMMAX, &|| size) {
            Some(fault) => Some((fault, EINVAL)),
            None if size > system_v::segment_table().1.shmmax => None,
            None => exceeds(SHMALL, &pages).or_else(|| exceeds(SHMMNI, &count)).zip(Some(ENOSPC)),
        },
        Class::Semaphores if size <= most_in_a_set() => exceeds(SEMMNI, &count).zip(Some(ENOSPC)),
        Class::Semaphores | Class::Queue => None,
    }
}

/// Like [`refusal`], for a call.
fn refusal_of(machine: &Machine, attempt: &Attempt) -> Option<(usize, i32)> {
    let call = attempt.call;
    let creates =
        CALLS.contains(call.op) && call.may_create() && object::find(call.object).is_none();
    if creates { refusal(machine, Class::of(call.op), call.args.size) } else { None }
}

fn count_uses(machine: &Machine, governed: Op) {
    let limits = ALL.iter().filter(|(_, op, ..)| *op == governed);
    limits.for_each(|(which, ..)| count_use(machine, *which));
}

pub struct SystemV;

impl Handler for SystemV {
    fn before(&mut self, machine: &mut Machine, attempt: &Attempt) -> Change {
        count_uses(machine, attempt.call.op);
        if machine.is_enforced {
            return Change::None;
        }
        let Some((fault, errno)) = refusal_of(machine, attempt) else { return Change::None };
        machine.faults.met(fault);
        Change::Fail(errno)
    }

    fn kernel_file(&mut self, machine: &mut Machine, _: &Attempt, file: &mut KernelFile) {
        for (which, _, name, field) in ALL {
            if let Some((_, value)) = tightest(machine, which)
                && file.path.strip_prefix(b"/proc/sys/") == Some(name.as_bytes())
            {
                count_use(machine, which);
                let sysctl = Sysctl { name, field, value };
                file.edit(|real| sysctl.apply_to(&String::from_utf8_lossy(real)).into_bytes());
            }
        }
    }

    fn failed(&mut self, machine: &mut Machine, attempt: &Attempt, errno: i32) {
        if let Some((fault, _)) = refusal_of(machine, attempt).filter(|(_, due)| *due == errno) {
            machine.faults.met(fault);
        }
    }

    fn show(&mut self, machine: &mut Machine, _: &Attempt, answer: &mut Answer) {
        let or_real = |which, real| tightest(machine, which).map_or(real, |(_, value)| value);
        match answer {
            Answer::SegmentLimits(shown) => {
                count_uses(machine, Op::Shmget);
                shown.shmmax = or_real(SHMMAX, shown.shmmax);
                shown.shmall = or_real(SHMALL, shown.shmall);
                shown.shmmni = or_real(SHMMNI, shown.shmmni);
                shown.shmseg = shown.shmmni;
            }
            Answer::SemaphoreLimits(shown) => {
                count_uses(machine, Op::Semget);
                shown.semmni = or_real(SEMMNI, shown.semmni as u64) as i32;
            }
            _ => {}
        }
    }
}
