//! The part of shmfault that intercepts.
#![no_std]
