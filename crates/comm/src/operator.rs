//! Ways to combine values.

/// A kind of number that MPI knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Primitive {
    /// A signed integer of this many bytes.
    Signed(u8),
    /// An unsigned integer of this many bytes.
    Unsigned(u8),
    /// A floating-point number of this many bytes.
    Float(u8),
}

impl Primitive {
    /// Its size in bytes.
    pub fn size(self) -> usize {
        let (Self::Signed(bytes) | Self::Unsigned(bytes) | Self::Float(bytes)) = self;
        bytes.into()
    }
}

#[derive(Clone, Copy, Debug, Hash)]
pub(crate) enum Operation {
    Sum,
    Product,
    Min,
    Max,
    BitAnd,
    BitOr,
    BitXor,
}

/// An operator that MPI has, on a type that it knows.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Builtin(pub(crate) Operation, pub(crate) Primitive);

/// An associative way to combine values: a built-in one, or any `Fn(T, T) -> T`.
/// It need not commute: values are combined in the order of their ranks.
pub trait Operator<T> {
    /// Combines the values of a lower and a higher rank.
    fn apply(&self, lower: T, higher: T) -> T;

    /// Whether the operands may be swapped. Built-in operators commute, and closures are taken not to.
    #[inline]
    fn commutes(&self) -> bool {
        false
    }

    #[doc(hidden)]
    #[inline]
    fn builtin(&self) -> Option<Builtin> {
        None
    }
}

impl<T, F: Fn(T, T) -> T> Operator<T> for F {
    #[inline]
    fn apply(&self, lower: T, higher: T) -> T {
        self(lower, higher)
    }
}

macro_rules! builtins {
    ($($name:ident, $doc:literal, $integer:path $(, $float:path)?;)*) => {$(
        #[doc = $doc]
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        builtins!(@ $name, Signed, $integer: i8, i16, i32, i64, isize);
        builtins!(@ $name, Unsigned, $integer: u8, u16, u32, u64, usize);
        $(builtins!(@ $name, Float, $float: f32, f64);)?
    )*};
    (@ $name:ident, $class:ident, $function:path: $($number:ty),*) => {$(
        impl Operator<$number> for $name {
            #[inline]
            fn apply(&self, lower: $number, higher: $number) -> $number {
                type Number = $number;
                ($function as fn(Number, Number) -> Number)(lower, higher)
            }

            #[inline]
            fn commutes(&self) -> bool {
                true
            }

            #[inline]
            fn builtin(&self) -> Option<Builtin> {
                // Open MPI's vectorised sums of short integers saturate, where these must wrap.
                let sound = size_of::<$number>() >= 4 || !matches!(Operation::$name, Operation::Sum);
                sound.then_some(Builtin(Operation::$name, Primitive::$class(size_of::<$number>() as u8)))
            }
        }
    )*};
}

builtins! {
    Sum, "Adds. Integers wrap.", Number::wrapping_add, std::ops::Add::add;
    Product, "Multiplies. Integers wrap.", Number::wrapping_mul, std::ops::Mul::mul;
    Min, "Takes the least.", Number::min, Number::min;
    Max, "Takes the greatest.", Number::max, Number::max;
    BitAnd, "Bitwise and.", std::ops::BitAnd::bitand;
    BitOr, "Bitwise or.", std::ops::BitOr::bitor;
    BitXor, "Bitwise exclusive or.", std::ops::BitXor::bitxor;
}
