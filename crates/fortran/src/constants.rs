//! Declares again, for a nest's body, the kinds, named constants and functions that it needs.

use std::collections::{BTreeSet, HashMap};

use crate::place::Referent;
use crate::scope::{Meaning, Program, Symbol, Type, Unit};
use crate::source::{Source, Statement, opens, words};
use crate::syntax::{Expression, Item, argument, parse_list};

pub(crate) struct Constants<'a> {
    program: &'a Program,
    /// The nest's scope. A constant keeps the name that it has there.
    scope: usize,
    /// For a scope and a name in it, the name in the body.
    names: HashMap<(usize, String), String>,
    pub uses: Vec<String>,
    pub declarations: Vec<String>,
    pub functions: Vec<usize>,
    /// The constants that are being declared.
    open: Vec<String>,
}

/// Puts `lines` under the directives that select a statement, if those mean the same at the end of the file.
pub(crate) fn selected(source: &Source, at: usize, lines: Vec<String>) -> Result<Vec<String>, String> {
    let under = &source.statements[at].under;
    let defines = |line: &str| line.starts_with('#') && matches!(words(line).next(), Some("define" | "undef"));
    if under.first().is_some_and(|(first, _)| source.lines[*first..].iter().any(|line| defines(&line.text))) {
        return Err("it depends on a condition for the preprocessor, and a macro is defined later".into());
    }
    let ends = under.iter().filter(|(_, directive)| opens(directive)).map(|_| "#endif".into());
    Ok(under.iter().map(|(_, directive)| directive.clone()).chain(lines).chain(ends).collect())
}

impl<'a> Constants<'a> {
    pub fn new(program: &'a Program, scope: usize) -> Self {
        Self {
            program,
            scope,
            names: HashMap::new(),
            uses: Vec::new(),
            declarations: Vec::new(),
            functions: Vec::new(),
            open: Vec::new(),
        }
    }

    /// Makes a module's function known under `name`.
    pub fn function(&mut self, function: usize, name: &str) {
        let mut names = self.program.chain(function).map(|scope| &scope.name);
        self.uses
            .extend(names.next().zip(names.next()).map(|(own, module)| format!("use {module}, only: {name} => {own}")));
        self.functions.push(function);
    }

    /// A type, as the body must write it.
    pub fn kind(&mut self, kind: &Type) -> Result<String, String> {
        match kind.code.strip_suffix(')').and_then(|code| code.split_once('(')) {
            Some((word, parameters)) => Ok(format!("{word}({})", self.code(kind.scope, parameters)?)),
            None => Ok(kind.code.replace("double", "double ")),
        }
    }

    fn code(&mut self, scope: usize, code: &str) -> Result<String, String> {
        self.list(scope, &parse_list(code).ok_or_else(|| format!("the constant {code} was not understood"))?)
    }

    fn list(&mut self, scope: usize, list: &[Expression]) -> Result<String, String> {
        let each = list.iter().map(|expression| {
            let (keyword, value) = argument(expression);
            let value = value.iter().map(|item| self.item(scope, item)).collect::<Result<String, _>>()?;
            Ok(keyword.map_or(value.clone(), |keyword| format!("{keyword}={value}")))
        });
        Ok(each.collect::<Result<Vec<_>, String>>()?.join(","))
    }

    /// A part of a constant expression.
    pub fn item(&mut self, scope: usize, item: &Item) -> Result<String, String> {
        Ok(match item {
            Item::Literal(text) if text == "''" => return Err("it has a string".into()),
            Item::Literal(text) => match text.split_once('_').filter(|(_, kind)| kind.parse::<u8>().is_err()) {
                Some((number, kind)) => format!("{number}_{}", self.name(scope, kind)?),
                None => text.clone(),
            },
            Item::Operator(text) => text.clone(),
            Item::Group(list) => format!("({})", self.list(scope, list)?),
            Item::Array(list) => format!("[{}]", self.list(scope, list)?),
            Item::Reference(parts) if parts.len() > 1 => return Err(format!("it uses the constant {item}")),
            Item::Reference(parts) => {
                let is_intrinsic = |scope| matches!(self.program.referent(scope, parts), Referent::Intrinsic);
                let name = if is_intrinsic(scope) && is_intrinsic(self.scope) {
                    parts[0].name.clone()
                } else {
                    self.name(scope, &parts[0].name)?
                };
                match &parts[0].list {
                    Some(list) => format!("{name}({})", self.list(scope, list)?),
                    None => name,
                }
            }
        })
    }

    /// The body's name for a constant.
    pub fn name(&mut self, scope: usize, name: &str) -> Result<String, String> {
        let program = self.program;
        // A constant that is set to its own name, as in `nx = NX`, has that from a macro.
        if self.open.last().is_some_and(|open| open == name) {
            let spellings = BTreeSet::from_iter(program.source(scope).statements.iter().flat_map(Statement::words));
            let others =
                Vec::from_iter(spellings.into_iter().filter(|word| *word != name && word.eq_ignore_ascii_case(name)));
            return match others[..] {
                [only] if program.scopes[scope].file == program.scopes[self.scope].file => Ok(only.into()),
                _ => Err(format!("the constant {name} is set by a macro")),
            };
        }
        let key = (scope, name.to_string());
        if let Some(known) = self.names.get(&key) {
            return Ok(known.clone());
        }
        let own = if scope == self.scope { name.into() } else { format!("khumbu_c{}", self.names.len()) };
        self.names.insert(key, own.clone());
        let source = program.source(self.scope);
        match program.origin(scope, name) {
            Meaning::Constant(symbol) => {
                self.open.push(symbol.name.clone());
                self.declare(symbol, &own)?;
                self.open.pop();
            }
            // What `mpif.h` declares cannot be taken from a module.
            Meaning::Foreign(module, remote) if module != "mpi" => {
                self.uses.push(format!("use {module}, only: {own} => {remote}"))
            }
            // A nest's own statements have no such name. This one is in a kind or a constant, and so is a constant.
            Meaning::Imported(module, remote) => self.uses.push(format!("use {module}, only: {own} => {remote}")),
            // Only a macro can be undeclared in a constant.
            Meaning::Undeclared
                if source.is_preprocessed && program.scopes[scope].file == program.scopes[self.scope].file =>
            {
                self.names.remove(&(scope, name.into()));
                let mut spellings = source.statements.iter().flat_map(Statement::words);
                let spelling =
                    program.macro_named(scope, name).or_else(|| spellings.find(|word| word.eq_ignore_ascii_case(name)));
                return spelling.map(Into::into).ok_or_else(|| format!("the declaration of {name} was not seen"));
            }
            _ => return Err(format!("it needs {name} as a constant")),
        }
        Ok(own)
    }

    fn declare(&mut self, symbol: &Symbol, own: &str) -> Result<(), String> {
        let (program, home) = (self.program, &self.program.scopes[symbol.scope]);
        if home.unit == Unit::Module && home.is_public(&symbol.name) {
            self.uses.push(format!("use {}, only: {own} => {}", home.name, symbol.name));
            return Ok(());
        }
        if symbol.values.is_empty() {
            return Err(format!("the enumerator {} is not a module's public one", symbol.name));
        }
        for (at, kind, value) in &symbol.values {
            let statement = program.statement(symbol.scope, *at);
            let kind = kind.clone().or_else(|| program.type_of(symbol)).filter(Type::is_numeric);
            let is_elsewhere =
                statement.is_openmp || statement.is_conditional() && home.file != program.scopes[self.scope].file;
            let kind = kind
                .filter(|_| !is_elsewhere)
                .ok_or_else(|| format!("the constant {} cannot be declared again", symbol.name))?;
            let shape = if symbol.shape.is_empty() {
                String::new()
            } else {
                format!("({})", self.code(symbol.scope, &symbol.shape.join(","))?)
            };
            let line =
                format!("{}, parameter :: {own}{shape} = {}", self.kind(&kind)?, self.code(symbol.scope, value)?);
            self.declarations.extend(selected(program.source(symbol.scope), *at, vec![line])?);
        }
        Ok(())
    }
}
