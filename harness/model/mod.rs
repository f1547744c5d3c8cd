//! What a misbehaving kernel would answer. The models do no I/O: callers pass in the real readings.

pub mod cpu;
pub mod pieces;
