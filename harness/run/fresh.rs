//! Starts the supervisor as a fresh copy of this program.
//!
//! A test process has threads, and may have an allocator that takes locks. The child of a fork would
//! wait for ever on a lock that another thread held. So the library executes its own program again,
//! and takes over there before `main` begins.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

use crate::os::signals::Signals;
use crate::supervisor;
use crate::supervisor::job::Job;

/// Set for a process that is to be a supervisor. Its job comes on standard input.
const VARIABLE: &str = "SHMFAULT_SUPERVISOR";

#[used]
#[unsafe(link_section = ".init_array.00200")]
static BEFORE_MAIN: extern "C" fn() = take_over;

extern "C" fn take_over() {
    if std::env::var_os(VARIABLE).is_none() {
        return;
    }
    let mask = Signals::ALL.set_blocked();
    match receive() {
        Ok((job, harness)) => supervisor::main(&job, harness, mask),
        Err(error) => {
            eprintln!("shmfault: the supervisor cannot read its job: {error}");
            std::process::exit(libc::EXIT_FAILURE);
        }
    }
}

fn receive() -> io::Result<(Job, UnixStream)> {
    let mut harness = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut len = [0; size_of::<usize>()];
    harness.read_exact(&mut len)?;
    let mut bytes = vec![0; usize::from_ne_bytes(len)];
    harness.read_exact(&mut bytes)?;
    Ok((postcard::from_bytes(&bytes).map_err(io::Error::other)?, harness))
}

/// Whether this library is part of the program's own file, and not of one that it has loaded.
pub fn is_possible() -> bool {
    let file_at = |address: usize| {
        // SAFETY: zeroes are a valid `Dl_info`, and `dladdr` only compares the address.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address as _, &mut info);
            info.dli_fbase
        }
    };
    // SAFETY: it has no precondition.
    let entry = unsafe { libc::getauxval(libc::AT_ENTRY) } as usize;
    file_at(std::hint::black_box(&raw const BEFORE_MAIN) as usize) == file_at(entry)
}

/// Returns the supervisor's id.
pub fn start(job: &Job, ours: &mut UnixStream, theirs: UnixStream) -> io::Result<i32> {
    let bytes = postcard::to_stdvec(job).map_err(io::Error::other)?;
    let mut command = Command::new("/proc/self/exe");
    let pid = command.env(VARIABLE, "1").stdin(OwnedFd::from(theirs)).spawn()?.id();
    drop(command);
    // If the supervisor has died, that is what will be reported.
    let _ = ours.write_all(&bytes.len().to_ne_bytes()).and_then(|()| ours.write_all(&bytes));
    Ok(pid as i32)
}
