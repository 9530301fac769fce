//! The program's units, what each declares, and what a name means in one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use crate::source::{Source, Statement};

/// Modules that the translator never sees, and how all their names start. Any other unseen module may hide any name.
const KNOWN_MODULES: [(&str, &[&str]); 10] = [
    ("mpi", &["mpi_", "pmpi_", "ompi_"]),
    ("mpi_f08", &["mpi_", "pmpi_", "ompi_"]),
    ("omp_lib", &["omp_", "openmp_"]),
    ("netcdf", &["nf90_"]),
    ("hdf5", &["h5", "hid_t", "hsize_t", "hssize_t", "haddr_t", "size_t"]),
    ("iso_c_binding", &["c_"]),
    ("ieee_arithmetic", &["ieee_"]),
    ("ieee_exceptions", &["ieee_"]),
    ("ieee_features", &["ieee_"]),
    (
        "iso_fortran_env",
        &[
            "int8",
            "int16",
            "int32",
            "int64",
            "real16",
            "real32",
            "real64",
            "real128",
            "input_unit",
            "output_unit",
            "error_unit",
            "iostat_",
            "compiler_",
            "integer_kinds",
            "real_kinds",
            "logical_kinds",
            "character_kinds",
            "character_storage_size",
            "numeric_storage_size",
            "file_storage_size",
        ],
    ),
];

/// Why something is left as it is.
#[derive(Clone, Debug)]
pub(crate) struct Reason {
    /// The statement that is to blame.
    pub at: usize,
    pub text: String,
}

impl Reason {
    pub fn new(at: usize, text: impl Into<String>) -> Self {
        Self { at, text: text.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Base {
    Integer,
    /// Real, complex or logical.
    Number,
    Character,
    Derived(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub base: Base,
    /// As in `real(kind=wp)`.
    pub code: String,
    /// Where the names in it have their meaning.
    pub scope: usize,
}

impl Type {
    /// Only such data is ever used by a queued nest.
    pub fn is_numeric(&self) -> bool {
        matches!(self.base, Base::Integer | Base::Number)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Symbol {
    pub name: String,
    pub scope: usize,
    pub kind: Option<Type>,
    /// The bounds of each dimension.
    pub shape: Vec<String>,
    /// Fortran's attributes, and also `dummy`, `result`, `common`, `overlaid`, and `unknown` for a name of
    /// which nothing can be assumed.
    pub attributes: Vec<String>,
    /// For a constant, each statement that defines it, with the type and the value there.
    pub values: Vec<(usize, Option<Type>, String)>,
}

impl Symbol {
    pub fn has(&self, attribute: &str) -> bool {
        self.attributes.iter().any(|own| own == attribute)
    }

    pub fn has_any(&self, attributes: &[&str]) -> bool {
        attributes.iter().any(|attribute| self.has(attribute))
    }

    /// Whether it takes its shape from what it is given, as `a(:, :)` and `a(0:)` do.
    pub fn has_descriptor(&self) -> bool {
        self.shape.last().is_some_and(|bounds| bounds.ends_with(':'))
    }

    /// Old code writes `a(1)` for `a(*)`.
    pub fn is_assumed_size(&self) -> bool {
        self.has_any(&["dummy", "common"])
            && self.shape.last().is_some_and(|bounds| bounds.ends_with('*') || bounds == "1")
    }
}

#[derive(Default)]
pub(crate) struct Derived {
    pub scope: usize,
    pub parent: Option<String>,
    pub components: BTreeMap<String, Symbol>,
    /// Whether it has procedures, or anything else that was not read.
    pub has_more: bool,
}

impl Derived {
    /// Whether nothing happens when a variable of it ends, and no nest can use it.
    pub fn is_plain(&self) -> bool {
        let is_number = |part: &Symbol| {
            part.shape.is_empty() && !part.has("unknown") && part.kind.as_ref().is_some_and(Type::is_numeric)
        };
        !self.has_more && self.parent.is_none() && self.components.values().all(is_number)
    }
}

pub(crate) struct Use {
    pub module: String,
    pub is_only: bool,
    /// The local name and the module's.
    pub names: Vec<(String, String)>,
    pub is_conditional: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Unit {
    Module,
    #[default]
    Program,
    Subroutine,
    Function,
    /// A submodule, or BLOCK DATA.
    Other,
}

#[derive(Default)]
pub(crate) struct Scope {
    pub unit: Unit,
    pub name: String,
    pub file: usize,
    pub host: Option<usize>,
    /// Its statements after the first, up to CONTAINS or END.
    pub statements: Range<usize>,
    /// The first of those after the declarations.
    pub body: usize,
    /// The labels that a jump may land on.
    pub targets: HashSet<u32>,
    pub dummies: Vec<String>,
    pub is_pure: bool,
    /// Whether it is a function of its scalar arguments alone.
    pub is_formula: bool,

    /// Whether a call of its name may reach other code, as when the preprocessor selects it.
    pub is_uncertain: bool,
    pub symbols: BTreeMap<String, Symbol>,
    pub types: HashMap<String, Derived>,
    pub procedures: HashMap<String, usize>,
    pub uses: Vec<Use>,
    /// `None` for a letter under IMPLICIT NONE.
    pub implicit: HashMap<char, Option<Type>>,
    /// Whether a name is public. The empty name has the default.
    pub access: HashMap<String, bool>,
    pub commons: BTreeMap<String, Vec<String>>,
    /// The procedures that extend Fortran's own operators, each with the statement that says so.
    pub overloads: Vec<(usize, String)>,
    /// A declaration that was not understood, after which no name's meaning is certain.
    pub unread: Option<Reason>,
}

impl Scope {
    pub fn is_public(&self, name: &str) -> bool {
        self.access.get(name).or(self.access.get("")).copied().unwrap_or(true)
    }
}

pub(crate) enum Meaning<'a> {
    Variable(&'a Symbol),
    Constant(&'a Symbol),
    /// A name from one of the known modules: that module, and its name there.
    Foreign(&'static str, String),
    /// A name that is listed as coming from a module that was not seen: that module, and its name there.
    Imported(&'a str, String),
    /// A module's or an internal procedure.
    Procedure(usize),
    Type(&'a Derived),
    /// An intrinsic or external procedure, an implicitly typed scalar, or a macro.
    Undeclared,
    Unknown,
}

#[derive(Default)]
pub(crate) struct Program {
    pub sources: Vec<Source>,
    pub scopes: Vec<Scope>,
    /// Modules and external procedures. A name that is defined twice has no scope.
    pub globals: HashMap<String, Option<usize>>,
}

impl Program {
    pub fn source(&self, scope: usize) -> &Source {
        &self.sources[self.scopes[scope].file]
    }

    pub fn statement(&self, scope: usize, at: usize) -> &Statement {
        &self.source(scope).statements[at]
    }

    /// A scope and its hosts.
    pub fn chain(&self, scope: usize) -> impl Iterator<Item = &Scope> {
        std::iter::successors(Some(&self.scopes[scope]), |scope| scope.host.map(|host| &self.scopes[host]))
    }

    /// What a name means. One that is imported is unknown.
    pub fn meaning(&self, scope: usize, name: &str) -> Meaning<'_> {
        match self.origin(scope, name) {
            Meaning::Imported(..) => Meaning::Unknown,
            meaning => meaning,
        }
    }

    pub fn origin(&self, scope: usize, name: &str) -> Meaning<'_> {
        let search = |by_start| self.chain(scope).find_map(|scope| self.within(scope, name, by_start, &mut Vec::new()));
        // The program's own names may start as a known module's do, so those come last.
        search(false).or_else(|| search(true)).unwrap_or(Meaning::Undeclared)
    }

    /// What a scope declares or uses under a name. `asked` has the modules that were searched already. With
    /// `by_start`, a known module has every name that starts as its own do.
    fn within<'a: 'n, 'n>(
        &'a self,
        scope: &'a Scope,
        name: &'n str,
        by_start: bool,
        asked: &mut Vec<(usize, &'n str)>,
    ) -> Option<Meaning<'a>> {
        match (scope.symbols.get(name), scope.procedures.get(name), scope.types.get(name)) {
            _ if scope.unread.is_some() => return Some(Meaning::Unknown),
            (_, _, Some(derived)) => return Some(Meaning::Type(derived)),
            (Some(symbol), ..) if symbol.has("unknown") => return Some(Meaning::Unknown),
            (Some(symbol), ..) if symbol.has("parameter") => return Some(Meaning::Constant(symbol)),
            (Some(symbol), ..) => return Some(Meaning::Variable(symbol)),
            (_, Some(&procedure), _) => return Some(Meaning::Procedure(procedure)),
            _ => {}
        }
        let mut found = None;
        for used in &scope.uses {
            let listed = used.names.iter().find(|(local, _)| local == name).map(|(_, remote)| remote.as_str());
            let of_module = scope.uses.iter().filter(|other| other.module == used.module);
            let is_renamed = || of_module.flat_map(|other| &other.names).any(|(_, remote)| remote == name);
            let Some(remote) = listed.or_else(|| (!used.is_only && !is_renamed()).then_some(name)) else { continue };
            let meaning =
                match (self.globals.get(&used.module), KNOWN_MODULES.iter().find(|known| known.0 == used.module)) {
                    (Some(&Some(module)), _) if !asked.contains(&(module, remote)) => {
                        asked.push((module, remote));
                        let module = &self.scopes[module];
                        let meaning = (module.is_public(remote) || module.unread.is_some())
                            .then(|| self.within(module, remote, by_start, asked));
                        meaning.flatten().map(|meaning| if used.is_conditional { Meaning::Unknown } else { meaning })
                    }
                    (Some(Some(_)), _) => None,
                    (None, Some((module, starts))) => (listed.is_some()
                        || by_start && starts.iter().any(|start| remote.starts_with(start)))
                    .then(|| Meaning::Foreign(module, remote.into())),
                    _ if listed.is_some() && !used.is_conditional => {
                        Some(Meaning::Imported(&used.module, remote.into()))
                    }
                    _ => Some(Meaning::Unknown),
                };
            match meaning {
                // If another module certainly has the name, this one cannot mean anything else by it, short of a generic.
                Some(Meaning::Unknown) => found = meaning,
                Some(Meaning::Procedure(_)) if found.is_some() => {}
                Some(_) => return meaning,
                None => {}
            }
        }
        found
    }

    /// The type that a name has by its first letter.
    pub fn implicit_type(&self, scope: usize, name: &str) -> Option<Type> {
        let letter = name.chars().next().filter(char::is_ascii_alphabetic)?;
        self.chain(scope).find_map(|scope| scope.implicit.get(&letter).cloned()).unwrap_or_else(|| {
            let (base, code) =
                if ('i'..='n').contains(&letter) { (Base::Integer, "integer") } else { (Base::Number, "real") };
            Some(Type { base, code: code.into(), scope })
        })
    }

    pub fn type_of(&self, symbol: &Symbol) -> Option<Type> {
        symbol.kind.clone().or_else(|| self.implicit_type(symbol.scope, &symbol.name))
    }

    pub fn derived(&self, kind: &Type) -> Option<&Derived> {
        let Base::Derived(name) = &kind.base else { return None };
        if let Meaning::Type(derived) = self.meaning(kind.scope, name) { Some(derived) } else { None }
    }

    /// Whether it is one of MPI's handles, which hold no data of the program's.
    pub fn is_handle(&self, kind: &Type) -> bool {
        matches!(&kind.base, Base::Derived(name) if matches!(self.meaning(kind.scope, name), Meaning::Foreign("mpi" | "mpi_f08", _)))
    }
}
