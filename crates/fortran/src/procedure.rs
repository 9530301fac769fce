//! What is known of one procedure before any is rewritten: its constructs, its nests, and how callers must treat it.

use std::collections::BTreeMap;

use crate::action::{Action, Head};
use crate::bounds::Knowledge;
use crate::flow::small_shape;
use crate::guard::{Class, Scan};
use crate::nest::Nest;
use crate::outline::Outlined;
use crate::place::Referent;
use crate::scope::{Base, Meaning, Program, Reason, Symbol, Unit};
use crate::source::Form;
use crate::syntax::{Item, argument, each_reference, inner, parse_list, split_parentheses};
use crate::tree::{self, Node};

/// An outer loop with no more iterations runs over a point's quantities, and the nests within it are taken one by one.
const FEW: i64 = 8;
/// What translated statements call.
const INTRINSICS: [&str; 10] = [
    "int",
    "kind",
    "lbound",
    "ubound",
    "storage_size",
    "allocated",
    "associated",
    "present",
    "is_contiguous",
    "transfer",
];

pub(crate) struct Procedure<'a> {
    pub program: &'a Program,
    pub scope: usize,
    pub body: Vec<Node>,
    /// The statement before which code can go that must run first.
    pub entry: usize,
    /// By their first statements.
    pub nests: BTreeMap<usize, Outlined>,
    /// The nests that were left, with the reasons.
    pub left: BTreeMap<usize, Reason>,
}

/// Whether a procedure or its host uses a name as a variable or a subroutine.
fn is_no_function(program: &Program, scope: usize, name: &str) -> bool {
    let statements =
        program.chain(scope).flat_map(|own| &program.source(scope).statements[own.body..own.statements.end]);
    statements.filter(|statement| statement.code.contains(name)).any(|statement| {
        let action = Action::parse(&statement.code);
        let mut found = match action.unconditional() {
            Action::Call(parts) => parts[0].name == name,
            Action::Do(_, head) => head.counters().iter().any(|counter| counter.index == name),
            _ => false,
        };
        for expression in action.expressions() {
            each_reference(&expression, &mut |parts| found |= parts[0].name == name && parts[0].list.is_none());
        }
        found
    })
}

impl<'a> Procedure<'a> {
    pub fn read(program: &'a Program, scope: usize) -> Result<Self, Reason> {
        let (own, statements) = (&program.scopes[scope], &program.source(scope).statements);
        if let Some(reason) = program.chain(scope).find_map(|scope| scope.unread.clone()) {
            return Err(reason);
        }
        let is_taken = |name: &&str| match program.meaning(scope, name) {
            Meaning::Variable(symbol) => !symbol.has("intrinsic"),
            Meaning::Undeclared | Meaning::Unknown => is_no_function(program, scope, name),
            _ => true,
        };
        if let Some(name) = INTRINSICS.into_iter().find(is_taken) {
            return Err(Reason::new(
                own.statements.start,
                format!("it has its own {name}, which hides the intrinsic function"),
            ));
        }
        let body = tree::build(program, scope)?;
        let is_declarative = |at: usize| {
            let is_conditional = statements[at].under != statements[own.statements.end].under;
            statements[at].form == Form::Preprocessor && is_conditional
                || statements[at].form == Form::Directive
                    && ["threadprivate", "attributes"].iter().any(|it| statements[at].code.contains(it))
        };
        let entry = (own.body..).find(|&at| !is_declarative(at)).unwrap_or(own.body);
        if statements[entry].under != statements[own.statements.end].under {
            return Err(Reason::new(entry, "the preprocessor selects both declarations and executable statements"));
        }
        let mut procedure =
            Self { program, scope, body: Vec::new(), entry, nests: BTreeMap::new(), left: BTreeMap::new() };
        procedure.find_nests(&body, &body, 0);
        if own.is_pure {
            procedure.leave("it is in a pure procedure, which cannot queue anything");
        }
        Ok(Self { body, ..procedure })
    }

    /// Leaves all its nests.
    pub fn leave(&mut self, reason: &str) {
        self.left.extend(std::mem::take(&mut self.nests).into_keys().map(|at| (at, Reason::new(at, reason))));
    }

    /// The highest rank among the arrays in a construct's assignments that are not small, or 0. With `index`, only
    /// those count that have it in their subscripts.
    fn highest_rank(&self, node: &Node, index: Option<&str>) -> usize {
        let mut highest = 0;
        let assignments = node.all().into_iter().filter(|it| matches!(it.action.unconditional(), Action::Assign(..)));
        for expression in assignments.flat_map(|assignment| assignment.action.expressions()) {
            each_reference(&expression, &mut |parts| {
                let mut is_indexed = index.is_none();
                inner(&parts[parts.len() - 1..])
                    .for_each(|it| each_reference(it, &mut |own| is_indexed |= Some(own[0].name.as_str()) == index));
                highest = highest.max(match is_indexed.then(|| self.program.referent(self.scope, parts)) {
                    Some(Referent::Data(place)) if small_shape(self.program, place.symbol).is_none() => place.rank(),
                    Some(Referent::Unknown) => parts[parts.len() - 1].list.as_ref().map_or(0, Vec::len),
                    _ => 0,
                });
            });
        }
        highest
    }

    /// Looks for nests that are at least `least` loops deep.
    fn find_nests(&mut self, body: &[Node], nodes: &[Node], least: usize) {
        let (program, scope) = (self.program, self.scope);
        for node in nodes {
            if self.nests.contains_key(&node.at) {
                continue;
            }
            let rank = |index| self.highest_rank(node, index);
            let (is_candidate, sweeps) = match node.action.unconditional() {
                Action::Assign(left, _) => {
                    let is_data = matches!(program.referent(scope, left), Referent::Data(_));
                    (is_data && !program.is_scalar(scope, &[Item::Reference(left.clone())]) && rank(None) > 0, true)
                }
                Action::Do(_, head) if !node.is_sealed && node.depth() > 1 && self.is_short(head) => (false, false),
                // A time loop's index may select an entry of a record, but no part of the grid.
                Action::Do(_, head) => {
                    let (highest, counters) = (rank(None), head.counters());
                    let is_candidate = highest > 0 && !counters.is_empty();
                    (is_candidate, is_candidate && counters.iter().any(|own| rank(Some(&own.index)) == highest))
                }
                Action::Open(_) => {
                    let loops = node.inside.iter().filter(|inner| inner.depth() > 0);
                    self.left.extend(loops.map(|inner| {
                        (inner.at, Reason::new(node.at, "it is within a construct that is not translated"))
                    }));
                    continue;
                }
                _ => (false, false),
            };
            if is_candidate && node.depth() >= least {
                let seed = format!("{} {} {}", program.source(scope).name, program.scopes[scope].name, node.at);
                let outlined = |nest| {
                    Outlined::new(nest, node, crate::output::digest(&seed)).map_err(|text| Reason::new(node.at, text))
                };
                match Nest::read(program, scope, body, node).and_then(outlined) {
                    Ok(outlined) => {
                        self.nests.insert(node.at, outlined);
                        continue;
                    }
                    Err(reason) if sweeps => drop(self.left.insert(node.at, reason)),
                    Err(_) => {}
                }
            }
            if !node.is_sealed {
                // Within a loop over the grid, single rows are not worth a test each.
                let left = self.left.clone();
                self.find_nests(body, &node.inside, if sweeps { 2 } else { least });
                if self.nests.range(node.at..=node.last).next().is_some() {
                    self.left.remove(&node.at);
                    // With nests in it, it has tests anyway, and what is left there would end the queue.
                    if sweeps && least < 2 {
                        self.find_nests(body, &node.inside, least);
                    }
                } else if sweeps {
                    self.left = left;
                }
            }
        }
    }

    pub fn is_short(&self, head: &Head) -> bool {
        let Head::Counted(counter) = head else { return false };
        Knowledge::new(self.program, self.scope)
            .trips(counter)
            .and_then(|trips| trips.constant())
            .is_some_and(|trips| trips <= FEW)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.body.iter().flat_map(Node::all)
    }

    /// Its class, if the procedures that it calls have those in `known`.
    pub fn class(&self, known: &[Class]) -> Class {
        let (program, own) = (self.program, &self.program.scopes[self.scope]);
        // Declarations are evaluated on entry, before any guard.
        let mut scan = Scan::new(program, self.scope, known);
        for symbol in own.symbols.values().filter(|symbol| !symbol.has("parameter")) {
            let length = symbol.kind.as_ref().and_then(|kind| split_parentheses(kind.code.strip_prefix("character")?));
            for size in symbol.shape.iter().map(String::as_str).chain(length.map(|(length, _)| length)) {
                scan.needs.drains |=
                    parse_list(size).map(|list| list.iter().for_each(|size| scan.read(argument(size).1))).is_none();
            }
            scan.needs.drains |= symbol.has("value")
                && (!symbol.shape.is_empty() || program.type_of(symbol).is_none_or(|kind| !kind.is_numeric()));
        }
        if own.is_uncertain || own.unit == Unit::Program || scan.needs.drains || !scan.needs.guards.is_empty() {
            return Class::Unseen;
        }
        let actions = || self.nodes().map(|node| &node.action);
        actions()
            .filter(|action| !matches!(action.unconditional(), Action::Return))
            .for_each(|action| scan.action(action));
        actions().for_each(|action| {
            if let Action::If(condition, _) = action {
                scan.read(condition)
            }
        });
        let is_own = |root: &Symbol| root.scope == self.scope && !root.has_any(&["common", "pointer"]);
        let has_object = own
            .symbols
            .values()
            .any(|symbol| symbol.kind.as_ref().is_some_and(|kind| matches!(kind.base, Base::Derived(_))));
        let is_contained = !scan.needs.drains
            && !has_object
            && scan.needs.guards.iter().all(|(_, place)| place.root.is_some_and(is_own));
        if is_contained && self.nests.is_empty() && !actions().any(|action| scan.keeps_queue(action)) {
            Class::Contained
        } else if own.unit == Unit::Subroutine && !own.is_pure {
            Class::Guarded
        } else {
            Class::Unseen
        }
    }
}
