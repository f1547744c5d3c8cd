//! Where a machine's members meet: an abstract socket. Only one process can bind it, which settles
//! who is first, and it goes with its owner, however that dies.

use std::io;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use crate::os;
use crate::outcome::RunError;
use crate::text;

/// With the rest of the address, it fits into a socket's 107 bytes.
const LONGEST_NAME: usize = 64;

pub fn check_name(name: &str) -> Result<(), RunError> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=LONGEST_NAME).contains(&name.len()) && name.bytes().all(is_plain) {
        return Ok(());
    }
    Err(RunError::Usage(format!(
        "`{}` cannot name a machine: use 1 to {LONGEST_NAME} ASCII letters, digits, `.`, `_` and `-`",
        text::cut(&text::line(name), 2 * LONGEST_NAME)
    )))
}

/// Each user has their own names, and so has each container that only shares the network.
pub fn of(name: &str) -> io::Result<SocketAddr> {
    let user = rustix::process::geteuid().as_raw();
    SocketAddr::from_abstract_name(format!("shmfault/{user}/{}/{name}", namespace("ipc")))
}

/// The number of this process's namespace of a kind, or 0 if the kernel has none.
pub fn namespace(kind: &str) -> u64 {
    std::fs::metadata(format!("/proc/self/ns/{kind}")).map_or(0, |status| status.ino())
}

/// The process at the other end, if it is this user's. Anyone can bind an abstract socket or connect
/// to one, so both sides ask.
pub fn own_peer(stream: &UnixStream) -> Option<i32> {
    // rustix's type cannot hold the pid 0 of a peer in another pid namespace.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (fd, place) = (stream.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `place` has room for `len` bytes.
    let asked =
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len) };
    (os::check(asked).is_ok() && peer.uid == rustix::process::geteuid().as_raw())
        .then_some(peer.pid)
}
