//! Trials in which an object is already there when the program looks for it.

use std::collections::HashSet;

use shmfault_engine::call::SEMAPHORE_PREFIX;
use shmfault_engine::glob;
use shmfault_engine::op::Op;

use super::{Method, Planner, is_lookup, when};
use crate::explore::place::{Place, name_of};
use crate::os::page_size;
use crate::outcome::{Call, Object, Site};
use crate::vocabulary::words::quote;

/// Filling a larger object would take longer than it is worth.
const LARGEST_FILLED: u64 = 256 << 20;
/// What glibc keeps in a named semaphore that is taken: no count, and the mark of being shared.
const TAKEN_SEMAPHORE: &str = "size=32 bytes=8:80";

fn key_of(object: &Object) -> Option<i32> {
    match *object {
        Object::Segment { key, .. } | Object::Semaphores { key, .. } => Some(key),
        _ => None,
    }
}

impl Planner<'_> {
    /// The words that plant something where the site's call found nothing.
    pub(super) fn vacancy(&self, place: &Place, site: &Site) -> Option<String> {
        let is_vacant =
            |call: &Call| is_lookup(call) && (call.may_create() || call.errno == libc::ENOENT);
        let call = Some(&site.first).filter(|call| is_vacant(call))?;
        if let Some(name) = &place.name {
            // A pattern would plant anew for each name that the program falls back on.
            let is_plain = glob::is_literal(name.as_bytes()) && !name.contains('/');
            return (name != ".").then(|| format!("name={}{}", quote(name), when(1, is_plain)));
        }
        // Keys often come from `ftok`, and so change when the project is built or checked out again.
        let key = key_of(&call.object).filter(|key| *key != libc::IPC_PRIVATE)?;
        let lookups = self
            .sites_of(place.step)
            .filter(|other| other.first.op == call.op && is_vacant(&other.first));
        let keys = lookups.flat_map(|other| &other.objects).filter_map(key_of);
        let earlier: HashSet<_> = keys
            .take_while(|other| *other != key)
            .filter(|key| *key != libc::IPC_PRIVATE)
            .collect();
        Some(format!("call={} key=*{}", call.op.name(), when(earlier.len() as u64 + 1, false)))
    }

    pub(super) fn leftovers(&mut self, place: &Place, site: &Site, object: &str) {
        let call = &site.first;
        let same = self.sites_of(place.step).filter(|other| match key_of(&call.object) {
            Some(key) => other.first.op == call.op && key_of(&other.first.object) == Some(key),
            None => other.first.object == call.object,
        });
        let full = same.clone().map(|other| other.size).max().filter(|size| *size > 0);
        let full = full.unwrap_or(if call.op == Op::Semget { 1 } else { page_size() });
        let short = (full / 2).clamp(1, 64);
        let usual = match name_of(&call.object) {
            Some(name) if name.starts_with(SEMAPHORE_PREFIX) => TAKEN_SEMAPHORE.into(),
            _ if call.op == Op::Semget => format!("size={full}"),
            _ => format!("size={full} fill=zero"),
        };
        // libc and the kernel make semaphores whole or not at all.
        let is_memory = usual.ends_with("fill=zero");
        let is_fillable = is_memory && full <= LARGEST_FILLED;
        let shapes = [
            ("empty", is_memory && call.op == Op::Open, "size=0".into()),
            ("zeroes", true, usual.clone()),
            ("short", is_memory && short < full, format!("size={short} fill=zero")),
            ("short", call.op == Op::Semget && full > 1, "size=1".into()),
            ("garbage", is_fillable, format!("size={full} fill=garbage")),
            ("short garbage", is_memory && short < full, format!("size={short} fill=garbage")),
            ("all ones", is_fillable, format!("size={full} fill=255")),
            ("other owner", true, format!("{usual} owner=other")),
        ];
        for (label, _, shape) in shapes.into_iter().filter(|(_, applies, _)| *applies) {
            self.add(Method::Leftover, label, vec![format!("stale {object} {shape}")]);
        }
        if call.op == Op::Shmget {
            // Many programs look at the count only once they have met a leftover.
            let faults = vec![format!("stale {object} {usual}"), "nattch value=garbage".into()];
            self.add(Method::Leftover, "seems attached", faults).judges_leaks = false;
        }
        // A program that only looks for an object means to use another's.
        if same.clone().any(|other| other.first.may_create()) {
            let shape = match (is_fillable, is_memory) {
                (true, _) => format!(" size={full}"),
                (false, true) => String::new(),
                (false, false) => format!(" {usual}"),
            };
            self.add(
                Method::Stranger,
                "stranger",
                vec![format!("collide with=stranger {object}{shape}")],
            );
        }
    }
}
