//! Steps made of stages, shaped like those of real programs, each with simulated machines to run on.

use khumbu_core::{Graph, Kind, Op, OpSpec, Profile, Schedule, Spec};

use crate::{Machine, OneCore};

/// The microseconds that a message takes.
const LINK: f64 = 100.0;

fn op(name: &str, kind: Kind, reads: &str, writes: &str) -> OpSpec {
    let buffers = |names: &str| names.split_whitespace().map(|name| name.parse().expect("a buffer's name")).collect();
    let mut op = OpSpec::new(name, kind);
    (op.reads, op.writes) = (buffers(reads), buffers(writes));
    op
}

fn on_channel(channel: &str, mut op: OpSpec) -> OpSpec {
    op.channel = Some(channel.into());
    op
}

fn wait(name: &str, post: &str) -> OpSpec {
    let mut op = OpSpec::new(name, Kind::Wait);
    op.completes = Some(post.into());
    op
}

fn compound(name: String, ops: Vec<OpSpec>) -> OpSpec {
    let mut compound = OpSpec::new(name, Kind::Compound);
    compound.ops = ops;
    compound
}

fn graph(name: &str, ops: Vec<OpSpec>) -> Graph {
    let mut spec = Spec::new(name);
    spec.ops = ops;
    Graph::new(spec).expect("a valid graph")
}

/// A blocking exchange of the halo of `u`.
fn exchange(kernel: Kind) -> Vec<OpSpec> {
    vec![
        on_channel("halo", op("recv", Kind::Post, "", "in")),
        op("pack", kernel, "u", "out"),
        on_channel("halo", op("send", Kind::Post, "out", "")),
        wait("recv_done", "recv"),
        op("unpack", kernel, "in", "halo"),
        wait("send_done", "send"),
    ]
}

/// An exchange, and then an update of which `inner` needs no halo.
fn stage(kernel: Kind, inner: OpSpec) -> Vec<OpSpec> {
    let update = [inner, op("edge", kernel, "u halo", "g"), op("apply", kernel, "f g", "u")];
    exchange(kernel).into_iter().chain(update).collect()
}

/// `count` stages of 9 ops, each with a message that one kernel can hide. Kernels are ops of kind `kernel`.
pub fn stages(count: usize, kernel: Kind) -> Graph {
    let each = |index| compound(format!("s{index}"), stage(kernel, op("inner", kernel, "u", "f")));
    graph("stages", (0..count).map(each).collect())
}

/// As [`stages`], with a choice of six kernels in each stage. The last is the fastest.
pub fn stages_with_choices(count: usize) -> Graph {
    let mut inner = OpSpec::new("inner", Kind::Choice);
    inner.alternatives = ["a", "b", "c", "d", "e", "f"].map(|name| op(name, Kind::Device, "u", "f")).into();
    graph(
        "choices",
        (0..count).map(|index| compound(format!("s{index}"), stage(Kind::Device, inner.clone()))).collect(),
    )
}

/// The shape of a finite-volume step: three stages with an exchange, and three without.
pub fn weather() -> Graph {
    let device = Kind::Device;
    let across = |index| compound(format!("x{index}"), stage(device, op("inner", device, "u", "f")));
    let column = vec![op("edge", device, "", "u"), op("inner", device, "u", "f"), op("apply", device, "f", "u")];
    let upward = |index| compound(format!("z{index}"), column.clone());
    graph("weather", (0..3).map(across).chain((0..3).map(upward)).collect())
}

/// The shape of an iteration of conjugate gradients, with its two sums over the ranks.
pub fn conjugate_gradients() -> Graph {
    let device = Kind::Device;
    let sum = |name: &str, value: &str| {
        [on_channel(name, op(name, Kind::Post, "", value)), wait(&format!("{name}_done"), name)]
    };
    let mut ops = vec![op("norm", device, "r", "beta")];
    ops.extend(sum("sum_beta", "beta"));
    ops.push(op("direction", device, "r beta", "u"));
    ops.extend(exchange(device));
    ops.extend([op("inner", device, "u", "f"), op("edge", device, "u halo", "g"), op("dot", device, "u f g", "alpha")]);
    ops.extend(sum("sum_alpha", "alpha"));
    ops.extend([op("solution", device, "u alpha", "x"), op("residual", device, "f g alpha", "r")]);
    graph("cg", ops)
}

/// The microseconds of work of an op of these graphs.
fn work(op: &Op) -> f64 {
    const ALTERNATIVES: [f64; 6] = [2.0, 2.4, 1.8, 3.0, 2.2, 1.0];
    let alternative = op.alternative.map_or(1.0, |(_, value)| ALTERNATIVES[value]);
    match op.name.rsplit('/').next().unwrap_or_default() {
        _ if matches!(op.kind, Kind::Post | Kind::Wait) => 0.0,
        "pack" | "unpack" => 5.0,
        "inner" => 100.0 * alternative,
        "apply" => 50.0,
        _ => 10.0,
    }
}

/// A simulated rank that runs one of these graphs behind a link of 100 µs.
pub enum Rank {
    /// With a single core.
    OneCore(OneCore),
    /// With a GPU.
    Gpu(Machine),
}

impl Rank {
    /// A rank with a single core, and one with a GPU, each with its name.
    pub fn both(graph: &Graph) -> [(&'static str, Self); 2] {
        [
            ("one core", Self::OneCore(OneCore::new(graph, work, LINK))),
            ("GPU", Self::Gpu(Machine::new(graph, 0).with_work(work, LINK))),
        ]
    }

    /// When each action of a legal, canonical schedule runs.
    pub fn profile(&self, schedule: &Schedule) -> Profile {
        match self {
            Self::OneCore(rank) => rank.profile(schedule),
            Self::Gpu(rank) => rank.profile(schedule),
        }
    }

    /// The seconds that its step takes, without noise.
    pub fn seconds(&self, schedule: &Schedule) -> f64 {
        self.profile(schedule).host.last().map_or(0.0, |last| last.end)
    }
}
