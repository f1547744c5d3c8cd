//! A program that a `pause` holds has not hung.

use super::{Observed, failure};
use crate::outcome::{Cause, Ending, Outcome};
use crate::scenario::Scenario;
use crate::text;

pub fn judge(scenario: &Scenario, observed: &Observed, outcome: &mut Outcome) {
    for (fault, counted) in scenario.faults.iter().zip(&observed.faults) {
        let fault_id = text::line(&fault.id);
        for &index in &counted.holds {
            let id = &scenario.steps[index].id;
            let ending = outcome.steps.iter().find(|it| it.id == *id).map(|it| it.ending);
            let remark = format!(
                "step {} was paused by fault `{fault_id}`, and never resumed",
                text::line(id)
            );
            match ending {
                Some(Ending::TimedOut) => {
                    outcome
                        .failures
                        .retain(|it| it.cause != Cause::Ending || it.step.as_ref() != Some(id));
                    let expected = format!("fault `{fault_id}` to be resumed");
                    let place = fault.place.as_ref();
                    outcome.failures.push(failure(
                        scenario,
                        index,
                        Cause::Paused,
                        place,
                        expected,
                        remark,
                    ));
                }
                // Holding a peer to the end is one way to test a program that waits for it.
                Some(Ending::Stopped) => outcome.notes.push(remark),
                _ => {}
            }
        }
    }
}
