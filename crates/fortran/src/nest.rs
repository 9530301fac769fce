//! Takes a loop nest or an array statement apart into a body that can run later, and all that it uses.
//!
//! Nothing here proves that iterations are independent. The body runs a range of the outer loop in order, and the
//! queue keeps the order of whatever conflicts. So a nest needs only bounds on its subscripts, and no other effects.

use crate::action::{Action, Counter, Head};
use crate::bounds::{Bounds, Knowledge};
use crate::flow::{is_private, is_set_first, small_shape};
use crate::guard::conditionally;
use crate::openmp::Directive;
use crate::operands::{Operands, Role};
use crate::place::Referent;
use crate::scope::{Base, Program, Reason};
use crate::source::Form;
use crate::sum::Sum;
use crate::syntax::{Item, Part, each_reference, text};
use crate::tree::Node;

/// The queue calls a body with so many arguments at most.
const MOST_ARGUMENTS: usize = 64;

pub(crate) struct Nest<'a> {
    /// The outer loop's index, unless it is an array statement.
    pub index: Option<String>,
    /// The range of iterations.
    pub outer: Bounds,
    /// About how many times the innermost statement runs.
    pub count: Sum,
    /// How many loops deep it is, or the rank of an array statement.
    pub depth: usize,
    pub operands: Operands<'a>,
    /// Statements that give its last value to each index that later code may read.
    pub endings: Vec<String>,
    /// Each line, with the statement that it came from.
    pub body: Vec<(usize, String)>,
}

struct Reader<'a> {
    operands: Operands<'a>,
    body: Vec<(usize, String)>,
    count: Sum,
    /// How many loops `count` covers.
    counted: usize,
}

/// The names that the statements in `node` assign, with the place of each that is not an index.
fn assigned(node: &Node) -> Vec<Vec<Part>> {
    let plain = |counter: &Counter| vec![Part { name: counter.index.clone(), list: None, substring: Vec::new() }];
    let of_node = |node: &Node| match node.action.unconditional() {
        Action::Assign(left, _) => vec![left.clone()],
        Action::Do(_, head) => head.counters().iter().map(plain).collect(),
        _ => Vec::new(),
    };
    node.all().into_iter().flat_map(of_node).collect()
}

/// The indices of DO CONCURRENT, from the slowest in memory to the fastest.
fn slowest_first<'c>(counters: &'c [Counter], node: &Node) -> Vec<&'c Counter> {
    let mut names = Vec::new();
    for left in assigned(node).into_iter().filter(|left| left.last().is_some_and(|last| last.list.is_some())).take(1) {
        each_reference(&[Item::Reference(left)], &mut |parts| names.push(parts[0].name.clone()));
    }
    let mut counters = Vec::from_iter(counters);
    counters.sort_by_key(|counter| std::cmp::Reverse(names.iter().rposition(|name| *name == counter.index)));
    counters
}

/// Statements that leave in `name` what `node` would, if it is only an index of loops that have fixed bounds.
fn ending(knowledge: &mut Knowledge, node: &Node, name: &str) -> Option<Vec<String>> {
    if assigned(node).iter().all(|left| left[0].name != name) {
        return Some(Vec::new());
    }
    let Action::Do(_, Head::Counted(counter)) = &node.action else { return None };
    let (first, last) = (knowledge.fixed(&counter.first)?, knowledge.fixed(&counter.last)?);
    let step = knowledge.step(counter).filter(|&step| step != 0)?;
    let trips = last.minus(&first).plus(&step.into()).over(step);
    if counter.index == name {
        let value = first.plus(&trips.extreme(&0.into(), true).times(&step.into()));
        return Some(vec![format!("{name}=int({value},kind({name}))")]);
    }
    let inner = node.inside.iter().map(|inner| ending(knowledge, inner, name)).collect::<Option<Vec<_>>>()?;
    Some(conditionally(&[format!("{trips}>0")], inner.concat()))
}

impl<'a> Nest<'a> {
    /// `procedure` has all the statements around `node`.
    pub fn read(program: &'a Program, scope: usize, procedure: &[Node], node: &Node) -> Result<Self, Reason> {
        let here = |text: String| Reason::new(node.at, text);
        let mut operands = Operands::new(Knowledge::new(program, scope));
        let own_indices =
            if let Action::Do(_, Head::Concurrent(counters, _)) = &node.action { &counters[..] } else { &[] };
        for left in assigned(node).into_iter().filter(|_| node.depth() > 0) {
            let name = &left[0].name;
            let Referent::Data(place) = program.referent(scope, &left) else { continue };
            operands.knowledge.writes_integers |= place.rank() > 0 && place.kind.base == Base::Integer;
            if left.len() > 1 || operands.roles.contains_key(name) {
                continue;
            }
            if own_indices.iter().any(|own| own.index == *name) || is_private(program, scope, procedure, node, name) {
                operands.roles.insert(name.clone(), Role::Private);
            } else if place.rank() == 0 {
                operands.roles.insert(name.clone(), Role::Result);
            }
            if place.rank() == 0 {
                operands.knowledge.changing.insert(name.clone(), None);
            }
        }
        // The indices of many programs are a module's. What the nest leaves in them is known without running it.
        let mut endings = Vec::new();
        let has_jump = node.all().iter().any(|inner| matches!(inner.action.unconditional(), Action::Leave));
        for (name, role) in operands.roles.iter_mut().filter(|(_, role)| **role == Role::Result && !has_jump) {
            if let Some(lines) = ending(&mut operands.knowledge, node, name)
                && is_set_first(program, scope, node, name)
            {
                endings.extend(lines);
                *role = Role::Private;
            }
        }
        let mut reader = Reader { operands, body: Vec::new(), count: 1.into(), counted: 0 };
        reader.check_lines(node)?;
        let index = match node.action.unconditional() {
            Action::Do(_, head) => Some(reader.outer_loop(node, head)?),
            Action::Assign(left, right) => reader.statement(node.at, left, right).map(|()| None).map_err(here)?,
            _ => return Err(here("it is not a loop".into())),
        };
        let Reader { operands, body, count, counted } = reader;
        let depth = if index.is_some() { node.depth() } else { counted };
        let nest = Self { index, outer: operands.knowledge.outer.clone(), count, depth, operands, endings, body };
        nest.check(!own_indices.is_empty()).map_err(here).map(|()| nest)
    }

    pub fn results(&self) -> impl Iterator<Item = &str> {
        self.operands.scalars.iter().filter(|scalar| scalar.role == Role::Result).map(|scalar| scalar.name.as_str())
    }

    fn check(&self, is_concurrent: bool) -> Result<(), String> {
        let (program, arrays) = (self.operands.knowledge.program, &self.operands.arrays);
        let written = arrays.iter().filter(|array| array.reaches.iter().any(|reach| reach.writes));
        let highest = written.map(|array| array.place.rank()).max();
        let mut main = arrays.iter().filter(|array| highest.is_none_or(|rank| rank == array.place.rank()));
        let follows = |along: &Option<Bounds>| along.as_ref().is_some_and(|along| !along.slope.is_zero());
        let values = self.operands.scalars.iter().filter(|scalar| scalar.role != Role::Private);
        if arrays.iter().all(|array| small_shape(program, array.place.symbol).is_some()) {
            Err("its arrays are small".into())
        } else if !main.any(|array| {
            array.reaches.iter().any(|it| (it.writes || highest.is_none()) && it.along.iter().any(follows))
        }) {
            Err(format!("what it writes does not move evenly with {}", self.index.as_deref().unwrap_or_default()))
        } else if let Some(name) = self.results().next().filter(|_| is_concurrent) {
            Err(format!("{name} is carried between the iterations of DO CONCURRENT"))
        } else if 1 + arrays.len() + values.count() > MOST_ARGUMENTS {
            Err(format!("it uses more than {} variables", MOST_ARGUMENTS - 1))
        } else {
            Ok(())
        }
    }
}

impl<'a> Reader<'a> {
    fn check_lines(&self, node: &Node) -> Result<(), Reason> {
        let Knowledge { program, scope, .. } = self.operands.knowledge;
        let statement = |at| program.statement(scope, at);
        match (node.first..=node.last).find(|&at| statement(at).form == Form::Preprocessor || statement(at).is_openmp) {
            Some(at) => Err(Reason::new(at, "a part of it is compiled conditionally")),
            None if node.first < node.at && statement(node.at).label.is_some() => {
                Err(Reason::new(node.at, "it has both a label and a directive"))
            }
            None => Ok(()),
        }
    }

    fn statement(&mut self, at: usize, left: &[Part], right: &[Item]) -> Result<(), String> {
        let (line, extents) = self.operands.array_statement(left, right)?;
        self.operands.knowledge.outer =
            Bounds { greatest: extents[extents.len() - 1].minus(&1.into()), ..Sum::from(0).into() };
        self.count = extents.iter().fold(1.into(), |count, extent| extent.times(&count));
        self.counted = extents.len();
        self.body.push((at, line));
        Ok(())
    }

    fn index(&mut self, counter: &Counter) -> Result<String, String> {
        self.operands.assign(&[Part { name: counter.index.clone(), list: None, substring: Vec::new() }])
    }

    fn outer_loop(&mut self, node: &Node, head: &Head) -> Result<String, Reason> {
        let here = |text: String| Reason::new(node.at, text);
        let counters = slowest_first(head.counters(), node);
        let (outer, others) = counters.split_first().ok_or_else(|| here("it has no index".into()))?;
        let knowledge = &mut self.operands.knowledge;
        let mut fixed = |bound: &[Item]| {
            knowledge
                .fixed(bound)
                .ok_or_else(|| here(format!("its bound {} is not plain integer arithmetic", text(bound))))
        };
        let (first, last) = (fixed(&outer.first)?, fixed(&outer.last)?);
        let step =
            knowledge.step(outer).filter(|&step| step != 0).ok_or_else(|| here("its step is not a constant".into()))?;
        let (index, range, ends) = if step == 1 {
            (
                Bounds { slope: 1.into(), ..Sum::from(0).into() },
                (first, last),
                ["1", "2"].map(|end| format!("khumbu_at({end})")),
            )
        } else {
            // Such a loop's iterations are counted from 0.
            let trips = last.minus(&first).plus(&step.into()).over(step);
            let start = self.operands.expression(&outer.first).map_err(here)?;
            let ends = ["1", "2"].map(|end| format!("{start}+({step})*khumbu_at({end})"));
            (Bounds { slope: step.into(), ..first.into() }, (0.into(), trips.minus(&1.into())), ends)
        };
        let (name, knowledge) = (self.index(outer).map_err(here)?, &mut self.operands.knowledge);
        self.count = range.1.minus(&range.0).plus(&1.into());
        knowledge.outer = Bounds { slope: 0.into(), least: range.0, greatest: range.1 };
        knowledge.changing.insert(name.clone(), Some(index));
        self.body
            .push((node.at, format!("do {name}=int({},kind({name})),int({},kind({name})),{step}", ends[0], ends[1])));
        let mut size = (self.count.clone(), 0);
        for counter in others {
            let line = self.counter(counter, ',', &mut size).map_err(here)?;
            self.body.push((node.at, format!("do {line}")));
        }
        if let Head::Concurrent(_, Some(mask)) = head {
            let mask = self.operands.expression(mask).map_err(here)?;
            self.body.push((node.at, format!("if (.not.({mask})) cycle")));
        }
        self.block(&node.inside, &size, false)?;
        self.body.extend(counters.iter().map(|_| (node.last, "end do".into())));
        Ok(name)
    }

    /// Enters an inner loop, and returns its index and its bounds as text.
    fn counter(&mut self, counter: &Counter, between: char, (count, depth): &mut Size) -> Result<String, String> {
        let bounds = [Some(&counter.first), Some(&counter.last), counter.step.as_ref()].into_iter().flatten();
        let bounds = bounds.map(|bound| self.operands.expression(bound)).collect::<Result<Vec<_>, _>>()?;
        let (name, knowledge) = (self.index(counter)?, &mut self.operands.knowledge);
        let values = knowledge.counted(counter);
        if let Some(trips) = knowledge.trips(counter) {
            *count = count.times(&trips);
            *depth += 1;
        }
        if *depth > self.counted {
            (self.count, self.counted) = (count.clone(), *depth);
        }
        knowledge.changing.insert(name.clone(), values);
        Ok(format!("{name}={}", bounds.join(&between.to_string())))
    }

    fn block(&mut self, nodes: &[Node], size: &Size, may_exit: bool) -> Result<(), Reason> {
        nodes.iter().try_for_each(|node| self.node(node, size, may_exit))
    }

    /// Forgets the bounds of what a loop assigns, which may be from any of its iterations.
    fn forget(&mut self, node: &Node) {
        for left in assigned(node) {
            self.operands.knowledge.changing.entry(left[0].name.clone()).and_modify(|bounds| *bounds = None);
        }
    }

    /// Keeps what holds both here and in `other`.
    fn merge(&mut self, other: &Knowledge) {
        let knowledge = &mut self.operands.knowledge;
        let either = |(name, own): (&String, &Option<Bounds>)| {
            (
                name.clone(),
                own.as_ref().zip(other.changing[name].as_ref()).map(|(own, other)| knowledge.either(own, other)),
            )
        };
        knowledge.changing = knowledge.changing.iter().map(either).collect();
    }

    fn node(&mut self, node: &Node, size: &Size, may_exit: bool) -> Result<(), Reason> {
        let here = |text: String| Reason::new(node.at, text);
        let Knowledge { program, scope, .. } = self.operands.knowledge;
        match &node.action {
            Action::Do(_, head @ (Head::Counted(_) | Head::Concurrent(_, None))) => {
                let mut size = size.clone();
                let between = if matches!(head, Head::Counted(_)) { ',' } else { ':' };
                let counters = head.counters().iter().map(|counter| self.counter(counter, between, &mut size));
                let counters = counters.collect::<Result<Vec<_>, _>>().map_err(here)?.join(",");
                node.inside.iter().for_each(|inner| self.forget(inner));
                let directives = (node.first..node.at).map(|at| (at, program.statement(scope, at)));
                let portable = directives.filter(|(_, directive)| Directive::new(&directive.code).is_portable());
                self.body.extend(portable.map(|(at, directive)| (at, format!("!{}", directive.text))));
                self.body.push((
                    node.at,
                    if between == ',' { format!("do {counters}") } else { format!("do concurrent({counters})") },
                ));
                self.block(&node.inside, &size, true)?;
                self.forget(node);
                self.body.push((node.last, "end do".into()));
            }
            Action::IfThen(_) | Action::Select(_) => {
                let before = self.operands.knowledge.clone();
                let mut after = (!node.is_exhaustive()).then(|| before.clone());
                if let Action::Select(value) = &node.action {
                    let value = self.operands.expression(value).map_err(here)?;
                    self.body.push((node.at, format!("select case ({value})")));
                }
                for branch in &node.inside {
                    self.operands.knowledge.changing.clone_from(&before.changing);
                    let line =
                        self.line(branch.at, &branch.action, may_exit).map_err(|text| Reason::new(branch.at, text))?;
                    self.body.push((branch.at, line));
                    self.block(&branch.inside, size, may_exit)?;
                    after.inspect(|after| self.merge(after));
                    after = Some(self.operands.knowledge.clone());
                }
                self.body.push((
                    node.last,
                    if matches!(node.action, Action::Select(_)) { "end select" } else { "end if" }.into(),
                ));
            }
            action => {
                let line = self.line(node.at, action, may_exit).map_err(here)?;
                self.body.push((node.at, line));
            }
        }
        Ok(())
    }

    fn line(&mut self, at: usize, action: &Action, may_exit: bool) -> Result<String, String> {
        let statement = self.operands.knowledge.program.statement(self.operands.knowledge.scope, at);
        Ok(match action {
            Action::Assign(left, right) => {
                let line = format!("{}={}", self.operands.assign(left)?, self.operands.expression(right)?);
                let knowledge = &mut self.operands.knowledge;
                if knowledge.changing.contains_key(&left[0].name) {
                    let is_integer = matches!(knowledge.program.referent(knowledge.scope, left), Referent::Data(it) if it.kind.base == Base::Integer);
                    let bounds = if is_integer { knowledge.bounds(right) } else { None };
                    knowledge.changing.insert(left[0].name.clone(), bounds);
                }
                line
            }
            Action::If(condition, action) => {
                let before = self.operands.knowledge.clone();
                let line =
                    format!("if ({}) {}", self.operands.expression(condition)?, self.line(at, action, may_exit)?);
                self.merge(&before);
                line
            }
            Action::IfThen(condition) => format!("if ({}) then", self.operands.expression(condition)?),
            Action::ElseIf(condition) => format!("else if ({}) then", self.operands.expression(condition)?),
            Action::Else => "else".into(),
            Action::Case(values) if values.is_empty() => "case default".into(),
            Action::Case(values) => format!("case {}", self.operands.expression(&[Item::Group(values.clone())])?),
            Action::Continue => "continue".into(),
            Action::Leave if statement.code.ends_with("cycle") => "cycle".into(),
            Action::Leave if may_exit => "exit".into(),
            Action::Leave | Action::Jump(_) | Action::Return | Action::Stop(_) => return Err("it has a jump".into()),
            Action::Call(parts) => return Err(format!("it calls {}", parts[parts.len() - 1].name)),
            _ => return Err(format!("it has `{}`", statement.text)),
        })
    }
}

/// The count of the loops that have been entered, and how many they are.
type Size = (Sum, usize);
