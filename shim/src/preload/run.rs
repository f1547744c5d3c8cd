//! This process's link to its run.

use core::cell::UnsafeCell;
use core::mem::{MaybeUninit, offset_of};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64};

use libc::*;
use shmfault_engine::bytes::copy;
use shmfault_engine::call::Caller;
use shmfault_engine::message::Message;
use shmfault_engine::op::{Op, Ops};
use shmfault_engine::plan::{Features, MAGIC};
use shmfault_engine::region::{RUN_VARIABLE, Region};

use super::environment::Environment;
use super::{hooks, mail, small_shm};
use crate::program::{SHIM_MUST_REST, TRACER_PROBE};
use crate::sys;
use crate::text::{Text, file_name};

const UNTRIED: u8 = 0;
const JOINING: u8 = 1;
const JOINED: u8 = 2;
/// There is no run, it has ended, or the tracer serves this process.
const RESTING: u8 = 3;

static STATE: AtomicU8 = AtomicU8::new(UNTRIED);
/// All ones until the plan is known, so that the first call of any kind joins the run.
static WATCHED: AtomicU64 = AtomicU64::new(u64::MAX);

/// Written only while `STATE` is `JOINING`.
struct WhileJoining<T>(UnsafeCell<T>);
// SAFETY: one thread writes, and the others read only after it has set `STATE` to `JOINED`.
unsafe impl<T> Sync for WhileJoining<T> {}

/// The region is mapped over this. Inside the shim's own image it lies behind read-only code, where
/// a target's overrun cannot land. It has room to spare, as not every loader aligns beyond a page.
static RESERVED: WhileJoining<[MaybeUninit<u8>; size_of::<Region>() + align_of::<Region>()]> =
    WhileJoining(UnsafeCell::new(
        [MaybeUninit::uninit(); size_of::<Region>() + align_of::<Region>()],
    ));

#[inline(always)]
fn region_address() -> usize {
    (RESERVED.0.get() as usize).next_multiple_of(align_of::<Region>())
}

static PROCESS: WhileJoining<Process> = WhileJoining(UnsafeCell::new(Process {
    step: 0,
    exe: [[0; 64]; 2],
    exe_len: [0; 2],
    variable: Text::new(),
}));

pub struct Process {
    pub step: u16,
    /// As a message holds them.
    pub exe: [[u8; 64]; 2],
    exe_len: [usize; 2],
    /// The value of the variable that names the run, kept for children that are given none.
    pub variable: Text<256>,
}

/// Proof that this process has joined a run.
#[derive(Clone, Copy)]
pub struct Run(());

impl core::ops::Deref for Run {
    type Target = Region;

    #[inline(always)]
    fn deref(&self) -> &'static Region {
        // SAFETY: the region is mapped for good, and any bytes are a valid one.
        unsafe { &*(region_address() as *const Region) }
    }
}

impl Run {
    #[inline(always)]
    pub fn current() -> Option<Run> {
        match STATE.load(Acquire) {
            JOINED => Some(Run(())),
            UNTRIED => join(),
            _ => None,
        }
    }

    /// This is all that an unwatched call costs.
    #[inline(always)]
    pub fn may_be_watching(op: Op) -> bool {
        Ops(WATCHED.load(Relaxed)).contains(op)
    }

    #[inline(always)]
    pub fn has(self, features: Features) -> bool {
        self.plan.head.features.has(features)
    }

    #[inline(always)]
    pub fn process(self) -> &'static Process {
        // SAFETY: it is no longer written.
        unsafe { &*PROCESS.0.get() }
    }

    #[inline(always)]
    pub fn caller(self) -> Caller<'static> {
        let process = self.process();
        let name = |index: usize| &process.exe[index][..process.exe_len[index] % 64];
        Caller { step: process.step, exe: [name(0), name(1)] }
    }
}

/// Lets every call pass from now on.
pub fn rest() {
    WATCHED.store(0, Relaxed);
    STATE.store(RESTING, Release);
}

/// What the shim does when it is loaded.
pub fn start() {
    let run = Run::current();
    hooks::resolve_all();
    if run.is_some_and(|run| run.has(Features::STACKS)) {
        super::stack::prepare();
    }
    [STDOUT_FILENO, STDERR_FILENO].into_iter().for_each(small_shm::before_hidden_writes);
}

#[cold]
#[inline(never)]
fn join() -> Option<Run> {
    // A hook can be called before libc has set up the environment.
    let environment = Some(Environment::current()).filter(Environment::exists)?;
    STATE.compare_exchange(UNTRIED, JOINING, Acquire, Relaxed).ok()?;
    if environment.get(RUN_VARIABLE).and_then(attach).is_none() {
        rest();
        return None;
    }
    let run = Run(());
    WATCHED.store(run.plan.head.watched.0, Relaxed);
    STATE.store(JOINED, Release);
    mail::send(run, Message::Hello);
    Some(run)
}

fn attach(variable: &[u8]) -> Option<()> {
    // SAFETY: this thread holds the `JOINING` state.
    let process = unsafe { &mut *PROCESS.0.get() };
    process.variable.push(variable)?;
    let mut parts = variable.splitn(2, |byte| *byte == b':');
    process.step = parts
        .next()?
        .iter()
        .fold(0, |step, digit| step.wrapping_mul(10).wrapping_add(u16::from(digit & 15)));

    let mut path: Text = Text::new();
    let file = sys::open(path.push(parts.next()?)?.c_str(), O_RDWR).ok()?;
    let (address, live) = (region_address(), offset_of!(Region, live));
    // SAFETY: the memory is reserved for this, and both parts are page-aligned.
    let mapped = unsafe {
        sys::map_over(address, live, PROT_READ, file, 0).and_then(|_| {
            sys::map_over(
                address + live,
                size_of::<Region>() - live,
                PROT_READ | PROT_WRITE,
                file,
                live,
            )
        })
    };
    let _ = sys::close(file);
    mapped.ok()?;
    // Or the first touch of a slot would read in all the holes around it.
    // SAFETY: it is only advice.
    let _ = unsafe {
        sys::call(SYS_madvise, [address + live, size_of::<Region>() - live, MADV_RANDOM as usize])
    };

    // SAFETY: the kernel gives every program AT_EXECFN, as a C string.
    let started_as = unsafe { core::ffi::CStr::from_ptr(getauxval(AT_EXECFN) as _) }.to_bytes();
    let real =
        Run(()).has(Features::SELECTS_EXE).then(|| path.read_link(c"/proc/self/exe")).flatten();
    let real = real.map_or(started_as, |path| path.bytes());
    for (index, path) in [started_as, real].into_iter().enumerate() {
        process.exe_len[index] = copy(&mut process.exe[index][..63], file_name(path));
    }
    // Only now, as the tracer takes the question to mean that the shim will serve the process.
    // SAFETY: no kernel knows this option.
    let must_rest = unsafe { sys::call(SYS_prctl, [TRACER_PROBE as usize]) } == Ok(SHIM_MUST_REST);
    (Run(()).plan.head.magic == MAGIC && !must_rest).then_some(())
}
