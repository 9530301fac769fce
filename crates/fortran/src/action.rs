//! What an executable statement does. Whatever is not listed here is [`Action::Unknown`].

use crate::syntax::{
    Expression, Item, Part, argument, outside, parse, parse_list, split, split_name, split_parentheses, triplet,
};

#[derive(Clone)]
pub(crate) struct Counter {
    pub index: String,
    pub first: Expression,
    pub last: Expression,
    pub step: Option<Expression>,
}

#[derive(Clone)]
pub(crate) enum Head {
    Counted(Counter),
    /// With its mask.
    Concurrent(Vec<Counter>, Option<Expression>),
    While(Expression),
    Forever,
}

#[derive(Clone)]
pub(crate) enum Action {
    Assign(Vec<Part>, Expression),
    /// `=>`, with its two sides.
    Point(Vec<Expression>),
    Call(Vec<Part>),
    /// IF with a single statement.
    If(Expression, Box<Action>),
    /// With the label of its last statement.
    Do(Option<u32>, Head),
    IfThen(Expression),
    ElseIf(Expression),
    Else,
    Select(Expression),
    Case(Vec<Expression>),
    /// Starts a construct whose inside is left alone, such as ASSOCIATE.
    Open(Vec<Expression>),
    End,
    Continue,
    /// EXIT or CYCLE without a name.
    Leave,
    /// Any other jump within the procedure.
    Jump(Vec<Expression>),
    Return,
    Stop(Vec<Expression>),
    /// Input, output, allocation and the like.
    Other {
        reads: Vec<Expression>,
        writes: Vec<Expression>,
    },
    /// A directive, a FORMAT or a DATA statement.
    Nothing,
    Unknown,
}

impl Head {
    pub fn counters(&self) -> &[Counter] {
        match self {
            Self::Counted(counter) => std::slice::from_ref(counter),
            Self::Concurrent(counters, _) => counters,
            Self::While(_) | Self::Forever => &[],
        }
    }
}

impl Action {
    /// All its expressions. The left of an assignment comes first.
    pub fn expressions(&self) -> Vec<Expression> {
        match self {
            Self::Assign(left, right) => vec![vec![Item::Reference(left.clone())], right.clone()],
            Self::Call(parts) => vec![vec![Item::Reference(parts.clone())]],
            Self::If(condition, action) => [vec![condition.clone()], action.expressions()].concat(),
            Self::Do(_, Head::While(only)) | Self::IfThen(only) | Self::ElseIf(only) | Self::Select(only) => {
                vec![only.clone()]
            }
            Self::Do(_, head) => {
                let mask = if let Head::Concurrent(_, mask) = head { mask.clone() } else { None };
                let bounds = head.counters().iter().flat_map(|of| [Some(&of.first), Some(&of.last), of.step.as_ref()]);
                bounds.flatten().cloned().chain(mask).collect()
            }
            Self::Point(list) | Self::Case(list) | Self::Open(list) | Self::Jump(list) | Self::Stop(list) => {
                list.clone()
            }
            Self::Other { reads, writes } => [&reads[..], writes].concat(),
            Self::Else | Self::End | Self::Continue | Self::Leave | Self::Return | Self::Nothing | Self::Unknown => {
                Vec::new()
            }
        }
    }

    /// Itself, or the statement of an IF.
    pub fn unconditional(&self) -> &Self {
        if let Self::If(_, action) = self { action } else { self }
    }

    pub fn parse(code: &str) -> Self {
        read(code).unwrap_or(Self::Unknown)
    }
}

/// An assignment, which may start like any other statement since no word is reserved.
pub(crate) fn assignment(code: &str) -> Option<Action> {
    let (at, _) = outside(code).find(|(_, char)| *char == '=')?;
    let left = parse(&code[..at])?;
    let [Item::Reference(parts)] = &left[..] else { return None };
    match code[at + 1..].strip_prefix('>') {
        Some(right) => Some(Action::Point(vec![left.clone(), parse(right)?])),
        None => Some(Action::Assign(parts.clone(), parse(&code[at + 1..])?)),
    }
}

/// The code after a construct's name.
pub(crate) fn unnamed(code: &str) -> &str {
    split_name(code).1.strip_prefix(':').filter(|rest| !rest.starts_with(':')).unwrap_or(code)
}

fn counter(name: Option<&str>, bounds: &[&[Item]]) -> Option<Counter> {
    let ([first, last] | [first, last, _]) = bounds else { return None };
    Some(Counter {
        index: name?.into(),
        first: first.to_vec(),
        last: last.to_vec(),
        step: bounds.get(2).map(|step| step.to_vec()),
    })
}

fn do_loop(code: &str) -> Option<Action> {
    let rest = code.trim_start_matches(|char: char| char.is_ascii_digit());
    let (label, rest) = (code[..code.len() - rest.len()].parse().ok(), rest.trim_start_matches(','));
    let after = |word| split_parentheses(rest.strip_prefix(word)?);
    let head = if rest.is_empty() {
        Head::Forever
    } else if let Some((condition, "")) = after("while") {
        Head::While(parse(condition)?)
    } else if let Some((inside, locality)) = after("concurrent") {
        let mut list = parse_list(inside).filter(|_| locality.is_empty() && !inside.contains("::"));
        let Some(list) = &mut list else { return Some(Action::Open(Vec::new())) };
        let mask = list.pop_if(|last| argument(last).0.is_none());
        let counters = list.iter().map(|range| counter(argument(range).0, &triplet(argument(range).1)));
        Head::Concurrent(counters.collect::<Option<_>>()?, mask)
    } else {
        let list = parse_list(rest)?;
        Head::Counted(counter(argument(list.first()?).0, &Vec::from_iter(list.iter().map(|bound| argument(bound).1)))?)
    };
    Some(Action::Do(label, head))
}

/// A statement of the form `word(list) rest`.
fn with_list(word: &str, list: &str, rest: &str) -> Option<Action> {
    let values = || Some(Vec::from_iter(parse_list(list)?.iter().map(|item| argument(item).1.to_vec())));
    // A name may follow THEN or CASE.
    let is_end = |rest| split_name(rest).1.is_empty();
    Some(match word {
        "if" if rest == "then" => Action::IfThen(parse(list)?),
        "if" if rest.starts_with(|char: char| char.is_ascii_digit()) => Action::Jump(vec![parse(list)?]),
        "if" => Action::If(parse(list)?, Box::new(read(rest)?)),
        "elseif" if rest.starts_with("then") && is_end(rest) => Action::ElseIf(parse(list)?),
        "selectcase" if rest.is_empty() => Action::Select(parse(list)?),
        "case" if is_end(rest) => Action::Case(parse_list(list)?),
        "associate" | "selecttype" | "selectrank" | "where" | "forall" if rest.is_empty() => {
            Action::Open(parse_list(list)?)
        }
        "where" => Action::Other { reads: values()?, writes: assignment(rest)?.expressions() },
        // Their indices are their own, so nothing can be said of them beforehand.
        "forall" => {
            Action::Other { reads: vec![vec![Item::Group(parse_list(list)?)]], writes: assignment(rest)?.expressions() }
        }
        "write" => Action::Other { reads: parse_list(rest)?, writes: values()? },
        "read" | "open" | "close" | "inquire" | "rewind" | "backspace" | "endfile" | "flush" | "allocate"
        | "deallocate" => Action::Other { reads: Vec::new(), writes: [values()?, parse_list(rest)?].concat() },
        "nullify" => Action::Point(values()?),
        "goto" => Action::Jump(parse_list(rest)?),
        "format" => Action::Nothing,
        _ => return None,
    })
}

fn read(code: &str) -> Option<Action> {
    if let Some(assignment) = assignment(code) {
        return Some(assignment);
    }
    let code = unnamed(code);
    let (word, rest) = split_name(code);
    if let Some(action) = split_parentheses(rest).and_then(|(list, rest)| with_list(word, list, rest)) {
        return Some(action);
    }
    let starts = |words: &[&str]| words.iter().find_map(|word| code.strip_prefix(word));
    // A construct's name may follow these.
    let is = |words: &[&str]| rest.is_empty() && starts(words).is_some();
    Some(match code {
        "continue" => Action::Continue,
        "exit" | "cycle" => Action::Leave,
        "return" => Action::Return,
        "block" => Action::Open(Vec::new()),
        _ if starts(&["elsewhere", "typeis(", "classis(", "classdefault", "rank(", "rankdefault"]).is_some() => {
            return None;
        }
        _ if is(&["endif", "enddo", "endselect", "endblock", "endassociate", "endwhere", "endforall"]) => Action::End,
        _ if is(&["else"]) => Action::Else,
        _ if is(&["casedefault"]) => Action::Case(Vec::new()),
        _ if is(&["exit", "cycle"]) => Action::Jump(Vec::new()),
        _ if code.strip_prefix("goto").is_some_and(|label| label.parse::<u32>().is_ok()) => Action::Jump(Vec::new()),
        _ => {
            if let Some(rest) = starts(&["call"]) {
                let [Item::Reference(parts)] = &parse(rest)?[..] else { return None };
                Action::Call(parts.clone())
            } else if let Some(rest) = starts(&["print"]) {
                Action::Other { reads: parse_list(rest)?, writes: Vec::new() }
            } else if let Some(rest) = starts(&["read", "rewind", "backspace", "endfile", "flush"]) {
                Action::Other { reads: Vec::new(), writes: parse_list(rest)? }
            } else if let Some(rest) = starts(&["stop", "errorstop"]) {
                Action::Stop(parse_list(rest)?)
            } else if code.starts_with("data") && split(code, '/').len() > 2 {
                Action::Nothing
            } else {
                do_loop(starts(&["do"])?)?
            }
        }
    })
}
