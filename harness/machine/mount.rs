//! The states of `mount`, where no namespace makes them real. No mount can make /dev/shm absent,
//! so that one is always simulated.

use libc::*;
use shmfault_engine::call::{Object, SHM_FOLDER};
use shmfault_engine::op::{Op, PROT_SHIFT};

use super::{Asked, Machine};
use crate::kernel::shm_folder;
use crate::scenario::{Effect, MountState};

impl Machine {
    fn simulates(&self, state: MountState) -> bool {
        (!self.enforced || state == MountState::Absent)
            && self.faults.of_kind("mount").any(|(_, effect)| *effect == Effect::Mount(state))
    }

    pub(super) fn refusal_by_mount(&mut self, asked: Asked) -> Option<i32> {
        let (Object::Name(name), Some(_)) =
            (asked.call.object, self.faults.of_kind("mount").next())
        else {
            return None;
        };
        let status = shm_folder::status(name);
        let exists = status.is_some() || !asked.call.object.has_owner();
        let wants_exec = asked.call.args.flags >> PROT_SHIFT & PROT_EXEC as u64 != 0;
        let errno = match asked.call.op {
            _ if self.simulates(MountState::Absent) && !asked.is_by_handle() => ENOENT,
            Op::Mmap if self.simulates(MountState::Noexec) && wants_exec => EPERM,
            Op::Mprotect if self.simulates(MountState::Noexec) && wants_exec => EACCES,
            Op::Access
                if self.simulates(MountState::Noexec)
                    && asked.has_flag(X_OK)
                    && status.is_some_and(|status| status.is_file()) =>
            {
                EACCES
            }
            _ if self.simulates(MountState::Readonly)
                && !asked.is_by_handle()
                && would_write(asked, exists) =>
            {
                EROFS
            }
            _ => return None,
        };
        self.may_misreport(asked.call.object).then_some(errno)
    }

    /// The flags that `statfs` is to show besides the real ones.
    pub(super) fn mount_flags(&self) -> c_ulong {
        let flag = |state, flag| if self.simulates(state) { flag } else { 0 };
        flag(MountState::Readonly, ST_RDONLY) | flag(MountState::Noexec, ST_NOEXEC)
    }

    /// /proc/mounts or /proc/PID/mountinfo, if /dev/shm's line has to change.
    pub(super) fn mounts_text(&self, read: impl FnOnce() -> Option<Vec<u8>>) -> Option<Vec<u8>> {
        if self.mount_flags() == 0 && !self.simulates(MountState::Absent) && self.budget.is_none() {
            return None;
        }
        let marker = format!(" {SHM_FOLDER} ");
        let mut text = Vec::new();
        for line in read()?.split_inclusive(|byte| *byte == b'\n') {
            match str::from_utf8(line).ok().filter(|line| line.contains(&marker)) {
                Some(_) if self.simulates(MountState::Absent) => {}
                Some(line) => {
                    text.extend((self.with_simulated_options(line.trim_end()) + "\n").bytes())
                }
                None => text.extend(line),
            }
        }
        Some(text)
    }

    /// The mount's own options come first in a line, and the file system's last. They may be one list.
    fn with_simulated_options(&self, line: &str) -> String {
        let mut fields: Vec<String> = line.split(' ').map(String::from).collect();
        let is_options = |field: &String| matches!(field.split(',').next(), Some("rw" | "ro"));
        let (Some(first), Some(last)) =
            (fields.iter().position(is_options), fields.iter().rposition(is_options))
        else {
            return line.into();
        };
        if self.simulates(MountState::Readonly) {
            for list in [first, last] {
                fields[list].replace_range(..2, "ro");
            }
        }
        if self.simulates(MountState::Noexec) && !fields[first].contains("noexec") {
            fields[first].insert_str(2, ",noexec");
        }
        if let Some(budget) = &self.budget {
            let others: Vec<_> =
                fields[last].split(',').filter(|option| !option.starts_with("size=")).collect();
            fields[last] = format!("{},size={}k", others.join(","), budget.size() >> 10);
        }
        fields.join(" ")
    }
}

/// Whether a read-only file system refuses the call, and not some other error first.
fn would_write(asked: Asked, exists: bool) -> bool {
    let writes = asked.has_flag(O_WRONLY | O_RDWR | O_TRUNC);
    match asked.call.op {
        Op::Open if exists => writes && !(asked.has_flag(O_CREAT) && asked.has_flag(O_EXCL)),
        Op::Open => asked.has_flag(O_CREAT),
        Op::Unlink | Op::Rename => true,
        Op::Mkdir => !exists,
        Op::Ftruncate | Op::Setxattr => exists,
        Op::Access => exists && asked.has_flag(W_OK),
        _ => false,
    }
}
