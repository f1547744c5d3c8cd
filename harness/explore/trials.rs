//! The faults worth trying at each place: those that a careful program can survive.

use std::collections::{HashMap, HashSet};

use shmfault_engine::call::{SEMAPHORE_PREFIX, SHM_STAT, SHM_STAT_ANY};
use shmfault_engine::glob;
use shmfault_engine::op::Op;

use super::errnos;
use super::place::{Place, name_of};
use super::survey::Survey;
use crate::kernel::page_size;
use crate::outcome::{Call, Object, Site};
use crate::vocabulary::flags::{WITH_CMD, command_name};
use crate::vocabulary::{errno_name, words::quote};

/// Filling a larger object would take longer than it is worth.
const LARGEST_FILLED: u64 = 256 << 20;
/// What glibc keeps in a named semaphore that is taken: no count, and the mark of being shared.
const TAKEN_SEMAPHORE: &str = "size=32 bytes=8:80";

/// One run under faults.
pub struct Trial {
    pub place: usize,
    pub method: Method,
    /// Its column in the grid.
    pub label: String,
    /// As `--fault` words, without their step.
    pub faults: Vec<String>,
    /// Whether it also hits the same call at later places.
    pub is_lasting: bool,
    /// False where the fault takes away the program's means of cleaning up.
    pub judges_leaks: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Method {
    Error,
    Leftover,
    Stranger,
    Machine,
    /// The first fault kills the step, which is then run again.
    Restart,
    /// As `Restart`, with more bad luck, so that the second run may refuse.
    Aftermath,
}

impl Trial {
    pub fn restarts(&self) -> bool {
        self.method >= Method::Restart
    }

    pub fn words(&self) -> String {
        if self.faults.is_empty() { self.label.clone() } else { self.faults.join("; ") }
    }
}

struct Planner<'a> {
    survey: &'a Survey,
    trials: Vec<Trial>,
    place: usize,
}

/// Every trial. Each place has its turn before any has a second, so that a time budget is spread.
/// Kills come last, as they are the likeliest to damage the program's files.
pub fn plan(survey: &Survey) -> Vec<Trial> {
    let mut planner = Planner { survey, trials: Vec::new(), place: 0 };
    let mut planted = HashSet::new();
    for (index, place) in survey.places.iter().enumerate() {
        planner.place = index;
        let Some(site) = survey.site(place) else {
            planner.cpu(place);
            continue;
        };
        planner.errors(place, site);
        if let Some(object) = planner.vacancy(place, site)
            && planted.insert((place.step, object.clone()))
        {
            planner.leftovers(place, site, &object);
        }
        planner.attach_counts(site);
        planner.kills(place, site);
    }
    planner.small_machine();
    let mut turns = HashMap::new();
    planner.trials.sort_by_cached_key(|trial| {
        let turn: &mut usize = turns.entry((trial.place, trial.method)).or_default();
        *turn += 1;
        (trial.restarts(), *turn)
    });
    planner.trials
}

fn key_of(object: &Object) -> Option<i32> {
    match *object {
        Object::Segment { key, .. } | Object::Semaphores { key, .. } => Some(key),
        _ => None,
    }
}

fn is_lookup(call: &Call) -> bool {
    matches!(call.op, Op::Open | Op::Shmget | Op::Semget)
}

fn reads_count(call: &Call) -> bool {
    call.op == Op::Shmctl && matches!(call.cmd, libc::IPC_STAT | SHM_STAT | SHM_STAT_ANY)
}

/// The words for the `nth` matching call, and if `is_lasting` all later ones.
fn when(nth: u64, is_lasting: bool) -> String {
    match (nth, is_lasting) {
        (1, true) => String::new(),
        (_, true) => format!(" when={nth}+"),
        (_, false) => format!(" when={nth}"),
    }
}

impl<'a> Planner<'a> {
    fn add(&mut self, method: Method, label: &str, faults: Vec<String>) -> &mut Trial {
        let (place, label, index) = (self.place, label.into(), self.trials.len());
        self.trials.push(Trial {
            place,
            method,
            label,
            faults,
            is_lasting: false,
            judges_leaks: true,
        });
        &mut self.trials[index]
    }

    fn sites_of(&self, step: usize) -> impl Iterator<Item = &'a Site> + Clone + use<'a> {
        let sites = self.survey.usual.sites.iter();
        sites.filter(move |site| site.first.step == step && super::place::uses_shared_memory(site))
    }

    /// Which call of those that `selects` accepts is the first at `site`.
    fn ordinal(&self, site: &Site, selects: impl Fn(&Site) -> bool) -> u64 {
        let earlier =
            site.earlier.iter().map(|(index, count)| (&self.survey.usual.sites[*index], count));
        let selected =
            earlier.filter(|(other, _)| super::place::uses_shared_memory(other) && selects(other));
        1 + selected.map(|(_, count)| count).sum::<u64>()
    }

    /// Words that select the site's calls, and which of the selected calls is its first. They say as
    /// much as a fix is likely to keep, so that other calls can come and go.
    fn select(&self, place: &Place, site: &Site) -> (String, u64) {
        let call = &site.first;
        let mut words = format!("call={}", call.op.name());
        let alike = self.sites_of(place.step).filter(|other| other.first.op == call.op);
        let named = |glob: &str, object: &Object| {
            name_of(object).is_some_and(|name| {
                let spellings = [Some(name), name.strip_prefix(SEMAPHORE_PREFIX)];
                (name == b".") == (glob == ".")
                    && spellings
                        .into_iter()
                        .flatten()
                        .any(|name| glob::matches(glob.as_bytes(), name))
            })
        };
        // Calls are counted by the site, so a name must take all of a site's calls or none.
        let name = place.name.as_deref().filter(|glob| {
            alike.clone().all(|other| {
                other
                    .objects
                    .iter()
                    .all(|object| named(glob, object) == named(glob, &other.first.object))
            })
        });
        words.extend(name.map(|glob| format!(" name={}", quote(glob))));
        if WITH_CMD.contains(call.op) {
            words += &format!(" cmd={}", command_name(call.op, call.cmd));
        }
        let (flag, flag_name) = if call.op == Op::Open {
            (libc::O_CREAT, "O_CREAT")
        } else {
            (libc::IPC_CREAT, "IPC_CREAT")
        };
        let creates = is_lookup(call) && call.has_flag(flag);
        words.extend(creates.then(|| format!(" flags={flag_name}")));
        let nth = self.ordinal(site, |other| {
            other.first.cmd == call.cmd
                && name.is_none_or(|glob| named(glob, &other.first.object))
                && (!creates || other.first.has_flag(flag))
        });
        (words, nth)
    }

    fn errors(&mut self, place: &Place, site: &Site) {
        let (call, (selector, nth)) = (&site.first, self.select(place, site));
        // Without the id that this call looks up, the next cannot remove the object.
        let next = self.sites_of(place.step).find(|other| other.first.time > call.time);
        let finds_for_removal = matches!(call.op, Op::Shmget | Op::Semget)
            && !call.may_create()
            && next.is_some_and(|next| next.first.removes() && next.first.object == call.object);
        // A program may need such a call again, to find its object or to see that it may remove it.
        let may_serve_removal = is_lookup(call) && !call.may_create()
            || matches!(call.op, Op::Shmctl | Op::Semctl | Op::Semop | Op::Fstat | Op::Access);
        for is_lasting in [false, true] {
            for errno in errnos::allowed(call)
                .filter(|errno| !is_lasting || errnos::can_last(call.op, *errno))
            {
                let name = errno_name(errno);
                let fault = format!("error {selector} errno={name}{}", when(nth, is_lasting));
                let label = if is_lasting { format!("{name} lasting") } else { name };
                let trial = self.add(Method::Error, &label, vec![fault]);
                trial.is_lasting = is_lasting;
                trial.judges_leaks = !(call.removes()
                    || finds_for_removal
                    || is_lasting && may_serve_removal
                    || errnos::disowns(call.op, errno));
            }
        }
    }

    /// The words that plant something where the site's call found nothing.
    fn vacancy(&self, place: &Place, site: &Site) -> Option<String> {
        let is_vacant =
            |call: &Call| is_lookup(call) && (call.may_create() || call.errno == libc::ENOENT);
        let call = Some(&site.first).filter(|call| is_vacant(call))?;
        if let Some(name) = &place.name {
            // A pattern would plant anew for each name that the program falls back on.
            let is_plain = glob::is_literal(name.as_bytes()) && !name.contains('/');
            return (name != ".").then(|| format!("name={}{}", quote(name), when(1, is_plain)));
        }
        // Keys often come from `ftok`, and so change when the project is built or checked out again.
        let key = key_of(&call.object).filter(|key| *key != libc::IPC_PRIVATE)?;
        let lookups = self
            .sites_of(place.step)
            .filter(|other| other.first.op == call.op && is_vacant(&other.first));
        let keys = lookups.flat_map(|other| &other.objects).filter_map(key_of);
        let earlier: HashSet<_> = keys
            .take_while(|other| *other != key)
            .filter(|key| *key != libc::IPC_PRIVATE)
            .collect();
        Some(format!("call={} key=*{}", call.op.name(), when(earlier.len() as u64 + 1, false)))
    }

    fn leftovers(&mut self, place: &Place, site: &Site, object: &str) {
        let call = &site.first;
        let same = self.sites_of(place.step).filter(|other| match key_of(&call.object) {
            Some(key) => other.first.op == call.op && key_of(&other.first.object) == Some(key),
            None => other.first.object == call.object,
        });
        let full = same.clone().map(|other| other.size).max().filter(|size| *size > 0);
        let full = full.unwrap_or(if call.op == Op::Semget { 1 } else { page_size() });
        let short = (full / 2).clamp(1, 64);
        let usual = match name_of(&call.object) {
            Some(name) if name.starts_with(SEMAPHORE_PREFIX) => TAKEN_SEMAPHORE.into(),
            _ if call.op == Op::Semget => format!("size={full}"),
            _ => format!("size={full} fill=zero"),
        };
        // libc and the kernel make semaphores whole or not at all.
        let is_memory = usual.ends_with("fill=zero");
        let is_fillable = is_memory && full <= LARGEST_FILLED;
        let shapes = [
            ("empty", is_memory && call.op == Op::Open, "size=0".into()),
            ("zeroes", true, usual.clone()),
            ("short", is_memory && short < full, format!("size={short} fill=zero")),
            ("short", call.op == Op::Semget && full > 1, "size=1".into()),
            ("garbage", is_fillable, format!("size={full} fill=garbage")),
            ("short garbage", is_memory && short < full, format!("size={short} fill=garbage")),
            ("all ones", is_fillable, format!("size={full} fill=255")),
            ("other owner", true, format!("{usual} owner=other")),
        ];
        for (label, _, shape) in shapes.into_iter().filter(|(_, applies, _)| *applies) {
            self.add(Method::Leftover, label, vec![format!("stale {object} {shape}")]);
        }
        if call.op == Op::Shmget {
            // Many programs look at the count only once they have met a leftover.
            let faults = vec![format!("stale {object} {usual}"), "nattch value=garbage".into()];
            self.add(Method::Leftover, "seems attached", faults).judges_leaks = false;
        }
        // A program that only looks for an object means to use another's.
        if same.clone().any(|other| other.first.may_create()) {
            let shape = match (is_fillable, is_memory) {
                (true, _) => format!(" size={full}"),
                (false, true) => String::new(),
                (false, false) => format!(" {usual}"),
            };
            self.add(
                Method::Stranger,
                "stranger",
                vec![format!("collide with=stranger {object}{shape}")],
            );
        }
    }

    fn attach_counts(&mut self, site: &Site) {
        if !reads_count(&site.first) {
            return;
        }
        let when = when(self.ordinal(site, |other| reads_count(&other.first)), true);
        for (label, lie) in
            [("one more", "add=1"), ("garbage", "value=garbage"), ("zero", "value=0")]
        {
            let fault = format!("nattch {lie}{when}");
            self.add(Method::Machine, &format!("nattch {label}"), vec![fault]).is_lasting = true;
        }
    }

    fn kills(&mut self, place: &Place, site: &Site) {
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

    fn cpu(&mut self, place: &Place) {
        let scope = place.call.trim_start_matches("cpu ");
        let modes: &[&str] = match scope {
            "system" => &[
                "unavailable",
                "frozen",
                "zero",
                "backwards",
                "load load=0",
                "load load=1",
                "offline",
            ],
            "loadavg" => &["unavailable", "zero", "load load=1"],
            // The calls that give a program its own times cannot fail.
            _ => &["frozen", "zero", "backwards"],
        };
        for mode in modes {
            let label = format!("cpu {}", mode.trim_start_matches("load "));
            self.add(Method::Machine, &label, vec![format!("cpu scope={scope} mode={mode}")]);
        }
    }

    /// Tried at the place that sizes the largest file.
    fn small_machine(&mut self) {
        let (survey, page) = (self.survey, page_size());
        let mut sizes = HashMap::new();
        let mut largest = None;
        for (index, place) in survey.places.iter().enumerate() {
            let sizing = |site: &&Site| matches!(site.first.op, Op::Ftruncate | Op::Fallocate);
            if let Some(site) = survey.site(place).filter(sizing) {
                let size: &mut u64 = sizes.entry(&site.first.object).or_default();
                *size = site.size.div_ceil(page).max(*size);
                largest = largest.max(Some((site.size, std::cmp::Reverse(index))));
            }
        }
        let Some((_, std::cmp::Reverse(place))) = largest else { return };
        self.place = place;
        let needed = sizes.values().fold(0, |sum: u64, pages| sum.saturating_add(*pages));
        for (label, pages, least) in [("half the space", needed / 2, 4), ("one page", 1, 2)] {
            if needed >= least {
                self.add(
                    Method::Machine,
                    label,
                    vec![format!("limit shm_size={}", pages.saturating_mul(page))],
                );
            }
        }
    }
}
