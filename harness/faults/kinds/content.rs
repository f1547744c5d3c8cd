//! `content`: given text for a file under /proc or /sys.

use shmfault_engine::op::{Op, Ops};
use shmfault_engine::plan::{Action, Ask};

use crate::faults::kind::Read;
use crate::faults::machine::{KernelFile, Machine};
use crate::faults::reading::Draft;
use crate::faults::{Effect, Fault, Handler, Kind, Subscriptions};
use crate::reading::Word;
use crate::space::Attempt;

pub const KIND: Kind = Kind {
    name: "content",
    summary: "a file under /proc or /sys reads as given",
    keys: Keys::LIST,
    calls: Ops::of(&[Op::Open]),
    selectors: &["exe", "step"],
    read,
    ..Kind::ANY_CALL
};

keys! {
    /// A glob on files under /proc or /sys.
    path: Word,
    /// What the file reads as.
    text: Word,
    /// A file with the contents.
    from: Word,
}

#[derive(Debug)]
struct Content(Vec<u8>);

fn read(draft: &Draft) -> Read {
    let keys: Keys = draft.keys()?;
    let path = draft.need("path", keys.path)?;
    let is_inside = ["/proc/", "/sys/"].iter().any(|folder| path.text().starts_with(folder));
    if !is_inside || path.text().split('/').any(|part| part == "..") {
        return Err(path.flaw("`content` applies only to files under /proc and /sys"));
    }
    draft.with(Content(match (&keys.text, &keys.from) {
        (Some(text), None) => text.text().into(),
        (None, Some(from)) => draft.contents(from)?,
        _ => return Err(draft.flaw("`content` needs exactly one of `text` and `from`")),
    }))
}

impl Effect for Content {
    fn action(&self) -> (Action, u64) {
        (Action::Ask, Ask::BOTH.bits())
    }

    fn subscribe(&self, fault: &Fault, to: &mut Subscriptions) {
        to.traps.rewinds = true;
        to.ask_about(fault.selector.same_objects(Ops::of(&[Op::Fstat, Op::Access])), Ask::BOTH);
    }

    fn handlers(&self, _: &mut Machine) -> Vec<Box<dyn Handler>> {
        vec![Box::new(Contents)]
    }
}

struct Contents;

impl Handler for Contents {
    fn kernel_file(&mut self, machine: &mut Machine, attempt: &Attempt, file: &mut KernelFile) {
        let faults = &mut machine.faults;
        if attempt.call.op != Op::Open {
            // `stat` and `access` must agree with `open` on whether the file is there.
            let is_given = faults.enabled::<Content>().any(|(it, _)| faults.concerns(it, attempt));
            if is_given && !file.really_exists() {
                file.settle(Ok(Vec::new()));
            }
            return;
        }
        if let Some((_, Content(text))) = faults.selecting(attempt).find(|(it, _)| faults.fire(*it))
        {
            return file.settle(Ok(text.clone()));
        }
        // A fault that spares this reading may fire on the next, after a rewind.
        if faults.all_of::<Content>().any(|(fault, _)| faults.concerns(fault, attempt)) {
            file.edit(|real| real.to_vec());
        }
    }
}
