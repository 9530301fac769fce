//! Matrix Market files, as real tools write them.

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

fn parse(lines: &mut Lines<impl BufRead>) -> Result<Matrix, String> {
    let first = lines.next(true)?.ok_or("the file is empty")?;
    if first.contains('\r') {
        return Err("its lines end with a bare carriage return; save it with LF or CRLF line ends".into());
    }
    let Banner { array, pattern, mirror } = banner(first)?;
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
        if !array || value != 0.0 {
            entries.push((row as u32, column as u32, value));
            entries.extend(mirror.filter(|_| row != column).map(|factor| (column as u32, row as u32, factor * value)));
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
