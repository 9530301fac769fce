//! Translates a Fortran program so that its loop nests are queued and fused. docs/fortran.md describes it for users.
//!
//! Every stage is a whitelist. A nest with anything unknown in it stays where it is; a statement with anything unknown
//! in it drains the queue first; and a procedure or a file that cannot be read is left as it is, and counts as code that
//! was never seen.
//!
//! | stage | where |
//! | --- | --- |
//! | read lines, statements and expressions | `lines`, `source`, `syntax`, `action`, `openmp` |
//! | find units, declarations and what names refer to | `units`, `declare`, `scope`, `place`, `refusals` |
//! | find a procedure's constructs and its nests | `tree`, `procedure` |
//! | work out what a nest uses and reaches | `nest`, `operands`, `bounds`, `sum`, `flow`, `constants`, `formula` |
//! | work out what any other statement must wait for | `guard`, `calls`, `classes` |
//! | write the new program | `outline`, `rewrite`, `output`, `support.f90` |
//!
//! The queue itself is the crate `khumbu-queue`, which the C library exports.

mod action;
mod bounds;
mod calls;
mod classes;
mod constants;
mod declare;
mod flow;
mod formula;
mod guard;
mod lines;
mod nest;
mod openmp;
mod operands;
mod outline;
mod output;
mod place;
mod procedure;
mod refusals;
mod rewrite;
mod scope;
mod source;
mod sum;
mod syntax;
mod tree;
mod units;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};

use guard::Class;
pub use output::FIRST_LINE;
use output::{Edits, Marker};
use procedure::Procedure;
use rewrite::Rewriter;
use scope::{Program, Unit};
use source::Source;

/// How the compiler reads the sources.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Where to look for included files, after the folder of the file that includes them.
    pub include: Vec<PathBuf>,
    /// Whether lines of fixed form go on past column 72.
    pub long_lines: bool,
}

/// What became of a nest, a procedure or a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A nest is deferred. This is its reach.
    Deferred(String),
    /// A nest runs in its place, for this reason.
    Left(String),
    /// A procedure or more is as it was, for this reason.
    Untranslated(String),
}

impl Outcome {
    /// Its name in the listing, and its text.
    pub fn words(&self) -> (&'static str, &str) {
        match self {
            Self::Deferred(text) => ("deferred", text),
            Self::Left(text) => ("left", text),
            Self::Untranslated(text) => ("not translated", text),
        }
    }
}

/// A line of the listing.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The user's file.
    pub file: String,
    /// The line in it.
    pub line: usize,
    /// What became of the code there.
    pub outcome: Outcome,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (word, text) = self.outcome.words();
        write!(f, "{}:{}: {word}: {text}", self.file, self.line)
    }
}

/// A whole program, translated.
#[derive(Debug)]
pub struct Translation {
    /// The new content of each file, in the order that they were given.
    pub files: Vec<Vec<u8>>,
    /// Each nest, and whatever was not translated.
    pub listing: Vec<Entry>,
}

fn read(path: &Path, options: &Options) -> Result<Vec<lines::Line>, String> {
    lines::read(path, &options.include).map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

/// Gives `hasher` all that a translation depends on, in a small part of the time that one takes.
///
/// # Errors
/// If a file cannot be read.
pub fn hash_input(paths: &[PathBuf], options: &Options, hasher: &mut impl Hasher) -> Result<(), String> {
    paths.iter().try_for_each(|path| read(path, options).map(|lines| (path, lines, options.long_lines).hash(hasher)))
}

/// Translates files that will be linked together.
///
/// # Errors
/// If a file cannot be read.
pub fn translate(paths: &[PathBuf], options: &Options) -> Result<Translation, String> {
    let source = |path: &PathBuf| Ok(Source::new(path, read(path, options)?, options.long_lines));
    let mut program = Program::new(paths.iter().map(source).collect::<Result<_, String>>()?);
    let formulas = Vec::from_iter((0..program.scopes.len()).filter(|&scope| formula::is_formula(&program, scope)));
    formulas.into_iter().for_each(|scope| program.scopes[scope].is_formula = true);
    let program = &program;
    let mut listing = Listing { program, entries: Vec::new() };
    let mut edits = Vec::from_iter(program.sources.iter().map(Edits::new));
    if let Some((file, at, what)) = refusals::whole_program(program) {
        let outcome = Outcome::Untranslated(format!("the whole program, as it has {what}"));
        listing.entries.push((file, program.sources[file].statements[at].lines.start, outcome));
    } else {
        edits.iter_mut().enumerate().for_each(|(file, edits)| edits.redefinable = refusals::redefinable(program, file));
        let mut procedures = Vec::from_iter((0..program.scopes.len()).filter_map(|scope| listing.procedure(scope)));
        classes::leave_columns(&mut procedures);
        procedures.iter().for_each(|procedure| listing.nests(procedure));
        rewrite(program, &procedures, &mut edits);
    }
    let files = program.sources.iter().zip(&edits).map(|(source, edits)| lines::bytes(&edits.apply(source))).collect();
    Ok(Translation { files, listing: listing.finish() })
}

fn rewrite(program: &Program, procedures: &[Procedure], edits: &mut [Edits]) {
    let classes::Classes { classes, defers } = classes::classify(program, procedures);
    for procedure in procedures {
        let (scope, own) = (procedure.scope, &program.scopes[procedure.scope]);
        let edits = &mut edits[own.file];
        if classes[scope] != Class::Unseen {
            edits.markers.push((own.statements.start - 1, Marker::new(program, scope, &classes)));
        }
        // An unseen procedure starts with an empty queue, and needs no guards unless it adds to that.
        if !own.is_pure && (classes[scope] == Class::Guarded || defers[scope]) {
            Rewriter { procedure, classes: &classes, defers: defers[scope], edits }.run();
        }
    }
}

struct Listing<'a> {
    program: &'a Program,
    /// With the file, and the place among its lines.
    entries: Vec<(usize, usize, Outcome)>,
}

impl<'a> Listing<'a> {
    /// Reads a procedure, or lists why that fails.
    fn procedure(&mut self, scope: usize) -> Option<Procedure<'a>> {
        let (own, source) = (&self.program.scopes[scope], self.program.source(scope));
        let mut add = |at: usize, outcome| self.entries.push((own.file, source.statements[at].lines.start, outcome));
        let read = match own.unit {
            _ if own.host.is_some_and(|host| self.program.chain(host).any(|host| host.unread.is_some())) => {
                return None;
            }
            Unit::Module | Unit::Other => Err(own.unread.clone()?),
            _ => Procedure::read(self.program, scope),
        };
        let name = if own.name.is_empty() || own.unit == Unit::Other { "this unit" } else { &own.name };
        read.map_err(|reason| add(reason.at, Outcome::Untranslated(format!("{name}, as {}", reason.text)))).ok()
    }

    fn nests(&mut self, procedure: &Procedure) {
        let (file, source) = (self.program.scopes[procedure.scope].file, self.program.source(procedure.scope));
        let mut add = |at: usize, outcome| self.entries.push((file, source.statements[at].lines.start, outcome));
        procedure.nests.iter().for_each(|(&at, nest)| add(at, Outcome::Deferred(nest.summary.clone())));
        for (&at, reason) in &procedure.left {
            let line = source.first_line(reason.at).number;
            add(
                at,
                Outcome::Left(if reason.at == at {
                    reason.text.clone()
                } else {
                    format!("{} (line {line})", reason.text)
                }),
            );
        }
    }

    fn finish(mut self) -> Vec<Entry> {
        for (file, source) in self.program.sources.iter().enumerate() {
            self.entries.extend(
                source
                    .fault
                    .iter()
                    .map(|(line, text)| (file, *line, Outcome::Untranslated(format!("this file, as {text}")))),
            );
        }
        self.entries.sort_by_key(|entry| (entry.0, entry.1));
        let unicode = |text: &str| String::from_utf8_lossy(&lines::bytes(text)).into_owned();
        let here = std::env::current_dir().map(|folder| format!("{}/", folder.display())).unwrap_or_default();
        let entry = |(file, line, outcome): (usize, usize, Outcome)| {
            let line = &self.program.sources[file].lines[line];
            let file = unicode(&line.file);
            Entry { file: file.strip_prefix(&here).unwrap_or(&file).into(), line: line.number, outcome }
        };
        std::mem::take(&mut self.entries).into_iter().map(entry).collect()
    }
}
