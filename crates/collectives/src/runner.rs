//! Running a collective by a named method.

use std::hash::BuildHasher;

use bytemuck::{cast_slice, cast_slice_mut};
use khumbu_comm::{Comm, Error, Hybrid, Operator};
use rustc_hash::FxBuildHasher;

use crate::executor::Executor;
use crate::single_copy::SingleCopy;
use crate::window::Window;
use crate::{Algorithm, Collective, Element, Result, Shape, openmpi};

/// The bytes in a message of a pipeline.
pub(crate) const SEGMENT_BYTES: usize = 64 << 10;

/// The operator to pass to a collective that combines nothing.
#[derive(Clone, Copy, Debug)]
pub struct NoOperator;

impl<T> Operator<T> for NoOperator {
    fn apply(&self, _: T, _: T) -> T {
        panic!("this collective needs an operator")
    }

    fn commutes(&self) -> bool {
        true
    }
}

enum Method {
    /// The communicator's own call.
    Library,
    Window(Window),
    SingleCopy(SingleCopy),
    /// An algorithm, with the shape that its executor is loaded for.
    Plan(&'static Algorithm, Option<Shape>, Executor),
}

/// One collective by one method, on a communicator of its own. A method is one of:
///
/// - an [`Algorithm`]'s name;
/// - `library`: the communicator's own call;
/// - `shared`: through shared memory, if all ranks are on one node;
/// - `single-copy`: by reading the other ranks' buffers, if Linux allows that; not for reductions;
/// - `openmpi-…`: one of Open MPI's algorithms, if `OMPI_MCA_coll_tuned_use_dynamic_rules` was 1 at its start.
///
/// A call allocates nothing if it has the same lengths and root as the last.
pub struct Runner {
    method: Method,
    comm: Comm,
    collective: Collective,
    name: String,
    per_node: Option<usize>,
    /// How many calls of a plan there have been.
    calls: u64,
}

fn per_node(comm: &Comm) -> Result<(Option<usize>, bool)> {
    let hybrid = Hybrid::new(comm)?;
    Ok((hybrid.ranks_per_node().ok().filter(|_| hybrid.nodes().is_sorted()), hybrid.node_count() == 1))
}

impl Runner {
    /// Collective: every method that applies on `comm`, `library` first.
    pub fn all(comm: &Comm, collective: Collective) -> Result<Vec<Self>> {
        let names = ["library", "shared", "single-copy"]
            .into_iter()
            .chain(Algorithm::of(collective).map(Algorithm::name))
            .map(String::from);
        let nodes = per_node(comm)?;
        let applicable = |name: String| Self::with_nodes(comm, collective, &name, nodes).map(Result::ok).transpose();
        names.chain(openmpi::methods(comm, collective)?).filter_map(applicable).collect()
    }

    /// Collective: the method of this name.
    ///
    /// # Errors
    /// If there is none, or it does not apply to these ranks.
    pub fn new(comm: &Comm, collective: Collective, method: &str) -> Result<Self> {
        Self::with_nodes(comm, collective, method, per_node(comm)?)?.map_err(Error::Usage)
    }

    fn with_nodes(
        comm: &Comm,
        collective: Collective,
        name: &str,
        (per_node, one_node): (Option<usize>, bool),
    ) -> Result<Result<Self, String>> {
        let mut own = comm.duplicate()?;
        let method = match name {
            "library" => Ok(Method::Library),
            "shared" | "single-copy" if !one_node => Err(format!("{name} needs all ranks on one node")),
            "single-copy" if !SingleCopy::applies(collective) => Err(format!("{name} is not for {collective}")),
            "single-copy" => SingleCopy::new(&own)?
                .map(Method::SingleCopy)
                .ok_or_else(|| format!("{name} needs room in /dev/shm, and leave to call process_vm_readv")),
            "shared" => Window::new(&own)?.map(Method::Window).ok_or_else(|| "shared needs room in /dev/shm".into()),
            _ if name.starts_with("openmpi-") => {
                let forced = openmpi::forcing(comm, collective, name)?.map(|forced| own = forced);
                forced.map(|()| Method::Library).ok_or_else(|| format!("{name} needs Open MPI with OMPI_MCA_coll_tuned_use_dynamic_rules=1, no rules file, and ranks that suit it"))
            }
            _ => Algorithm::named(collective, name).and_then(|algorithm| {
                algorithm.plan(&Shape { per_node, ..Shape::new(comm.size(), 0) }, 0)?;
                Ok(Method::Plan(algorithm, None, Executor::default()))
            }),
        };
        Ok(method.map(|method| Self { method, comm: own, collective, name: name.into(), per_node, calls: 0 }))
    }

    /// The method's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it may be given an operator that does not commute.
    #[inline]
    pub fn keeps_order(&self) -> bool {
        !matches!(self.method, Method::Plan(algorithm, ..) if !algorithm.keeps_order())
    }

    /// Whether it runs a plan, and so can become [`Persistent`].
    pub fn is_plan(&self) -> bool {
        matches!(self.method, Method::Plan(..))
    }

    /// Checks a call, loads its plan if it has one, and returns the elements in a block.
    #[inline]
    fn prepare<T: Element>(&mut self, lengths: [usize; 2], operator: &impl Operator<T>, root: usize) -> Result<usize> {
        let (ranks, rank) = (self.comm.size(), self.comm.rank());
        let count = self.collective.count(ranks, lengths);
        if root >= ranks || lengths != self.collective.lengths(ranks, count, rank == root) {
            return Err(Error::Usage(format!(
                "an input and an output of {lengths:?} elements and root {root} do not fit {} on {ranks} ranks",
                self.collective
            )));
        }
        if let Method::Plan(algorithm, loaded, executor) = &mut self.method {
            if !algorithm.keeps_order() && !operator.commutes() {
                return Err(Error::Usage(format!("{} needs an operator that commutes", self.name)));
            }
            let shape = Shape {
                ranks,
                count,
                root,
                per_node: self.per_node,
                segment: SEGMENT_BYTES.div_ceil(size_of::<T>().max(1)),
            };
            if *loaded != Some(shape) {
                *loaded = None;
                executor.load(algorithm.plan(&shape, rank).map_err(Error::Usage)?, lengths)?;
                *loaded = Some(shape);
            }
            executor.rewind();
            // A rank with nothing to move skips a call, so the label holds the call's number too.
            self.calls += 1;
            self.comm.label_messages(
                FxBuildHasher.hash_one((self.calls, count, size_of::<T>(), self.collective.root_if_any(root))) | 1,
            );
        }
        Ok(count)
    }

    /// Collective: runs it. [`Collective::lengths`] gives the buffers' lengths. Collectives that
    /// have no operator or no root take [`NoOperator`] and 0.
    ///
    /// # Errors
    /// If the lengths do not fit, or the operator does not commute and the method needs one that does.
    /// If ranks give different lengths or roots, those that would get a wrong result fail. The exception
    /// is MPI's own collectives in a release build, unless `KHUMBU_CHECK_COLLECTIVES` is 1.
    #[inline]
    pub fn run<T: Element>(
        &mut self,
        input: &[T],
        output: &mut [T],
        operator: &(impl Operator<T> + Clone),
        root: usize,
    ) -> Result<()> {
        let count = self.prepare([input.len(), output.len()], operator, root)?;
        match (&mut self.method, self.collective) {
            (Method::Window(window), collective) => window.run(collective, count, input, output, operator, root),
            (Method::SingleCopy(method), collective) => {
                method.run(collective, cast_slice(input), cast_slice_mut(output), root)
            }
            (Method::Plan(_, _, executor), _) => {
                struct Rewind<'a>(&'a mut Executor);
                impl Drop for Rewind<'_> {
                    fn drop(&mut self) {
                        self.0.rewind();
                    }
                }
                // SAFETY: the lengths were just checked, and the rewind comes within the borrows, on a panic too.
                unsafe { Rewind(executor).0.advance(&self.comm, input.as_ptr(), output.as_mut_ptr(), operator, true) }
                    .map(drop)
            }
            // Elements have no padding. As bytes, they are spared the check that other structs need.
            (Method::Library, Collective::Allgather) => {
                self.comm.allgather_into::<u8>(cast_slice(input), cast_slice_mut(output))
            }
            (Method::Library, Collective::Alltoall) => {
                self.comm.alltoall_into::<u8>(cast_slice(input), cast_slice_mut(output))
            }
            (Method::Library, Collective::Allreduce) => self.comm.allreduce_into(input, output, operator.clone()),
            (Method::Library, Collective::Bcast) => self.comm.broadcast::<u8>(cast_slice_mut(output), root),
            (Method::Library, Collective::Reduce) => self.comm.reduce_into(input, output, operator.clone(), root),
            (Method::Library, Collective::Barrier) => self.comm.barrier(),
        }
    }
}

/// A plan with buffers of its own, which runs without blocking: post, progress, and wait.
pub struct Persistent<T, O> {
    /// First, so that transfers end before the buffers are freed.
    runner: Runner,
    buffers: [Vec<T>; 2],
    operator: O,
    root: usize,
    in_flight: bool,
}

impl<T: Element, O: Operator<T>> Persistent<T, O> {
    /// Gives `runner` zeroed buffers for blocks of `count`.
    ///
    /// # Errors
    /// If it does not run a plan, or as [`Runner::run`].
    pub fn new(mut runner: Runner, count: usize, operator: O, root: usize) -> Result<Self> {
        if !runner.is_plan() {
            return Err(Error::Usage(format!("{} can only block", runner.name)));
        }
        let lengths = runner.collective.lengths(runner.comm.size(), count, runner.comm.rank() == root);
        runner.prepare(lengths, &operator, root)?;
        Ok(Self { runner, buffers: lengths.map(|length| vec![T::zeroed(); length]), operator, root, in_flight: false })
    }

    /// Collective: starts it, after `fill` has had the input and the output.
    ///
    /// # Errors
    /// If the last call has not been waited for.
    pub fn post(&mut self, fill: impl FnOnce(&mut [T], &mut [T])) -> Result<()> {
        if self.in_flight {
            return Err(Error::Usage("the collective was posted again before its wait".into()));
        }
        let [input, output] = &mut self.buffers;
        fill(input, output);
        self.runner.prepare([input.len(), output.len()], &self.operator, self.root)?;
        self.in_flight = true;
        self.progress().map(drop)
    }

    fn advance(&mut self, block: bool) -> Result<bool> {
        let (Method::Plan(_, _, executor), [input, output], true) =
            (&mut self.runner.method, &mut self.buffers, self.in_flight)
        else {
            return Ok(true);
        };
        // SAFETY: the buffers fit the plan, and are lent to nobody while it is in flight.
        unsafe { executor.advance(&self.runner.comm, input.as_ptr(), output.as_mut_ptr(), &self.operator, block) }
    }

    /// Moves it along as far as it can without waiting, and returns whether it is done.
    pub fn progress(&mut self) -> Result<bool> {
        self.advance(false)
    }

    /// Finishes it, and returns the output.
    pub fn wait(&mut self) -> Result<&[T]> {
        self.advance(true)?;
        self.in_flight = false;
        Ok(&self.buffers[1])
    }
}
