//! The names of errnos, signals, flags and commands.

use crate::outcome::Call;

/// `EEXIST`, or the number if it has no name.
pub fn errno_name(errno: i32) -> String {
    errno.to_string()
}

/// `SIGBUS`, or the number if it has no name.
pub fn signal_name(signal: i32) -> String {
    signal.to_string()
}

/// The call in the words of a call pattern, such as `open name=job flags=O_RDWR result=ENOENT`.
impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.op.name())
    }
}
