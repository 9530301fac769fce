//! Declaring loops and maps.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use khumbu_core::loops::{self, Call, Extent, Loop, MAX_INDICES, Map, Tile, Written};
use khumbu_core::{Kind, Notation, OpSpec};

use crate::body::grant::Mode;
use crate::body::looped::{Calls, LoopBody, Looped, Reaches, body_of};
use crate::body::op::Communication;
use crate::cuda::CudaContext;
use crate::foreign::Foreign;
use crate::memory::buffer::Area;
use crate::{Buffer, Context, Declared, Element, Error, Outcome, Parameter, Program};

/// The body of a loop in another language. It gets the CUDA stream or null, and its iterations.
pub type LoopCallback = Box<dyn Fn(*mut c_void, &Tile) -> Result<(), String> + Send>;

/// A loop with `N` indices, being declared.
#[must_use = "a loop is added by its `run`"]
pub struct LoopBuilder<'a, const N: usize> {
    program: &'a mut Program,
    spec: OpSpec,
    over: String,
    order: Option<String>,
    /// Each with its whole buffer, and its region in brackets.
    accesses: Vec<(Area, Mode, String)>,
}

impl Program {
    /// Begins a loop: a device op whose body can do any box of its iterations, which are independent apart from what
    /// they accumulate. Tuning may split it around messages, and run it tile by tile with its neighbours.
    ///
    /// ```
    /// # let mut step = khumbu_runtime::Program::new("smooth", &khumbu_comm::Comm::alone());
    /// let [u, v] = ["u", "v"].map(|name| step.buffer(name, vec![1.0; 1000]));
    /// step.loop_over("average", [("i", 1..999)]).reads(u, "i-1:i+2").writes(v, "i").run(move |op, [_i]| {
    ///     let (u, v) = (op.read(op.reach(u)), op.write(op.reach(v)));
    ///     v.iter_mut().zip(u.windows(3)).for_each(|(v, u)| *v = (u[0] + u[1] + u[2]) / 3.0);
    /// });
    /// step.build()?.run()?;
    /// # Ok::<(), khumbu_runtime::Error>(())
    /// ```
    pub fn loop_over<const N: usize>(&mut self, name: &str, indices: [(&str, Range<usize>); N]) -> LoopBuilder<'_, N> {
        const { assert!(0 < N && N <= MAX_INDICES, "a loop has one to three indices") };
        let named = indices.iter().all(|(index, _)| !index.contains(','));
        self.require(named, || format!("loop {name:?} has a comma in the name of an index"));
        let over = indices.map(|(index, range)| format!("{index} in {}:{}", range.start, range.end)).join(", ");
        LoopBuilder { program: self, spec: OpSpec::new(name, Kind::Device), over, order: None, accesses: Vec::new() }
    }

    /// Adds a map, for regions such as `columns(i)`: iteration `i` touches the elements that `indices` lists from
    /// `offsets[i]` up to `offsets[i + 1]`. With no offsets, it touches `indices[i]` alone. Both are copied.
    pub fn map<O: Copy + TryInto<i64>, I: Copy + TryInto<i64>>(&mut self, name: &str, offsets: &[O], indices: &[I]) {
        let offsets: Vec<i64> = offsets.iter().map(|&offset| offset.try_into().unwrap_or(i64::MAX)).collect();
        let indices = indices.iter().map(|&index| index.try_into().unwrap_or(i64::MAX));
        let map = Map::new(name, (!offsets.is_empty()).then_some(&offsets), indices, 0);
        if let Err(mistake) = map.and_then(|map| map.add_to(&mut self.loops.maps)) {
            self.require(false, || mistake);
        }
    }

    /// Adds a [map](Self::map) from a table, in which iteration `i` touches the elements that row `i` lists.
    pub fn map_rows<I: Copy + TryInto<i64>>(&mut self, name: &str, rows: &[impl AsRef<[I]>]) {
        let (mut offsets, mut indices) = (vec![0], Vec::new());
        for row in rows {
            indices.extend_from_slice(row.as_ref());
            offsets.push(indices.len());
        }
        self.map(name, &offsets, &indices);
    }

    /// Whether a body can reach only what it declared. That is so in Rust, except for a kernel on a GPU.
    pub(crate) fn are_reaches_enforced(&self) -> bool {
        self.foreign.is_none() && self.gpu.is_none()
    }

    /// Adds a loop whose buffers exist, and whose spec has no accesses yet.
    fn add_loop(&mut self, spec: OpSpec, declared: Loop, body: LoopBody) -> &mut OpSpec {
        let declared = if self.are_reaches_enforced() { declared } else { declared.with_margin() };
        let whole = declared.whole();
        let access = |reach: &loops::Reach| {
            let buffer = self.buffers.names.iter().position(|name| *name == reach.buffer).expect("the buffer exists");
            let mut area = self.buffers.areas[buffer];
            area.whole = reach.along.is_empty();
            area.spans.iter_mut().zip(&reach.along).for_each(|(span, along)| *span = along.hull(&whole));
            (area, reach.mode)
        };
        let accesses: Vec<(Area, Mode)> = declared.reaches.iter().map(access).collect();
        let (grants, exact) = (self.grants(&spec.name, &accesses), declared.accesses());
        let reaches = Arc::new(Reaches { name: spec.name.clone(), declared, grants: grants.clone() });
        let on_gpu = matches!(body, LoopBody::Cuda(_));
        let (looped, calls) = (Looped { reaches, body }, Calls::default());
        crate::lock(&calls).extend((!whole.is_empty()).then_some(Call { op: 0, tile: whole }));

        let body = body_of(&[&looped], &calls, on_gpu);
        self.loops.declared.push((self.path_of(&spec.name), looped, calls));
        let spec = self.add_granted(spec, grants, body, Communication::None);
        // Unlike the grants, these leave out the gaps in a map that the body is not lent.
        [spec.reads, spec.writes, spec.accumulates] = exact;
        spec
    }
}

impl<'a, const N: usize> LoopBuilder<'a, N> {
    fn access<T: Element>(mut self, buffer: Buffer<T>, mode: Mode, region: &str) -> Self {
        let region = if region.trim().is_empty() { String::new() } else { format!("[{region}]") };
        self.accesses.push((crate::Region::from(buffer).area, mode, region));
        self
    }

    /// Declares what one iteration reads. The region is written as in NumPy, without brackets, and may name the indices
    /// and maps: `"j-1:j+2, 1:-1"`, `"clamp(j+1)"`, `"wrap(j-1:j+2)"`, `"columns(i)"`, or `""` for the whole buffer.
    pub fn reads<T: Element>(self, buffer: Buffer<T>, region: &str) -> Self {
        self.access(buffer, Mode::Reads, region)
    }

    /// Declares what one iteration writes, and may read too.
    pub fn writes<T: Element>(self, buffer: Buffer<T>, region: &str) -> Self {
        self.access(buffer, Mode::Writes, region)
    }

    /// Declares what one iteration adds to atomically.
    pub fn accumulates<T: Element>(self, buffer: Buffer<T>, region: &str) -> Self {
        self.access(buffer, Mode::Accumulates, region)
    }

    /// Has it cut only along one index, and run in that index's ascending order. Its iterations may then depend on each
    /// other, and a sum that it [writes](Self::writes) term by term keeps its bits.
    pub fn in_order(mut self, index: &str) -> Self {
        self.order = Some(index.into());
        self
    }

    /// Declares a parameter that it reads.
    pub fn uses<T>(mut self, parameter: Parameter<T>) -> Self {
        let is_own = parameter.program == self.program.buffers.program;
        let own = self.program.spec.parameters.get(parameter.index).filter(|_| is_own);
        self.spec.parameters.extend(own.map(|own| own.name.clone()));
        self
    }

    /// Makes all of it start after another op of the same graph.
    pub fn after(mut self, op: &str) -> Self {
        self.spec.after.push(op.into());
        self
    }

    /// Adds the loop to a program on the host device. `body` gets a range for each index, none of them empty, and can
    /// reach only what those iterations declared: see [`Context::reach`].
    pub fn run<R: Outcome>(
        self,
        mut body: impl FnMut(&Context, [Range<usize>; N]) -> R + Send + 'static,
    ) -> Declared<'a> {
        let body = move |op: &Context, tile: &Tile| body(op, ranges(tile)).failure();
        self.finish(LoopBody::Stream(Arc::new(Mutex::new(body))))
    }

    /// Adds the loop to a program on a GPU. `body` only enqueues.
    pub fn launch<R: Outcome>(
        self,
        mut body: impl FnMut(&CudaContext, [Range<usize>; N]) -> R + 'static,
    ) -> Declared<'a> {
        let body = move |op: &CudaContext, tile: &Tile| body(op, ranges(tile)).failure();
        self.finish(LoopBody::Cuda(Rc::new(RefCell::new(body))))
    }

    /// Adds the loop with a body for each device.
    pub fn run_or_launch<R: Outcome, Q: Outcome>(
        self,
        host: impl FnMut(&Context, [Range<usize>; N]) -> R + Send + 'static,
        cuda: impl FnMut(&CudaContext, [Range<usize>; N]) -> Q + 'static,
    ) -> Declared<'a> {
        if self.program.gpu.is_some() { self.launch(cuda) } else { self.run(host) }
    }

    fn parse(&self) -> Result<Loop, String> {
        let buffers = &self.program.buffers;
        let mut written = Vec::new();
        for (area, mode, region) in &self.accesses {
            if area.program != buffers.program {
                return Err("reaches a buffer of another program".into());
            }
            let extent = Extent { shape: Some(area.shape[..area.dimensions.into()].to_vec()), ..Extent::default() };
            written.push(Written { mode: *mode, buffer: &buffers.names[area.buffer as usize], region, extent });
        }
        let declared = Loop::parse(&self.over, false, &written, &self.program.loops.maps)?;
        self.order
            .iter()
            .try_fold(Loop { borrows_gaps: true, ..declared }, |declared, index| declared.in_order_of(index))
    }

    fn finish(self, body: LoopBody) -> Declared<'a> {
        let parsed = self.parse();
        let Self { program, spec, .. } = self;
        let declared = parsed.unwrap_or_else(|cause| {
            program.require(false, || format!("loop {:?} {cause}", spec.name));
            Loop::empty()
        });
        Declared(program.add_loop(spec, declared, body))
    }
}

fn ranges<const N: usize>(tile: &Tile) -> [Range<usize>; N] {
    std::array::from_fn(|index| tile.from[index] as usize..tile.to[index] as usize)
}

impl Foreign {
    /// The maps so far.
    pub fn maps(&mut self) -> &mut Vec<Arc<Map>> {
        &mut self.program().loops.maps
    }

    /// Adds a loop that was read with this program's buffers. Its spec has no accesses.
    pub fn add_loop(&mut self, spec: OpSpec, declared: Loop, call: LoopCallback) -> Result<(), Error> {
        let program = self.program();
        let body = if program.gpu.is_some() {
            LoopBody::Cuda(Rc::new(RefCell::new(move |op: &CudaContext, tile: &Tile| {
                op.context.call(|| call(op.stream(), tile).err())
            })))
        } else {
            LoopBody::Stream(Arc::new(Mutex::new(move |op: &Context, tile: &Tile| {
                op.call(|| call(std::ptr::null_mut(), tile).err())
            })))
        };
        let has_slow_calls = program.notation == Notation::Python;
        program.add_loop(spec, Loop { has_slow_calls, ..declared }, body);
        program.mistake.clone().map_or(Ok(()), |mistake| Err(Error::Input(mistake)))
    }
}
