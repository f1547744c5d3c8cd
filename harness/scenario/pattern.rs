//! Patterns over calls, as `expect.calls` and `expect.never` give them.

use shmfault_engine::glob;
use shmfault_engine::op::{Op, Ops};

use crate::faults::{Glob, Key, hex_byte};
use crate::outcome::{Call, Object};
use crate::vocabulary::call::{MODE_BITS, WITH_KEY, WITH_MODE, WITH_NAME, WITH_PATH, WITH_SIZE};
use crate::vocabulary::flags::{self, Flags};
use crate::vocabulary::{self, number, words};

/// A pattern such as `open name=job.* result=EEXIST`. It displays as the user typed it.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CallPattern {
    text: String,
    op: Op,
    tests: Vec<Test>,
}

/// One `key=value` of a pattern.
#[derive(Clone, Debug)]
enum Test {
    Name(ByteGlob),
    Path(ByteGlob),
    Key(Key),
    Id(i32),
    Cmd(Vec<i32>),
    Flags { bits: u64, mask: u64 },
    MinSize(u64),
    Size(u64),
    Exe(ByteGlob),
    Nattch(u64),
    Errno(i32),
    Failed,
    Faulted(bool),
    Fault(String),
}

/// Reads a value into a test, and tells which calls can pass it.
type ReadTest = fn(&str) -> Result<(Test, Ops), String>;

const EVERY_CALL: Ops = Ops::of(Op::ALL);

const KEYS: &[(&str, ReadTest)] = &[
    ("name", |word| Ok((Test::Name(Glob::name(word)?.into()), WITH_NAME))),
    ("path", |word| Ok((Test::Path(Glob::path(word)?.into()), WITH_PATH))),
    ("key", |word| Ok((Test::Key(Key::parse(word)?), WITH_KEY))),
    ("id", |word| Ok((Test::Id(number::within(word, 0..=i32::MAX as u64)? as i32), WITH_KEY))),
    ("cmd", |word| {
        let commands: Vec<_> = word.split(',').map(flags::command).collect::<Result<_, _>>()?;
        let calls = commands.iter().fold(EVERY_CALL, |calls, cmd| calls.intersection(cmd.1));
        Ok((Test::Cmd(commands.iter().map(|cmd| cmd.0).collect()), calls))
    }),
    ("flags", |word| {
        let Flags { bits, mask, calls } = word.split(',').try_fold(Flags::ANY, Flags::and)?;
        Ok((Test::Flags { bits, mask }, calls))
    }),
    ("mode", |word| {
        let bits = u64::from(number::mode(word)?);
        Ok((Test::Flags { bits, mask: MODE_BITS | bits }, WITH_MODE))
    }),
    ("min_size", |word| Ok((Test::MinSize(number::size(word)?), WITH_SIZE))),
    ("size", |word| Ok((Test::Size(number::size(word)?), WITH_SIZE))),
    ("exe", |word| Ok((Test::Exe(Glob::exe(word)?.into()), EVERY_CALL))),
    ("nattch", |word| Ok((Test::Nattch(number::bits(word)?), Ops::of(&[Op::Shmctl])))),
    ("result", |word| {
        let test = match &*word.to_ascii_lowercase() {
            "ok" | "0" => Test::Errno(0),
            "error" => Test::Failed,
            _ => Test::Errno(
                vocabulary::errno(word)
                    .map_err(|why| format!("`result` is ok, error or an errno: {why}"))?,
            ),
        };
        Ok((test, EVERY_CALL))
    }),
    ("fault", |word| {
        let test = match &*word.to_ascii_lowercase() {
            "any" => Test::Faulted(true),
            "none" => Test::Faulted(false),
            _ => Test::Fault(word.into()),
        };
        Ok((test, EVERY_CALL))
    }),
];

impl std::str::FromStr for CallPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<CallPattern, String> {
        let (call, pairs) = words::pairs(text)?;
        let op = vocabulary::op(&call)?;
        let read = |(key, value): &(String, String)| {
            let (test, calls) = vocabulary::choose("key", key, KEYS.iter().copied())?(value)?;
            if !calls.contains(op) {
                let value = vocabulary::excerpt(value);
                return Err(format!("`{key}={value}` never holds for {}", op.name()));
            }
            Ok(test)
        };
        let tests: Vec<Test> = pairs.iter().map(read).collect::<Result<_, _>>()?;
        let has = |keys: &[&str]| pairs.iter().any(|(key, _)| keys.contains(&key.as_str()));
        if [has(&["name"]), has(&["path"]), has(&["key", "id"])].map(u8::from).iter().sum::<u8>()
            > 1
        {
            return Err("an object has only one of a name, a path and a key".into());
        }
        Ok(CallPattern { text: text.into(), op, tests })
    }
}

impl TryFrom<String> for CallPattern {
    type Error = String;

    fn try_from(text: String) -> Result<CallPattern, String> {
        text.parse()
    }
}

impl From<CallPattern> for String {
    fn from(pattern: CallPattern) -> String {
        pattern.text
    }
}

impl CallPattern {
    pub fn op(&self) -> Op {
        self.op
    }

    /// Whether the pattern selects by `path`, which needs calls outside /dev/shm to be recorded.
    pub fn has_path(&self) -> bool {
        self.tests.iter().any(|test| matches!(test, Test::Path(_)))
    }

    /// As in a selector, a call on a file outside /dev/shm matches only by `path`.
    pub fn matches(&self, call: &Call) -> bool {
        call.op == self.op
            && (!matches!(call.object, Object::Path(_)) || self.has_path() || self.asks_for_fault())
            && self.tests.iter().all(|test| test.holds(call))
    }

    /// A fault's own selector has already said which files are meant.
    fn asks_for_fault(&self) -> bool {
        self.tests.iter().any(|test| matches!(test, Test::Fault(_) | Test::Faulted(true)))
    }

    /// The id that `fault=` names.
    pub(super) fn fault_id(&self) -> Option<&str> {
        self.tests.iter().find_map(|test| match test {
            Test::Fault(id) => Some(id.as_str()),
            _ => None,
        })
    }
}

impl std::fmt::Display for CallPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl Test {
    fn holds(&self, call: &Call) -> bool {
        let system_v = call.object.borrowed().system_v().map(|(_, key, id)| (key, id));
        match self {
            Test::Name(glob) => {
                matches!(&call.object, Object::Name(name) | Object::NamedQueue(name) if glob.has_name(name))
            }
            Test::Path(glob) => matches!(&call.object, Object::Path(path) if glob.has(path)),
            Test::Key(Key::Any) => system_v.is_some(),
            Test::Key(Key::Is(wanted)) => system_v.is_some_and(|(key, _)| key == *wanted),
            Test::Id(wanted) => system_v.is_some_and(|(_, id)| id == *wanted),
            Test::Cmd(commands) => commands.contains(&call.cmd),
            Test::Flags { bits, mask } => call.flags & mask == *bits,
            Test::MinSize(size) => call.size >= *size,
            Test::Size(size) => call.size == *size,
            Test::Exe(glob) => glob.has(call.exe.as_bytes()),
            Test::Nattch(count) => call.nattch == Some(*count),
            Test::Errno(errno) => call.errno == *errno,
            Test::Failed => call.errno != 0,
            Test::Faulted(faulted) => call.fault.is_some() == *faulted,
            Test::Fault(id) => call.fault.as_ref() == Some(id),
        }
    }
}

/// A glob in which `\xHH` has become its byte, since traces show unprintable names that way.
#[derive(Clone, Debug)]
struct ByteGlob {
    pattern: Vec<u8>,
    negated: bool,
}

impl From<Glob> for ByteGlob {
    fn from(glob: Glob) -> ByteGlob {
        let mut pattern = Vec::new();
        let mut rest = glob.pattern.as_bytes();
        while let [first, tail @ ..] = rest {
            pattern.push(*first);
            rest = match (first, tail) {
                (b'\\', [b'x', high, low, after @ ..]) if hex_byte(*high, *low).is_some() => {
                    pattern.extend(hex_byte(*high, *low));
                    after
                }
                (b'\\', [quoted, after @ ..]) => {
                    pattern.push(*quoted);
                    after
                }
                _ => tail,
            };
        }
        ByteGlob { pattern, negated: glob.negated }
    }
}

impl ByteGlob {
    fn has(&self, text: &[u8]) -> bool {
        glob::matches(&self.pattern, text) != self.negated
    }

    fn has_name(&self, name: &[u8]) -> bool {
        glob::selects_name(&self.pattern, self.negated, name)
    }
}
