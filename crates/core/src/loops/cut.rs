//! How cuts become ops and choices.
//!
//! The pieces of loops and their choices are added after all that was declared, so every declared op
//! and choice keeps its index. A piece has a place of its own in the declared order.

use crate::tables::{Guard, Node, Placed, Tables};
use crate::{Choice, ChoiceKind, Cut, GraphError, Key, Kind, MAX_OPS, Op, Part, Piece, Spec, Value};

/// The first value of a cut's choice, with which each loop runs as it was declared.
const WHOLE: &str = "whole";
const TIME_TILING: &str = "time tiling";

/// Refuses a cut that does not fit the `declared` ops, as one in a damaged file might not.
fn check(tables: &Tables, declared: usize, cut: &Cut) -> Result<Guard, &'static str> {
    let guard = cut.loops.first().and_then(|&op| tables.ops.get(op)).ok_or("has no loop")?.alternative;
    let is_free = guard.is_none_or(|(choice, _)| tables.cuts.iter().all(|other| other.choice != choice));
    let is_loop =
        |&op: &usize| op < declared && (tables.ops[op].kind, tables.ops[op].alternative) == (Kind::Device, guard);
    if !is_free || !cut.loops.is_sorted_by(|a, b| a < b) || !cut.loops.iter().all(is_loop) {
        return Err("names ops that are not loops of its own");
    }
    let fits = |piece: &Piece| {
        let counts = [piece.shares.len(), piece.over.len()];
        !piece.loops.is_empty()
            && counts == [piece.loops.len(); 2]
            && piece.loops.iter().chain([&piece.at]).all(|op| cut.loops.contains(op))
    };
    let is_lacking = |guess: crate::Guess| guess.way >= cut.ways.len() || guess.tile >= cut.tiles.len();
    let pieces = || cut.ways.iter().flat_map(|way| &way.pieces);
    if !pieces().all(fits) || cut.limits.contains(&0) || cut.guess.is_some_and(is_lacking) {
        return Err("has a piece that does not fit its loops");
    }
    let is_taken =
        |piece: &Piece| piece.part != Part::Whole && tables.ops[..declared].iter().any(|op| op.name == piece.name);
    if pieces().any(is_taken) {
        return Err("has a piece with the name of an op");
    }
    if tables.ops.len() + pieces().count() > MAX_OPS {
        return Err("passes the limit on the number of ops");
    }
    Ok(guard)
}

/// Adds the ops and choices of its cuts to the tables of a graph's declared ops.
pub(crate) fn add_cuts(spec: &Spec, tables: &mut Tables) -> Result<(), GraphError> {
    let declared = tables.ops.len();
    // For each declared op, the pieces that do some of it, and those that take its place.
    let (mut stand_ins, mut placed_at) = (vec![Vec::new(); declared], vec![Vec::new(); declared]);
    for (index, cut) in spec.cuts.iter().enumerate() {
        let place = [Key::Field("cut"), Key::Item(index)];
        let refuse = |fault: &str| GraphError::new(&place, format!("the cut of {:?} {fault}", cut.name));
        let guard = check(tables, declared, cut).map_err(refuse)?;
        let mut add_choice = |suffix: &str, values: Vec<Value>, is_parameter: bool| {
            let choice = Choice::new(ChoiceKind::Cut, format!("{}.{suffix}", cut.name), values);
            (!choice.values.is_empty())
                .then(|| tables.add_choice(Choice { is_parameter, guard, ..choice }, &place))
                .transpose()
        };
        let names = [WHOLE].into_iter().chain(cut.ways.iter().map(|way| way.name.as_str()));
        let choice = add_choice("cut", names.map(Value::from).collect(), false)?.expect("it has a first value");
        let tile = add_choice("tile", cut.tiles.clone(), true)?;
        let limit = add_choice("chain", cut.limits.iter().map(|&limit| limit.into()).collect(), true)?;

        let mut ops = Vec::new();
        for (way, value) in cut.ways.iter().zip(1..) {
            let first = tables.ops.len();
            for piece in &way.pieces {
                let own = [tile, limit.filter(|_| piece.loops.len() > 2)];
                let own = own.into_iter().flatten().filter(|_| piece.part == Part::TiledCore);
                let op = add_piece(tables, piece, &way.name, (choice, value), own);
                piece.loops.iter().for_each(|&whole| stand_ins[whole].push(op));
                placed_at[piece.at].push(op);
            }
            ops.push(first..tables.ops.len());
        }
        cut.loops.iter().for_each(|&op| tables.ops[op].alternative = Some((choice, 0)));
        tables.cuts.push(Placed { choice, tile, limit, ops });
    }

    tables.positions = vec![0; tables.ops.len()];
    let order = placed_at.iter().enumerate().flat_map(|(op, pieces)| pieces.iter().copied().chain([op]));
    order.enumerate().for_each(|(position, op)| tables.positions[op] = position);
    inherit_links(tables, &stand_ins);
    Ok(())
}

/// Adds the choice of whether steps run together, and its parameters.
pub(crate) fn add_time_tiling(spec: &Spec, tables: &mut Tables) -> Result<(), GraphError> {
    let Some(tiling) = &spec.time_tiling else { return Ok(()) };
    let (place, [count, tile]) = ([Key::Field("time_tiling")], tiling.guess.unwrap_or_default());
    if !spec.run_ahead || spec.cuts.is_empty() || count >= tiling.counts.len() || tile >= tiling.tiles.len() {
        let fault = "time tiling needs steps that run ahead, loops with cuts, a count and a tile";
        return Err(GraphError::new(&place, fault.into()));
    }
    let choice =
        tables.add_choice(Choice::new(ChoiceKind::Cut, TIME_TILING, vec!["off".into(), "on".into()]), &place)?;
    tables.time_tiling = Some(choice);
    let counts = tiling.counts.iter().map(|&count| count.into()).collect();
    for (name, values) in [("steps", counts), ("tile", tiling.tiles.clone())] {
        let parameter = Choice::new(ChoiceKind::Cut, format!("{TIME_TILING}.{name}"), values);
        tables.add_choice(Choice { is_parameter: true, guard: Some((choice, 1)), ..parameter }, &place)?;
    }
    Ok(())
}

/// Adds the op of a piece. It reads its loops' parameters, and `own`.
fn add_piece(
    tables: &mut Tables,
    piece: &Piece,
    way: &str,
    alternative: (usize, usize),
    own: impl Iterator<Item = usize>,
) -> usize {
    let (index, first) = (tables.ops.len(), &tables.ops[piece.loops[0]]);
    let mut parameters: Vec<usize> =
        piece.loops.iter().flat_map(|&op| tables.ops[op].parameters.clone()).chain(own).collect();
    parameters.sort_unstable();
    parameters.dedup();
    parameters.iter().for_each(|&parameter| tables.choices[parameter].readers.push(index));
    let op = Op {
        name: piece.name.clone(),
        path: format!("{}/{way}/{}", first.path, piece.name),
        parameters,
        alternative: Some(alternative),
        replayable: piece.loops.iter().all(|&op| tables.ops[op].replayable),
        accesses: [&piece.reads, &piece.writes, &piece.accumulates].map(Vec::clone),
        ..first.clone()
    };
    tables.ops.push(op);
    index
}

/// Gives each piece the explicit edges of its loops.
fn inherit_links(tables: &mut Tables, stand_ins: &[Vec<usize>]) {
    let all = |node: Node| {
        let pieces = if let Node::Op(op) = node { &stand_ins[op][..] } else { &[] };
        [node].into_iter().chain(pieces.iter().map(|&op| Node::Op(op)))
    };
    let links = std::mem::take(&mut tables.links);
    for (from, to, guard) in links {
        tables.links.extend(all(from).flat_map(|from| all(to).map(move |to| (from, to, guard))));
    }
}

impl Tables {
    /// The alternative of the user's that an op belongs to, leaving aside how its loop is cut.
    pub(crate) fn declared_alternative(&self, op: usize) -> Guard {
        match self.ops[op].alternative {
            Some((choice, _)) if self.cuts.iter().any(|cut| cut.choice == choice) => self.choices[choice].guard,
            own => own,
        }
    }
}
