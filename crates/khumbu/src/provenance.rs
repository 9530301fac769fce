//! Describing this process and its machine.

use std::collections::BTreeMap;
use std::time::SystemTime;

use khumbu_core::{Provenance, Run};
use khumbu_runtime::cuda::Gpu;
use khumbu_runtime::{Coordinator, Error, Step};

use crate::messages::say;

/// The key in a run's hardware that says how its ranks lay on nodes.
pub(crate) const PLACEMENT: &str = "placement";
const ONE_NODE: &str = "one node";
const HOSTNAME: &str = "/proc/sys/kernel/hostname";
/// A warning lists this many buffers at most.
const MOST_DIFFERENCES: usize = 4;

pub(crate) fn here() -> Provenance {
    let mut provenance = Provenance::default();
    provenance.started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    provenance.command_line = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    provenance.versions.insert("khumbu".into(), env!("CARGO_PKG_VERSION").into());
    provenance
}

pub(crate) fn hardware(gpu: Option<&Gpu>) -> BTreeMap<String, String> {
    let field = |path: &str, name: &str| {
        let text = std::fs::read_to_string(path).ok()?;
        Some(text.lines().find_map(|line| line.strip_prefix(name))?.trim_start_matches([':', ' ', '\t']).to_owned())
    };
    let hardware = [
        ("cpu", field("/proc/cpuinfo", "model name")),
        ("cores", Some(khumbu_bell::cpus::cores().to_string())),
        ("gpu", gpu.map(|gpu| gpu.name().into())),
        ("host", field(HOSTNAME, "")),
        ("system", Some(format!("{} {}", std::env::consts::OS, std::env::consts::ARCH))),
    ];
    hardware.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
}

/// Collective: on rank 0, how the ranks lie on nodes, in words. The nodes' names change from job to job, and are left out.
pub(crate) fn placement(ranks: &(dyn Coordinator + 'static)) -> Result<String, Error> {
    let mut nodes = BTreeMap::<String, usize>::new();
    for node in ranks.collect(&std::fs::read_to_string(HOSTNAME).unwrap_or_default())? {
        *nodes.entry(node).or_default() += 1;
    }
    Ok(match (nodes.len(), nodes.values().max()) {
        (2.., Some(most)) => format!("{} nodes, and up to {most} of the ranks on each", nodes.len()),
        _ => ONE_NODE.into(),
    })
}

/// The placement of a command's runs, as far as the batch job that this process is in tells it.
pub(crate) fn allocation() -> Option<String> {
    match std::env::var("SLURM_JOB_NUM_NODES").ok()?.parse::<usize>().ok()? {
        1 => Some(ONE_NODE.into()),
        nodes => Some(format!("{nodes} nodes")),
    }
}

/// The placement of a stored run and that of this job, if they differ. A run that records none counts as
/// made on one node, so that it is raced again wherever that may matter.
pub(crate) fn moved<'a>(run: &'a Run, now: &'a BTreeMap<String, String>) -> Option<[&'a str; 2]> {
    let [then, now] =
        [&run.provenance.hardware, now].map(|known| known.get(PLACEMENT).map_or(ONE_NODE, String::as_str));
    (then != now && !run.trials.is_empty()).then_some([then, now])
}

/// Says so on stderr if `run` was made on other hardware than `step` runs on.
#[doc(hidden)]
pub fn warn_of_other_hardware(run: &Run, step: &Step) {
    warn(run, &hardware(step.gpu()));
}

/// Says so on stderr if `run` was made on other hardware.
pub(crate) fn warn(run: &Run, now: &BTreeMap<String, String>) {
    let differs = |key: &str| {
        let [then, now] =
            [&run.provenance.hardware, now].map(|hardware| hardware.get(key).map_or("none", String::as_str));
        (then != now).then(|| format!("{key} {then:?}, not {now:?}"))
    };
    let differences = Vec::from_iter(["gpu", "cpu", "cores", "system"].into_iter().filter_map(differs)).join("; ");
    if !differences.is_empty() {
        say(format_args!(
            "warning: the schedule was tuned on other hardware ({differences}), so it may not be the fastest here"
        ));
    }
}

/// How the buffers differ from those of an earlier tuning, in words, if they do.
pub(crate) fn other_buffers(then: &Provenance, now: &BTreeMap<String, String>) -> Option<String> {
    let differs = |(name, then): (&String, &String)| {
        now.get(name).filter(|now| *now != then).map(|now| format!("{name:?} was {then}, and is {now}"))
    };
    let mut differences = Vec::from_iter(then.buffers.iter().filter_map(differs));
    if differences.len() > MOST_DIFFERENCES {
        let more = differences.split_off(MOST_DIFFERENCES).len();
        differences.push(format!("and {more} more"));
    }
    (!differences.is_empty()).then(|| differences.join("; "))
}

/// Says so on stderr if a result was tuned on buffers of other types or shapes. Runs that record none pass.
pub(crate) fn warn_of_other_buffers(then: &Provenance, now: &BTreeMap<String, String>) {
    if let Some(differences) = other_buffers(then, now) {
        say(format_args!(
            "warning: the schedule was tuned on other buffers ({differences}), so it may not be the fastest. If you declared \
             alternatives or parameters, they were verified only for the old types and shapes, and may give a wrong result now; \
             tune again in a new folder"
        ));
    }
}
