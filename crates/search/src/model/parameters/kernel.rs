//! How alike a kernel's times are expected to be under two sets of parameter values.
//!
//! Along one parameter, two values are further apart the more their logarithms differ, if they are
//! not equal, and if just one is a power of two. The correlation is e^−distance. The covariance of
//! two points has a part for each parameter alone, which carries a lesson to every configuration
//! with that value, and the product of all correlations, which stays near its trials.

use std::sync::Arc;

use khumbu_core::Value;
use nalgebra::{DMatrix, DVector};

/// The index of a value on each axis.
pub(in crate::model) type Point = Vec<usize>;

/// Typical weights of the three distances: across the whole range, between any two values, and for powers of two.
const DISTANCES: [f64; 3] = [2.0, 0.1, 0.1];
/// The deviation of the logarithms of those weights, and of the parts' variances. Parameters differ widely.
const DISTANCE_DEVIATION: f64 = 1.6;
const VARIANCE_DEVIATION: f64 = 1.0;
/// The deviation of the factor by which an earlier tuning's function holds, relative to what is expected.
const EARLIER_DEVIATION: f64 = 0.7;

/// The values of one parameter.
#[derive(Clone, Debug)]
pub(in crate::model) struct Axis {
    /// Each value's place from 0 to 1, on a logarithmic scale. Empty if the values have no order.
    pub places: Vec<f64>,
    is_round: Vec<bool>,
}

/// Whether a value is one that hardware favours: anything but a whole number that is no power of two.
fn is_round(value: &Value) -> bool {
    !matches!(*value, Value::Integer(whole) if whole > 0 && !whole.unsigned_abs().is_power_of_two())
}

impl Axis {
    pub fn unordered(count: usize) -> Self {
        Self { places: Vec::new(), is_round: vec![true; count] }
    }

    pub fn of(values: &[Value]) -> Self {
        let number = |value: &Value| match *value {
            Value::Integer(whole) => Some(whole as f64),
            Value::Real(real) => Some(real),
            _ => None,
        };
        let Some(numbers) = values.iter().map(number).collect::<Option<Vec<f64>>>() else {
            return Self::unordered(values.len());
        };
        let least = |numbers: &mut dyn Iterator<Item = f64>| numbers.fold(f64::INFINITY, f64::min);
        let lowest = least(&mut numbers.iter().copied());
        // Values that reach zero have no logarithm, so they are moved up until the lowest is as large as the first gap.
        let gap = least(&mut numbers.iter().map(|number| number - lowest).filter(|&gap| gap > 0.0));
        let start = if lowest > 0.0 { lowest } else { gap };
        let logs: Vec<f64> = numbers.iter().map(|number| ((number - lowest) / start).ln_1p()).collect();
        let range = logs.iter().copied().fold(0.0, f64::max);
        if !range.is_normal() {
            return Self::unordered(values.len());
        }
        Self { places: logs.iter().map(|log| log / range).collect(), is_round: values.iter().map(is_round).collect() }
    }

    /// The correlation of two values, given the weights of the three distances.
    fn correlation(&self, a: usize, b: usize, [reach, identity, roundness]: [f64; 3]) -> f64 {
        if a == b {
            return 1.0;
        }
        let apart = if self.places.is_empty() { 1.0 } else { (self.places[a] - self.places[b]).powi(2) };
        let unlike = if self.is_round[a] == self.is_round[b] { 0.0 } else { roundness };
        (-(reach * apart + identity + unlike)).exp()
    }
}

/// Some points, arranged so that each correlation along an axis is worked out once.
#[derive(Clone, Debug)]
pub(in crate::model) struct Points {
    /// For each axis: the values that occur, and each point's index among them.
    columns: Vec<(Vec<usize>, Vec<usize>)>,
    /// The function's prior mean at each point, which is zero without an earlier tuning.
    pub expected: DVector<f64>,
}

impl Points {
    pub fn new(axes: usize, points: &[Point], expected: DVector<f64>) -> Self {
        let column = |axis: usize| {
            let mut values: Vec<usize> = points.iter().map(|point| point[axis]).collect();
            values.sort_unstable();
            values.dedup();
            let indices = points.iter().map(|point| values.partition_point(|&value| value < point[axis])).collect();
            (values, indices)
        };
        Self { columns: (0..axes).map(column).collect(), expected }
    }

    pub fn len(&self) -> usize {
        self.expected.len()
    }
}

/// The unknown settings of a kernel, each in deviations of its prior. Each axis has the weights of its
/// three distances and the variance of its own part. One more block starts with the variance of the product.
#[derive(Clone, Debug)]
pub(in crate::model) struct Smoothness(pub Vec<[f64; 4]>);

impl Smoothness {
    pub fn typical(axes: usize) -> Self {
        Self(vec![[0.0; 4]; axes + 1])
    }
}

/// The prior covariance of one family's function.
#[derive(Clone, Debug)]
pub(in crate::model) struct Kernel {
    pub axes: Arc<[Axis]>,
    pub smoothness: Smoothness,
    /// The typical variance of the product, and of all the single parts together.
    pub variance: f64,
}

impl Kernel {
    /// The weights of an axis's distances, and the variance of its own part.
    fn weights(&self, axis: usize) -> ([f64; 3], f64) {
        let settings = self.smoothness.0[axis];
        let distances = [0, 1, 2].map(|kind| DISTANCES[kind] * (DISTANCE_DEVIATION * settings[kind]).exp());
        (distances, self.variance * (VARIANCE_DEVIATION * settings[3]).exp() / self.axes.len() as f64)
    }

    fn product_variance(&self) -> f64 {
        self.variance * (VARIANCE_DEVIATION * self.smoothness.0[self.axes.len()][0]).exp()
    }

    /// The covariance of each of `rows` with each of `columns`.
    pub fn between(&self, rows: &Points, columns: &Points) -> DMatrix<f64> {
        let mut sum = &rows.expected * (columns.expected.transpose() * EARLIER_DEVIATION.powi(2));
        let mut product = DMatrix::from_element(rows.len(), columns.len(), self.product_variance());
        if sum.is_empty() {
            return sum;
        }
        for (index, axis) in self.axes.iter().enumerate() {
            let (distances, variance) = self.weights(index);
            let ((row_values, row_indices), (values, indices)) = (&rows.columns[index], &columns.columns[index]);
            let with_each_row = |&value: &usize| -> Vec<f64> {
                let each: Vec<f64> =
                    row_values.iter().map(|&other| axis.correlation(value, other, distances)).collect();
                row_indices.iter().map(|&index| each[index]).collect()
            };
            let correlations: Vec<Vec<f64>> = values.iter().map(with_each_row).collect();
            let sums = sum.as_mut_slice().chunks_mut(rows.len());
            for ((sums, products), &index) in sums.zip(product.as_mut_slice().chunks_mut(rows.len())).zip(indices) {
                for ((sum, product), correlation) in sums.iter_mut().zip(products).zip(&correlations[index]) {
                    *sum += variance * correlation;
                    *product *= correlation;
                }
            }
        }
        sum + product
    }

    /// The covariance of two of `points`, as a function of their indices.
    pub fn among<'a>(&'a self, points: &'a Points) -> impl Fn(usize, usize) -> f64 + 'a {
        let weights: Vec<_> = (0..self.axes.len()).map(|axis| self.weights(axis)).collect();
        let product_variance = self.product_variance();
        move |a, b| {
            let mut sum = points.expected[a] * points.expected[b] * EARLIER_DEVIATION.powi(2);
            let mut product = product_variance;
            for ((axis, (values, indices)), &(distances, variance)) in
                self.axes.iter().zip(&points.columns).zip(&weights)
            {
                let correlation = axis.correlation(values[indices[a]], values[indices[b]], distances);
                sum += variance * correlation;
                product *= correlation;
            }
            sum + product
        }
    }
}
