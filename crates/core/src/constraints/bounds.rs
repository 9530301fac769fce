//! What a constraint may come to while some of its parameters have no value yet, by interval arithmetic.
//!
//! Each open parameter stands for the interval from its least value to its greatest. If the constraint fails on all
//! of that, a search can skip every combination of those parameters. The answer may include outcomes that no values
//! give, but never lacks one. Once all parameters have values, it is nearly always a single outcome.

use evalexpr::{Node, Operator};

use crate::{Choice, Value};

/// From here on, an `f64` no longer holds every whole number.
const INEXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// The ways in which a condition may turn out. It fails if it cannot be worked out, as when it divides by zero.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outcomes {
    pub yes: bool,
    pub no: bool,
    pub fails: bool,
}

impl Outcomes {
    const ANY: Self = Self { yes: true, no: true, fails: true };

    fn negated(self) -> Self {
        Self { yes: self.no, no: self.yes, ..self }
    }

    /// `self && right`, where `right` is skipped if `self` decides.
    fn and(self, right: impl FnOnce() -> Self) -> Self {
        if !self.yes {
            return self;
        }
        let right = right();
        Self { yes: right.yes, no: self.no || right.no, fails: self.fails || right.fails }
    }
}

/// Flags count as 0 and 1, and each text has a number of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Whole,
    Real,
    Flag,
    Text,
}

/// The values that a term may have. Where a term has `None` in its place, it may have any, or fail.
#[derive(Clone, Copy, Debug)]
struct Interval {
    low: f64,
    high: f64,
    kind: Kind,
    may_overflow: bool,
}

impl Interval {
    /// The least interval around `points`. Rounding never reorders results, so reals need no margin.
    fn around(points: &[f64], kind: Kind, may_overflow: bool) -> Option<Self> {
        let (mut low, mut high) = (f64::INFINITY, f64::NEG_INFINITY);
        for &point in points {
            (low, high) = point.is_finite().then(|| (low.min(point), high.max(point)))?;
        }
        let is_rounded = |end: f64| kind == Kind::Whole && end.abs() >= INEXACT;
        Some(Self {
            low: if is_rounded(low) { low.next_down() } else { low },
            high: if is_rounded(high) { high.next_up() } else { high },
            kind,
            may_overflow: may_overflow || is_rounded(low) || is_rounded(high),
        })
    }

    /// `texts` gives the texts their numbers.
    fn of(value: &Value, texts: &mut Vec<String>) -> Option<Self> {
        let (point, kind) = match value {
            Value::Integer(whole) => (*whole as f64, Kind::Whole),
            Value::Real(real) => (*real, Kind::Real),
            Value::Flag(flag) => (f64::from(*flag), Kind::Flag),
            Value::Text(text) => {
                let number = texts.iter().position(|known| known == text).unwrap_or(texts.len());
                texts.extend((number == texts.len()).then(|| text.clone()));
                (number as f64, Kind::Text)
            }
        };
        Self::around(&[point], kind, false)
    }

    fn is_number(self) -> bool {
        matches!(self.kind, Kind::Whole | Kind::Real)
    }

    fn is_point(self) -> bool {
        self.low == self.high
    }

    fn calculate(self, how: Arithmetic, other: Self) -> Option<Self> {
        if !self.is_number() || !other.is_number() {
            return None;
        }
        let kind = if self.kind == other.kind { self.kind } else { Kind::Real };
        let may_overflow = self.may_overflow || other.may_overflow;
        let around = |points: &[f64]| Self::around(points, kind, may_overflow);
        // These operations are monotonic in each operand, so their extremes lie at the operands' ends.
        let corners = |apply: fn(f64, f64) -> f64| {
            [(self.low, other.low), (self.low, other.high), (self.high, other.low), (self.high, other.high)]
                .map(|(left, right)| apply(left, right))
        };
        let are_points = self.is_point() && other.is_point();
        let are_modest = [self.low, self.high, other.low, other.high].iter().all(|end| end.abs() < INEXACT);
        match how {
            Arithmetic::Add => around(&[self.low + other.low, self.high + other.high]),
            Arithmetic::Subtract => around(&[self.low - other.high, self.high - other.low]),
            Arithmetic::Multiply => around(&corners(|left, right| left * right)),
            Arithmetic::Divide | Arithmetic::Remainder if may_overflow || (other.low..=other.high).contains(&0.0) => {
                None
            }
            Arithmetic::Divide if kind == Kind::Whole => around(&corners(|left, right| (left / right).trunc())),
            Arithmetic::Divide => around(&corners(|left, right| left / right)),
            Arithmetic::Remainder if are_points => around(&[self.low % other.low]),
            Arithmetic::Remainder => {
                let largest = other.high.max(-other.low);
                around(&[self.low.clamp(-largest, 0.0), self.high.clamp(0.0, largest)])
            }
            Arithmetic::Power if are_points => Self::around(&[self.low.powf(other.low)], Kind::Real, may_overflow),
            // `powf` is not correctly rounded, so a power between the ends may pass theirs in its last place.
            Arithmetic::Power if self.low > 0.0 => {
                let Self { low, high, .. } = Self::around(&corners(f64::powf), Kind::Real, may_overflow)?;
                Self::around(&[low.next_down(), high.next_up()], Kind::Real, may_overflow)
            }
            // The least of a whole and a real number may be of either kind. `evalexpr` clips huge reals to whole numbers.
            Arithmetic::Least if self.kind == other.kind && are_modest => around(&corners(f64::min)),
            Arithmetic::Greatest if self.kind == other.kind && are_modest => around(&corners(f64::max)),
            Arithmetic::Power | Arithmetic::Least | Arithmetic::Greatest => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    Least,
    Greatest,
}

#[derive(Debug)]
enum Term {
    Constant(Option<Interval>),
    Parameter { choice: usize, each: Vec<Option<Interval>>, open: Option<Interval> },
    Calculated(Arithmetic, Box<[Term; 2]>),
}

impl Term {
    fn interval(&self, made: &[Option<usize>]) -> Option<Interval> {
        match self {
            Self::Constant(interval) => *interval,
            Self::Parameter { choice, each, open } => made[*choice].map_or(*open, |value| each[value]),
            Self::Calculated(how, operands) => operands[0].interval(made)?.calculate(*how, operands[1].interval(made)?),
        }
    }
}

/// A constraint, in the few forms that all others reduce to.
#[derive(Debug)]
pub(super) struct Condition(Form);

#[derive(Debug)]
enum Form {
    Not(Box<Form>),
    And(Box<[Form; 2]>),
    Equal([Term; 2]),
    Less([Term; 2]),
    Flag(Term),
}

impl Form {
    fn not(self) -> Self {
        Self::Not(Box::new(self))
    }

    fn outcomes(&self, made: &[Option<usize>]) -> Option<Outcomes> {
        let of = |form: &Self| form.outcomes(made).unwrap_or(Outcomes::ANY);
        match self {
            Self::Not(inner) => Some(of(inner).negated()),
            Self::And(sides) => Some(of(&sides[0]).and(|| of(&sides[1]))),
            Self::Flag(term) => {
                let flag = term.interval(made).filter(|flag| flag.kind == Kind::Flag)?;
                Some(Outcomes { yes: flag.high > 0.0, no: flag.low == 0.0, fails: false })
            }
            Self::Equal([left, right]) | Self::Less([left, right]) => {
                let (left, right) = (left.interval(made)?, right.interval(made)?);
                let (are_numbers, fails) =
                    (left.is_number() && right.is_number(), left.may_overflow || right.may_overflow);
                if let Self::Less(_) = self {
                    return are_numbers.then_some(Outcomes {
                        yes: left.low < right.high,
                        no: left.high >= right.low,
                        fails,
                    });
                }
                let yes = left.low <= right.high && right.low <= left.high;
                let no = !(yes && left.is_point() && right.is_point());
                (are_numbers || left.kind == right.kind).then_some(Outcomes { yes, no, fails })
            }
        }
    }
}

/// Turns `evalexpr`'s tree into a condition.
struct Reader<'a> {
    choices: &'a [Choice],
    choice_named: &'a dyn Fn(&str) -> usize,
    texts: Vec<String>,
}

impl Reader<'_> {
    fn form(&mut self, node: &Node) -> Form {
        match (node.operator(), node.children()) {
            (Operator::RootNode, [inner]) => self.form(inner),
            (Operator::Not, [inner]) => self.form(inner).not(),
            (Operator::And, [a, b]) => Form::And(Box::new([self.form(a), self.form(b)])),
            (Operator::Or, [a, b]) => Form::And(Box::new([self.form(a).not(), self.form(b).not()])).not(),
            (Operator::Eq, [a, b]) => Form::Equal([self.term(a), self.term(b)]),
            (Operator::Neq, [a, b]) => Form::Equal([self.term(a), self.term(b)]).not(),
            (Operator::Lt, [a, b]) | (Operator::Gt, [b, a]) => Form::Less([self.term(a), self.term(b)]),
            (Operator::Geq, [a, b]) | (Operator::Leq, [b, a]) => Form::Less([self.term(a), self.term(b)]).not(),
            _ => Form::Flag(self.term(node)),
        }
    }

    fn constant(&mut self, value: impl Into<Value>) -> Term {
        Term::Constant(Interval::of(&value.into(), &mut self.texts))
    }

    fn parameter(&mut self, name: &str) -> Term {
        let choice = (self.choice_named)(name);
        let each: Vec<_> =
            self.choices[choice].values.iter().map(|value| Interval::of(value, &mut self.texts)).collect();
        let join = |all: Option<Interval>, next: Option<Interval>| {
            let (all, next) = all.zip(next).filter(|(all, next)| all.kind == next.kind)?;
            Interval::around(&[all.low, all.high, next.low, next.high], all.kind, false)
        };
        Term::Parameter { choice, open: each.iter().copied().reduce(join).flatten(), each }
    }

    fn term(&mut self, node: &Node) -> Term {
        let calculated = |how, left, right| Term::Calculated(how, Box::new([left, right]));
        let (how, operands) = match (node.operator(), node.children()) {
            (Operator::RootNode, [inner]) => return self.term(inner),
            (Operator::VariableIdentifierRead { identifier }, []) => return self.parameter(identifier),
            (Operator::Const { value: evalexpr::Value::Int(whole) }, []) => return self.constant(*whole),
            (Operator::Const { value: evalexpr::Value::Float(real) }, []) => return self.constant(*real),
            (Operator::Const { value: evalexpr::Value::Boolean(flag) }, []) => return self.constant(*flag),
            (Operator::Const { value: evalexpr::Value::String(text) }, []) => return self.constant(text.as_str()),
            (Operator::Neg, [inner]) => return calculated(Arithmetic::Subtract, self.constant(0), self.term(inner)),
            (Operator::Add, both @ [_, _]) => (Arithmetic::Add, both),
            (Operator::Sub, both @ [_, _]) => (Arithmetic::Subtract, both),
            (Operator::Mul, both @ [_, _]) => (Arithmetic::Multiply, both),
            (Operator::Div, both @ [_, _]) => (Arithmetic::Divide, both),
            (Operator::Mod, both @ [_, _]) => (Arithmetic::Remainder, both),
            (Operator::Exp, both @ [_, _]) => (Arithmetic::Power, both),
            (Operator::FunctionIdentifier { identifier }, [list]) if identifier == "min" => {
                (Arithmetic::Least, listed(list))
            }
            (Operator::FunctionIdentifier { identifier }, [list]) if identifier == "max" => {
                (Arithmetic::Greatest, listed(list))
            }
            _ => return Term::Constant(None),
        };
        let terms = operands.iter().map(|operand| self.term(operand));
        terms.reduce(|left, right| calculated(how, left, right)).unwrap_or(Term::Constant(None))
    }
}

/// The items between a function's brackets, if there are several.
fn listed(node: &Node) -> &[Node] {
    match (node.operator(), node.children()) {
        (Operator::RootNode, [inner]) => listed(inner),
        (Operator::Tuple, items) => items,
        _ => &[],
    }
}

impl Condition {
    /// `choice_named` gives the index in `choices` of each parameter that `tree` names.
    pub fn new(tree: &Node, choices: &[Choice], choice_named: &dyn Fn(&str) -> usize) -> Self {
        Self(Reader { choices, choice_named, texts: Vec::new() }.form(tree))
    }

    /// How it may turn out, whatever values the parameters get that have none in `made`.
    pub fn outcomes(&self, made: &[Option<usize>]) -> Outcomes {
        self.0.outcomes(made).unwrap_or(Outcomes::ANY)
    }
}
