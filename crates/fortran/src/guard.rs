//! What must be taken out of the queue before a statement runs.
//!
//! A *guard* runs the queued work that conflicts with one array. Whatever is not known to need less *drains* the queue.

use crate::action::Action;
use crate::place::{INQUIRIES, Place, Referent};
use crate::scope::{Base, Program, Symbol};
use crate::syntax::{Expression, Item, Part, argument, inner, is_defined_operator, text, triplet};

pub(crate) const DRAIN: &str = "call khumbu_drain()";

/// How callers must treat a procedure.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Class {
    /// It may touch anything, so the queue is drained first.
    Unseen,
    /// It is not translated, but touches no array except its arguments and its own.
    Contained,
    /// It is a subroutine that guards its own statements.
    Guarded,
}

#[derive(Default)]
pub(crate) struct Needs<'a> {
    pub drains: bool,
    /// Whether it may wait for another rank.
    pub is_message: bool,
    /// Each guard's lines, and what it guards.
    pub guards: Vec<(Vec<String>, Place<'a>)>,
    /// The procedures whose class was relied on, and whether each may return with its nests still queued.
    pub callees: Vec<(usize, bool)>,
    /// Lists of conditions. If all of one hold, an argument is a copy, and the callee may leave nothing queued.
    pub unless: Vec<Vec<String>>,
}

pub(crate) fn conditionally(conditions: &[String], lines: Vec<String>) -> Vec<String> {
    let conditions = if lines.is_empty() { &[] } else { conditions };
    let tests = conditions.iter().map(|condition| format!("if ({condition}) then"));
    tests.chain(lines).chain(conditions.iter().map(|_| "end if".into())).collect()
}

/// The bytes of one element.
pub(crate) fn element_bytes(place: &Place) -> String {
    format!("khumbu_1*storage_size({})/8", place.text)
}

/// The bytes of an array or a section.
fn bytes(place: &Place, part: &str, rank: usize) -> String {
    let extent = |dimension| format!("*(1+ubound({part},{dimension},khumbu_k)-lbound({part},{dimension},khumbu_k))");
    element_bytes(place) + &String::from_iter((1..=rank).map(extent))
}

/// What must hold, in this order, for an array to be contiguous.
pub(crate) fn contiguity(place: &Place) -> Vec<String> {
    let (text, all) = (&place.text, bytes(place, &place.text, place.rank()));
    let corner = |end| {
        let subscripts = (1..=place.rank()).map(|dimension| format!("{end}({text},{dimension},khumbu_k)"));
        format!("khumbu_address({text}({}))", Vec::from_iter(subscripts).join(","))
    };
    let mut conditions = Vec::from_iter((!place.is_contiguous()).then(|| format!("is_contiguous({text})")));
    if place.may_have_gaps() {
        conditions.extend([format!("{all}>0"), format!("{}-{}<{all}", corner("ubound"), corner("lbound"))]);
    }
    conditions
}

fn or_drain(conditions: &[String], lines: Vec<String>) -> Vec<String> {
    let tests = conditions.iter().map(|condition| format!("if ({condition}) then"));
    tests.chain(lines).chain(conditions.iter().flat_map(|_| ["else", DRAIN, "end if"].map(Into::into))).collect()
}

/// A guard for so many bytes from a variable or an element on.
fn guard_from(start: &str, bytes: &str, writes: bool) -> Vec<String> {
    vec![format!("call khumbu_guard({start},{bytes},khumbu_{})", u8::from(writes))]
}

/// A guard for the whole of a place.
pub(crate) fn guard(place: &Place, writes: bool) -> Vec<String> {
    let call = guard_from(&place.text, &bytes(place, &place.text, place.rank()), writes);
    let lines = match place.rank() {
        0 => call,
        _ if place.is_assumed_size() => vec![DRAIN.into()],
        _ => or_drain(&contiguity(place), call),
    };
    conditionally(&place.conditions, lines)
}

/// Gathers the needs of statements.
pub(crate) struct Scan<'a, 'c> {
    pub program: &'a Program,
    pub scope: usize,
    pub classes: &'c [Class],
    /// Whether the guards come right before one statement, so that they can evaluate what it will.
    pub is_adjacent: bool,
    pub needs: Needs<'a>,
}

impl<'a, 'c> Scan<'a, 'c> {
    pub fn new(program: &'a Program, scope: usize, classes: &'c [Class]) -> Self {
        Self { program, scope, classes, is_adjacent: false, needs: Needs::default() }
    }

    pub fn action(&mut self, action: &Action) {
        let earlier = self.needs.guards.len();
        match action {
            Action::Assign(left, right) => {
                self.reference(left, true, self.is_adjacent);
                self.items(right, false, self.is_adjacent);
            }
            Action::Point(sides) if self.is_adjacent => sides.iter().for_each(|side| self.address(side)),
            Action::Call(parts) => self.call(parts),
            Action::If(condition, action) => {
                self.read(condition);
                self.action(action);
            }
            Action::Other { reads, writes } => {
                reads.iter().for_each(|expression| self.read(expression));
                writes.iter().for_each(|expression| self.items(expression, true, false));
                // The statement itself may set the subscripts that select an array.
                self.needs.drains |=
                    self.needs.guards[earlier..].iter().any(|(_, place)| place.selectors != Some(Vec::new()));
            }
            Action::Point(_) | Action::Open(_) | Action::Return | Action::Stop(_) | Action::Unknown => {
                self.needs.drains = true
            }
            other => other.expressions().iter().for_each(|expression| self.read(expression)),
        }
    }

    pub fn read(&mut self, expression: &[Item]) {
        self.items(expression, false, false);
    }

    /// With `by_element`, an element is guarded alone, and not with its array.
    pub fn items(&mut self, expression: &[Item], writes: bool, by_element: bool) {
        for item in expression {
            match item {
                Item::Reference(parts) => self.reference(parts, writes, by_element),
                Item::Group(list) | Item::Array(list) => {
                    let earlier = self.needs.guards.len();
                    let is_loop = list.iter().any(|inner| argument(inner).0.is_some());
                    list.iter().for_each(|inner| self.items(inner, writes, by_element && !is_loop));
                    let is_selected = |(_, place): &(_, Place)| place.selectors != Some(Vec::new());
                    self.needs.drains |= is_loop && self.needs.guards[earlier..].iter().any(is_selected);
                }
                Item::Operator(operator) => self.needs.drains |= is_defined_operator(operator),
                Item::Literal(_) => {}
            }
        }
    }

    /// An expression of which only the address or the bounds are used.
    pub fn address(&mut self, expression: &[Item]) {
        match expression {
            [Item::Reference(parts)] if matches!(self.program.referent(self.scope, parts), Referent::Data(_)) => {
                inner(parts).for_each(|inner| self.read(inner));
            }
            _ => self.read(expression),
        }
    }

    fn reference(&mut self, parts: &[Part], writes: bool, by_element: bool) {
        let (program, scope) = (self.program, self.scope);
        let list = parts[0].list.as_deref().unwrap_or_default();
        match program.referent(scope, parts) {
            Referent::Intrinsic if INQUIRIES.contains(&parts[0].name.as_str()) => {
                list.iter().for_each(|it| self.address(argument(it).1))
            }
            Referent::Constant | Referent::Intrinsic => inner(parts).for_each(|inner| self.read(inner)),
            Referent::Procedure(Some(callee)) if self.classes[callee] == Class::Contained => {
                self.contained(callee, list)
            }
            Referent::Procedure(_) | Referent::Unknown => self.needs.drains = true,
            Referent::Data(place) => {
                inner(parts).for_each(|inner| self.read(inner));
                if !place.kind.is_numeric() {
                    // An object may hold arrays, and have procedures that assign, print or finalise it.
                    self.needs.drains |= matches!(place.kind.base, Base::Derived(_)) && !program.is_handle(&place.kind);
                } else if place.rank() > 0 || place.is_alias() {
                    let is_plain = |subscript: &Expression| program.plain_variables(scope, subscript).is_some();
                    let is_element =
                        by_element && place.subscripts.as_ref().is_some_and(|list| list.iter().all(is_plain));
                    let element =
                        guard_from(&Item::Reference(parts.to_vec()).to_string(), &element_bytes(&place), writes);
                    self.guard(
                        if is_element { conditionally(&place.conditions, element) } else { guard(&place, writes) },
                        place,
                    );
                }
            }
        }
    }

    pub fn guard(&mut self, lines: Vec<String>, place: Place<'a>) {
        self.needs.drains |= place.selectors.is_none();
        if !self.needs.guards.iter().any(|(own, _)| *own == lines) {
            self.needs.guards.push((lines, place));
        }
    }

    /// Each argument of a call, with its dummy if that is known.
    pub fn arguments<'e>(&self, callee: usize, list: &'e [Expression]) -> Vec<(&'e [Item], Option<&'a Symbol>)> {
        let callee = &self.program.scopes[callee];
        let each = list.iter().enumerate().map(|(place, actual)| {
            let (keyword, actual) = argument(actual);
            (
                actual,
                keyword.or(callee.dummies.get(place).map(String::as_str)).and_then(|name| callee.symbols.get(name)),
            )
        });
        each.collect()
    }

    /// Old code passes one member of a COMMON block in order to reach those after it.
    fn is_in_common(&self, actual: &[Item]) -> bool {
        let [Item::Reference(parts)] = actual else { return false };
        matches!(self.program.referent(self.scope, parts), Referent::Data(place) if place.has("common"))
    }

    pub fn contained(&mut self, callee: usize, list: &[Expression]) {
        for (actual, dummy) in self.arguments(callee, list) {
            self.items(actual, dummy.is_none_or(|dummy| !dummy.has("intent(in)")), false);
            self.needs.drains |= dummy.is_none_or(|dummy| !dummy.shape.is_empty()) && self.is_in_common(actual);
        }
        self.needs.callees.push((callee, false));
    }

    /// Guards a message of `count` items of `size` bytes. It may go on past the element or the section that is passed.
    pub fn message(&mut self, buffer: &[Item], count: &[Item], size: usize, writes: bool) {
        let (program, scope) = (self.program, self.scope);
        let referent =
            if let [Item::Reference(parts)] = buffer { program.referent(scope, parts) } else { Referent::Unknown };
        let is_exact = |place: &Place| {
            let mut numbers = place.subscripts.iter().flatten().flat_map(|subscript| triplet(subscript)).chain([count]);
            (place.rank() == 0 || place.subscripts.is_some() || place.is_contiguous())
                && numbers.all(|it| program.plain_variables(scope, it).is_some())
        };
        let place = match referent {
            Referent::Data(place) if self.is_adjacent && place.kind.is_numeric() && is_exact(&place) => place,
            _ => {
                self.needs.drains |= self.is_in_common(buffer);
                return self.items(buffer, writes, false);
            }
        };
        // The size of MPI's default types follows the flags that it was built with.
        let sent = format!("({})*khumbu_max({size}_khumbu_k,{})", text(count), element_bytes(&place));
        let (buffer, subscripts) =
            (text(buffer), Vec::from_iter(place.subscripts.iter().flatten().map(|it| triplet(it))));
        let lines = match subscripts.iter().filter(|parts| parts.len() > 1).count() {
            0 => guard_from(&buffer, &sent, writes),
            rank => {
                let first = |(parts, dimension): (&Vec<&[Item]>, usize)| match parts[0] {
                    [] => format!("lbound({},{dimension})", place.text),
                    first => text(first),
                };
                let start =
                    format!("{}({})", place.text, Vec::from_iter(subscripts.iter().zip(1..).map(first)).join(","));
                let section = bytes(&place, &buffer, rank);
                let call = guard_from(&start, &format!("khumbu_max({sent},{section})"), writes);
                let mut tests = if place.may_have_gaps() { contiguity(&place) } else { Vec::new() };
                tests.push(format!("is_contiguous({buffer})"));
                or_drain(&tests, conditionally(&[format!("{section}>0")], call))
            }
        };
        self.guard(conditionally(&place.conditions, lines), place);
    }
}
