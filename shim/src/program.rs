//! Tells from a program's file whether the shim will reach it.

use core::ffi::CStr;

use libc::*;
use shmfault_engine::plan::{Features, Plan};

use crate::text::Text;
use crate::{arch, sys};

/// The `prctl` option by which a shim that has loaded asks whether the tracer serves its process.
/// The kernel refuses it. The tracer answers with [`SHIM_MUST_REST`], or leaves the process to the shim.
pub const TRACER_PROBE: i32 = 0x5348_4d46;
pub const SHIM_MUST_REST: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Program {
    /// It loads the shim, as far as can be told.
    Dynamic,
    Static,
    /// Go makes its own system calls, however it is linked.
    Go,
    /// It gains a user, a group or capabilities, so the loader ignores the shim.
    Privileged,
    /// 32-bit, or for another processor.
    Foreign,
}

impl Program {
    pub fn from_index(index: u8) -> Program {
        use Program::*;
        [Static, Go, Privileged, Foreign]
            .into_iter()
            .find(|kind| *kind as u8 == index)
            .unwrap_or(Dynamic)
    }

    /// What `path` is or, for a script, what its interpreter is.
    pub fn at(path: &CStr) -> Program {
        let mut interpreter = Text::new();
        let mut kind = inspect(path, &mut interpreter);
        // The kernel follows a few levels of `#!`.
        for _ in 0..4 {
            if interpreter.bytes().is_empty() {
                break;
            }
            kind = inspect(core::mem::take(&mut interpreter).c_str(), &mut interpreter);
        }
        kind.unwrap_or(Program::Dynamic)
    }

    /// Whether a step that starts with it is traced, to serve its calls or to watch its stores.
    pub fn needs_tracer(self, plan: &Plan) -> bool {
        self.is_served_by_tracer(plan)
            || plan.head.features.has(Features::STORES) && self != Program::Foreign
    }

    /// Whether the run has the tracer serve its calls.
    pub fn is_served_by_tracer(self, plan: &Plan) -> bool {
        let features = plan.head.features;
        features.has(Features::ALWAYS_TRACE) && self != Program::Foreign
            || self.bypasses_libc() && !features.has(Features::NEVER_TRACE)
    }

    /// Whether only the tracer sees its calls.
    pub fn bypasses_libc(self) -> bool {
        matches!(self, Program::Static | Program::Go)
    }
}

fn inspect(path: &CStr, interpreter: &mut Text<256>) -> Option<Program> {
    let status = sys::status(path).ok().filter(|status| status.st_mode & S_IFMT == S_IFREG)?;
    let linking = sys::open(path, O_RDONLY).ok().and_then(|file| {
        let linking = read_linking(file, interpreter);
        let _ = sys::close(file);
        linking
    });
    let privileged = interpreter.bytes().is_empty() && gains_privilege(path, &status);
    if privileged { Some(Program::Privileged) } else { linking }
}

fn gains_privilege(path: &CStr, status: &stat) -> bool {
    let user = sys::user() as u32;
    status.st_mode & S_ISUID != 0 && status.st_uid != user
        || status.st_mode & S_ISGID != 0 && status.st_gid != sys::group() as u32
        || user != 0 && sys::attribute_size(path, c"security.capability").is_ok()
}

fn read_linking(file: usize, interpreter: &mut Text<256>) -> Option<Program> {
    let mut start = [0; 1024];
    let len = sys::read_at(file, &mut start, 0).ok()?;
    let start = start.get(..len)?;
    if let Some(line) = start.strip_prefix(b"#!") {
        interpreter.push(line.split(u8::is_ascii_whitespace).find(|word| !word.is_empty())?);
        return None;
    }
    let header: Elf64_Ehdr = read(start.starts_with(b"\x7fELF").then_some(start)?)?;
    if header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != arch::ELF_MACHINE {
        return Some(Program::Foreign);
    }
    if has_go_section(file, &header) == Some(true) {
        return Some(Program::Go);
    }
    for index in 0..u64::from(header.e_phnum) {
        let offset = header.e_phoff.wrapping_add(index * size_of::<Elf64_Phdr>() as u64);
        let segment: Elf64_Phdr =
            start.get(offset as usize..).and_then(read).or_else(|| read_from(file, offset))?;
        if segment.p_type == PT_INTERP {
            return Some(Program::Dynamic);
        }
    }
    Some(Program::Static)
}

fn has_go_section(file: usize, header: &Elf64_Ehdr) -> Option<bool> {
    let offset = header
        .e_shoff
        .checked_add(u64::from(header.e_shstrndx) * size_of::<Elf64_Shdr>() as u64)?;
    let table: Elf64_Shdr = read_from(file, offset)?;
    let mut names = [0; 1024];
    let len = sys::read_at(file, &mut names, table.sh_offset).ok()?.min(table.sh_size as usize);
    Some(names.get(..len)?.split(|byte| *byte == 0).any(|name| name == b".go.buildinfo"))
}

/// Reads one of the ELF headers, which are plain numbers.
fn read<T>(bytes: &[u8]) -> Option<T> {
    // SAFETY: there are enough bytes, and any bytes are a valid `T`.
    (bytes.len() >= size_of::<T>()).then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

fn read_from<T>(file: usize, offset: u64) -> Option<T> {
    let mut bytes = [0; 64];
    let len = sys::read_at(file, &mut bytes, offset).ok()?;
    read(bytes.get(..len)?)
}

/// Finds the file that `execvp` would run. `search` is the value of PATH.
pub fn find<'t>(name: &[u8], search: Option<&[u8]>, found: &'t mut Text) -> Option<&'t CStr> {
    if name.contains(&b'/') {
        return Some(found.truncate(0).push(name)?.c_str());
    }
    let mut folders = search.unwrap_or(b"/bin:/usr/bin").split(|byte| *byte == b':');
    folders.find(|folder| {
        let folder: &[u8] = if folder.is_empty() { b"." } else { folder };
        let path = found.truncate(0).push(folder).and_then(|path| path.push(b"/")?.push(name));
        path.is_some_and(|path| is_runnable(path.c_str()))
    })?;
    Some(found.c_str())
}

pub fn is_runnable(path: &CStr) -> bool {
    sys::access(path.as_ptr() as usize, X_OK).is_ok()
        && sys::status(path).is_ok_and(|status| status.st_mode & S_IFMT == S_IFREG)
}
