//! When wrong results are the program's fault and not a schedule's, and what the user is then told.

use crate::verify::finding::Finding;

/// Orders of ops that are known to be right can be wrong only through a mistake in the declarations. A majority of
/// at least this many shows that it is no rare race.
const FEWEST_WRONG_ORDERS: usize = 3;
/// It is normal for some alternatives and values to be wrong. This many, and this share, is not.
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

pub(crate) const ONLY_EARLY_ENDS: &str = "every step that was timed ended early, so the gain says nothing of whole steps. \
                                          Tune from a state in which the step runs to its end";

pub(crate) fn wrongly_declared(mistake: &Finding) -> String {
    match mistake {
        Finding::UnlikeOriginal { difference, .. } => format!(
            "the declared ops do not do what the original step does: {difference}\n\
             If that buffer is only scratch, mark the step's real results as outputs."
        ),
        other => other.to_string(),
    }
}

pub(crate) fn unlike_original_later(difference: &str) -> String {
    format!(
        "the declared ops give the original step's result only while the data are at rest. With noise on them, {difference}. \
         If the program can never be in such a state, tune after some steps"
    )
}

pub(crate) fn changed_unseen(buffer: &str) -> String {
    format!(
        "some steps change buffer {buffer:?}, though the first does not, and no op declares that it writes there. Declare \
         that, or if the buffer is only scratch, mark the step's real results as outputs"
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
    latest_fault: String,
}

impl Tally {
    pub fn add_right(&mut self, is_only_an_order: bool) {
        self.all.right += 1;
        self.orders.right += usize::from(is_only_an_order);
    }

    /// Returns why the tuning should stop, if most orders are now wrong.
    pub fn add_wrong(&mut self, is_only_an_order: bool, fault: &str) -> Option<String> {
        self.all.wrong += 1;
        self.orders.wrong += usize::from(is_only_an_order);
        self.latest_fault = fault.into();
        let advice = "An op reaches something that it does not declare, or the ops differ from the original step: \
                      `check` names them. If only scratch differs, mark the results with `output`";
        let are_orders_wrong = self.orders.wrong >= FEWEST_WRONG_ORDERS && self.orders.wrong > self.orders.right;
        are_orders_wrong.then(|| self.complaint(advice))
    }

    /// What to say if most trials have been wrong. That is no reason to stop early, as the next value may be right.
    pub fn mostly_wrong(&self) -> Option<String> {
        let Count { right, wrong } = self.all;
        let advice =
            "Leave out the alternatives and values that are wrong, or if only rounding differs, widen `tolerance`";
        let is_most = wrong as f64 >= SHARE_OF_WRONG_TRIALS * (right + wrong) as f64;
        (wrong >= FEWEST_WRONG_TRIALS && is_most).then(|| self.complaint(advice))
    }

    fn complaint(&self, advice: &str) -> String {
        let Count { right, wrong } = self.all;
        format!(
            "most trials give a wrong result ({wrong} of {}). {advice}. If the step is not repeatable, see `on_reset` \
             and `longest_batch`. In the latest, {}",
            right + wrong,
            self.latest_fault
        )
    }
}
