//! `khumbu simulate`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use khumbu::Error;
use khumbu::collectives::{Algorithm, Collective, Platform, Shape, simulate};
use khumbu::graph::format_seconds;

use crate::output::{Output, printable};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// allgather, alltoall, allreduce, bcast, reduce or barrier
    collective: Collective,
    /// The ranks, which are dealt to the hosts in turn
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=16384))]
    ranks: u16,
    /// The bytes in a block
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=1 << 30))]
    bytes: u32,
    /// A SimGrid platform file [default: a flat cluster]
    #[arg(long, value_name = "FILE.xml", conflicts_with_all = ["latency", "bandwidth"])]
    platform: Option<PathBuf>,
    /// The latency of each host's link, in microseconds
    #[arg(long, value_name = "µs", default_value_t = 1.0, value_parser = positive)]
    latency: f64,
    /// The bandwidth of each host's link, in Gbit/s
    #[arg(long, value_name = "GBIT", default_value_t = 10.0, value_parser = positive)]
    bandwidth: f64,
    /// The consecutive ranks that two-level algorithms take for a node [default: about the root of the ranks]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    ranks_per_node: Option<u16>,
    /// Simulate only these algorithms
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    algorithms: Vec<String>,
}

fn positive(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number > 0.0)
        .ok_or_else(|| "give a positive number".into())
}

fn simulation_error(error: khumbu::comm::Error) -> Error {
    match error {
        khumbu::comm::Error::Usage(cause) => Error::Input(cause),
        other => other.into(),
    }
}

/// Says where the ranks are, given the host of each.
fn describe_placement(placement: &[String]) -> String {
    /// So many ranks are enough to show the pattern.
    const SHOWN: usize = 4;
    let first = placement.iter().take(SHOWN).enumerate().map(|(rank, host)| format!("rank {rank} on {host}"));
    let first = first.collect::<Vec<_>>().join(", ") + if placement.len() > SHOWN { ", and so on" } else { "" };
    let (ranks, hosts) = (placement.len(), BTreeSet::from_iter(placement).len());
    if hosts == ranks {
        return format!("Each rank has a host of its own, in the order of their names: {first}.\n");
    }
    format!(
        "The platform has fewer hosts than ranks, so {ranks} ranks are dealt to {hosts} in turn: {first}.\n\
         Messages between ranks on one host take its loopback link, and not the network.\n"
    )
}

pub(crate) fn main(arguments: &Arguments) -> Result<Output, Error> {
    let (collective, ranks) = (arguments.collective, usize::from(arguments.ranks));
    let mut shape = Shape::new(ranks, arguments.bytes as usize);
    shape.per_node = arguments
        .ranks_per_node
        .map(usize::from)
        .or_else(|| (1..=ranks.isqrt()).rfind(|&each| ranks.is_multiple_of(each)));
    let platform = match &arguments.platform {
        Some(path) => std::fs::File::open(path)
            .map(|_| Platform::File(path.clone()))
            .map_err(|cause| Error::Input(format!("cannot read {}: {cause}", path.display())))?,
        None => Platform::Flat { latency: arguments.latency * 1e-6, bandwidth: arguments.bandwidth * 1.25e8 },
    };
    let mut algorithms: Vec<_> = match &arguments.algorithms[..] {
        [] => Algorithm::of(collective).collect(),
        names => names
            .iter()
            .map(|name| Algorithm::named(collective, name))
            .collect::<Result<_, _>>()
            .map_err(Error::Input)?,
    };
    let skipped: BTreeMap<_, _> =
        algorithms.iter().filter_map(|algorithm| Some((algorithm.name(), algorithm.plan(&shape, 0).err()?))).collect();
    algorithms.retain(|algorithm| !skipped.contains_key(algorithm.name()));
    let placement =
        arguments.platform.as_ref().map(|_| platform.placement(ranks)).transpose().map_err(simulation_error)?;

    // SimGrid uses one core, so several run at once.
    let next = AtomicUsize::new(0);
    let work = || {
        let time = |algorithm: &&Algorithm| {
            simulate(algorithm, &shape, &platform)
                .map(|seconds| (algorithm.name(), seconds))
                .inspect(|_| khumbu::say(format_args!("simulated {}", algorithm.name())))
        };
        std::iter::from_fn(|| algorithms.get(next.fetch_add(1, Relaxed))).map(time).collect::<Vec<_>>()
    };
    let mut times = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..std::thread::available_parallelism().map_or(1, usize::from).min(4))
            .map(|_| scope.spawn(work))
            .collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().expect("simulating does not panic"))
            .collect::<Result<Vec<_>, _>>()
    })
    .map_err(simulation_error)?;
    times.sort_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(b.0)));

    let mut text =
        format!("{collective} on {ranks} ranks with blocks of {} B, simulated by SimGrid:\n", arguments.bytes);
    text.extend(times.iter().map(|(name, seconds)| format!("  {:>8}  {name}\n", format_seconds(*seconds))));
    text.extend(skipped.values().map(|reason| format!("  {:>8}  {reason}\n", "-")));
    let seconds: BTreeMap<_, _> = times.into_iter().collect();
    let mut json = serde_json::json!({"simulated": true, "seconds": seconds, "not_applicable": skipped});
    if let Some(placement) = placement {
        text += &printable(&describe_placement(&placement));
        json["placement"] = placement.into();
    }
    Ok(Output::new(text, json))
}
