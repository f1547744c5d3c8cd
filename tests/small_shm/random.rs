//! Random programs end alike on a real small tmpfs and on the simulated one.

use std::collections::BTreeSet;
use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use super::comparison::{Comparison, FITS, LIMIT};

/// No instruction leaves a program nearer to the limit than this many pages, on either side.
const MARGIN: usize = 128;

const FILES: usize = 3;

const MAPS: &[&str] = &["shared", "private", "populate", "none"];
const LOANS: &[&str] =
    &["read", "pread", "readv", "write", "writev", "getrandom", "futex", "mlock"];
#[rustfmt::skip]
const WRITES: &[&str] = &[
    "write", "pwrite", "writev", "pwritev", "sendfile", "splice", "fwrite", "fprintf", "dprintf",
    "fallocate",
];

/// The words are those of tests/programs/use_room.c.
#[derive(Clone, Debug)]
enum Action {
    Map(&'static str),
    Protect(&'static str),
    Touch {
        how: &'static str,
        stride: usize,
    },
    Hole(&'static str),
    /// Cuts the file off and gives it its size again, perhaps writing at its end in between.
    Cut {
        append: Option<&'static str>,
    },
    Put(&'static str),
    Lend(&'static str),
    Signals(&'static str),
}

#[derive(Clone, Debug)]
struct Step {
    action: Action,
    file: usize,
    /// The range starts so many percent into the file, and has so many percent of the rest.
    percent: (usize, usize),
    /// Who touches or writes.
    actor: &'static str,
}

fn steps() -> impl Strategy<Value = Step> {
    let touches = (select(&["up", "down", "read"][..]), select(&[1, 1, 1, 2, 7][..]));
    let action = prop_oneof![
        2 => select(MAPS).prop_map(Action::Map),
        2 => select(&["none", "read"][..]).prop_map(Action::Protect),
        6 => touches.prop_map(|(how, stride)| Action::Touch { how, stride }),
        2 => select(&["madvise", "fallocate"][..]).prop_map(Action::Hole),
        2 => proptest::option::of(select(WRITES)).prop_map(|append| Action::Cut { append }),
        4 => select(WRITES).prop_map(Action::Put),
        2 => select(LOANS).prop_map(Action::Lend),
        2 => select(&["block", "unblock", "catch"][..]).prop_map(Action::Signals),
    ];
    let actor = select(&["", "", "thread ", "fork "][..]);
    (action, 0..FILES, (0..80_usize, 1..=100_usize), actor)
        .prop_map(|(action, file, percent, actor)| Step { action, file, percent, actor })
}

#[derive(Clone)]
struct File {
    size: usize,
    is_private: bool,
    /// The pages that take room.
    used: BTreeSet<usize>,
}

/// A script, and enough of a model to keep it valid and clear of the limit.
#[derive(Clone, Default)]
struct Program {
    instructions: Vec<String>,
    files: Vec<File>,
    goes_beyond: bool,
}

impl Program {
    fn new(files: &[(usize, bool)], steps: &[Step]) -> Program {
        let mut program = Program::default();
        for (file, &(size, keeps_its_name)) in files.iter().enumerate() {
            program.add(format!("open {file}; size {file} {size}; map shared {file} {size}"));
            if !keeps_its_name {
                program.add(format!("unlink {file}"));
            }
            program.files.push(File { size, is_private: false, used: BTreeSet::new() });
        }
        // A limit on a space that nothing uses would fail the run.
        program.add("touch up 0 0 1".into());
        program.files[0].used.insert(0);
        for step in steps {
            let mut longer = program.clone();
            longer.take(step);
            let is_loan = matches!(step.action, Action::Lend(_));
            longer.goes_beyond |= longer.used() > LIMIT;
            if longer.used().abs_diff(LIMIT) >= MARGIN && !(is_loan && longer.goes_beyond) {
                program = longer;
            }
        }
        program
    }

    fn used(&self) -> usize {
        self.files.iter().map(|file| file.used.len()).sum()
    }

    fn add(&mut self, instruction: String) {
        self.instructions.push(instruction);
    }

    fn add_on(&mut self, words: &str, file: usize, pages: &Range<usize>) {
        self.add(format!("{words} {file} {} {}", pages.start, pages.len()));
    }

    fn take(&mut self, step: &Step) {
        let Step { file, actor, percent, .. } = *step;
        let size = self.files[file].size;
        let first = size * percent.0 / 100;
        let pages = first..first + ((size - first) * percent.1).div_ceil(100);
        match step.action {
            Action::Map(how) => self.map(how, file),
            Action::Protect(how) => self.add_on(&format!("protect {how}"), file, &pages),
            Action::Touch { how, stride } => self.touch(actor, how, file, pages, stride),
            Action::Hole(how) => self.hole(how, file, pages),
            Action::Cut { append } => {
                self.add(format!("size {file} {first}"));
                self.files[file].used.retain(|page| *page < first);
                if let Some(how) = append {
                    self.put(actor, how, file, pages);
                }
                self.add(format!("size {file} {size}"));
            }
            Action::Put(how) => self.put(actor, how, file, pages),
            Action::Lend(how) => {
                let pages = first..pages.end.min(first + 4);
                self.add_on("protect write", file, &pages);
                self.add_on(&format!("{actor}lend {how}"), file, &pages);
                self.files[file].used.extend(pages);
            }
            Action::Signals(instruction) => self.add(instruction.into()),
        }
    }

    fn map(&mut self, how: &str, file: usize) {
        let size = self.files[file].size;
        self.add(format!("map {how} {file} {size}"));
        self.files[file].is_private = how == "private";
        if how == "populate" {
            self.files[file].used.extend(0..size);
            // Populating stops silently at the limit, which would leave the program right on it.
            if self.used() > LIMIT {
                self.touch("", "up", file, 0..size, 1);
            }
        }
    }

    fn touch(&mut self, actor: &str, how: &str, file: usize, pages: Range<usize>, stride: usize) {
        self.add_on(if how == "read" { "protect read" } else { "protect write" }, file, &pages);
        self.add(format!("{actor}touch {how} {file} {} {} {stride}", pages.start, pages.len()));
        if how == "down" {
            self.files[file].used.extend(pages.rev().step_by(stride));
        } else {
            self.files[file].used.extend(pages.step_by(stride));
        }
    }

    fn hole(&mut self, how: &str, file: usize, pages: Range<usize>) {
        // MADV_REMOVE needs a shared mapping, and private copies would outlive the hole.
        if self.files[file].is_private {
            self.map("shared", file);
        }
        self.add_on("protect write", file, &pages);
        self.add_on(&format!("hole {how}"), file, &pages);
        self.files[file].used.retain(|page| !pages.contains(page));
    }

    fn put(&mut self, actor: &str, how: &str, file: usize, pages: Range<usize>) {
        self.add_on(&format!("{actor}put {how}"), file, &pages);
        self.files[file].used.extend(pages);
    }
}

fn programs() -> impl Strategy<Value = (String, bool)> {
    let files = vec((16..2 * LIMIT, any::<bool>()), FILES);
    (files, vec(steps(), 1..24)).prop_map(|(files, steps)| {
        let program = Program::new(&files, &steps);
        (program.instructions.join("; "), program.goes_beyond)
    })
}

fn random_programs_end_alike(build: &str) {
    let Some(comparison) = Comparison::new() else { return };
    let mut config = ProptestConfig::default();
    // PROPTEST_CASES asks for a longer search.
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = 96;
    }
    config.rng_seed = RngSeed::Fixed(1);
    config.failure_persistence = None;
    config.max_shrink_iters = 64;
    let result = TestRunner::new(config).run(&programs(), |(script, goes_beyond)| {
        let line = format!("{build} '{script}'");
        let real = comparison.really(&line);
        prop_assert_eq!(real.status != FITS, goes_beyond, "the model is wrong: {}", real);
        for simulated in comparison.simulated(&line) {
            prop_assert!(
                simulated.status == real.status,
                "really {}, but {simulated}",
                real.status
            );
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn random_dynamic_programs_end_alike() {
    random_programs_end_alike("dynamic");
}

#[test]
fn random_static_programs_end_alike() {
    random_programs_end_alike("static");
}
