//! Trials in which the program is held while a rival runs.

use shmfault_engine::op::Op;

use super::{Method, Planner, when};
use crate::explore::place::Place;
use crate::explore::race;
use crate::outcome::Site;

impl Planner<'_> {
    pub(super) fn races(&mut self, place: &Place, site: &Site) {
        if race::rival_of(self.survey, place.step).is_none() || self.needs_later_steps(place, site)
        {
            return;
        }
        let (selector, nth) = self.select(place, site);
        // An update is lost between the load and the store.
        let at = if site.first.op == Op::Store { "before" } else { "after" };
        let fault = format!("pause {selector} at={at}{}", when(nth, false));
        self.add(Method::Race, "held for a rival", vec![fault]);
    }
}
