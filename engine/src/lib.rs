//! The part of shmfault that decides. It runs inside targets, so it never allocates, locks or
//! makes a system call.
#![no_std]

pub mod glob;
pub mod op;
pub mod trigger;
