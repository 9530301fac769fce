//! What anywhere in a program changes how all of it must be treated.

use std::collections::BTreeSet;

use crate::place::EXACT;
use crate::scope::{Base, Program};
use crate::source::{Statement, words};

/// The file, the statement and the name of something that no guard can cover, so that nothing is translated.
pub(crate) fn whole_program(program: &Program) -> Option<(usize, usize, &'static str)> {
    let signs = [("mpi_win_", "one-sided MPI"), ("*]", "a coarray"), (":]", "a coarray"), ("codimension", "a coarray")];
    let remote = program.sources.iter().enumerate().find_map(|(file, source)| {
        source.statements.iter().enumerate().find_map(|(at, statement)| {
            let code = statement.code.replace("::]", "");
            signs.iter().find(|(sign, _)| code.contains(sign)).map(|(_, what)| (file, at, *what))
        })
    });
    // With such an operator, any arithmetic may be a call.
    let takes_object = |&procedure: &usize| {
        let own = &program.scopes[procedure];
        own.dummies
            .iter()
            .any(|name| own.symbols[name].kind.as_ref().is_some_and(|kind| matches!(kind.base, Base::Derived(_))))
    };
    remote.or_else(|| {
        program.scopes.iter().find_map(|scope| {
            let mut overloads = scope.overloads.iter();
            let (at, _) = overloads.find(|(_, name)| scope.procedures.get(name).is_some_and(|it| !takes_object(it)))?;
            Some((scope.file, *at, "an operator of its own for numbers"))
        })
    })
}

/// The types, functions and variables that the translation of a file takes at face value, though a `-D` flag might
/// redefine them.
pub(crate) fn redefinable(program: &Program, file: usize) -> Vec<String> {
    let source = &program.sources[file];
    let is_taken = |word: &&str| {
        let name = word.to_lowercase();
        let mut scopes = program.scopes.iter().filter(|scope| scope.file == file);
        // This is how a flag sets a constant: `parameter (nx = NX)`.
        let is_set_by_flag = |value: &(_, _, String)| words(&value.2).any(|word| word == name);
        ["integer", "real", "double", "complex", "logical"].iter().chain(&EXACT).any(|word| *word == name)
            || scopes.any(|scope| scope.symbols.get(&name).is_some_and(|it| !it.values.iter().any(is_set_by_flag)))
    };
    let used = source.statements.iter().filter(|_| source.is_preprocessed && source.fault.is_none());
    BTreeSet::from_iter(used.flat_map(Statement::words)).into_iter().filter(is_taken).map(Into::into).collect()
}
