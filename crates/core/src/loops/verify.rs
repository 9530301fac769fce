//! The check of a cut. It shares no logic with splitting and fusing, so that each tests the other.
//!
//! It is given the calls that would run, and numbers them in the order of the graph. Then it goes
//! through the ops as they were *declared*, and marks on a grid of each buffer the latest number that
//! read, wrote or accumulated each cell. A call that finds a later number from an earlier op would
//! overtake it. Grids have a line only where some region starts or ends, so they stay small.
//! Along a map they have a line at each element, and its regions are visited without being listed.

use std::collections::BTreeMap;

use super::{Along, Call, Ends, Loop, Mode, Reach, Tile};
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

/// What has run so far, in the order of running.
struct Ledger<'a> {
    graph: &'a Graph,
    loops: &'a [Option<Loop>],
    time: u32,
    uses: BTreeMap<&'a str, Vec<Use<'a>>>,
    /// For each loop that is cut, its calls.
    tiles: BTreeMap<usize, Vec<Tile>>,
}

impl<'a> Ledger<'a> {
    fn new(graph: &'a Graph, loops: &'a [Option<Loop>], cut: &[usize]) -> Self {
        Self { graph, loops, time: 0, uses: BTreeMap::new(), tiles: cut.iter().map(|&op| (op, Vec::new())).collect() }
    }

    fn declared(&self, op: usize) -> Result<&'a Loop, String> {
        self.loops.get(op).and_then(Option::as_ref).ok_or_else(|| "it cuts an op that is no loop".into())
    }

    /// Runs an op that is not cut.
    fn run_whole(&mut self, op: usize) {
        if let Ok(declared) = self.declared(op) {
            return self.run_iterations(declared, &Call { op, tile: declared.whole() });
        }
        self.time += 1;
        for (list, mode) in self.graph.ops()[op].accesses.iter().zip(Mode::ALL) {
            for access in list {
                let used = Use { op, time: self.time, mode, what: What::Access(&access.region) };
                self.uses.entry(&access.buffer).or_default().push(used);
            }
        }
    }

    /// Runs a part of a loop that is cut.
    fn run_part(&mut self, call: &Call) -> Result<(), String> {
        let declared = self.declared(call.op)?;
        check_inside(declared, call).map_err(|fault| format!("loop {:?} {fault}", self.graph.label(call.op)))?;
        self.tiles.get_mut(&call.op).ok_or("it calls another loop")?.push(call.tile);
        self.run_iterations(declared, call);
        Ok(())
    }

    fn run_iterations(&mut self, declared: &'a Loop, call: &Call) {
        self.time += 1;
        for reach in declared.reaches.iter().filter(|_| !call.tile.is_empty()) {
            let used = Use { op: call.op, time: self.time, mode: reach.mode, what: What::Iterations(reach, call.tile) };
            self.uses.entry(&reach.buffer).or_default().push(used);
        }
    }

    /// Checks that each iteration has run once, and that all conflicting accesses have kept their declared order.
    fn close(self) -> Result<(), String> {
        for (&op, tiles) in &self.tiles {
            let declared = self.declared(op)?;
            check_once(&declared.whole(), tiles)
                .and_then(|()| check_ascending(declared, tiles))
                .map_err(|fault| format!("loop {:?} {fault}", self.graph.label(op)))?;
        }
        self.uses.into_iter().try_for_each(|(buffer, uses)| check_order(self.graph, self.loops, buffer, uses))
    }
}

fn blame(fault: String) -> String {
    format!("a cut of the loops is wrong, which is a fault in Khumbu: {fault}")
}

/// Checks that the pieces of one cut do each iteration of the loops in `cut` once, that they keep the declared
/// order of all conflicting accesses, and that each piece reaches only what it declares to `graph`.
///
/// `loops` has an entry for each declared op, and `pieces` the calls of each piece's op.
///
/// # Errors
/// With the first fault.
pub fn verify(graph: &Graph, loops: &[Option<Loop>], cut: &[usize], pieces: &[(usize, &[Call])]) -> Result<(), String> {
    let (Some(&first), Some(&last)) = (cut.first(), cut.last()) else { return Ok(()) };
    let mut ledger = Ledger::new(graph, loops, cut);
    for op in graph.declared_order() {
        let Some((_, calls)) = pieces.iter().find(|piece| piece.0 == op) else {
            if (first..=last).contains(&op) && !cut.contains(&op) {
                ledger.run_whole(op);
            }
            continue;
        };
        for call in calls.iter().filter(|call| !call.tile.is_empty()) {
            ledger.run_part(call).map_err(blame)?;
            for reach in &ledger.declared(call.op).map_err(blame)?.reaches {
                let mut declared = Vec::from_iter(&graph.ops()[op].accesses[reach.mode as usize]);
                declared.retain(|access| access.buffer == reach.buffer);
                declared.sort_by_key(|access| first_of(&access.region));
                let mut check = |region: &Region| check_declared(graph, (op, &declared), reach, region);
                What::Iterations(reach, call.tile).each_region(&mut check).map_err(blame)?;
            }
        }
    }
    ledger.close().map_err(blame)
}

/// Checks steps that run together, of which `graph` has all ops in turn. `first` runs before any op, and then each op runs in
/// its place: whole, or if `rest` lists it, only those iterations.
pub(super) fn verify_batch(
    graph: &Graph,
    loops: &[Option<Loop>],
    first: &[Call],
    rest: &BTreeMap<usize, Vec<Tile>>,
) -> Result<(), String> {
    let mut ledger = Ledger::new(graph, loops, &Vec::from_iter(rest.keys().copied()));
    first.iter().try_for_each(|call| ledger.run_part(call)).map_err(blame)?;
    for op in 0..graph.ops().len() {
        match rest.get(&op) {
            Some(tiles) => tiles.iter().try_for_each(|&tile| ledger.run_part(&Call { op, tile })).map_err(blame)?,
            None => ledger.run_whole(op),
        }
    }
    ledger.close().map_err(blame)
}

fn check_ascending(declared: &Loop, tiles: &[Tile]) -> Result<(), String> {
    let is_wrong = |index: usize| tiles.windows(2).any(|pair| pair[0].to[index] != pair[1].from[index]);
    if declared.order.is_some_and(is_wrong) { Err("would not run in its order".into()) } else { Ok(()) }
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
        Along::Near { index, offsets, ends } => {
            let (first, last) = (tile.from[*index] + offsets.start, tile.to[*index] + offsets.end - 2);
            match *ends {
                Ends::Inside => with(between(first, last + 1)),
                Ends::Clamped(size) => with(between(first.clamp(0, size - 1), last.clamp(0, size - 1) + 1)),
                Ends::Periodic(size) => [-size, 0, size].into_iter().try_for_each(|shift| {
                    with(between((first + shift).clamp(0, size), (last + 1 + shift).clamp(0, size)))
                }),
            }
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
            // A reach that wraps around has ends inside its hull.
            let mut wrapped = Vec::new();
            if let What::Iterations(reach, tile) = what {
                for (dimension, along) in reach.along.iter().enumerate() {
                    if let &Along::Near { index, ref offsets, ends: Ends::Periodic(size) } = along {
                        let ends = [tile.from[index] + offsets.start, tile.to[index] + offsets.end - 1];
                        wrapped.extend(ends.map(|end| (dimension, end.rem_euclid(size) as usize)));
                    }
                }
            }
            let spans = match what {
                What::Access(region) => Vec::from_iter(region.iter().map(|&span| (span, false))),
                What::Iterations(reach, tile) => Vec::from_iter(
                    reach.along.iter().map(|along| (along.hull(tile), matches!(along, Along::Mapped { .. }))),
                ),
            };
            lines.resize(lines.len().max(spans.len()), vec![0, usize::MAX]);
            dense.resize(lines.len(), 0);
            wrapped.into_iter().for_each(|(dimension, line)| lines[dimension].push(line));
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

fn check_order(graph: &Graph, loops: &[Option<Loop>], buffer: &str, mut uses: Vec<Use>) -> Result<(), String> {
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
        let has_order = loops.get(used.op).and_then(Option::as_ref).is_some_and(|declared| declared.order.is_some());
        let mut clash = None;
        let mut mark = |cell: usize| {
            for &rival in rivals {
                let (time, op) = latest[cell][rival as usize];
                if time > used.time || op as usize == used.op && time != used.time && !has_order {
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
