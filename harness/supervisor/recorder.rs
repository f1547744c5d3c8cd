//! Turns records into calls, for the journal, the trace and `explore`.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::time::Duration;

use shmfault_engine::message::{FaultIndex, Frames, Sender};
use shmfault_engine::op::Traits;

use super::job::Job;
use super::sites::Sites;
use crate::faults::machine::{Answer, Machine, Simulation};
use crate::judge::Journal;
use crate::outcome::{Call, Object};
use crate::space::Attempt;
use crate::text;

const MISSES_KEPT: usize = 8;

pub struct Recorder {
    job: &'static Job,
    pub journal: Journal<'static>,
    pub sites: Sites,
    /// What programs looked for in vain, though the machine has it.
    pub hidden: BTreeSet<Object>,
    trace: Vec<u8>,
    /// By thread, the attach count just after the call that is about to be recorded.
    counts: HashMap<i32, u64>,
}

impl Recorder {
    pub fn new(job: &'static Job) -> Recorder {
        Recorder {
            job,
            journal: Journal::new(&job.scenario, job.options.keep_calls),
            sites: Sites::default(),
            hidden: BTreeSet::new(),
            trace: Vec::new(),
            counts: HashMap::new(),
        }
    }

    /// For a timeline, which shows the count after each attach and detach.
    pub fn note_count(&mut self, simulation: &mut Simulation, attempt: &Attempt) {
        if self.job.options.keep_calls > 0
            && let Some(count) = simulation.peek_count(attempt)
        {
            self.counts.insert(attempt.tid, count);
        }
    }

    pub fn record(
        &mut self,
        machine: &Machine,
        attempt: &Attempt,
        fault: Option<FaultIndex>,
        answer: &Answer,
        (sender, time, frames): (&Sender, u64, &Frames),
    ) {
        let Job { scenario, options, .. } = self.job;
        let args = attempt.call.args;
        let told =
            if let Answer::Segment(status) = answer { Some(status.shm_nattch) } else { None };
        let call = Call {
            time: Duration::from_nanos(time.saturating_sub(machine.faults.plan.head.started)),
            pid: attempt.pid,
            exe: String::from_utf8_lossy(attempt.caller.exe[0]).into_owned(),
            step: usize::from(attempt.caller.step).min(scenario.steps.len().saturating_sub(1)),
            op: attempt.call.op,
            object: attempt.call.object.into(),
            cmd: args.cmd,
            flags: args.flags,
            size: args.size,
            errno: attempt.result.err().unwrap_or(0),
            nattch: told.or(self.counts.remove(&attempt.tid)),
            fault: fault
                .and_then(|it| scenario.faults.get(usize::from(it)))
                .map(|it| it.id.clone()),
        };
        let is_miss =
            call.errno == libc::ENOENT || call.errno == libc::EINVAL && !call.op.is(Traits::LOOKUP);
        if is_miss
            && call.fault.is_none()
            && self.hidden.len() < MISSES_KEPT
            && machine.space.hides(attempt.call.object)
        {
            self.hidden.insert(call.object.clone());
        }
        if options.find_places {
            self.sites.record(sender, frames, &call);
        }
        if options.trace.is_some() {
            self.write_trace(&call);
        }
        self.journal.record(call);
    }

    fn write_trace(&mut self, call: &Call) {
        let Job { scenario, options, .. } = self.job;
        let origin = match options.transparent {
            true => String::new(),
            false => format!("{}/{} ", scenario.name, scenario.steps[call.step].id),
        };
        let line = format!("{:10.6} {origin}{}", call.time.as_secs_f64(), call.in_full());
        let _ = writeln!(self.trace, "{}", text::defuse(text::line(line)));
    }

    /// Writes out the trace in whole lines, as parallel runs share the file.
    pub fn flush(&mut self) {
        if let Some(mut file) = self.job.options.trace.as_deref().filter(|_| !self.trace.is_empty())
        {
            let _ = file.write_all(&std::mem::take(&mut self.trace));
        }
    }
}
