//! Replays plans in SimGrid, to rank algorithms on a machine that one does not have.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use khumbu_comm::Error;

use crate::{Algorithm, Result, Shape, Step};

/// A simulated machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Platform {
    /// A host for each rank, each with one link to a switch of unlimited capacity.
    Flat {
        /// A link's latency, in seconds.
        latency: f64,
        /// Its bandwidth each way, in bytes a second.
        bandwidth: f64,
    },
    /// A SimGrid platform file. Ranks are dealt to its hosts in turn, in the order of their names.
    File(PathBuf),
}

/// Each line of SimGrid's log is then the simulated time, a bar, and a message, with no backtraces.
const LOG_OPTIONS: [&str; 2] = ["--log=root.fmt:%.12r|%m%n", "--log=no_loc"];
/// The starts of messages that SimGrid logs when nothing is wrong.
const CHATTER: [&str; 4] = ["Configuration change", "You did not set the power", "[rank ", "Exiting now"];
/// SimGrid counts a message's elements in a C `int`, and overflows in silence.
const MOST_ELEMENTS: usize = i32::MAX as usize;
/// The number of `MPI_DOUBLE` in a trace. Elements are bytes otherwise.
const DOUBLE: u8 = 0;

/// What a replay logged: the simulated time of each message, and its text.
struct Log(Vec<(f64, String)>);

impl Log {
    fn parse(stderr: &str) -> Self {
        let entry = |line: &str| {
            let (time, message) = line.split_once('|')?;
            Some((time.parse().ok()?, message.into()))
        };
        Self(stderr.lines().filter_map(entry).collect())
    }

    fn messages(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(_, message)| message.as_str())
    }

    /// When the last rank was done. A deadlock ends with status 0, so only the closing line counts as success.
    fn end(&self) -> Option<f64> {
        let (time, _) = self.0.iter().find(|(_, message)| message.starts_with("Simulation time"))?;
        self.messages().all(|message| !message.contains("Deadlock")).then_some(*time)
    }

    fn complaint(&self) -> Option<String> {
        if self.messages().any(|message| message.contains("only 0 processes")) {
            return Some("it has no hosts".into());
        }
        let complaints = self.messages().filter(|message| !CHATTER.iter().any(|start| message.starts_with(start)));
        Some(complaints.take(3).collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty())
    }
}

type Trace<'a> = &'a dyn Fn(usize, &mut dyn Write) -> io::Result<()>;

impl Platform {
    /// The host of each rank. A platform with fewer hosts than ranks gives some hosts several.
    ///
    /// # Errors
    /// If SimGrid is missing, or cannot use the platform.
    pub fn placement(&self, ranks: usize) -> Result<Vec<String>> {
        let (_, log) = self.run(ranks, &["-map"], &|_, _| Ok(()))?;
        let host = |message: &str| Some(message.strip_prefix("[rank ")?.split_once("] -> ")?.1.into());
        Ok(log.messages().filter_map(host).collect())
    }

    /// Replays on `ranks` what `trace` writes for each, and returns the simulated seconds until the
    /// last is done. `options` go to `smpirun`.
    pub fn replay(
        &self,
        ranks: usize,
        options: &[&str],
        trace: impl Fn(usize, &mut dyn Write) -> io::Result<()>,
    ) -> Result<f64> {
        self.run(ranks, options, &trace).map(|(seconds, _)| seconds)
    }

    /// Writes the inputs of a replay into `folder`, and returns the path of the platform's file.
    fn prepare(&self, folder: &Path, ranks: usize, trace: Trace) -> io::Result<PathBuf> {
        let mut out = BufWriter::new(std::fs::File::create(folder.join("trace.txt"))?);
        for rank in 0..ranks {
            writeln!(out, "{rank} init")?;
            trace(rank, &mut out)?;
            writeln!(out, "{rank} finalize")?;
        }
        out.flush()?;
        std::fs::write(folder.join("list.txt"), "trace.txt\n")?;
        // SimGrid looks for the files that a platform names beside it, and in the working folder. So the
        // platform is read in place, and the caller's folder is linked: `smpirun` would split its path at spaces.
        std::os::unix::fs::symlink(std::env::current_dir()?, folder.join("caller"))?;
        match self {
            Self::File(path) => std::path::absolute(path),
            Self::Flat { latency, bandwidth } => {
                let path = folder.join("platform.xml");
                std::fs::write(&path, flat(ranks, *latency, *bandwidth)).map(|()| path)
            }
        }
    }

    fn run(&self, ranks: usize, options: &[&str], trace: Trace) -> Result<(f64, Log)> {
        let failed = |cause: io::Error| match cause.kind() {
            ErrorKind::InvalidInput => Error::Usage(cause.to_string()),
            _ => Error::System(format!("cannot prepare the simulation: {cause}")),
        };
        let folder = tempfile::tempdir().map_err(failed)?;
        let platform = self.prepare(folder.path(), ranks, trace).map_err(failed)?;
        let mut smpirun = Command::new("smpirun");
        smpirun.current_dir(folder.path()).arg("-platform").arg(platform);
        smpirun.args(["-np", &ranks.to_string(), "-replay", "list.txt"]).args(LOG_OPTIONS);
        smpirun.args(["--cfg=path:caller", "--cfg=smpi/simulate-computation:no"]).args(options);
        let output = smpirun.output().map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::System(
                "SimGrid's smpirun is not on the PATH; on Debian or Ubuntu, install it with `apt install libsimgrid-dev`"
                    .into(),
            ),
            _ => failed(cause),
        })?;

        let stderr = String::from_utf8_lossy(&output.stderr);
        let log = Log::parse(&stderr);
        if let Some(seconds) = log.end() {
            return Ok((seconds, log));
        }
        let said = log.complaint().unwrap_or_else(|| stderr.lines().last().unwrap_or("it gave no cause").into());
        Err(match self {
            Self::File(path) => Error::Usage(format!("{}: SimGrid failed on this platform: {said}", path.display())),
            Self::Flat { .. } => Error::System(format!("SimGrid failed: {said}")),
        })
    }
}

/// A message's size as a trace gives it. A long one is counted in doubles, and so gains up to 7 bytes.
fn traced_size(bytes: usize) -> Option<String> {
    if bytes <= MOST_ELEMENTS {
        return Some(bytes.to_string());
    }
    let doubles = bytes.div_ceil(size_of::<f64>());
    (doubles <= MOST_ELEMENTS).then(|| format!("{doubles} {DOUBLE}"))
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
/// If the algorithm does not apply, a message has 16 GiB or more, or SimGrid is missing or fails.
pub fn simulate(algorithm: &Algorithm, shape: &Shape, platform: &Platform) -> Result<f64> {
    let shape = Shape { segment: crate::runner::SEGMENT_BYTES, ..*shape };
    algorithm.plan(&shape, 0).map_err(Error::Usage)?;
    let too_long = |bytes: usize| {
        let cause = format!(
            "{} has a message of {bytes} bytes, and SimGrid replays only those below 16 GiB; \
             use smaller blocks, or other algorithms",
            algorithm.name()
        );
        io::Error::new(ErrorKind::InvalidInput, cause)
    };
    platform.replay(shape.ranks, &[], |rank, out| {
        for step in algorithm.plan(&shape, rank).map_err(io::Error::other)?.steps {
            let Step::Round { sends, receives } = step else { continue };
            for (verb, transfers) in [("irecv", receives), ("isend", sends)] {
                for (peer, place) in transfers {
                    let size = traced_size(place.length).ok_or_else(|| too_long(place.length))?;
                    writeln!(out, "{rank} {verb} {peer} 0 {size}")?;
                }
            }
            writeln!(out, "{rank} waitall")?;
        }
        Ok(())
    })
}
