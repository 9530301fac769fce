//! Describing this process and its machine.

use std::time::SystemTime;

use khumbu_core::Provenance;

pub(crate) fn here() -> Provenance {
    let field = |path: &str, name: &str| {
        let text = std::fs::read_to_string(path).ok()?;
        Some(text.lines().find_map(|line| line.strip_prefix(name))?.trim_start_matches([':', ' ', '\t']).to_owned())
    };
    let hardware = [
        ("cpu", field("/proc/cpuinfo", "model name")),
        ("cores", std::thread::available_parallelism().ok().map(|cores| cores.to_string())),
        ("host", field("/proc/sys/kernel/hostname", "")),
        ("system", Some(format!("{} {}", std::env::consts::OS, std::env::consts::ARCH))),
    ];
    let mut provenance = Provenance::default();
    provenance.started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    provenance.command_line = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    provenance.versions.insert("khumbu".into(), env!("CARGO_PKG_VERSION").into());
    provenance.hardware.extend(hardware.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));
    provenance
}

/// The hardware that `run` was made on, in words, if it is not this machine's.
pub fn other_hardware(run: &khumbu_core::Run) -> Option<String> {
    let (then, now) = (&run.provenance.hardware, here().hardware);
    let differs = |key: &str| {
        Some(format!("{key} {:?}, not {:?}", then.get(key)?, now.get(key).filter(|now| then.get(key) != Some(now))?))
    };
    let differences: Vec<String> = ["cpu", "cores", "system"].into_iter().filter_map(differs).collect();
    (!differences.is_empty()).then(|| format!("other hardware ({})", differences.join("; ")))
}
