//! Launches in which each work item gets a team.

use crate::deque::Work;
use crate::meeting::Meeting;
use crate::pool::Results;
use crate::{Divided, Error, Member, Pool, Reducer, Schedule, Scratch, Shared};

/// A team kernel that knows how much scratch it needs. See [`League::run`].
pub trait Kernel: Sync {
    /// The scratch for teams of this size.
    fn scratch(&self, team_size: usize) -> Scratch;

    /// One member's part of one work item.
    fn run(&self, member: &Member);
}

/// A launch of work items on teams, made by [`Pool::league`].
///
/// A pool of P threads forms ⌊P/T⌋ teams of T, spaced ⌊P/teams⌋ threads apart; the other threads
/// idle. Every member of a team runs each of the team's items.
///
/// Each launch fails, before anything runs, if the team size is 0 or more than the pool has, or if
/// the scratch cannot be allocated. A panic in a member releases its team and reaches the caller.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing runs until a loop is called"]
pub struct League<'a> {
    pool: &'a Pool,
    items: usize,
    team_size: usize,
    vector_length: usize,
    schedule: Schedule,
    scratch: Scratch,
}

impl Pool {
    /// A league of `items`, with the recommended team size, the static schedule and no scratch.
    #[inline]
    pub fn league(&self, items: usize) -> League<'_> {
        let team_size = self.recommended_team_size(items);
        League {
            pool: self,
            items,
            team_size,
            vector_length: 1,
            schedule: Schedule::Static,
            scratch: Scratch::default(),
        }
    }
}

impl League<'_> {
    /// Sets the threads in a team.
    #[inline]
    pub fn team_size(self, team_size: usize) -> Self {
        Self { team_size, ..self }
    }

    /// Sets the vector length. Members divide arrays and thread ranges at multiples of it.
    #[inline]
    pub fn vector_length(self, vector_length: usize) -> Self {
        Self { vector_length, ..self }
    }

    /// Sets the schedule.
    #[inline]
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Sets the scratch that each item may carve up.
    #[inline]
    pub fn scratch(self, scratch: Scratch) -> Self {
        Self { scratch, ..self }
    }

    /// Runs `body` on each member for each item.
    #[inline]
    pub fn for_each(self, body: impl Fn(&Member) + Sync) -> Result<(), Error> {
        self.launch(&|| (), &|(), member| body(member), &|_, ()| ())
    }

    /// Runs a kernel with the scratch that it asks for.
    pub fn run(self, kernel: &impl Kernel) -> Result<(), Error> {
        self.scratch(kernel.scratch(self.team_size)).for_each(|member| kernel.run(member))
    }

    /// As [`League::for_each`], and each item's team shares its own `chunk` elements of `output`.
    /// The last chunk may be shorter; there must be one for each item.
    pub fn for_each_chunk<T: Send + Sync>(
        self,
        output: &mut [T],
        chunk: usize,
        body: impl for<'m> Fn(&'m Member, Shared<'m, T>) + Sync,
    ) -> Result<(), Error> {
        if chunk == 0 || output.len().div_ceil(chunk) != self.items {
            return Err(Error::Chunks { length: output.len(), items: self.items, chunk });
        }
        let output = Divided::new(output);
        self.for_each(|member| {
            let start = member.league_rank() * chunk;
            // SAFETY: only this team gets the item, and each member gets this one handle to its chunk.
            body(member, unsafe { Shared::new(member, output.part(start..start.saturating_add(chunk))) });
        })
    }

    /// Combines what each member returns for each item: first over a thread's items, then over threads.
    #[inline]
    pub fn reduce<V: Send>(self, reducer: impl Reducer<V>, value: impl Fn(&Member) -> V + Sync) -> Result<V, Error> {
        let results = Results::new(self.pool.threads());
        self.launch(&|| reducer.init(), &|total, member| reducer.join(total, value(member)), &|thread, total| {
            results.put(thread, total)
        })?;
        Ok(results.join(&reducer))
    }

    fn launch<A>(
        &self,
        init: &(impl Fn() -> A + Sync),
        step: &(impl Fn(A, &Member) -> A + Sync),
        finish: &(impl Fn(usize, A) + Sync),
    ) -> Result<(), Error> {
        let Self { pool, items, team_size: size, vector_length, .. } = *self;
        if !(1..=pool.threads()).contains(&size) {
            return Err(Error::TeamSize { size, threads: pool.threads() });
        }
        if vector_length == 0 {
            return Err(Error::VectorLength);
        }
        let Some(mut turn) = pool.turn() else {
            return League { pool: &Pool::new(size)?, ..*self }.launch(init, step, finish);
        };
        let teams = pool.threads() / size;
        let (spacing, launch, crowded, seats) =
            (pool.threads() / teams, turn.next_launch(), pool.crowded(), &pool.seats[..]);
        let blocks = self.scratch.reserve(&mut turn.launcher.arenas, teams, size)?;
        let (blocks, work) = (blocks.as_ref(), Work::new(self.schedule, items, 1, &pool.deques[..teams]));
        turn.run(move |thread| {
            let (team, rank) = (thread / spacing, thread % spacing);
            if team >= teams || rank >= size {
                return;
            }
            // SAFETY: the launch is new, the turn is ours, and each thread has its own rank in one team.
            let meeting = unsafe { Meeting::join(&seats[team * spacing..][..size], rank, launch, crowded) };
            let (mut own, mut total) = (work.take(team), init());
            loop {
                let next = match work.schedule {
                    Schedule::Static => own.next(),
                    Schedule::Dynamic => {
                        let taken =
                            (rank == 0).then(|| own.next()).flatten().map(|range| Items(range.start, range.end));
                        meeting
                            .gather(taken, None, |first, _, taken| first.or(taken))
                            .map(|Items(start, end)| start..end)
                    }
                };
                let Some(range) = next else { return finish(thread, total) };
                for item in range {
                    let space = blocks.map(|blocks| blocks.of(team, rank)).unwrap_or_default();
                    total = step(total, &Member { meeting: &meeting, item, items, thread, vector_length, space });
                }
            }
        });
        Ok(())
    }
}

/// A type of its own, so that no kernel's operation can be taken for the hand-out of items.
#[derive(Clone, Copy)]
struct Items(usize, usize);
