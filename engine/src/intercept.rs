//! The life of one call, the same for every back end.
//!
//! A call passes three stages: [`Passage::decide`], [`Passage::enter`] before the kernel makes it,
//! and [`Passage::leave`] after. The shim goes through them in one breath, in [`intercept`]. The
//! tracer serves many threads at once, so it keeps each thread's `Passage` between the stages.

use core::sync::atomic::Ordering::Relaxed;

use crate::call::{Call, CallResult, Caller, Object};
use crate::message::{FaultIndex, Message, Reply};
use crate::op::{Op, Traits};
use crate::plan::{Action, Ask, Features, Plan, Rule};
use crate::region::{Live, Tally};

/// How many calls are recorded when nobody needs them all: enough to say what came close to a
/// fault that never fired.
pub const SAMPLE: u32 = 256;

/// What a back end does for the engine.
pub trait Backend {
    fn caller(&self) -> Caller<'_>;
    /// CLOCK_MONOTONIC, in nanoseconds.
    fn now(&self) -> u64;
    /// False where the kernel would drop the signal, as it does for the init of a pid namespace.
    fn would_feel(&self, signal: i32) -> bool;
    /// Tells the supervisor, and waits for its reply to a question. The back end itself applies any
    /// other path, key, flags or size, and any edit to the call's answer.
    fn send(&mut self, message: Message) -> Reply<()>;
}

/// A back end that runs on the calling thread itself.
pub trait InThread: Backend {
    fn sleep(&mut self, nanoseconds: u64);
    /// Returns once the fault has been resumed.
    fn pause(&mut self, fault: FaultIndex);
    fn signal(&mut self, signal: i32);
    /// Makes the real call.
    fn perform(&mut self, call: &Call, mapping: Mapping) -> CallResult;
}

/// What to do to the memory that a call maps.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mapping {
    pub bus_from: Option<u64>,
    pub guard: bool,
    pub occupy: bool,
}

/// What the rules want done to one call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Passage {
    /// Nanoseconds to wait before the call.
    pub delay: u64,
    pub pause_before: Option<FaultIndex>,
    pub pause_after: Option<FaultIndex>,
    pub signal_before: Option<i32>,
    pub signal_after: Option<i32>,
    pub mapping: Mapping,
    errno: Option<i32>,
    fault: Option<FaultIndex>,
    ask: Ask,
    /// Calls on memory and files that are not shared are of interest only to a rule that selects them.
    is_of_interest: bool,
}

/// Takes a call through all its stages, and returns what the target is to see.
pub fn intercept(plan: &Plan, live: &Live, backend: &mut impl InThread, call: &Call) -> CallResult {
    let mut passage = Passage::decide(plan, live, backend, call);
    if passage.delay != 0 {
        backend.sleep(passage.delay);
    }
    if let Some(fault) = passage.pause_before {
        backend.pause(fault);
    }
    if let Some(signal) = passage.signal_before {
        passage.announce_signal_before(plan, live, backend, call);
        backend.signal(signal);
    }
    let given = passage.enter(live, backend, call);
    let result = given.unwrap_or_else(|| backend.perform(call, passage.mapping));
    // The last holder of a robust mutex has died, but the lock is taken all the same.
    if call.op.is(Traits::ACQUIRES) && matches!(result, Ok(_) | Err(libc::EOWNERDEAD)) {
        passage.apply(plan, live, backend, call, true);
    }
    let result = passage.leave(plan, live, backend, call, result);
    if let Some(fault) = passage.pause_after {
        backend.pause(fault);
    }
    if let Some(signal) = passage.signal_after {
        backend.signal(signal);
    }
    result
}

impl Passage {
    /// Applies the rules, and counts the faults that fire.
    #[inline(always)]
    pub fn decide(plan: &Plan, live: &Live, backend: &mut impl Backend, call: &Call) -> Passage {
        let is_shared =
            !matches!(call.object, Object::Path(_) | Object::Anonymous | Object::Private);
        let mut passage = Passage { is_of_interest: is_shared, ..Passage::default() };
        passage.apply(plan, live, backend, call, false);
        passage
    }

    /// The rules that act after a lock is taken are applied only then, with `has_lock`.
    #[inline(always)]
    fn apply(
        &mut self,
        plan: &Plan,
        live: &Live,
        backend: &mut impl Backend,
        call: &Call,
        has_lock: bool,
    ) {
        for (index, rule) in plan.rules_on(call.op) {
            let waits_for_lock = call.op.is(Traits::ACQUIRES) && rule.action().is_after();
            if waits_for_lock != has_lock || !plan.selects(rule, call, &backend.caller()) {
                continue;
            }
            self.is_of_interest = true;
            let action = rule.action();
            if action == Action::Ask {
                if !is_dormant(live, rule) {
                    self.ask |= Ask::from_bits_retain(rule.value);
                }
                continue;
            }
            let Some(tally) = live.tallies.get(index) else { continue };
            if tally.is_resumed() || !is_perceptible(backend, rule, call) {
                continue;
            }
            if !is_known_to_be_faultable(plan, live, call, rule)
                && !backend.send(Message::IsForeign(*call)).change.is_none()
            {
                continue;
            }
            // A call fails only once. A later error still counts the call, so that `when` holds.
            let goes_with_error =
                action.only_waits() || matches!(action, Action::SignalBefore | Action::SignalAfter);
            if self.errno.is_some() && !goes_with_error {
                if tally.is_enabled() {
                    ordinal_in_process(backend, tally, index, rule);
                    tally.matched.fetch_add(1, Relaxed);
                }
                continue;
            }
            let in_process = ordinal_in_process(backend, tally, index, rule);
            if !tally.fire(plan, index, rule, in_process, || backend.now()) {
                continue;
            }
            if tally.witnessed.load(Relaxed) == 0 {
                backend.send(Message::Fired { fault: index as FaultIndex });
                tally.witnessed.store(1, Relaxed);
            }
            self.add(index as FaultIndex, action, rule.value);
        }
    }

    /// For a call that the faults have seen already, and the supervisor has to see again.
    pub fn only_asking() -> Passage {
        Passage { ask: Ask::BOTH, ..Passage::default() }
    }

    pub fn record_only_if_faulted(&mut self) {
        self.is_of_interest = false;
    }

    #[inline(always)]
    fn add(&mut self, fault: FaultIndex, action: Action, value: u64) {
        self.fault = Some(fault);
        match action {
            Action::Error => self.errno = Some(value as i32),
            Action::Delay => self.delay = self.delay.saturating_add(value),
            Action::PauseBefore => self.pause_before = Some(fault),
            Action::PauseAfter => self.pause_after = Some(fault),
            Action::SignalBefore => self.signal_before = Some(value as i32),
            Action::SignalAfter => self.signal_after = Some(value as i32),
            Action::Bus => self.mapping.bus_from = Some(value),
            Action::Guard => self.mapping.guard = true,
            Action::Occupy => self.mapping.occupy = true,
            Action::Ask => {}
        }
    }

    /// To be called before `signal_before` is sent, as the caller may not live to be recorded later.
    pub fn announce_signal_before(
        &self,
        plan: &Plan,
        live: &Live,
        backend: &mut impl Backend,
        call: &Call,
    ) {
        self.record(plan, live, backend, call, Err(libc::EINTR));
        if let Some(signal) = self.signal_before {
            backend.send(Message::Signalled { signal });
        }
    }

    /// The result to give without making the call, if there is one.
    pub fn enter(
        &mut self,
        live: &Live,
        backend: &mut impl Backend,
        call: &Call,
    ) -> Option<CallResult> {
        let given = match self.errno {
            Some(errno) => Some(Err(errno)),
            None if self.ask.contains(Ask::BEFORE) => self.ask(backend, Message::Before(*call)),
            None => None,
        };
        if let Some(Err(_)) = given {
            self.ask.remove(Ask::AFTER);
        } else if call.op == Op::Open && matches!(call.object, Object::Name(_)) {
            live.objects_opened.store(1, Relaxed);
        }
        given
    }

    /// Whether [`Passage::leave`] has anything to do.
    pub fn needs_result(&self, plan: &Plan, live: &Live, call: &Call) -> bool {
        self.ask.contains(Ask::AFTER)
            || self.signal_after.is_some()
            || self.pause_after.is_some()
            || self.is_recorded(plan, live, call)
    }

    /// Returns the result that the target is to see.
    pub fn leave(
        &mut self,
        plan: &Plan,
        live: &Live,
        backend: &mut impl Backend,
        call: &Call,
        mut result: CallResult,
    ) -> CallResult {
        let mut call = *call;
        if let (true, Ok(id), Some((class, key, _))) =
            (call.op.is(Traits::LOOKUP), result, call.object.system_v())
        {
            call.object = class.object(key, id as i32);
        }
        if self.ask.contains(Ask::AFTER) {
            result = self.ask(backend, Message::After { call, result }).unwrap_or(result);
        }
        self.record(plan, live, backend, &call, result);
        if let Some(signal) = self.signal_after {
            backend.send(Message::Signalled { signal });
        }
        result
    }

    fn ask(&mut self, backend: &mut impl Backend, question: Message) -> Option<CallResult> {
        let reply = backend.send(question);
        self.fault = self.fault.into_iter().chain(reply.fault).min();
        reply.change.result()
    }

    #[inline(always)]
    fn is_recorded(&self, plan: &Plan, live: &Live, call: &Call) -> bool {
        let is_wanted = self.is_of_interest
            && call.object != Object::Private
            && plan.head.recorded.contains(call.op);
        (plan.head.features.has(Features::RECORD_ALL) || live.sampled.load(Relaxed) < SAMPLE)
            && (self.fault.is_some() || is_wanted)
    }

    fn record(
        &self,
        plan: &Plan,
        live: &Live,
        backend: &mut impl Backend,
        call: &Call,
        result: CallResult,
    ) {
        if !self.is_recorded(plan, live, call) {
            return;
        }
        if !plan.head.features.has(Features::RECORD_ALL) {
            live.sampled.fetch_add(1, Relaxed);
        }
        backend.send(Message::Record { call: *call, result, fault: self.fault });
    }
}

/// A short cut for retry loops: the errno, if all that [`intercept`] would do is to count a lasting
/// error once more. Otherwise it changes nothing.
#[inline(always)]
pub fn repeat_error<'a>(
    plan: &Plan,
    live: &Live,
    call: &Call,
    caller: impl FnOnce() -> Caller<'a>,
) -> Option<i32> {
    let index = usize::from(plan.head.sole_errors[call.op as usize]).wrapping_sub(1);
    let tally = live.tallies.get(index)?;
    let rule = plan.rules.get(index)?;
    // The sample fills up only if not every call is recorded.
    let is_plain = live.sampled.load(Relaxed) >= SAMPLE
        && tally.is_enabled()
        && tally.witnessed.load(Relaxed) != 0
        && plan.selects_call(rule, call)
        && (rule.takes_any_caller() || plan.selects_caller(rule, &caller()))
        && is_known_to_be_faultable(plan, live, call, rule);
    is_plain.then(|| {
        tally.fired.fetch_add(1, Relaxed);
        rule.value as i32
    })
}

/// Whether [`intercept`] would only make the call, whatever its object, which then need not be
/// looked up.
pub fn is_idle(plan: &Plan, live: &Live, op: Op) -> bool {
    (live.sampled.load(Relaxed) >= SAMPLE || !plan.head.recorded.contains(op))
        && plan.rules_on(op).all(|(_, rule)| rule.action() == Action::Ask && is_dormant(live, rule))
}

/// Counts a call in its own process, if the rule asks for that. The supervisor keeps these counts, as
/// they have to outlast an exec.
fn ordinal_in_process(
    backend: &mut impl Backend,
    tally: &Tally,
    fault: usize,
    rule: &Rule,
) -> Option<u64> {
    if rule.is_per_process == 0 || !tally.is_enabled() {
        return None;
    }
    let reply = backend.send(Message::Ordinal { fault: fault as FaultIndex });
    Some(reply.change.result()?.ok()? as u64)
}

fn is_dormant(live: &Live, rule: &Rule) -> bool {
    rule.value & Ask::IF_ALTERED.bits() != 0 && live.altered.load(Relaxed) == 0
}

/// A fault that could change nothing about this call must not count as fired.
#[inline(always)]
fn is_perceptible(backend: &impl Backend, rule: &Rule, call: &Call) -> bool {
    match rule.action() {
        Action::Bus => rule.value < call.args.size,
        Action::Occupy => call.args.address != 0,
        Action::SignalBefore | Action::SignalAfter => backend.would_feel(rule.value as i32),
        _ => true,
    }
}

#[inline(always)]
fn is_known_to_be_faultable(plan: &Plan, live: &Live, call: &Call, rule: &Rule) -> bool {
    let features = plan.head.features;
    if !features.has(Features::FOREIGN_OBJECTS) || !call.object.has_owner() {
        return true;
    }
    // Killing a process in the middle of someone else's object could damage that object.
    if features.has(Features::FAULT_EXISTING)
        && (rule.action() == Action::Error || rule.action().only_waits())
    {
        return true;
    }
    let (entry, fingerprint) = live.own_entry(&call.object);
    entry.load(Relaxed) == fingerprint
}
