//! One constraint: its text, parsed and evaluated with `evalexpr`.

use evalexpr::{ContextWithMutableVariables, EvalexprError, EvalexprResult, HashMapContext, Node, Operator};

use super::bounds::Condition;
use crate::{Choice, Value, did_you_mean};

/// Parsing and evaluating recurse, and this many bytes cannot nest deeply enough to fill a stack.
const LONGEST: usize = 1000;
/// To rule a value out, a search may have to try every combination of a constraint's other parameters.
const MOST_COMBINATIONS: usize = 100_000_000;
/// `evalexpr` takes about this many times as long as intervals do, as it first puts the values in a hash map.
const EXACT_WORK: usize = 10;

const SYNTAX: &str = "write it as in C, such as \"x * y <= 1024 && (pad == 0 || x % 32 != 0)\"";

/// A condition on some parameters.
#[derive(Debug)]
pub(crate) struct Constraint {
    pub text: String,
    /// The parameters that it names, as indices into the graph's choices.
    pub parameters: Vec<usize>,
    /// What the text calls each of them.
    names: Vec<String>,
    tree: Node,
    condition: Condition,
    /// Its operators and operands.
    size: usize,
}

/// Whether an error depends on the values, as a division by zero does, and not on the text.
fn is_arithmetic(error: &EvalexprError) -> bool {
    use EvalexprError::{AdditionError, DivisionError, ModulationError, MultiplicationError, SubtractionError};
    matches!(
        error,
        AdditionError { .. }
            | SubtractionError { .. }
            | MultiplicationError { .. }
            | DivisionError { .. }
            | ModulationError { .. }
    )
}

/// What is wrong with a constraint's text, in the user's terms where `evalexpr` speaks of its own types.
fn in_words(error: &EvalexprError) -> String {
    use evalexpr::Value::{Boolean, Empty, Float, Int, Tuple};
    match error {
        EvalexprError::ExpectedBoolean { actual: Int(_) | Float(_) } => {
            "a number stands where a condition is needed, so compare it, as in pad != 0".into()
        }
        EvalexprError::ExpectedBoolean { actual: Tuple(_) } => "it has a comma outside min and max".into(),
        EvalexprError::ExpectedBoolean { actual: Empty } => "it is empty, or ends with a semicolon".into(),
        EvalexprError::ExpectedBoolean { .. } => "text stands where a condition is needed".into(),
        EvalexprError::ExpectedNumber { actual: Boolean(_) }
        | EvalexprError::ExpectedNumberOrString { actual: Boolean(_) } => {
            "a condition stands where a number is needed, so join two comparisons with &&".into()
        }
        EvalexprError::ExpectedNumber { actual } => format!("{actual} stands where a number is needed"),
        EvalexprError::FunctionIdentifierNotFound(name) => format!("{name:?} is neither an operator nor a function"),
        EvalexprError::UnmatchedLBrace | EvalexprError::UnmatchedRBrace => "its brackets do not match".into(),
        EvalexprError::WrongOperatorArgumentAmount { .. }
        | EvalexprError::AppendedToLeafNode
        | EvalexprError::UnmatchedPartialToken { .. } => "an operator is unknown, missing, or lacks an operand".into(),
        other => other.to_string(),
    }
}

/// Whether `text` has `symbol` anywhere but in a quoted value.
fn has_unquoted(text: &str, symbol: &str) -> bool {
    let without_escapes = text.replace("\\\\", "").replace("\\\"", "");
    without_escapes.split('"').step_by(2).any(|unquoted| unquoted.contains(symbol))
}

/// Evaluates a condition as C would, where `evalexpr` differs: `&&` and `||` skip their right side
/// if the left decides, and 2 equals 2.0. With `thorough` no side is skipped, so that its faults show.
fn truth(node: &Node, values: &HashMapContext, thorough: bool) -> EvalexprResult<bool> {
    match (node.operator(), node.children()) {
        (Operator::RootNode, [inner]) => truth(inner, values, thorough),
        (Operator::Not, [inner]) => Ok(!truth(inner, values, thorough)?),
        (operator @ (Operator::And | Operator::Or), [left, right]) => {
            if thorough
                && let Err(error) = truth(right, values, thorough)
                && !is_arithmetic(&error)
            {
                return Err(error);
            }
            let deciding = *operator == Operator::Or;
            if truth(left, values, thorough)? == deciding { Ok(deciding) } else { truth(right, values, false) }
        }
        (operator @ (Operator::Eq | Operator::Neq), [left, right]) => {
            let (left, right) = (left.eval_with_context(values)?, right.eval_with_context(values)?);
            let same_type = std::mem::discriminant(&left) == std::mem::discriminant(&right);
            let equal = if same_type { left == right } else { left.as_number()? == right.as_number()? };
            Ok(equal == (*operator == Operator::Eq))
        }
        _ => node.eval_boolean_with_context(values),
    }
}

impl Constraint {
    /// Parses `text`. `visible` holds the parameters that it may name, with their indices, innermost last.
    pub fn new(text: &str, visible: &[(&str, usize)], choices: &[Choice]) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("a constraint passes the limit of {LONGEST} characters; split it into several"));
        }
        let unreadable = |cause: &str| format!("constraint {text:?} cannot be read ({cause}); {SYNTAX}");
        // It divides in Python, but `evalexpr` would drop the rest of the text as a comment.
        if has_unquoted(text, "//") {
            return Err(unreadable("// is not an operator, but / of whole numbers drops the remainder"));
        }
        if has_unquoted(text, "'") {
            return Err(unreadable("a text value needs double quotes"));
        }
        let tree = evalexpr::build_operator_tree(text).map_err(|cause| unreadable(&in_words(&cause)))?;
        if tree.iter_write_variable_identifiers().next().is_some() {
            return Err(format!("constraint {text:?} assigns a value; compare with == instead"));
        }
        if let Some(word) = tree.iter_identifiers().find(|word| ["and", "or", "not"].contains(word)) {
            return Err(unreadable(&format!("{word:?} is not an operator")));
        }
        let mut names: Vec<String> = tree.iter_variable_identifiers().map(String::from).collect();
        names.sort_unstable();
        names.dedup();
        let find = |name: &String| match visible.iter().rfind(|(known, _)| known == name) {
            Some(&(_, choice)) => Ok(choice),
            None => {
                let hint = did_you_mean(name, visible.iter().map(|&(known, _)| known));
                Err(format!("constraint {text:?} names {name:?}, which is not a parameter{hint}"))
            }
        };
        let parameters = names.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        let counts = parameters.iter().map(|&parameter| choices[parameter].values.len());
        let combinations = counts.fold(1, usize::saturating_mul);
        if combinations > MOST_COMBINATIONS {
            return Err(format!(
                "constraint {text:?} passes the limit of {MOST_COMBINATIONS} combinations of values; split it into several"
            ));
        }
        let choice_named = |name: &str| parameters[names.partition_point(|other| other.as_str() < name)];
        let (condition, size) = (Condition::new(&tree, choices, &choice_named), tree.iter().count());
        let constraint = Self { text: text.into(), parameters, names, tree, condition, size };
        match truth(&constraint.tree, &constraint.context(choices, &vec![Some(0); choices.len()]), true) {
            Err(cause) if !is_arithmetic(&cause) => Err(unreadable(&in_words(&cause))),
            _ => Ok(constraint),
        }
    }

    fn context(&self, choices: &[Choice], made: &[Option<usize>]) -> HashMapContext {
        let mut context = HashMapContext::new();
        for (name, &parameter) in self.names.iter().zip(&self.parameters) {
            let value = match &choices[parameter].values[made[parameter].unwrap_or(0)] {
                Value::Flag(flag) => evalexpr::Value::Boolean(*flag),
                Value::Integer(integer) => evalexpr::Value::Int(*integer),
                Value::Real(real) => evalexpr::Value::Float(*real),
                Value::Text(text) => evalexpr::Value::String(text.clone()),
            };
            context.set_value(name.clone(), value).expect("each name is set once");
        }
        context
    }

    /// Whether each of its parameters has a value, and those values break it. So do values that it cannot be evaluated on.
    pub fn is_broken(&self, choices: &[Choice], made: &[Option<usize>]) -> bool {
        self.is_decided(made) && self.rules_out(choices, made, &mut 0)
    }

    fn is_decided(&self, made: &[Option<usize>]) -> bool {
        self.parameters.iter().all(|&parameter| made[parameter].is_some())
    }

    /// Whether the values so far break it, whatever its other parameters get. Until all have values, it may not see that
    /// they do. It takes its work out of `budget`.
    pub(super) fn rules_out(&self, choices: &[Choice], made: &[Option<usize>], budget: &mut usize) -> bool {
        *budget = budget.saturating_sub(self.size);
        let outcomes = self.condition.outcomes(made);
        let is_in_doubt = outcomes.yes && (outcomes.no || outcomes.fails);
        if is_in_doubt && self.is_decided(made) {
            *budget = budget.saturating_sub(EXACT_WORK * self.size);
            return truth(&self.tree, &self.context(choices, made), false) != Ok(true);
        }
        !outcomes.yes
    }

    /// The values of its parameters, as `x = 64, y = 32`.
    pub fn describe(&self, choices: &[Choice], made: &[Option<usize>]) -> String {
        let value = |&parameter: &usize| {
            let choice = &choices[parameter];
            format!("{} = {}", choice.name, choice.values[made[parameter].unwrap_or(0)])
        };
        self.parameters.iter().map(value).collect::<Vec<_>>().join(", ")
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::{Graph, Kind, OpSpec, Parameter, Spec};

    fn term(rng: &mut SmallRng, depth: usize) -> String {
        let leaves = ["a", "b", "c", "d", "a", "b", "c", "0", "2", "7", "0.5", "3000000000", "true", "\"y\""];
        let forms =
            ["(L + R)", "(L - R)", "(L * R)", "(L / R)", "(L % R)", "(L ^ R)", "(-L)", "min(L, R)", "max(L, R, 1)"];
        if depth == 0 || rng.random_bool(0.3) {
            return (*leaves.choose(rng).unwrap()).into();
        }
        forms.choose(rng).unwrap().replace('L', &term(rng, depth - 1)).replace('R', &term(rng, depth - 1))
    }

    fn condition(rng: &mut SmallRng, depth: usize) -> String {
        match rng.random_range(0..if depth == 0 { 4 } else { 7 }) {
            0 => "d".into(),
            1..4 => {
                format!("{} {} {}", term(rng, 2), ["<", "<=", ">", ">=", "==", "!="].choose(rng).unwrap(), term(rng, 2))
            }
            4 => format!("!({})", condition(rng, depth - 1)),
            5 => format!("({} && {})", condition(rng, depth - 1), condition(rng, depth - 1)),
            _ => format!("({} || {})", condition(rng, depth - 1), condition(rng, depth - 1)),
        }
    }

    #[test]
    fn intervals_never_lack_the_true_outcome() {
        let lists: [[Value; 3]; 7] = [
            [1.into(), 2.into(), 9.into()],
            [(-7).into(), 0.into(), 3.into()],
            [(-5).into(), (-1).into(), (-2).into()],
            [Value::Integer(1 << 53), Value::Integer((1 << 53) + 1), Value::Integer(i64::MAX)],
            [0.1.into(), 2.0.into(), 1e300.into()],
            [true.into(), false.into(), "x".into()],
            ["x".into(), "y".into(), "z".into()],
        ];
        let (mut rng, mut pruned) = (SmallRng::seed_from_u64(0), 0);
        for _ in 0..3000 {
            let mut spec = Spec::new("kernel");
            spec.ops.push(OpSpec::new("kernel", Kind::Host));
            let numbers =
                ["a", "b", "c"].map(|name| Parameter::new(name, lists[..5].choose(&mut rng).unwrap().to_vec()));
            spec.parameters = numbers.into();
            let last =
                if rng.random() { vec![true.into(), false.into()] } else { lists.choose(&mut rng).unwrap().to_vec() };
            spec.parameters.push(Parameter::new("d", last));
            let (graph, text) = (Graph::new(spec).unwrap(), condition(&mut rng, 2));
            let choices = graph.choices();
            let Ok(constraint) = Constraint::new(&text, &[("a", 0), ("b", 1), ("c", 2), ("d", 3)], choices) else {
                continue;
            };
            for _ in 0..20 {
                let full: Vec<_> =
                    choices.iter().map(|choice| Some(rng.random_range(0..choice.values.len()))).collect();
                let partial: Vec<_> = full.iter().map(|value| value.filter(|_| rng.random())).collect();
                let exact = truth(&constraint.tree, &constraint.context(choices, &full), false);
                for made in [&full, &partial] {
                    let outcomes = constraint.condition.outcomes(made);
                    let included =
                        exact.as_ref().map_or(outcomes.fails, |&met| if met { outcomes.yes } else { outcomes.no });
                    assert!(included, "{text} with {}, of which {made:?}", constraint.describe(choices, &full));
                    pruned += usize::from(!outcomes.yes && !constraint.is_decided(made));
                }
            }
        }
        assert!(pruned > 1000, "only {pruned} partial sets of values were ruled out");
    }
}
