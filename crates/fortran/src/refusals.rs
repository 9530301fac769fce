//! What anywhere in a program changes how all of it must be treated.

use std::collections::BTreeSet;

use crate::action::Action;
use crate::place::{EXACT, Referent};
use crate::scope::{Base, Program};
use crate::source::{Statement, words};
use crate::syntax::Item;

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

/// Whether a pointer may take one component of each of an array's elements, as in `x => particles%x`. gfortran calls
/// such a pointer contiguous, and copies it when it is passed.
pub(crate) fn has_strided_pointers(program: &Program) -> bool {
    (0..program.scopes.len()).any(|scope| {
        let codes = program.scopes[scope].statements.clone().map(|at| &program.statement(scope, at).code);
        codes.filter(|code| code.contains("=>") && code.contains('%')).any(|code| {
            let Action::Point(sides) = Action::parse(code).unconditional().clone() else { return false };
            let [Item::Reference(target)] = &sides[sides.len() - 1][..] else { return false };
            match program.referent(scope, target) {
                Referent::Data(place) => place.is_section_of_parent,
                _ => target.len() > 1,
            }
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
