//! Writes a file back with its edits. Markers such as `# 12 "heat.f90"` keep compilers and debuggers on the user's lines.

use std::collections::{BTreeMap, BTreeSet};

use crate::guard::Class;
use crate::lines::Line;
use crate::scope::Program;
use crate::source::{FIXED_END, Form, Source, is_name_char, quoted};

/// What every translated file starts with.
pub const FIRST_LINE: &str = "! Written by khumbu translate. Edit the original, not this file.\n";
/// Well within the 132 columns of free form.
const FREE_WIDTH: usize = 120;
/// The columns of fixed form that hold a label, and the mark of a continuation.
const MARGIN: usize = 6;

/// Declares an argument of any type and rank, in each compiler's way, as MPI's modules do. `-std=f2008` rejects `type(*)`.
const ANY_DATA: [&str; 5] = [
    "!GCC$ ATTRIBUTES NO_ARG_CHECK :: data",
    "!DEC$ ATTRIBUTES NO_ARG_CHECK :: data",
    "!DIR$ IGNORE_TKR data",
    "!IBM* IGNORE_TKR data",
    "integer(khumbu_k) :: data",
];

/// A positive number that stands for a text, and is the same in every build (FNV-1a).
pub(crate) fn digest(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
        >> 16
}

/// A global name within Fortran's 63 characters, in which a user can recognise a procedure.
pub(crate) fn external_name(purpose: &str, procedure: &str, id: u64) -> String {
    format!("khumbu_{purpose}_{procedure:.36}_{id:x}")
}

/// A subroutine that stands for what callers assume of a procedure, and that tells the queue of each call.
///
/// It is defined with the procedure. So if that is linked as it was, or has changed since, the link fails.
pub(crate) struct Marker {
    pub name: String,
    pub id: u64,
}

impl Marker {
    pub fn new(program: &Program, scope: usize, classes: &[Class]) -> Self {
        let own = &program.scopes[scope];
        let hosts = Vec::from_iter(program.chain(scope).map(|scope| &scope.name));
        let dummies =
            Vec::from_iter(own.dummies.iter().map(|name| (&own.symbols[name].attributes, &own.symbols[name].shape)));
        let id = digest(&format!(
            "{} {hosts:?} {:?} {dummies:?}",
            program.source(scope).name,
            (classes[scope], own.is_formula)
        ));
        Self { name: external_name("to", &own.name, id), id }
    }

    /// If the procedure is compiled as it was written, it has no guards.
    fn definition(&self, module: &str, is_as_written: bool) -> [String; 5] {
        let (name, arguments) = match is_as_written {
            true => ("khumbu_drain", String::new()),
            false => ("khumbu_call", format!("may_defer*{}_khumbu_k", self.id)),
        };
        [
            format!("subroutine {}(may_defer)", self.name),
            format!("use {module}, only: khumbu_k, {name}"),
            "integer(khumbu_k) :: may_defer".into(),
            format!("call {name}({arguments})"),
            "end subroutine".into(),
        ]
    }
}

/// The lines to put around one statement.
#[derive(Default)]
pub(crate) struct Edit {
    /// These come before its label, so a jump to it passes them by.
    pub ahead: Vec<String>,
    pub before: Vec<String>,
    pub instead: Vec<String>,
    pub after: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Edits {
    /// The name of the file's own copy of `support.f90`.
    pub module: String,
    statements: BTreeMap<usize, Edit>,
    /// If any of these words is a macro, the file is compiled as it was written.
    pub redefinable: Vec<String>,
    /// Each with its procedure's first statement.
    pub markers: Vec<(usize, Marker)>,
    pub externals: BTreeSet<String>,
    /// The lines that go at the end of the file, each with the statement that it came from.
    pub subroutines: Vec<(usize, String)>,
}

impl Edits {
    pub fn new(source: &Source) -> Self {
        // Files of one name in two libraries must not define the same module.
        let first =
            source.statements.iter().find(|statement| statement.form == Form::Code).map_or("", |first| &first.code);
        Self { module: format!("khumbu_file_{:x}", digest(&format!("{} {first}", source.name))), ..Self::default() }
    }

    pub fn at(&mut self, statement: usize) -> &mut Edit {
        self.statements.entry(statement).or_default()
    }

    pub fn apply(&self, source: &Source) -> String {
        let mut out = Writer { source, text: FIRST_LINE.into(), next: None };
        if self.statements.is_empty() && self.markers.is_empty() {
            out.copy(0..source.lines.len());
            return out.text;
        }
        let support = include_str!("support.f90").replace("khumbu_MODULE", &self.module);
        for line in support.lines().filter(|line| !line.starts_with('!')) {
            match line {
                "EXTERNALS" => self.externals.iter().for_each(|name| out.statement(None, &format!("external {name}"))),
                "DATA" => ANY_DATA.iter().for_each(|line| out.statement(None, line)),
                line => out.statement(None, line),
            }
        }
        if !self.redefinable.is_empty() {
            for word in &self.redefinable {
                out.statement(None, &format!("#ifdef {word}\n#define KHUMBU_AS_WRITTEN\n#endif"));
            }
            out.statement(None, "#ifdef KHUMBU_AS_WRITTEN");
            out.copy(0..source.lines.len());
            self.write_markers(&mut out, true);
            out.statement(None, "#else");
        }
        self.write_translation(&mut out);
        self.write_markers(&mut out, false);
        if !self.redefinable.is_empty() {
            out.statement(None, "#endif");
        }
        out.text
    }

    fn write_markers(&self, out: &mut Writer, is_as_written: bool) {
        for (at, marker) in &self.markers {
            out.generated(out.source.first_line(*at), &marker.definition(&self.module, is_as_written));
        }
    }

    fn write_translation(&self, out: &mut Writer) {
        let source = out.source;
        let (mut line, mut at, nothing) = (0, 0, Edit::default());
        for group in source.statements.chunk_by(|a, b| a.lines == b.lines) {
            let (lines, edit) =
                (group[0].lines.clone(), |index: usize| self.statements.get(&(at + index)).unwrap_or(&nothing));
            out.copy(line..lines.start);
            let is_touched = |index: usize| {
                let Edit { ahead, before, instead, after } = edit(index);
                !instead.is_empty()
                    || !before.is_empty() && group[index].label.is_some()
                    || index > 0 && !(ahead.is_empty() && before.is_empty())
                    || index + 1 < group.len() && !after.is_empty()
            };
            let is_kept = !(0..group.len()).any(is_touched);
            for (index, statement) in group.iter().enumerate() {
                let (Edit { ahead, before, instead, after }, mut label) = (edit(index), statement.label);
                let origin = &source.lines[lines.start];
                out.generated(origin, ahead);
                if let Some(label) = label.take_if(|_| !before.is_empty() || !instead.is_empty()) {
                    out.statement(Some(label), "continue");
                }
                out.generated(origin, before);
                if !instead.is_empty() {
                    out.generated(origin, instead);
                } else if !is_kept {
                    out.mark(origin);
                    out.statement(
                        label,
                        &format!("{}{}", if statement.is_openmp { "!$ " } else { "" }, statement.text),
                    );
                } else if index == 0 {
                    out.copy(lines.clone());
                }
                out.generated(origin, after);
            }
            (line, at) = (lines.end, at + group.len());
        }
        out.copy(line..source.lines.len());
        for (at, text) in &self.subroutines {
            out.generated(source.first_line(*at), std::slice::from_ref(text));
        }
    }
}

struct Writer<'a> {
    source: &'a Source,
    text: String,
    /// The file and the line that the compiler will take the next line for, if that is known.
    next: Option<(&'a str, usize)>,
}

impl<'a> Writer<'a> {
    fn mark(&mut self, line: &'a Line) {
        if self.next != Some((&line.file, line.number)) {
            self.text += &format!("# {} \"{}\"\n", line.number, line.file);
        }
    }

    fn copy(&mut self, lines: std::ops::Range<usize>) {
        for line in self.source.lines.get(lines).unwrap_or_default() {
            self.mark(line);
            self.text += &line.text;
            self.text.push('\n');
            // The preprocessor does not see the markers in a branch that it skips.
            self.next =
                (!line.text.starts_with('#') || line.text.ends_with('\\')).then_some((&line.file, line.number + 1));
        }
    }

    fn generated(&mut self, origin: &'a Line, lines: &[String]) {
        for line in lines {
            self.mark(origin);
            self.statement(None, line);
        }
    }

    /// Writes a statement on as many lines as it needs.
    fn statement(&mut self, label: Option<u32>, text: &str) {
        self.next = None;
        let (sentinel, mut rest) = text.strip_prefix("!$ ").map_or(("", text), |rest| ("!$", rest));
        if rest.starts_with(['#', '!']) {
            self.text += &format!("{rest}\n");
            return;
        }
        let is_fixed = self.source.is_fixed;
        let width = if is_fixed { FIXED_END - MARGIN } else { FREE_WIDTH };
        // A break within a name would hide a macro, and one within a string might pad it with blanks.
        let breaks = Vec::from_iter(
            quoted(rest).filter(|&(_, char, inside)| !inside && !is_name_char(char) && !"'\".+-=*/)>".contains(char)),
        );
        let (mut start, mut done) =
            (format!("{:5} ", format!("{sentinel}{}", label.map(|it| format!(" {it}")).unwrap_or_default().trim())), 0);
        while let Some((limit, _)) = rest.char_indices().nth(width) {
            let clean = breaks.iter().rev().map(|it| it.0).find(|at| (done + 1..=done + limit).contains(at));
            let (line, more) = rest.split_at(clean.map_or(limit, |at| at - done));
            self.text += &format!("{start}{line}{}\n", if is_fixed { "" } else { "&" });
            (start, done, rest) = (format!("{sentinel:5}&"), done + line.len(), more);
        }
        self.text += &format!("{start}{rest}\n");
    }
}
