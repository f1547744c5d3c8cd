//! Compiles a scenario into the rules that the back ends follow.
//!
//! Fault N is rule N. The rules of [`consulting`] come after those.

mod consulting;

use std::alloc::{Layout, alloc_zeroed, handle_alloc_error};
use std::ffi::CStr;
use std::os::unix::ffi::OsStrExt;

use shmfault_engine::call::SHM_FOLDER;
use shmfault_engine::op::Op::*;
use shmfault_engine::op::{Family, Op, Ops};
use shmfault_engine::plan::action::*;
use shmfault_engine::plan::{Features, MAGIC, MAX_FAULTS, Pattern, Plan, Rule, Span, subject};
use shmfault_engine::trigger::When;
use shmfault_shim::locate::is_kernel_path;
use shmfault_shim::program::{self, Program};

use super::sandbox::Sandbox;
use crate::Backend;
use crate::kernel::{self, process};
use crate::run::RunError;
use crate::run::job::Job;
use crate::scenario::{Effect, Fault, Glob, Key, Leak, Selector};
use crate::seccomp::{self, Traps};

const BOTH: u64 = ASK_BEFORE | ASK_AFTER;

pub struct Compiled {
    pub plan: &'static Plan,
    /// How much of the plan's arrays is in use.
    pub rule_count: usize,
    pub text_len: usize,
    /// Makes the plan without what seccomp cannot deliver.
    pub for_seccomp: Box<dyn Fn() -> &'static Plan + Send>,
}

#[derive(Default)]
struct Builder {
    rules: Vec<Rule>,
    text: Vec<u8>,
    features: u32,
    traps: Traps,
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

/// Lists each operation's rules, but for those that `keep` refuses.
fn index(plan: &mut Plan, rule_count: usize, keep: impl Fn(usize, Op) -> bool) {
    let mut next = 0;
    for op in Op::ALL {
        plan.head.first_rule[*op as usize] = next as u32;
        for rule in
            (0..rule_count).filter(|rule| plan.rules[*rule].ops.contains(*op) && keep(*rule, *op))
        {
            plan.order[next] = rule as u16;
            next += 1;
        }
        let listed = &plan.order[plan.head.first_rule[*op as usize] as usize..next];
        let mut local = listed
            .iter()
            .map(|index| (index, &plan.rules[usize::from(*index)]))
            .filter(|(_, rule)| rule.action != ASK);
        plan.head.sole_errors[*op as usize] = match (local.next(), local.next()) {
            (Some((index, rule)), None) if rule.action == ERROR && rule.conditional == 0 => {
                index + 1
            }
            _ => 0,
        };
    }
    plan.head.first_rule[Op::COUNT] = next as u32;
}

/// A small dynamic program that the shim can take over. If the shim does not load, it fails.
fn launcher() -> &'static CStr {
    let candidates = [c"/bin/false", c"/usr/bin/false", c"/usr/bin/getconf"];
    candidates
        .into_iter()
        .find(|path| program::is_runnable(path) && Program::at(path) == Program::Dynamic)
        .unwrap_or(candidates[0])
}

pub fn compile(job: &'static Job, sandbox: &Sandbox) -> Result<Compiled, RunError> {
    let (faults, options) = (&job.scenario.faults, job.options);
    let mut builder = Builder::default();
    faults.iter().for_each(|fault| builder.add_fault(fault));
    faults.iter().for_each(|fault| builder.add_related_calls(fault));
    builder.add_views(faults);
    builder.add_simulation(faults, sandbox);
    let recorded = builder.add_recording(job);
    builder.feature(Features::FOREIGN_OBJECTS, !sandbox.is_isolated || !job.work.kept.is_empty());
    builder.feature(Features::FAULT_EXISTING, options.fault_existing);
    builder.feature(Features::NEVER_TRAP, options.backend == Backend::Preload);
    builder.feature(Features::ALWAYS_TRAP, options.backend == Backend::Seccomp);
    if !sandbox.is_isolated {
        builder.add_ledger();
    }

    let plan = blank_plan();
    let head = &mut plan.head;
    (head.magic, head.seed, head.started, head.supervisor) =
        (MAGIC, job.seed, kernel::now(), process::own_pid());
    head.shm_device = rustix::fs::stat(SHM_FOLDER).map_or(u64::MAX, |status| status.st_dev);
    head.text_device = rustix::fs::stat(&job.folder.path).map_or(u64::MAX, |status| status.st_dev);
    (head.fault_count, head.features, head.recorded) =
        (faults.len() as u32, Features(builder.features), recorded);
    // The shim has to see objects opened and mapped to know them by descriptor and by address later.
    head.watched = builder
        .rules
        .iter()
        .fold(recorded.union(Ops::of(&[Open, Shmat, Shmdt, Munmap])), |ops, rule| {
            ops.union(rule.ops)
        });
    if head.watched.intersection(Ops::family(Family::Mapping)) != Ops::of(&[Munmap])
        || builder.traps.ops.contains(Munmap)
    {
        head.watched = head.watched.union(Ops::of(&[Mmap]));
    }
    head.shim = builder.span(job.folder.shim().as_os_str().as_bytes());
    head.launcher = builder.span(launcher().to_bytes());
    head.socket = builder.span(job.folder.socket().as_os_str().as_bytes());
    head.real_shm_folder = builder.span(kernel::maps::real_shm_folder().as_bytes());
    head.title = builder.span(crate::report::words::cut(&job.scenario.name, 200).as_bytes());
    let filter = seccomp::filter(&builder.traps);
    head.filter_len = filter.len() as u32;

    let (rule_count, text_len) = (builder.rules.len(), builder.text.len());
    if faults.len() > MAX_FAULTS || text_len > plan.text.len() {
        return Err(RunError::Usage(format!(
            "the faults are too many or too long: at most {MAX_FAULTS}, with {} KiB of selectors",
            plan.text.len() >> 10
        )));
    }
    plan.filter[..filter.len()].copy_from_slice(&filter);
    plan.rules[..rule_count].copy_from_slice(&builder.rules);
    plan.text[..text_len].copy_from_slice(&builder.text);
    index(plan, rule_count, |_, _| true);
    let plan = &*plan;
    let for_seccomp = Box::new(move || {
        let copy = blank_plan();
        copy.head = plan.head;
        copy.rules[..rule_count].copy_from_slice(&plan.rules[..rule_count]);
        copy.text[..text_len].copy_from_slice(&plan.text[..text_len]);
        index(copy, rule_count, |rule, op| {
            faults.get(rule).is_none_or(|fault| seccomp::delivers(fault, op))
        });
        &*copy
    });
    Ok(Compiled { plan, rule_count, text_len, for_seccomp })
}

impl Builder {
    fn feature(&mut self, feature: u32, is_on: bool) {
        self.features |= if is_on { feature } else { 0 };
    }

    fn span(&mut self, bytes: &[u8]) -> Span {
        let span = Span { start: self.text.len() as u32, len: bytes.len() as u32 };
        self.text.extend(bytes.iter().chain(&[0]));
        span
    }

    fn pattern(&mut self, glob: Option<&Glob>) -> Pattern {
        glob.map(|glob| Pattern {
            text: self.span(glob.pattern.as_bytes()),
            negated: glob.negated.into(),
            literal_len: shmfault_engine::glob::literal_len(glob.pattern.as_bytes()) as u16,
        })
        .unwrap_or_default()
    }

    /// Adds a rule that consults the supervisor at `times`.
    fn rule(&mut self, selector: &Selector, times: u64) -> &mut Rule {
        let subjects = match (&selector.name, &selector.path, selector.key) {
            (Some(_), ..) => subject::NAME,
            (_, Some(_), _) => subject::PATH,
            (.., Some(Key::Is(_))) => subject::ONE_KEY,
            (.., Some(Key::Any)) => subject::ANY_KEY,
            _ => subject::NAME | subject::ANY_KEY | subject::NONE,
        };
        if let Some(path) = &selector.path {
            let is_kernel = !path.negated && is_kernel_path(path.pattern.as_bytes());
            // Any path that spells "shm" is looked at in any case.
            let is_seen_anyway = is_kernel && path.pattern.ends_with("/shm");
            self.feature(
                if is_kernel { Features::KERNEL_PATHS } else { Features::ANY_PATH },
                !is_seen_anyway,
            );
        }
        self.feature(Features::SELECTS_EXE, selector.exe.is_some());
        let steps: Vec<u8> =
            selector.steps.iter().flat_map(|step| (*step as u16).to_le_bytes()).collect();
        let rule = Rule {
            action: ASK,
            value: times,
            subjects,
            object: self.pattern(selector.name.as_ref().or(selector.path.as_ref())),
            key: if let Some(Key::Is(key)) = selector.key { key } else { 0 },
            flags: selector.flags,
            flags_mask: selector.flags_mask,
            min_size: selector.min_size,
            cmds: selector.cmds,
            exe: self.pattern(selector.exe.as_ref()),
            steps: self.span(&steps),
            ops: selector.ops,
            conditional: 0,
            when: When::ALWAYS,
            chance: u64::MAX,
            after: 0,
            id: Span::default(),
            words: Span::default(),
        };
        self.rules.push(rule);
        self.rules.last_mut().expect("a rule was just added")
    }

    fn add_fault(&mut self, fault: &Fault) {
        let (selector, trigger) = (&fault.selector, &fault.trigger);
        let (action, value) = match fault.effect {
            Effect::Error { errno } => (ERROR, errno as u64),
            Effect::Delay { wait } => (DELAY, wait.as_nanos() as u64),
            Effect::Signal { signal, after } => {
                (if after { SIGNAL_AFTER } else { SIGNAL_BEFORE }, signal as u64)
            }
            Effect::Bus { from } => (BUS, from),
            Effect::Guard => (GUARD, 0),
            Effect::Occupy => (OCCUPY, 0),
            Effect::Content(_) => (ASK, BOTH),
            Effect::Nattch(_)
            | Effect::NattchLeak(Leak::Attach { .. })
            | Effect::Stat(_)
            | Effect::Cpu(_) => (ASK, ASK_AFTER),
            Effect::Remove { sweep: None } | Effect::Truncate { .. } | Effect::Corrupt(_) => {
                (ASK, ASK_AFTER)
            }
            // Other rules bring the calls that these need.
            Effect::NattchLeak(Leak::Mprotect)
            | Effect::Stale(_)
            | Effect::Stranger(_)
            | Effect::Collide { .. } => (ASK, 0),
            Effect::Remove { sweep: Some(_) } | Effect::Limit(_) | Effect::Mount(_) => (ASK, 0),
        };
        let names_nothing =
            selector.name.is_none() && selector.path.is_none() && selector.key.is_none();
        let asks_for_anonymous = selector.ops == Ops::of(&[Mmap])
            && selector.flags & (libc::MAP_ANONYMOUS | libc::MAP_HUGETLB) as u64 != 0;
        let is_anonymous = names_nothing && (asks_for_anonymous || fault.effect == Effect::Guard);
        self.feature(Features::ANONYMOUS, is_anonymous);
        self.traps.anonymous |= is_anonymous && fault.effect != Effect::Guard;
        self.traps.ops = selector
            .ops
            .iter()
            .filter(|op| seccomp::delivers(fault, *op))
            .fold(self.traps.ops, |ops, op| ops.union(Ops::of(&[op])));

        let words = crate::report::words::cut(&fault.words, 100);
        let (id, words) = (self.span(fault.id.as_bytes()), self.span(words.as_bytes()));
        let rule = self.rule(selector, value);
        (rule.action, rule.id, rule.words) = (action, id, words);
        rule.subjects |= if is_anonymous { subject::ANONYMOUS } else { 0 };
        if matches!(fault.effect, Effect::Cpu(_)) {
            rule.subjects = subject::NONE;
        }
        (rule.when, rule.after) = (trigger.when, trigger.after.as_nanos() as u64);
        rule.chance = if trigger.probability < 1.0 {
            (trigger.probability * u64::MAX as f64) as u64
        } else {
            u64::MAX
        };
        rule.conditional =
            (rule.when != When::ALWAYS || rule.chance != u64::MAX || rule.after != 0).into();
    }
}
