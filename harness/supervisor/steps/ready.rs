//! Waits until a background step is ready.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::{LOOK_INTERVAL, Steps, spawn};
use crate::faults::Glob;
use crate::os::{process, shm_folder, system_v};
use crate::outcome::{Cause, Ending, RunError};
use crate::scenario::{Program, Ready};
use crate::supervisor::tree::Tree;
use crate::{judge, vocabulary};

/// How many looks in a row must find a step asleep for it to have settled.
const QUIET_LOOKS: u32 = 20;

impl Steps<'_> {
    pub(super) fn await_readiness(
        &mut self,
        index: usize,
        program: &Program,
    ) -> Result<(), RunError> {
        let (deadline, folder) = (self.deadline(index), spawn::folder_of(self.job, program));
        for ready in &program.ready {
            if let Ready::Settled(longest) = ready.value {
                self.await_settling(index, longest)?;
                continue;
            }
            let is_ready = |steps: &Steps| match (&ready.value, awaited_output(&ready.value)) {
                (_, Some((stream, needle))) => {
                    steps.running[&index].streams[stream].has_seen(needle.as_bytes())
                }
                (Ready::File(path), _) => {
                    folder.join(spawn::expand(steps.job, path.as_os_str())).exists()
                }
                (Ready::Object(object), _) => steps.has_object(object),
                (Ready::Fault(id), _) => steps.fault_index(id).is_some_and(|fault| {
                    let faults = &steps.desk.lock().simulation.machine.faults;
                    // A fault that need not fire is not waited for beyond the step's end.
                    let is_excused = faults.all[fault].fires.contains(&0)
                        && steps.running[&index].ending.is_some();
                    is_excused || faults.live.tallies[fault].has_struck(faults.rule(fault))
                }),
                _ => false,
            };
            // A program that daemonises exits with 0, and its daemon may still become ready.
            let is_over = |steps: &Steps| match steps.running[&index].ending {
                Some((Ending::Exited(0), _)) => Tree::members(steps.belongs_to(index)).is_empty(),
                ending => ending.is_some(),
            };
            self.wait_until(deadline, Some(LOOK_INTERVAL), |steps| {
                is_ready(steps) || is_over(steps)
            })?;
            self.read_pending(index);
            if !is_ready(self) {
                let actual = self.running[&index]
                    .ending
                    .map_or("the timeout came first".into(), |(ending, _)| {
                        format!("it ended first, with {ending}")
                    });
                let expected = format!(
                    "the step to become ready: {}",
                    judge::describe_readiness(&ready.value)
                );
                self.outcome.failures.push(judge::failure(
                    &self.job.scenario,
                    index,
                    Cause::Start,
                    ready.place.as_ref(),
                    expected,
                    actual,
                ));
                self.running.entry(index).and_modify(|running| running.is_judged = true);
                break;
            }
        }
        Ok(())
    }

    /// Lets a step run as far as it can.
    fn await_settling(&mut self, index: usize, longest: Duration) -> Result<(), RunError> {
        let (belongs, quiet_looks, calls) = (self.belongs_to(index), Cell::new(0), Cell::new(0));
        self.wait_until(Instant::now().checked_add(longest), Some(LOOK_INTERVAL), |steps| {
            // A program that waits for the supervisor sleeps too, but its calls go on.
            let count = steps.desk.lock().recorder.journal.count();
            let is_busy = calls.replace(count) != count
                || Tree::members(&belongs).iter().any(|member| process::is_busy(*member));
            quiet_looks.set(if is_busy { 0 } else { quiet_looks.get() + 1 });
            steps.running[&index].ending.is_some() || quiet_looks.get() == QUIET_LOOKS
        })
        .map(drop)
    }

    /// Whether the run has an object with this key, or with a name that matches.
    fn has_object(&self, object: &str) -> bool {
        use shmfault_engine::call::{Class, Object};
        let desk = self.desk.lock();
        let space = &desk.simulation.machine.space;
        let has_key = |key| {
            let find = |class: &Class| Some(class.object(key, system_v::by_key(*class, key)?));
            Class::ALL.iter().filter_map(find).any(|object| !space.is_foreign(object))
        };
        let glob = Glob::name(object);
        let matches = |name: &[u8]| glob.as_ref().is_ok_and(|glob| glob.has_name(name));
        vocabulary::number::key(object).is_ok_and(has_key)
            || shm_folder::names()
                .iter()
                .any(|name| matches(name) && !space.is_foreign(Object::Name(name)))
    }
}

/// The stream and the text that a readiness condition waits for, if it waits for output.
pub(super) fn awaited_output(ready: &Ready) -> Option<(usize, &str)> {
    match ready {
        Ready::Stdout(text) => Some((0, text)),
        Ready::Stderr(text) => Some((1, text)),
        Ready::File(_) | Ready::Object(_) | Ready::Fault(_) | Ready::Settled(_) => None,
    }
}
