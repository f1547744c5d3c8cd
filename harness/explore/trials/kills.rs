//! Trials in which the program is killed, and then run again.

use super::{Method, Planner, when};
use crate::explore::place::Place;
use crate::os::page_size;
use crate::outcome::Site;
use crate::vocabulary::words::quote;

impl Planner<'_> {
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
            let later = survey
                .usual
                .steps
                .iter()
                .skip_while(|step| step.id != survey.step_id(place.step))
                .nth(1);
            if later.is_some_and(|later| later.started < site.first.time) {
                return;
            }
        }
        let (selector, nth) = self.select(place, site);
        let kill = |at| format!("signal {selector} signal=KILL at={at}{}", when(nth, false));
        for at in ["after", "before"].into_iter().take(if is_first { 1 } else { 2 }) {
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
