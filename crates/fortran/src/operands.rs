//! The arrays, scalars and constants of a nest, which are gathered as its expressions are rewritten for its body.

use std::collections::BTreeMap;

use crate::bounds::{Bounds, Knowledge};
use crate::constants::Constants;
use crate::place::{EXACT, INEXACT, Place, REDUCTIONS, Referent};
use crate::sum::Sum;
use crate::syntax::{Expression, Item, Part, argument, inner, is_defined_operator, text, triplet};

/// Accesses whose subscripts differ by no more than this become one. Others, such as to opposite edges, stay apart.
const NEAR: i64 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It is copied when the nest is queued.
    Input,
    /// No iteration needs what another left in it, and nor does later code, unless the nest has an ending for it.
    Private,
    /// It is copied in and out, so the nest ends the queue.
    Result,
}

/// A scalar, or a private array.
pub(crate) struct Scalar<'a> {
    pub place: Place<'a>,
    pub name: String,
    pub role: Role,
}

pub(crate) struct Reach {
    pub writes: bool,
    /// `None` for a dimension that may be reached anywhere.
    pub along: Vec<Option<Bounds>>,
}

pub(crate) struct Array<'a> {
    pub place: Place<'a>,
    pub name: String,
    pub reaches: Vec<Reach>,
}

pub(crate) struct Operands<'a> {
    pub knowledge: Knowledge<'a>,
    /// Those of the variables that the nest assigns, apart from ordinary arrays.
    pub roles: BTreeMap<String, Role>,
    pub arrays: Vec<Array<'a>>,
    pub scalars: Vec<Scalar<'a>>,
    pub constants: Constants<'a>,
    /// In an array statement, the extents of each array operand, the left one first.
    extents: Option<Vec<Vec<Sum>>>,
    /// What must hold for the body to do what the statement would.
    pub conditions: Vec<String>,
}

impl<'a> Operands<'a> {
    pub fn new(knowledge: Knowledge<'a>) -> Self {
        let constants = Constants::new(knowledge.program, knowledge.scope);
        Self {
            knowledge,
            roles: BTreeMap::new(),
            arrays: Vec::new(),
            scalars: Vec::new(),
            constants,
            extents: None,
            conditions: Vec::new(),
        }
    }

    /// Returns the statement for a range of its last dimension, and its extents.
    pub fn array_statement(&mut self, left: &[Part], right: &[Item]) -> Result<(String, Vec<Sum>), String> {
        self.extents = Some(Vec::new());
        let line = format!("{}={}", self.assign(left)?, self.expression(right)?);
        let extents = self.extents.take().unwrap_or_default();
        let (own, others) = extents.split_first().ok_or("it assigns no section")?;
        // With another shape, the assignment would allocate its left side anew.
        if self.arrays[0].place.has("allocatable") && self.arrays[0].place.subscripts.is_none() {
            self.conditions.extend(
                others.iter().flat_map(|other| own.iter().zip(other)).map(|(own, other)| format!("{own}=={other}")),
            );
        }
        Ok((line, own.clone()))
    }

    pub fn assign(&mut self, left: &[Part]) -> Result<String, String> {
        let written = Item::Reference(left.to_vec());
        match self.knowledge.program.referent(self.knowledge.scope, left) {
            Referent::Data(place) if place.rank() == 0 && (left.len() > 1 || place.has("target")) => {
                Err(format!("it assigns {written}, a scalar that may have other names"))
            }
            Referent::Data(place)
                if place.has("allocatable") && place.subscripts.is_none() && self.extents.is_none() =>
            {
                Err(format!("it may allocate {written}"))
            }
            Referent::Data(place) => self.data(place, true),
            _ => Err(format!("the declaration of {} was not seen", left[0].name)),
        }
    }

    pub fn expression(&mut self, expression: &[Item]) -> Result<String, String> {
        let mut line = String::new();
        for (at, item) in expression.iter().enumerate() {
            line += &match item {
                Item::Operator(operator) if operator == "**" && !self.is_exact_power(&expression[at + 1..]) => {
                    return Err("it has a power whose last bit may depend on how the loop is compiled".into());
                }
                Item::Operator(operator) if is_defined_operator(operator) => {
                    return Err(format!("it calls the operator {operator}"));
                }
                Item::Operator(operator) => operator.clone(),
                Item::Literal(_) => self.constants.item(self.knowledge.scope, item)?,
                Item::Group(list) => format!("({})", self.list(list)?),
                Item::Array(_) => return Err("it constructs an array".into()),
                Item::Reference(parts) => self.reference(item, parts)?,
            };
        }
        Ok(line)
    }

    /// A square, or a constant whole power, is compiled to multiplications.
    fn is_exact_power(&mut self, exponent: &[Item]) -> bool {
        let is_two =
            |number: &str| number.split('_').next().and_then(|it| it.replace('d', "e").parse().ok()) == Some(2.0);
        !exponent.get(1).is_some_and(|next| next.is("**"))
            && exponent
                .get(..1)
                .is_some_and(|exponent| is_two(&text(exponent)) || self.knowledge.constant(exponent).is_some())
    }

    fn list(&mut self, list: &[Expression]) -> Result<String, String> {
        let each = list.iter().map(|item| match argument(item) {
            (Some(keyword), value) => Ok(format!("{keyword}={}", self.expression(value)?)),
            (None, value) => self.expression(value),
        });
        Ok(each.collect::<Result<Vec<_>, _>>()?.join(","))
    }

    fn reference(&mut self, item: &Item, parts: &[Part]) -> Result<String, String> {
        let Knowledge { program, scope, .. } = self.knowledge;
        let (name, list) = (parts[0].name.as_str(), parts[0].list.as_deref().unwrap_or_default());
        let is_scalar = program.is_scalar(scope, std::slice::from_ref(item));
        match program.referent(scope, parts) {
            Referent::Data(place) => self.data(place, false),
            Referent::Constant if parts.len() > 1 || self.extents.is_some() && !is_scalar => {
                Err(format!("it uses the constant {item}"))
            }
            Referent::Constant if list.is_empty() => self.constants.name(scope, name),
            Referent::Constant => Ok(format!("{}({})", self.constants.name(scope, name)?, self.list(list)?)),
            Referent::Intrinsic if EXACT.contains(&name) || REDUCTIONS.contains(&name) && self.extents.is_none() => {
                Ok(format!("{name}({})", self.list(list)?))
            }
            Referent::Intrinsic if INEXACT.contains(&name) => {
                Err(format!("it calls {name}, whose last bit may depend on how the loop is compiled"))
            }
            Referent::Intrinsic
                if is_scalar && matches!(list.first().map(Vec::as_slice), Some([Item::Reference(_)])) =>
            {
                let Item::Reference(array) = &list[0][0] else { unreachable!("it was just matched") };
                match program.referent(scope, array) {
                    Referent::Data(array) if array.subscripts.is_none() && !array.is_assumed_size() => {
                        let rest = if list.len() > 1 { format!(",{}", self.list(&list[1..])?) } else { String::new() };
                        Ok(format!("{name}({}{rest})", self.variable(&array)?))
                    }
                    _ => Err(format!("it calls {name}")),
                }
            }
            Referent::Procedure(Some(function))
                if program.scopes[function].is_formula
                    && inner(parts).all(|actual| program.is_scalar(scope, actual)) =>
            {
                self.constants.function(function, name);
                Ok(format!("{name}({})", self.list(list)?))
            }
            Referent::Intrinsic | Referent::Procedure(_) => Err(format!("it calls {name}")),
            Referent::Unknown => Err(format!("the declaration of {item} was not seen")),
        }
    }

    /// Notes a variable, and returns its name in the body.
    fn variable(&mut self, place: &Place<'a>) -> Result<String, String> {
        let text = &place.text;
        let is_volatile = [place.root, place.symbol].iter().flatten().any(|symbol| symbol.has("volatile"));
        if !place.kind.is_numeric() {
            return Err(format!("{text} is not a number"));
        } else if is_volatile || place.is_alias() {
            return Err(format!("{text} may change under another name"));
        } else if !self.knowledge.is_steady(place) {
            return Err(format!("{text} is not one variable throughout"));
        }
        let known = self.arrays.iter().map(|array| (&array.place, &array.name));
        if let Some((_, name)) =
            known.chain(self.scalars.iter().map(|it| (&it.place, &it.name))).find(|it| it.0.text == *text)
        {
            return Ok(name.clone());
        }
        let name = if text.contains('%') {
            format!("khumbu_v{}", self.arrays.len() + self.scalars.len())
        } else {
            text.clone()
        };
        match self.roles.get(text) {
            None if place.rank() > 0 => {
                self.arrays.push(Array { place: place.clone(), name: name.clone(), reaches: Vec::new() })
            }
            role => self.scalars.push(Scalar {
                place: place.clone(),
                name: name.clone(),
                role: role.copied().unwrap_or(Role::Input),
            }),
        }
        Ok(name)
    }

    fn data(&mut self, place: Place<'a>, writes: bool) -> Result<String, String> {
        let name = self.variable(&place)?;
        if place.rank() == 0 {
            return Ok(name);
        }
        let whole = vec![vec![Item::Operator(":".into())]; place.rank()];
        let subscripts = place.subscripts.as_deref().unwrap_or(&whole);
        let mut along = Vec::from_iter(subscripts.iter().map(|subscript| self.along(subscript)));
        // An unknown subscript may run past its bound into the next dimensions, as in old code.
        let is_unknown =
            |(along, subscript): (&Option<Bounds>, &Expression)| along.is_none() && triplet(subscript).len() == 1;
        if let Some(first) = along.iter().zip(subscripts).position(is_unknown) {
            along[first..]
                .iter_mut()
                .filter(|along| along.as_ref().is_some_and(|it| it.slope.is_zero()))
                .for_each(|it| *it = None);
        }
        if place.is_assumed_size() && along[along.len() - 1].is_none() {
            return Err(format!("the end of {} is not known", place.text));
        }
        let line = match self.extents {
            Some(_) => format!("{name}({})", self.section(&place, &name, subscripts, &mut along)?),
            None if place.subscripts.is_some() => format!("{name}({})", self.list(subscripts)?),
            None => name.clone(),
        };
        if let Some(array) = self.arrays.iter_mut().find(|array| array.name == name) {
            array.add(Reach { writes, along });
        }
        Ok(line)
    }

    fn along(&mut self, subscript: &[Item]) -> Option<Bounds> {
        match triplet(subscript)[..] {
            [only] => self.knowledge.bounds(only),
            [first, last, ref step @ ..] => {
                let (first, last) = (self.knowledge.bounds(first)?, self.knowledge.bounds(last)?);
                Some(self.knowledge.between(&first, &last, step.is_empty().then_some(1)))
            }
            [] => None,
        }
    }

    /// The subscripts of an operand of an array statement, whose last range becomes a piece of itself.
    fn section(
        &mut self,
        place: &Place<'a>,
        name: &str,
        subscripts: &[Expression],
        along: &mut [Option<Bounds>],
    ) -> Result<String, String> {
        let Knowledge { program, scope, .. } = self.knowledge;
        let cut = subscripts.iter().rposition(|subscript| triplet(subscript).len() > 1);
        let (mut written, mut extents) = (Vec::new(), Vec::new());
        let refusal = || format!("a section of {} has a stride, a vector or a bound that is not plain", place.text);
        for (dimension, subscript) in subscripts.iter().enumerate() {
            written.push(self.expression(subscript)?);
            let (first, last) = match triplet(subscript)[..] {
                [only] if program.is_scalar(scope, only) => continue,
                [first, last] => (first, last),
                _ => return Err(refusal()),
            };
            let mut end = |bound: &[Item], function| match bound {
                [] => Ok(self.knowledge.end(function, place, dimension + 1)),
                _ => self.knowledge.fixed(bound).ok_or_else(refusal),
            };
            let (least, greatest) = (end(first, "lbound")?, end(last, "ubound")?);
            extents.push(greatest.minus(&least).plus(&1.into()));
            if cut == Some(dimension) {
                let start = if first.is_empty() {
                    format!("lbound({name},{})", dimension + 1)
                } else {
                    self.expression(first)?
                };
                written[dimension] = format!("{start}+khumbu_at(1):{start}+khumbu_at(2)");
                along[dimension] = Some(Bounds { slope: 1.into(), ..least.into() });
            }
        }
        self.extents.iter_mut().filter(|_| cut.is_some()).for_each(|all| all.push(extents.clone()));
        Ok(written.join(","))
    }
}

impl Array<'_> {
    fn add(&mut self, new: Reach) {
        let is_near = |a: &Sum, b: &Sum| a.minus(b).constant().is_some_and(|gap| (-NEAR..=NEAR).contains(&gap));
        let is_alike = |pair: (&Option<Bounds>, &Option<Bounds>)| match pair {
            (Some(a), Some(b)) => {
                a.slope == b.slope && is_near(&a.least, &b.least) && is_near(&a.greatest, &b.greatest)
            }
            (a, b) => a == b,
        };
        match self
            .reaches
            .iter_mut()
            .find(|own| own.writes == new.writes && own.along.iter().zip(&new.along).all(is_alike))
        {
            None => self.reaches.push(new),
            Some(own) => {
                for (own, new) in own.along.iter_mut().flatten().zip(new.along.iter().flatten()) {
                    (own.least, own.greatest) =
                        (own.least.extreme(&new.least, false), own.greatest.extreme(&new.greatest, true));
                }
            }
        }
    }
}
