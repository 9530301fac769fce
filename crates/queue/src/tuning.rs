//! Finds the best size of tile for each sequence of nests, on the runs that the program makes anyway.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::say;

/// How many bytes of all its arrays together a tile covers. The first suits most caches, and the last fuses nothing.
const TILES: [i64; 4] = [1 << 19, 1 << 22, 1 << 20, i64::MAX];
const UNFUSED: usize = TILES.len() - 1;
/// The tile for each of a sequence's first runs. Each has two, as one run may be disturbed. The first guess has more,
/// so that a rare sequence loses little.
const TRIALS: [usize; 10] = [0, 0, 0, 1, 2, UNFUSED, 0, 1, 2, UNFUSED];
/// A tile that took so many percent of the best time has no second run.
const HOPELESS_PERCENT: u128 = 140;
/// Of a second, in nanoseconds. The verdict shows no less.
const HUNDREDTH: i128 = 10_000_000;
/// Times are kept for this many iterations, so that they are whole numbers of nanoseconds.
const PER: u128 = 1 << 20;

#[derive(Default)]
struct Sequence {
    runs: usize,
    /// The least time with each tile.
    fastest: [Option<u128>; TILES.len()],
    winner: Option<usize>,
    is_loaded: bool,
    /// The iterations that ran with each tile.
    work: [u128; TILES.len()],
}

impl Sequence {
    fn trial(&self) -> usize {
        let (tile, best) = (TRIALS[self.runs], self.fastest.iter().flatten().min());
        let is_hopeless = self.fastest[tile].zip(best).is_some_and(|(time, best)| time * 100 > best * HOPELESS_PERCENT);
        if is_hopeless { 0 } else { tile }
    }

    /// The nanoseconds that fusing saved, by the fastest runs with and without it.
    fn saved(&self) -> Option<i128> {
        let unfused = self.fastest[UNFUSED].filter(|_| self.winner.is_some())? as i128;
        let each = self.fastest.iter().zip(self.work);
        Some(each.filter_map(|(time, work)| Some((unfused - (*time)? as i128) * work as i128 / PER as i128)).sum())
    }
}

pub(crate) struct Tuning {
    sequences: HashMap<u64, Sequence>,
    /// It has a small file for each sequence, so that ranks and jobs can share it without locks.
    folder: Option<PathBuf>,
    start: Instant,
}

impl Tuning {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { sequences: HashMap::new(), folder, start: Instant::now() }
    }

    /// Calls `run` with the bytes of a tile for the sequence `key`, which has `work` iterations. Fusing wins only if
    /// it saves more than `percent` of the time. It returns false if fusing had lost already.
    pub fn run(&mut self, key: u64, work: i64, percent: u128, run: impl FnOnce(i64)) -> bool {
        let path = || Some(self.folder.as_ref()?.join(format!("{key:016x}.tile")));
        let sequence = self.sequences.entry(key).or_insert_with(|| {
            let saved = path().and_then(|path| std::fs::read_to_string(path).ok()?.trim().parse::<i64>().ok());
            let winner = TILES.iter().position(|&tile| Some(tile) == saved);
            Sequence { winner, is_loaded: winner.is_some(), ..Sequence::default() }
        });
        let tile = sequence.winner.unwrap_or_else(|| sequence.trial());
        let start = Instant::now();
        run(TILES[tile]);
        sequence.work[tile] += work as u128;
        sequence.runs += 1;
        if sequence.winner.is_some() {
            return tile != UNFUSED;
        }
        let time = start.elapsed().as_nanos() * PER / work.max(1) as u128;
        sequence.fastest[tile] = Some(sequence.fastest[tile].map_or(time, |fastest| fastest.min(time)));

        if sequence.runs == TRIALS.len() {
            let handicap = |tile: usize| if tile == UNFUSED { 100 - percent } else { 100 };
            let winner = (0..TILES.len())
                .min_by_key(|&tile| sequence.fastest[tile].map(|time| time * handicap(tile)))
                .unwrap_or(0);
            sequence.winner = Some(winner);
            if let Some(path) = path()
                && let Err(cause) = save(&path, TILES[winner])
            {
                say(format_args!("cannot save a winner as {}: {cause}", path.display()));
                self.folder = None;
            }
        }
        true
    }

    /// Whether some sequences have recurred, and fusing has lost in all of them.
    pub fn is_in_vain(&self) -> bool {
        let mut recurring = self.sequences.values().filter(|sequence| sequence.runs >= TRIALS.len() / 2).peekable();
        recurring.peek().is_some() && recurring.all(|sequence| sequence.winner == Some(UNFUSED))
    }

    /// What the job gained.
    pub fn verdict(&self, nests: u64) -> String {
        if nests == 0 {
            return "no nest was large enough to defer".into();
        }
        let count = |is: fn(&Sequence) -> bool| self.sequences.values().filter(|sequence| is(sequence)).count();
        let (tuned, loaded) =
            (count(|sequence| sequence.winner.is_some() && !sequence.is_loaded), count(|sequence| sequence.is_loaded));
        let seconds = |time: Duration| format!("{}.{:02} s", time.as_secs(), time.subsec_millis() / 10);
        let gain = match self.sequences.values().filter_map(Sequence::saved).reduce(|a, b| a + b) {
            _ if loaded > 0 => String::new(),
            None => "; too few runs to measure a gain".into(),
            Some(..HUNDREDTH) => "; fusing gained nothing".into(),
            Some(saved) => {
                let (saved, all) = (seconds(Duration::from_nanos(saved as u64)), seconds(self.start.elapsed()));
                format!("; fusing saved about {saved}, in a run of {all}")
            }
        };
        format!("deferred {nests} nests, tuned {tuned} sequences and loaded {loaded}{gain}")
    }
}

/// A reader that meets half a file finds no tile in it, and tunes.
fn save(path: &std::path::Path, tile: i64) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    std::fs::write(path, format!("{tile}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a sequence once, and returns its tile.
    fn tile(tuning: &mut Tuning, key: u64) -> i64 {
        let mut given = 0;
        tuning.run(key, 1, 0, |tile| given = tile);
        given
    }

    #[test]
    fn a_later_job_starts_from_the_winners_and_stops_deferring_only_if_none_fuses() {
        let folder = tempfile::tempdir().unwrap();
        let job = || Tuning::new(Some(folder.path().join("new")));
        let mut first = job();
        let tried = Vec::from_iter(TRIALS.iter().map(|_| tile(&mut first, 1)));
        assert!(TILES.iter().all(|tile| tried.contains(tile)));
        assert_eq!(tile(&mut job(), 1), tile(&mut first, 1));

        for (key, text) in [(2, TILES[UNFUSED].to_string()), (3, TILES[1].to_string()), (4, "damaged".into())] {
            std::fs::write(folder.path().join(format!("new/{key:016x}.tile")), text).unwrap();
        }
        let mut later = job();
        assert_eq!(tile(&mut later, 4), TILES[0]);
        assert!(TRIALS.iter().all(|_| tile(&mut later, 2) == TILES[UNFUSED]) && later.is_in_vain());
        assert!(TRIALS.iter().all(|_| tile(&mut later, 3) == TILES[1]) && !later.is_in_vain());
    }
}
