//! Puts guards and the queueing of nests into a procedure.
//!
//! Two rules keep a queued nest from ever meeting code without guards. The queue is drained before such code is called.
//! And a procedure drains it before it returns, unless its caller has just said that it need not.

use crate::action::{Action, Head};
use crate::flow::users;
use crate::guard::{Class, DRAIN, Needs, Scan, conditionally};
use crate::output::{Edits, Marker};
use crate::place::Place;
use crate::procedure::Procedure;
use crate::scope::{Base, Derived, Unit};
use crate::source::quoted;
use crate::syntax::{Item, Part};
use crate::tree::Node;

const ACTIVE: &str = "khumbu_active/=0";

pub(crate) struct Rewriter<'a> {
    pub procedure: &'a Procedure<'a>,
    pub classes: &'a [Class],
    /// Whether it queues nests, itself or through the subroutines that it calls.
    pub defers: bool,
    pub edits: &'a mut Edits,
}

/// A statement's text up to the end of its first parentheses, from their start, and the text after them.
fn split_condition(text: &str) -> (&str, &str) {
    let (start, mut depth) = (text.find('(').unwrap_or_default(), 0);
    let end = quoted(text).filter(|(at, _, inside)| *at >= start && !inside).find(|(_, char, _)| {
        depth += i32::from(*char == '(') - i32::from(*char == ')');
        depth == 0
    });
    let (head, rest) = text.split_at(end.map_or(text.len(), |(at, ..)| at + 1));
    (&head[start..], rest)
}

fn whole(name: &str) -> [Item; 1] {
    [Item::Reference(vec![Part { name: name.into(), list: None, substring: Vec::new() }])]
}

impl<'a> Rewriter<'a> {
    pub fn run(mut self) {
        let Procedure { program, scope, entry, .. } = *self.procedure;
        let own = &program.scopes[scope];
        let module = format!("use {}", self.edits.module);
        self.edits.at(own.statements.start).ahead.push(module);
        if self.defers && own.unit != Unit::Program {
            let enter = format!(
                "if ({ACTIVE}) khumbu_mark=khumbu_enter({}_khumbu_k)",
                Marker::new(program, scope, self.classes).id
            );
            self.edits.at(entry).ahead.extend([
                "integer(khumbu_k) :: khumbu_mark".into(),
                "khumbu_mark=0".into(),
                enter,
            ]);
        }
        self.block(&self.procedure.body);
        let leaving = self.leaving();
        self.edits.at(own.statements.end).before.extend(leaving);
    }

    fn scan(&self, is_adjacent: bool) -> Scan<'a, 'a> {
        Scan { is_adjacent, ..Scan::new(self.procedure.program, self.procedure.scope, self.classes) }
    }

    /// What runs last. The procedure's own arrays end there, and so must the nests that use them.
    fn leaving(&mut self) -> Vec<String> {
        let Procedure { program, scope, .. } = *self.procedure;
        let (own, mut scan) = (&program.scopes[scope], self.scan(false));
        let outliving = ["dummy", "common", "pointer", "save", "parameter", "external"];
        for symbol in own.symbols.values().filter(|symbol| !symbol.has_any(&outliving)) {
            let kind = program.type_of(symbol);
            let is_object = kind.as_ref().is_some_and(|kind| {
                // A pointer may view even plain objects as numbers.
                matches!(kind.base, Base::Derived(_))
                    && (symbol.has("target") || !program.derived(kind).is_some_and(Derived::is_plain))
            });
            let is_array = !symbol.shape.is_empty() && kind.is_none_or(|kind| kind.is_numeric());
            if is_object || is_array && (self.defers || symbol.has("allocatable")) {
                scan.items(&whole(&symbol.name), true, false);
            }
        }
        scan.needs.drains |= own.unit == Unit::Program;
        let leave =
            (self.defers && own.unit != Unit::Program).then(|| format!("if ({ACTIVE}) call khumbu_leave(khumbu_mark)"));
        self.lines(scan.needs).into_iter().chain(leave).collect()
    }

    /// Whether a nest may be queued on an array. A guard on any other would only hinder the compiler.
    fn may_be_queued(&self, name: &str) -> bool {
        let Procedure { program, scope, .. } = *self.procedure;
        let is_passed = |node: &Node| {
            matches!(node.action.unconditional(), Action::Call(_)) && program.source(scope).mentions(node.at, name)
        };
        users(program, scope, name) != Some(vec![scope])
            || self.procedure.nests.values().any(|nest| nest.arrays.iter().any(|array| array == name))
            || self.procedure.nodes().any(is_passed)
    }

    fn lines(&mut self, needs: Needs) -> Vec<String> {
        // After a drain a guard finds nothing, but it still shows the compiler that the array may have changed.
        let is_wanted = |place: &Place| {
            (place.text.contains('%') || self.may_be_queued(&place.text))
                && (!needs.drains || place.selectors == Some(Vec::new()))
        };
        let guards = needs.guards.iter().filter(|(_, place)| is_wanted(place)).flat_map(|(lines, _)| lines.clone());
        let mut lines = Vec::from_iter(needs.drains.then(|| DRAIN.into()).into_iter().chain(guards));
        lines.extend(needs.is_message.then(|| "call khumbu_message()".into()));
        // The subroutine itself comes last, after the functions in its arguments.
        for (callee, may_defer) in needs.callees {
            let marker = Marker::new(self.procedure.program, callee, self.classes).name;
            // A callee may gain its first nest in an edit, after which make need not compile its callers again.
            let may_defer = may_defer && self.defers && !needs.drains;
            lines.push(format!("call {marker}(khumbu_{})", u8::from(may_defer)));
            if may_defer {
                lines.extend(
                    needs
                        .unless
                        .iter()
                        .flat_map(|unless| conditionally(unless, vec![format!("call {marker}(khumbu_0)")])),
                );
            }
            self.edits.externals.insert(marker);
        }
        conditionally(&[ACTIVE.into()], lines)
    }

    fn before(&mut self, at: usize, needs: Needs) {
        let lines = self.lines(needs);
        self.edits.at(at).before.extend(lines);
    }

    fn block(&mut self, nodes: &[Node]) {
        nodes.iter().for_each(|node| self.node(node));
    }

    fn node(&mut self, node: &Node) {
        let Procedure { program, scope, nests, .. } = self.procedure;
        let (statement, mut scan) = (program.statement(*scope, node.at), self.scan(true));
        let nest = nests.get(&node.at).inspect(|nest| {
            let functions = nest.functions.iter().filter(|&&function| self.classes[function] == Class::Contained);
            let mut scan = self.scan(false);
            scan.needs.callees.extend(functions.map(|&function| (function, false)));
            // If the nest runs in its place, it uses these and not copies.
            nest.scratch.iter().for_each(|name| scan.items(&whole(name), true, false));
            self.before(node.first, scan.needs);
            self.edits.externals.insert(nest.name.clone());
            self.edits.subroutines.extend_from_slice(&nest.subroutine);
        });
        if let Some(nest) = nest.filter(|_| !matches!(node.action, Action::If(..))) {
            self.edits.at(node.first).before.extend_from_slice(&nest.before);
            return self.edits.at(node.last).after.push(nest.after.clone());
        }
        let is_open =
            || node.all().iter().any(|inner| nests.contains_key(&inner.at) || scan.keeps_queue(&inner.action));
        match &node.action {
            Action::IfThen(_) | Action::Select(_) => {
                // Nothing is queued between the tests of one construct.
                let mut scan = self.scan(false);
                std::iter::once(node).chain(&node.inside).for_each(|branch| scan.action(&branch.action));
                scan.needs.drains |=
                    statement.is_openmp && !(scan.needs.guards.is_empty() && scan.needs.callees.is_empty());
                self.before(node.at, scan.needs);
                node.inside.iter().for_each(|branch| self.block(&branch.inside));
            }
            Action::Do(label, head) if node.admits_guards && is_open() => {
                scan.action(&node.action);
                let lines = self.lines(scan.needs);
                if matches!(head, Head::While(_)) && !lines.is_empty() {
                    let name = &statement.code[..statement.code.len() - crate::action::unnamed(&statement.code).len()];
                    let start = format!("{name}do {}", label.map(|label| label.to_string()).unwrap_or_default());
                    let test = format!("if (.not.{}) exit", split_condition(&statement.text).0);
                    self.edits.at(node.at).instead = [vec![start], lines, vec![test]].concat();
                } else {
                    self.edits.at(node.first).before.extend(lines);
                }
                self.block(&node.inside);
            }
            _ if statement.is_openmp || matches!(node.action, Action::Do(..) | Action::Open(_)) => {
                self.leave_alone(node)
            }
            Action::If(condition, action) => {
                scan.read(condition);
                self.before(node.at, scan.needs);
                let lines = nest.map_or_else(|| self.needed_by(action), |nest| nest.before.clone());
                if !lines.is_empty() {
                    let (condition, rest) = split_condition(&statement.text);
                    let end = [rest.trim().into()]
                        .into_iter()
                        .chain(nest.map(|nest| nest.after.clone()))
                        .chain(["end if".into()]);
                    self.edits.at(node.at).instead =
                        [format!("if {condition} then")].into_iter().chain(lines).chain(end).collect();
                }
            }
            action => {
                let lines = self.needed_by(action);
                self.edits.at(node.first).before.extend(lines);
            }
        }
    }

    fn needed_by(&mut self, action: &Action) -> Vec<String> {
        if matches!(action, Action::Return) {
            return self.leaving();
        }
        let mut scan = self.scan(true);
        scan.action(action);
        self.lines(scan.needs)
    }

    /// Guards a construct once, before it starts. It queues nothing, so its inside stays as fast as it was.
    fn leave_alone(&mut self, node: &Node) {
        let Procedure { program, scope, .. } = *self.procedure;
        let (inside, mut scan) = (node.all(), self.scan(false));
        inside.iter().for_each(|inner| scan.action(&inner.action));
        let own = program.statement(scope, node.at);
        let is_conditional =
            |at| program.statement(scope, at).is_openmp || program.statement(scope, at).under != own.under;
        let may_assign = |name: &String| {
            inside.iter().any(|inner| match inner.action.unconditional() {
                Action::Assign(left, _) => left[0].name == *name,
                Action::Do(_, head) => head.counters().iter().any(|counter| counter.index == *name),
                other => matches!(other, Action::Call(_) | Action::Other { .. }),
            })
        };
        let needs = &mut scan.needs;
        let moves = needs.guards.iter().flat_map(|(_, place)| place.selectors.iter().flatten()).any(may_assign);
        needs.drains |= moves
            || !(needs.guards.is_empty() && needs.callees.is_empty()) && (node.first..=node.last).any(is_conditional);
        self.before(node.first, scan.needs);
    }
}
