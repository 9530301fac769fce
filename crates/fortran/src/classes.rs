//! Decides, for the whole program, which procedures get guards.
//!
//! A guard costs little, but keeps the compiler from vectorising a loop into which its procedure is inlined. So a
//! procedure that is called for each point of a grid, or each particle, gets none.

use std::collections::{BTreeMap, BTreeSet};

use crate::action::Action;
use crate::guard::{Class, Scan};
use crate::place::Referent;
use crate::procedure::Procedure;
use crate::scope::Program;
use crate::source::words;
use crate::syntax::each_reference;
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

/// The subroutines and the functions that some of a procedure's statements call.
fn callees_and_functions(procedure: &Procedure, nodes: Vec<&Node>) -> Vec<usize> {
    let mut found = callees(procedure, nodes.iter().copied());
    for expression in nodes.iter().flat_map(|node| node.action.expressions()) {
        each_reference(&expression, &mut |parts| {
            if let Referent::Procedure(function) = procedure.program.referent(procedure.scope, parts) {
                found.extend(function);
            }
        });
    }
    found
}

/// Leaves the nests of procedures that are called for each column or point of a grid, since asking the queue would cost
/// as much as they do. Such a call is within two loops, and leads to no nest of more than one. It passes their indices,
/// or they are part of a nest that was left.
pub(crate) fn leave_columns(procedures: &mut [Procedure]) {
    let places = BTreeMap::from_iter(procedures.iter().enumerate().map(|(place, procedure)| (procedure.scope, place)));
    let mut columns = BTreeSet::new();
    for procedure in &*procedures {
        let loops = Vec::from_iter(procedure.nodes().filter_map(|node| match &node.action {
            Action::Do(_, head) => Some((node, head.counters())),
            _ => None,
        }));
        let is_for_each = |call: &&Node| {
            let around = loops.iter().filter(|(node, _)| node.holds(call.at));
            let words = Vec::from_iter(words(&procedure.program.statement(procedure.scope, call.at).code));
            around.clone().flat_map(|it| it.1).filter(|counter| words.contains(&counter.index.as_str())).count() > 1
                || around.skip_while(|(node, _)| !procedure.left.contains_key(&node.at)).flat_map(|it| it.1).count() > 1
        };
        for first in
            BTreeSet::from_iter(callees_and_functions(procedure, procedure.nodes().filter(is_for_each).collect()))
        {
            let (mut open, mut reached) = (vec![first], BTreeSet::new());
            while let Some(scope) = open.pop() {
                if let Some(&place) = places.get(&scope).filter(|&&place| reached.insert(place)) {
                    open.extend(callees_and_functions(&procedures[place], procedures[place].nodes().collect()));
                }
            }
            if reached.iter().all(|&place| procedures[place].nests.values().all(|nest| nest.depth == 1)) {
                columns.append(&mut reached);
            }
        }
    }
    columns.into_iter().for_each(|place| procedures[place].leave("its procedure is called for each column of a grid"));
}

pub(crate) fn classify(program: &Program, procedures: &[Procedure]) -> Classes {
    let mut classes = vec![Class::Unseen; program.scopes.len()];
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
    // What is true of some procedures, and so of those that call them with the queue kept.
    let spread = |is_so: &dyn Fn(&Procedure) -> bool| {
        let mut found = vec![false; classes.len()];
        procedures.iter().for_each(|procedure| found[procedure.scope] = is_so(procedure));
        let passes_on = |found: &[bool], callee: usize| found[callee] && classes[callee] == Class::Guarded;
        while let Some((caller, _)) =
            calls.iter().find(|(caller, callees)| !found[*caller] && callees.iter().any(|&it| passes_on(&found, it)))
        {
            found[*caller] = true;
        }
        found
    };
    let defers = spread(&|procedure| !procedure.nests.is_empty());
    let sends = spread(&|procedure| {
        let scan = Scan::new(program, procedure.scope, &[]);
        procedure.nodes().any(|node| scan.is_message(&node.action))
    });

    // Such a loop goes over a grid, or over particles: it neither queues a nest nor passes a message.
    let in_grid_loops = |procedure: &Procedure| {
        let is_plain = |node: &Node| {
            node.all().iter().all(|inner| !procedure.nests.contains_key(&inner.at))
                && callees(procedure, node.all().into_iter()).iter().all(|&callee| !defers[callee] && !sends[callee])
        };
        let is_grid_loop = |node: &&Node| match &node.action {
            _ if node.depth() > 1 && procedure.left.contains_key(&node.at) => true,
            Action::Do(_, head) => !procedure.is_short(head) && is_plain(node),
            _ => false,
        };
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
