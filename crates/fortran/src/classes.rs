//! Decides, for the whole program, which procedures get guards.
//!
//! A guard costs little, but keeps the compiler from vectorising a loop into which its procedure is inlined. So a
//! procedure that is called for each point of a grid gets none.

use std::collections::BTreeSet;

use crate::action::Action;
use crate::guard::{Class, Scan};
use crate::procedure::Procedure;
use crate::scope::Program;
use crate::tree::Node;

/// Both have an entry for each scope.
pub(crate) struct Classes {
    pub classes: Vec<Class>,
    /// Whether it queues nests, itself or through the subroutines that it calls.
    pub defers: Vec<bool>,
}

/// The subroutines that some of a procedure's statements call.
fn callees<'a>(procedure: &Procedure, nodes: impl Iterator<Item = &'a Node>) -> Vec<usize> {
    let scan = Scan::new(procedure.program, procedure.scope, &[]);
    let callee =
        |node: &Node| if let Action::Call(parts) = node.action.unconditional() { scan.callee(parts) } else { None };
    nodes.filter_map(callee).collect()
}

pub(crate) fn classify(program: &Program, procedures: &[Procedure]) -> Classes {
    let (mut classes, mut defers) = (vec![Class::Unseen; program.scopes.len()], vec![false; program.scopes.len()]);
    // A class rests only on procedures of the same file, which are always compiled together.
    for file in procedures.chunk_by(|a, b| program.scopes[a.scope].file == program.scopes[b.scope].file) {
        let mut known = vec![Class::Unseen; classes.len()];
        loop {
            let open = file.iter().filter(|procedure| known[procedure.scope] != Class::Contained);
            let found = Vec::from_iter(open.map(|procedure| (procedure.scope, procedure.class(&known))));
            found.iter().for_each(|&(scope, class)| classes[scope] = class);
            let contained = found.iter().filter(|(_, class)| *class == Class::Contained);
            if contained.map(|&(scope, class)| known[scope] = class).count() == 0 {
                break;
            }
        }
    }

    let calls =
        Vec::from_iter(procedures.iter().map(|procedure| (procedure.scope, callees(procedure, procedure.nodes()))));
    procedures.iter().for_each(|procedure| defers[procedure.scope] = !procedure.nests.is_empty());
    let passes_on = |defers: &[bool], callee: usize| defers[callee] && classes[callee] == Class::Guarded;
    while let Some((caller, _)) =
        calls.iter().find(|(caller, callees)| !defers[*caller] && callees.iter().any(|&it| passes_on(&defers, it)))
    {
        defers[*caller] = true;
    }

    let in_grid_loops = |procedure: &Procedure| {
        let is_grid_loop = |node: &&Node| node.depth() > 1 && procedure.left.contains_key(&node.at);
        callees(procedure, procedure.nodes().filter(is_grid_loop).flat_map(Node::all))
    };
    let (mut hot, mut seen) = (Vec::from_iter(procedures.iter().flat_map(in_grid_loops)), BTreeSet::new());
    while let Some(scope) = hot.pop() {
        if seen.insert(scope) && classes[scope] == Class::Guarded && !defers[scope] {
            classes[scope] = Class::Unseen;
            hot.extend(calls.iter().filter(|(caller, _)| *caller == scope).flat_map(|(_, callees)| callees));
        }
    }
    Classes { classes, defers }
}
