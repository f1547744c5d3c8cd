//! Puts the calling thread under the run's seccomp filter, just before it becomes a program that
//! the shim cannot reach, and hands the filter's listener to the supervisor.

use libc::*;
use shmfault_engine::mail::{Reply, Topic};

use super::mail;
use super::run::Run;
use crate::program::TRAP_PROBE;
use crate::sys;

/// The supervisor's answer, if this thread is under the filter already.
pub fn probe() -> Option<usize> {
    // SAFETY: no kernel knows this option.
    unsafe { sys::call(SYS_prctl, [TRAP_PROBE as usize]) }.ok()
}

pub fn install(run: Run) -> sys::Result<()> {
    if probe().is_some() {
        return Ok(());
    }
    let reply = mail::send(run, Topic::Listen, |_| {});
    if reply.verdict == Reply::FAIL {
        return Err(reply.value as i32);
    }
    // Connected first: a filter whose listener is lost fails every call that it traps.
    let socket = connect(run)?;
    let sent = add_filter(run).and_then(|listener| {
        let sent = send_descriptor(socket, listener, run.process().step);
        let _ = sys::close(listener);
        sent
    });
    let _ = sys::close(socket);
    sent.map(drop)
}

fn add_filter(run: Run) -> sys::Result {
    let program = sock_fprog {
        len: run.plan.head.filter_len as u16,
        filter: run.plan.filter.as_ptr().cast_mut(),
    };
    let add = |flags: c_ulong| {
        let flags = flags | SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: `program` is valid for the call.
        unsafe {
            sys::call(
                SYS_seccomp,
                [SECCOMP_SET_MODE_FILTER as usize, flags as usize, &raw const program as usize],
            )
        }
    };
    // Without this flag (Linux 5.19), each signal would restart a trapped call and count it again.
    match add(SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(EACCES) => {
            // SAFETY: it takes plain numbers.
            unsafe { sys::call(SYS_prctl, [PR_SET_NO_NEW_PRIVS as usize, 1]) }?;
            add(SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
        }
        result => result,
    }
}

fn connect(run: Run) -> sys::Result {
    let mut address = sockaddr_un { sun_family: AF_UNIX as _, sun_path: [0; 108] };
    for (to, from) in address.sun_path[..107].iter_mut().zip(run.plan.text(run.plan.head.socket)) {
        *to = *from as c_char;
    }
    // SAFETY: `address` is valid for the call, and the rest are plain numbers.
    unsafe {
        let socket =
            sys::call(SYS_socket, [AF_UNIX as usize, (SOCK_DGRAM | SOCK_CLOEXEC) as usize])?;
        let connected =
            sys::call(SYS_connect, [socket, &raw const address as usize, size_of_val(&address)]);
        connected.map(|_| socket).inspect_err(|_| _ = sys::close(socket))
    }
}

fn send_descriptor(socket: usize, descriptor: usize, step: u16) -> sys::Result {
    #[repr(C)]
    struct Rights(cmsghdr, c_int, c_int);
    let header = cmsghdr {
        cmsg_len: size_of::<cmsghdr>() + size_of::<c_int>(),
        cmsg_level: SOL_SOCKET,
        cmsg_type: SCM_RIGHTS,
    };
    let (mut rights, mut step) = (Rights(header, descriptor as c_int, 0), step.to_le_bytes());
    let mut data = iovec { iov_base: step.as_mut_ptr().cast(), iov_len: step.len() };
    // SAFETY: all zeroes is an empty message, and what it is given outlives the call.
    unsafe {
        let mut message: msghdr = core::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        (message.msg_control, message.msg_controllen) =
            ((&raw mut rights).cast(), size_of::<Rights>());
        sys::call(SYS_sendmsg, [socket, &raw const message as usize, MSG_NOSIGNAL as usize])
    }
}
