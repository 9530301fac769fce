//! Integer expressions that translated code evaluates when it queues a nest.

use std::collections::BTreeMap;
use std::fmt;

/// A constant, and a multiple of each of some terms, which are Fortran text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sum {
    constant: i64,
    terms: BTreeMap<String, i64>,
}

impl From<i64> for Sum {
    fn from(constant: i64) -> Self {
        Self { constant, terms: BTreeMap::new() }
    }
}

impl Sum {
    pub fn term(text: String) -> Self {
        Self { constant: 0, terms: [(text, 1)].into() }
    }

    pub fn constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn is_zero(&self) -> bool {
        self.constant() == Some(0)
    }

    /// Itself, and `factor` times `other`. It wraps as the compiled code would.
    fn add(&self, factor: i64, other: &Self) -> Self {
        let mut sum = Self {
            constant: self.constant.wrapping_add(factor.wrapping_mul(other.constant)),
            terms: self.terms.clone(),
        };
        for (term, multiple) in &other.terms {
            let own = sum.terms.entry(term.clone()).or_default();
            *own = own.wrapping_add(factor.wrapping_mul(*multiple));
        }
        sum.terms.retain(|_, multiple| *multiple != 0);
        sum
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.add(1, other)
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.add(-1, other)
    }

    pub fn times(&self, other: &Self) -> Self {
        match (self.constant(), other.constant()) {
            (Some(factor), _) => Self::default().add(factor, other),
            (_, Some(factor)) => Self::default().add(factor, self),
            _ => Self::term(format!("({self})*({other})")),
        }
    }

    /// Fortran's quotient. Compilers warn of one between constants, so that is worked out here.
    pub fn over(&self, divisor: i64) -> Self {
        let quotient = self.constant().and_then(|own| own.checked_div(divisor));
        quotient.map_or_else(|| Self::term(format!("(({self})/({divisor}_khumbu_k))")), Self::from)
    }

    /// The greater of two, or the lesser.
    pub fn extreme(&self, other: &Self, greater: bool) -> Self {
        match self.minus(other).constant() {
            Some(excess) => if (excess > 0) == greater { self } else { other }.clone(),
            None => Self::term(format!("khumbu_{}({self},{other})", if greater { "max" } else { "min" })),
        }
    }
}

/// Fortran of the kind `khumbu_k`, which has 64 bits.
impl fmt::Display for Sum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_khumbu_k", self.constant)?;
        self.terms.iter().try_for_each(|(term, &multiple)| match multiple {
            1 => write!(f, "+{term}"),
            -1 => write!(f, "-{term}"),
            _ => write!(f, "{multiple:+}_khumbu_k*{term}"),
        })
    }
}
