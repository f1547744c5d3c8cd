//! Names the function, file and line at a position in a program or library.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::Path;

use addr2line::gimli::{self, EndianSlice, NativeEndian};
use addr2line::{Context, demangle_auto};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache};

use super::stack::Address;
use crate::outcome::Frame;
use crate::text;

type Module<'a> = object::File<'a, &'a ReadCache<File>>;
type Lines<'a> = Context<EndianSlice<'a, NativeEndian>>;

/// The frames at each return address: several where calls were inlined, and never none.
pub fn explain<'a>(
    addresses: impl Iterator<Item = &'a Address>,
) -> HashMap<&'a Address, Vec<Frame>> {
    let mut by_module: HashMap<&Path, HashSet<&Address>> = HashMap::new();
    for address in addresses {
        by_module.entry(&address.module).or_default().insert(address);
    }
    let mut explained = HashMap::new();
    for (path, addresses) in by_module {
        let file = File::open(path).ok().map(ReadCache::new);
        let module = file.as_ref().and_then(|file| Module::parse(file).ok());
        let lines = module.as_ref().and_then(lines);
        let name = text::line(path.file_name().unwrap_or_default().as_encoded_bytes());
        for address in addresses {
            let bare = Frame { module: name.clone(), offset: address.offset, ..Frame::default() };
            let named = module.as_ref().and_then(|module| frames(module, lines.as_ref(), &bare));
            explained.insert(address, named.unwrap_or_else(|| vec![bare]));
        }
    }
    explained
}

fn lines<'a>(module: &Module<'a>) -> Option<Lines<'a>> {
    let section = |id: gimli::SectionId| {
        let data = module.section_by_name(id.name()).and_then(|section| section.data().ok());
        Ok::<_, gimli::Error>(EndianSlice::new(data.unwrap_or_default(), NativeEndian))
    };
    gimli::Dwarf::load(section).and_then(Context::from_dwarf).ok()
}

fn frames(module: &Module, lines: Option<&Lines>, bare: &Frame) -> Option<Vec<Frame>> {
    // The instruction that follows a call may belong to the next line.
    let offset = bare.offset.checked_sub(1)?;
    let address = module.segments().find_map(|segment| {
        let (start, len) = segment.file_range();
        segment.address().checked_add(offset.checked_sub(start).filter(|within| *within < len)?)
    })?;
    let mut frames = Vec::new();
    if let Some(Ok(mut found)) = lines.map(|lines| lines.find_frames(address).skip_all_loads()) {
        while let Ok(Some(addr2line::Frame { function, location, .. })) = found.next() {
            frames.push(Frame {
                function: function.and_then(|name| Some(text::line(&*name.demangle().ok()?))),
                file: location.as_ref().and_then(|location| location.file).map(text::line),
                line: location.and_then(|location| location.line),
                ..bare.clone()
            });
        }
    }
    let mut outermost = frames.pop().unwrap_or_else(|| bare.clone());
    outermost.function = outermost.function.or_else(|| {
        let mut symbols = module.symbols().chain(module.dynamic_symbols());
        let symbol =
            symbols.find(|symbol| address.wrapping_sub(symbol.address()) < symbol.size())?;
        Some(text::line(&*demangle_auto(symbol.name().ok()?.into(), None)))
    });
    frames.push(outermost);
    Some(frames)
}
