//! An exploration as text, as JSON Lines and as a page.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use anstyle::{AnsiColor, Style};
use askama::Template;
use serde_json::json;

use super::place;
use super::{Exploration, Finding, Verdict};
use crate::report::{encode_json, words};
use crate::run::interrupt;
use crate::{text, vocabulary};

const ERRORS_SHOWN: usize = 5;

impl Exploration {
    /// How many findings are not accepted.
    pub fn new_findings(&self) -> usize {
        self.findings.iter().filter(|finding| !finding.accepted).count()
    }

    fn tally(&self) -> BTreeMap<Verdict, usize> {
        let mut tally = BTreeMap::new();
        self.results
            .iter()
            .flatten()
            .for_each(|tried| *tally.entry(tried.verdict).or_default() += 1);
        tally
    }

    fn not_run(&self) -> usize {
        self.results.iter().filter(|tried| tried.is_none()).count() - self.errors.len()
    }

    fn runs(&self) -> u64 {
        self.survey.runs.load(Relaxed)
    }

    /// What the user should know, beside the findings.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = self.survey.notes.clone();
        notices.extend(
            self.errors.iter().take(ERRORS_SHOWN).map(|error| format!("no verdict on {error}")),
        );
        if let left @ 1.. = self.not_run() {
            let why = if interrupt::caught().is_some() {
                "interrupted"
            } else {
                "the time budget ran out"
            };
            notices.push(format!("{why}: {left} of {} trials did not run", self.trials.len()));
        }
        notices.iter().map(text::line).collect()
    }

    /// Such as `2 findings, 1 of them accepted`.
    fn headline(&self) -> String {
        let found = text::count(self.findings.len() as u64, "finding");
        match (self.findings.len(), self.findings.len() - self.new_findings()) {
            (0, _) => "no findings".into(),
            (_, 0) => found,
            (_, accepted) => format!("{found}, {accepted} accepted"),
        }
    }

    fn effort(&self) -> String {
        let seconds = self.duration.as_secs_f64();
        format!(
            "{} in {seconds:.1} s ({:.0} a second); hang limit {}; seed {}",
            text::count(self.runs(), "run"),
            self.runs() as f64 / seconds,
            humantime::format_duration(self.survey.long_limit),
            self.survey.seed
        )
    }
}

impl Finding {
    /// Such as `open job.* in main (job.c:12)`.
    fn title(&self) -> String {
        let object = self.object.as_ref().map(|object| format!(" {object}"));
        let location = self.location.as_ref().map(|location| format!(" in {location}"));
        format!("{}{}{}", self.call, object.unwrap_or_default(), location.unwrap_or_default())
    }
}

/// With styles. `out` is the folder that the scenarios were written to.
pub fn human(exploration: &Exploration, out: Option<&Path>) -> String {
    let mut report = String::new();
    for finding in &exploration.findings {
        let colour = if finding.accepted { AnsiColor::Yellow } else { AnsiColor::Red };
        let (style, outcome) =
            (Style::new().bold().fg_color(Some(colour.into())), finding.outcome.name());
        let accepted = if finding.accepted { " (accepted)" } else { "" };
        let _ = writeln!(report, "{style}{outcome:>8}{style:#}  {}{accepted}", finding.title());
        if finding.accepted {
            continue;
        }
        let others = Some(finding.faults.len() - 1).filter(|others| *others > 0);
        let others = others.map(|others| format!("  (and {others} more)")).unwrap_or_default();
        let replay = out
            .zip(finding.scenario.as_ref())
            .map(|(out, name)| format!("shmfault test {}", words::shell_command([out.join(name)])));
        let fields = [
            ("fault", Some(format!("{}{others}", finding.faults[0]))),
            ("result", Some(finding.detail.clone())),
            ("stderr", finding.stderr.clone()),
            ("replay", replay),
        ];
        for (label, value) in fields.into_iter().filter_map(|(label, value)| Some((label, value?)))
        {
            let _ = writeln!(report, "{:10}{label:8}{}", "", text::line(value));
        }
        report.push('\n');
    }
    let tally = exploration.tally();
    let counts: Vec<_> =
        tally.iter().map(|(verdict, count)| format!("{count} {}", verdict.name())).collect();
    let (bold, counts) = (Style::new().bold(), counts.join(", "));
    let _ = writeln!(
        report,
        "{bold}{}{bold:#} from {} at {}{}{counts}\n{}",
        exploration.headline(),
        text::count(tally.values().sum::<usize>() as u64, "trial"),
        text::count(exploration.survey.places.len() as u64, "place"),
        if counts.is_empty() { "" } else { ": " },
        exploration.effort()
    );
    if out.is_none() && exploration.new_findings() > 0 {
        report += "Add --out DIR to get a regression scenario for each finding.\n";
    }
    report
}

/// One object a line: the trials, the findings, and last a summary.
pub fn json(exploration: &Exploration) -> String {
    let survey = &exploration.survey;
    let trials =
        exploration.trials.iter().zip(&exploration.results).filter_map(|(trial, tried)| {
            let (place, tried) = (&survey.places[trial.place], tried.as_ref()?);
            Some(json!({
                "event": "trial",
                "step": survey.step_id(place.step),
                "call": place.call,
                "location": place::caller(&place.stack).map(place::describe),
                "fault": trial.words(),
                "outcome": tried.verdict,
                "finding": tried.cause,
            }))
        });
    let findings = exploration.findings.iter().map(|finding| {
        let mut value = json!(finding);
        value["event"] = "finding".into();
        value
    });
    let notices =
        exploration.notices().into_iter().map(|text| json!({ "event": "notice", "message": text }));
    let summary = json!({
        "event": "summary",
        "findings": exploration.findings.len(),
        "new": exploration.new_findings(),
        "places": survey.places.len(),
        "trials": exploration.trials.len(),
        "outcomes": exploration.tally(),
        "not_run": exploration.not_run(),
        "errors": exploration.errors.len(),
        "runs": exploration.runs(),
        "duration": exploration.duration.as_secs_f64(),
        "seed": survey.seed.to_string(),
        "interrupted": interrupt::caught().map(vocabulary::signal_name),
    });
    trials
        .chain(findings)
        .chain(notices)
        .chain([summary])
        .map(|value| encode_json(&value) + "\n")
        .collect()
}

#[derive(Template)]
#[template(path = "explore.html")]
struct Page<'a> {
    exploration: &'a Exploration,
    title: String,
    columns: Vec<&'a str>,
    rows: Vec<Row<'a>>,
}

struct Row<'a> {
    call: String,
    location: String,
    /// By column.
    cells: Vec<Option<Cell<'a>>>,
}

struct Cell<'a> {
    outcome: String,
    fault: String,
    finding: Option<&'a str>,
}

/// One self-contained page: the grid of places by faults, and the findings.
pub fn html(exploration: &Exploration) -> askama::Result<String> {
    let Exploration { survey, trials, results, .. } = exploration;
    let mut columns: Vec<_> =
        trials.iter().map(|trial| (trial.method, trial.label.as_str())).collect();
    columns.sort_unstable();
    columns.dedup();
    let row = |place: &place::Place| {
        let is_named = survey.subject.scenario.steps.len() > 1;
        let step = is_named.then(|| format!("{}: ", text::line(survey.step_id(place.step))));
        Row {
            call: step.unwrap_or_default() + &place.title(),
            location: place::caller(&place.stack).map(place::describe).unwrap_or_default(),
            cells: columns.iter().map(|_| None).collect(),
        }
    };
    let mut rows: Vec<_> = survey.places.iter().map(row).collect();
    for (trial, tried) in trials.iter().zip(results) {
        let column =
            columns.partition_point(|column| *column < (trial.method, trial.label.as_str()));
        rows[trial.place].cells[column] = Some(Cell {
            outcome: tried.as_ref().map_or("untried".into(), |tried| tried.verdict.name()),
            fault: trial.words(),
            finding: tried.as_ref().and_then(|tried| tried.cause.as_deref()),
        });
    }
    let columns = columns.into_iter().map(|(_, label)| label).collect();
    Page { exploration, title: text::cut(&survey.subject.title, 200), columns, rows }.render()
}
