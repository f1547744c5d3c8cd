//! The faults worth trying at each place: those that a careful program can survive.

mod kills;
mod leftovers;
mod races;
mod selector;

use std::collections::{HashMap, HashSet};

use shmfault_engine::call::{SHM_STAT, SHM_STAT_ANY};
use shmfault_engine::op::Op;

use super::errnos;
use super::place::Place;
use super::survey::Survey;
use crate::os::page_size;
use crate::outcome::{Call, Site};
use crate::vocabulary::errno_name;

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
    Count,
    Space,
    Cpu,
    /// The program is held while a rival runs.
    Race,
    /// One process is killed, and the others go on.
    Death,
    /// The first fault kills the step, which is then run again.
    Restart,
    /// As `Restart`, with more bad luck, so that the second run may refuse.
    Aftermath,
}

/// What `--only` and `--skip` choose among.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Family {
    Errors,
    Leftovers,
    Strangers,
    Counts,
    Space,
    Kills,
    Races,
    Cpu,
}

impl Trial {
    fn family(&self) -> Family {
        match self.method {
            Method::Error => Family::Errors,
            Method::Leftover => Family::Leftovers,
            Method::Stranger => Family::Strangers,
            Method::Count => Family::Counts,
            Method::Space => Family::Space,
            Method::Cpu => Family::Cpu,
            Method::Race => Family::Races,
            Method::Death | Method::Restart | Method::Aftermath => Family::Kills,
        }
    }

    /// Whether it only picks a moment. Many moments show the same mistake.
    pub fn is_about_timing(&self) -> bool {
        matches!(self.method, Method::Race | Method::Death | Method::Restart)
    }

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
        planner.races(place, site);
        planner.death(place, site);
        planner.kills(place, site);
    }
    planner.small_machine();
    planner.trials.retain(|trial| survey.families.contains(&trial.family()));
    let mut turns = HashMap::new();
    planner.trials.sort_by_cached_key(|trial| {
        let turn: &mut usize = turns.entry((trial.place, trial.method)).or_default();
        *turn += 1;
        (trial.family() == Family::Kills, trial.method == Method::Race, *turn)
    });
    planner.trials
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

    /// Whether `site` is first reached only once a later step has started.
    fn needs_later_steps(&self, place: &Place, site: &Site) -> bool {
        let id = self.survey.step_id(place.step);
        let later = self.survey.usual.steps.iter().skip_while(|step| step.id != id).nth(1);
        later.is_some_and(|later| later.started < site.first.time)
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

    fn attach_counts(&mut self, site: &Site) {
        if !reads_count(&site.first) {
            return;
        }
        let when = when(self.ordinal(site, |other| reads_count(&other.first)), true);
        for (label, lie) in
            [("one more", "add=1"), ("garbage", "value=garbage"), ("zero", "value=0")]
        {
            let fault = format!("nattch {lie}{when}");
            self.add(Method::Count, &format!("nattch {label}"), vec![fault]).is_lasting = true;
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
            self.add(Method::Cpu, &label, vec![format!("cpu scope={scope} mode={mode}")]);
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
                    Method::Space,
                    label,
                    vec![format!("limit shm_size={}", pages.saturating_mul(page))],
                );
            }
        }
    }
}
