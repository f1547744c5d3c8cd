//! The format that marks failing lines in GitHub Actions.

use std::io::{self, Write};

use super::github::annotation;
use super::{Event, Record, Reporter};

/// GitHub shows only the first few of a step's annotations.
const PER_RECORD: usize = 10;

/// An annotation on each failing line.
pub struct Annotations<W>(pub W);

impl<W: Write + Send> Reporter for Annotations<W> {
    fn report(&mut self, event: Event<'_>) -> io::Result<()> {
        if let Event::Finished(record) = event {
            self.0.write_all(annotations(record).as_bytes())?;
        }
        self.0.flush()
    }
}

fn annotations(record: &Record) -> String {
    let title = record.case.title();
    if record.error.is_some() {
        return annotation(&record.case.file, None, &title, &record.account(false));
    }
    let failures = record.outcome.failures.iter().take(PER_RECORD);
    failures
        .map(|failure| {
            let place = failure.place.as_ref();
            let file = place.map_or(&record.case.file, |place| &place.file);
            let message = record.account_of(failure);
            annotation(file, place.map(|place| place.line), &title, &message)
        })
        .collect()
}
