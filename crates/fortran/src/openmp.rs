//! The directives among which nests can be deferred.
//!
//! The queue defers nothing while OpenMP may use more than one thread. With one, these directives change nothing but
//! the private copies that they make.

use crate::scope::{Meaning, Program};
use crate::source::words;
use crate::syntax::split_parentheses;

/// Longer words come before those that they start with.
const WORDS: [&str; 24] = [
    "end",
    "parallel",
    "do",
    "simdlen",
    "simd",
    "barrier",
    "single",
    "master",
    "critical",
    "nowait",
    "threadprivate",
    "private",
    "firstprivate",
    "lastprivate",
    "shared",
    "reduction",
    "schedule",
    "collapse",
    "default",
    "if",
    "safelen",
    "aligned",
    "proc_bind",
    ",",
];

pub(crate) struct Directive<'a> {
    code: &'a str,
    /// For OpenMP, each word with what follows it in parentheses.
    clauses: Vec<(&'static str, &'a str)>,
    /// What could not be read.
    rest: &'a str,
}

impl<'a> Directive<'a> {
    pub fn new(code: &'a str) -> Self {
        let (mut clauses, mut rest) = (Vec::new(), code.strip_prefix("$omp").unwrap_or(code));
        while let Some(word) = WORDS.into_iter().find(|word| rest.starts_with(word)) {
            let list;
            (list, rest) = split_parentheses(&rest[word.len()..]).unwrap_or(("", &rest[word.len()..]));
            clauses.push((word, list));
        }
        Self { code, clauses, rest }
    }

    fn has(&self, word: &str) -> bool {
        self.clauses.iter().any(|clause| clause.0 == word)
    }

    /// Whether it is advice to one compiler, such as `!dir$ ivdep`.
    fn is_advice(&self) -> bool {
        !self.code.starts_with('$')
    }

    pub fn starts_loop(&self) -> bool {
        self.is_advice() && !self.code.contains("attributes")
            || !self.has("end") && (self.has("do") || self.has("simd"))
    }

    pub fn ends(&self, start: &Self) -> bool {
        self.has("end") && ["parallel", "do", "simd"].iter().all(|word| self.has(word) == start.has(word))
    }

    /// Whether its loop may have guards inside, and call subroutines that leave nests queued, as a loop over tiles does.
    pub fn admits_guards(&self, program: &Program, scope: usize) -> bool {
        let is_strict = self.has("simd") || self.has("collapse") || self.clauses.contains(&("default", "none"));
        self.is_advice() || !is_strict && self.data(program, scope).next().is_none()
    }

    /// Whether it can be copied with its loop to another procedure.
    pub fn is_portable(&self) -> bool {
        self.code == "$ompsimd" || self.is_advice() && !self.code.contains(['(', '=', ':'])
    }

    /// Whether variables may lose the values that they were given before it.
    pub fn ends_region(&self) -> bool {
        self.has("end") && (self.has("parallel") || self.has("single"))
    }

    /// Whether it may use the value that a variable has.
    pub fn reads(&self, name: &str) -> bool {
        let used = self.clauses.iter().filter(|clause| !["private", "shared"].contains(&clause.0));
        used.flat_map(|clause| words(clause.1)).any(|word| word == name)
    }

    pub fn check(&self, program: &Program, scope: usize) -> Result<(), String> {
        if self.is_advice() {
            return Ok(());
        } else if !self.code.starts_with("$omp") || self.code.contains("target") && !self.rest.is_empty() {
            return Err("it has a directive for offloading".into());
        } else if !self.rest.is_empty() {
            return Err(format!("OpenMP's `{}` is not translated", words(self.rest).next().unwrap_or(self.rest)));
        }
        // Nothing is put inside a loop whose directive has these. In any other region, a nest might be queued on a
        // private array, and DEFAULT(NONE) would have to list what the translator adds.
        let is_allowed = |list: &str| list == "shared" || list == "none" && self.starts_loop();
        if let Some((_, list)) = self.clauses.iter().find(|(word, list)| *word == "default" && !is_allowed(list)) {
            return Err(format!("OpenMP's `default({list})` is not translated"));
        }
        match self.data(program, scope).find(|(word, _)| !(self.starts_loop() && *word == "private")) {
            Some((word, name)) => Err(format!("OpenMP's `{word}` names {name}, which is not a number")),
            None => Ok(()),
        }
    }

    /// Whether it makes copies of more than scalars that each iteration sets.
    pub fn copies(&self, program: &Program, scope: usize) -> bool {
        self.has("reduction") || self.data(program, scope).next().is_some()
    }

    /// The arrays and objects that it copies or reads, each after its clause.
    fn data(&self, program: &Program, scope: usize) -> impl Iterator<Item = (&str, &str)> {
        let clauses = self.clauses.iter().filter(|clause| !["shared", "threadprivate", "aligned"].contains(&clause.0));
        let names = clauses.flat_map(|&(word, list)| words(list).map(move |name| (word, name)));
        names.filter(move |(word, name)| match program.meaning(scope, name) {
            Meaning::Variable(symbol) => {
                !symbol.shape.is_empty() || program.type_of(symbol).is_none_or(|kind| !kind.is_numeric())
            }
            other => matches!(other, Meaning::Unknown) && word.ends_with("private"),
        })
    }
}
