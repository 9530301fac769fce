//! Reads a source file, with the files that it includes, as lines that know where they came from.

use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Deeper than this, a file must be including itself.
const DEEPEST_INCLUDE: usize = 16;

/// Each byte is one character, so that text in any encoding is written back as it was.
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

/// Included files take the place of their `include` lines, so what was analysed is what gets compiled. Files that
/// are not in `folders` stay as they are, and so do MPI's and OpenMP's headers unless they lie beside the source.
pub(crate) fn read(path: &Path, folders: &[PathBuf], depth: usize, lines: &mut Vec<Line>) -> std::io::Result<()> {
    let content = std::fs::read(path)?;
    let name = characters(std::path::absolute(path)?.as_os_str().as_encoded_bytes());
    let (mut file, mut number): (Rc<str>, _) = (name.replace('\\', "\\\\").replace('"', "\\\"").into(), 0);
    let folders = [&[path.parent().unwrap_or(path).into()], folders].concat();
    for text in characters(content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&content)).lines() {
        number += 1;
        let name = included(text).filter(|_| depth < DEEPEST_INCLUDE);
        let folders = if included_module(text).is_some() { &folders[..1] } else { &folders };
        if let Some((next, name)) = marker(text) {
            (number, file) = (next.saturating_sub(1), name.map_or(file, Rc::from));
        } else if let Some(found) = name.and_then(|name| folders.iter().map(|at| at.join(name)).find(|at| at.is_file()))
        {
            let start = lines.len();
            read(&found, folders, depth + 1, lines)?;
            if !text.starts_with('#') {
                lines[start..].iter_mut().for_each(|line| line.text = hidden_from_preprocessor(&line.text));
            }
        } else {
            lines.push(Line { text: text.into(), file: file.clone(), number });
        }
    }
    Ok(())
}
