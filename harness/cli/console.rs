//! The standard streams.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsRawFd, IntoRawFd};

use shmfault::text;

use crate::exit::{Exit, Stop};

/// Does what Rust's own entry point would have: a closed pipe becomes an error that can be handled,
/// and no file that is opened later can take the place of a closed standard stream.
pub fn settle() {
    ignore_sigpipe();
    while let Ok(null) = File::options().read(true).write(true).open("/dev/null")
        && null.as_raw_fd() <= libc::STDERR_FILENO
    {
        // SAFETY: it only clears close-on-exec, on a descriptor that stays open for good.
        unsafe { libc::fcntl(null.into_raw_fd(), libc::F_SETFD, 0) };
    }
}

fn ignore_sigpipe() {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}

/// Writes `message` to standard error, each line after `shmfault: `. `run` may call it only when it
/// will start no command, or has done so.
pub fn say(message: &str) {
    ignore_sigpipe();
    let lines = message.lines().map(|line| format!("shmfault: {}\n", text::block(line)));
    // There is nowhere left to report that this failed.
    let _ = io::stderr().write_all(text::defuse(lines.collect()).as_bytes());
}

/// Writes a command's output. A reader that has seen enough is no error.
pub fn print(output: impl AsRef<[u8]>) -> Exit {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(output.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Stop::tool(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(0),
    }
}

/// Like [`print()`], for text whose colours are dropped where they are not wanted.
pub fn print_styled(output: &str) -> Exit {
    match anstream::AutoStream::choice(&io::stdout()) {
        anstream::ColorChoice::Never => print(anstream::adapter::strip_str(output).to_string()),
        _ => print(output),
    }
}
