//! Graphs to test on.

use khumbu_core::{Graph, Kind, OpSpec, Parameter, Spec};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

fn op(name: &str, kind: Kind, after: &[&str]) -> OpSpec {
    let mut op = OpSpec::new(name, kind);
    op.after = after.iter().map(ToString::to_string).collect();
    op
}

fn post(name: &str, channel: &str, after: &[&str]) -> OpSpec {
    let mut op = op(name, Kind::Post, after);
    op.channel = Some(channel.into());
    op
}

fn wait(name: &str, post: &str) -> OpSpec {
    let mut op = OpSpec::new(name, Kind::Wait);
    op.completes = Some(post.into());
    op
}

fn graph(name: &str, ops: Vec<OpSpec>) -> Graph {
    let mut spec = Spec::new(name);
    spec.ops = ops;
    Graph::new(spec).expect("a valid graph")
}

/// The distributed SpMV of Tenzing's paper, with the names of its recordings.
pub fn spmv() -> Graph {
    let ops = vec![
        op("Scatter", Kind::Device, &[]),
        op("yl", Kind::Device, &[]),
        post("PostRecv", "x", &[]),
        post("PostSend", "x", &["Scatter"]),
        wait("WaitSend", "PostSend"),
        wait("WaitRecv", "PostRecv"),
        op("yr", Kind::Device, &["WaitRecv"]),
        op("y", Kind::Device, &["yl", "yr"]),
    ];
    graph("spmv", ops)
}

/// A stencil step with a halo exchange: 6 ops a face, and 2 more.
pub fn halo(faces: usize) -> Graph {
    let mut ops = vec![op("interior", Kind::Device, &[])];
    let mut boundary = op("boundary", Kind::Device, &[]);
    for face in 0..faces {
        let [pack, receive, send, sent, received, unpack] =
            ["pack", "recv", "send", "wait_send", "wait_recv", "unpack"].map(|stage| format!("{stage}_{face}"));
        let channel = face.to_string();
        ops.extend([op(&pack, Kind::Device, &[]), post(&receive, &channel, &[]), post(&send, &channel, &[&pack])]);
        ops.extend([wait(&sent, &send), wait(&received, &receive), op(&unpack, Kind::Device, &[&received])]);
        boundary.after.push(unpack);
    }
    ops.push(boundary);
    graph("halo", ops)
}

/// A graph of `items` declared ops of every kind, with explicit and inferred edges.
pub fn random_graph(seed: u64, items: usize) -> Graph {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut spec = Spec::new("random");
    let kernel = |name: &str, rng: &mut SmallRng| {
        let mut op = OpSpec::new(name, if rng.random_bool(0.75) { Kind::Device } else { Kind::Host });
        let access =
            ["a", "b", "a[0:4]", "a[4:8]", "b[0::2]", "b[1::2]"][rng.random_range(0..6)].parse().expect("a region");
        match rng.random_range(0..8) {
            0 => op.reads.push(access),
            1 => op.writes.push(access),
            2 => op.accumulates.push(access),
            _ => {}
        }
        op
    };
    while spec.ops.len() < items {
        let name = format!("op{}", spec.ops.len());
        let mut added = match rng.random_range(0..12) {
            0 | 1 if spec.ops.len() + 2 <= items => vec![post(&name, &name, &[]), wait(&format!("wait_{name}"), &name)],
            2 => {
                let mut both = OpSpec::new("both", Kind::Compound);
                both.ops =
                    (0..rng.random_range(0..3)).map(|inner| kernel(&format!("inner{inner}"), &mut rng)).collect();
                let mut choice = OpSpec::new(name, Kind::Choice);
                choice.alternatives = vec![kernel("one", &mut rng), both];
                vec![choice]
            }
            _ => vec![kernel(&name, &mut rng)],
        };
        let density = (2.0 / items as f64).min(0.4);
        added[0].after = spec.ops.iter().filter(|_| rng.random_bool(density)).map(|op| op.name.clone()).collect();
        spec.ops.extend(added);
    }
    if rng.random_bool(0.2) {
        spec.parameters.push(Parameter::new("block", vec![32.into(), 64.into()]));
    }
    Graph::new(spec).expect("edges only lead forward")
}
