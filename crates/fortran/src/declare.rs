//! Reads declarations into a scope. Each function returns `None` for a statement that it does not understand.

use std::collections::BTreeMap;

use crate::scope::{Base, Scope, Symbol, Type, Use};
use crate::source::{Statement, words};
use crate::syntax::{outside, split, split_name, split_parentheses};

/// Those that may also be statements.
const ATTRIBUTES: [&str; 16] = [
    "allocatable",
    "asynchronous",
    "contiguous",
    "dimension",
    "external",
    "intent(in)",
    "intent(out)",
    "intent(inout)",
    "intrinsic",
    "optional",
    "pointer",
    "protected",
    "save",
    "target",
    "value",
    "volatile",
];

/// The type that `code` starts with, and the rest.
pub(crate) fn split_type(code: &str, scope: usize) -> Option<(Type, &str)> {
    let words =
        ["integer", "real", "doubleprecision", "doublecomplex", "complex", "logical", "character", "type", "class"];
    let word = words.into_iter().find(|word| code.starts_with(word))?;
    let rest = &code[word.len()..];
    let (inside, rest) = match split_parentheses(rest.strip_prefix('*').unwrap_or(rest)) {
        Some(split) => split,
        None => (
            "",
            rest.strip_prefix('*').map_or(rest, |rest| rest.trim_start_matches(|char: char| char.is_ascii_digit())),
        ),
    };
    let base = match word {
        "integer" => Base::Integer,
        "character" => Base::Character,
        "type" | "class" => Base::Derived(Some(inside).filter(|name| !name.is_empty())?.into()),
        _ => Base::Number,
    };
    Some((Type { base, code: code[..code.len() - rest.len()].into(), scope }, rest))
}

pub(crate) fn symbol<'a>(symbols: &'a mut BTreeMap<String, Symbol>, scope: usize, name: &str) -> &'a mut Symbol {
    symbols.entry(name.into()).or_insert_with(|| Symbol { name: name.into(), scope, ..Symbol::default() })
}

fn shape(bounds: &str) -> Vec<String> {
    split(bounds, ',').into_iter().map(Into::into).collect()
}

/// Where a declaration is.
#[derive(Clone, Copy)]
pub(crate) struct Declaration<'a> {
    pub scope: usize,
    pub at: usize,
    pub statement: &'a Statement,
}

impl Declaration<'_> {
    /// Gives a type and attributes to each of a list such as `a(n), b = 1`, and returns their names.
    fn entities(
        self,
        symbols: &mut BTreeMap<String, Symbol>,
        kind: Option<&Type>,
        attributes: &[&str],
        list: &str,
    ) -> Option<Vec<String>> {
        let declare = |entity| {
            let (name, rest) = Some(split_name(entity)).filter(|(name, _)| !name.is_empty())?;
            let symbol = symbol(symbols, self.scope, name);
            for attribute in attributes {
                match attribute.strip_prefix("dimension").and_then(split_parentheses) {
                    Some((bounds, _)) => symbol.shape = shape(bounds),
                    None => symbol.attributes.push((*attribute).into()),
                }
            }
            let rest = split_parentheses(rest).map_or(rest, |(bounds, rest)| {
                symbol.shape = shape(bounds);
                rest
            });
            symbol.kind = kind.cloned().or(symbol.kind.take());
            let (length, value) = rest.split_once('=').map_or((rest, None), |(length, value)| (length, Some(value)));
            match value {
                _ if !length.is_empty() && (!length.starts_with('*') || kind?.base != Base::Character) => return None,
                Some(value) if attributes.contains(&"parameter") => {
                    symbol.values.push((self.at, kind.cloned(), value.into()))
                }
                Some(_) => symbol.attributes.push("save".into()),
                None => {}
            }
            if self.statement.is_conditional() && !attributes.contains(&"parameter") || symbol.shape == [".."] {
                symbol.attributes.push("unknown".into());
            }
            Some(name.into())
        };
        split(list, ',').into_iter().map(declare).collect()
    }

    /// A declaration of variables, components or procedures that starts with their type.
    pub fn typed(self, symbols: &mut BTreeMap<String, Symbol>) -> Option<Vec<String>> {
        let code = &self.statement.code;
        let (kind, rest) = match code.strip_prefix("procedure").and_then(split_parentheses) {
            Some((_, rest)) => (None, rest),
            None => split_type(code, self.scope).map(|(kind, rest)| (Some(kind), rest))?,
        };
        let colons = outside(rest).find(|&(at, _)| rest[at..].starts_with("::"));
        let (attributes, list) = colons.map_or(("", rest), |(at, _)| (&rest[..at], &rest[at + 2..]));
        let mut attributes = split(attributes, ',').split_off(1);
        let is_known = |attribute: &&str| {
            ATTRIBUTES.contains(attribute)
                || ["parameter", "public", "private", "dimension", "bind"].contains(&split_name(attribute).0)
        };
        if kind.is_none() || !attributes.iter().all(is_known) {
            attributes.push("unknown");
        }
        self.entities(symbols, kind.as_ref(), &attributes, list)
    }

    pub fn read(self, scope: &mut Scope) -> Option<()> {
        let code = self.statement.code.as_str();
        let after = |word| code.strip_prefix(word).map(|rest: &str| rest.trim_start_matches("::"));
        if let Some(rest) = after("use") {
            scope.uses.push(self.used(rest)?);
        } else if let Some(rest) = after("implicit") {
            self.implicit(scope, Some(rest).filter(|_| !self.statement.is_conditional())?)?;
        } else if let Some(rest) = after("public").or(after("private")) {
            for name in split(rest, ',') {
                let is_certain = !self.statement.is_conditional();
                scope.access.insert(name.into(), code.starts_with("public") || !is_certain);
                if !is_certain {
                    self.entities(&mut scope.symbols, None, &[], name)?;
                }
            }
        } else if let Some((list, "")) = after("parameter").and_then(split_parentheses) {
            self.entities(&mut scope.symbols, None, &["parameter"], list)?;
        } else if let Some(rest) = after("enumerator") {
            let kind = Type { base: Base::Integer, code: "integer".into(), scope: self.scope };
            self.entities(&mut scope.symbols, Some(&kind), &["parameter"], rest)?;
        } else if let Some(rest) = after("common") {
            let blocks = split(rest, '/');
            let named = blocks[1..].chunks(2).map(|block| Some((block[0], *block.get(1)?)));
            for block in named.chain((!blocks[0].is_empty()).then_some(Some(("", blocks[0])))) {
                let (name, list) = block?;
                let members = self.entities(&mut scope.symbols, None, &["common"], list.trim_end_matches(','))?;
                scope.commons.entry(name.into()).or_default().extend(members);
            }
        } else if let Some(rest) = after("namelist") {
            for group in split(rest, '/').into_iter().skip(1).step_by(2) {
                symbol(&mut scope.symbols, self.scope, group).attributes.push("unknown".into());
            }
        } else if let Some((attribute, list)) = ATTRIBUTES.iter().find_map(|word| Some((*word, after(word)?))) {
            // SAVE may name a COMMON block, or nothing.
            let names =
                Vec::from_iter(split(list, ',').into_iter().filter(|name| !name.is_empty() && !name.starts_with('/')));
            for name in names {
                self.entities(&mut scope.symbols, None, &[attribute], name)?;
            }
        } else if !["data", "format(", "enum,bind(c)", "endenum"].iter().any(|word| code.starts_with(word)) {
            for name in self.typed(&mut scope.symbols)? {
                let symbol = &scope.symbols[&name];
                if symbol.has_any(&["public", "private"]) {
                    scope.access.insert(name, symbol.has("public"));
                }
            }
        }
        Some(())
    }

    fn used(self, rest: &str) -> Option<Use> {
        let (module, rest) = split_name(rest.split_once("intrinsic::").map_or(rest, |(_, rest)| rest));
        let (is_only, list) = rest.strip_prefix(",only:").map_or((false, rest), |list| (true, list));
        let pair = |item: &str| {
            let (local, remote) = item.split_once("=>").unwrap_or((item, item));
            (local.into(), remote.into())
        };
        let names = split(list, ',').into_iter().filter(|item| !item.is_empty()).map(pair).collect();
        let is_conditional = self.statement.is_conditional();
        (rest.is_empty() || rest.starts_with(',')).then(|| Use {
            module: module.into(),
            is_only,
            names,
            is_conditional,
        })
    }

    fn implicit(self, scope: &mut Scope, rest: &str) -> Option<()> {
        if rest.starts_with("none") {
            scope.implicit.extend(('a'..='z').filter(|_| rest != "none(external)").map(|letter| (letter, None)));
            return Some(());
        }
        for rule in split(rest, ',') {
            let (kind, letters) = rule.strip_suffix(')')?.rsplit_once('(')?;
            let (kind, _) = split_type(kind, self.scope).filter(|(_, rest)| rest.is_empty())?;
            for range in letters.split(',') {
                let letters = words(range).next()?.chars().next()?..=range.chars().last()?;
                scope.implicit.extend(letters.map(|letter| (letter, Some(kind.clone()))));
            }
        }
        Some(())
    }
}
