//! Bounds on the values of integer expressions within a nest.

use std::collections::BTreeMap;

use crate::action::Counter;
use crate::place::{Place, Referent};
use crate::scope::{Base, Meaning, Program};
use crate::sum::Sum;
use crate::syntax::{Item, Part, name_of, parse, text};

/// Longer bounds are given up, so that each fits a statement.
const LONGEST: usize = 1000;
/// Constants that are defined through more others than this must be defined through themselves.
const DEEPEST: usize = 32;

/// In iteration `k` of the outer loop, a value lies from `slope * k + least` to `slope * k + greatest`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub slope: Sum,
    pub least: Sum,
    pub greatest: Sum,
}

impl From<Sum> for Bounds {
    fn from(value: Sum) -> Self {
        Self { slope: 0.into(), least: value.clone(), greatest: value }
    }
}

impl Bounds {
    /// Its value, if that is the same throughout the nest.
    pub fn fixed(&self) -> Option<&Sum> {
        (self.slope.is_zero() && self.least == self.greatest).then_some(&self.least)
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self {
            slope: self.slope.plus(&other.slope),
            least: self.least.plus(&other.least),
            greatest: self.greatest.plus(&other.greatest),
        }
    }

    fn times(&self, factor: &Sum) -> Self {
        let (a, b) = (self.least.times(factor), self.greatest.times(factor));
        let (least, greatest) = match factor.constant() {
            Some(0..) => (a, b),
            Some(_) => (b, a),
            None => (a.extreme(&b, false), a.extreme(&b, true)),
        };
        Self { slope: self.slope.times(factor), least, greatest }
    }
}

/// What is known at one point of a nest.
#[derive(Clone)]
pub(crate) struct Knowledge<'a> {
    pub program: &'a Program,
    pub scope: usize,
    /// The scalars that the nest assigns, with their bounds if they have any here.
    pub changing: BTreeMap<String, Option<Bounds>>,
    /// The values of the outer loop's index.
    pub outer: Bounds,
    /// Whether the nest may change an array of integers.
    pub writes_integers: bool,
    /// The data that the bounds so far have read, which must be there when the nest is queued.
    pub used: Vec<Place<'a>>,
    depth: usize,
}

impl<'a> Knowledge<'a> {
    pub fn new(program: &'a Program, scope: usize) -> Self {
        let outer = Sum::from(0).into();
        Self { program, scope, changing: BTreeMap::new(), outer, writes_integers: false, used: Vec::new(), depth: 0 }
    }

    /// An expression's value, if that is the same throughout the nest.
    pub fn fixed(&mut self, expression: &[Item]) -> Option<Sum> {
        self.bounds(expression)?.fixed().cloned()
    }

    pub fn constant(&mut self, expression: &[Item]) -> Option<i64> {
        self.fixed(expression)?.constant()
    }

    pub fn step(&mut self, counter: &Counter) -> Option<i64> {
        counter.step.as_ref().map_or(Some(1), |step| self.constant(step))
    }

    /// Both with one slope, which is not 0 if either's is not.
    fn aligned(&self, a: &Bounds, b: &Bounds) -> [Bounds; 2] {
        let slope = if a.slope.is_zero() { &b.slope } else { &a.slope };
        [a, b].map(|own| Bounds { slope: slope.clone(), ..own.plus(&self.outer.times(&own.slope.minus(slope))) })
    }

    /// Bounds on a value that may be either.
    pub fn either(&self, a: &Bounds, b: &Bounds) -> Bounds {
        let [a, b] = self.aligned(a, b);
        Bounds { least: a.least.extreme(&b.least, false), greatest: a.greatest.extreme(&b.greatest, true), ..a }
    }

    /// Bounds on the values from one to another, by a step that is `None` if its sign is not known.
    pub fn between(&self, first: &Bounds, last: &Bounds, step: Option<i64>) -> Bounds {
        let [a, b] = self.aligned(first, last);
        match step {
            Some(1..) => Bounds { greatest: b.greatest, ..a },
            Some(_) => Bounds { greatest: a.greatest, ..b },
            None => self.either(&a, &b),
        }
    }

    pub fn counted(&mut self, counter: &Counter) -> Option<Bounds> {
        let (first, last, step) = (self.bounds(&counter.first)?, self.bounds(&counter.last)?, self.step(counter));
        Some(self.between(&first, &last, step))
    }

    /// About how many values a loop's index spans, where its bounds are greatest.
    pub fn trips(&mut self, counter: &Counter) -> Option<Sum> {
        let ends = [self.bounds(&counter.first)?, self.bounds(&counter.last)?];
        let [first, last] = ends.map(|end| end.slope.times(&self.outer.greatest).plus(&end.greatest));
        Some(last.minus(&first).times(&self.step(counter).map_or(1, i64::signum).into()).plus(&1.into()))
    }

    /// It is `None` unless the expression is an integer scalar that can be bounded.
    pub fn bounds(&mut self, expression: &[Item]) -> Option<Bounds> {
        let last_of = |operators: [&str; 2]| {
            expression.iter().rposition(|item| operators.iter().any(|operator| item.is(operator)))
        };
        let bounds = if let Some(at) = last_of(["+", "-"]) {
            let left = if at == 0 { Sum::from(0).into() } else { self.bounds(&expression[..at])? };
            left.plus(&self.bounds(&expression[at + 1..])?.times(&if expression[at].is("+") { 1 } else { -1 }.into()))
        } else if let Some(at) = last_of(["*", "/"]) {
            let (left, right) = (self.bounds(&expression[..at])?, self.bounds(&expression[at + 1..])?);
            if expression[at].is("*") {
                right.fixed().map(|factor| left.times(factor)).or_else(|| Some(right.times(left.fixed()?)))?
            } else {
                left.fixed()?.over(right.fixed()?.constant().filter(|&divisor| divisor > 0)?).into()
            }
        } else {
            match expression {
                [Item::Literal(text)] => Sum::from(text.split('_').next()?.parse::<i64>().ok()?).into(),
                [Item::Group(list)] if list.len() == 1 => self.bounds(&list[0])?,
                [Item::Reference(parts)] => self.reference(parts, text(expression))?,
                _ => return None,
            }
        };
        (format!("{}{}{}", bounds.slope, bounds.least, bounds.greatest).len() < LONGEST).then_some(bounds)
    }

    /// Whether a place is the same memory throughout the nest.
    pub fn is_steady(&self, place: &Place) -> bool {
        place.selectors.as_ref().is_some_and(|names| names.iter().all(|name| !self.changing.contains_key(name)))
    }

    /// One end of a dimension of an array, as `lbound` or `ubound` gives it.
    pub fn end(&mut self, function: &str, array: &Place<'a>, dimension: usize) -> Sum {
        self.used.push(Place { subscripts: None, ..array.clone() });
        Sum::term(format!("{function}({},{dimension})", array.text))
    }

    fn reference(&mut self, parts: &[Part], written: String) -> Option<Bounds> {
        let (name, list) = (parts[0].name.as_str(), parts[0].list.as_deref().unwrap_or_default());
        if let Some(bounds) = self.changing.get(&written) {
            return bounds.clone();
        }
        match (self.program.referent(self.scope, parts), self.program.meaning(self.scope, name)) {
            (Referent::Data(place), _)
                if place.kind.base == Base::Integer && !place.is_alias() && self.is_steady(&place) =>
            {
                let subscripts = place.subscripts.as_deref().unwrap_or_default();
                let is_steady = |subscript: &Vec<Item>| {
                    let names = self.program.plain_variables(self.scope, subscript);
                    names.is_some_and(|names| names.iter().all(|name| !self.changing.contains_key(name)))
                };
                let is_element = !self.writes_integers && !subscripts.is_empty() && subscripts.iter().all(is_steady);
                (place.rank() == 0 || is_element).then(|| self.used.push(place))?;
                Some(Sum::term(written).into())
            }
            (_, Meaning::Constant(symbol))
                if symbol.shape.is_empty() && self.program.type_of(symbol)?.base == Base::Integer =>
            {
                let value = match &symbol.values[..] {
                    [(at, _, value)]
                        if self.depth < DEEPEST && !self.program.statement(symbol.scope, *at).is_conditional() =>
                    {
                        parse(value)
                    }
                    _ => None,
                };
                let mut there = Self { depth: self.depth + 1, ..Self::new(self.program, symbol.scope) };
                Some(value.and_then(|value| there.constant(&value)).map_or(Sum::term(written), Sum::from).into())
            }
            (Referent::Constant, Meaning::Undeclared) => {
                let (spelling, macros) =
                    (self.program.macro_named(self.scope, name)?, &self.program.source(self.scope).macros);
                let mut values = macros
                    .iter()
                    .filter(|(own, _)| own == spelling)
                    .map(|(_, value)| value.as_ref()?.parse::<i64>().ok());
                values.all(|value| value.is_some()).then(|| Sum::term(spelling.into()).into())
            }
            (Referent::Intrinsic, _) if ["min", "max", "min0", "max0"].contains(&name) => {
                let greater = name.starts_with("max");
                let each = list.iter().map(|argument| self.bounds(argument)).collect::<Option<Vec<_>>>()?;
                each.into_iter().reduce(|a, b| {
                    let [a, b] = self.aligned(&a, &b);
                    Bounds {
                        least: a.least.extreme(&b.least, greater),
                        greatest: a.greatest.extreme(&b.greatest, greater),
                        ..a
                    }
                })
            }
            (Referent::Intrinsic, _) if name == "merge" && list.len() == 3 => {
                let (a, b) = (self.bounds(&list[0])?, self.bounds(&list[1])?);
                self.program.is_scalar(self.scope, &list[2]).then(|| self.either(&a, &b))
            }
            (Referent::Intrinsic, _) if ["size", "lbound", "ubound"].contains(&name) => {
                let [Item::Reference(array)] = &list.first()?[..] else { return None };
                let Referent::Data(array) = self.program.referent(self.scope, array) else { return None };
                let is_fixed = |dimension: &Vec<Item>| {
                    name_of(dimension).is_none() && text(dimension).trim_start_matches("dim=").parse::<u8>().is_ok()
                };
                let is_scalar = list.len() == 2 && is_fixed(&list[1]) || list.len() == 1 && name == "size";
                (is_scalar && array.subscripts.is_none() && self.is_steady(&array)).then(|| self.used.push(array))?;
                Some(Sum::term(written).into())
            }
            _ => None,
        }
    }
}
