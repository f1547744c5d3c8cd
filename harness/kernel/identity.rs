//! Acting with another thread's rights.

use libc::{SYS_setgroups, SYS_setresgid, SYS_setresuid};
use shmfault_shim::sys;

use super::process::Status;

/// A thread's effective ids.
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    groups: Vec<u32>,
}

impl Identity {
    pub fn of(status: &Status) -> Option<Identity> {
        let (uid, gid) = status.owner()?;
        let groups = status.numbers("Groups", 10).map(|group| group as u32).collect();
        Some(Identity { uid, gid, groups })
    }

    /// Runs `work` with these ids, if they can be had. Raw calls change only this thread's.
    pub fn assume<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        if (self.uid, self.gid) == (uid, gid) {
            return Some(work());
        }
        let groups: Vec<u32> =
            rustix::process::getgroups().ok()?.iter().map(|group| group.as_raw()).collect();
        const SAME: usize = u32::MAX as usize;
        // SAFETY: they take plain numbers, and a list with its length.
        let (set_user, set_groups) = unsafe {
            (
                |uid: u32| sys::call(SYS_setresuid, [SAME, uid as usize, SAME]),
                |gid: u32, groups: &[u32]| {
                    sys::call(SYS_setgroups, [groups.len(), groups.as_ptr() as usize])
                        .and_then(|_| sys::call(SYS_setresgid, [SAME, gid as usize, SAME]))
                },
            )
        };
        let result = set_groups(self.gid, &self.groups)
            .and_then(|_| set_user(self.uid))
            .ok()
            .map(|_| work());
        let _ = set_user(uid).and_then(|_| set_groups(gid, &groups));
        result
    }
}
