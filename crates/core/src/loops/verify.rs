//! The check of a cut. It shares no logic with splitting and fusing, so that each tests the other.
//!
//! It is given the calls that would run, and numbers them in the order of the graph. Then it goes
//! through the ops as they were *declared*, and marks on a grid of each buffer the latest number that
//! read, wrote or accumulated each cell. A call that finds a later number from an earlier op would
//! overtake it. Grids have a line only where some region starts or ends, so they stay small.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use super::{Along, Call, Loop, Mode, Reach, Tile};
use crate::{Graph, Span};

/// A box of elements, or of iterations. Dimensions left out are whole.
type Region = Vec<Span>;

/// One region that is used, by which declared op, and when.
struct Use {
    op: usize,
    time: u32,
    mode: Mode,
    region: Region,
}

/// Checks that the pieces of one cut do each iteration of the loops in `cut` once, that they keep the declared
/// order of all conflicting accesses, and that each piece reaches only what it declares to `graph`.
///
/// `loops` has an entry for each declared op, and `pieces` the calls of each piece's op.
///
/// # Errors
/// With the first fault.
pub fn verify(graph: &Graph, loops: &[Option<Loop>], cut: &[usize], pieces: &[(usize, &[Call])]) -> Result<(), String> {
    let blame = |fault: String| format!("a cut of the loops is wrong, which is a fault in Khumbu: {fault}");
    let (Some(&first), Some(&last)) = (cut.first(), cut.last()) else { return Ok(()) };
    let mut uses: BTreeMap<&str, Vec<Use>> = BTreeMap::new();
    let mut tiles: BTreeMap<usize, Vec<Tile>> = cut.iter().map(|&op| (op, Vec::new())).collect();
    let mut time = 0;
    for op in graph.declared_order() {
        let whole = loops.get(op).and_then(Option::as_ref).map(|declared| [Call { op, tile: declared.whole() }]);
        let calls = match (pieces.iter().find(|piece| piece.0 == op), &whole) {
            (Some(piece), _) => piece.1,
            _ if cut.contains(&op) || !(first..=last).contains(&op) => continue,
            (None, Some(whole)) => whole,
            (None, None) => {
                time += 1;
                for (list, mode) in graph.ops()[op].accesses.iter().zip(Mode::ALL) {
                    for access in list {
                        uses.entry(&access.buffer).or_default().push(Use {
                            op,
                            time,
                            mode,
                            region: access.region.clone(),
                        });
                    }
                }
                continue;
            }
        };
        for call in calls.iter().filter(|call| !call.tile.is_empty()) {
            time += 1;
            let declared = loops[call.op].as_ref().ok_or_else(|| blame("it calls an op that is no loop".into()))?;
            if call.op != op {
                check_inside(declared, call)
                    .map_err(|fault| blame(format!("loop {:?} {fault}", graph.label(call.op))))?;
                tiles.get_mut(&call.op).ok_or_else(|| blame("it calls another loop".into()))?.push(call.tile);
            }
            for reach in &declared.reaches {
                for region in regions(reach, &call.tile) {
                    check_declared(graph, op, reach, &region).map_err(blame)?;
                    uses.entry(&reach.buffer).or_default().push(Use { op: call.op, time, mode: reach.mode, region });
                }
            }
        }
    }
    for (op, tiles) in tiles {
        let whole = loops[op].as_ref().ok_or_else(|| blame("it cuts an op that is no loop".into()))?.whole();
        check_once(&whole, &tiles).map_err(|fault| blame(format!("loop {:?} {fault}", graph.label(op))))?;
    }
    uses.into_iter().try_for_each(|(buffer, uses)| check_order(graph, buffer, uses)).map_err(blame)
}

fn check_inside(declared: &Loop, call: &Call) -> Result<(), String> {
    let (whole, Tile { from, to }) = (declared.whole(), call.tile);
    match (0..from.len()).all(|index| whole.from[index] <= from[index] && to[index] <= whole.to[index]) {
        true => Ok(()),
        false => Err(format!("would run from {from:?} to {to:?}, outside its iterations")),
    }
}

/// The boxes that the iterations of `tile` reach.
fn regions(reach: &Reach, tile: &Tile) -> Vec<Region> {
    let between = |start: i64, end: i64| Span { start: start as usize, end: end as usize, step: 1 };
    let mut regions = vec![Region::new()];
    for along in &reach.along {
        let spans = match along {
            Along::Fixed(span) => vec![*span],
            Along::Near { index, offsets } => {
                vec![between(tile.from[*index] + offsets.start, tile.to[*index] + offsets.end - 1)]
            }
            Along::Mapped { index, map, shift } => {
                let runs = consecutive(map.entries(tile.range(*index)));
                runs.into_iter().map(|(start, end)| between(start + shift, end + shift)).collect()
            }
        };
        let spans = spans.iter().filter(|span| span.start < span.end);
        regions = spans.flat_map(|&span| regions.iter().map(move |region| [region, &[span][..]].concat())).collect();
    }
    regions
}

/// The start and the end of each run of consecutive numbers among `entries`.
fn consecutive(entries: &[u32]) -> Vec<(i64, i64)> {
    let (Some(&least), Some(&greatest)) = (entries.iter().min(), entries.iter().max()) else { return Vec::new() };
    let mut seen = FixedBitSet::with_capacity((greatest - least) as usize + 1);
    seen.extend(entries.iter().map(|entry| (entry - least) as usize));
    let sorted: Vec<i64> = seen.ones().map(|place| place as i64 + i64::from(least)).collect();
    sorted.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1] + 1)).collect()
}

/// The graph orders ops by what they declare, so that must hold all that they reach.
fn check_declared(graph: &Graph, op: usize, reach: &Reach, region: &Region) -> Result<(), String> {
    let holds = |outer: &Region| {
        outer.iter().enumerate().all(|(dimension, outer)| {
            let inner = region.get(dimension).unwrap_or(&Span::ALL);
            outer == inner || outer.step == 1 && outer.start <= inner.start && inner.end <= outer.end
        })
    };
    let declared = &graph.ops()[op].accesses[reach.mode as usize];
    if declared.iter().any(|access| access.buffer == reach.buffer && holds(&access.region)) {
        return Ok(());
    }
    let access = crate::Access { buffer: reach.buffer.clone(), region: region.clone() };
    Err(format!("op {:?} {} {access} without declaring it", graph.label(op), reach.mode.keyword()))
}

/// The cells between the lines at which some regions start and end.
struct Grid {
    /// For each dimension, ascending.
    lines: Vec<Vec<usize>>,
}

impl Grid {
    fn new<'a>(regions: impl Iterator<Item = &'a Region>) -> Self {
        let mut lines: Vec<Vec<usize>> = Vec::new();
        for region in regions {
            lines.resize(lines.len().max(region.len()), vec![0, usize::MAX]);
            for (lines, span) in lines.iter_mut().zip(region) {
                lines.extend([span.start, span.end]);
                if span.step > 1 && span.end != usize::MAX {
                    lines.extend((span.start..span.end).step_by(span.step).flat_map(|index| [index, index + 1]));
                }
            }
        }
        for lines in &mut lines {
            lines.sort_unstable();
            lines.dedup();
        }
        Self { lines }
    }

    fn len(&self) -> usize {
        self.lines.iter().map(|lines| lines.len() - 1).product()
    }

    /// The numbers of the cells that make up a region.
    fn cells(&self, region: &Region) -> Vec<usize> {
        let mut cells = vec![0];
        for (dimension, lines) in self.lines.iter().enumerate() {
            let span = region.get(dimension).unwrap_or(&Span::ALL);
            let place = |line: usize| lines.partition_point(|&other| other < line);
            let is_taken = |&place: &usize| span.end == usize::MAX || span.contains(lines[place]);
            let own: Vec<usize> = (place(span.start)..place(span.end)).filter(is_taken).collect();
            cells =
                cells.iter().flat_map(|outer| own.iter().map(move |place| outer * (lines.len() - 1) + place)).collect();
        }
        cells
    }

    /// The first element of a cell.
    fn corner(&self, mut cell: usize) -> Vec<usize> {
        let mut corner = Vec::new();
        for lines in self.lines.iter().rev() {
            corner.insert(0, lines[cell % (lines.len() - 1)]);
            cell /= lines.len() - 1;
        }
        corner
    }
}

fn check_once(whole: &Tile, tiles: &[Tile]) -> Result<(), String> {
    let region = |tile: &Tile| -> Region {
        let place = |index: usize, value: i64| (value - whole.from[index]) as usize;
        let span =
            |index: usize| Span { start: place(index, tile.from[index]), end: place(index, tile.to[index]), step: 1 };
        (0..whole.from.len()).map(span).collect()
    };
    let (all, regions) = (region(whole), tiles.iter().map(region).collect::<Vec<_>>());
    let grid = Grid::new(regions.iter().chain([&all]));
    let mut runs = vec![0u32; grid.len()];
    regions.iter().flat_map(|region| grid.cells(region)).for_each(|cell| runs[cell] += 1);
    match grid.cells(&all).into_iter().find(|&cell| runs[cell] != 1) {
        Some(cell) => Err(format!("would run its iteration number {:?} {} times", grid.corner(cell), runs[cell])),
        None => Ok(()),
    }
}

fn check_order(graph: &Graph, buffer: &str, mut uses: Vec<Use>) -> Result<(), String> {
    if uses.iter().all(|used| used.mode == Mode::Reads) {
        return Ok(());
    }
    uses.sort_by_key(|used| (used.op, used.time));
    let grid = Grid::new(uses.iter().map(|used| &used.region));
    // For each cell and mode, the latest time at which it was used so, and by which op.
    let mut latest = vec![[(0u32, u32::MAX); 3]; grid.len()];
    for used in &uses {
        let rivals: &[Mode] = match used.mode {
            Mode::Reads => &[Mode::Writes, Mode::Accumulates],
            Mode::Writes => &Mode::ALL,
            Mode::Accumulates => &[Mode::Reads, Mode::Writes],
        };
        for cell in grid.cells(&used.region) {
            for &rival in rivals {
                let (time, op) = latest[cell][rival as usize];
                let is_own = op as usize == used.op;
                if time > used.time || is_own && time != used.time {
                    let (own, other) = (graph.label(used.op), graph.label(op as usize));
                    let element = grid.corner(cell);
                    return Err(format!("{own:?} and {other:?} would meet out of order at {buffer}{element:?}"));
                }
            }
            let entry = &mut latest[cell][used.mode as usize];
            *entry = (*entry).max((used.time, used.op as u32));
        }
    }
    Ok(())
}
