//! The rows of a recording, as Tenzing writes them or as a spreadsheet saves them again.
//!
//! Tenzing divides cells by `|` and quotes nothing. A table tool may choose another separator, quote the cells,
//! pad short rows, write decimal commas, and keep a title or a row of headings above the results.

const SEPARATORS: [char; 4] = ['|', ',', ';', '\t'];

/// A line that begins as a result does: with an index, a separator and a number.
pub(crate) struct Row {
    /// The cells after the index, without quotes, and divided by `|`.
    pub cells: String,
}

impl Row {
    /// Returns `None` if the line is anything else.
    pub fn of(line: &str) -> Option<Self> {
        let (index, rest) = line.split_at(line.find(SEPARATORS)?);
        index.trim_matches([' ', '"']).parse::<f64>().ok().filter(|index| index.fract() == 0.0)?;
        let separator = rest.as_bytes()[0];
        let is_quoted = line.starts_with('"') || rest.contains("\"{");
        if separator == b'|' && !is_quoted {
            return Some(Self { cells: rest[1..].into() });
        }
        let mut reader = csv::ReaderBuilder::new().delimiter(separator).has_headers(false).from_reader(line.as_bytes());
        let record = reader.records().next()?.ok()?;
        if record.len() == 1 {
            // The tool did not know the separator, and took the whole line for one cell.
            let whole = record[0].trim_end_matches(SEPARATORS);
            return whole.split_once('|').map(|(_, cells)| Self { cells: cells.into() });
        }
        // Without quotes, a comma within an action is no separator. So only the times are divided at commas.
        let cells = match rest.find('{') {
            Some(actions) if !is_quoted => {
                let (times, actions) = rest[1..].split_at(actions - 1);
                let separator = char::from(separator);
                let actions = actions.trim_end_matches(separator).replace(&format!("}}{separator}{{"), "}|{");
                times.replace(separator, "|") + &actions
            }
            _ => record.iter().skip(1).collect::<Vec<_>>().join("|"),
        };
        Some(Self { cells })
    }

    /// Whether it is a title that happens to begin with a number, or the headings `0, 1, 2, …` that pandas writes.
    pub fn is_heading(&self) -> bool {
        let numbered = self.cells.split('|').zip(1..).all(|(cell, column)| cell.trim().parse() == Ok(column));
        let has_time = self.cells.trim_start().starts_with(|first: char| first.is_ascii_digit());
        !self.cells.contains('{') && (!has_time || numbered && self.cells.split('|').count() > 6)
    }
}

/// Whether a line holds nothing, or only empty cells.
pub(crate) fn is_empty(line: &str) -> bool {
    line.chars().all(|letter| letter.is_whitespace() || letter == '"' || SEPARATORS.contains(&letter))
}

/// The time in a cell.
pub(crate) fn seconds(cell: &str) -> Result<f64, String> {
    let cell = cell.trim();
    if let Some((whole, rest)) = cell.split_once(',')
        && !whole.starts_with('0')
        && rest.len() == 3
        && rest.bytes().all(|digit| digit.is_ascii_digit())
    {
        return Err(format!("the comma in {cell:?} may mark decimals or thousands; write the time with a point"));
    }
    let time = cell.replace(',', ".").parse::<f64>().ok();
    time.filter(|time| time.is_finite() && *time >= 0.0).ok_or(format!("{cell:?} is not a time in seconds"))
}
