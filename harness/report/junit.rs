//! JUnit XML.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, SystemTime};

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::events::Budget;
use super::{Event, Record, Reporter, Status, Summary};
use crate::text;

/// Past this much text, a failure keeps only its one-line message.
const DETAIL_BYTES: usize = 4 << 20;

/// A `testcase` for each case, written when the suite ends.
pub struct Junit<W> {
    out: W,
    rows: Vec<Row>,
    budget: Budget,
}

/// Far smaller than a `TestCase`, which matters as every run forks this process.
struct Row {
    title: String,
    file: String,
    status: Status,
    duration: Duration,
    reason: String,
    account: Option<String>,
    remarks: Option<String>,
}

impl<W: Write> Junit<W> {
    pub fn new(out: W) -> Self {
        Junit { out, rows: Vec::new(), budget: Budget(DETAIL_BYTES) }
    }

    fn add(&mut self, record: &Record) {
        let (status, outcome) = (record.status(), &record.outcome);
        let account = status.is_bad().then(|| record.account(false));
        let seed = outcome.seed.map(|seed| format!("seed {seed}"));
        let remarks: Vec<_> = outcome.notes.iter().map(text::line).chain(seed).collect();
        self.rows.push(Row {
            title: record.case.title(),
            file: text::line(&record.case.file),
            status,
            duration: outcome.duration,
            reason: record.reason(),
            account: account.and_then(|account| self.budget.admit(account)),
            remarks: self.budget.admit(remarks.join("\n")).filter(|text| !text.is_empty()),
        });
    }

    fn write(&mut self, summary: &Summary) -> io::Result<()> {
        let mut suite = TestSuite::new("shmfault");
        suite.set_time(summary.duration).add_test_cases(self.rows.drain(..).map(test_case));
        if summary.not_run > 0 {
            // A suite that stopped early must not read as one that passed.
            let mut status = match summary.failed + summary.errors {
                0 => TestCaseStatus::non_success(NonSuccessKind::Error),
                _ => TestCaseStatus::skipped(),
            };
            status.set_message(format!("the suite stopped early: {summary}"));
            let name = format!("{} not run", text::count(summary.not_run, "scenario"));
            suite.add_test_case(TestCase::new(name, status));
        }
        let began = humantime::format_rfc3339_seconds(SystemTime::now() - summary.duration);
        suite.timestamp = began.to_string().parse().ok();
        let mut report = Report::new("shmfault");
        report.set_time(summary.duration).add_test_suite(suite);
        let mut out = BufWriter::new(&mut self.out);
        report.serialize(&mut out).map_err(io::Error::other)?;
        out.flush()
    }
}

fn test_case(row: Row) -> TestCase {
    let mut status = match row.status {
        Status::Passed => TestCaseStatus::success(),
        Status::Skipped => TestCaseStatus::skipped(),
        Status::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Status::Error => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    status.set_message(row.reason);
    if let Some(account) = row.account {
        status.set_description(account);
    }
    let mut case = TestCase::new(row.title, status);
    case.set_classname(row.file).set_time(row.duration);
    case.system_out = row.remarks.map(Into::into);
    case
}

impl<W: Write + Send> Reporter for Junit<W> {
    fn report(&mut self, event: Event<'_>) -> io::Result<()> {
        match event {
            Event::Finished(record) => self.add(record),
            Event::Ended(summary) => self.write(summary)?,
            Event::Started { .. } | Event::Notice(_) | Event::Running(_) => {}
        }
        Ok(())
    }
}
