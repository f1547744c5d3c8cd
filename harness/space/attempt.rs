//! A call that the supervisor is asked about.

use shmfault_engine::call::{Call, CallResult, Caller, Object};

pub type Change = shmfault_engine::message::Change<Vec<u8>>;

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    /// Its object is the one that the call really reaches.
    pub call: Call<'a>,
    /// The object that the target asked for. It differs from the real one only under `collide`.
    pub asked_for: Object<'a>,
    pub caller: Caller<'a>,
    pub pid: i32,
    pub tid: i32,
    /// `Ok(0)` until the call has been made.
    pub result: CallResult,
}

impl<'a> Attempt<'a> {
    /// The call as the target made it, which is what selectors go by.
    pub fn as_made(&self) -> Call<'a> {
        Call { object: self.asked_for, ..self.call }
    }

    /// Another call by the same thread.
    pub fn with_call(&self, call: Call<'a>) -> Attempt<'a> {
        Attempt { call, asked_for: call.object, ..*self }
    }

    /// The link in /proc to the call's descriptor.
    pub fn descriptor_link(&self) -> String {
        format!("/proc/{}/fd/{}", self.tid, self.call.args.fd)
    }
}
