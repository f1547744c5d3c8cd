//! The Test Anything Protocol, version 13.

use std::io::{self, Write};

use super::{Event, Record, Reporter, Status, json};
use crate::text;

/// A test point for each case, numbered in the order in which they finish.
pub struct Tap<W> {
    out: W,
    points: u64,
}

impl<W> Tap<W> {
    pub fn new(out: W) -> Self {
        Tap { out, points: 0 }
    }
}

impl<W: Write + Send> Reporter for Tap<W> {
    fn report(&mut self, event: Event<'_>) -> io::Result<()> {
        let lines = match event {
            Event::Started { runs: 0, .. } => "TAP version 13\n1..0 # SKIP empty shard\n".into(),
            Event::Started { runs, .. } => format!("TAP version 13\n1..{runs}\n"),
            Event::Notice(notice) => comment(notice),
            Event::Running(_) => return Ok(()),
            Event::Finished(record) => {
                self.points += 1;
                point(self.points, record)
            }
            Event::Ended(summary) if summary.not_run > 0 => format!("Bail out! {summary}\n"),
            Event::Ended(summary) => format!("# {summary}\n"),
        };
        self.out.write_all(lines.as_bytes())?;
        self.out.flush()
    }
}

fn point(number: u64, record: &Record) -> String {
    let title = escape(&record.case.title());
    let mut lines = match record.status() {
        Status::Passed => format!("ok {number} - {title}\n"),
        Status::Skipped => format!("ok {number} - {title} # SKIP {}\n", escape(&record.reason())),
        Status::Failed | Status::Error => format!("not ok {number} - {title}\n{}", yaml(record)),
    };
    lines.extend(record.outcome.seed.map(|seed| format!("# seed {seed}\n")));
    lines.extend(record.outcome.notes.iter().map(|note| comment(note)));
    lines
}

/// A JSON string is a YAML scalar, and the one form that every TAP parser's subset has.
fn yaml(record: &Record) -> String {
    let scalar = |text: &str| json::encode(&text.into());
    let place = record.outcome.failures.iter().find_map(|failure| failure.place.as_ref());
    let file = text::line(place.map_or(&record.case.file, |place| &place.file));
    let mut block = format!("  ---\n  message: {}\n", scalar(&record.reason()));
    block += &format!("  file: {}\n", scalar(&file));
    block.extend(place.map(|place| format!("  line: {}\n", place.line)));
    block += &format!("  replay: {}\n  ...\n", scalar(&record.replay));
    let account = record.account(false);
    block.extend(account.lines().map(comment));
    block
}

fn comment(line: &str) -> String {
    format!("# {}\n", text::line(line).replace("##[", "##\\["))
}

/// Keeps a `#` from starting a directive.
fn escape(line: &str) -> String {
    line.replace('\\', "\\\\").replace('#', "\\#")
}
