//! The report for people.

use std::io::{self, Write};

use anstyle::Style;

use super::style::{BAD, DIM, GOOD, NOTABLE};
use super::{Event, Record, Reporter, Status, Summary};
use crate::text;

/// How many failed cases are named again at the end.
const RECALLED: usize = 20;

/// A line for each case, and an account of each failure. It writes colours, which an
/// `anstream::AutoStream` removes where they are not wanted.
pub struct Human<W> {
    out: W,
    recalled: Vec<String>,
}

impl<W> Human<W> {
    pub fn new(out: W) -> Self {
        Human { out, recalled: Vec::new() }
    }

    fn finished(&mut self, record: &Record) -> String {
        let (status, outcome) = (record.status(), &record.outcome);
        let (style, word) = match status {
            Status::Passed => (GOOD, "PASS"),
            Status::Failed => (BAD, "FAIL"),
            Status::Skipped => (NOTABLE, "SKIP"),
            Status::Error => (BAD, "ERROR"),
        };
        let (seconds, file) = (outcome.duration.as_secs_f64(), text::line(&record.case.file));
        let seed = outcome.seed.map(|seed| format!(", seed {seed}")).unwrap_or_default();
        let title = record.case.title();
        let mut lines =
            labelled(style, word, &format!("[{seconds:7.3}s] {title} {DIM}({file}{seed}){DIM:#}"));
        if status.is_bad() && self.recalled.len() < RECALLED {
            self.recalled.push(lines.clone());
        }
        if status == Status::Skipped {
            lines += &labelled(DIM, "because", &format!("| {}", record.reason()));
        }
        for note in &outcome.notes {
            lines += &labelled(NOTABLE, "note", &format!("| {}", text::line(note)));
        }
        if status.is_bad() {
            lines += &record.account(true);
            lines += "\n";
        }
        lines
    }

    fn ended(&self, summary: &Summary) -> String {
        let style = if summary.succeeded() { GOOD } else { BAD };
        let seconds = summary.duration.as_secs_f64();
        let mut lines = labelled(style, "Summary", &format!("[{seconds:7.3}s] {summary}"));
        if summary.finished() > 1 {
            lines += &self.recalled.concat();
        }
        if let more @ 1.. = (summary.failed + summary.errors).saturating_sub(RECALLED as u64) {
            lines += &labelled(BAD, "and", &format!("{more} more"));
        }
        lines
    }
}

fn labelled(style: Style, label: &str, rest: &str) -> String {
    format!("{style}{label:>8}{style:#} {rest}\n")
}

impl<W: Write + Send> Reporter for Human<W> {
    fn report(&mut self, event: Event<'_>) -> io::Result<()> {
        let lines = match event {
            Event::Started { runs, jobs } => {
                let pace = if jobs > 1 { format!(", {jobs} at a time") } else { String::new() };
                labelled(GOOD, "Running", &(text::count(runs, "scenario") + &pace))
            }
            Event::Finished(record) => self.finished(record),
            Event::Ended(summary) => self.ended(summary),
            Event::Notice(_) | Event::Running(_) => return Ok(()),
        };
        self.out.write_all(text::defuse(lines).as_bytes())?;
        self.out.flush()
    }
}
