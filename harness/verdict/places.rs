//! Groups a run's calls by where the program made them, for `explore`.

mod stack;
mod symbols;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use shmfault_engine::mail::Message;
use shmfault_engine::op::Op;

use self::stack::Stacks;
use crate::outcome::{Call, Object};

const OBJECTS_KEPT: usize = 8;
const MOST_LIVING: usize = 4096;
const MOST_ELDERS: usize = 2;

/// The calls of one kind that a step made from one stack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub first: Call,
    pub count: u64,
    /// The largest size that one of the calls gave.
    pub size: u64,
    /// The first few objects.
    pub objects: Vec<Object>,
    /// How many others existed when the object was made, up to a few. A failure has more to clean
    /// up the more there are, so a loop that piles up objects has several sites.
    pub elders: usize,
    /// Whether a fault fired on one of the calls.
    pub is_faulted: bool,
    /// The step's earlier sites of this operation, by index, with their counts at the first call.
    pub earlier: Vec<(usize, u64)>,
    /// Innermost first. Empty where it cannot be told, as under musl.
    pub stack: Vec<Frame>,
}

/// One caller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The file name of the program or library.
    pub module: String,
    pub offset: u64,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Site {
    /// How many sites a run keeps.
    pub const MOST: usize = 1024;
    /// How many callers tell sites apart. More would let a recursion multiply them.
    pub const DEPTH: usize = 6;
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    step: usize,
    op: Op,
    cmd: i32,
    flags: u64,
    stack: usize,
    elders: usize,
    /// A helper that opens any file must not hide its objects behind a file of /proc.
    is_elsewhere: bool,
}

#[derive(Default)]
pub struct Places {
    stacks: Stacks,
    /// With their stacks, in the order of their first calls.
    sites: Vec<(Site, usize)>,
    index: HashMap<Key, usize>,
    /// The objects that were made and not yet removed, with their `Site::elders`.
    living: HashMap<Object, usize>,
}

impl Places {
    /// A process shows a stack for the first time, and waits meanwhile.
    pub fn learn_stack(&mut self, message: &Message) {
        self.stacks.learn(message);
    }

    /// Under seccomp the stack is only the instruction that made the call, and the thread is waiting.
    pub fn record(&mut self, message: &Message, call: &Call) {
        let stack = self.stacks.of(message);
        let elders = self.follow_object(call);
        let Call { step, op, cmd, flags, .. } = *call;
        let is_elsewhere = matches!(call.object, Object::Path(_));
        let key = Key { step, op, cmd, flags, stack, elders, is_elsewhere };
        let index = match self.index.get(&key) {
            Some(index) => *index,
            None if self.sites.len() == Site::MOST => return,
            None => {
                self.index.insert(key, self.sites.len());
                self.sites.push((self.new_site(call, elders), stack));
                self.sites.len() - 1
            }
        };
        let site = &mut self.sites[index].0;
        site.count += 1;
        site.size = site.size.max(call.size);
        site.is_faulted |= call.fault.is_some();
        if site.objects.len() < OBJECTS_KEPT && !site.objects.contains(&call.object) {
            site.objects.push(call.object.clone());
        }
    }

    fn new_site(&self, call: &Call, elders: usize) -> Site {
        let earlier = (self.sites.iter().enumerate())
            .filter(|(_, (site, _))| (site.first.step, site.first.op) == (call.step, call.op))
            .map(|(index, (site, _))| (index, site.count));
        Site {
            first: call.clone(),
            count: 0,
            size: 0,
            objects: Vec::new(),
            elders,
            is_faulted: false,
            earlier: earlier.collect(),
            stack: Vec::new(),
        }
    }

    /// Notes what `call` makes or removes, and returns its object's `Site::elders`.
    fn follow_object(&mut self, call: &Call) -> usize {
        let object = match call.object {
            // A segment loses its key when it is marked for removal.
            Object::Segment { id, .. } => Object::Segment { key: 0, id },
            Object::None | Object::Path(_) => return 0,
            ref other => other.clone(),
        };
        let (known, elders) = (self.living.get(&object).copied(), self.living.len());
        if call.errno == 0 && call.removes() {
            self.living.remove(&object);
        } else if known.is_none() && call.errno == 0 && call.may_create() {
            if elders < MOST_LIVING {
                self.living.insert(object, elders.min(MOST_ELDERS));
            }
            return elders.min(MOST_ELDERS);
        }
        // Objects past the limit are the youngest.
        known.unwrap_or(if elders == MOST_LIVING { MOST_ELDERS } else { 0 })
    }

    /// Names the callers. That cannot wait, as a program may lie in the run's scratch folder.
    pub fn take(&mut self) -> Vec<Site> {
        let Places { stacks, sites, .. } = std::mem::take(self);
        let addresses = sites.iter().flat_map(|(_, stack)| stacks.addresses(*stack));
        let frames = symbols::explain(addresses);
        let name = |(site, stack): &(Site, usize)| {
            let stack = stacks.addresses(*stack).iter().flat_map(|address| &frames[address]);
            Site { stack: stack.cloned().collect(), ..site.clone() }
        };
        sites.iter().map(name).collect()
    }
}

impl Call {
    pub(crate) fn has_flag(&self, flag: i32) -> bool {
        self.flags & flag as u64 == flag as u64
    }

    /// Whether it makes its object if there is none.
    pub(crate) fn may_create(&self) -> bool {
        match (self.op, &self.object) {
            (Op::Open, _) => self.has_flag(libc::O_CREAT),
            (
                Op::Shmget | Op::Semget,
                Object::Segment { key, .. } | Object::Semaphores { key, .. },
            ) => *key == libc::IPC_PRIVATE || self.has_flag(libc::IPC_CREAT),
            _ => false,
        }
    }

    pub(crate) fn removes(&self) -> bool {
        self.op == Op::Unlink
            || matches!(self.op, Op::Shmctl | Op::Semctl) && self.cmd == libc::IPC_RMID
    }
}
