//! Reading what is expected of a step.

use regex::bytes::Regex;

use super::format::{Demand, ExpectTable};
use crate::reading::Flaw;
use crate::reading::{At, Many, Word, items};
use crate::scenario::source::Source;
use crate::scenario::{CallPattern, Exit, Expect, Located, Text};
use crate::vocabulary::{self, number};

const MAX_REGEXES: usize = 1024;
const MAX_REGEX_LENGTH: usize = 4096;

pub struct ExpectReader<'a> {
    source: &'a Source,
    regexes: usize,
}

impl<'a> ExpectReader<'a> {
    pub fn new(source: &'a Source) -> Self {
        ExpectReader { source, regexes: 0 }
    }

    pub fn read(&mut self, table: &ExpectTable) -> Result<Expect, Flaw> {
        let source = self.source;
        let mut expect = Expect {
            stdout: self.demands(&table.stdout)?,
            stderr: self.demands(&table.stderr)?,
            calls: self.patterns(&table.calls)?,
            never: self.patterns(&table.never)?,
            ..Expect::default()
        };
        if let Some(list) = &table.exit {
            expect.exit = Some(source.locate(list.offset, exit(list)?));
        }
        if let Some(list) = &table.signal {
            expect.signal = Some(source.locate(list.offset, list.read_each(vocabulary::signal)?));
        }
        if let Some(word) = &table.segfault {
            expect.segfault = Some(source.locate(word.offset, word.read(number::switch)?));
        }
        if let Some(word) = &table.crashes {
            expect.crashes = Some(source.locate(word.offset, word.read(number::range_or_any)?));
        }
        if let Some(word) = &table.hangs {
            expect.hangs = Some(source.locate(word.offset, word.read(number::switch)?));
        }
        Ok(expect)
    }

    fn patterns(&self, list: &Option<Many>) -> Result<Vec<Located<CallPattern>>, Flaw> {
        let read = |word: &Word| Ok(self.source.locate(word.offset, word.read(str::parse)?));
        items(list).iter().map(read).collect()
    }

    fn demands(&mut self, list: &Option<Many<Demand>>) -> Result<Vec<Located<Text>>, Flaw> {
        let mut texts = Vec::new();
        for demand in items(list) {
            texts.append(&mut self.demand(demand)?);
        }
        Ok(texts)
    }

    fn demand(&mut self, demand: &At<Demand>) -> Result<Vec<Located<Text>>, Flaw> {
        let source = self.source;
        let contains = |offset, text: &str| match text {
            "" => Err(Flaw::at(
                offset,
                "every output contains \"\"; for none, write { equals = \"\" }",
            )),
            text => Ok(source.locate(offset, Text::Contains(text.into()))),
        };
        let table = match &demand.value {
            Demand::Substring(text) => return Ok(vec![contains(demand.offset, &text.0)?]),
            Demand::Table(table) => table,
        };
        let mut texts = Vec::new();
        for word in items(&table.contains) {
            texts.push(contains(word.offset, word.text())?);
        }
        for word in items(&table.regex) {
            texts
                .push(source.locate(word.offset, Text::Regex(word.read(|text| self.regex(text))?)));
        }
        if let Some(word) = &table.equals {
            texts.push(source.locate(word.offset, Text::Equals(word.text().into())));
        }
        for inner in items(&table.not) {
            // Whether none or merely not all of several should hold is too easy to misread.
            let Ok([Located { value, place }]) = <[_; 1]>::try_from(self.demand(inner)?) else {
                return Err(inner.flaw("give `not` one demand, or a list of which none may hold"));
            };
            texts.push(Located { value: Text::Not(value.into()), place });
        }
        if texts.is_empty() {
            return Err(demand.flaw("this needs one of `contains`, `regex`, `equals` and `not`"));
        }
        Ok(texts)
    }

    fn regex(&mut self, pattern: &str) -> Result<Regex, String> {
        self.regexes += 1;
        if self.regexes > MAX_REGEXES {
            return Err(format!("a scenario may have at most {MAX_REGEXES} regexes"));
        }
        if pattern.len() > MAX_REGEX_LENGTH {
            return Err(format!("this regex is longer than the limit of {MAX_REGEX_LENGTH} bytes"));
        }
        crate::scenario::step::compile_regex(pattern).map_err(|error| {
            // The lines before the last only draw the pattern again.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("invalid regex: {cause}")
        })
    }
}

fn exit(list: &Many) -> Result<Exit, Flaw> {
    if let [word] = &list.items[..]
        && word.text().starts_with(char::is_alphabetic)
    {
        let choices = [("nonzero", Exit::Nonzero), ("any", Exit::Any)];
        return word.read(|word| vocabulary::choose("exit", word, choices));
    }
    let status = |word: &str| Ok::<_, String>(number::within(word, 0..=255)? as i32);
    let ranges = list.read_each(|word| {
        let (low, high) = word.split_once("..").unwrap_or((word, word));
        let range = Some(status(low)?..=status(high)?).filter(|range| !range.is_empty());
        range.ok_or_else(|| "a range must rise, as in 0..127".to_owned())
    })?;
    Ok(Exit::OneOf(ranges.into_iter().flatten().collect()))
}
