//! Replays plans in SimGrid, to rank algorithms on a machine that one does not have.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use khumbu_comm::Error;

use crate::{Algorithm, Result, Shape, Step};

/// A simulated machine, with one rank on each host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Platform {
    /// Hosts that each have one link to a switch of unlimited capacity.
    Flat {
        /// A link's latency, in seconds.
        latency: f64,
        /// Its bandwidth each way, in bytes a second.
        bandwidth: f64,
    },
    /// A SimGrid platform file. Ranks are dealt to its hosts in turn.
    File(PathBuf),
}

impl Platform {
    /// Replays on `ranks` what `trace` writes for each, and returns the simulated seconds until the
    /// last is done. `options` go to `smpirun`.
    #[doc(hidden)]
    pub fn replay(
        &self,
        ranks: usize,
        options: &[&str],
        trace: impl Fn(usize, &mut dyn Write) -> io::Result<()>,
    ) -> Result<f64> {
        let prepare = |folder: &Path| {
            let mut out = BufWriter::new(std::fs::File::create(folder.join("trace.txt"))?);
            for rank in 0..ranks {
                writeln!(out, "{rank} init")?;
                trace(rank, &mut out)?;
                writeln!(out, "{rank} finalize")?;
            }
            out.flush()?;
            std::fs::write(folder.join("list.txt"), "trace.txt\n")?;
            match self {
                Self::File(path) => std::fs::copy(path, folder.join("platform.xml")).map(drop),
                Self::Flat { latency, bandwidth } => {
                    std::fs::write(folder.join("platform.xml"), flat(ranks, *latency, *bandwidth))
                }
            }
        };
        let failed = |cause: io::Error| Error::System(format!("cannot prepare the simulation: {cause}"));
        let folder = tempfile::tempdir().map_err(failed)?;
        prepare(folder.path()).map_err(failed)?;
        let mut smpirun = Command::new("smpirun");
        smpirun.current_dir(folder.path()).args([
            "-np",
            &ranks.to_string(),
            "-platform",
            "platform.xml",
            "-replay",
            "list.txt",
        ]);
        let output = smpirun.args(["--log=root.fmt:%.12r|%m%n", "--cfg=smpi/simulate-computation:no"]).args(options).output().map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::System("SimGrid's smpirun is not on the PATH; on Debian or Ubuntu, install it with `apt install libsimgrid-dev`".into()),
            _ => failed(cause),
        })?;
        // A deadlock ends with status 0, so only the closing line counts as success.
        let log = String::from_utf8_lossy(&output.stderr);
        let end = log
            .lines()
            .find_map(|line| line.split_once("|Simulation time")?.0.parse().ok())
            .filter(|_| !log.contains("Deadlock"));
        let complaints =
            || log.lines().filter(|line| !line.contains("Configuration change")).take(6).collect::<Vec<_>>().join("\n");
        end.ok_or_else(|| {
            let said = format!("{}{}", String::from_utf8_lossy(&output.stdout), complaints());
            match self {
                Self::File(path) => {
                    Error::Usage(format!("{}: SimGrid failed on this platform:\n{said}", path.display()))
                }
                Self::Flat { .. } => Error::System(format!("SimGrid failed:\n{said}")),
            }
        })
    }
}

fn flat(hosts: usize, latency: f64, bandwidth: f64) -> String {
    // SimGrid's parser compares this line to the letter. It fetches nothing.
    let doctype = r#"<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">"#;
    let cluster = format!(
        r#"<cluster id="flat" prefix="host-" suffix="" radical="0-{}" speed="1Gf" bw="{bandwidth}Bps" lat="{latency}s"/>"#,
        hosts - 1
    );
    format!("<?xml version='1.0'?>\n{doctype}\n<platform version=\"4.1\">\n{cluster}\n</platform>\n")
}

/// The simulated seconds of one call, with the shape's count in bytes. Only messages take time:
/// copies and reductions are free.
///
/// # Errors
/// If the algorithm does not apply, or SimGrid is missing or fails.
pub fn simulate(algorithm: &Algorithm, shape: &Shape, platform: &Platform) -> Result<f64> {
    let shape = Shape { segment: crate::runner::SEGMENT_BYTES, ..*shape };
    algorithm.plan(&shape, 0).map_err(Error::Usage)?;
    platform.replay(shape.ranks, &[], |rank, out| {
        for step in algorithm.plan(&shape, rank).map_err(io::Error::other)?.steps {
            let Step::Round { sends, receives } = step else { continue };
            for (verb, transfers) in [("irecv", receives), ("isend", sends)] {
                transfers
                    .iter()
                    .try_for_each(|(peer, place)| writeln!(out, "{rank} {verb} {peer} 0 {}", place.length))?;
            }
            writeln!(out, "{rank} waitall")?;
        }
        Ok(())
    })
}
