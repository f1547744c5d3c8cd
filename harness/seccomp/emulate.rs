//! Makes a trapped call in the target's place, with the target's rights.

use std::ffi::CString;
use std::fs::{self, File, OpenOptions};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use libc::*;
use shmfault_engine::call::{Call, CallResult, Layout, Object, SHM_FOLDER};
use shmfault_engine::intercept::Backend;
use shmfault_engine::op::{Op, PROT_SHIFT};
use shmfault_shim::request::Subject;
use shmfault_shim::sys;

use super::trapped::Trapped;
use crate::machine::ledger::Owned;
use crate::scenario::Effect;

impl Trapped<'_> {
    /// Whether the call has no pointer but those that are replaced here, cannot block, and means the
    /// same in another process.
    fn can_be_emulated(&self, call: &Call) -> bool {
        let has_answer = self.request.answer.layout != Layout::None;
        let is_ours = self.is_redirected || matches!(call.object, Object::Name(_));
        let is_special = || {
            let status =
                self.path.as_deref().and_then(|path| sys::status(&CString::new(path).ok()?).ok());
            status.is_some_and(|status| !matches!(status.st_mode & S_IFMT, S_IFREG | S_IFDIR))
        };
        self.target.shares_our_view
            && match call.op {
                Op::Shmget | Op::Semget | Op::Sysinfo => true,
                Op::Shmctl | Op::Semctl => has_answer || call.args.cmd == IPC_RMID,
                // The kernel hands over no descriptor that is only a path.
                Op::Open => is_ours && call.args.flags & O_PATH as u64 == 0 && !is_special(),
                Op::Fstat | Op::Statfs => is_ours || self.is_answer_awaited(call),
                Op::Unlink | Op::Access | Op::Ftruncate | Op::Fallocate => is_ours,
                Op::Rename => {
                    is_ours
                        && self.source.as_ref().is_some_and(|source| !source.starts_with(b"/proc/"))
                }
                Op::Mkdir => is_ours && !self.request.has_link_text,
                _ => false,
            }
    }

    /// Whether a fault may edit what the call says of a file outside /dev/shm.
    fn is_answer_awaited(&self, call: &Call) -> bool {
        let (plan, faults) = (self.listener.shared.plan, &self.listener.shared.job.scenario.faults);
        plan.rules_on(call.op).any(|(index, rule)| {
            faults.get(index).is_some_and(|fault| matches!(fault.effect, Effect::Stat(_)))
                && plan.selects(rule, call, &self.caller())
        })
    }

    /// `None` if the target has to make the call itself.
    pub fn emulate(&mut self, call: &Call) -> Option<CallResult> {
        self.can_be_emulated(call).then_some(())?;
        let mut words = self.words;
        let c_string =
            |path: &Option<Vec<u8>>| path.clone().and_then(|path| CString::new(path).ok());
        let (path, source) = (c_string(&self.path), c_string(&self.source));
        let mut _file = None;
        match (self.request.subject, &path) {
            (Subject::Path { at, .. }, Some(path)) => words[at] = path.as_ptr() as usize,
            (Subject::Path { .. } | Subject::Descriptor(_), _) => {
                if let Subject::Path { at, .. } = self.request.subject {
                    words[at] = c"".as_ptr() as usize;
                }
                words[0] = _file.insert(self.reopen(call)?).as_raw_fd() as usize;
            }
            _ => {}
        }
        if let (Some((_, at)), Some(source)) = (self.request.source, &source) {
            words[at] = source.as_ptr() as usize;
        }
        if self.request.answer.layout != Layout::None {
            words[self.request.answer.at] = self.answer.as_mut_ptr() as usize;
        }
        if self.request.changes_folder()
            || call.args.flags & O_TMPFILE as u64 == O_TMPFILE as u64 && call.op == Op::Open
        {
            // SAFETY: they take plain numbers. The first gives this thread a umask of its own. Where
            // that is forbidden, the steps get the harness's back when they start.
            unsafe {
                unshare(CLONE_FS);
                umask(self.target.umask()?);
            }
        }
        // The clean-up keeps this lock, so the call of a target that was killed creates nothing after it.
        let mut desk = self.listener.shared.desk.lock();
        // SAFETY: each pointer that the call takes now points to memory of ours that suits it.
        let result = self.target.identity.assume(|| unsafe { sys::call(self.number, words) })?;
        // The run may end before this call reports back, and a private set cannot be found later.
        if let (Op::Semget, Object::Semaphores { key: IPC_PRIVATE, .. }, Ok(id)) =
            (call.op, call.object, result)
        {
            desk.machine.ledger.claim(Owned::Semaphores(id as i32));
        }
        if let (Op::Open, Ok(fd)) = (call.op, result) {
            // SAFETY: the descriptor is new, and nothing else owns it.
            self.opened = Some(unsafe { OwnedFd::from_raw_fd(fd as i32) });
        }
        Some(result.map(|value| value as i64))
    }

    /// The file behind the call's descriptor, with no more rights than the descriptor has.
    fn reopen(&self, call: &Call) -> Option<File> {
        let link = format!("/proc/{}/fd/{}", self.target.tid, call.args.fd);
        if !matches!(call.op, Op::Ftruncate | Op::Fallocate) {
            return OpenOptions::new().read(true).custom_flags(O_PATH).open(link).ok();
        }
        let is_writable = fs::symlink_metadata(&link).ok()?.mode() & S_IWUSR != 0
            && fs::metadata(&link).ok()?.is_file();
        is_writable.then(|| OpenOptions::new().write(true).open(link).ok())?
    }

    /// The result to record for a call that the target makes itself.
    pub fn predict(&self, call: &Call) -> CallResult {
        match (call.op, call.object, &self.path) {
            (
                Op::Shmat | Op::Shmctl | Op::Semop | Op::Semctl,
                Object::Segment { .. } | Object::Semaphores { .. },
                _,
            ) if Owned::find(call.object).is_none() => Err(EINVAL),
            (Op::Shmget | Op::Semget, ..) => Ok(-1),
            (Op::Mmap, Object::Name(_), _) if is_refused_by_noexec(call) => Err(EPERM),
            (Op::Mprotect, Object::Name(_), _) if is_refused_by_noexec(call) => Err(EACCES),
            (Op::Open | Op::Fstat | Op::Access, Object::Path(_), Some(path))
                if !self.request.changes_folder() =>
            {
                CString::new(&**path).map_or(Ok(0), |path| sys::status(&path).map(|_| 0))
            }
            _ => Ok(0),
        }
    }
}

fn is_refused_by_noexec(call: &Call) -> bool {
    call.args.flags >> PROT_SHIFT & PROT_EXEC as u64 != 0
        && rustix::fs::statvfs(SHM_FOLDER)
            .is_ok_and(|mount| mount.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC))
}
