//! The seccomp back end, for programs that the shim cannot reach.
//!
//! The shim installs the filter just before such a program is executed, and sends the listener here.
//! A trapped call goes through the same engine and the same machine as a hooked one. The kernel does
//! not show the result of a call that is let through, so where the result matters the supervisor
//! makes the call in the target's place.

mod emulate;
mod filter;
mod listener;
mod target;
mod trapped;

use std::fs;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;

pub use filter::{Traps, filter};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use shmfault_engine::op::Op;
use shmfault_engine::plan::Plan;
use shmfault_engine::region::Live;
pub use target::read as read_memory;

use self::listener::Listener;
use self::target::Targets;
use crate::kernel::thread;
use crate::run::job::Job;
use crate::run::{RunError, folder};
use crate::scenario::{CpuScope, Effect, Fault};
use crate::supervisor::desk::SharedDesk;

/// What all of a run's listeners share.
struct Shared {
    desk: SharedDesk,
    job: &'static Job<'static>,
    plan: &'static Plan,
    live: &'static Live,
    targets: Targets,
}

/// Whether this back end can deliver `fault` on `op`. It can map nothing in a target, cannot read a
/// target's clocks for it, and does not learn when a call that only the target can make has ended.
pub fn delivers(fault: &Fault, op: Op) -> bool {
    match fault.effect {
        Effect::Bus { .. } | Effect::Guard | Effect::Occupy => false,
        Effect::Cpu(_) => matches!(op, Op::Open | Op::Sysinfo),
        Effect::Remove { sweep: None } => !matches!(op, Op::Shmat | Op::Semop),
        _ => true,
    }
}

/// What this back end cannot deliver of `fault`.
pub fn shortfall(fault: &Fault) -> Option<String> {
    let op = fault.selector.ops.iter().find(|op| !delivers(fault, *op))?;
    Some(match &fault.effect {
        Effect::Cpu(cpu) => format!(
            "`cpu scope={}`",
            if cpu.scopes.contains(&CpuScope::Process) { "process" } else { "thread" }
        ),
        Effect::Remove { .. } => format!("`remove call={}`", op.name()),
        effect => format!("`{}`", effect.kind()),
    })
}

/// A profile is still of use without one of its faults, which the summary then names.
pub fn refuse_undeliverable(faults: &[Fault]) -> Result<(), RunError> {
    match faults.iter().filter(|fault| fault.profile.is_none()).find_map(shortfall) {
        Some(what) => Err(RunError::Usage(format!(
            "the seccomp back end cannot deliver {what}; leave out `--backend seccomp`, and use a dynamically linked program"
        ))),
        None => Ok(()),
    }
}

/// Starts to accept listeners. `plan` has only the rules that this back end delivers.
pub fn start(
    desk: SharedDesk,
    job: &'static Job,
    plan: &'static Plan,
    live: &'static Live,
) -> io::Result<()> {
    let socket = UnixDatagram::bind(job.folder.socket())?;
    fs::set_permissions(job.folder.socket(), folder::writable_mode())?;
    let shared: &Shared =
        Box::leak(Box::new(Shared { desk, job, plan, live, targets: Targets::default() }));
    thread::spawn(move || {
        loop {
            let started = receive(&socket).and_then(|(fd, step)| {
                thread::spawn(move || Listener { shared, fd, step }.serve())
            });
            if let Err(error) = started {
                desk.lock()
                    .machine
                    .trouble
                    .get_or_insert(format!("cannot serve a program under seccomp: {error}"));
            }
        }
    })
}

/// The next listener, and the step that it belongs to.
fn receive(socket: &UnixDatagram) -> io::Result<(OwnedFd, u16)> {
    let (mut step, mut space) =
        ([0; 2], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut step)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    let fd = control.drain().find_map(|message| {
        if let RecvAncillaryMessage::ScmRights(mut fds) = message { fds.next() } else { None }
    });
    Ok((fd.ok_or(io::Error::from_raw_os_error(libc::EMFILE))?, u16::from_le_bytes(step)))
}
