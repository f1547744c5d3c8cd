//! Reading steps.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;

use super::expect::ExpectReader;
use super::format::{ExpectTable, ReadyTable, StepTable};
use crate::reading::Flaw;
use crate::reading::{At, Many, Optional, Word, items};
use crate::scenario::source::Source;
use crate::scenario::{Action, Glob, Located, Program, Ready, Step};
use crate::vocabulary::{self, number};

/// Finds steps by id, or else by number.
pub struct StepNames(HashMap<String, usize>);

impl StepNames {
    pub fn of(steps: &[Step]) -> StepNames {
        StepNames(steps.iter().map(|step| step.id.clone()).zip(0..).collect())
    }

    /// The index of the one among `steps` that `word` names, which must run a program.
    pub fn find(&self, word: &str, steps: &[Step]) -> Result<usize, String> {
        let by_number = || word.parse::<usize>().ok()?.checked_sub(1);
        let index = self.0.get(word).copied().or_else(by_number);
        let Some(index) = index.filter(|index| *index < self.0.len()) else {
            return Err(vocabulary::unknown("step", word, steps.iter().map(|step| &*step.id)));
        };
        match steps.get(index).map(|step| &step.action) {
            Some(Action::Run(_)) => Ok(index),
            Some(_) => Err(format!("step `{word}` runs no program")),
            None => Err(format!("step `{word}` has not started by then")),
        }
    }
}

pub fn steps(tables: &[At<StepTable>], source: &Source) -> Result<Vec<Step>, Flaw> {
    let mut ids = Vec::with_capacity(tables.len());
    let mut names = StepNames(HashMap::new());
    for (index, table) in tables.iter().enumerate() {
        let id = table.value.id.read(crate::faults::id)?.unwrap_or_else(|| (index + 1).to_string());
        if names.0.insert(id.clone(), index).is_some() {
            let offset = table.value.id.as_ref().map_or(table.offset, |id| id.offset);
            return Err(Flaw::at(offset, format!("two steps have the id `{id}`")));
        }
        ids.push(id);
    }
    let mut steps = Vec::with_capacity(tables.len());
    let mut expectations = ExpectReader::new(source);
    for (table, id) in tables.iter().zip(ids) {
        let At { value: action, offset } = action(table, &names, &steps, source)?;
        let expect = table.value.expect.as_ref();
        steps.push(Step {
            id,
            place: Some(source.place(offset)),
            action,
            timeout: table.value.timeout.read(number::interval)?,
            expect: expectations.read(expect.unwrap_or(&ExpectTable::default()))?,
        });
    }
    Ok(steps)
}

fn action(
    at: &At<StepTable>,
    names: &StepNames,
    earlier: &[Step],
    source: &Source,
) -> Result<At<Action>, Flaw> {
    let table = &at.value;
    if let (Some(signal), None) = (&table.signal, &table.kill) {
        return Err(signal.flaw("`signal` goes with `kill`; did you mean `expect.signal`?"));
    }
    let target = match (&table.run, &table.kill, &table.wait, &table.resume) {
        (None, None, None, Some(fault)) => {
            refuse_program_keys(table)?;
            if table.expect.is_some() {
                return Err(fault.flaw("`resume` takes no `expect`; put that on a `wait` after it"));
            }
            return Ok(At {
                value: Action::Resume { fault: fault.text().into() },
                offset: fault.offset,
            });
        }
        (Some(run), None, None, None) => {
            return Ok(At { value: Action::Run(program(run, table, source)?), offset: run.offset });
        }
        (None, Some(target), None, None) | (None, None, Some(target), None) => target,
        _ => return Err(at.flaw("a step needs exactly one of `run`, `kill`, `wait` and `resume`")),
    };
    refuse_program_keys(table)?;
    let step = target.read(|word| names.find(word, earlier))?;
    let value = if table.kill.is_some() {
        Action::Kill {
            step,
            signal: table.signal.read(vocabulary::signal)?.unwrap_or(libc::SIGKILL),
        }
    } else if matches!(&earlier[step].action, Action::Run(program) if program.background) {
        Action::Wait { step }
    } else {
        return Err(target.flaw("`wait` needs a step with `background = true`"));
    };
    Ok(At { value, offset: target.offset })
}

fn refuse_program_keys(table: &StepTable) -> Result<(), Flaw> {
    fn offset<T>(key: &Option<At<T>>) -> Option<usize> {
        key.as_ref().map(|at| at.offset)
    }
    let keys = [
        ("background", offset(&table.background)),
        ("ready", offset(&table.ready)),
        ("env", offset(&table.env)),
        ("cwd", offset(&table.cwd)),
        ("stdin", offset(&table.stdin)),
        ("user", offset(&table.user)),
    ];
    match keys.into_iter().find_map(|(key, offset)| Some((key, offset?))) {
        Some((key, offset)) => Err(Flaw::at(offset, format!("`{key}` goes only with `run`"))),
        None => Ok(()),
    }
}

fn program(run: &Many, table: &StepTable, source: &Source) -> Result<Program, Flaw> {
    if run.items.first().is_none_or(|first| first.text().trim().is_empty()) {
        return Err(Flaw::at(run.offset, "`run` names no program"));
    }
    let shell: &[&str] = if run.is_list { &[] } else { &["sh", "-c"] };
    let words = shell.iter().copied().map(Ok).chain(run.items.iter().map(Word::without_nul));
    let background = table.background.read(number::switch)?.unwrap_or(false);
    Ok(Program {
        argv: words.map(|word| word.map(OsString::from)).collect::<Result<_, _>>()?,
        is_script: !run.is_list,
        env: environment(table.env.as_ref().map(|env| &env.value))?,
        cwd: table.cwd.as_ref().map(Word::without_nul).transpose()?.map(Into::into),
        stdin: table.stdin.as_ref().map(|word| word.text().into()),
        user: table.user.as_ref().map(Word::without_nul).transpose()?.map(Into::into),
        background,
        ready: match &table.ready {
            Some(table) if background => ready(&table.value, source)?,
            Some(table) => return Err(table.flaw("`ready` needs `background = true`")),
            None => Vec::new(),
        },
    })
}

fn ready(table: &ReadyTable, source: &Source) -> Result<Vec<Located<Ready>>, Flaw> {
    type Read = fn(&Word) -> Result<Ready, Flaw>;
    let keys: [(_, Read); 6] = [
        (&table.settled, |word| Ok(Ready::Settled(word.read(number::interval)?))),
        (&table.fault, |word| Ok(Ready::Fault(word.text().into()))),
        (&table.stdout, |word| Ok(Ready::Stdout(word.text().into()))),
        (&table.stderr, |word| Ok(Ready::Stderr(word.text().into()))),
        (&table.file, |word| Ok(Ready::File(word.without_nul()?.into()))),
        (&table.object, |word| {
            let Glob { pattern, negated } = word.read(Glob::name)?;
            Ok(Ready::Object(if negated { format!("!{pattern}") } else { pattern }))
        }),
    ];
    let mut conditions = Vec::new();
    for (words, read) in keys {
        for word in items(words) {
            if word.text().is_empty() {
                return Err(word.flaw("this is empty, so there is nothing to wait for"));
            }
            conditions.push(source.locate(word.offset, read(word)?));
        }
    }
    Ok(conditions)
}

pub fn environment(
    table: Option<&BTreeMap<String, Word>>,
) -> Result<Vec<(OsString, OsString)>, Flaw> {
    let variable = |(name, value): (&String, &Word)| {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(value.flaw("a variable's name cannot be empty or hold `=` or NUL"));
        }
        Ok((name.into(), value.without_nul()?.into()))
    };
    table.into_iter().flatten().map(variable).collect()
}
