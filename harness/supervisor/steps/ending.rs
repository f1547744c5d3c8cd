//! Waits for steps to end, and ends them.

use std::cell::Cell;
use std::time::{Duration, Instant};

use libc::{SIGINT, SIGKILL, SIGQUIT, SIGTERM};
use shmfault_engine::region::RUN_VARIABLE;

use super::{LOOK_INTERVAL, Steps};
use crate::os::process::{self, Descendant};
use crate::os::signals;
use crate::outcome::{Ending, RunError};
use crate::supervisor::tree::Tree;

/// How long the helpers of a program that has ended may stay busy before they are killed, and how
/// many looks in a row must find them asleep for them to count as daemons.
const GRACE: Duration = Duration::from_secs(1);
const IDLE_LOOKS: u32 = 3;

impl Steps<'_> {
    /// Recognises a step's processes, also those that have left their parent.
    pub(super) fn belongs_to(&self, step: usize) -> impl Fn(Descendant) -> bool + use<> {
        let (desk, root) = (self.desk, self.running[&step].pid);
        let has_ended = self.running[&step].ending.is_some();
        desk.lock().drain();
        move |child| {
            let by_group = || process::group(child.pid) == root;
            let by_variable = || {
                process::variable(child.pid, RUN_VARIABLE)
                    .is_some_and(|value| value.starts_with(format!("{step}:").as_bytes()))
            };
            // Each is asked by itself, as a parent that is exiting can no longer say whose it is.
            child.pid == root && !has_ended
                || desk
                    .lock()
                    .processes
                    .step_of(child.pid)
                    .map_or_else(|| by_group() || by_variable(), |seen| seen == step)
        }
    }

    pub(super) fn kill(&mut self, index: usize, step: usize, signal: i32) -> Result<(), RunError> {
        self.wait_until(Some(Instant::now()), None, |_| false)?;
        let (pid, has_ended) = (self.running[&step].pid, self.running[&step].ending.is_some());
        self.running.entry(step).and_modify(|running| running.sent.push(signal));
        self.desk.lock().processes.signalled_step(step, signal);
        let (belongs, ends_it) = (
            self.belongs_to(step),
            matches!(signal, SIGTERM | SIGINT | SIGQUIT) || signals::would_end(pid, signal),
        );
        if has_ended && Tree::members(&belongs).is_empty() {
            let id = crate::text::line(&self.job.scenario.steps[step].id);
            self.outcome
                .notes
                .push(format!("step {id} had already ended, so there was nothing to kill"));
        } else if signal == SIGKILL {
            self.tree.kill(belongs);
            self.take_endings();
        } else if has_ended {
            // What is left of it are daemons.
            process::descendants()
                .into_iter()
                .filter(|child| child.parent == process::own_pid() && belongs(*child))
                .for_each(|child| _ = process::signal(child.pid, signal));
            if matches!(signal, SIGTERM | SIGINT | SIGQUIT) {
                self.wait_until(self.deadline(index), Some(LOOK_INTERVAL), |_| {
                    Tree::members(&belongs).is_empty()
                })?;
            }
        } else {
            let _ = process::signal(-pid, signal).or_else(|_| process::signal(pid, signal));
            if ends_it {
                self.await_end(index, step)?;
            }
        }
        self.judge(index, step)
    }

    /// Waits for `step`'s program to end, within the timeout of the step `index`.
    pub(super) fn await_end(&mut self, index: usize, step: usize) -> Result<(), RunError> {
        let has_own = self.job.scenario.steps[index].timeout.is_some();
        if !self.wait_until(self.deadline(if has_own { index } else { step }), None, |steps| {
            steps.running[&step].ending.is_some()
        })? {
            let belongs = self.belongs_to(step);
            self.running
                .entry(step)
                .and_modify(|running| running.ending = Some((Ending::TimedOut, Instant::now())));
            self.tree.kill(belongs);
        }
        Ok(())
    }

    /// A background step has not hung until it has outlasted its timeout.
    pub(super) fn await_expected_hangs(&mut self) -> Result<(), RunError> {
        let must_hang = |step: &usize| {
            let expect = &self.job.scenario.steps[*step].expect;
            expect.hangs.as_ref().is_some_and(|hangs| hangs.value) && expect.exit.is_none()
        };
        let is_going_well = self.outcome.failures.is_empty();
        let steps: Vec<_> =
            self.running.keys().copied().filter(|step| is_going_well && must_hang(step)).collect();
        steps.into_iter().try_for_each(|step| self.await_end(step, step))
    }

    /// A program may leave a helper that tidies up once it has gone, as Python's resource tracker
    /// does. Killing that at once would make what is left depend on a race.
    pub(super) fn let_helpers_finish(&mut self) -> Result<(), RunError> {
        if !self.tree.reap() {
            return Ok(());
        }
        let living = self.running.iter().filter(|(_, running)| running.ending.is_none());
        let living: Vec<_> = living.map(|(step, _)| self.belongs_to(*step)).collect();
        let is_left_behind = |child: Descendant| {
            child.parent == process::own_pid() && !living.iter().any(|belongs| belongs(child))
        };
        let idle_looks = Cell::new(0);
        let are_done = |_: &Steps| {
            let helpers = Tree::members(is_left_behind);
            idle_looks.set(if helpers.iter().any(|pid| process::is_busy(*pid)) {
                0
            } else {
                idle_looks.get() + 1
            });
            helpers.is_empty() || idle_looks.get() >= IDLE_LOOKS
        };
        self.wait_until(Some(Instant::now() + GRACE), Some(LOOK_INTERVAL), are_done).map(drop)
    }
}
