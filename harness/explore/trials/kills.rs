//! Trials in which a process is killed. Its peers go on, or it is run again.

use shmfault_engine::op::Ops;

use super::{Method, Planner, when};
use crate::explore::place::{Place, is_timing_place};
use crate::os::page_size;
use crate::outcome::Site;
use crate::vocabulary::words::quote;

impl Planner<'_> {
    pub(super) fn death(&mut self, place: &Place, site: &Site) {
        let survey = self.survey;
        // A step that has ended by then is no peer.
        let is_peer = |other: &Site| {
            let (step, pid) = (other.first.step, other.first.pid);
            let overlaps = step == place.step || survey.subject.is_background(step.min(place.step));
            pid != site.first.pid && overlaps && !survey.subject.is_check(step)
        };
        if is_timing_place(site.first.op) && survey.usual.sites.iter().any(is_peer) {
            let (selector, nth) = self.select(place, site);
            let fault = format!("signal {selector} signal=KILL at=after{}", when(nth, false));
            self.add(Method::Death, "killed among peers", vec![fault]).judges_leaks = false;
        }
    }

    pub(super) fn kills(&mut self, place: &Place, site: &Site) {
        let survey = self.survey;
        if !survey.restartable.contains(&place.step) {
            return;
        }
        let is_first =
            self.sites_of(place.step).next().is_some_and(|first| std::ptr::eq(first, site));
        if survey.subject.is_background(place.step) {
            if is_first {
                self.add(Method::Restart, "killed when ready", Vec::new());
            }
            // A server that runs alone never comes to the calls that later steps cause.
            if self.needs_later_steps(place, site) {
                return;
            }
        }
        let (selector, nth) = self.select(place, site);
        let kill = |at| format!("signal {selector} signal=KILL at={at}{}", when(nth, false));
        let is_usual = Ops::USUAL.contains(site.first.op);
        for at in ["after", "before"].into_iter().take(if is_first || !is_usual { 1 } else { 2 }) {
            self.add(Method::Restart, &format!("killed {at}"), vec![kill(at)]);
        }
        // Just before its removal an object is fully set up, which no made-up leftover is.
        let Some(name) = place.name.as_ref().filter(|_| site.first.removes()) else { return };
        let uses =
            self.sites_of(place.step).filter(|other| other.first.object == site.first.object);
        let page = page_size();
        let (label, mishap) = if name.contains('*') {
            ("name reused", format!("collide name={} when=1", quote(name)))
        } else if uses.clone().any(|other| other.size > page) {
            ("cut short", format!("truncate call=open name={} size={page} when=1", quote(name)))
        } else {
            return;
        };
        // The second run meets it where the first made it.
        let opens = |other: &Place| {
            let opens = |site: &Site| {
                site.first.may_create() && uses.clone().any(|used| std::ptr::eq(used, site))
            };
            survey.site(other).is_some_and(opens)
        };
        if let Some(opening) = survey.places.iter().position(opens) {
            self.add(Method::Aftermath, label, vec![kill("before"), mishap]).place = opening;
        }
    }
}
