//! Reads a source file, with the files that it includes, as lines that know where they came from.

use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Deeper than this, a file must be including itself.
const DEEPEST_INCLUDE: usize = 16;

/// Each byte is one character, so that text in any encoding is written back as it was.
#[derive(Hash)]
pub(crate) struct Line {
    pub text: String,
    pub file: Rc<str>,
    pub number: usize,
}

fn characters(bytes: &[u8]) -> String {
    bytes.iter().map(|&byte| char::from(byte)).collect()
}

pub(crate) fn bytes(text: &str) -> Vec<u8> {
    text.chars().map(|char| char as u8).collect()
}

/// The name in `include 'name'` or `#include "name"`.
pub(crate) fn included(line: &str) -> Option<&str> {
    let line = line.trim_start().trim_start_matches('#').trim_start();
    let rest = line.get(..7).filter(|word| word.eq_ignore_ascii_case("include")).map(|_| line[7..].trim_start())?;
    let close = match rest.chars().next()? {
        '<' => '>',
        quote @ ('\'' | '"') => quote,
        _ => return None,
    };
    rest[1..].split_once(close).map(|(name, _)| name)
}

/// The module that declares what a line's included file does, if that comes with MPI or the compiler.
pub(crate) fn included_module(line: &str) -> Option<&'static str> {
    match included(line)? {
        "mpif.h" => Some("mpi"),
        "omp_lib.h" => Some("omp_lib"),
        _ => None,
    }
}

/// The line and the file in a preprocessor's marker, such as `# 12 "heat.F90"`.
fn marker(line: &str) -> Option<(usize, Option<&str>)> {
    let mut parts = line.strip_prefix('#')?.trim_start().trim_start_matches("line").split('"');
    Some((parts.next()?.trim().parse().ok()?, parts.next()))
}

/// Fortran's own `include` bypasses the preprocessor, to which `/*` or a last backslash in a comment would mean something.
fn hidden_from_preprocessor(line: &str) -> String {
    let opens_comment = |&(at, _, inside): &(usize, char, bool)| !inside && line[at..].starts_with("/*");
    let is_comment = |end: usize| line.starts_with(['c', 'C', '*']) || line[..end].contains('!');
    let end = crate::source::quoted(line).find(opens_comment).map_or(line.trim_end_matches('\\').len(), |(at, ..)| at);
    line[..if is_comment(end) { end } else { line.len() }].into()
}

/// Lines name their files by whole paths, which a debugger finds from any folder. Where `__FILE__` would show that, or
/// grow too long for its line, they keep the path that was given.
pub(crate) fn read(path: &Path, folders: &[PathBuf]) -> std::io::Result<Vec<Line>> {
    let mut lines = Vec::new();
    let whole = folders.iter().map(std::path::absolute).filter_map(Result::ok).collect::<Vec<_>>();
    append(&std::path::absolute(path)?, &whole, 0, &mut lines)?;
    if lines.iter().any(|line| line.text.contains("__FILE__")) {
        lines.clear();
        append(path, folders, 0, &mut lines)?;
    }
    Ok(lines)
}

/// Included files take the place of their `include` lines, so what was analysed is what gets compiled. Files that
/// are not in `folders` stay as they are, and so do MPI's and OpenMP's headers unless they lie beside the source.
fn append(path: &Path, folders: &[PathBuf], depth: usize, lines: &mut Vec<Line>) -> std::io::Result<()> {
    let content = std::fs::read(path)?;
    let name = characters(path.as_os_str().as_encoded_bytes());
    let (mut file, mut number): (Rc<str>, _) = (name.replace('\\', "\\\\").replace('"', "\\\"").into(), 0);
    let folders = [&[path.parent().unwrap_or(path).into()], folders].concat();
    let mut is_in_comment = false;
    for mut text in characters(content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&content)).lines() {
        number += 1;
        // A header such as config.h has C's comments, which the preprocessor takes out.
        if let Some(comment) = if is_in_comment { Some(text) } else { text.strip_prefix("/*") } {
            (text, is_in_comment) = comment.split_once("*/").map_or(("", true), |(_, rest)| (rest, false));
        }
        let name = included(text).filter(|_| depth < DEEPEST_INCLUDE);
        let folders = if included_module(text).is_some() { &folders[..1] } else { &folders };
        if let Some((next, name)) = marker(text) {
            (number, file) = (next.saturating_sub(1), name.map_or(file, Rc::from));
        } else if let Some(found) = name.and_then(|name| folders.iter().map(|at| at.join(name)).find(|at| at.is_file()))
        {
            let start = lines.len();
            append(&found, folders, depth + 1, lines)?;
            if !text.starts_with('#') {
                lines[start..].iter_mut().for_each(|line| line.text = hidden_from_preprocessor(&line.text));
            }
        } else {
            lines.push(Line { text: text.into(), file: file.clone(), number });
        }
    }
    Ok(())
}
