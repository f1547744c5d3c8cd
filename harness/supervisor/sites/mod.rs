//! Groups a run's calls by where the program made them, for `explore`.

mod stack;
mod symbols;

use std::collections::HashMap;

use shmfault_engine::message::{Frames, Sender};
use shmfault_engine::op::Op;

use self::stack::Stacks;
use crate::outcome::{Call, Object, Site};

const OBJECTS_KEPT: usize = 8;
const MOST_LIVING: usize = 4096;
const MOST_ELDERS: usize = 2;
/// A store that has been made this often is taken to be in a loop.
const HOT: u64 = 64;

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
pub struct Sites {
    stacks: Stacks,
    /// With their stacks, in the order of their first calls.
    sites: Vec<(Site, usize)>,
    index: HashMap<Key, usize>,
    /// By process and instruction, the stacks of the stores that have been in a loop since the last
    /// call. Finding their callers again would take longer than the store.
    hot_stores: HashMap<(i32, u64), usize>,
    /// The objects that were made and not yet removed, with their `Site::elders`.
    living: HashMap<Object, usize>,
}

impl Sites {
    /// A process shows a stack for the first time, and waits meanwhile.
    pub fn learn_stack(&mut self, sender: &Sender, frames: &Frames) {
        self.stacks.learn(sender, frames);
    }

    /// Under the tracer the stack is only the instruction that made the call, and the thread is waiting.
    pub fn record(&mut self, sender: &Sender, frames: &Frames, call: &Call) {
        let instruction = (sender.pid, frames[0]);
        let known = self.hot_stores.get(&instruction).filter(|_| call.op == Op::Store).copied();
        let stack = known.unwrap_or_else(|| self.stacks.of(sender, frames));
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
        if op != Op::Store {
            self.hot_stores.clear();
        } else if site.count > HOT {
            self.hot_stores.insert(instruction, stack);
        }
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
            Object::None | Object::Path(_) => return 0,
            ref other => other.by_id(),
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
        let Sites { stacks, sites, .. } = std::mem::take(self);
        let addresses = sites.iter().flat_map(|(_, stack)| stacks.addresses(*stack));
        let frames = symbols::explain(addresses);
        let name = |(site, stack): &(Site, usize)| {
            let stack = stacks.addresses(*stack).iter().flat_map(|address| &frames[address]);
            Site { stack: stack.cloned().collect(), ..site.clone() }
        };
        sites.iter().map(name).collect()
    }
}
