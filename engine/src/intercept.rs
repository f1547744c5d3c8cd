//! The life of one call, the same for every back end.

use core::sync::atomic::Ordering::Relaxed;

use crate::call::{Call, CallResult, Caller, Object};
use crate::mail::{NO_FAULT, Reply, Topic};
use crate::op::Op;
use crate::plan::{Features, Plan, Rule, action};
use crate::region::Live;

/// How many calls are recorded when nobody needs them all: enough to say what came close to a
/// fault that never fired.
pub const SAMPLE: u32 = 256;

/// What a back end does for the engine.
pub trait Backend {
    fn caller(&self) -> Caller<'_>;
    /// CLOCK_MONOTONIC, in nanoseconds.
    fn now(&self) -> u64;
    fn sleep(&mut self, nanoseconds: u64);
    fn signal(&mut self, signal: i32);
    /// Tells the supervisor of the call, and waits for its reply if the topic is a question. The
    /// back end keeps any other path, key or size for `perform`, and any edit to the call's answer.
    fn send(&mut self, topic: Topic, call: &Call, result: CallResult, fault: u16) -> Reply;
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
#[derive(Default)]
struct Decision {
    errno: i32,
    fault: u16,
    selected: bool,
    ask: u64,
    delay: u64,
    signal_before: i32,
    signal_after: i32,
    mapping: Mapping,
}

/// Decides on `call`, has the back end carry that out, and returns what the target is to see.
pub fn intercept(plan: &Plan, live: &Live, backend: &mut impl Backend, call: &Call) -> CallResult {
    let decision = decide(plan, live, backend, call);
    carry_out(plan, live, backend, call, decision)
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
    let (tally, rule) = (live.tallies.get(index)?, plan.rules.get(index)?);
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
        && plan.rules_on(op).all(|(_, rule)| rule.action == action::ASK && is_dormant(live, rule))
}

fn is_dormant(live: &Live, rule: &Rule) -> bool {
    rule.value & action::ASK_IF_ALTERED != 0 && live.altered.load(Relaxed) == 0
}

#[inline(always)]
fn decide(plan: &Plan, live: &Live, backend: &mut impl Backend, call: &Call) -> Decision {
    let mut decision = Decision { fault: NO_FAULT, ..Decision::default() };
    for (index, rule) in plan.rules_on(call.op) {
        if !plan.selects(rule, call, &backend.caller()) {
            continue;
        }
        decision.selected = true;
        if rule.action == action::ASK {
            if !is_dormant(live, rule) {
                decision.ask |= rule.value;
            }
            continue;
        }
        let Some(tally) = live.tallies.get(index) else { continue };
        let mut is_vouched_for =
            || backend.send(Topic::IsForeign, call, Ok(0), NO_FAULT).verdict == Reply::PROCEED;
        if !is_perceptible(rule, call)
            || !(is_known_to_be_faultable(plan, live, call, rule) || is_vouched_for())
        {
            continue;
        }
        // A call fails only once. A later error still counts the call, so that `when` holds.
        if decision.errno != 0
            && !matches!(rule.action, action::DELAY | action::SIGNAL_BEFORE | action::SIGNAL_AFTER)
        {
            if tally.is_enabled() {
                tally.matched.fetch_add(1, Relaxed);
            }
            continue;
        }
        if !tally.fire(plan, index, rule, || backend.now()) {
            continue;
        }
        if tally.witnessed.load(Relaxed) == 0 {
            backend.send(Topic::Fired, call, Ok(0), index as u16);
            tally.witnessed.store(1, Relaxed);
        }
        decision.fault = index as u16;
        match rule.action {
            action::ERROR => decision.errno = rule.value as i32,
            action::DELAY => decision.delay = decision.delay.saturating_add(rule.value),
            action::SIGNAL_BEFORE => decision.signal_before = rule.value as i32,
            action::SIGNAL_AFTER => decision.signal_after = rule.value as i32,
            action::BUS => decision.mapping.bus_from = Some(rule.value),
            action::GUARD => decision.mapping.guard = true,
            action::OCCUPY => decision.mapping.occupy = true,
            _ => {}
        }
    }
    decision
}

/// A fault that could change nothing about this call must not count as fired.
#[inline(always)]
fn is_perceptible(rule: &Rule, call: &Call) -> bool {
    match rule.action {
        action::BUS => rule.value < call.args.size,
        action::OCCUPY => call.args.address != 0,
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
        && matches!(rule.action, action::ERROR | action::DELAY)
    {
        return true;
    }
    let (entry, fingerprint) = live.own_entry(&call.object);
    entry.load(Relaxed) == fingerprint
}

fn carry_out(
    plan: &Plan,
    live: &Live,
    backend: &mut impl Backend,
    call: &Call,
    decision: Decision,
) -> CallResult {
    if !decision.selected && matches!(call.object, Object::Path(_) | Object::Anonymous) {
        return backend.perform(call, decision.mapping);
    }
    let mut fault = decision.fault;
    if decision.delay != 0 {
        backend.sleep(decision.delay);
    }
    if decision.signal_before != 0 {
        // The caller may not live to be recorded later. If it does, the call is tried again.
        record(plan, live, backend, call, Err(libc::EINTR), fault);
        backend.signal(decision.signal_before);
    }
    let mut ask = |backend: &mut _, topic, call: &Call, result: CallResult| {
        let reply: Reply = Backend::send(backend, topic, call, result, NO_FAULT);
        fault = fault.min(reply.fault);
        match reply.verdict {
            Reply::FAIL => Some(Err(reply.value as i32)),
            Reply::RETURN => Some(Ok(reply.value)),
            _ => None,
        }
    };
    let mut call = *call;
    // A result that stands in for making the call.
    let mut given = (decision.errno != 0).then_some(Err(decision.errno));
    if given.is_none() && decision.ask & action::ASK_BEFORE != 0 {
        given = ask(backend, Topic::Before, &call, Ok(0));
    }
    let mut result = given.unwrap_or(Ok(0));
    if result.is_ok() {
        if call.op == Op::Open && matches!(call.object, Object::Name(_)) {
            live.objects_opened.store(1, Relaxed);
        }
        result = given.unwrap_or_else(|| backend.perform(&call, decision.mapping));
        if let (
            Op::Shmget | Op::Semget,
            Ok(found),
            Object::Segment { id, .. } | Object::Semaphores { id, .. },
        ) = (call.op, result, &mut call.object)
        {
            *id = found as i32;
        }
        if decision.ask & action::ASK_AFTER != 0 {
            result = ask(backend, Topic::After, &call, result).unwrap_or(result);
        }
    }
    record(plan, live, backend, &call, result, fault);
    if decision.signal_after != 0 {
        backend.signal(decision.signal_after);
    }
    result
}

#[inline(always)]
fn record(
    plan: &Plan,
    live: &Live,
    backend: &mut impl Backend,
    call: &Call,
    result: CallResult,
    fault: u16,
) {
    let all = plan.head.features.has(Features::RECORD_ALL);
    if (all || live.sampled.load(Relaxed) < SAMPLE)
        && (fault != NO_FAULT || plan.head.recorded.contains(call.op))
    {
        if !all {
            live.sampled.fetch_add(1, Relaxed);
        }
        backend.send(Topic::Record, call, result, fault);
    }
}
