//! The list of kinds.

mod bus;
mod collide;
mod content;
mod corrupt;
mod cpu;
mod delay;
mod error;
mod guard;
mod limit;
mod mount;
mod nattch;
mod nattch_leak;
mod occupy;
mod pause;
mod remove;
mod signal;
mod stale;
mod stat;
mod truncate;

/// Every kind of fault, in the order in which they act on one call.
pub const KINDS: &[super::Kind] = &[
    error::KIND,
    delay::KIND,
    pause::KIND,
    signal::KIND,
    bus::KIND,
    guard::KIND,
    occupy::KIND,
    stale::KIND,
    collide::KIND,
    nattch_leak::KIND,
    nattch::KIND,
    mount::KIND,
    limit::KIND,
    stat::KIND,
    truncate::KIND,
    corrupt::KIND,
    remove::KIND,
    content::KIND,
    cpu::KIND,
];
