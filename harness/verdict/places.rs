//! Groups a run's calls by where the program made them, for `explore`.

use shmfault_engine::mail::Message;

use crate::outcome::Call;

#[derive(Default)]
pub struct Places {}

impl Places {
    /// A process shows a stack for the first time, and waits meanwhile.
    pub fn learn_stack(&mut self, _message: &Message) {}

    /// Under seccomp the stack is only the instruction that made the call, and the thread is waiting.
    pub fn record(&mut self, _message: &Message, _call: &Call) {}
}
