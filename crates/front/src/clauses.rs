//! What an op declares, as text: `reads u[0:3], f; writes v[1]; channel up`.

use khumbu::graph::loops::{FixedRegion, Slice};
use khumbu::graph::{Access, Kind, OpSpec, did_you_mean};

use crate::Array;

const KEYWORDS: [&str; 11] = [
    "reads",
    "writes",
    "accumulates",
    "after",
    "uses",
    "channel",
    "for",
    "collective",
    "poll",
    "may_end",
    "replayable",
];

/// One of an op's accesses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reach {
    /// The buffer's name.
    pub buffer: String,
    /// The box that holds it, in the user's order. It has no dimensions for the whole buffer.
    pub region: Vec<Slice>,
    /// Whether the op only reads it.
    pub read_only: bool,
}

/// An op's declaration.
#[derive(Clone, Debug)]
pub struct Clauses {
    /// The op, with regions in row-major order.
    pub spec: OpSpec,
    /// Whether it tests the requests in flight.
    pub polls: bool,
    /// Its accesses, in the order that they were written.
    pub reaches: Vec<Reach>,
}

/// Splits at the commas outside brackets.
pub(crate) fn items(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0usize;
    let divides = move |letter| {
        match letter {
            '[' | '(' => depth += 1,
            ']' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        letter == ',' && depth == 0
    };
    text.split(divides).map(str::trim).filter(|item| !item.is_empty())
}

/// The array that an item after `keyword` names, and the item's region with its brackets.
pub(crate) fn find_array<'a>(
    keyword: &str,
    item: &'a str,
    arrays: &'a [Array],
) -> Result<(&'a Array, &'a str), String> {
    let (buffer, region) = item.split_at(item.find(['[', '(']).unwrap_or(item.len()));
    let buffer = buffer.trim_end();
    let array = arrays.iter().find(|array| array.name == buffer).ok_or_else(|| {
        let hint = match KEYWORDS.iter().find(|keyword| buffer.split_whitespace().any(|word| word == **keyword)) {
            Some(keyword) => format!("; put a `;` before `{keyword}`"),
            None => did_you_mean(buffer, arrays.iter().map(|array| array.name.as_str())),
        };
        format!("{keyword} {buffer:?}, which is not a buffer that was declared before it{hint}")
    })?;
    Ok((array, region))
}

impl Clauses {
    /// Reads the clauses of an op that may reach `arrays`.
    ///
    /// # Errors
    /// With what is wrong, in words that follow the op's name.
    pub fn parse(name: &str, kind: Kind, text: &str, arrays: &[Array]) -> Result<Self, String> {
        let mut all = Self { spec: OpSpec::new(name, kind), polls: false, reaches: Vec::new() };
        for clause in text.split(';').map(str::trim).filter(|clause| !clause.is_empty()) {
            let (keyword, rest) = clause.split_once(char::is_whitespace).unwrap_or((clause, ""));
            let items: Vec<&str> = items(rest).collect();
            let names = items.iter().map(|&item| item.to_owned());
            match (keyword, &items[..]) {
                ("reads" | "writes" | "accumulates", [_, ..]) => {
                    items.iter().try_for_each(|item| all.reach(keyword, item, arrays))?;
                }
                ("after", [_, ..]) => all.spec.after.extend(names),
                ("uses", [_, ..]) => all.spec.parameters.extend(names),
                ("channel", &[channel]) if all.spec.channel.is_none() => all.spec.channel = Some(channel.into()),
                ("channel", _) => return Err("must have exactly one name after `channel`".into()),
                ("for", [_, ..]) => {
                    let posts = all.spec.completes.take().into_iter().chain(names);
                    all.spec.completes = Some(posts.collect::<Vec<_>>().join(", "));
                }
                ("collective", []) if matches!(kind, Kind::Host | Kind::Post) => all.spec.collective = true,
                ("collective", _) => {
                    return Err("has `collective`, which stands alone, and only on a host op or a post".into());
                }
                ("poll", []) if kind == Kind::Host => all.polls = true,
                ("may_end", []) if kind == Kind::Host => all.spec.may_end = true,
                ("poll" | "may_end", _) => {
                    return Err(format!("has `{keyword}`, which stands alone, and only on a host op"));
                }
                ("replayable", []) if kind == Kind::Device => all.spec.replayable = true,
                ("replayable", _) => {
                    return Err("has `replayable`, which stands alone, and only on a device op or a loop".into());
                }
                ("over" | "in_order", _) => {
                    return Err(format!("has `{keyword}`, which only a loop may have; declare it with `loop`"));
                }
                _ if KEYWORDS.contains(&keyword) => return Err(format!("names nothing after `{keyword}`")),
                _ => {
                    let hint = did_you_mean(keyword, KEYWORDS);
                    return Err(format!(
                        "has the clause {clause:?}{hint}; each begins with one of {}",
                        KEYWORDS.join(", ")
                    ));
                }
            }
        }
        if all.polls && (all.spec.collective || all.spec.may_end || all.spec.channel.is_some()) {
            return Err("is a poll, which never blocks, so it cannot have `collective`, `channel` or `may_end`".into());
        }
        Ok(all)
    }

    fn reach(&mut self, keyword: &str, item: &str, arrays: &[Array]) -> Result<(), String> {
        let (array, region) = find_array(keyword, item, arrays)?;
        let buffer = array.name.as_str();
        let whole = || Ok(FixedRegion { hull: Vec::new(), boxes: vec![Vec::new()] });
        let region = if region.is_empty() { whole() } else { array.extent().region(region) };
        let FixedRegion { hull, boxes } = region.map_err(|cause| format!("{keyword} {item}: {cause}"))?;
        let list = match keyword {
            "reads" => &mut self.spec.reads,
            "writes" => &mut self.spec.writes,
            _ => &mut self.spec.accumulates,
        };
        list.extend(boxes.into_iter().map(|own| Access { buffer: buffer.into(), region: array.in_memory(own) }));
        self.reaches.push(Reach { buffer: buffer.into(), region: hull, read_only: keyword == "reads" });
        Ok(())
    }
}

/// The schedule to beat.
pub(crate) struct Baseline<'a> {
    /// Ops, each with its stream.
    pub order: Vec<(&'a str, usize)>,
    pub high_priority: Vec<usize>,
}

/// Reads a baseline such as `top@1, bottom@1, bulk; high_priority 1`: ops in order, with their streams if not 0.
pub(crate) fn baseline(text: &str) -> Result<Baseline<'_>, String> {
    let stream = |number: &str, item: &str, keyword: &str| {
        let stream = number.trim().parse().ok().filter(|&stream| stream < khumbu::graph::MAX_STREAMS);
        stream.ok_or_else(|| format!("the baseline has {item:?}, where `{keyword}` needs a stream from 0 to 63"))
    };
    let mut clauses = text.split(';').map(str::trim);
    let mut baseline = Baseline { order: Vec::new(), high_priority: Vec::new() };
    for item in items(clauses.next().unwrap_or_default()) {
        let (op, number) = item.split_once('@').unwrap_or((item, "0"));
        baseline.order.push((op.trim(), stream(number, item, "@")?));
    }
    for clause in clauses.filter(|clause| !clause.is_empty()) {
        let Some(numbers) = clause.strip_prefix("high_priority") else {
            return Err(format!(
                "the baseline has {clause:?} after a `;`, where only `high_priority` and its streams can stand"
            ));
        };
        for number in numbers.split(',') {
            baseline.high_priority.push(stream(number, clause, "high_priority")?);
        }
    }
    Ok(baseline)
}
