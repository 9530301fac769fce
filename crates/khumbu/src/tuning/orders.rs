//! Rank 0 decides, and broadcasts each order; all ranks obey it.

use khumbu_core::NamedSchedule;
use khumbu_runtime::{Coordinator, Error};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Load(NamedSchedule),
    /// Tests the loaded schedule. In a time loop that is a step which is not timed.
    Check,
    Time(usize),
    Profile,
    /// The loaded schedule has won.
    Done,
    /// The tuning failed; the flag says whether on bad input.
    Failed(bool, String),
}

pub(crate) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data")
}

impl Order {
    pub fn failed(error: &Error) -> Self {
        Self::Failed(matches!(error, Error::Input(_)), error.to_string())
    }

    pub fn runs_steps(&self) -> bool {
        matches!(self, Self::Check | Self::Time(_) | Self::Profile)
    }

    /// Collective: the order that rank 0 has. One that says that the tuning failed is the error.
    pub fn share(own: Option<&Self>, ranks: &(dyn Coordinator + 'static)) -> Result<Self, Error> {
        match serde_json::from_str(&ranks.share(&own.map(encode).unwrap_or_default(), 0)?) {
            Ok(Self::Failed(true, cause)) => Err(Error::Input(cause)),
            Ok(Self::Failed(false, cause)) => Err(Error::Failed(cause)),
            order => order.map_err(|cause| Error::Failed(format!("the ranks are out of step: {cause}"))),
        }
    }
}
