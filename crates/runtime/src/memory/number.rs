//! The kinds of number that buffers hold, and reading and writing the floating ones.

use std::fmt;

/// How a value in a buffer is stored. Floats are compared within a tolerance, and the rest exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Number {
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`, known as bfloat16.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// The 80-bit extended precision of x86, which is followed by 6 bytes of padding.
    F80,
    /// IEEE quadruple precision.
    F128,
    /// A signed integer of this many bytes.
    Signed(usize),
    /// An unsigned integer of this many bytes.
    Unsigned(usize),
    /// This many bytes, of which nothing more is known.
    Bytes(usize),
}

/// The widths of a float's parts, in bits. From the lowest bit up, it has a fraction, an exponent and a sign.
#[derive(Clone, Copy)]
struct Format {
    fraction: u32,
    exponent: u32,
    /// Whether the 1 that leads a normal number is stored, between the fraction and the exponent.
    stores_one: bool,
}

impl Format {
    fn bias(self) -> i32 {
        (1 << (self.exponent - 1)) - 1
    }

    /// Where the exponent begins.
    fn exponent_shift(self) -> u32 {
        self.fraction + u32::from(self.stores_one)
    }
}

/// A float as `(high + low) × 2^exponent`, which holds every format without rounding or overflow.
#[derive(Clone, Copy)]
pub(crate) struct Wide {
    /// The leading 53 bits, with a magnitude below 2; or an infinity, or NaN.
    pub high: f64,
    pub low: f64,
    pub exponent: i32,
}

impl Number {
    /// C's `long double` on this processor.
    pub const LONG_DOUBLE: Self = if cfg!(target_arch = "x86_64") {
        Self::F80
    } else if cfg!(target_vendor = "apple") {
        Self::F64
    } else {
        Self::F128
    };

    /// How many bytes it takes in an array.
    pub fn size(self) -> usize {
        match self {
            Self::F16 | Self::BF16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
            Self::F80 | Self::F128 => 16,
            Self::Signed(bytes) | Self::Unsigned(bytes) | Self::Bytes(bytes) => bytes,
        }
    }

    /// How many of those, from the first, hold its value.
    pub(crate) fn significant_bytes(self) -> usize {
        if self == Self::F80 { 10 } else { self.size() }
    }

    #[inline(always)]
    fn format(self) -> Option<Format> {
        let (fraction, exponent) = match self {
            Self::F16 => (10, 5),
            Self::BF16 => (7, 8),
            Self::F32 => (23, 8),
            Self::F64 => (52, 11),
            Self::F80 => (63, 15),
            Self::F128 => (112, 15),
            Self::Signed(_) | Self::Unsigned(_) | Self::Bytes(_) => return None,
        };
        Some(Format { fraction, exponent, stores_one: self == Self::F80 })
    }

    pub(crate) fn is_float(self) -> bool {
        self.format().is_some()
    }

    /// The gap between 1 and the next float. It is 0 for a number that is no float.
    pub(crate) fn epsilon(self) -> f64 {
        self.format().map_or(0.0, |format| 0.5f64.powi(format.fraction as i32))
    }

    /// Each leaves room for sums in another order, and still asks for a third or more of the digits.
    pub(crate) fn default_tolerance(self) -> f64 {
        match self {
            Self::F16 => 1e-2,
            Self::BF16 => 5e-2,
            Self::F32 => 1e-4,
            Self::F64 => 1e-9,
            Self::F80 => 1e-12,
            Self::F128 => 1e-20,
            Self::Signed(_) | Self::Unsigned(_) | Self::Bytes(_) => 0.0,
        }
    }

    /// Changes the number in `bytes` mildly, by an amount that `salt` picks. The same call again undoes that exactly.
    ///
    /// A float keeps its sign and its exponent, but 0 becomes about 0.15. Infinities and NaNs mark something, and stay.
    /// Anything else changes in its lowest bit.
    #[inline(always)]
    pub(crate) fn flip(self, bytes: &mut [u8], salt: u32) {
        /// So many leading bits of a fraction may change: by 1% to 50% of the value, which is beyond a tolerance.
        const BITS: u32 = 6;
        let Some(format) = self.format() else { return bytes[0] ^= 1 };
        // Only the leading word of a float matters. But it is read and written with the word below, as vectors need.
        let skipped = self.significant_bytes().saturating_sub(size_of::<u32>());
        let (bytes, mut pair) =
            (&mut bytes[skipped.saturating_sub(size_of::<u32>())..self.significant_bytes()], [0; size_of::<u64>()]);
        pair[..bytes.len()].copy_from_slice(bytes);
        let (pair, below) = (u64::from_le_bytes(pair), if skipped > 0 { u32::BITS } else { 0 });
        let (fraction, shift) = (format.fraction - 8 * skipped as u32, format.exponent_shift() - 8 * skipped as u32);
        let (bits, exponent) = ((pair >> below) as u32, (low_bits(format.exponent) as u32) << shift);

        let lowest = fraction - BITS - 1;
        let change = (salt >> (u32::BITS - BITS) | 1) << lowest;
        let eighth = ((format.bias() - 3) as u32) << shift | u32::from(format.stores_one) << fraction;
        let rest = bits & (exponent | low_bits(shift) as u32) & !((low_bits(BITS) as u32) << lowest);
        let change = if rest == 0 || rest == eighth { change ^ eighth } else { change };
        let change = if bits & exponent == exponent { 0 } else { change };
        bytes.copy_from_slice(&(pair ^ u64::from(change) << below).to_le_bytes()[..bytes.len()]);
    }

    /// The float at the start of `bytes`, rounded to an `f64`.
    #[inline]
    pub(crate) fn read(self, bytes: &[u8]) -> f64 {
        match self {
            Self::F64 => bytemuck::pod_read_unaligned(&bytes[..8]),
            Self::F32 => bytemuck::pod_read_unaligned::<f32>(&bytes[..4]).into(),
            _ => {
                let wide = self.read_wide(bytes);
                if wide.high == 0.0 { wide.high } else { wide.high * 2f64.powi(wide.exponent) }
            }
        }
    }

    /// The float at the start of `bytes`, in full.
    pub(crate) fn read_wide(self, bytes: &[u8]) -> Wide {
        let format = self.format().expect("only floats are read");
        let mut padded = [0; 16];
        padded[..self.significant_bytes()].copy_from_slice(&bytes[..self.significant_bytes()]);
        let bits = u128::from_le_bytes(padded);
        let fraction = bits & low_bits(format.fraction);
        let biased = (bits >> format.exponent_shift()) & low_bits(format.exponent);
        let sign = if (bits >> (format.exponent_shift() + format.exponent)) & 1 == 1 { -1.0 } else { 1.0 };
        if biased == low_bits(format.exponent) {
            let high = if fraction == 0 { sign * f64::INFINITY } else { f64::NAN };
            return Wide { high, low: 0.0, exponent: 0 };
        }
        if biased == 0 && fraction == 0 {
            return Wide { high: sign * 0.0, low: 0.0, exponent: 0 };
        }
        // A biased exponent of 0 marks a subnormal number, which has no leading 1.
        let significand = if biased == 0 { fraction } else { fraction | 1 << format.fraction };
        let beyond_f64 = low_bits((format.fraction + 1).saturating_sub(f64::MANTISSA_DIGITS));
        let unit = sign * self.epsilon();
        Wide {
            high: (significand & !beyond_f64) as f64 * unit,
            low: (significand & beyond_f64) as f64 * unit,
            exponent: biased.max(1) as i32 - format.bias(),
        }
    }

    /// Stores a finite value at the start of `bytes`. One that is too large for the format is not stored.
    #[inline]
    pub(crate) fn write(self, value: f64, bytes: &mut [u8]) {
        match self {
            Self::F64 => bytes[..8].copy_from_slice(&value.to_ne_bytes()),
            Self::F32 if (value as f32).is_finite() => bytes[..4].copy_from_slice(&(value as f32).to_ne_bytes()),
            _ => self.write_any(value, bytes),
        }
    }

    fn write_any(self, value: f64, bytes: &mut [u8]) {
        let format = self.format().expect("only floats are written");
        let source = Self::F64.read_wide(&value.to_ne_bytes());
        let biased = source.exponent + format.bias();
        if biased >= low_bits(format.exponent) as i32 {
            return;
        }
        let mut bits = u128::from(value.is_sign_negative()) << (format.exponent_shift() + format.exponent);
        // What is too small for a normal number becomes zero.
        if biased > 0 && value.is_normal() {
            let significand = (source.high.abs() / self.epsilon()) as u128;
            bits |= (biased as u128) << format.exponent_shift() | significand & low_bits(format.exponent_shift());
        }
        bytes[..self.significant_bytes()].copy_from_slice(&bits.to_le_bytes()[..self.significant_bytes()]);
    }
}

fn low_bits(count: u32) -> u128 {
    (1 << count) - 1
}

/// NumPy's names, where it has one.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BF16 => write!(f, "bfloat16"),
            Self::Signed(bytes) => write!(f, "int{}", 8 * bytes),
            Self::Unsigned(bytes) => write!(f, "uint{}", 8 * bytes),
            Self::Bytes(bytes) => write!(f, "{bytes} bytes"),
            float => write!(f, "float{}", 8 * float.significant_bytes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Number;

    #[test]
    fn each_format_has_its_standard_bits() {
        for (number, value, bits) in [
            (Number::F16, -2.5, 0xc100),
            (Number::F16, 65504.0, 0x7bff),
            (Number::BF16, 3.140625, 0x4049),
            (Number::F32, 0.15625, 0x3e20_0000),
            (Number::F80, -3.0, 0xc000_c000 << 48),
            (Number::F80, 0.0, 0),
            (Number::F128, 1.5, 0x3fff_8000_u128 << 96),
        ] {
            let mut written = [0; 16];
            number.write(value, &mut written);
            assert_eq!((written, number.read(&written)), (bits.to_le_bytes(), value), "{number}");
        }
        for number in [Number::F16, Number::BF16, Number::F32, Number::F64, Number::F80, Number::F128] {
            for (value, salt) in [0.0, -0.0, 0.125, 1.0, -300.0].into_iter().zip([0, u32::MAX, 7 << 27].repeat(2)) {
                let mut given = [0; 16];
                number.write(value, &mut given);
                let mut bytes = given;
                number.flip(&mut bytes, salt);
                let moved = (number.read(&bytes) - value).abs();
                assert!(moved > 0.005 * value.abs() && moved < 0.2 + 0.5 * value.abs(), "{number} {value}: {moved}");
                number.flip(&mut bytes, salt);
                assert_eq!(bytes, given);
            }
        }
        assert_eq!(Number::F16.read(&[1, 0]), 0.5f64.powi(24));
        assert_eq!(Number::F16.read(&[0, 0xfc]), f64::NEG_INFINITY);
        assert!(Number::F80.read(&[0xff; 16]).is_nan());
    }
}
