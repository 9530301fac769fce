//! Describing this process and its machine.

use std::collections::BTreeMap;
use std::time::SystemTime;

use khumbu_core::{Provenance, Run};
use khumbu_runtime::cuda::Gpu;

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
        ("cores", std::thread::available_parallelism().ok().map(|cores| cores.to_string())),
        ("gpu", gpu.map(|gpu| gpu.name().into())),
        ("host", field("/proc/sys/kernel/hostname", "")),
        ("system", Some(format!("{} {}", std::env::consts::OS, std::env::consts::ARCH))),
    ];
    hardware.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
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
        crate::say(format_args!(
            "warning: the schedule was tuned on other hardware ({differences}), so it may not be the fastest here"
        ));
    }
}
