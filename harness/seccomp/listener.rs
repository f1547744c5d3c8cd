//! Receives one filter's notifications and responds to them.

use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use libc::*;
use rustix::event::{PollFd, PollFlags, poll};
use shmfault_engine::mail::{Message, Topic};
use shmfault_engine::op::{Op, Ops};
use shmfault_engine::plan::{Features, action};
use shmfault_shim::arch::{self, Words};
use shmfault_shim::program::{Program, SHIM_MAY_WORK, SHIM_MUST_REST};
use shmfault_shim::shapes;

use super::filter::CHANGES_OF_IDENTITY;
use super::target::{self, Target};
use super::{Shared, trapped};
use crate::kernel::{self, check, thread};
use crate::verdict::reach::Why;

pub struct Listener {
    pub shared: &'static Shared,
    pub fd: OwnedFd,
    pub step: u16,
}

/// What becomes of a trapped call.
pub enum Response {
    /// The target makes it after all.
    Continue,
    Return(i64),
    Fail(i32),
    /// It returns a copy of this descriptor, which is closed on exec if the flag says so.
    Descriptor(OwnedFd, bool),
}

impl Listener {
    /// Returns when the last process under the filter is gone.
    pub fn serve(self) {
        /// Runs the supervisor and the target in turn on one CPU, which is several times faster (Linux 6.6).
        const SYNC_WAKE_UP: usize = 1;
        // SAFETY: it takes a plain number.
        unsafe { ioctl(self.fd.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        let delays =
            |op: &Op| self.shared.plan.rules_on(*op).any(|(_, rule)| rule.action == action::DELAY);
        let delayed = Ops::of(&Op::ALL.iter().copied().filter(delays).collect::<Vec<_>>());
        let listener = Arc::new(self);
        loop {
            let mut watched = [PollFd::new(&listener.fd, PollFlags::IN)];
            if poll(&mut watched, None).is_ok() && watched[0].revents().contains(PollFlags::HUP) {
                return;
            }
            // SAFETY: the kernel wants a zeroed structure, and fills it in.
            let (received, notice) = unsafe {
                let mut notice: seccomp_notif = std::mem::zeroed();
                (
                    check(ioctl(listener.fd.as_raw_fd(), SECCOMP_IOCTL_NOTIF_RECV, &mut notice)),
                    notice,
                )
            };
            if received.is_err() {
                continue;
            }
            // A delay must stall only its caller.
            let may_wait = shapes::of_system_call(notice.data.nr.into())
                .is_some_and(|shape| delayed.contains(shape.op));
            let own = may_wait.then(|| listener.clone());
            if own.is_none_or(|own| thread::spawn(move || own.handle(&notice)).is_err()) {
                listener.handle(&notice);
            }
        }
    }

    fn handle(&self, notice: &seccomp_notif) {
        let target = self.shared.targets.get(notice.pid as i32, self.shared.job);
        let response = target.map_or(Response::Continue, |target| self.decide(notice, &target));
        let mut reply = seccomp_notif_resp { id: notice.id, val: 0, error: 0, flags: 0 };
        match response {
            Response::Continue => reply.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Response::Return(value) => reply.val = value,
            Response::Fail(errno) => reply.error = -errno,
            Response::Descriptor(fd, closes_on_exec) => {
                let (srcfd, newfd_flags) =
                    (fd.as_raw_fd() as u32, if closes_on_exec { O_CLOEXEC as u32 } else { 0 });
                let addition =
                    seccomp_notif_addfd { id: notice.id, flags: 0, srcfd, newfd: 0, newfd_flags };
                // SAFETY: the structure is valid. Our copy is closed before the target goes on.
                match check(unsafe {
                    ioctl(self.fd.as_raw_fd(), SECCOMP_IOCTL_NOTIF_ADDFD, &addition)
                }) {
                    Ok(theirs) => reply.val = theirs.into(),
                    Err(error) => reply.error = -error.raw_os_error().unwrap_or(EMFILE),
                }
            }
        }
        // SAFETY: the structure is valid. The call fails only if the target has died.
        unsafe { ioctl(self.fd.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SEND, &reply) };
    }

    fn decide(&self, notice: &seccomp_notif, target: &Target) -> Response {
        let (number, words): (c_long, Words) =
            (notice.data.nr.into(), notice.data.args.map(|word| word as usize));
        match (number, shapes::of_system_call(number)) {
            _ if notice.data.arch != arch::AUDIT_ARCH => self.escaped(target, Why::Foreign),
            (libc::SYS_prctl, _) => return Response::Return(self.answer_probe(target) as i64),
            _ if CHANGES_OF_IDENTITY.contains(&number) => {
                self.shared.targets.forget(target);
                if matches!(number, libc::SYS_execve | libc::SYS_execveat) {
                    self.shared.desk.lock().machine.on_exec(target.pid);
                }
            }
            _ if target.has_shim.load(Relaxed) => {}
            (_, Some(shape)) => {
                return trapped::handle(self, notice, target, number, shape, words);
            }
            (libc::SYS_lseek | libc::SYS_pread64, _) => {
                if (number == libc::SYS_pread64 || words[2] as i32 == SEEK_SET)
                    && self.shared.live.texts_served.load(Relaxed) != 0
                {
                    let mut message = self.message(target, Topic::Rewind);
                    message.args.fd = words[0] as i32;
                    self.deliver(&mut message);
                }
            }
            (libc::SYS_clone3, _) if shares_memory(target, words[0]) => {}
            _ => self.deliver(&mut self.message(target, Topic::Fork)),
        }
        Response::Continue
    }

    /// A shim that loads under the filter asks whether it is to work. Only one of the two may count.
    fn answer_probe(&self, target: &Target) -> usize {
        let is_go = CString::new(format!("/proc/{}/exe", target.tid))
            .is_ok_and(|path| Program::at(&path) == Program::Go);
        let must_rest = is_go || self.shared.plan.head.features.has(Features::ALWAYS_TRAP);
        target.has_shim.store(!must_rest, Relaxed);
        if must_rest { SHIM_MUST_REST } else { SHIM_MAY_WORK }
    }

    pub fn escaped(&self, target: &Target, why: Why) {
        self.shared.desk.lock().reach.escaped(target.pid, &target.path, why);
    }

    /// Whether the thread is still waiting, so that what was read of it was really its own.
    pub fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: the pointer is valid.
        unsafe { ioctl(self.fd.as_raw_fd(), SECCOMP_IOCTL_NOTIF_ID_VALID, &id) == 0 }
    }

    /// The message that a shim in the target would send.
    pub fn message(&self, target: &Target, topic: Topic) -> Message {
        let mut message = Message::empty();
        (message.topic, message.pid, message.tid, message.step) =
            (topic as u8, target.pid, target.tid, self.step);
        (message.time, message.exe) = (kernel::now(), target.exe);
        message
    }

    pub fn deliver(&self, message: &mut Message) {
        let mut desk = self.shared.desk.lock();
        desk.drain();
        desk.receive(message);
        desk.journal.flush();
    }
}

/// Whether the arguments of `clone3`, which begin with its flags, make a thread or a vfork child.
fn shares_memory(target: &Target, arguments: usize) -> bool {
    let mut flags = [0; 8];
    target::read(target.tid, arguments, &mut flags).is_ok()
        && u64::from_ne_bytes(flags) & CLONE_VM as u64 != 0
}
