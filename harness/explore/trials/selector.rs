//! The words that aim a fault at one place.

use shmfault_engine::glob;
use shmfault_engine::op::Op;

use super::{Planner, is_lookup};
use crate::explore::place::{Place, name_of, uses_shared_memory};
use crate::outcome::{Object, Site};
use crate::vocabulary::flags::{WITH_CMD, command_name};
use crate::vocabulary::words::quote;

impl Planner<'_> {
    /// Which call of those that `selects` accepts is the first at `site`.
    pub(super) fn ordinal(&self, site: &Site, selects: impl Fn(&Site) -> bool) -> u64 {
        let earlier =
            site.earlier.iter().map(|(index, count)| (&self.survey.usual.sites[*index], count));
        // A fault on stores needs no `path` to count those into files elsewhere.
        let counts = |other: &Site| uses_shared_memory(other) || other.first.op == Op::Store;
        let selected = earlier.filter(|(other, _)| counts(other) && selects(other));
        1 + selected.map(|(_, count)| count).sum::<u64>()
    }

    /// Words that select the site's calls, and which of the selected calls is its first. They say as
    /// much as a fix is likely to keep, so that other calls can come and go.
    pub(super) fn select(&self, place: &Place, site: &Site) -> (String, u64) {
        let call = &site.first;
        let mut words = format!("call={}", call.op.name());
        let alike = self.sites_of(place.step).filter(|other| other.first.op == call.op);
        let named = |glob: &str, object: &Object| {
            name_of(object).is_some_and(|name| glob::selects_name(glob.as_bytes(), false, name))
        };
        // Calls are counted by the site, so a name must take all of a site's calls or none.
        let name = place.name.as_deref().filter(|glob| {
            alike.clone().all(|other| {
                other
                    .objects
                    .iter()
                    .all(|object| named(glob, object) == named(glob, &other.first.object))
            })
        });
        words.extend(name.map(|glob| format!(" name={}", quote(glob))));
        if WITH_CMD.contains(call.op) {
            words += &format!(" cmd={}", command_name(call.op, call.cmd));
        }
        let (flag, flag_name) = if call.op == Op::Open {
            (libc::O_CREAT, "O_CREAT")
        } else {
            (libc::IPC_CREAT, "IPC_CREAT")
        };
        let creates = is_lookup(call) && call.has_flag(flag);
        words.extend(creates.then(|| format!(" flags={flag_name}")));
        let nth = self.ordinal(site, |other| {
            other.first.cmd == call.cmd
                && name.is_none_or(|glob| named(glob, &other.first.object))
                && (!creates || other.first.has_flag(flag))
        });
        (words, nth)
    }
}
