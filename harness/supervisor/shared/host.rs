//! The life of a machine's host, from the first member's fork to the last member's verdict.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;

use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, waitpid};

use super::members::Members;
use super::wire::{self, Admission};
use crate::os::{check, thread};
use crate::outcome::{Outcome, RunError};
use crate::supervisor::job::Job;
use crate::supervisor::tree::Tree;
use crate::supervisor::{close_all_but, supervise_in_folder};

/// Starts the host as an orphan, so that it is not among the processes that this member will end.
pub fn start(job: &'static Job, listener: UnixListener) -> io::Result<()> {
    // The copy is never a standard stream, which the wrapper may have found closed.
    let listener = listener.try_clone()?;
    listener.set_nonblocking(true)?;
    set_child_subreaper(None)?;
    // SAFETY: a deputy has one thread.
    let Some(middle) = Pid::from_raw(check(unsafe { libc::fork() })?) else {
        // SAFETY: so has this copy of it.
        if rustix::process::setsid().is_ok() && unsafe { libc::fork() } == 0 {
            thread::exit_on_panic(|| serve(job, listener));
        }
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(0) }
    };
    waitpid(Some(middle), WaitOptions::empty())?;
    Ok(set_child_subreaper(Some(getpid()))?)
}

fn serve(job: &'static Job, listener: UnixListener) {
    let _ = rustix::thread::set_name(c"shm-machine");
    let mut last = None;
    let verdict = let_go_of_descriptors(&listener)
        .and_then(|()| Tree::new(None))
        .map_err(RunError::cannot("start the machine"))
        .and_then(|tree| {
            supervise_in_folder(job, None, tree, |desk, tree| {
                let mut members = Members::new(job, desk, tree, &listener);
                let served = members.serve();
                let (stream, step) = members.finish().unzip();
                last = stream;
                (
                    served.map(|()| true),
                    Ok(Outcome { steps: Vec::from_iter(step), ..Outcome::default() }),
                )
            })
        });
    if let (None, Err(error)) = (&last, &verdict) {
        // A machine that could not be set up has its first member still waiting.
        for stream in listener.incoming().map_while(Result::ok) {
            wire::send(&stream, &Admission::Err(RunError::Tool(error.to_string())));
        }
    }
    // The name is held until all is cleaned up. Those who have knocked meanwhile start a new machine.
    drop(listener);
    if let Some(stream) = last {
        wire::send(&stream, &verdict);
        // The last member takes the end of the stream for the end of this process.
        std::mem::forget(stream);
    }
}

/// Whoever reads the first member's output, as `mpirun` does, waits until nobody holds it open.
fn let_go_of_descriptors(listener: &UnixListener) -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?.try_clone()?;
    for stream in 0..=2 {
        // SAFETY: what it replaces belongs to the member, and is never used in this process.
        check(unsafe { libc::dup2(null.as_raw_fd(), stream) })?;
    }
    drop(null);
    close_all_but(vec![listener.as_raw_fd()]);
    Ok(())
}
