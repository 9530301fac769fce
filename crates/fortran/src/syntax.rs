//! Expressions, as trees of brackets. Operators stay in a flat list, so any expression is written back as it was.

use std::fmt;

use crate::source::is_name_char;

/// Deeper brackets are not read, so that no input can exhaust the stack.
const DEEPEST: usize = 100;

pub(crate) type Expression = Vec<Item>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Item {
    /// A variable or a function, such as `grid%u(i, j)`.
    Reference(Vec<Part>),
    Literal(String),
    Operator(String),
    /// Parentheses, which may hold a complex number or an implied DO.
    Group(Vec<Expression>),
    /// An array's constructor.
    Array(Vec<Expression>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    pub name: String,
    /// Subscripts or arguments.
    pub list: Option<Vec<Expression>>,
    pub substring: Vec<Expression>,
}

impl Item {
    pub fn is(&self, operator: &str) -> bool {
        matches!(self, Self::Operator(own) if own == operator)
    }
}

/// Whether an operator is the program's own, and so a call.
pub(crate) fn is_defined_operator(operator: &str) -> bool {
    const OPERATORS: [&str; 11] =
        [".and.", ".or.", ".not.", ".eqv.", ".neqv.", ".eq.", ".ne.", ".lt.", ".le.", ".gt.", ".ge."];
    operator.starts_with('.') && !OPERATORS.contains(&operator)
}

/// The name that an expression is, if it is no more.
pub(crate) fn name_of(expression: &[Item]) -> Option<&str> {
    match expression {
        [Item::Reference(parts)] if parts.len() == 1 && parts[0].list.is_none() => Some(&parts[0].name),
        _ => None,
    }
}

/// An argument's keyword, and its value.
pub(crate) fn argument(expression: &[Item]) -> (Option<&str>, &[Item]) {
    match expression {
        [_, equals, value @ ..] if equals.is("=") => (name_of(&expression[..1]), value),
        _ => (None, expression),
    }
}

/// The parts of a subscript, of which a range has more than one.
pub(crate) fn triplet(subscript: &[Item]) -> Vec<&[Item]> {
    subscript.split(|item| item.is(":")).collect()
}

/// Calls `visit` with each reference, the inner ones too.
pub(crate) fn each_reference<'a>(expression: &'a [Item], visit: &mut impl FnMut(&'a [Part])) {
    for item in expression {
        match item {
            Item::Reference(parts) => {
                visit(parts);
                inner(parts).for_each(|inner| each_reference(inner, visit));
            }
            Item::Group(list) | Item::Array(list) => list.iter().for_each(|inner| each_reference(inner, visit)),
            Item::Literal(_) | Item::Operator(_) => {}
        }
    }
}

/// The subscripts and arguments of a reference, without their keywords.
pub(crate) fn inner(parts: &[Part]) -> impl Iterator<Item = &[Item]> {
    parts.iter().flat_map(|part| part.list.iter().flatten().chain(&part.substring)).map(|inner| argument(inner).1)
}

pub(crate) fn text(expression: &[Item]) -> String {
    expression.iter().map(Item::to_string).collect()
}

fn joined(list: &[Expression]) -> String {
    Vec::from_iter(list.iter().map(|expression| text(expression))).join(",")
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        let lists = self.list.iter().chain(Some(&self.substring).filter(|list| !list.is_empty()));
        lists.into_iter().try_for_each(|list| write!(f, "({})", joined(list)))
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reference(parts) => f.write_str(&Vec::from_iter(parts.iter().map(Part::to_string)).join("%")),
            Self::Literal(text) | Self::Operator(text) => f.write_str(text),
            Self::Group(list) => write!(f, "({})", joined(list)),
            Self::Array(list) => write!(f, "[{}]", joined(list)),
        }
    }
}

/// Reads expressions that are divided by commas, from a statement's code.
pub(crate) fn parse_list(code: &str) -> Option<Vec<Expression>> {
    Parser { rest: code, depth: 0 }.list("")
}

pub(crate) fn parse(code: &str) -> Option<Expression> {
    <[Expression; 1]>::try_from(parse_list(code)?).ok().map(|[only]| only)
}

/// The name that `code` starts with, and the rest.
pub(crate) fn split_name(code: &str) -> (&str, &str) {
    let starts = code.starts_with(|char: char| char.is_ascii_alphabetic() || char == '_');
    code.split_at(if starts { code.find(|char| !is_name_char(char)).unwrap_or(code.len()) } else { 0 })
}

/// Each character outside all brackets, with its position. The outermost closing brackets count as outside.
pub(crate) fn outside(code: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0;
    code.char_indices().filter(move |(_, char)| {
        depth += i32::from("([".contains(*char)) - i32::from(")]".contains(*char));
        depth == 0
    })
}

/// What is within the parentheses that `code` starts with, and the rest.
pub(crate) fn split_parentheses(code: &str) -> Option<(&str, &str)> {
    let (end, _) = outside(code).next().filter(|_| code.starts_with('('))?;
    Some((&code[1..end], &code[end + 1..]))
}

/// The pieces between the separators that lie outside brackets.
pub(crate) fn split(code: &str, separator: char) -> Vec<&str> {
    let ends = outside(code).filter(|(_, char)| *char == separator).map(|(at, _)| at).chain([code.len()]);
    let mut start = 0;
    ends.map(|end| &code[std::mem::replace(&mut start, end + 1)..end]).collect()
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|char| !wanted(char)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// The list up to `close`, or up to the end if that is empty.
    fn list(&mut self, close: &str) -> Option<Vec<Expression>> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth < DEEPEST)?;
        let mut list = vec![Vec::new()];
        while !(if close.is_empty() { self.rest.is_empty() } else { self.eat(close) }) {
            if self.eat(",") {
                list.push(Vec::new());
            } else {
                let item = self.item()?;
                list.last_mut()?.push(item);
            }
        }
        self.depth -= 1;
        Some(if list == [[]] { Vec::new() } else { list })
    }

    /// The length of an operator such as `.and.`, if one comes next.
    fn dotted(&self) -> Option<usize> {
        let word = self.rest.strip_prefix('.')?.split_once('.')?.0;
        (!word.is_empty() && word.chars().all(|char| char.is_ascii_alphabetic())).then_some(word.len() + 2)
    }

    fn item(&mut self) -> Option<Item> {
        let start = self.rest;
        let taken = |parser: &Self| start[..start.len() - parser.rest.len()].to_string();
        if let Some(length) = self.dotted() {
            self.rest = &start[length..];
            if ![".true.", ".false."].contains(&&start[..length]) {
                return Some(Item::Operator(taken(self)));
            }
        } else if self.rest.starts_with(|char: char| char.is_ascii_digit() || char == '.') {
            self.take(|char| char.is_ascii_digit());
            if self.dotted().is_none() && self.eat(".") {
                self.take(|char| char.is_ascii_digit());
            }
            if ["e", "d", "q"].iter().any(|letter| self.eat(letter)) {
                let _ = self.eat("+") || self.eat("-");
                self.take(|char| char.is_ascii_digit());
            }
        } else if self.eat("''") {
            return Some(Item::Literal(taken(self)));
        } else if self.eat("(/") {
            return self.list("/)").map(Item::Array);
        } else if self.eat("[") {
            return self.list("]").map(Item::Array);
        } else if self.eat("(") {
            return self.list(")").map(Item::Group);
        } else if !split_name(start).0.is_empty() {
            return self.reference();
        } else {
            let operators = ["**", "//", "==", "/=", "<=", ">=", "=>", "+", "-", "*", "/", "<", ">", "=", ":"];
            return operators.iter().any(|operator| self.eat(operator)).then(|| Item::Operator(taken(self)));
        }
        if self.eat("_") {
            self.take(is_name_char);
        }
        Some(Item::Literal(taken(self)))
    }

    fn reference(&mut self) -> Option<Item> {
        let mut parts = Vec::new();
        while parts.is_empty() || self.eat("%") {
            let name = self.take(is_name_char).into();
            let list = if self.eat("(") { Some(self.list(")")?) } else { None };
            let substring = if self.eat("(") { self.list(")")? } else { Vec::new() };
            parts.push(Part { name, list, substring });
        }
        (!self.rest.starts_with('[')).then_some(Item::Reference(parts))
    }
}
