//! Divides a file into modules and procedures, and finds where each one's declarations end.

use std::collections::HashMap;

use crate::action::{Action, assignment, unnamed};
use crate::declare::{Declaration, split_type, symbol};
use crate::lines::{included, included_module};
use crate::scope::{Derived, Program, Reason, Scope, Type, Unit};
use crate::source::{Form, Source, Statement, words};
use crate::syntax::{split, split_name, split_parentheses};

/// The first statement of a unit.
#[derive(Default)]
struct Header<'a> {
    unit: Unit,
    name: &'a str,
    dummies: Vec<String>,
    prefixes: Vec<&'a str>,
    kind: Option<Type>,
    /// RESULT and BIND.
    suffix: &'a str,
}

fn procedure_header(mut code: &str, scope: usize) -> Option<Header<'_>> {
    let mut header = Header::default();
    loop {
        let prefixes = ["recursive", "non_recursive", "pure", "impure", "elemental", "module"];
        if let Some(prefix) = prefixes.into_iter().find(|prefix| code.starts_with(prefix)) {
            header.prefixes.push(prefix);
            code = &code[prefix.len()..];
        } else if let Some((kind, rest)) = split_type(code, scope).filter(|_| header.kind.is_none()) {
            (header.kind, code) = (Some(kind), rest);
        } else {
            break;
        }
    }
    (header.unit, code) = match code.strip_prefix("function") {
        Some(rest) => (Unit::Function, rest),
        None => (Unit::Subroutine, code.strip_prefix("subroutine").filter(|_| header.kind.is_none())?),
    };
    let (name, rest) = split_name(code);
    let (dummies, suffix) = split_parentheses(rest).or((header.unit == Unit::Subroutine).then_some(("", rest)))?;
    header.dummies = dummies.split(',').filter(|dummy| !dummy.is_empty()).map(Into::into).collect();
    (suffix.is_empty() || suffix.starts_with("result(") || suffix.starts_with("bind(")).then_some(Header {
        name,
        suffix,
        ..header
    })
}

fn header(code: &str, scope: usize, is_contained: bool) -> Option<Header<'_>> {
    let words = [("moduleprocedure", Unit::Other), ("module", Unit::Module), ("program", Unit::Program)];
    let named = words.into_iter().filter(|word| is_contained == (word.0 == "moduleprocedure"));
    let named = named.chain([("submodule(", Unit::Other), ("blockdata", Unit::Other)]);
    let mut named =
        named.filter_map(|(word, unit)| Some(Header { unit, name: code.strip_prefix(word)?, ..Header::default() }));
    named.next().or_else(|| procedure_header(code, scope)).filter(|_| assignment(code).is_none())
}

fn is_end(code: &str) -> bool {
    let units =
        ["endmodule", "endprogram", "endsubroutine", "endfunction", "endsubmodule", "endblockdata", "endprocedure"];
    code == "end" || units.iter().any(|end| code.starts_with(end)) && split_name(code).1.is_empty()
}

/// The name and the attributes of a type whose definition starts here.
fn type_header(code: &str) -> Option<(&str, &str)> {
    let rest = code.strip_prefix("type").filter(|rest| !rest.starts_with('(') && !rest.starts_with("is("))?;
    let (attributes, name) = rest.split_once("::").unwrap_or(("", rest));
    assignment(code).is_none().then(|| (split_name(name).0, attributes))
}

fn opens_interface(code: &str) -> bool {
    (code.starts_with("interface") || code == "abstractinterface") && assignment(code).is_none()
}

struct Reader<'a> {
    source: &'a Source,
    file: usize,
    scopes: &'a mut Vec<Scope>,
    at: usize,
}

impl<'a> Reader<'a> {
    /// The next statement that is code. It is not passed.
    fn peek(&mut self) -> Option<&'a Statement> {
        let is_code = |statement: &Statement| matches!(statement.form, Form::Code | Form::Broken);
        self.at += self.source.statements[self.at..].iter().position(is_code)?;
        Some(&self.source.statements[self.at])
    }

    fn next(&mut self) -> Result<&'a Statement, Reason> {
        let statement = self.peek().ok_or_else(|| Reason::new(self.at - 1, "the file ends within a program unit"))?;
        self.at += 1;
        Ok(statement)
    }

    fn unit(&mut self, host: Option<usize>, first: &'a Statement) -> Result<(), Reason> {
        let (id, start) = (self.scopes.len(), self.at);
        let header = header(&first.code, id, host.is_some());
        if header.is_none() && host.is_some() {
            return Err(Reason::new(start, "a procedure starts in a way that is not known"));
        }
        self.at += usize::from(header.is_some());
        let Header { unit, name, dummies, prefixes, kind, suffix } = header.unwrap_or_default();
        let mut scope = Scope { unit, name: name.into(), file: self.file, host, ..Scope::default() };
        scope.is_pure = prefixes.contains(&"pure") || prefixes.contains(&"elemental");
        scope.is_uncertain = first.is_conditional() || host.is_none() && suffix.contains("bind(");
        if unit == Unit::Other || prefixes.contains(&"module") || first.form == Form::Broken {
            scope.unread = Some(Reason::new(start, format!("`{}` is not translated", first.text)));
        }
        dummies.iter().for_each(|dummy| symbol(&mut scope.symbols, id, dummy).attributes.push("dummy".into()));
        if unit == Unit::Function {
            let result = suffix.split_once("result(").map_or(name, |(_, rest)| split_name(rest).0);
            let result = symbol(&mut scope.symbols, id, result);
            result.kind = kind;
            result.attributes.push("result".into());
        }
        (scope.dummies, scope.statements.start, scope.body) = (dummies, self.at, self.at);
        let mut last = self.own_statements(id, &mut scope, first)?;
        scope.statements.end = self.at - 1;
        let may_jump = |code: &&str| ["goto", "err=", "end=", "eor=", "call", "if("].iter().any(|it| code.contains(it));
        let jumps = self.source.statements[scope.statements.clone()].iter().map(|it| it.code.as_str()).filter(may_jump);
        scope.targets =
            jumps.flat_map(|code| code.split(|char: char| !char.is_ascii_digit())).flat_map(str::parse).collect();
        // These two statements alone may name a variable of a module or a host.
        let is_outer = |attribute: &String| ["asynchronous", "volatile"].contains(&attribute.as_str());
        for symbol in scope.symbols.values_mut().filter(|symbol| symbol.kind.is_none() && symbol.shape.is_empty()) {
            if symbol.attributes.iter().all(is_outer) {
                symbol.attributes.push("unknown".into());
            }
        }
        self.scopes.push(scope);
        if let Some(host) = host {
            self.scopes[host].procedures.insert(name.into(), id).inspect(|_| self.scopes[id].is_uncertain = true);
        }
        let contains = last;
        while !is_end(&last.code) {
            match self.peek().filter(|next| !is_end(&next.code)) {
                Some(next) => self.unit(Some(id), next)?,
                None => last = self.next()?,
            }
        }
        match [contains, last].iter().all(|other| other.under == first.under && other.is_openmp == first.is_openmp) {
            true => Ok(()),
            false => Err(Reason::new(start, "the preprocessor selects a unit's first or last statement")),
        }
    }

    /// Reads up to CONTAINS or END, and returns that.
    fn own_statements(&mut self, id: usize, scope: &mut Scope, first: &Statement) -> Result<&'a Statement, Reason> {
        let (mut is_declaring, mut unseen) = (true, Scope::default());
        loop {
            // What holds for the whole unit is no condition of its declarations.
            let original = self.next()?;
            let statement = &Statement {
                under: original.under.get(first.under.len()..).unwrap_or_default().into(),
                ..original.clone()
            };
            let (code, at) = (statement.code.as_str(), self.at - 1);
            // Declarations among executable statements belong to a BLOCK, which is left alone.
            let target = if is_declaring { &mut *scope } else { &mut unseen };
            if is_end(code) || code == "contains" {
                return Ok(original);
            } else if opens_interface(unnamed(code)) {
                self.interface(id, target, statement)?;
            } else if let Some((name, attributes)) = type_header(unnamed(code)) {
                let derived = self.derived(id, attributes, statement)?;
                target.types.insert(name.into(), derived);
                let access = split(attributes, ',').into_iter().find(|word| ["public", "private"].contains(word));
                target.access.extend(access.map(|word| (name.into(), word == "public")));
            } else if !is_declaring {
                continue;
            } else if let Some(module) = included_module(&statement.text) {
                let statement = &Statement { code: format!("use{module}"), ..Statement::default() };
                Declaration { scope: id, at, statement }.read(scope);
            } else if let Some(name) = statement_function(code, scope, self.scopes) {
                symbol(&mut scope.symbols, id, &name).attributes.push("unknown".into());
            } else if !matches!(Action::parse(code), Action::Unknown | Action::Nothing) {
                is_declaring = false;
            } else if statement.form == Form::Broken || (Declaration { scope: id, at, statement }).read(scope).is_none()
            {
                let text = match included(&statement.text) {
                    Some(name) => format!("{name} was not found; give its folder with -I"),
                    None => format!("`{}` is not translated", statement.text),
                };
                scope.unread.get_or_insert(Reason::new(at, text));
            }
            if is_declaring {
                scope.body = self.at;
            }
        }
    }

    /// A generic name may mean any procedure. An interface body without BIND names an external one.
    fn interface(&mut self, id: usize, scope: &mut Scope, first: &Statement) -> Result<(), Reason> {
        let mark = |scope: &mut Scope, name: &str, attribute: &str| {
            symbol(&mut scope.symbols, id, name).attributes.push(attribute.into())
        };
        mark(scope, first.code.strip_prefix("interface").unwrap_or_default(), "unknown");
        let is_operator = first.code.ends_with(')') && !first.code.contains('.') && !first.code.contains("formatted");
        let (mut depth, mut is_in_body) = (1, false);
        while depth > 0 {
            let statement = self.next()?;
            let code = &statement.code;
            if opens_interface(code) {
                depth += 1;
            } else if code.starts_with("endinterface") {
                depth -= 1;
            } else if let Some(names) =
                code.trim_start_matches("module").strip_prefix("procedure").filter(|_| is_operator && !is_in_body)
            {
                scope.overloads.extend(words(names).map(|name| (self.at - 1, name.into())));
            } else if depth == 1 && is_in_body {
                is_in_body = !is_end(code);
            } else if let Some(header) = procedure_header(code, id).filter(|_| depth == 1) {
                let is_other = header.suffix.contains("bind(") || header.prefixes.contains(&"module");
                mark(scope, header.name, if is_other || statement.is_conditional() { "unknown" } else { "external" });
                is_in_body = true;
            }
        }
        Ok(())
    }

    fn derived(&mut self, scope: usize, attributes: &str, first: &Statement) -> Result<Derived, Reason> {
        let parent = attributes.split_once("extends(").map(|(_, rest)| split_name(rest).0.into());
        let mut derived = Derived { scope, parent, ..Derived::default() };
        let mut is_read = !first.is_conditional() && !first.code.ends_with(')');
        loop {
            let statement = self.next()?;
            match statement.code.as_str() {
                code if code.starts_with("endtype") => break,
                "private" | "sequence" => {}
                "contains" => derived.has_more = true,
                _ if derived.has_more => {}
                _ => {
                    let declared = Declaration { scope, at: self.at - 1, statement }.typed(&mut derived.components);
                    is_read &= declared.is_some() && statement.form == Form::Code;
                }
            }
        }
        Ok(if is_read { derived } else { Derived { scope, has_more: true, ..Derived::default() } })
    }
}

/// The name of a statement function, which looks like an assignment to an element of what is no array. If a module
/// might declare such an array, it is taken as an assignment, and the procedure is left when that makes no sense.
fn statement_function(code: &str, scope: &Scope, scopes: &[Scope]) -> Option<String> {
    let Action::Assign(parts, _) = assignment(code)? else { return None };
    let [part] = &parts[..] else { return None };
    let is_scalar = match scope.symbols.get(&part.name) {
        Some(symbol) => symbol.shape.is_empty() && !symbol.has("unknown"),
        None => {
            scope.uses.is_empty()
                && scope.host.is_none_or(|host| {
                    scopes[host].symbols.is_empty() && scopes[host].uses.is_empty() && scopes[host].host.is_none()
                })
        }
    };
    (is_scalar && part.list.is_some() && !part.to_string().contains(':')).then(|| part.name.clone())
}

impl Program {
    pub fn new(mut sources: Vec<Source>) -> Self {
        let (mut scopes, mut globals) = (Vec::new(), HashMap::new());
        for (file, source) in sources.iter_mut().enumerate() {
            let known = scopes.len();
            let mut reader = Reader { source, file, scopes: &mut scopes, at: 0 };
            let fault =
                std::iter::from_fn(|| reader.peek().map(|first| reader.unit(None, first))).find_map(Result::err);
            if let Some(Reason { at, text }) = fault {
                source.fail(source.statements[at].lines.start, &text);
            }
            let is_declared =
                |name: &str| scopes[known..].iter().any(|scope| scope.symbols.contains_key(&name.to_lowercase()));
            let is_respelt = |name: &str| {
                source
                    .statements
                    .iter()
                    .flat_map(Statement::words)
                    .any(|word| word != name && word.eq_ignore_ascii_case(name))
            };
            if let Some((name, _)) = source.macros.iter().find(|(name, _)| is_declared(name) || is_respelt(name)) {
                source.fail(0, &format!("{name} is both a macro and a variable"));
            }
            if let Some(statement) = source.statements.iter().find(|statement| statement.code.contains("khumbu_")) {
                source.fail(statement.lines.start, "it uses Khumbu already");
            }
            if source.fault.is_some() {
                scopes.truncate(known);
            }
        }
        for (id, scope) in
            scopes.iter().enumerate().filter(|(_, scope)| scope.host.is_none() && scope.unit != Unit::Program)
        {
            globals
                .entry(scope.name.clone())
                .and_modify(|twice| *twice = None)
                .or_insert((!scope.is_uncertain).then_some(id));
        }
        let mut program = Self { sources, scopes, globals };
        program.mark_overlaid_commons();
        program
    }

    /// If a COMMON block is laid out in two ways, a scalar in it may be an element of an array elsewhere.
    fn mark_overlaid_commons(&mut self) {
        let mut layouts: HashMap<String, Vec<Vec<String>>> = HashMap::new();
        for scope in &self.scopes {
            for (block, names) in &scope.commons {
                let member = |name: &String| {
                    let symbol = &scope.symbols[name];
                    format!("{name} {:?} {:?}", self.type_of(symbol).map(|kind| kind.code), symbol.shape)
                };
                layouts.entry(block.clone()).or_default().push(names.iter().map(member).collect());
            }
        }
        for (id, scope) in self.scopes.iter_mut().enumerate() {
            for (_, names) in
                scope.commons.iter().filter(|(block, _)| layouts[*block].windows(2).any(|pair| pair[0] != pair[1]))
            {
                names.iter().for_each(|name| symbol(&mut scope.symbols, id, name).attributes.push("overlaid".into()));
            }
        }
    }
}
