//! The check of a cut. It shares no logic with splitting and fusing, so that each tests the other.
//!
//! It is given the calls that would run, and numbers them in the order of the graph. Then it goes
//! through the ops as they were *declared*, and marks on a grid of each buffer the latest number that
//! read, wrote or accumulated each cell. A call that finds a later number from an earlier op would
//! overtake it. Grids have a line only where some region starts or ends, so they stay small.
//! Along a map they have a line at each element, and its regions are visited without being listed.

use std::collections::BTreeMap;

use super::{Along, Call, Loop, Mode, Reach, Tile};
use crate::{Access, Graph, Span};

/// A box of elements, or of iterations. Dimensions left out are whole.
type Region = Vec<Span>;

/// What is used of a buffer, by which declared op, and when.
struct Use<'a> {
    op: usize,
    time: u32,
    mode: Mode,
    what: What<'a>,
}

enum What<'a> {
    Access(&'a Region),
    Iterations(&'a Reach, Tile),
}

impl What<'_> {
    /// Calls `visit` with each box that it reaches.
    fn each_region(&self, visit: &mut impl FnMut(&Region) -> Result<(), String>) -> Result<(), String> {
        match self {
            Self::Access(region) => visit(region),
            Self::Iterations(reach, tile) => each_region(&reach.along, tile, &mut Region::new(), visit),
        }
    }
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
                            what: What::Access(&access.region),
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
                let what = What::Iterations(reach, call.tile);
                let mut declared = Vec::from_iter(&graph.ops()[op].accesses[reach.mode as usize]);
                declared.retain(|access| access.buffer == reach.buffer);
                declared.sort_by_key(|access| first_of(&access.region));
                what.each_region(&mut |region| check_declared(graph, (op, &declared), reach, region)).map_err(blame)?;
                uses.entry(&reach.buffer).or_default().push(Use { op: call.op, time, mode: reach.mode, what });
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

/// Calls `visit` with each box that the iterations of `tile` reach, whose leading dimensions are `region`.
fn each_region(
    along: &[Along],
    tile: &Tile,
    region: &mut Region,
    visit: &mut impl FnMut(&Region) -> Result<(), String>,
) -> Result<(), String> {
    let Some((first, rest)) = along.split_first() else { return visit(region) };
    let between = |start: i64, end: i64| Span { start: start as usize, end: end as usize, step: 1 };
    let mut with = |span: Span| {
        region.push(span);
        let visited = if span.start < span.end { each_region(rest, tile, region, visit) } else { Ok(()) };
        region.pop();
        visited
    };
    match first {
        Along::Fixed(span) => with(*span),
        Along::Near { index, offsets } => {
            with(between(tile.from[*index] + offsets.start, tile.to[*index] + offsets.end - 1))
        }
        Along::Mapped { index, map, shift } => {
            let mut elements = map.entries(tile.range(*index)).iter().map(|&entry| i64::from(entry) + shift);
            elements.try_for_each(|element| with(between(element, element + 1)))
        }
    }
}

fn first_of(region: &Region) -> usize {
    region.first().map_or(0, |span| span.start)
}

/// The graph orders ops by what they declare, so that must hold all that they reach.
fn check_declared(
    graph: &Graph,
    (op, declared): (usize, &[&Access]),
    reach: &Reach,
    region: &Region,
) -> Result<(), String> {
    let holds = |outer: &Region| {
        outer.iter().enumerate().all(|(dimension, outer)| {
            let inner = region.get(dimension).unwrap_or(&Span::ALL);
            outer == inner || outer.step == 1 && outer.start <= inner.start && inner.end <= outer.end
        })
    };
    // They ascend, so the last that starts early enough is the likeliest.
    let early_enough = &declared[..declared.partition_point(|access| first_of(&access.region) <= first_of(region))];
    if early_enough.iter().rev().any(|access| holds(&access.region)) {
        return Ok(());
    }
    let access = Access { buffer: reach.buffer.clone(), region: region.clone() };
    Err(format!("op {:?} {} {access} without declaring it", graph.label(op), reach.mode.keyword()))
}

/// The cells between the lines at which some regions start and end.
struct Grid {
    /// For each dimension, ascending.
    lines: Vec<Vec<usize>>,
    /// For each dimension, how many of its first elements have a line each.
    dense: Vec<usize>,
}

impl Grid {
    fn new<'a>(all: impl Iterator<Item = &'a What<'a>>) -> Self {
        let mut lines: Vec<Vec<usize>> = Vec::new();
        let mut dense: Vec<usize> = Vec::new();
        for what in all {
            let spans = match what {
                What::Access(region) => Vec::from_iter(region.iter().map(|&span| (span, false))),
                What::Iterations(reach, tile) => Vec::from_iter(
                    reach.along.iter().map(|along| (along.hull(tile), matches!(along, Along::Mapped { .. }))),
                ),
            };
            lines.resize(lines.len().max(spans.len()), vec![0, usize::MAX]);
            dense.resize(lines.len(), 0);
            for ((lines, dense), (span, is_mapped)) in lines.iter_mut().zip(&mut dense).zip(spans) {
                lines.extend([span.start, span.end]);
                if is_mapped {
                    *dense = span.end.max(*dense);
                } else if span.step > 1 && span.end != usize::MAX {
                    lines.extend((span.start..span.end).step_by(span.step).flat_map(|index| [index, index + 1]));
                }
            }
        }
        for (lines, &dense) in lines.iter_mut().zip(&dense) {
            lines.extend(0..dense);
            lines.sort();
            lines.dedup();
        }
        Self { lines, dense }
    }

    fn len(&self) -> usize {
        self.lines.iter().map(|lines| lines.len() - 1).product()
    }

    /// Calls `visit` with the number of each cell of a region, within the cell `outer` of the dimensions before `dimension`.
    fn each_cell(&self, region: &Region, dimension: usize, outer: usize, visit: &mut impl FnMut(usize)) {
        let Some(lines) = self.lines.get(dimension) else { return visit(outer) };
        let span = region.get(dimension).unwrap_or(&Span::ALL);
        let place = |line: usize| {
            if line < self.dense[dimension] { line } else { lines.partition_point(|&other| other < line) }
        };
        for place in place(span.start)..place(span.end) {
            if span.step == 1 || span.end == usize::MAX || span.contains(lines[place]) {
                self.each_cell(region, dimension + 1, outer * (lines.len() - 1) + place, visit);
            }
        }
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
    let grid = Grid::new(Vec::from_iter(regions.iter().chain([&all]).map(What::Access)).iter());
    let (mut runs, mut wrong) = (vec![0u32; grid.len()], None);
    regions.iter().for_each(|region| grid.each_cell(region, 0, 0, &mut |cell| runs[cell] += 1));
    grid.each_cell(&all, 0, 0, &mut |cell| wrong = wrong.or((runs[cell] != 1).then_some(cell)));
    match wrong {
        Some(cell) => Err(format!("would run its iteration number {:?} {} times", grid.corner(cell), runs[cell])),
        None => Ok(()),
    }
}

fn check_order(graph: &Graph, buffer: &str, mut uses: Vec<Use>) -> Result<(), String> {
    if uses.iter().all(|used| used.mode == Mode::Reads) {
        return Ok(());
    }
    uses.sort_by_key(|used| (used.op, used.time));
    let grid = Grid::new(uses.iter().map(|used| &used.what));
    // For each cell and mode, the latest time at which it was used so, and by which op.
    let mut latest = vec![[(0u32, u32::MAX); 3]; grid.len()];
    for used in &uses {
        let rivals: &[Mode] = match used.mode {
            Mode::Reads => &[Mode::Writes, Mode::Accumulates],
            Mode::Writes => &Mode::ALL,
            Mode::Accumulates => &[Mode::Reads, Mode::Writes],
        };
        let mut clash = None;
        let mut mark = |cell: usize| {
            for &rival in rivals {
                let (time, op) = latest[cell][rival as usize];
                if time > used.time || op as usize == used.op && time != used.time {
                    clash.get_or_insert((cell, op as usize));
                }
            }
            let entry = &mut latest[cell][used.mode as usize];
            *entry = (*entry).max((used.time, used.op as u32));
        };
        used.what.each_region(&mut |region| {
            grid.each_cell(region, 0, 0, &mut mark);
            Ok(())
        })?;
        if let Some((cell, other)) = clash {
            let (own, other, element) = (graph.label(used.op), graph.label(other), grid.corner(cell));
            return Err(format!("{own:?} and {other:?} would meet out of order at {buffer}{element:?}"));
        }
    }
    Ok(())
}
