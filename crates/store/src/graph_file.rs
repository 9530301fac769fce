//! The graph file, with errors that point at a line.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use khumbu_core::{Graph, Key, Spec, did_you_mean};
use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;

use crate::{Error, decode};

const LARGEST: u64 = 16 << 20;
/// No graph within the limit on ops needs this many tables and lists, and parsing them would take gigabytes.
const MOST_TABLES: usize = 32 * khumbu_core::MAX_OPS;
const MOST_VALUES: usize = 1 << 20;
/// Keys of the whole graph. If one is added at the end of a file, TOML gives it to the last table.
const GRAPH_KEYS: [&str; 4] = ["constraints", "run_ahead", "swaps", "communicates_in_order"];

/// Reads and checks a graph file.
///
/// # Errors
/// With the file, the line, the cause and, for a misspelt name, a suggestion.
pub fn read_graph(path: &Path) -> Result<Graph, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::unreadable(path, &cause))?;
    if bytes.len() as u64 > LARGEST {
        return Err(Error::input(path, "the file passes the limit of 16 MiB for a graph file"));
    }
    let text = decode(&bytes);
    check_size(&text).map_err(|limit| Error::input(path, format!("the graph passes the limit of {limit}")))?;
    let fault = |offset: usize, cause: &str| {
        Error::at(path, text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1, cause)
    };
    let unreadable =
        |cause: toml::de::Error| fault(cause.span().map_or(0, |span| span.start), &with_advice(cause.message()));
    let spec: Spec = toml::from_str(&text).map_err(unreadable)?;
    Graph::written(spec).map_err(|cause| fault(offset(&text, cause.place()), &cause.to_string()))
}

/// Counts tokens, which takes no memory. The error is the limit that they pass.
fn check_size(text: &str) -> Result<(), String> {
    let (mut tables, mut values) = (0, 0);
    for token in toml_parser::Source::new(text).lex() {
        match token.kind() {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket | TokenKind::Dot => tables += 1,
            TokenKind::Comma | TokenKind::Equals | TokenKind::Newline => values += 1,
            _ => {}
        }
        if tables > MOST_TABLES {
            return Err(format!("{} ops, or of {MOST_TABLES} tables, lists and fractions", khumbu_core::MAX_OPS));
        } else if values > MOST_VALUES {
            return Err(format!("{MOST_VALUES} lines and values"));
        }
    }
    Ok(())
}

/// The parser's message, with a suggestion if it is "unknown field `afer`, expected one of `after`, …".
fn with_advice(message: &str) -> String {
    if message.contains("recursion") {
        return format!("the graph passes the limit of {} levels of nesting", khumbu_core::MAX_NESTING);
    }
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next().filter(|_| message.starts_with("unknown")) {
        Some(unknown) if GRAPH_KEYS.contains(&unknown) => {
            format!(
                "`{unknown}` is a key of the whole graph, so put it next to the graph's `name`, above the first table"
            )
        }
        Some(unknown) => message.to_owned() + &did_you_mean(unknown, quoted),
        None => message.into(),
    }
}

/// Where the deepest part of `place` that the text has begins.
fn offset(text: &str, place: &[Key]) -> usize {
    let Ok(root) = DeTable::parse(text) else { return 0 };
    let root = DeValue::Table(root.into_inner());
    let descend = |value: &mut &DeValue, key: &Key| {
        let inner = match *key {
            Key::Field(name) => value.get(name),
            Key::Item(index) => value.get(index),
        }?;
        *value = inner.get_ref();
        Some(inner.span().start)
    };
    place.iter().scan(&root, descend).last().unwrap_or(0)
}
