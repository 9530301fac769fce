//! What an op's body can reach: only what it declared.
//!
//! This is why safe code cannot race. The graph has an edge between any two ops whose declared
//! accesses conflict, in one step or in steps that overlap, and only legal schedules run. Within one op, the context refuses to lend
//! memory for writing that it has lent already.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use khumbu_teams::{Atomic, Pool, Scalar};

use crate::body::bindings::{Bindings, Frame, Setting};
use crate::body::grant::{Grant, GrantSet, Mode};
use crate::body::{addresses, stream};
use crate::memory::buffer::Area;
use crate::{Element, Region, View, ViewMut};

/// A handle to a list of values, of which a schedule picks one.
#[derive(Debug)]
pub struct Parameter<T> {
    pub(crate) program: u32,
    pub(crate) index: usize,
    pub(crate) value: PhantomData<fn() -> T>,
}

impl<T> Clone for Parameter<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Parameter<T> {}

/// What a body gets. Each method panics, and so fails the step, if the op did not declare the
/// access, or if it would alias a write. A region may be any part of a declared one.
///
/// Neither a context nor what it lends can outlive the body:
///
/// ```compile_fail,E0521
/// # let mut program = khumbu_runtime::Program::new("p", &khumbu_comm::Comm::alone());
/// let a = program.buffer("a", vec![0.0; 4]);
/// let mut kept: Option<&'static mut [f64]> = None;
/// program.device("keep").writes(a).run(move |op| drop(kept.replace(op.write(a))));
/// ```
///
/// ```compile_fail,E0521
/// # let mut program = khumbu_runtime::Program::new("p", &khumbu_comm::Comm::alone());
/// let mut kept: Option<&'static khumbu_runtime::HostContext> = None;
/// program.host("keep").run(move |op| drop(kept.replace(op)));
/// ```
///
/// Nor can they go to a thread that might:
///
/// ```compile_fail,E0521
/// # let mut program = khumbu_runtime::Program::new("p", &khumbu_comm::Comm::alone());
/// let a = program.buffer("a", vec![0.0; 4]);
/// program.device("leave").writes(a).run(move |op| {
///     let elements = op.write(a);
///     std::thread::spawn(move || elements.fill(1.0));
/// });
/// ```
///
/// A scoped thread may have the elements, but not the context, which keeps count of what it has lent:
///
/// ```
/// # let mut program = khumbu_runtime::Program::new("p", &khumbu_comm::Comm::alone());
/// let a = program.buffer("a", vec![0.0; 4]);
/// program.device("share").writes(a).run(move |op| {
///     let elements = op.write(a);
///     std::thread::scope(|scope| drop(scope.spawn(|| elements.fill(1.0))));
/// });
/// ```
///
/// ```compile_fail,E0277
/// # let mut program = khumbu_runtime::Program::new("p", &khumbu_comm::Comm::alone());
/// let a = program.buffer("a", vec![0.0; 4]);
/// program.device("share").writes(a).run(move |op| {
///     std::thread::scope(|scope| drop(scope.spawn(|| op.write(a).fill(1.0))));
/// });
/// ```
pub struct Context<'a> {
    pub(crate) bindings: &'a Bindings,
    pub(crate) frame: &'a Frame,
    pub(crate) grants: &'a [Grant],
    /// The indices of the parameters that the op uses.
    pub(crate) parameters: &'a [usize],
    /// The op's channel, which other languages use as the tag of their messages.
    pub(crate) channel: Option<usize>,
    pub(crate) pool: &'a Pool,
    /// The grants that have been lent.
    pub(crate) lent: GrantSet,
}

impl Context<'_> {
    /// Lends a grant that has the area, and returns its index. One that `is_shared` may be lent again.
    #[inline]
    pub(crate) fn lend(&self, area: &Area, mode: Mode, is_shared: impl Fn(usize) -> bool) -> usize {
        let free = |(index, grant): (usize, &Grant)| {
            let is_in_the_way = |lent| grant.is_rival_of(&self.grants[lent]) && !(lent == index && is_shared(index));
            grant.mode == mode && grant.area.contains(area) && !self.lent.any(is_in_the_way)
        };
        let Some(index) = self.grants.iter().enumerate().position(free) else { self.refuse(area, mode) };
        self.lent.insert(index);
        index
    }

    /// Panics unless a grant has the area.
    #[inline]
    pub(crate) fn require(&self, area: &Area, mode: Mode) {
        if !self.grants.iter().any(|grant| grant.mode == mode && grant.area.contains(area)) {
            self.refuse(area, mode);
        }
    }

    /// Runs the op's callback in another language.
    #[inline]
    pub(crate) fn call<T>(&self, callback: impl FnOnce() -> T) -> T {
        addresses::during(self.bindings, self.frame, callback)
    }

    #[inline]
    pub(crate) fn base(&self, buffer: usize) -> *mut u8 {
        self.frame.addresses[buffer].load(Relaxed)
    }

    /// The start of the area's buffer, which is in host memory.
    #[inline]
    fn borrow<T>(&self, area: &Area, mode: Mode) -> *mut T {
        let on_gpu = self.grants[self.lend(area, mode, |_| false)].on_gpu;
        let name = &self.bindings.names[area.buffer as usize];
        assert!(!on_gpu, "it reaches buffer {name:?}, which is on the GPU; add a `copy` to a `host_buffer`");
        self.base(area.buffer as usize).cast()
    }

    #[cold]
    fn refuse(&self, area: &Area, mode: Mode) -> ! {
        assert_eq!(area.program, self.bindings.program, "the buffer belongs to another program");
        let (name, verb) = (&self.bindings.names[area.buffer as usize], format!("{mode:?}").to_lowercase());
        let declared = self.grants.iter().any(|grant| grant.mode == mode && grant.area.contains(area));
        assert!(declared, "it {verb} a part of buffer {name:?} that it did not declare; add .{verb}(...)");
        panic!("it takes a part of buffer {name:?} twice, and writes it; take it once, or declare disjoint regions");
    }

    #[inline]
    fn slice<T>(&self, area: &Area, mode: Mode) -> *mut [T] {
        let base = self.borrow::<T>(area, mode);
        let flat = area.flat().expect("a region with gaps is not a slice; use a view");
        std::ptr::slice_from_raw_parts_mut(base.wrapping_add(flat.start), flat.len())
    }

    /// A buffer, or a region without gaps, that the op reads.
    #[inline]
    pub fn read<T: Element>(&self, region: impl Into<Region<T>>) -> &[T] {
        // SAFETY: nothing writes it while this op runs, as argued above.
        unsafe { &*self.slice(&region.into().area, Mode::Reads) }
    }

    /// A buffer, or a region without gaps, that the op writes.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "each grant is lent only once")]
    pub fn write<T: Element>(&self, region: impl Into<Region<T>>) -> &mut [T] {
        // SAFETY: nothing else reaches it while this op runs, as argued above.
        unsafe { &mut *self.slice(&region.into().area, Mode::Writes) }
    }

    /// A buffer, or a region without gaps, that the op accumulates into.
    #[inline]
    pub fn accumulate<T: Scalar>(&self, region: impl Into<Region<T>>) -> &[Atomic<T>] {
        // SAFETY: only other accumulations reach it while this op runs, as argued above.
        unsafe { Atomic::from_raw(self.slice(&region.into().area, Mode::Accumulates)) }
    }

    /// Any region that the op reads.
    pub fn view<T: Element>(&self, region: impl Into<Region<T>>) -> View<'_, T> {
        let area = region.into().area;
        // SAFETY: as in `read`.
        unsafe { View::new(self.borrow(&area, Mode::Reads), area) }
    }

    /// Any region that the op writes.
    pub fn view_mut<T: Element>(&self, region: impl Into<Region<T>>) -> ViewMut<'_, T> {
        let area = region.into().area;
        // SAFETY: as in `write`.
        unsafe { ViewMut::new(View::new(self.borrow(&area, Mode::Writes), area)) }
    }

    /// The schedule's value for a parameter that the op uses.
    #[inline]
    pub fn value<T: 'static>(&self, parameter: Parameter<T>) -> &T {
        let declared = parameter.program == self.bindings.program && self.parameters.contains(&parameter.index);
        assert!(declared, "it reads a parameter that it did not declare; add .uses(...)");
        let Setting { values, chosen } = &self.bindings.parameters[parameter.index];
        &values.downcast_ref::<Vec<T>>().expect("a handle has its parameter's type")[chosen.load(Relaxed)]
    }

    /// The index of a device op's stream, from 0. Ops with the same index never run at the same time. Other ops get 0.
    pub fn stream_index(&self) -> usize {
        stream::index()
    }

    /// How many steps were run or launched before the op's own. Steps that [run ahead](crate::Program::run_ahead) can find
    /// their own time or coefficients by it. While the program is tuned or checked, it stands still.
    #[inline]
    pub fn step_number(&self) -> u64 {
        self.frame.step_number()
    }

    /// For a device op, threads for its stream's share of the rank's cores. For others, one thread.
    #[inline]
    pub fn pool(&self) -> &Pool {
        self.pool
    }
}
