//! Patterns over calls, as `expect.calls` and `expect.never` give them.

use shmfault_engine::op::Op;

use crate::outcome::Call;

/// A pattern such as `open name=job.* result=EEXIST`. It displays as the user typed it.
#[derive(Clone, Debug)]
pub struct CallPattern {
    text: String,
    op: Op,
}

impl CallPattern {
    pub fn op(&self) -> Op {
        self.op
    }

    /// Whether the pattern selects by `path`, which needs calls outside /dev/shm to be recorded.
    pub fn has_path(&self) -> bool {
        false
    }

    pub fn matches(&self, call: &Call) -> bool {
        call.op == self.op
    }
}

impl std::fmt::Display for CallPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}
