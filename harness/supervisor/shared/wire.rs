//! What a deputy and the host say to each other.
//!
//! The deputy opens with its `Terms`, and gets an [`Admission`]. Then it sends [`News`]. The last of
//! those is answered with a [`Verdict`].

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::outcome::{Outcome, RunError, StepOutcome};
use crate::supervisor::folder::RunFolder;

pub type Admission = Result<Welcome, RunError>;
pub type Verdict = Result<Outcome, RunError>;

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub host: i32,
    pub folder: RunFolder,
    pub always_traces: bool,
}

#[derive(Serialize, Deserialize)]
pub enum News {
    /// The deputy's only child is about to become this program. It waits for one byte.
    Starting {
        path: Vec<u8>,
        sort: u8,
    },
    /// The command has been sent a signal from outside.
    Signalled(i32),
    Died {
        pid: i32,
        signal: i32,
        name: Vec<u8>,
    },
    /// The member's processes are gone. There is no `step` if nobody is left to hear a verdict.
    Leaving {
        step: Option<StepOutcome>,
        killed: Vec<i32>,
    },
}

/// A message with its length before it.
pub fn frame(message: &impl Serialize) -> Vec<u8> {
    let body = postcard::to_stdvec(message).unwrap_or_default();
    [&(body.len() as u32).to_ne_bytes()[..], &body].concat()
}

/// That the other side has gone shows at the next [`receive`].
pub fn send(mut stream: &UnixStream, message: &impl Serialize) {
    let _ = stream.write_all(&frame(message));
}

pub fn receive<T: DeserializeOwned>(mut stream: &UnixStream) -> io::Result<T> {
    let (mut len, mut body) = ([0; 4], Vec::new());
    stream.read_exact(&mut len)?;
    stream.take(u32::from_ne_bytes(len).into()).read_to_end(&mut body)?;
    postcard::from_bytes(&body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
