//! Private semaphore sets, without namespaces. Such a set has no key and does not say who made it, so
//! one whose maker is killed in the call could not be told from a stranger's. Therefore the supervisor
//! makes it, with a mode that marks it until the ledger has it.

use std::fs;

use libc::IPC_PRIVATE;
use shmfault_engine::call::Object;
use shmfault_engine::op::Op;

use super::{Asked, Change, Machine};
use crate::kernel::identity::Identity;
use crate::kernel::{process, system_v};

/// The right to execute means nothing for a set, so no program asks for only that.
pub(super) const UNCLAIMED_MODE: u16 = 0o101;

impl Machine {
    /// `None` if the call is another, or the target has to make it itself.
    pub(super) fn make_private_set(&mut self, asked: Asked) -> Option<Change> {
        let (args, object) = (asked.call.args, asked.call.object);
        (asked.call.op == Op::Semget && object.is_private() && !self.ledger.is_isolated())
            .then_some(())?;
        // In a pid namespace of the target's own, its id would name some other thread here.
        let status = process::Status::of(asked.tid).filter(process::Status::is_descendant)?;
        let space = |id: &str| fs::read_link(format!("/proc/{id}/ns/ipc")).ok();
        space(&asked.tid.to_string())
            .is_none_or(|theirs| Some(theirs) == space("self"))
            .then_some(())?;

        let make = || system_v::get_semaphores(IPC_PRIVATE, args.size, UNCLAIMED_MODE.into());
        let made = Identity::of(&status)?.assume(make)?;
        let made = made.map_err(|error| error.raw_os_error().unwrap_or(libc::EINVAL));
        let set = Object::Semaphores { key: IPC_PRIVATE, id: made.unwrap_or(-1) };
        self.ledger.settle(Asked { result: made.map(i64::from), ..asked.about(set) });
        if let Ok(id) = made
            && let Some(mut status) = system_v::semaphores(id)
        {
            status.sem_perm.mode = (args.flags & 0o777) as _;
            // It fails only if someone has removed the set, which the target will find.
            let _ = system_v::set_semaphores(id, status);
        }
        Some(made.map_or_else(Change::Fail, |id| Change::Return(id.into())))
    }
}
