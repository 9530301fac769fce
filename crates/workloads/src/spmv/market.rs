//! Matrix Market files, as real tools write them.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use khumbu::Error;

use super::Matrix;

const LONGEST_LINE: u64 = 1 << 20;
/// Vectors are allocated by the header's size, so it must be borne out by the entries: a matrix may
/// have this many rows or columns, and `ROWS_AN_ENTRY` more for each entry.
const UNPROVEN_ROWS: usize = 1 << 22;
const ROWS_AN_ENTRY: usize = 64;

struct Lines<R> {
    reader: R,
    text: String,
    number: usize,
}

impl<R: BufRead> Lines<R> {
    /// The next line with anything on it, other than a comment unless `banner` is set.
    fn next(&mut self, banner: bool) -> Result<Option<&str>, String> {
        loop {
            self.text.clear();
            match (&mut self.reader).take(LONGEST_LINE).read_line(&mut self.text) {
                Ok(0) => return Ok(None),
                Ok(_) if self.text.trim().contains('\r') => {
                    self.number += 1;
                    return Err("its lines end with a bare carriage return; save it with LF or CRLF line ends".into());
                }
                Ok(length) if length as u64 == LONGEST_LINE => return Err("the next line is over 1 MiB long".into()),
                Ok(_) => self.number += 1,
                Err(cause) => return Err(format!("cannot read on: {cause}")),
            }
            if self.text.trim_start().bytes().next().is_some_and(|first| banner || first != b'%') {
                return Ok(Some(self.text.trim()));
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Banner {
    array: bool,
    pattern: bool,
    /// The factor of an entry's mirror image, if it has one.
    mirror: Option<f64>,
}

fn banner(line: &str) -> Result<Banner, String> {
    let line = line.to_lowercase();
    let words: Vec<&str> = line.trim_start_matches('%').split_whitespace().collect();
    let ["matrixmarket", "matrix", format, field, symmetry, ..] = words[..] else {
        return Err(
            "this is not a Matrix Market matrix, which begins like \"%%MatrixMarket matrix coordinate real general\""
                .into(),
        );
    };
    let array = match format {
        "array" => true,
        "coordinate" => false,
        _ => return Err(format!("the format {format:?} is neither coordinate nor array")),
    };
    let pattern = match field {
        "real" | "double" | "integer" | "unsigned-integer" => false,
        "pattern" if !array => true,
        "complex" => {
            return Err("the matrix is complex, and only real, integer and pattern matrices can be used".into());
        }
        _ => return Err(format!("the field {field:?} is not real, integer, or in coordinate format pattern")),
    };
    let mirror = match symmetry {
        "general" => None,
        "symmetric" | "hermitian" => Some(1.0),
        "skew-symmetric" => Some(-1.0),
        _ => return Err(format!("the symmetry {symmetry:?} is not general, symmetric or skew-symmetric")),
    };
    Ok(Banner { array, pattern, mirror })
}

fn count(word: Option<&str>, what: &str) -> Result<usize, String> {
    let word = word.ok_or_else(|| format!("the line lacks its {what}"))?;
    word.parse().map_err(|_| format!("the {what} {word:?} is not a whole number in range"))
}

fn index(word: Option<&str>, what: &str, size: usize) -> Result<usize, String> {
    let index = count(word, what)?;
    (1..=size)
        .contains(&index)
        .then(|| index - 1)
        .ok_or_else(|| format!("{what} {index} is out of range: the matrix has {what}s 1 to {size}"))
}

fn value(word: Option<&str>) -> Result<f64, String> {
    let word = word.ok_or("the line lacks its value")?;
    // Fortran writes exponents with a D.
    word.parse()
        .or_else(|_| word.replace(['d', 'D'], "e").parse())
        .map_err(|_| format!("the value {word:?} is not a number"))
}

/// Some tools leave a remark after an entry, or an imaginary part of 0. Any other number would be lost.
fn check_surplus(word: Option<&str>, pattern: bool) -> Result<(), String> {
    let (harmless, advice) = match pattern {
        true => (1.0, "the first line says pattern, which has no values; change that to real"),
        false => (0.0, "a line holds one real value, written without spaces"),
    };
    match word {
        Some(word) if value(Some(word)).is_ok_and(|surplus| surplus != harmless) => {
            Err(format!("the line has a number too many, {word:?}: {advice}"))
        }
        _ => Ok(()),
    }
}

/// Adds the mirror image of each entry off the diagonal. The file may list either of the two, but not both:
/// to sum them, as duplicates are summed, would double the matrix that its writer meant.
fn add_mirror_images(entries: &mut Vec<(u32, u32, f64)>, factor: f64) -> Result<(), String> {
    if entries.iter().any(|&(row, column, _)| row > column) {
        let above = entries.iter().filter(|&&(row, column, _)| row < column);
        let above: HashSet<_> = above.map(|&(row, column, _)| (row, column)).collect();
        if let Some((row, column, _)) = entries.iter().find(|&&(row, column, _)| above.contains(&(column, row))) {
            let (row, column) = (u64::from(*row) + 1, u64::from(*column) + 1);
            return Err(format!(
                "the matrix is marked as symmetric or skew-symmetric, but lists both ({row}, {column}) and \
                 ({column}, {row}); mark it as general, or list only one triangle"
            ));
        }
    }
    for listed in 0..entries.len() {
        let (row, column, value) = entries[listed];
        if row != column {
            entries.push((column, row, factor * value));
        }
    }
    Ok(())
}

fn parse(lines: &mut Lines<impl BufRead>) -> Result<Matrix, String> {
    let first = lines.next(true)?.ok_or("the file is empty")?;
    let Banner { array, pattern, mirror } = banner(first)?;
    let banner_line = lines.number;
    let mut words =
        lines.next(false)?.ok_or("the file is truncated: it ends before the line with its size")?.split_whitespace();
    let (rows, columns) = (count(words.next(), "number of rows")?, count(words.next(), "number of columns")?);
    if rows.max(columns) > u32::MAX as usize {
        return Err(format!("a matrix of {rows} by {columns} passes the limit of {} rows or columns", u32::MAX));
    }
    if mirror.is_some() && rows != columns {
        return Err(format!("a symmetric matrix must be square, and this one is {rows} by {columns}"));
    }
    // An array goes column by column, and a mirrored one only from the diagonal or from below it.
    let top = |column: usize| mirror.map_or(0, |factor| column + usize::from(factor < 0.0));
    let mut cells = (0..columns).flat_map(|column| (top(column)..rows).map(move |row| (row, column)));
    let promised = match mirror {
        _ if !array => count(words.next(), "number of entries")?,
        None => rows * columns,
        Some(_) => rows * (rows + 1) / 2 - rows * top(0),
    };

    let (header, mut entries) = (lines.number, Vec::new());
    for read in 0..promised {
        let line = lines
            .next(false)?
            .ok_or_else(|| format!("the file is truncated: it ends after {read} of its {promised} entries"))?;
        let mut words = line.split_whitespace();
        let (row, column) = match array.then(|| cells.next()).flatten() {
            Some(cell) => cell,
            None => (index(words.next(), "row", rows)?, index(words.next(), "column", columns)?),
        };
        let value = if pattern { 1.0 } else { value(words.next())? };
        check_surplus(words.next(), pattern)?;
        if row == column && value != 0.0 && mirror == Some(-1.0) {
            return Err(format!("a skew-symmetric matrix has zeros on its diagonal, but this entry is {value}"));
        }
        if !array || value != 0.0 {
            entries.push((row as u32, column as u32, value));
        }
    }
    if lines.next(false)?.is_some() {
        return Err(format!("there are more entries than the {promised} that line {header} promises"));
    }
    if rows.max(columns) > UNPROVEN_ROWS + ROWS_AN_ENTRY * promised {
        lines.number = header;
        return Err(format!(
            "a size of {rows} by {columns} with {promised} entries passes the limit of {UNPROVEN_ROWS} rows or columns plus {ROWS_AN_ENTRY} for each entry"
        ));
    }
    if let Some(factor) = mirror {
        lines.number = banner_line;
        add_mirror_images(&mut entries, factor)?;
    }
    Ok(Matrix::from_entries(rows, columns, entries))
}

impl Matrix {
    /// Reads a Matrix Market file, which may be compressed if its name ends in `.gz`.
    ///
    /// # Errors
    /// With the line and the cause.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let file =
            File::open(path).map_err(|cause| Error::Input(format!("cannot read {}: {cause}", path.display())))?;
        let compressed = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
        let bytes: Box<dyn Read> =
            if compressed { Box::new(flate2::read::MultiGzDecoder::new(file)) } else { Box::new(file) };
        let text = encoding_rs_io::DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding_rs::UTF_8))
            .bom_override(true)
            .build(bytes);
        let mut lines = Lines { reader: BufReader::new(text), text: String::new(), number: 0 };
        parse(&mut lines).map_err(|cause| Error::Input(format!("{}:{}: {cause}", path.display(), lines.number.max(1))))
    }
}
