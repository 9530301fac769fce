//! JSON, with errors that name the key.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::Error;

/// The error has the line of `text`, and the cause after the keys that lead to it, such as `actions[2].stream`.
fn parse<T: DeserializeOwned>(text: &str) -> Result<T, (usize, String)> {
    let mut source = serde_json::Deserializer::from_str(text);
    let value =
        serde_path_to_error::deserialize(&mut source).map_err(|fault| (fault.inner().line(), fault.to_string()));
    let value = value.and_then(|value| source.end().map(|()| value).map_err(|fault| (fault.line(), fault.to_string())));
    // The parser counts lines within `text`, which may be only a part of its file.
    value.map_err(|(line, cause)| (line, cause.rsplit_once(" at line ").map_or(&*cause, |parts| parts.0).into()))
}

/// Parses `text`, which begins on line `first` of the file at `path`.
pub(crate) fn read<T: DeserializeOwned>(text: &str, path: &Path, first: usize) -> Result<T, Error> {
    parse(text).map_err(|(line, cause)| Error::at(path, first + line.saturating_sub(1), cause))
}

/// Reads JSON that does not come from a file, such as a graph that was given as a Python dict.
///
/// # Errors
/// With the key, and what is wrong with its value.
pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    parse(text).map_err(|(_, cause)| cause)
}
