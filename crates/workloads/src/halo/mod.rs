//! One step of a star stencil on a periodic 3D grid, with a halo exchange over each of six faces.
//!
//! For each direction of travel there is a pack, a send, a receive, their waits and an unpack. Then comes the
//! loop `stencil`, which the tuning may split around those messages, or run in tiles.

mod cuda;
mod host;
mod star;

use std::fmt;
use std::ops::Range;

use khumbu::comm::Sum;
use khumbu::cuda::Gpu;
use khumbu::{Buffer, Comm, DeviceOp, Error, LoopBuilder, OpBuilder, Program, Region, Step};

use crate::threading::Threading;

/// Ranges of points or of values, along z, y and x. A point has several values along x if its quantities lie
/// together. Kernels count in values.
type Block = [Range<usize>; 3];

/// The whole grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grid {
    /// The points along each side.
    pub size: usize,
    /// The quantities at each point.
    pub quantities: usize,
    /// The reach of the stencil.
    pub radius: usize,
    /// Whether a point's quantities lie together, and not each in a grid of its own.
    pub quantity_fastest: bool,
}

impl Default for Grid {
    fn default() -> Self {
        Self { size: 64, quantities: 3, radius: 3, quantity_fastest: false }
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = if self.quantity_fastest { "fastest" } else { "slowest" };
        write!(f, "{}³ points, {} quantities varying {order}, radius {}", self.size, self.quantities, self.radius)
    }
}

impl Grid {
    /// A quantity's value at a point (z, y, x) before the step.
    pub fn input(quantity: usize, [z, y, x]: [usize; 3]) -> f64 {
        ((31 * quantity + 17 * z + 7 * y + 3 * x + x * y * z) % 64) as f64 / 8.0
    }

    /// The weight of each point at a distance along an axis. Powers of two keep the sums exact.
    pub fn weight(distance: usize) -> f64 {
        1.0 / f64::from(1 << distance.min(8))
    }

    /// The grids in a buffer, and the values of a point in each.
    fn layout(self) -> (usize, usize) {
        if self.quantity_fastest { (1, self.quantities) } else { (self.quantities, 1) }
    }

    /// Collective.
    fn field(
        self,
        step: &mut Program,
        name: &str,
        extent: [usize; 3],
        value: impl Fn(usize, [usize; 3]) -> f64,
    ) -> Result<Field, Error> {
        let (shape, mut values) = ([self.layout().0, extent[0], extent[1], extent[2] * self.layout().1], Vec::new());
        if !step.comm().all(values.try_reserve_exact(shape.iter().product()).is_ok())? {
            return Err(Error::Input(format!(
                "there is too little memory for {self}; use a smaller grid, or more nodes"
            )));
        }
        crate::ask_for_huge_pages(&mut values);
        values.extend(self.points(extent).map(|(quantity, point)| value(quantity, point)));
        Ok(Field { buffer: step.grid(name, shape, values), extent })
    }

    /// The quantity and the point of each element of a buffer.
    fn points(self, [z, y, x]: [usize; 3]) -> impl Iterator<Item = (usize, [usize; 3])> {
        let (planes, width) = self.layout();
        (0..planes * z * y * x * width).map(move |index| {
            let point = index / width;
            (index % width + point / (z * y * x), [point / (y * x) % z, point / x % y, point % x])
        })
    }

    /// The values of some points.
    fn values(self, [z, y, x]: Block) -> Block {
        let width = self.layout().1;
        [z, y, x.start * width..x.end * width]
    }

    /// Some values in each of a buffer's grids.
    fn region(self, buffer: Buffer<f64>, [z, y, x]: Block) -> Region<f64> {
        buffer.region([0..self.layout().0, z, y, x])
    }

    /// The values of the old field that give `block` of the new one. The old field has ghosts, so each of its
    /// points lies `radius` further on.
    fn around(self, block: &Block) -> Block {
        let margin = self.values([0; 3].map(|start| start..2 * self.radius));
        std::array::from_fn(|axis| block[axis].start..block[axis].end + margin[axis].end)
    }

    /// Begins the loop that computes the new field.
    fn stencil(self, step: &mut Program, [old, new]: [Field; 2]) -> LoopBuilder<'_, 3> {
        let [z, y, x] = self.values(new.extent.map(|length| 0..length));
        let [depth, height, length] = self.around(&[0..1, 0..1, 0..1]).map(|reach| reach.end);
        step.loop_over("stencil", [("z", z), ("y", y), ("x", x)])
            .reads(old.buffer, &format!(":, z:z+{depth}, y:y+{height}, x:x+{length}"))
            .writes(new.buffer, ":, z, y, x")
    }
}

/// A rank's part of the grid, and its points along z, y and x.
#[derive(Clone, Copy)]
struct Field {
    buffer: Buffer<f64>,
    extent: [usize; 3],
}

/// The device ops, for one kind of device. The fields are the old one and the new one.
trait Kernels {
    /// Adds the loop.
    fn stencil(&self, step: &mut Program, fields: [Field; 2]);
    /// Adds `op`, which packs a face or unpacks it.
    fn copy(&self, op: OpBuilder<DeviceOp>, old: Field, face: Block, packed: Buffer<f64>, packing: bool);
}

/// The ranks along z, y and x: the most even factoring, with the most along z, whose faces are cheapest.
fn arrange(ranks: usize) -> [usize; 3] {
    let divisors = |number: usize| (1..=number).filter(move |&divisor| number.is_multiple_of(divisor));
    let all = divisors(ranks).flat_map(|x| divisors(ranks / x).map(move |y| [ranks / x / y, y, x]));
    all.min_by_key(|sides| sides.iter().sum::<usize>()).unwrap_or([1; 3])
}

/// One rank's handle to the step's result.
#[derive(Clone, Debug)]
pub struct Halo {
    grid: Grid,
    own: Block,
    new: Buffer<f64>,
}

impl Halo {
    /// Collective: this rank's program, on a GPU or the host device.
    ///
    /// # Errors
    /// If some rank's part would have no interior, or could not be allocated.
    pub fn program(comm: &Comm, gpu: Option<&Gpu>, grid: Grid) -> Result<(Program, Self), Error> {
        const MOST_VALUES: f64 = (1u64 << 32) as f64;
        let (sides, radius) = (arrange(comm.size()), grid.radius);
        if grid.size / sides[0] <= 2 * radius || radius * grid.quantities == 0 {
            return Err(Error::Input(format!(
                "{grid} cannot be split {sides:?}: each rank needs at least {} points a side",
                2 * radius + 1
            )));
        }
        if (grid.size as f64).powi(3) * grid.quantities as f64 / comm.size() as f64 >= MOST_VALUES {
            return Err(Error::Input(format!("{grid} passes the limit of 2^32 values on a rank")));
        }
        let strides = [sides[1] * sides[2], sides[2], 1];
        let place: [usize; 3] = std::array::from_fn(|axis| comm.rank() / strides[axis] % sides[axis]);
        let own: Block = std::array::from_fn(|axis| {
            grid.size * place[axis] / sides[axis]..grid.size * (place[axis] + 1) / sides[axis]
        });
        let extent = own.clone().map(|range| range.len());
        let core: Block = extent.map(|length| radius..radius + length);

        let mut step = crate::program("halo", comm, gpu);
        let initial = |quantity, point: [usize; 3]| match (0..3).all(|axis| core[axis].contains(&point[axis])) {
            true => Grid::input(quantity, std::array::from_fn(|axis| own[axis].start + point[axis] - radius)),
            false => f64::NAN,
        };
        let old = grid.field(&mut step, "old", extent.map(|length| length + 2 * radius), initial)?;
        let new = grid.field(&mut step, "new", extent, |_, _| 0.0)?;
        step.rewritten_output(new.buffer);
        let kernels: Box<dyn Kernels> = match gpu {
            Some(gpu) => Box::new(cuda::OnGpu::new(comm, gpu, grid)?),
            None => Box::new(host::OnHost(grid, Threading::declare(&mut step)?)),
        };

        let mut ways = Vec::new();
        for (axis, upwards) in [2, 1, 0].into_iter().flat_map(|axis| [(axis, false), (axis, true)]) {
            let way = format!("{}{}", ["z", "y", "x"][axis], if upwards { "p" } else { "m" });
            let neighbour = |by: usize| {
                comm.rank() - place[axis] * strides[axis] + (place[axis] + by) % sides[axis] * strides[axis]
            };
            let slab = |start: usize| {
                std::array::from_fn(|other| if other == axis { start..start + radius } else { core[other].clone() })
            };
            let ([before, after], length) = ([sides[axis] - 1, 1].map(neighbour), extent[axis]);
            let face = if upwards {
                ([after, before], [slab(length), slab(0)])
            } else {
                ([before, after], [slab(radius), slab(length + radius)])
            };
            exchange(&mut step, &*kernels, (grid, old), &way, face);
            ways.push(way);
        }

        // The baseline has all faces under way before it waits for one. On a GPU it does as an expert would:
        // the interior runs meanwhile on stream 1, and all else has high priority.
        let stage = |stages: &'static [&str]| {
            ways.iter().flat_map(move |way| stages.iter().map(move |stage| (format!("{stage}_{way}"), 0)))
        };
        let mut order: Vec<(String, usize)> = stage(&["recv"]).chain(stage(&["pack"])).collect();
        if gpu.is_some() {
            order.push(("stencil.core".into(), 1));
        }
        order.extend(stage(&["send"]).chain(stage(&["wait_recv", "unpack"])));
        kernels.stencil(&mut step, [old, new]);
        order.push((if gpu.is_some() { "stencil.rim" } else { "stencil" }.into(), 0));
        order.extend(stage(&["wait_send"]));
        step.baseline(order);
        step.high_priority(0);
        Ok((step, Self { grid, own, new: new.buffer }))
    }

    /// After a step: each of this rank's values, with its quantity and its point in the whole grid.
    ///
    /// # Errors
    /// If the GPU fails.
    pub fn values(&self, step: &mut Step) -> Result<impl Iterator<Item = (usize, [usize; 3], f64)> + use<'_>, Error> {
        let points = self.grid.points(self.own.clone().map(|range| range.len())).zip(step.buffers().to_vec(self.new)?);
        Ok(points.map(|((quantity, point), value)| {
            (quantity, std::array::from_fn(|axis| self.own[axis].start + point[axis]), value)
        }))
    }

    /// Collective: the sum of `(1 + (quantity + 2z + 3y + 4x) mod 5) · value` after a step.
    ///
    /// # Errors
    /// If communication fails.
    pub fn checksum(&self, step: &mut Step) -> Result<f64, Error> {
        let own = self
            .values(step)?
            .map(|(quantity, [z, y, x], value)| (1 + (quantity + 2 * z + 3 * y + 4 * x) % 5) as f64 * value)
            .sum::<f64>();
        Ok(step.comm().allreduce(own, Sum)?)
    }
}

/// Declares the ops of one direction of travel: `edge` goes to one rank, and `ghost` comes from another.
fn exchange(
    step: &mut Program,
    kernels: &dyn Kernels,
    (grid, old): (Grid, Field),
    way: &str,
    ([to, from], [edge, ghost]): ([usize; 2], [Block; 2]),
) {
    let name = |stage: &str| format!("{stage}_{way}");
    let [edge, ghost] = [edge, ghost].map(|face| grid.values(face));
    let length = grid.region(old.buffer, edge.clone()).len();
    let [outgoing, incoming] = ["outgoing", "incoming"].map(|side| step.buffer(&name(side), vec![0.0; length]));
    kernels.copy(step.device(&name("pack")), old, edge, outgoing, true);
    step.post(&name("recv"), way).writes(incoming).run(move |op| op.receive(incoming, from));
    step.post(&name("send"), way).reads(outgoing).run(move |op| op.send(outgoing, to));
    step.wait(&name("wait_send"), &name("send"));
    step.wait(&name("wait_recv"), &name("recv"));
    kernels.copy(step.device(&name("unpack")), old, ghost, incoming, false);
}
