//! The live line on a terminal.

use std::io;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::{Case, Event, Reporter};
use crate::text;

/// A bar on standard error, after `label`. The caller sets its length.
pub fn progress_bar(label: &'static str) -> ProgressBar {
    let template = " {prefix} [{elapsed:>8}] [{bar:20}] {pos}/{len} {wide_msg}";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(1).with_style(style.progress_chars("=> ")).with_prefix(label)
}

/// Keeps a progress line on standard error, below what another reporter prints. It draws nothing
/// unless standard error is a terminal.
pub struct Progress {
    inner: Box<dyn Reporter>,
    bar: ProgressBar,
    running: Vec<Case>,
}

impl Progress {
    pub fn below(inner: Box<dyn Reporter>) -> Self {
        Progress { inner, bar: progress_bar("Running"), running: Vec::new() }
    }
}

impl Reporter for Progress {
    fn report(&mut self, event: Event<'_>) -> io::Result<()> {
        if self.bar.is_hidden() {
            return self.inner.report(event);
        }
        match event {
            Event::Started { runs, .. } => {
                self.bar.set_length(runs);
                self.bar.enable_steady_tick(Duration::from_millis(250));
            }
            Event::Running(case) => self.running.push(case.clone()),
            Event::Finished(record) => {
                self.running.retain(|case| *case != record.case);
                self.bar.inc(1);
            }
            Event::Notice(_) => {}
            Event::Ended(_) => {
                self.bar.finish_and_clear();
                return self.inner.report(event);
            }
        }
        self.bar.set_message(text::some_of(self.running.iter().map(Case::title), 4));
        self.bar.suspend(|| self.inner.report(event))
    }
}
