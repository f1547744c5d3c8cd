//! Names that libc makes up for a moment. It tries others until one is free, so no program could
//! meet a leftover or a peer under one.

use std::collections::VecDeque;

use shmfault_engine::call::{Call, Object, SEMAPHORE_PREFIX};
use shmfault_engine::op::Op;

/// More than are ever in use at once.
const REMEMBERED: usize = 256;

#[derive(Default)]
pub struct TemporaryNames(VecDeque<Vec<u8>>);

impl TemporaryNames {
    /// The name in a system call, if that is `sem_open` preparing a file that it will link.
    pub fn used_by<'a>(call: &Call<'a>) -> Option<&'a [u8]> {
        let Object::Name(name) = call.object else { return None };
        let is_glibcs = name
            .strip_prefix(SEMAPHORE_PREFIX)
            .is_some_and(|rest| rest.len() == 6 && rest.iter().all(u8::is_ascii_alphanumeric));
        let is_musls =
            name.strip_prefix(b"tmp-").is_some_and(|it| it.iter().all(u8::is_ascii_digit))
                && call.args.is_posix_name != 0;
        let is_first_use = match call.op {
            Op::Open => call.args.flags & libc::O_EXCL as u64 != 0,
            op => op == Op::Fstat && call.args.inode == 0,
        };
        ((is_glibcs || is_musls) && is_first_use).then_some(name)
    }

    pub fn add(&mut self, name: &[u8]) {
        self.0.truncate(REMEMBERED - 1);
        self.0.push_front(name.into());
    }

    /// The shim shows `mkstemp`'s template, and not the name that it will choose.
    pub fn contains(&self, object: Object) -> bool {
        matches!(object, Object::Name(name)
            if memchr::memmem::find(name, b"XXXXXX").is_some() || self.0.iter().any(|other| other == name))
    }
}
