//! A procedure's executable statements, as a tree of constructs.

use crate::action::{Action, Head};
use crate::openmp::Directive;
use crate::scope::{Meaning, Program, Reason};
use crate::source::{Form, Statement};
use crate::syntax::{inner, name_of};

/// Deeper constructs are not read, so that no input can exhaust the stack.
const DEEPEST: usize = 100;

/// A statement, or a construct with the statement that starts it.
pub(crate) struct Node {
    pub at: usize,
    pub action: Action,
    /// A loop's body, or the branches of IF and SELECT CASE. Each branch is a node for the statement that starts it.
    pub inside: Vec<Node>,
    /// Its statements, with the directives that belong to a loop.
    pub first: usize,
    pub last: usize,
    /// Whether no nest may be queued inside it: a directive governs it, or it ends on a statement that does work.
    pub is_sealed: bool,
    /// Whether guards may be put inside a loop, as some directives allow.
    pub admits_guards: bool,
}

impl Node {
    fn new(at: usize, action: Action) -> Self {
        Self { at, action, inside: Vec::new(), first: at, last: at, is_sealed: false, admits_guards: false }
    }

    /// Itself and all the nodes inside it, in order.
    pub fn all(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.inside.iter().flat_map(Self::all)).collect()
    }

    pub fn holds(&self, at: usize) -> bool {
        (self.first..=self.last).contains(&at)
    }

    /// How many loops deep it is.
    pub fn depth(&self) -> usize {
        let own = if let Action::Do(_, head) = &self.action { head.counters().len() } else { 0 };
        own + self.inside.iter().map(Self::depth).max().unwrap_or(0)
    }

    /// Whether one of its branches always runs.
    pub fn is_exhaustive(&self) -> bool {
        self.inside.iter().any(|branch| match &branch.action {
            Action::Case(values) => values.is_empty(),
            other => matches!(other, Action::Else),
        })
    }
}

struct Builder<'a> {
    program: &'a Program,
    scope: usize,
    statements: &'a [Statement],
    at: usize,
    /// The constructs that are open: the label that ends each, and whether its inside is left alone.
    open: Vec<(Option<u32>, bool)>,
}

pub(crate) fn build(program: &Program, scope: usize) -> Result<Vec<Node>, Reason> {
    let own = &program.scopes[scope];
    let statements = &program.source(scope).statements[..own.statements.end];
    let mut builder = Builder { program, scope, statements, at: own.body, open: Vec::new() };
    for at in own.statements.clone() {
        builder.check(at)?;
    }
    let nodes = builder.block()?;
    if builder.at < statements.len() { Err(builder.unknown(builder.at)) } else { Ok(nodes) }
}

impl Builder<'_> {
    fn unknown(&self, at: usize) -> Reason {
        Reason::new(at, format!("`{}` is not translated", self.program.statement(self.scope, at).text))
    }

    /// Refuses what may hide anything, even within a construct that is left alone.
    fn check(&self, at: usize) -> Result<(), Reason> {
        let (statement, macros) = (&self.statements[at], &self.program.source(self.scope).macros);
        let is_macro = |word: &&str| macros.iter().any(|(name, number)| name == word && number.is_none());
        match (statement.form, statement.words().find(is_macro)) {
            (Form::Broken, _) => Err(Reason::new(at, "a statement's text depends on how it is compiled")),
            (_, Some(name)) => Err(Reason::new(at, format!("{name} is a macro; preprocess the file first"))),
            (Form::Directive, _) => {
                Directive::new(&statement.code).check(self.program, self.scope).map_err(|text| Reason::new(at, text))
            }
            // The processor restores the mode when such a procedure returns.
            _ if statement.code.contains("callieee_set") => Err(Reason::new(at, "it changes the floating-point mode")),
            _ => Ok(()),
        }
    }

    /// Whether the latest statement ended the innermost loop by its label.
    fn is_at_label(&self) -> bool {
        self.open.last().is_some_and(|(label, _)| label.is_some() && self.statements[self.at - 1].label == *label)
    }

    /// Reads nodes up to the end of a construct or a branch.
    fn block(&mut self) -> Result<Vec<Node>, Reason> {
        let mut nodes: Vec<Node> = Vec::new();
        while let Some(statement) = self.statements.get(self.at).filter(|_| nodes.is_empty() || !self.is_at_label()) {
            let action = if statement.form == Form::Code { Action::parse(&statement.code) } else { Action::Nothing };
            if matches!(action, Action::End | Action::Else | Action::ElseIf(_) | Action::Case(_)) {
                break;
            }
            let mut node = self.node(action)?;
            if matches!(node.action, Action::Do(..) | Action::Open(_) | Action::Assign(..)) {
                let directive = |at: usize| self.statements.get(at).filter(|other| other.form == Form::Directive);
                let directive = |at| directive(at).map(|other| Directive::new(&other.code));
                // A directive that the preprocessor selects cannot be kept together with its loop.
                let before = self.statements[..node.at].iter().rposition(|other| other.form != Form::Preprocessor);
                if before.is_some_and(|at| at + 1 < node.at && directive(at).is_some_and(|it| it.starts_loop())) {
                    return Err(Reason::new(node.at, "the preprocessor selects a loop's directive"));
                }
                let is_region = before.is_some_and(|at| self.statements[at].code.starts_with("$omp"));
                if is_region && crate::action::unnamed(&statement.code) == "block" {
                    return Err(Reason::new(node.at, "a BLOCK follows an OpenMP directive"));
                }
                node.admits_guards = !node.is_sealed;
                while let Some(before) = nodes.pop_if(|before| directive(before.at).is_some_and(|it| it.starts_loop()))
                {
                    node.admits_guards &=
                        directive(before.at).is_some_and(|it| it.admits_guards(self.program, self.scope));
                    (node.first, node.is_sealed) =
                        (before.at, node.is_sealed || self.statements[before.at].code.starts_with('$'));
                }
                if node.first < node.at
                    && directive(self.at).is_some_and(|it| it.ends(&Directive::new(&self.statements[node.first].code)))
                {
                    (node.last, self.at) = (self.at, self.at + 1);
                }
            }
            nodes.push(node);
        }
        Ok(nodes)
    }

    fn node(&mut self, action: Action) -> Result<Node, Reason> {
        let mut node = Node::new(self.at, action);
        self.at += 1;
        let is_left_alone = self.open.iter().any(|open| open.1);
        let label = match (&node.action, node.action.unconditional()) {
            (_, Action::Unknown) if !is_left_alone => return Err(self.unknown(node.at)),
            (Action::Assign(parts, _), _) if !is_left_alone && parts[0].list.is_some() => {
                // This is a statement function that was taken for the first assignment, or may be one.
                let is_function = match self.program.meaning(self.scope, &parts[0].name) {
                    Meaning::Unknown if node.at == self.program.scopes[self.scope].body => {
                        inner(parts).all(|dummy| name_of(dummy).is_some())
                    }
                    meaning => matches!(meaning, Meaning::Undeclared),
                };
                return if is_function { Err(self.unknown(node.at)) } else { Ok(node) };
            }
            (Action::Do(label, _), _) => *label,
            (Action::IfThen(_) | Action::Select(_) | Action::Open(_), _) if self.open.len() < DEEPEST => None,
            _ => return Ok(node),
        };
        self.open.push((label, matches!(node.action, Action::Open(_))));
        if self.open.len() > DEEPEST {
            return Err(self.unknown(node.at));
        }
        let mut joints = Vec::new();
        node.inside = self.block()?;
        if matches!(node.action, Action::IfThen(_)) {
            node.inside =
                vec![Node { inside: node.inside, last: self.at - 1, ..Node::new(node.at, node.action.clone()) }];
        }
        let ends_at_label = !node.inside.is_empty() && self.is_at_label();
        let mut is_open = !ends_at_label;
        while is_open {
            let at = self.at;
            let action = Action::parse(&self.statements.get(at).ok_or_else(|| self.unknown(node.at))?.code);
            joints.push(at);
            self.at += 1;
            is_open = !matches!(action, Action::End);
            if is_open {
                node.inside.push(Node { inside: self.block()?, last: self.at - 1, ..Node::new(at, action) });
            }
        }
        self.open.pop();
        node.last = self.at - 1;
        node.is_sealed = ends_at_label
            && node.inside.last().is_none_or(|last| !matches!(last.action, Action::Continue))
            || matches!(node.action, Action::Do(_, Head::Concurrent(..)) | Action::Open(_))
            || self.statements[node.at].is_openmp;
        let own = &self.statements[node.at];
        let is_alike =
            |at: usize| self.statements[at].under == own.under && self.statements[at].is_openmp == own.is_openmp;
        match joints.into_iter().chain([node.last]).all(is_alike) {
            true => Ok(node),
            false => Err(Reason::new(node.at, "the preprocessor selects a part of a construct")),
        }
    }
}
