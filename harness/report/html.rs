//! One self-contained page.

use std::io::{self, BufWriter, Write};

use askama::Template;

use super::events::Budget;
use super::timeline::Timeline;
use super::{Event, Record, Reporter, Status, Summary, explain};
use crate::{Outcome, text};

/// For failures, and again for the rest: how many cases are listed, and how much markup their
/// details may take.
const LISTED: usize = 1000;
const DETAIL_BYTES: usize = 3 << 20;
/// The most rows in each of a scenario's tables.
const ROWS: usize = 100;

/// A summary and, for each case, its account and timeline. It is written when the suite ends.
pub struct Html<W> {
    out: W,
    notices: Vec<String>,
    bad: Group,
    rest: Group,
}

/// Failures have their own allowance, so that passes cannot crowd them out.
struct Group {
    entries: Vec<Entry>,
    budget: Budget,
    unlisted: u64,
}

struct Entry {
    title: String,
    file: String,
    status: Status,
    seconds: f64,
    reason: String,
    /// Markup.
    details: Option<String>,
}

#[derive(Template)]
#[template(path = "suite.html")]
struct Page<'a> {
    summary: &'a Summary,
    notices: &'a [String],
    entries: Vec<&'a Entry>,
    unlisted: u64,
}

#[derive(Template)]
#[template(path = "scenario.html")]
struct Details<'a> {
    record: &'a Record,
    outcome: &'a Outcome,
    account: Option<String>,
    timeline: Option<Timeline>,
    /// Each call's line, and whether it was faulted.
    calls: Vec<(String, bool)>,
}

impl<W> Html<W> {
    /// What `Options::keep_calls` should be for the timelines.
    pub const CALLS_WANTED: usize = 2000;

    pub fn new(out: W) -> Self {
        let group = || Group { entries: Vec::new(), budget: Budget(DETAIL_BYTES), unlisted: 0 };
        Html { out, notices: Vec::new(), bad: group(), rest: group() }
    }
}

impl Group {
    fn add(&mut self, record: &Record) -> askama::Result<()> {
        if self.entries.len() == LISTED {
            self.unlisted += 1;
            return Ok(());
        }
        let (status, outcome) = (record.status(), &record.outcome);
        let calls = outcome.calls.iter().take(ROWS);
        let details = Details {
            record,
            outcome,
            account: status.is_bad().then(|| record.account(false)),
            timeline: Timeline::of(outcome),
            calls: calls.map(|call| (explain::call_line(call), call.fault.is_some())).collect(),
        };
        self.entries.push(Entry {
            title: text::cut(&record.case.title(), 300),
            file: text::line(&record.case.file),
            status,
            seconds: outcome.duration.as_secs_f64(),
            reason: record.reason(),
            details: self.budget.admit(details.render()?),
        });
        Ok(())
    }
}

impl<W: Write + Send> Reporter for Html<W> {
    fn report(&mut self, event: Event<'_>) -> io::Result<()> {
        match event {
            Event::Notice(notice) => self.notices.push(text::line(notice)),
            Event::Finished(record) => {
                let group = if record.status().is_bad() { &mut self.bad } else { &mut self.rest };
                group.add(record).map_err(io::Error::other)?;
            }
            Event::Ended(summary) => {
                let mut entries: Vec<_> =
                    self.bad.entries.iter().chain(&self.rest.entries).collect();
                entries.sort_by_key(|entry| (!entry.status.is_bad(), &entry.file));
                let unlisted = self.bad.unlisted + self.rest.unlisted;
                let mut out = BufWriter::new(&mut self.out);
                Page { summary, notices: &self.notices, entries, unlisted }.write_into(&mut out)?;
                out.flush()?;
            }
            Event::Started { .. } | Event::Running(_) => {}
        }
        Ok(())
    }
}
