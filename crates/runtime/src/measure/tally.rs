//! When wrong results are the program's fault and not a schedule's, and what the user is then told.

/// Orders of ops that are known to be right can be wrong only through a mistake in the declarations. A majority of
/// at least this many shows that it is no rare race.
const FEWEST_WRONG_ORDERS: usize = 3;
/// It is normal for some alternatives and values to be wrong. With this many, and this share, tuning is pointless.
const FEWEST_WRONG_TRIALS: usize = 8;
const SHARE_OF_WRONG_TRIALS: f64 = 0.8;

const ADVICE: &str = "Declare all of its state as buffers, or reset the rest in `on_reset`. If it can take only so many \
                      steps in a row, say so with `longest_batch`";
const DAMAGE: &str = "State that is not reset has been changed by the steps that were tried";

pub(crate) fn not_repeatable(difference: &str) -> String {
    format!(
        "the step is not repeatable: run again from the same buffers, it gives another result. {ADVICE}. If only \
         rounding differs, widen `tolerance`. {DAMAGE}. In the later run, {difference}"
    )
}

pub(crate) fn fails_on_repetition(steps: usize, failure: &str) -> String {
    format!(
        "the step is not repeatable: it works once, but fails within {steps} steps in a row. {ADVICE}. {DAMAGE}. \
         The failure was {failure}"
    )
}

#[derive(Default)]
struct Count {
    right: usize,
    wrong: usize,
}

/// The results of the schedules that have been checked, apart from the baseline.
#[derive(Default)]
pub(crate) struct Tally {
    all: Count,
    /// Those whose choices and values are known to be right, so that only their order is new.
    orders: Count,
}

impl Tally {
    pub fn add_right(&mut self, is_only_an_order: bool) {
        self.all.right += 1;
        self.orders.right += usize::from(is_only_an_order);
    }

    /// Returns why the tuning should stop, if most results are now wrong.
    pub fn add_wrong(&mut self, is_only_an_order: bool, fault: &str) -> Option<String> {
        self.all.wrong += 1;
        self.orders.wrong += usize::from(is_only_an_order);
        let (wrong, trials) = (self.all.wrong, self.all.wrong + self.all.right);
        let advice = if self.orders.wrong >= FEWEST_WRONG_ORDERS && self.orders.wrong > self.orders.right {
            "An op reaches something that it does not declare, or the ops differ from the original step: `check` names \
             them. If only scratch differs, mark the results with `output`"
        } else if wrong >= FEWEST_WRONG_TRIALS && wrong as f64 >= SHARE_OF_WRONG_TRIALS * trials as f64 {
            "Leave out the alternatives and values that are wrong, or if only rounding differs, widen `tolerance`"
        } else {
            return None;
        };
        Some(format!(
            "most trials give a wrong result ({wrong} of {trials}), so the tuning has stopped. {advice}. If the step is \
             not repeatable, see `on_reset` and `longest_batch`. In the latest, {fault}"
        ))
    }
}
