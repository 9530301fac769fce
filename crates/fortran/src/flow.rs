//! Whether a variable is private to the iterations of a nest.
//!
//! It is, if no statement can read a value that it had at the start of an iteration or at the end of the nest. The walk
//! follows which of its elements are *stale*, that is, may hold such a value.

use crate::action::{Action, Head, assignment};
use crate::bounds::Knowledge;
use crate::openmp::Directive;
use crate::place::Referent;
use crate::scope::{Meaning, Program, Scope, Symbol, Unit};
use crate::source::{Form, words};
use crate::sum::Sum;
use crate::syntax::{Item, Part, argument, each_reference, inner, parse, triplet};
use crate::tree::{self, Node};

/// A bit for each element.
type Stale = u64;
/// The most elements that an array may have and count as small.
pub(crate) const SMALL: i64 = Stale::BITS as i64;

/// The bounds of an array's dimension, if they are constants.
pub(crate) fn constant_bounds(program: &Program, symbol: &Symbol, dimension: usize) -> Option<(i64, i64)> {
    let constant = |bound: &[Item]| Knowledge::new(program, symbol.scope).constant(bound);
    match triplet(&parse(&symbol.shape[dimension])?)[..] {
        [upper] => Some((1, constant(upper)?)),
        [lower, upper] => Some((constant(lower)?, constant(upper)?)),
        _ => None,
    }
}

/// The bounds of each dimension of a small array of constant size. A scalar has none.
pub(crate) fn small_shape(program: &Program, symbol: Option<&Symbol>) -> Option<Vec<(i64, i64)>> {
    let Some(symbol) = symbol else { return Some(Vec::new()) };
    let shape = (0..symbol.shape.len())
        .map(|at| constant_bounds(program, symbol, at))
        .collect::<Option<Vec<_>>>()
        .filter(|_| !symbol.is_assumed_size())?;
    let size = shape.iter().try_fold(1_i64, |size, (lower, upper)| size.checked_mul(upper.checked_sub(*lower)? + 1))?;
    (1..=SMALL).contains(&size).then_some(shape)
}

/// The procedures whose executable statements can use a variable, if nothing else can, and they do so only by its name.
pub(crate) fn users(program: &Program, scope: usize, name: &str) -> Option<Vec<usize>> {
    let source = program.source(scope);
    let mentions = |scope: &Scope| scope.statements.clone().any(|at| source.mentions(at, name));
    let shared = ["dummy", "result", "common", "target", "pointer", "allocatable", "volatile", "asynchronous"];
    let owner = match program.meaning(scope, name) {
        Meaning::Variable(symbol) => Some(symbol.scope).filter(|_| !symbol.has_any(&shared))?,
        // The host may have an undeclared variable of that name.
        _ => Some(scope).filter(|_| !program.chain(scope).skip(1).any(mentions))?,
    };
    if program.scopes[owner].unit == Unit::Module {
        return None;
    }
    let inner = (owner..program.scopes.len()).filter(|&inner| {
        let inner = &program.scopes[inner];
        inner.host == Some(owner) && (inner.unread.is_some() || !inner.symbols.contains_key(name)) && mentions(inner)
    });
    let users = Vec::from_iter([owner].into_iter().chain(inner));
    // A namelist or a statement function uses it where it is not named, and an inner procedure's declarations on entry.
    let is_hidden = |&user: &usize| {
        let scope = &program.scopes[user];
        let is_use = |code: &str| user != owner || code.starts_with("namelist/") || assignment(code).is_some();
        scope.unread.is_some()
            || (scope.statements.start..scope.body)
                .any(|at| source.mentions(at, name) && is_use(&source.statements[at].code))
    };
    (!users.iter().any(is_hidden)).then_some(users)
}

/// `body` has all the statements of the nest's own procedure.
pub(crate) fn is_private(program: &Program, scope: usize, body: &[Node], nest: &Node, name: &str) -> bool {
    let symbol = if let Meaning::Variable(symbol) = program.meaning(scope, name) { Some(symbol) } else { None };
    let Some((shape, users)) = small_shape(program, symbol).zip(users(program, scope, name)) else { return false };
    let all = Stale::MAX >> (SMALL - shape.iter().map(|(lower, upper)| upper - lower + 1).product::<i64>());
    users.iter().all(|&user| {
        let knowledge = Knowledge::new(program, user);
        let mut walk = Walk { knowledge, nest: nest.at, name, shape: &shape, all, is_shared: users.len() > 1 };
        // An earlier call may have left a value, if the variable is saved or a compiler's flag makes it so.
        match user == scope {
            true => walk.block(body, all).is_some(),
            false => tree::build(program, user).is_ok_and(|body| walk.block(&body, all).is_some()),
        }
    })
}

/// Whether each iteration of a nest sets a scalar before it reads it.
pub(crate) fn is_set_first(program: &Program, scope: usize, nest: &Node, name: &str) -> bool {
    let knowledge = Knowledge::new(program, scope);
    Walk { knowledge, nest: nest.at, name, shape: &[], all: 1, is_shared: false }.node(nest, 1).is_some()
}

/// Each function returns what is stale afterwards, or `None` if a stale element may be read.
struct Walk<'a> {
    /// It has the indices of the short loops that are being followed iteration by iteration.
    knowledge: Knowledge<'a>,
    nest: usize,
    name: &'a str,
    shape: &'a [(i64, i64)],
    all: Stale,
    /// Whether several procedures use it, so that a call may run the nest.
    is_shared: bool,
}

impl Walk<'_> {
    fn block(&mut self, nodes: &[Node], stale: Stale) -> Option<Stale> {
        nodes.iter().try_fold(stale, |stale, node| self.node(node, stale))
    }

    /// The elements that a reference to the variable names, if that is known.
    fn elements(&mut self, part: &Part) -> Option<Stale> {
        let Some(subscripts) = part.list.as_ref().filter(|list| !list.iter().all(|it| it.len() == 1 && it[0].is(":")))
        else {
            return Some(self.all);
        };
        let mut place = 0;
        for (subscript, &(lower, upper)) in subscripts.iter().zip(self.shape).rev() {
            let value = self.knowledge.constant(subscript).filter(|value| (lower..=upper).contains(value))?;
            place = place * (upper - lower + 1) + value - lower;
        }
        Some(1 << place)
    }

    fn read(&mut self, expression: &[Item], stale: Stale) -> Option<()> {
        expression.iter().try_for_each(|item| match item {
            Item::Reference(parts) => {
                let read = if parts[0].name == self.name { self.elements(&parts[0]).unwrap_or(self.all) } else { 0 };
                inner(parts).try_for_each(|inner| self.read(inner, stale)).filter(|()| read & stale == 0)
            }
            // An implied DO sets its own index.
            Item::Group(list) if list.iter().any(|inner| argument(inner).0 == Some(self.name)) => Some(()),
            Item::Group(list) | Item::Array(list) => list.iter().try_for_each(|inner| self.read(inner, stale)),
            Item::Literal(_) | Item::Operator(_) => Some(()),
        })
    }

    /// Whether a statement, or one within it, may run the nest in another procedure.
    fn may_call_nest(&self, node: &Node) -> bool {
        let Knowledge { program, scope, .. } = self.knowledge;
        let calls = |node: &&Node| {
            let mut calls = matches!(node.action.unconditional(), Action::Call(_) | Action::Open(_));
            for expression in node.action.expressions() {
                each_reference(&expression, &mut |parts| {
                    calls |= matches!(program.referent(scope, parts), Referent::Procedure(_) | Referent::Unknown)
                });
            }
            calls
        };
        self.is_shared && node.all().iter().any(calls)
    }

    /// Whether a jump may land on a statement.
    fn is_target(&self, at: usize) -> bool {
        let (program, scope) = (self.knowledge.program, self.knowledge.scope);
        program.statement(scope, at).label.is_some_and(|label| program.scopes[scope].targets.contains(&label))
    }

    fn node(&mut self, node: &Node, stale: Stale) -> Option<Stale> {
        let (program, scope) = (self.knowledge.program, self.knowledge.scope);
        let statement = program.statement(scope, node.at);
        // Most statements of a long procedure have nothing to do with it.
        let is_unnamed = |at| !program.statement(scope, at).code.contains(self.name);
        if stale == self.all && (node.first..=node.last).all(is_unnamed) {
            return Some(stale);
        }
        let may_call_nest = self.may_call_nest(node);
        let mut stale = if self.is_target(node.at) || may_call_nest { self.all } else { stale };
        for directive in
            (node.first..=node.at).map(|at| program.statement(scope, at)).filter(|it| it.form == Form::Directive)
        {
            let directive = Directive::new(&directive.code);
            (!directive.reads(self.name)).then_some(())?;
            stale |= if directive.ends_region() { self.all } else { 0 };
        }
        let after = match &node.action {
            Action::Do(_, head) => self.looped(node, head, stale)?,
            Action::IfThen(_) | Action::Select(_) => {
                let mut after = if node.is_exhaustive() { 0 } else { stale };
                for branch in &node.inside {
                    [node, branch]
                        .iter()
                        .flat_map(|it| it.action.expressions())
                        .try_for_each(|it| self.read(&it, stale))?;
                    after |= self.block(&branch.inside, stale)?;
                }
                // An EXIT may name it, or a jump may land on its end.
                let is_left = node.all().iter().any(|inner| matches!(inner.action.unconditional(), Action::Jump(_)));
                if is_left || self.is_target(node.last) { self.all } else { after }
            }
            Action::Open(_) => {
                let source = program.source(scope);
                (!(node.at..=node.last).any(|at| source.mentions(at, self.name))).then_some(stale)?
            }
            action => self.action(action, stale)?,
        };
        if may_call_nest {
            return Some(self.all);
        }
        // What the preprocessor or OpenMP may take away, or keep private, cannot be relied on.
        let is_certain = !statement.is_openmp
            && (statement.under.is_empty() || statement.under == program.statement(scope, self.nest).under);
        Some(if is_certain && !(node.is_sealed && node.first < node.at) { after } else { after | stale })
    }

    fn action(&mut self, action: &Action, stale: Stale) -> Option<Stale> {
        match action {
            Action::Assign(left, right) if left[0].name == self.name => {
                inner(left).chain([&right[..]]).try_for_each(|expression| self.read(expression, stale))?;
                Some(stale & !self.elements(&left[0]).filter(|_| left.len() == 1).unwrap_or(0))
            }
            Action::If(condition, action) => self.read(condition, stale).and(self.action(action, stale)).map(|_| stale),
            other => other.expressions().iter().try_for_each(|expression| self.read(expression, stale)).map(|()| stale),
        }
    }

    fn looped(&mut self, node: &Node, head: &Head, stale: Stale) -> Option<Stale> {
        let (program, scope) = (self.knowledge.program, self.knowledge.scope);
        let is_index = head.counters().iter().any(|counter| counter.index == self.name);
        let is_disturbed = node.holds(self.nest)
            || (node.at + 1..=node.last).any(|at| self.is_target(at))
            || (node.at..=node.last)
                .any(|at| words(&program.statement(scope, at).code).next() == Some("$ompendparallel"));
        let again = if is_disturbed { self.all } else { stale };
        let tested = match head {
            Head::While(_) => again,
            Head::Concurrent(..) if is_index => 0,
            _ => stale,
        };
        node.action.expressions().iter().try_for_each(|expression| self.read(expression, tested))?;
        let has_jump =
            || node.all().iter().any(|it| matches!(it.action.unconditional(), Action::Leave | Action::Jump(_)));
        if let Head::Counted(counter) = head
            && !self.shape.is_empty()
            && !is_disturbed
            && !has_jump()
            && self.knowledge.step(counter) == Some(1)
            && let Some((first, last)) =
                self.knowledge.constant(&counter.first).zip(self.knowledge.constant(&counter.last))
            && last.saturating_sub(first) < SMALL
            && self.knowledge.changing.len() < self.shape.len() + 1
        {
            let after = (first..=last).try_fold(stale, |stale, value| {
                self.knowledge.changing.insert(counter.index.clone(), Some(Sum::from(value).into()));
                self.block(&node.inside, stale)
            });
            self.knowledge.changing.remove(&counter.index);
            return after;
        }
        if !is_index {
            return self.block(&node.inside, again).map(|_| again);
        }
        // Nothing in the loop can change its index, and DO CONCURRENT has its own.
        Some(match head {
            Head::Concurrent(..) => stale,
            _ if node.at == self.nest => self.all,
            _ => 0,
        })
    }
}
