//! Joins lines of free or fixed form into statements.
//!
//! The preprocessor is not run. All its branches are read, and its directives stay where they are, so the translation
//! holds for any `-D` flags.

use std::ops::Range;
use std::path::Path;

use crate::lines::{Line, included_module};

/// Where a line of fixed form ends, unless the compiler is told otherwise.
pub(crate) const FIXED_END: usize = 72;

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Form {
    #[default]
    Code,
    /// A line for the preprocessor.
    Preprocessor,
    /// A comment for the compiler. Its code starts with the sentinel, such as `$omp` or `dir$`.
    Directive,
    /// Code whose text depends on how it is compiled.
    Broken,
}

#[derive(Clone, Default)]
pub(crate) struct Statement {
    /// Statements that are divided by `;` have the same lines.
    pub lines: Range<usize>,
    pub form: Form,
    pub label: Option<u32>,
    /// As it was written, without its label, comments and continuations.
    pub text: String,
    /// In lower case, without blanks, and with every string empty.
    pub code: String,
    /// The preprocessor's directives that select it, with the line of each.
    pub under: Vec<(usize, String)>,
    /// Whether it is behind `!$`, which only an OpenMP build compiles.
    pub is_openmp: bool,
}

impl Statement {
    pub fn is_conditional(&self) -> bool {
        self.is_openmp || !self.under.is_empty()
    }

    /// Its words outside strings, as they are spelt.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        let gaps = quoted(&self.text).filter(|&(_, char, inside)| inside || !is_name_char(char));
        let (gaps, mut start) = (gaps.map(|(at, char, _)| (at, char.len_utf8())).chain([(self.text.len(), 0)]), 0);
        gaps.map(move |(at, gap)| &self.text[std::mem::replace(&mut start, at + gap)..at]).filter(|it| !it.is_empty())
    }
}

#[derive(Default)]
pub(crate) struct Source {
    pub name: String,
    pub lines: Vec<Line>,
    pub statements: Vec<Statement>,
    pub is_fixed: bool,
    pub is_preprocessed: bool,
    /// The names that it defines for the preprocessor, each with its value if that is a number.
    pub macros: Vec<(String, Option<String>)>,
    /// A line that makes the whole file unreadable, and why.
    pub fault: Option<(usize, String)>,
}

pub(crate) fn is_name_char(char: char) -> bool {
    char.is_ascii_alphanumeric() || char == '_' || char == '$'
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|char| !is_name_char(char)).filter(|word| !word.is_empty())
}

/// Each character with its position, and whether it lies within a string. The quotes do not.
pub(crate) fn quoted(text: &str) -> impl Iterator<Item = (usize, char, bool)> {
    let mut quote = None;
    text.char_indices().map(move |(at, char)| {
        let before = quote.is_some();
        match quote {
            None if char == '\'' || char == '"' => quote = Some(char),
            Some(open) if open == char => quote = None,
            _ => {}
        }
        (at, char, before && quote.is_some())
    })
}

fn squeezed(text: &str) -> String {
    let kept = quoted(text).filter(|&(_, char, inside)| !inside && !char.is_ascii_whitespace());
    kept.map(|(_, char, _)| if char.is_ascii() { char.to_ascii_lowercase() } else { '?' })
        .collect::<String>()
        .replace('"', "'")
}

/// What one line adds.
struct Piece {
    form: Form,
    text: String,
    /// Whether fixed form marks it as a continuation.
    continues: bool,
    is_openmp: bool,
}

/// The length of the sentinel that starts a comment, if that is a directive.
fn sentinel(comment: &str) -> Option<usize> {
    let start = comment.get(..4)?.to_ascii_lowercase();
    ["$omp", "$acc", "$cuf", "dir$", "dec$", "gcc$", "ibm*", "pgi$"].contains(&start.as_str()).then_some(4)
}

fn free_piece(line: &str) -> Option<Piece> {
    let line = line.trim_ascii_start();
    let piece = |form, text: &str, is_openmp| Some(Piece { form, text: text.into(), continues: false, is_openmp });
    match line.strip_prefix('!') {
        Some(comment) if sentinel(comment).is_some() => piece(Form::Directive, comment, false),
        Some(comment) => free_piece(comment.strip_prefix('$').filter(|rest| rest.starts_with([' ', '\t', '&']))?)
            .map(|piece| Piece { is_openmp: true, ..piece }),
        None if line.is_empty() => None,
        None => piece(Form::Code, line, false),
    }
}

fn fixed_piece(line: &str, end: usize) -> Option<Piece> {
    let mut chars: Vec<char> = line.chars().collect();
    if let Some(tab) = chars.iter().take(6).position(|&char| char == '\t') {
        let blanks = if matches!(chars.get(tab + 1), Some('1'..='9')) { 5 - tab } else { 6 - tab };
        chars.splice(tab..=tab, vec![' '; blanks]);
    }
    chars.resize(chars.len().clamp(FIXED_END, end), ' ');
    let (mut field, text): (String, String) = (chars[..5].iter().collect(), chars[6..].iter().collect());
    let (continues, mut form, mut is_openmp) = (!matches!(chars[5], ' ' | '0'), Form::Code, false);
    if matches!(chars[0], 'c' | 'C' | '*' | '!') {
        field.remove(0);
        if sentinel(&field).is_some() {
            form = Form::Directive;
        } else {
            field =
                field.strip_prefix('$').filter(|label| label.trim().chars().all(|char| char.is_ascii_digit()))?.into();
            is_openmp = true;
        }
    } else if field.trim_start().starts_with('!') {
        return None;
    } else if !field.chars().all(|char| char.is_ascii_digit() || char == ' ') {
        // A flag decides whether a line with D in its first column is code.
        form = Form::Broken;
    }
    if !continues && field.trim().is_empty() && text.trim_start().chars().next().is_none_or(|char| char == '!') {
        return None;
    }
    let text = if continues && form == Form::Code { text } else { format!("{} {text}", field.replace(' ', "")) };
    Some(Piece { form, text, continues, is_openmp })
}

impl Source {
    /// With `long_lines`, fixed form goes on past its usual end.
    pub fn new(path: &Path, lines: Vec<Line>, long_lines: bool) -> Self {
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        // Such a file may be compiled as free form by a flag, and then has code where labels should be.
        let has_early_code = |line: &Line| {
            let start = line.text.chars().take(5).take_while(|char| !"\t!".contains(*char));
            !line.text.starts_with(['c', 'C', '*', 'd', 'D', '#']) && start.into_iter().any(|char| char.is_alphabetic())
        };
        let mut source = Self {
            name: path.file_name().unwrap_or_default().to_string_lossy().into(),
            is_fixed: ["f", "for", "ftn", "f77", "fpp"].contains(&extension.to_lowercase().as_str())
                && !lines.iter().any(has_early_code),
            is_preprocessed: extension.starts_with('F') || extension == "fpp",
            ..Self::default()
        };
        source.join(&lines, long_lines);
        Self { lines, ..source }
    }

    fn join(&mut self, lines: &[Line], long_lines: bool) {
        let (mut open, mut under): (Option<Statement>, _) = (None, Vec::new());
        let (mut is_interrupted, mut is_definition) = (false, false);
        for (index, Line { text: line, .. }) in lines.iter().enumerate() {
            if is_definition || line.starts_with('#') {
                if !std::mem::replace(&mut is_definition, line.ends_with('\\')) {
                    let (form, code) = match included_module(line) {
                        Some(module) => (Form::Code, format!("use{module}")),
                        None => (Form::Preprocessor, String::new()),
                    };
                    self.statements.push(Statement {
                        lines: index..index + 1,
                        form,
                        code,
                        under: under.clone(),
                        ..Statement::default()
                    });
                    self.preprocess(index, line, &mut under);
                }
                is_interrupted = true;
                continue;
            }
            let end = if long_lines { usize::MAX } else { FIXED_END };
            let Some(mut piece) = (if self.is_fixed { fixed_piece(line, end) } else { free_piece(line) }) else {
                continue;
            };
            let goes_on = open.as_mut().filter(|open| piece.continues || !self.is_fixed && open.text.ends_with('&'));
            let statement = if let Some(open) = goes_on {
                if open.form == Form::Directive && piece.form == Form::Directive {
                    piece.text.drain(..4);
                } else if piece.form != open.form || piece.is_openmp != open.is_openmp {
                    open.form = Form::Broken;
                }
                if is_interrupted {
                    open.form = Form::Broken;
                    self.statements.retain(|earlier| earlier.lines.start < open.lines.start);
                }
                if !self.is_fixed {
                    open.text.pop();
                    let is_in_string = quoted(&format!("{} ", open.text)).last().is_some_and(|(.., inside)| inside);
                    let unmarked = if is_in_string { piece.text.clone() } else { format!(" {}", piece.text) };
                    piece.text = piece.text.trim_start().strip_prefix('&').map_or(unmarked, Into::into);
                }
                open
            } else {
                self.finish(open.take());
                let (form, is_openmp, under) = (piece.form, piece.is_openmp, under.clone());
                open.insert(Statement { lines: index..index, form, is_openmp, under, ..Statement::default() })
            };
            (statement.lines.end, is_interrupted) = (index + 1, false);
            statement.text += &piece.text;
            let comment = quoted(&statement.text).find(|&(_, char, inside)| char == '!' && !inside);
            statement.text.truncate(comment.map_or(usize::MAX, |comment| comment.0));
            if !self.is_fixed {
                statement.text.truncate(statement.text.trim_ascii_end().len());
            } else if comment.is_none() && !long_lines && overflows(line) {
                self.fail(index, "a line goes past column 72; if the compiler reads all of it, give --long-lines");
            }
        }
        self.finish(open);
        self.statements.sort_by_key(|statement| statement.lines.start);
    }

    fn finish(&mut self, joined: Option<Statement>) {
        let Some(joined) = joined else { return };
        let ends = quoted(&joined.text).filter(|&(_, char, inside)| char == ';' && !inside).map(|end| end.0);
        let mut start = 0;
        for end in ends.chain([joined.text.len()]) {
            let labelled = joined.text[std::mem::replace(&mut start, end + 1)..end].trim_ascii();
            let text = labelled.trim_start_matches(|char: char| char.is_ascii_digit());
            let label = labelled[..labelled.len() - text.len()].parse().ok();
            if !text.is_empty() {
                self.statements.push(Statement {
                    label,
                    text: text.trim_ascii().into(),
                    code: squeezed(text),
                    ..joined.clone()
                });
            }
        }
    }

    fn preprocess(&mut self, index: usize, line: &str, under: &mut Vec<(usize, String)>) {
        self.is_preprocessed = true;
        let mut parts = words(line);
        match parts.next().unwrap_or_default() {
            "if" | "ifdef" | "ifndef" | "elif" | "else" if !line.ends_with('\\') => under.push((index, line.into())),
            "endif" => while under.pop().is_some_and(|(_, line)| !opens(&line)) {},
            "define" => {
                let name = parts.next().unwrap_or_default();
                let value = line.split_once("define").and_then(|(_, rest)| rest.trim_start().strip_prefix(name));
                let value = value.unwrap_or_default().trim();
                let is_number = value.starts_with(|char: char| char.is_ascii_digit())
                    && value.chars().all(|char| "0123456789.edED".contains(char));
                // Bodies go at the end of the file, where only the last of two values holds.
                let has_code = self.statements.iter().any(|statement| statement.form == Form::Code);
                let is_number = is_number && !(has_code && self.macros.iter().any(|(own, _)| own == name));
                self.macros.push((name.into(), is_number.then(|| value.into())));
            }
            "undef" => self.macros.push((parts.next().unwrap_or_default().into(), None)),
            "include" if included_module(line).is_some() => {}
            "include" => self.fail(index, "an included file was not found; give its folder with -I"),
            "error" | "warning" | "" => {}
            _ => self.fail(index, "a directive for the preprocessor is not known"),
        }
    }

    pub fn first_line(&self, statement: usize) -> &Line {
        &self.lines[self.statements[statement].lines.start]
    }

    pub fn fail(&mut self, line: usize, cause: &str) {
        self.fault.get_or_insert((line, cause.into()));
    }

    /// Whether a statement may name a variable. In fixed form, blanks do not divide words.
    pub fn mentions(&self, statement: usize, name: &str) -> bool {
        let statement = &self.statements[statement];
        match self.is_fixed {
            true => statement.code.contains(name),
            false => words(&statement.text).any(|word| word.eq_ignore_ascii_case(name)),
        }
    }
}

/// Whether a directive of the preprocessor needs an `#endif`.
pub(crate) fn opens(directive: &str) -> bool {
    words(directive).next().is_some_and(|word| word.starts_with("if"))
}

/// Whether a line of fixed form has more after its end than a card's number, or the `&` that makes it free form too.
fn overflows(line: &str) -> bool {
    const CARD: usize = 8;
    let tab = line.chars().take(6).position(|char| char == '\t').map_or(0, |at| 5 - at);
    let rest: String = line.trim_end().chars().skip(FIXED_END - tab).collect();
    let is_numbered = rest.len() == CARD
        && rest.chars().all(|char| char.is_ascii_alphanumeric() || char == ' ')
        && rest[CARD - 2..].chars().all(|char| char.is_ascii_digit());
    !(rest.is_empty() || rest.trim() == "&" || rest.trim_start().starts_with('!') || is_numbered)
}
