//! The Fortran that a nest becomes: a subroutine with its body, and the statements that queue it.

use std::collections::BTreeSet;

use crate::bounds::Bounds;
use crate::constants::selected;
use crate::flow::{constant_bounds, small_shape};
use crate::guard::{conditionally, contiguity, element_bytes, guard};
use crate::nest::Nest;
use crate::openmp::Directive;
use crate::operands::{Array, Role};
use crate::place::Place;
use crate::sum::Sum;
use crate::tree::Node;

pub(crate) struct Outlined {
    pub name: String,
    /// Each line, with the statement that it came from.
    pub subroutine: Vec<(usize, String)>,
    /// What goes before and after the nest. The nest itself stays, and runs whenever the queue declines it.
    pub before: Vec<String>,
    pub after: String,
    /// The first names of its arrays.
    pub arrays: Vec<String>,
    /// Its private arrays.
    pub scratch: Vec<String>,
    /// The functions that it calls.
    pub functions: Vec<usize>,
    pub depth: usize,
    /// What it does, for the listing.
    pub summary: String,
}

impl Outlined {
    /// `id` is the same in each translation of the program, so that saved winners can be found.
    pub fn new(mut nest: Nest, node: &Node, id: u64) -> Result<Self, String> {
        let (program, scope) = (nest.operands.knowledge.program, nest.operands.knowledge.scope);
        let name = crate::output::external_name("in", &program.scopes[scope].name, id);
        let frame = selected(program.source(scope), node.at, vec![String::new()])?;
        let (head, tail) = frame.split_at(frame.iter().position(String::is_empty).unwrap_or_default());
        let here = |lines: &[String]| Vec::from_iter(lines.iter().map(|line| (node.at, line.clone())));
        let (start, end) = declarations(&mut nest, &name)?;
        let subroutine = [here(head), here(&start), nest.body.clone(), here(&end), here(&tail[1..])].concat();

        // OpenMP works on copies of such variables, which changes the order of a sum and what is left in an array.
        let own = program.scopes[scope].statements.clone().map(|at| (at, &program.statement(scope, at).code));
        let sets_scalars = nest.results().next().is_some() || !nest.endings.is_empty();
        let is_reduced = own
            .filter(|(_, code)| code.starts_with("$omp"))
            .any(|(at, code)| sets_scalars || node.holds(at) && Directive::new(code).copies(program, scope));
        let block = format!("khumbu_nest_{}", node.at);
        let arrays = nest.operands.arrays.iter().filter_map(|array| Some(array.place.root?.name.clone())).collect();
        let before = queueing(&nest, &name, &block, id, is_reduced);
        let functions = nest.operands.constants.functions.clone();
        let scratch = nest.operands.scalars.iter().filter(|it| it.place.rank() > 0).map(|it| it.name.clone()).collect();
        Ok(Self {
            depth: nest.depth,
            scratch,
            functions,
            name,
            subroutine,
            before,
            after: format!("end block {block}"),
            arrays,
            summary: summary(&nest),
        })
    }
}

/// The lines of the subroutine before its body, and after it.
fn declarations(nest: &mut Nest, name: &str) -> Result<(Vec<String>, Vec<String>), String> {
    let operands = &mut nest.operands;
    let (mut arguments, mut lines) =
        (vec!["khumbu_at".to_string()], vec!["integer(khumbu_k) :: khumbu_at(*)".to_string()]);
    let mut lower = (3..).step_by(2);
    for Array { place, name, .. } in &operands.arrays {
        let bounds = (1..=place.rank()).zip(&mut lower).map(|(dimension, at)| {
            // The compiler makes faster code for bounds that it knows.
            match place.symbol.and_then(|symbol| constant_bounds(operands.knowledge.program, symbol, dimension - 1)) {
                _ if place.is_assumed_size() && dimension == place.rank() => format!("khumbu_at({at}):*"),
                Some((lower, upper)) => format!("{lower}:{upper}"),
                None => format!("khumbu_at({at}):khumbu_at({})", at + 1),
            }
        });
        lines.push(format!(
            "{} :: {name}({})",
            operands.constants.kind(&place.kind)?,
            Vec::from_iter(bounds).join(",")
        ));
        arguments.push(name.clone());
    }
    // Scalars are copied to local variables, which the compiler is free to keep in registers.
    let (mut copies, mut end) = (Vec::new(), Vec::new());
    for (index, scalar) in operands.scalars.iter().enumerate() {
        let (kind, name) = (operands.constants.kind(&scalar.place.kind)?, &scalar.name);
        let shape = small_shape(operands.knowledge.program, scalar.place.symbol).unwrap_or_default();
        let shape = Vec::from_iter(shape.iter().map(|(lower, upper)| format!("{lower}:{upper}"))).join(",");
        if scalar.role != Role::Private {
            lines.push(format!("{kind} :: khumbu_s{index}"));
            arguments.push(format!("khumbu_s{index}"));
            copies.push(format!("{name}=khumbu_s{index}"));
            end.extend((scalar.role == Role::Result).then(|| format!("khumbu_s{index}={name}")));
        }
        lines.push(if shape.is_empty() { format!("{kind} :: {name}") } else { format!("{kind} :: {name}({shape})") });
    }
    end.push("end subroutine".into());
    let first = [
        format!("subroutine {name}({})", arguments.join(",")),
        "use iso_c_binding, only: khumbu_k => c_int64_t".into(),
    ];
    let constants = &operands.constants;
    Ok((
        [&first[..], &constants.uses, &["implicit none".into()], &constants.declarations, &lines, &copies].concat(),
        end,
    ))
}

/// What must hold before these may be evaluated, each condition once and in order.
fn conditions<'a>(places: impl IntoIterator<Item = &'a Place<'a>>, of_elements: bool) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let each =
        |place: &Place| [place.conditions.clone(), if of_elements { place.in_bounds() } else { Vec::new() }].concat();
    places.into_iter().flat_map(each).filter(|condition| seen.insert(condition.clone())).collect()
}

/// The condition that what is declared as plain `real`, say, is that. A flag such as `-DREAL=real*8` may change it in the
/// file that declares it, and not in the body.
fn default_kinds(nest: &Nest) -> Option<String> {
    let literals = [("integer", "0"), ("real", "0."), ("complex", "0."), ("logical", ".true.")];
    let arrays = nest.operands.arrays.iter().map(|array| &array.place);
    let tests = arrays.chain(nest.operands.scalars.iter().map(|scalar| &scalar.place)).filter_map(|place| {
        let (_, literal) = literals.iter().find(|(word, _)| *word == place.kind.code)?;
        Some(format!("kind({})==kind({literal})", place.text))
    });
    tests.reduce(|all, test| format!("{all}.and.{test}"))
}

fn queueing(nest: &Nest, name: &str, block: &str, id: u64, is_reduced: bool) -> Vec<String> {
    let (operands, has_results) = (&nest.operands, nest.results().next().is_some());
    let values = Vec::from_iter(operands.scalars.iter().filter(|scalar| scalar.role != Role::Private));
    let mut calls = vec![format!("call khumbu_body({name},{},{})", nest.outer.least, nest.outer.greatest)];
    for Array { place, reaches, .. } in &operands.arrays {
        let (text, rank) = (&place.text, place.rank());
        // Without the sum, gfortran gives a constant bound the default kind.
        let bounds = (1..=rank).map(|dimension| match place.is_assumed_size() && dimension == rank {
            true => format!("khumbu_0+lbound({text},{dimension},khumbu_k),khumbu_0"),
            false => {
                format!("khumbu_0+lbound({text},{dimension},khumbu_k),khumbu_0+ubound({text},{dimension},khumbu_k)")
            }
        });
        calls.push(format!(
            "call khumbu_array({text},{},{rank}_khumbu_k,[{}])",
            element_bytes(place),
            Vec::from_iter(bounds).join(",")
        ));
        for reach in reaches {
            let along = reach.along.iter().map(|along| match along {
                Some(Bounds { slope, least, greatest }) => format!("{slope},{least},{greatest}"),
                None => "khumbu_0,khumbu_all,khumbu_0".into(),
            });
            let writes = u8::from(reach.writes);
            calls.push(format!(
                "call khumbu_reach(khumbu_{writes},{rank}_khumbu_k,[{}])",
                Vec::from_iter(along).join(",")
            ));
        }
    }
    // The parentheses pass a copy, so that the variable itself can stay in a register.
    calls.extend(
        values.iter().map(|value| format!("call khumbu_value(({}),{})", value.place.text, element_bytes(&value.place))),
    );
    let order = if nest.index.is_none() { 2 } else { u8::from(has_results) };
    calls.push(format!("if (khumbu_add({id}_khumbu_k,{order}_khumbu_k)) then"));
    for (index, result) in values.iter().enumerate().filter(|(_, value)| value.role == Role::Result) {
        calls.extend([
            format!("call khumbu_result({index}_khumbu_k,khumbu_bytes)"),
            format!("{0}=transfer(khumbu_bytes,{0})", result.name),
        ]);
    }
    calls.extend_from_slice(&nest.endings);
    calls.extend([format!("exit {block}"), "end if".into()]);

    let used = &operands.knowledge.used;
    let given = operands.arrays.iter().map(|array| &array.place).chain(values.iter().map(|value| &value.place));
    let mut needed = conditions(given, false);
    needed.extend(Vec::from_iter(conditions(used, true).into_iter().filter(|condition| !needed.contains(condition))));
    needed.extend_from_slice(&operands.conditions);
    needed.extend(default_kinds(nest));
    needed.extend(operands.arrays.iter().flat_map(|array| contiguity(&array.place)));
    if is_reduced {
        calls = [vec!["!$ if (.false.) then".into()], calls, vec!["!$ end if".into()]].concat();
    }
    let elements: BTreeSet<_> =
        used.iter().filter(|place| place.subscripts.is_some()).map(|place| guard(place, false)).collect();
    let start = [
        // OpenMP takes a block right after a directive as the whole of its region.
        "continue".into(),
        format!("{block}: block"),
        format!("integer(khumbu_k) :: khumbu_count{}", if has_results { ", khumbu_bytes(4)" } else { "" }),
    ];
    let open = [
        "khumbu_count>=khumbu_least".into(),
        format!("khumbu_open(khumbu_active,khumbu_count,khumbu_{})", u8::from(has_results)),
    ];
    // gfortran would make an implicitly typed scalar local to the block, if that is where it is first named.
    let scalars = operands.scalars.iter().map(|scalar| &scalar.place).chain(used);
    let implicit = BTreeSet::from_iter(scalars.filter(|place| place.root.is_none()).map(|place| &place.text));
    [
        Vec::from_iter(implicit.into_iter().map(|name| format!("if (.false.) khumbu_active=storage_size({name})"))),
        start.into(),
        conditionally(&["khumbu_active/=0".into()], elements.into_iter().flatten().collect()),
        vec!["khumbu_count=0".into()],
        conditionally(&conditions(used, true), vec![format!("khumbu_count={}", nest.count)]),
        conditionally(&open, [conditionally(&needed, calls), vec!["call khumbu_close()".into()]].concat()),
    ]
    .concat()
}

/// As in `reads u(:, j-1:j+1); writes v(:, j)`. Only the outer loop is ever cut, so only its index is shown.
fn summary(nest: &Nest) -> String {
    let index = nest.index.as_deref().unwrap_or("k");
    let offset =
        |sum: &Sum| sum.constant().map(|offset| if offset == 0 { index.into() } else { format!("{index}{offset:+}") });
    let dimension = |along: &Option<Bounds>| match along {
        Some(along) if along.slope.is_zero() => {
            along.fixed().and_then(Sum::constant).map_or(":".into(), |only| only.to_string())
        }
        Some(along) => match (along.slope.constant(), offset(&along.least), offset(&along.greatest)) {
            (Some(1), Some(least), Some(greatest)) if least == greatest => least,
            (Some(1), Some(least), Some(greatest)) => format!("{least}:{greatest}"),
            _ => format!("~{index}"),
        },
        None => ":".into(),
    };
    let regions = |writes: bool| {
        let of_array = |array: &Array| {
            let reaches = array.reaches.iter().filter(|reach| reach.writes == writes);
            let shown = reaches.map(|reach| {
                format!("{}({})", array.place.text, Vec::from_iter(reach.along.iter().map(dimension)).join(","))
            });
            BTreeSet::from_iter(shown)
        };
        Vec::from_iter(nest.operands.arrays.iter().flat_map(of_array)).join(", ")
    };
    let results = Vec::from_iter(nest.results()).join(", ");
    let clauses =
        [("reads", regions(false)), ("writes", regions(true)), ("runs the queue, as later code may need", results)];
    Vec::from_iter(clauses.iter().filter(|clause| !clause.1.is_empty()).map(|(word, list)| format!("{word} {list}")))
        .join("; ")
}
