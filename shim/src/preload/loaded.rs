//! The libraries that the dynamic loader has loaded, read from its own list. That takes no lock,
//! allocates nothing and leaves `dlerror` alone.

use core::ffi::{CStr, c_char};
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Sym, PT_LOAD};

use super::symbol::Symbol;

/// How each loader shows its list to debuggers: glibc by a structure, musl by a pointer to one.
static GLIBC_LIST: Symbol = Symbol::new("_r_debug\0");
static MUSL_LIST: Symbol = Symbol::new("_dl_debug_addr\0");

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const STT_FUNC: u8 = 2;
const HIDDEN_VERSION: u16 = 0x8000;

/// The start of `struct r_debug`.
#[repr(C)]
struct List {
    _version: i32,
    first: Option<&'static Library>,
}

/// The start of `struct link_map`.
#[repr(C)]
pub struct Library {
    base: usize,
    path: *const c_char,
    dynamic: *const [usize; 2],
    next: AtomicUsize,
}

/// The first call makes a lookup; see [`Symbol::resolve`].
pub fn is_musl() -> bool {
    MUSL_LIST.is_resolved() || !GLIBC_LIST.resolve() && MUSL_LIST.resolve()
}

/// The shim, and then the libraries in which its hooks look for the real functions, in that order.
pub fn from_shim() -> impl Iterator<Item = &'static Library> + Clone {
    let list = if is_musl() {
        // SAFETY: the symbol is a pointer.
        unsafe { *(MUSL_LIST.address() as *const usize) }
    } else {
        GLIBC_LIST.address()
    };
    // SAFETY: it is null, or the loader's structure, which lasts.
    let first = unsafe { (list as *const List).as_ref() }.and_then(|list| list.first);
    let shim = &raw const _DYNAMIC;
    core::iter::successors(first, |library| library.next())
        .skip_while(move |library| library.dynamic != shim)
}

unsafe extern "C" {
    /// The linker gives each library its own.
    static _DYNAMIC: [usize; 2];
}

impl Library {
    fn next(&self) -> Option<&'static Library> {
        // SAFETY: the loader links only whole entries, and never unloads what a program starts with.
        unsafe { (self.next.load(Relaxed) as *const Library).as_ref() }
    }

    pub fn path(&self) -> &[u8] {
        // SAFETY: the loader gives every library a C string, which may be empty.
        unsafe { CStr::from_ptr(self.path) }.to_bytes()
    }

    /// A range that holds all of its code, which linkers put before the dynamic section.
    pub fn code(&self) -> Range<usize> {
        self.base..self.dynamic as usize
    }

    pub fn symbols(&self) -> Symbols {
        let mut found = Symbols { base: self.base, ..Symbols::default() };
        for index in 0.. {
            // SAFETY: the section goes on until a tag of zero.
            let [tag, value] = unsafe { *self.dynamic.add(index) };
            // glibc adds the base to these where they lie, and musl does not.
            let address = if value < self.base { self.base + value } else { value };
            match tag {
                0 => break,
                DT_HASH => found.old_hash = address,
                DT_GNU_HASH => found.gnu_hash = address,
                DT_STRTAB => found.names = address,
                DT_SYMTAB => found.entries = address,
                DT_VERSYM => found.versions = address,
                _ => {}
            }
        }
        found
    }

    /// The memory and the `PF_*` flags of the segment that holds the table of symbols.
    pub fn symbol_segment(&self) -> Option<(Range<usize>, u32)> {
        // The header of a prelinked library is not at its base.
        if !super::pointers::is_readable(self.base) {
            return None;
        }
        // SAFETY: the page is readable, and a base is aligned.
        let header = unsafe { &*(self.base as *const Elf64_Ehdr) };
        if !header.e_ident.starts_with(b"\x7fELF") {
            return None;
        }
        let first = (self.base + header.e_phoff as usize) as *const Elf64_Phdr;
        // SAFETY: the program headers are mapped with the header.
        let segments = unsafe { core::slice::from_raw_parts(first, header.e_phnum.into()) };
        let table = self.symbols().entries;
        segments.iter().filter(|segment| segment.p_type == PT_LOAD).find_map(|segment| {
            let start = self.base + segment.p_vaddr as usize;
            let memory = start..start + segment.p_memsz as usize;
            memory.contains(&table).then_some((memory, segment.p_flags))
        })
    }
}

/// The addresses of a library's tables of dynamic symbols, or zero for those that it lacks.
#[derive(Default)]
pub struct Symbols {
    base: usize,
    entries: usize,
    names: usize,
    versions: usize,
    gnu_hash: usize,
    old_hash: usize,
}

/// One version of a function that a library exports.
pub struct Definition {
    base: usize,
    entry: *mut Elf64_Sym,
    pub address: usize,
    pub is_default: bool,
}

impl Definition {
    /// Makes later lookups find `address`.
    ///
    /// # Safety
    /// The table must be writable, and `address` must do the function's work.
    pub unsafe fn lead_to(&self, address: usize) {
        // SAFETY: passed on to the caller. Other threads may be reading the aligned word.
        let value = unsafe { AtomicUsize::from_ptr((&raw mut (*self.entry).st_value).cast()) };
        value.store(address.wrapping_sub(self.base), core::sync::atomic::Ordering::Release);
    }
}

impl Symbols {
    /// The address of the function `name`, in its default version if it has one.
    pub fn function(&self, name: &str) -> Option<usize> {
        let mut found = None;
        self.each_definition(name, &mut |definition| {
            if definition.is_default || found.is_none() {
                found = Some(definition.address);
            }
        });
        found
    }

    pub fn each_definition(&self, name: &str, visit: &mut dyn FnMut(Definition)) {
        let mut consider = |index| self.definition(index, name).map(&mut *visit).unwrap_or(());
        if self.gnu_hash != 0 {
            each_in_gnu_chain(self.gnu_hash, name, &mut consider);
        } else if self.old_hash != 0 {
            each_in_old_chain(self.old_hash, name, &mut consider);
        }
    }

    fn definition(&self, index: usize, name: &str) -> Option<Definition> {
        let entry = (self.entries as *mut Elf64_Sym).wrapping_add(index);
        // SAFETY: the index comes from the library's hash table.
        let symbol = unsafe { entry.read() };
        // SAFETY: a symbol's name is a C string in the table of names.
        let own_name = unsafe { CStr::from_ptr((self.names + symbol.st_name as usize) as _) };
        let is_function = symbol.st_shndx != 0 && symbol.st_info & 15 == STT_FUNC;
        if !is_function || own_name.to_bytes() != name.as_bytes() {
            return None;
        }
        let version = match self.versions {
            0 => 0,
            // SAFETY: the table has an entry for each symbol.
            table => unsafe { *(table as *const u16).add(index) },
        };
        Some(Definition {
            base: self.base,
            entry,
            address: self.base.wrapping_add(symbol.st_value as usize),
            is_default: version & HIDDEN_VERSION == 0,
        })
    }
}

fn each_in_gnu_chain(table: usize, name: &str, visit: &mut dyn FnMut(usize)) {
    // SAFETY: each index below follows from the table's own counts.
    let word = |index: usize| unsafe { *(table as *const u32).add(index) } as usize;
    let hash =
        name.bytes().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    let (bucket_count, first_hashed) = (word(0), word(1));
    let buckets = 4 + 2 * word(2);
    let Some(bucket) = (hash as usize).checked_rem(bucket_count) else { return };
    let first = word(buckets + bucket);
    if first == 0 {
        return;
    }
    for index in first.. {
        let link = word(buckets + bucket_count + index - first_hashed);
        if link | 1 == hash as usize | 1 {
            visit(index);
        }
        if link & 1 != 0 {
            return;
        }
    }
}

fn each_in_old_chain(table: usize, name: &str, visit: &mut dyn FnMut(usize)) {
    // SAFETY: each index below follows from the table's own counts.
    let word = |index: usize| unsafe { *(table as *const u32).add(index) } as usize;
    let hash = name.bytes().fold(0u32, |hash, byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    });
    let Some(bucket) = (hash as usize).checked_rem(word(0)) else { return };
    let mut index = word(2 + bucket);
    while index != 0 {
        visit(index);
        index = word(2 + word(0) + index);
    }
}
