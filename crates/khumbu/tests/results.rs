//! A wrong kernel never wins, and a right one is never turned away.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use khumbu::{Comm, Element, Number, Program, Tuner};
use khumbu_testkit::within;

type Kernel<T> = fn(&[T], &mut [T]);

/// A choice between two kernels that read `x` and write `y`, after `warm_up` steps on each of two ranks.
struct Pair<T> {
    x: Vec<T>,
    y: Vec<T>,
    kernels: [Kernel<T>; 2],
    warm_up: usize,
    fields: Vec<(&'static str, usize, Number)>,
}

impl<T: Element + PartialEq + Default> Pair<T> {
    fn new(x: Vec<T>, kernels: [Kernel<T>; 2]) -> Self {
        Self { y: vec![T::default(); x.len()], x, kernels, warm_up: 0, fields: Vec::new() }
    }

    fn warm(self) -> Self {
        Self { warm_up: 1, ..self }
    }

    /// Why the second kernel is turned away, if it is. The tuning must leave the buffers as they were.
    fn refusal(self) -> Option<String> {
        let tune = move |comm: Comm| {
            let mut program = Program::new("pair", &comm);
            let (x, y) = (program.buffer("x", self.x.clone()), program.buffer("y", self.y.clone()));
            for &(name, offset, number) in &self.fields {
                program.field(y, name, offset, number, 1);
            }
            program.choice("kernel", |program| {
                for (name, kernel) in ["first", "second"].into_iter().zip(self.kernels) {
                    program.device(name).reads(x).writes(y).run(move |op| kernel(op.read(x), op.write(y)));
                }
            });
            let mut step = program.build()?;
            (0..self.warm_up).try_for_each(|_| step.run())?;
            let before = step.buffers().to_vec(y)?;
            let run = Tuner::on(&mut step).streams(1).trials(2).race_rounds(0).tune()?;
            assert!(step.buffers().get(x) == self.x && step.buffers().get(y) == before);
            Ok(run.map(|run| run.failure(1).map(String::from)))
        };
        within(60, move || khumbu::launch(2, tune)).unwrap().swap_remove(0).unwrap()
    }

    fn assert_refused(self, cause: &str) {
        let refusal = self.refusal().expect("the wrong kernel passed");
        assert!(refusal.contains(cause), "{refusal}");
    }
}

fn each<T: Copy>(x: &[T], y: &mut [T], map: impl Fn(T) -> T) {
    y.iter_mut().zip(x).for_each(|(y, &x)| *y = map(x));
}

fn ramp() -> Vec<f64> {
    (0..1000).map(|index| 280.0 + f64::from(index) / 50.0).collect()
}

#[test]
fn huge_values_hide_no_error() {
    let with = |mut x: Vec<f64>, every: usize, huge: fn(usize) -> f64| {
        (0..x.len()).step_by(every).for_each(|index| x[index] = huge(index));
        x
    };
    let mostly_missing = ramp().into_iter().map(|x| if x < 297.0 { 1e20 } else { x }).collect();
    for x in [
        with(ramp(), 100, |_| 1e20),
        with(ramp(), 100, |_| f64::MAX),
        with(vec![1.0; 1000], 50, |index| 1e15 * (1 + index) as f64),
        mostly_missing,
    ] {
        let zeroes: Kernel<f64> = |x, y| each(x, y, |x| if x < 1e6 { 0.0 } else { x });
        Pair::new(x, [|x, y| each(x, y, |x| x + 1.0), zeroes]).assert_refused("the result is wrong: element");
    }
}

#[test]
fn what_rounding_leaves_of_a_sum_that_cancels_is_no_error() {
    let x = (0..1000).map(|index| if index < 100 { 2.0 + f64::from(index) } else { 0.3 }).collect();
    let kernels: [Kernel<f64>; 2] = [|x, y| each(x, y, |x| x - 0.1 - 0.2), |x, y| each(x, y, |x| x - (0.1 + 0.2))];
    assert_eq!(Pair::new(x, kernels).refusal(), None);
}

#[test]
fn a_kernel_cannot_pass_on_what_an_earlier_step_left() {
    let kernels: [Kernel<f64>; 2] = [|x, y| each(x, y, |x| 2.0 * x), |x, y| each(&x[..500], y, |x| 2.0 * x)];
    Pair::new(ramp(), kernels).warm().assert_refused("with other values left in its outputs: on rank 0, element 500");
    let kernels: [Kernel<i32>; 2] = [|x, y| each(x, y, |x| 2 * x), |x, y| each(&x[..50], y, |x| 2 * x)];
    Pair::new((0..100).collect(), kernels).warm().assert_refused("element 50 of buffer \"y\" is 102");
    let kernels: [Kernel<i32>; 2] = [|x, y| each(x, y, |x| x / 50), |x, y| each(&x[10..], &mut y[10..], |x| x / 50)];
    Pair::new((0..100).collect(), kernels).warm().assert_refused("element 0 of buffer \"y\" is 1");
}

#[test]
fn a_kernel_cannot_pass_on_plain_inputs() {
    for x in [0.0, 1.0] {
        let kernels: [Kernel<f32>; 2] = [|x, y| each(x, y, |x| x * x), |x, y| each(x, y, |x| x)];
        Pair::new(vec![x; 64], kernels).assert_refused("replaced by varied data");
    }
    let point_source = (0..64).map(|index| f64::from(u8::from(index == 0))).collect();
    let add: [Kernel<f64>; 2] = [
        |x, y| y.iter_mut().zip(x).for_each(|(y, x)| *y += x),
        |x, y| y.iter_mut().zip(&x[..32]).for_each(|(y, x)| *y += x),
    ];
    Pair::new(point_source, add).assert_refused("replaced by varied data");
}

#[test]
fn a_kernel_cannot_pass_by_being_right_only_the_first_time() {
    let kernels: [Kernel<i64>; 2] = [|x, y| y.iter_mut().zip(x).for_each(|(y, x)| *y += x), |x, y| each(x, y, |x| x)];
    Pair::new((1..9).collect(), kernels).assert_refused("in a second step");
}

#[test]
fn a_right_kernel_may_rely_on_what_its_inputs_are_like() {
    let largest: Kernel<f64> = |x, y| y.fill(x.iter().copied().fold(0.0, f64::max));
    assert_eq!(Pair::new(ramp(), [largest, |x, y| y.fill(x[x.len() - 1])]).warm().refusal(), None);
    assert_eq!(Pair::new(ramp(), [|x, y| y.copy_from_slice(x), |_, y| y.copy_from_slice(&ramp())]).refusal(), None);

    let mask = (0..64).map(|index| f64::from(u8::from(index % 16 == 0))).collect();
    let kernels: [Kernel<f64>; 2] =
        [|x, y| each(x, y, |x| 5.0 * x), |x, y| each(x, y, |x| if x == 1.0 { 5.0 } else { 0.0 })];
    assert_eq!(Pair::new(mask, kernels).refusal(), None);

    let interior: Kernel<f64> = |x, y| each(&x[1..], &mut y[1..], |x| 2.0 * x);
    let with_boundary: Kernel<f64> = |x, y| {
        y[0] = 0.0;
        each(&x[1..], &mut y[1..], |x| 2.0 * x);
    };
    assert_eq!(Pair::new(vec![1.0; 64], [interior, with_boundary]).warm().refusal(), None);
}

#[test]
fn a_baseline_that_refuses_changed_data_still_tunes() {
    let checked: Kernel<f64> = |x, y| {
        assert!(x.iter().all(|&x| x == 1.0), "the weights must be 1");
        y.fill(3.0);
    };
    assert_eq!(Pair::new(vec![1.0; 8], [checked, checked]).refusal(), None);
}

#[test]
fn floats_of_every_width_are_compared_as_numbers_and_padding_is_not_compared() {
    const ONES: [(Number, u128); 6] = [
        (Number::F16, 0x3c00),
        (Number::BF16, 0x3f80),
        (Number::F32, 0x3f80_0000),
        (Number::F64, 0x3ff << 52),
        (Number::F80, 0x3fff_8000 << 48),
        (Number::F128, 0x3fff << 112),
    ];
    for (number, one) in ONES {
        let pair = |x: u128, second: Kernel<u128>| Pair {
            fields: vec![("value", 0, number)],
            ..Pair::new(vec![x; 4], [|x, y| each(x, y, |x| x), second])
        };
        assert_eq!(pair(one, |x, y| each(x, y, |x| x + 1)).refusal(), None, "{number}");
        let off_by_an_eighth_or_in_the_20th_digit: Kernel<u128> =
            |x, y| each(x, y, |x| x + (1 << x.trailing_zeros().saturating_sub(3).min(60)));
        pair(one, off_by_an_eighth_or_in_the_20th_digit).assert_refused("value of element 0 of buffer \"y\"");
        if number != Number::F128 {
            assert_eq!(pair(one, |x, y| each(x, y, |x| x | 1 << 127)).refusal(), None, "{number}");
        }
    }
    let vectors: [Kernel<[f64; 3]>; 2] = [|x, y| each(x, y, |x| x), |x, y| each(x, y, |x| x.map(f64::next_up))];
    assert_eq!(Pair::new(vec![[1.0, 2.0, 3.0]; 4], vectors).refusal(), None);
}

/// A program whose one result is `result` of how many steps it has ever taken.
fn counting(result: fn(usize) -> Result<f64, &'static str>) -> Program {
    let (mut program, steps) = (Program::new("counting", &Comm::alone()), Arc::new(AtomicUsize::new(0)));
    let [a, b] = ["a", "b"].map(|name| program.buffer(name, vec![0.0]));
    program.host("count").writes(a).run(move |op| result(steps.fetch_add(1, SeqCst)).map(|now| op.write(a)[0] = now));
    program.device("other").writes(b).run(move |op| op.write(b)[0] = 1.0);
    program
}

fn error_of(program: fn() -> Program) -> String {
    within(60, move || Tuner::new(program()).trials(30).race_rounds(0).tune().err().expect("it was tuned").to_string())
}

#[test]
fn a_step_that_is_not_repeatable_stops_the_tuning() {
    let first_differs = error_of(|| counting(|steps| Ok(steps.min(1) as f64)));
    let later_differs = error_of(|| counting(|steps| Ok(if steps < 5 { 0.0 } else { 1.0 })));
    let second_fails = error_of(|| counting(|steps| if steps == 0 { Ok(1.0) } else { Err("it has run") }));
    let fails_in_a_row = error_of(|| {
        let mut program = Program::new("growing", &Comm::alone());
        let x = program.buffer("x", vec![1.0]);
        program.host("grow").writes(x).run(move |op| {
            let x = &mut op.write(x)[0];
            *x *= 2.0;
            if *x < 10.0 { Ok(()) } else { Err("the mesh is tangled") }
        });
        program
    });
    assert!(second_fails.contains("it has run") && fails_in_a_row.contains("the mesh is tangled"));
    for error in [first_differs, later_differs, second_fails, fails_in_a_row] {
        assert!(["not repeatable", "on_reset", "longest_batch"].iter().all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn a_tuning_stops_once_most_orders_are_wrong() {
    let error = error_of(|| {
        let (mut program, latest) = (Program::new("chain", &Comm::alone()), Arc::new(AtomicUsize::new(0)));
        for link in 1..=5 {
            let (seen, latest) = (program.buffer(&format!("seen {link}"), vec![0u64]), Arc::clone(&latest));
            let op = program.host(&format!("link {link}")).writes(seen);
            op.run(move |op| op.write(seen)[0] = latest.swap(link, SeqCst) as u64);
        }
        program.on_reset(move |_| latest.store(0, SeqCst));
        program
    });
    assert!(error.contains("most trials give a wrong result") && error.contains("`check`"), "{error}");
}
