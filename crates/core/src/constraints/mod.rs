//! Constraints on parameters, and the search for values that meet them.
//!
//! A constraint applies to a schedule only if all its parameters arise there. The parameters' first
//! values meet every constraint, so each set of alternatives has some values that do. A space offers
//! a value only if the parameters that are still open can then be given values too, so it has no dead end.
//!
//! Finding such values is NP-hard, so each search has a budget. It counts **work**, which is the operators and
//! operands evaluated, and not time, so that a space is the same on every rank and in every job.

mod allowed;
mod bounds;
mod expression;
mod search;

pub(crate) use expression::Constraint;
pub(crate) use search::check_defaults;
