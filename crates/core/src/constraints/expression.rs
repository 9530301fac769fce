//! One constraint: its text, parsed and evaluated with `evalexpr`.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use evalexpr::{ContextWithMutableVariables, EvalexprError, EvalexprResult, HashMapContext, Node, Operator};

use crate::{Choice, Value, did_you_mean};

/// Parsing and evaluating recurse, and this many bytes cannot nest deeply enough to fill a stack.
const LONGEST: usize = 1000;
/// To rule a value out, a search may have to try every combination of a constraint's other parameters.
const MOST_COMBINATIONS: usize = 100_000_000;
/// A constraint with no more combinations than this remembers its verdict on each, in one byte.
const REMEMBERED: usize = 1 << 20;
const UNKNOWN: u8 = 0;
const MET: u8 = 1;
const BROKEN: u8 = 2;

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
    combinations: usize,
    verdicts: OnceLock<Box<[AtomicU8]>>,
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
        let constraint = Self { text: text.into(), parameters, names, tree, combinations, verdicts: OnceLock::new() };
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
        let mut combination = 0;
        for &parameter in &self.parameters {
            let Some(value) = made[parameter] else { return false };
            combination = combination * choices[parameter].values.len() + value;
        }
        let evaluate = || truth(&self.tree, &self.context(choices, made), false) != Ok(true);
        if self.combinations > REMEMBERED {
            return evaluate();
        }
        let verdicts = self.verdicts.get_or_init(|| (0..self.combinations).map(|_| AtomicU8::new(UNKNOWN)).collect());
        if verdicts[combination].load(Relaxed) == UNKNOWN {
            verdicts[combination].store(if evaluate() { BROKEN } else { MET }, Relaxed);
        }
        verdicts[combination].load(Relaxed) == BROKEN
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
