//! `mount`: /dev/shm is mounted otherwise. A private space makes that real, and elsewhere it is
//! simulated. No mount can make /dev/shm absent, so that state is always simulated.

use libc::*;
use shmfault_engine::call::{Call, Object};
use shmfault_engine::op::{Family, Op, Ops, PROT_SHIFT};
use shmfault_engine::plan::{Ask, Features, Objects};

use crate::faults::machine::{Answer, KernelFile, Machine};
use crate::faults::{Effect, Fault, Handler, Kind, Selector, Subscriptions};
use crate::os::shm_folder;
use crate::reading::{Optional, Word};
use crate::space::private::Setup;
use crate::space::{Attempt, Change};
use crate::vocabulary::choose;

pub const KIND: Kind = Kind {
    name: "mount",
    summary: "/dev/shm is read-only, noexec or absent",
    keys: Keys::LIST,
    calls: Ops::USUAL.intersection(Ops::family(Family::File)).union(Ops::of(&[Op::Mprotect])),
    is_harmless: true,
    read: |draft| {
        let states =
            [("readonly", Mount::Readonly), ("noexec", Mount::Noexec), ("absent", Mount::Absent)];
        let state = draft.keys::<Keys>()?.state.read(|word| choose("state", word, states))?;
        draft.with(draft.need("state", state)?)
    },
    ..Kind::STANDING
};

keys! {
    /// "readonly", "noexec" or "absent".
    state: Word,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mount {
    Readonly,
    Noexec,
    Absent,
}

impl Mount {
    fn is_simulated(self, is_enforced: bool) -> bool {
        !is_enforced || self == Mount::Absent
    }

    /// The error with which the kernel would refuse a call on the file `name`.
    fn refusal(self, call: &Call, name: &[u8]) -> Option<i32> {
        let wants_exec = call.args.flags >> PROT_SHIFT & PROT_EXEC as u64 != 0;
        let is_file = || shm_folder::status(name).is_some_and(|status| status.is_file());
        let exists = || !call.object.has_owner() || shm_folder::status(name).is_some();
        match (self, call.op) {
            (Mount::Noexec, Op::Mmap) if wants_exec => Some(EPERM),
            (Mount::Noexec, Op::Mprotect) if wants_exec => Some(EACCES),
            (Mount::Noexec, Op::Access) if call.has_any_flag(X_OK) && is_file() => Some(EACCES),
            _ if call.is_by_handle() => None,
            (Mount::Absent, _) => Some(ENOENT),
            (Mount::Readonly, _) if would_write(call, exists()) => Some(EROFS),
            _ => None,
        }
    }

    /// The calls that it can refuse.
    fn refusable(self) -> Ops {
        match self {
            Mount::Noexec => Ops::of(&[Op::Mmap, Op::Mprotect, Op::Access]),
            Mount::Readonly | Mount::Absent => KIND.calls,
        }
    }
}

impl Effect for Mount {
    fn subscribe(&self, _: &Fault, to: &mut Subscriptions) {
        let calls = Selector::of(self.refusable());
        if !self.is_simulated(to.is_enforced) {
            return to.ask_on(Objects::NAME, calls, Ask::AFTER);
        }
        to.features |= Features::SIMULATED_MOUNT;
        to.ask_on(Objects::NAME, calls, Ask::BEFORE);
        to.show_mount();
    }

    fn set_up(&self, setup: &mut Setup) {
        setup.is_noexec |= *self == Mount::Noexec;
        setup.is_read_only |= *self != Mount::Noexec;
    }

    fn handlers(&self, _: &mut Machine) -> Vec<Box<dyn Handler>> {
        vec![Box::new(Mounting)]
    }
}

struct Mounting;

fn simulated(machine: &Machine) -> impl Iterator<Item = (usize, &'static Mount)> + use<> {
    let is_enforced = machine.is_enforced;
    machine.faults.enabled::<Mount>().filter(move |(_, state)| state.is_simulated(is_enforced))
}

impl Handler for Mounting {
    fn before(&mut self, machine: &mut Machine, attempt: &Attempt) -> Change {
        let Object::Name(name) = attempt.call.object else { return Change::None };
        for (fault, state) in simulated(machine) {
            if let Some(errno) = state.refusal(&attempt.call, name)
                && machine.may_misreport(attempt.call.object)
            {
                machine.faults.met(fault);
                return Change::Fail(errno);
            }
        }
        Change::None
    }

    fn kernel_file(&mut self, machine: &mut Machine, _: &Attempt, file: &mut KernelFile) {
        for (_, state) in simulated(machine) {
            file.edit_shm_mount(|mount| match state {
                Mount::Absent => mount.is_absent = true,
                Mount::Noexec => mount.set_flag("noexec"),
                Mount::Readonly => mount.set_read_only(),
            });
        }
    }

    fn failed(&mut self, machine: &mut Machine, attempt: &Attempt, errno: i32) {
        let Object::Name(name) = attempt.call.object else { return };
        let mut faults = machine.faults.enabled::<Mount>();
        if let Some((fault, _)) =
            faults.find(|(_, it)| it.refusal(&attempt.call, name) == Some(errno))
        {
            machine.faults.met(fault);
        }
    }

    fn show(&mut self, machine: &mut Machine, attempt: &Attempt, answer: &mut Answer) {
        for (_, state) in simulated(machine) {
            match (state, attempt.call.object) {
                (Mount::Readonly, Object::Name(_)) => answer.add_mount_flags(ST_RDONLY),
                (Mount::Noexec, Object::Name(_)) => answer.add_mount_flags(ST_NOEXEC),
                _ => {}
            }
        }
    }
}

/// Whether a read-only file system refuses the call, and not some other error first.
fn would_write(call: &Call, exists: bool) -> bool {
    let writes = call.has_any_flag(O_WRONLY | O_RDWR | O_TRUNC);
    match call.op {
        Op::Open if exists => writes && !(call.has_any_flag(O_CREAT) && call.has_any_flag(O_EXCL)),
        Op::Open => call.has_any_flag(O_CREAT),
        Op::Unlink | Op::Rename => true,
        Op::Mkdir => !exists,
        Op::Ftruncate | Op::Setxattr => exists,
        Op::Access => exists && call.has_any_flag(W_OK),
        _ => false,
    }
}
