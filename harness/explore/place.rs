//! The places at which faults are tried, and what they are called.

use std::collections::{HashMap, HashSet};

use shmfault_engine::op::Op;

use super::names;
use crate::outcome::{Call, Frame, Object, Site};
use crate::text;
use crate::vocabulary::flags::{WITH_CMD, command_name};

/// Where the sources of standard libraries and headers lie.
const BORROWED: [&str; 4] = ["/usr/include/", "/usr/lib/", "/rustc/", "/.cargo/registry/"];

/// A line of the program that uses shared memory, or a step's reads of one kind of CPU accounting.
pub struct Place {
    pub step: usize,
    /// An index into the survey's sites. `None` for CPU accounting.
    pub site: Option<usize>,
    /// The operation, or the scope of CPU accounting.
    pub call: String,
    /// A glob on the names of its objects.
    pub name: Option<String>,
    pub stack: Vec<Frame>,
    /// Holds no line or address, so it outlasts edits and builds. A loop's places share it.
    pub id: String,
}

impl Place {
    pub fn of_cpu(step: usize, scope: &str) -> Place {
        let (call, id) = (format!("cpu {scope}"), slug(&format!("cpu-{scope}")));
        Place { step, site: None, call, name: None, stack: Vec::new(), id }
    }

    /// Such as `open job.*`.
    pub fn title(&self) -> String {
        self.name.as_ref().map_or(self.call.clone(), |name| format!("{} {name}", self.call))
    }
}

/// The same in every run. The compiler may have copied a line, so lines count before addresses.
fn identity(site: &Site) -> impl std::hash::Hash + Eq + use<> {
    let Call { step, op, cmd, flags, .. } = site.first;
    let by_line =
        |frame: &Frame| Frame { offset: frame.line.map_or(frame.offset, |_| 0), ..frame.clone() };
    (step, op, cmd, flags, site.stack.iter().take(Site::DEPTH).map(by_line).collect::<Vec<_>>())
}

/// The places that both runs came by, with `sites` from the first.
pub fn common(sites: &[Site], second: &[Site]) -> Vec<Place> {
    let mut objects: HashMap<_, Vec<&Object>> = HashMap::new();
    for site in second {
        objects.entry((identity(site), site.elders)).or_default().extend(&site.objects);
    }
    let repeated: HashSet<_> = second.iter().map(identity).collect();
    let mut seen = HashSet::new();
    let (mut ids, mut taken) = (HashMap::new(), HashSet::new());
    let mut places = Vec::new();
    for (index, site) in sites
        .iter()
        .enumerate()
        .filter(|(_, site)| uses_shared_memory(site) && !is_inside_lock(site))
    {
        let key = || (identity(site), site.elders);
        if !repeated.contains(&identity(site)) || !seen.insert(key()) {
            continue;
        }
        let others = objects.remove(&key()).unwrap_or_default();
        let names: Vec<_> = site.objects.iter().chain(others).filter_map(name_of).collect();
        let Call { step, op, cmd, .. } = site.first;
        let call = match WITH_CMD.contains(op) {
            true => format!("{} {}", op.name(), command_name(op, cmd)),
            false => op.name().into(),
        };
        let id = ids.entry(identity(site)).or_insert_with(|| {
            let function = caller(&site.stack).and_then(|frame| frame.function.as_deref());
            let name = function.and_then(|name| name.split('(').next()).unwrap_or(&site.first.exe);
            let stem = slug(&format!("{call}-{name}"));
            let numbered = (2..).map(|number| format!("{stem}-{number}"));
            [stem.clone()].into_iter().chain(numbered).find(|id| taken.insert(id.clone()))
        });
        let (name, id) = (names::glob(&names), id.clone().unwrap_or_default());
        places.push(Place { step, site: Some(index), call, name, stack: site.stack.clone(), id });
    }
    places
}

/// The stores that libc makes to take or release a lock are not the program's to get right.
fn is_inside_lock(site: &Site) -> bool {
    site.first.op == Op::Store && site.stack.iter().take(2).any(|frame| frame.module == "shim.so")
}

pub fn uses_shared_memory(site: &Site) -> bool {
    !matches!(site.first.object, Object::Path(_))
}

/// Whether a death just after this call can leave a lock taken, or data half changed.
pub fn is_timing_place(op: Op) -> bool {
    matches!(op, Op::Flock | Op::SemWait | Op::MutexLock | Op::Semop | Op::Store)
}

pub fn name_of(object: &Object) -> Option<&[u8]> {
    if let Object::Name(name) = object { Some(name) } else { None }
}

/// Fit for a file's name.
pub fn slug(text: &str) -> String {
    let parts = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut slug = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-");
    slug.truncate(60);
    slug.to_ascii_lowercase()
}

/// The frame that the user would look at: the innermost of their own.
pub fn caller(stack: &[Frame]) -> Option<&Frame> {
    let is_libc = |frame: &&Frame| {
        let is_wrapper = |name: &str| name.starts_with("__") || Op::from_name(name).is_some();
        frame.module.starts_with("libc.so") || frame.function.as_deref().is_some_and(is_wrapper)
    };
    let mut callers = stack.iter().skip_while(is_libc).take_while(|frame| !is_libc(frame));
    let first = callers.clone().next();
    let is_own = |file: &String| !BORROWED.iter().any(|folder| file.contains(folder));
    // A library without lines made the call itself, whoever called the library.
    let own = callers.find(|frame| frame.file.as_ref().is_none_or(is_own));
    own.or(first).or(stack.first())
}

/// Such as `open_cache (src/cache.c:41)`.
pub fn describe(frame: &Frame) -> String {
    let source = frame.file.as_deref().zip(frame.line);
    let position = source.map_or_else(
        || format!("{}+{:#x}", frame.module, frame.offset),
        |(file, line)| {
            let (file, here) =
                (std::path::Path::new(file), std::env::current_dir().unwrap_or_default());
            format!("{}:{line}", file.strip_prefix(here).unwrap_or(file).display())
        },
    );
    match &frame.function {
        Some(function) => format!("{} ({position})", text::cut(function, 120)),
        None => position,
    }
}
