//! Exit statuses.

use std::fmt::Display;

use shmfault::run::{RunError, interrupt};

pub const FAILED: i32 = 1;
pub const USAGE: i32 = 2;
pub const TOOL: i32 = 3;

// `run` leaves the low statuses to its command.
pub const RUN_FAILED: i32 = 123;
pub const RUN_TIMED_OUT: i32 = 124;
pub const RUN_TOOL: i32 = 125;
pub const RUN_NOT_EXECUTABLE: i32 = 126;
pub const RUN_NOT_FOUND: i32 = 127;

/// The status that a shell gives for death by `signal`.
pub fn signalled(signal: i32) -> i32 {
    128 + signal
}

/// How a command ends.
pub type Exit = Result<i32, Stop>;

/// Why a command could not do its work. Under `run` the status is always [`RUN_TOOL`].
pub struct Stop {
    pub status: i32,
    pub message: Option<String>,
}

impl Stop {
    pub fn usage(message: impl Display) -> Stop {
        Stop { status: USAGE, message: Some(message.to_string()) }
    }

    pub fn tool(message: impl Display) -> Stop {
        Stop { status: TOOL, message: Some(message.to_string()) }
    }

    /// The cause has been printed already.
    pub fn said(status: i32) -> Stop {
        Stop { status, message: None }
    }
}

impl From<RunError> for Stop {
    fn from(error: RunError) -> Stop {
        match (error, interrupt::caught()) {
            (_, Some(signal)) => Stop::said(signalled(signal)),
            (RunError::Usage(why), _) => Stop::usage(why),
            (error, _) => Stop::tool(error),
        }
    }
}
