//! Finds the functions that a nest may call, such as a limiter: those whose result depends only on scalar arguments.

use crate::action::Action;
use crate::bounds::Knowledge;
use crate::operands::Operands;
use crate::scope::{Program, Unit};
use crate::tree::{self, Node};

/// Whether a function is one, and can be reached from outside its module.
pub(crate) fn is_formula(program: &Program, scope: usize) -> bool {
    let own = &program.scopes[scope];
    let is_exported = |host: usize| {
        let host = &program.scopes[host];
        host.unit == Unit::Module && host.unread.is_none() && host.is_public(&own.name)
    };
    let keeps_state = |at| ["save", "data"].iter().any(|word| program.statement(scope, at).code.starts_with(word));
    let mut variables = own.symbols.values().filter(|symbol| !symbol.has("parameter"));
    let is_plain = own.unit == Unit::Function
        && own.host.is_some_and(is_exported)
        && !own.is_uncertain
        && own.unread.is_none()
        && !(own.statements.start..own.body).any(keeps_state)
        && variables.all(|symbol| symbol.shape.is_empty() && !symbol.has_any(&["save", "common", "pointer"]));
    let Some(body) = is_plain.then(|| tree::build(program, scope).ok()).flatten() else { return false };

    let mut operands = Operands::new(Knowledge::new(program, scope));
    let is_harmless = |node: &Node| {
        let is_known = match node.action.unconditional() {
            Action::Assign(left, _) => !own.dummies.contains(&left[0].name),
            Action::IfThen(_)
            | Action::ElseIf(_)
            | Action::Else
            | Action::Select(_)
            | Action::Case(_)
            | Action::Return => true,
            _ => false,
        };
        is_known && node.action.expressions().iter().all(|expression| operands.expression(expression).is_ok())
    };
    body.iter().flat_map(Node::all).all(is_harmless)
        && operands.arrays.is_empty()
        && operands.scalars.iter().all(|scalar| scalar.place.root.is_some_and(|root| root.scope == scope))
}
