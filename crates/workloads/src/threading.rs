//! How kernels use a rank's cores, as parameters for the tuner.

use std::ops::Range;

use khumbu::comm::Min;
use khumbu::teams::{Member, Pool, Schedule};
use khumbu::{Context, DeviceOp, Error, LoopBuilder, OpBuilder, Parameter, Program};

/// The parameters `schedule` and `team_size`. A program has them if each rank has several cores.
#[derive(Clone, Copy)]
pub(crate) struct Threading(Option<(Parameter<&'static str>, Parameter<usize>)>);

impl Threading {
    /// Collective.
    pub fn declare(step: &mut Program) -> Result<Self, Error> {
        let cores = step.comm().allreduce(step.comm().cores(), Min)?;
        let team_sizes = (0..=cores.min(8).ilog2()).map(|bit| 1usize << bit);
        Ok(Self((cores > 1).then(|| {
            (step.parameter("schedule", ["static", "dynamic", "serial"]), step.parameter("team_size", team_sizes))
        })))
    }

    /// Begins a device op that reads them.
    pub fn device<'a>(self, step: &'a mut Program, name: &str) -> OpBuilder<'a, DeviceOp> {
        self.0.into_iter().fold(step.device(name), |op, (schedule, team_size)| op.uses(schedule).uses(team_size))
    }

    /// Lets a loop read them.
    pub fn used_by<const N: usize>(self, builder: LoopBuilder<'_, N>) -> LoopBuilder<'_, N> {
        match self.0 {
            Some((schedule, team_size)) => builder.uses(schedule).uses(team_size),
            None => builder,
        }
    }

    pub fn spread<'a>(self, op: &'a Context) -> Spread<'a> {
        let (schedule, team_size) =
            self.0.map_or(("serial", 1), |(schedule, size)| (*op.value(schedule), *op.value(size)));
        let schedule = match schedule {
            "static" => Some(Schedule::Static),
            "dynamic" => Some(Schedule::Dynamic),
            _ => None,
        };
        Spread { pool: op.pool(), schedule, team_size }
    }
}

/// How a kernel spreads over threads.
#[derive(Clone, Copy)]
pub(crate) struct Spread<'a> {
    pub pool: &'a Pool,
    /// `None` keeps to the calling thread.
    pub schedule: Option<Schedule>,
    pub team_size: usize,
}

impl Spread<'_> {
    /// Calls `work` with blocks of `0..count`. A team shares `item` of them at a time.
    #[inline]
    pub fn blocks(self, count: usize, item: usize, work: impl Fn(Range<usize>) + Sync) {
        let Some(schedule) = self.schedule.filter(|_| self.pool.threads() > 1 && count > 0) else {
            return work(0..count);
        };
        let league = self
            .pool
            .league(count.div_ceil(item))
            .team_size(self.team_size.min(self.pool.threads()))
            .schedule(schedule);
        let share = |member: &Member| {
            member.thread_range(member.league_rank() * item..count.min((member.league_rank() + 1) * item))
        };
        league.for_each(|member| work(share(member))).expect("the team fits the pool");
    }
}
