//! Compiles a scenario into the plan that the back ends follow.

use std::alloc::{Layout, alloc_zeroed, handle_alloc_error};
use std::os::unix::ffi::OsStrExt;

use shmfault_engine::call::SHM_FOLDER;
use shmfault_engine::op::Op::*;
use shmfault_engine::op::{Family, Op, Ops, Traits};
use shmfault_engine::plan::{Action, Ask, Features, MAGIC, MAX_FAULTS, MAX_RULES, Objects, Plan};

use super::job::Job;
use crate::faults::{Glob, Selector, Subscriptions, Traps};
use crate::options::Backend;
use crate::os::{self, maps, process, ptrace};
use crate::outcome::RunError;
use crate::text;

/// How many of each step's stores `Options::find_stores` records.
const SURVEYED_STORES: u64 = 10_000;

pub struct Compiled {
    pub plan: &'static Plan,
    /// How much of the plan's arrays is in use.
    pub rule_count: usize,
    pub text_len: usize,
    pub traps: Traps,
}

/// A plan of zeroes, of which only the pages that get written cost anything.
fn blank_plan() -> &'static mut Plan {
    // The allocator would clear over-aligned memory by hand, so the alignment is done here.
    let layout = Layout::new::<[u8; size_of::<Plan>() + align_of::<Plan>()]>();
    // SAFETY: the memory is never freed, has room for an aligned plan, and zeroes are a valid one.
    unsafe {
        let memory = alloc_zeroed(layout);
        if memory.is_null() {
            handle_alloc_error(layout);
        }
        &mut *memory.add(memory.align_offset(align_of::<Plan>())).cast()
    }
}

/// Lists each operation's rules, of those in `rules`.
fn index(plan: &mut Plan, rules: impl Iterator<Item = usize> + Clone) {
    let mut next = 0;
    for op in Op::ALL.iter().copied() {
        let first = next;
        plan.head.first_rule[op as usize] = first as u32;
        for rule in rules.clone().filter(|rule| plan.rules[*rule].ops.contains(op)) {
            plan.order[next] = rule as u16;
            next += 1;
        }
        let listed = plan.order[first..next].iter().map(|it| (it, &plan.rules[usize::from(*it)]));
        let mut local = listed.filter(|(_, rule)| rule.action() != Action::Ask);
        plan.head.sole_errors[op as usize] = match (local.next(), local.next()) {
            (Some((index, rule)), None)
                if rule.action() == Action::Error && rule.conditional == 0 =>
            {
                index + 1
            }
            _ => 0,
        };
    }
    plan.head.first_rule[Op::COUNT] = next as u32;
}

/// Subscribes to the calls that expectations and reports need, and returns the operations to record.
fn add_recording(to: &mut Subscriptions, job: &Job) -> Ops {
    let Job { scenario, options, .. } = job;
    let shows_calls = options.trace.is_some() || options.keep_calls > 0 || options.find_places;
    let mut wanted = if shows_calls { Ops::USUAL } else { Ops::NONE };
    for step in &scenario.steps {
        for pattern in step.expect.calls.iter().chain(&step.expect.never).map(|it| &it.value) {
            let op = Ops::of(&[pattern.op()]);
            wanted = wanted.union(op);
            if pattern.has_path() {
                to.ask_about(
                    Selector { path: Some(Glob::plain("*")), ..Selector::of(op) },
                    Ask::empty(),
                );
            }
        }
    }
    if options.keep_calls > 0 {
        to.ask_on(Objects::ANY_KEY, Selector::of(Ops::of(&[Shmat, Shmdt, Mprotect])), Ask::AFTER);
    }
    if wanted.overlaps(Ops::with(Traits::IN_LIBC)) {
        let locks = Selector::of(wanted.intersection(Ops::with(Traits::IN_LIBC)));
        to.ask_on(Objects::ANONYMOUS, locks, Ask::empty());
        to.features |= Features::ANONYMOUS;
    }
    to.traps.ops = to.traps.ops.union(wanted);
    to.features.set(Features::RECORD_ALL, !options.transparent || !wanted.is_empty());
    to.features.set(Features::STACKS, options.find_places);
    to.features.set(Features::RECORD_AT_ONCE, options.trace.is_some());
    let context = if options.transparent {
        Ops::SYSTEM_V.union(Ops::of(&[Open, Unlink]))
    } else {
        Ops::USUAL
    };
    let selected =
        scenario.faults.iter().fold(Ops::NONE, |ops, fault| ops.union(fault.selector.ops));
    wanted.union(context).union(selected.without(Ops::family(Family::Cpu)))
}

/// Subscribes to the calls that create objects, which the space has to see.
fn add_creations(to: &mut Subscriptions, is_private: bool) {
    let creating = Ops::with(Traits::CREATES);
    if is_private {
        // A miss on a name that exists outside is to be explained.
        to.traps.ops = to.traps.ops.union(Ops::of(&[Open]));
        return to.ask(creating.without(Ops::family(Family::File)), Ask::BOTH);
    }
    to.ask(creating.without(Ops::of(&[Open])), Ask::BOTH);
    for flags in [libc::O_CREAT as u64, libc::O_TMPFILE as u64] {
        to.ask_about(
            Selector { flags, flags_mask: flags, ..Selector::of(Ops::of(&[Open])) },
            Ask::BOTH,
        );
    }
}

/// Why the run cannot watch stores, if it cannot.
fn obstacle_to_stores(job: &Job) -> Option<&'static str> {
    if job.options.backend == Backend::Preload {
        Some("the preload back end cannot see `store`; leave out `--backend preload`")
    } else if !cfg!(target_arch = "x86_64") {
        Some("`store` can be seen only on x86-64")
    } else if !ptrace::has_keys() {
        Some("`store` needs protection keys, which this machine lacks (`ospke` in /proc/cpuinfo)")
    } else {
        None
    }
}

/// Has the tracer watch stores if anything asks for them, and returns the operations to record.
fn add_stores(to: &mut Subscriptions, job: &Job) -> Result<Ops, RunError> {
    let Job { scenario, options, .. } = job;
    let expects = scenario.steps.iter().map(|step| &step.expect);
    let mut patterns = expects.flat_map(|expect| expect.calls.iter().chain(&expect.never));
    let is_expected = patterns.any(|pattern| pattern.value.op() == Store);
    let is_needed = is_expected || scenario.faults.iter().any(|fault| fault.selects_op(Store));
    let is_surveyed = options.find_places && options.find_stores;
    if !is_needed && !is_surveyed {
        return Ok(Ops::NONE);
    }
    if let Some(obstacle) = obstacle_to_stores(job) {
        return if is_needed { Err(RunError::Usage(obstacle.into())) } else { Ok(Ops::NONE) };
    }
    to.features |= Features::STORES;
    to.features.set(Features::STORES_ARE_OPTIONAL, !is_needed);
    to.traps.stores = true;
    let store = Ops::of(&[Store]);
    if is_expected || is_surveyed {
        to.traps.recorded_stores = if is_expected { u64::MAX } else { SURVEYED_STORES };
        to.ask_on(Objects::ANY_STORED, Selector::of(store), Ask::empty());
    }
    Ok(store)
}

pub fn compile(job: &Job, is_private: bool, is_enforced: bool) -> Result<Compiled, RunError> {
    let faults = &job.scenario.faults;
    let mut all = Subscriptions::of(faults, is_enforced);
    let recorded = add_recording(&mut all, job).union(add_stores(&mut all, job)?);
    add_creations(&mut all, is_private);
    all.features.set(Features::FOREIGN_OBJECTS, !is_private || !job.work.kept.is_empty());
    all.features.set(Features::FAULT_EXISTING, job.options.fault_existing);
    all.features.set(Features::NEVER_TRACE, job.options.backend == Backend::Preload);
    if job.options.backend != Backend::Auto {
        all.features.set(Features::ALWAYS_TRACE, job.options.backend == Backend::Seccomp);
    }

    let plan = blank_plan();
    let head = &mut plan.head;
    head.magic = MAGIC;
    head.seed = job.seed;
    head.started = os::now();
    head.supervisor = process::own_pid();
    head.shm_device = rustix::fs::stat(SHM_FOLDER).map_or(u64::MAX, |status| status.st_dev);
    head.text_device = rustix::fs::stat(&job.folder.path).map_or(u64::MAX, |status| status.st_dev);
    head.fault_count = faults.len() as u32;
    head.features = all.features;
    head.recorded = recorded;
    // The shim has to see objects opened and mapped to know them by descriptor and by address later.
    let needed = all.rules.iter().fold(recorded, |ops, rule| ops.union(rule.ops));
    let mapping =
        if needed.overlaps(Ops::family(Family::Mapping)) { Ops::of(&[Mmap]) } else { Ops::NONE };
    head.watched = needed.union(mapping).union(Ops::of(&[Open, Shmat, Shmdt, Munmap]));
    head.shim = all.span(job.folder.shim().as_os_str().as_bytes());
    head.real_shm_folder = all.span(maps::real_shm_folder().as_bytes());
    head.title = all.span(text::cut(&job.scenario.name, 200).as_bytes());

    let rule_count = all.rules.len();
    let text_len = all.text.len();
    if faults.len() > MAX_FAULTS || rule_count > MAX_RULES || text_len > plan.text.len() {
        return Err(RunError::Usage(format!(
            "the faults are too many or too long: at most {MAX_FAULTS}, with {} KiB of selectors",
            plan.text.len() >> 10
        )));
    }
    plan.rules[..rule_count].copy_from_slice(&all.rules);
    plan.text[..text_len].copy_from_slice(&all.text);
    index(plan, 0..rule_count);
    Ok(Compiled { plan, rule_count, text_len, traps: all.traps })
}

impl Compiled {
    /// A copy of the plan without the faults that only the shim can deliver.
    pub fn for_tracer(&self, job: &Job) -> &'static Plan {
        let Compiled { plan, rule_count, text_len, .. } = *self;
        let copy = blank_plan();
        copy.head = plan.head;
        copy.rules[..rule_count].copy_from_slice(&plan.rules[..rule_count]);
        copy.text[..text_len].copy_from_slice(&plan.text[..text_len]);
        let is_delivered = |rule: &usize| {
            job.scenario.faults.get(*rule).is_none_or(|it| it.needs_shim().is_none())
        };
        index(copy, (0..rule_count).filter(is_delivered));
        copy
    }
}
