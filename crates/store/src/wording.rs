//! Turns a parser's complaint, which speaks of Rust's types, into one about the user's keys and values.

use serde::Deserializer;
use serde::de::DeserializeOwned;

/// What the parser expected, by the beginning of its name for it, and what a user would call that.
const EXPECTED: [(&str, &str); 9] = [
    ("usize", WHOLE),
    ("u32", WHOLE),
    ("u64", WHOLE),
    ("f64", "a number"),
    ("a boolean", "true or false"),
    ("a string", "text in quotes"),
    ("a sequence", "a list in square brackets"),
    ("a map", TABLE),
    ("struct ", TABLE),
];
const WHOLE: &str = "a whole number, 0 or more";
const TABLE: &str = "a set of keys and values";
/// How many characters of a faulty line are quoted.
const EXCERPT: usize = 24;

/// A parser's error, with the path of keys that leads to it, such as `actions[2].stream`.
pub(crate) struct Keyed<E> {
    pub key: Option<String>,
    pub cause: E,
}

/// Parses, and notes at which key that fails.
pub(crate) fn parse<'de, T: DeserializeOwned, D: Deserializer<'de>>(source: D) -> Result<T, Keyed<D::Error>> {
    serde_path_to_error::deserialize(source).map_err(|error| {
        let path = error.path();
        let is_known = path.iter().any(|part| !matches!(part, serde_path_to_error::Segment::Unknown));
        Keyed { key: is_known.then(|| path.to_string()), cause: error.into_inner() }
    })
}

/// Parses all of `text` as JSON.
pub(crate) fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T, Keyed<serde_json::Error>> {
    let mut source = serde_json::Deserializer::from_str(text);
    let value = parse(&mut source)?;
    source.end().map_err(|cause| Keyed { key: None, cause })?;
    Ok(value)
}

/// Reads JSON that does not come from a file, such as a graph that was given as a Python dict.
///
/// # Errors
/// With the key, and what is wrong with its value.
pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    parse_json(text).map_err(|fault| fault.sentence(text))
}

/// The parser's `message` about the value at `key`.
pub(crate) fn sentence(key: Option<&str>, message: &str) -> String {
    let mismatch = message.strip_prefix("invalid type: ").or(message.strip_prefix("invalid value: "));
    if let Some((found, expected)) = mismatch.and_then(|mismatch| mismatch.rsplit_once(", expected ")) {
        let expected = EXPECTED.iter().find(|known| expected.starts_with(known.0)).map_or(expected, |known| known.1);
        let subject = key.map_or("it".into(), |key| format!("`{key}`"));
        return format!("{subject} must be {expected}, but is {}", found_value(found));
    }
    match key {
        Some(key) => format!("{message}, at `{key}`"),
        None => message.into(),
    }
}

/// The parser says "integer `-1`" or "string "a"", of which the user needs only the value.
fn found_value(found: &str) -> String {
    if let Some(text) = found.strip_prefix("string ") {
        return format!("the text {text}");
    }
    match found {
        "sequence" => "a list".into(),
        "map" => TABLE.into(),
        _ => found.split('`').nth(1).unwrap_or(found).into(),
    }
}

impl Keyed<serde_json::Error> {
    /// What is wrong with the JSON in `text`. The line is left for the caller to name.
    pub fn sentence(&self, text: &str) -> String {
        let full = self.cause.to_string();
        let message = full.rsplit_once(" at line ").map_or(&*full, |parts| parts.0);
        if self.cause.is_eof() {
            return sentence(self.key.as_deref(), "the JSON is cut short");
        }
        if !self.cause.is_syntax() {
            return sentence(self.key.as_deref(), message);
        }
        let line = text.lines().nth(self.cause.line().saturating_sub(1)).unwrap_or_default();
        let rest = &line[line.floor_char_boundary(self.cause.column().saturating_sub(1))..];
        sentence(self.key.as_deref(), &format!("the JSON is not valid from `{}` on: {message}", excerpt(rest)))
    }
}

/// The beginning of `text`, to quote in a message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
