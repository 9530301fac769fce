//! What a reference such as `grid%tiles(t)%u(i, j)` refers to.

use crate::scope::{Base, Meaning, Program, Symbol, Type, Unit};
use crate::syntax::{Expression, Item, Part, inner, text, triplet};

/// Elemental functions that give the same bits however a loop is compiled.
pub(crate) const EXACT: [&str; 56] = [
    "abs", "aimag", "aint", "amax1", "amin1", "anint", "btest", "ceiling", "cmplx", "conjg", "dabs", "dble", "dcmplx",
    "dconjg", "dfloat", "dim", "dimag", "dmax1", "dmin1", "dsign", "dsqrt", "epsilon", "float", "floor", "huge",
    "iabs", "iand", "ibclr", "ibits", "ibset", "idint", "idnint", "ieor", "ifix", "int", "ior", "ishft", "isign",
    "kind", "logical", "max", "max0", "merge", "min", "min0", "mod", "modulo", "nint", "not", "real", "shiftl",
    "shiftr", "sign", "sngl", "sqrt", "tiny",
];
/// Compilers call another version of these in a vectorised loop, which may differ in the last bit.
pub(crate) const INEXACT: [&str; 32] = [
    "acos", "acosh", "alog", "alog10", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "dacos", "dasin",
    "datan", "datan2", "dcos", "dexp", "dlog", "dlog10", "dsin", "dtan", "dtanh", "erf", "erfc", "exp", "hypot", "log",
    "log10", "sin", "sinh", "tan", "tanh",
];
pub(crate) const REDUCTIONS: [&str; 8] = ["all", "any", "count", "dot_product", "maxval", "minval", "product", "sum"];
/// These do not read their first argument's elements.
pub(crate) const INQUIRIES: [&str; 8] =
    ["size", "lbound", "ubound", "shape", "allocated", "associated", "present", "len"];
const OTHERS: [&str; 29] = [
    "achar",
    "adjustl",
    "adjustr",
    "char",
    "cshift",
    "eoshift",
    "iachar",
    "ichar",
    "index",
    "isnan",
    "len_trim",
    "matmul",
    "maxloc",
    "minloc",
    "norm2",
    "null",
    "pack",
    "precision",
    "repeat",
    "reshape",
    "scan",
    "selected_int_kind",
    "selected_real_kind",
    "spread",
    "storage_size",
    "transfer",
    "transpose",
    "trim",
    "verify",
];

/// A variable or a component, with its subscripts set apart.
#[derive(Clone)]
pub(crate) struct Place<'a> {
    /// The whole of it, as in `grid%tiles(t)%u`.
    pub text: String,
    pub kind: Type,
    /// The declarations of its first and last names. An implicitly typed scalar has none.
    pub root: Option<&'a Symbol>,
    pub symbol: Option<&'a Symbol>,
    pub subscripts: Option<Vec<Expression>>,
    /// What must hold, in this order, before `text` may be evaluated.
    pub conditions: Vec<String>,
    /// The variables that select it, such as `t`. It is `None` if there is more to that than arithmetic on scalars.
    pub selectors: Option<Vec<String>>,
    /// Whether it is a component of many elements of an array.
    pub is_section_of_parent: bool,
    /// Whether it is in an array of objects that a pointer may view as numbers.
    pub is_viewed: bool,
}

impl Place<'_> {
    pub fn rank(&self) -> usize {
        self.symbol.map_or(0, |symbol| symbol.shape.len())
    }

    pub fn has(&self, attribute: &str) -> bool {
        self.symbol.is_some_and(|symbol| symbol.has(attribute))
    }

    pub fn is_assumed_size(&self) -> bool {
        self.symbol.is_some_and(Symbol::is_assumed_size)
    }

    /// Whether it is a scalar that may be an element of an array, under another name.
    pub fn is_alias(&self) -> bool {
        self.rank() == 0
            && (self.is_viewed
                || self.has("pointer")
                || self.has("overlaid")
                || self.has("target") && self.has("dummy"))
    }

    /// Whether the compiler can see that it is contiguous.
    pub fn is_contiguous(&self) -> bool {
        self.has("allocatable") || self.has("contiguous") || self.symbol.is_some_and(|symbol| !symbol.has_descriptor())
    }

    /// Whether it may be one component of each of an array's elements, as after `x => particles%x`. gfortran calls such
    /// an array contiguous, and copies it when it is passed.
    pub fn may_have_gaps(&self) -> bool {
        !self.is_contiguous() && (self.has("pointer") || self.has("target"))
    }

    /// The conditions under which its subscripts lie within its bounds.
    pub fn in_bounds(&self) -> Vec<String> {
        within(&self.text, self.subscripts.as_deref().unwrap_or_default(), self.is_assumed_size())
    }
}

fn within(array: &str, subscripts: &[Expression], is_assumed_size: bool) -> Vec<String> {
    let test = |(subscript, dimension): (&Expression, usize)| {
        let at = text(subscript);
        match is_assumed_size && dimension == subscripts.len() {
            true => format!("{at}>=lbound({array},{dimension})"),
            false => format!("{at}>=lbound({array},{dimension}).and.{at}<=ubound({array},{dimension})"),
        }
    };
    subscripts.iter().zip(1..).map(test).collect()
}

/// What a reference is.
pub(crate) enum Referent<'a> {
    Data(Place<'a>),
    /// A named constant, or a macro that stands for a number.
    Constant,
    Intrinsic,
    /// A procedure, with its scope if that is known.
    Procedure(Option<usize>),
    Unknown,
}

impl Program {
    pub fn referent<'a>(&'a self, scope: usize, parts: &[Part]) -> Referent<'a> {
        let (name, has_list) = (parts[0].name.as_str(), parts[0].list.is_some());
        let is_intrinsic =
            [&EXACT[..], &INEXACT, &REDUCTIONS, &INQUIRIES, &OTHERS].iter().any(|names| names.contains(&name));
        let external = || Referent::Procedure(self.globals.get(name).copied().flatten());
        let root = match self.meaning(scope, name) {
            Meaning::Variable(symbol) => Some(symbol),
            Meaning::Constant(_) => return Referent::Constant,
            Meaning::Foreign(..) if !has_list => return Referent::Constant,
            Meaning::Procedure(procedure) => return Referent::Procedure(Some(procedure)),
            Meaning::Undeclared if has_list => return if is_intrinsic { Referent::Intrinsic } else { external() },
            Meaning::Undeclared if self.macro_named(scope, name).is_some() => return Referent::Constant,
            Meaning::Undeclared if !self.may_be_macro(scope, name) => None,
            _ => return Referent::Unknown,
        };
        let kind = root.map_or_else(|| self.implicit_type(scope, name), |root| self.type_of(root));
        let is_text = kind.as_ref().is_some_and(|kind| kind.base == Base::Character);
        let is_substring = is_text && inner(&parts[..1]).any(|range| triplet(range).len() > 1);
        match root.filter(|root| root.has("external") || has_list && root.shape.is_empty() && !is_substring) {
            Some(root) if root.has_any(&["dummy", "result", "pointer"]) => Referent::Procedure(None),
            Some(root) if is_intrinsic && !root.has("external") => Referent::Intrinsic,
            Some(root) if root.name == name => external(),
            Some(_) => Referent::Unknown,
            None => {
                kind.and_then(|kind| self.place(scope, parts, root, kind)).map_or(Referent::Unknown, Referent::Data)
            }
        }
    }

    /// How a file spells a macro that it defines.
    pub fn macro_named(&self, scope: usize, name: &str) -> Option<&str> {
        self.source(scope).macros.iter().map(|(known, _)| known.as_str()).find(|known| known.eq_ignore_ascii_case(name))
    }

    /// An undeclared name that is never given a value may come from a `-D` flag.
    fn may_be_macro(&self, scope: usize, name: &str) -> bool {
        let (source, assigned) = (self.source(scope), format!("{name}="));
        source.is_preprocessed
            && !self.scopes[scope].statements.clone().any(|at| source.statements[at].code.contains(&assigned))
    }

    fn component(&self, kind: &Type, name: &str) -> Option<&Symbol> {
        /// Only a type that extends itself has more parents.
        const MOST_PARENTS: usize = 32;
        let family = std::iter::successors(self.derived(kind), |child| {
            self.derived(&Type { base: Base::Derived(child.parent.clone()?), code: String::new(), scope: child.scope })
        });
        family.take(MOST_PARENTS).find_map(|derived| derived.components.get(name)).filter(|found| !found.has("unknown"))
    }

    fn place<'a>(&'a self, scope: usize, parts: &[Part], root: Option<&'a Symbol>, kind: Type) -> Option<Place<'a>> {
        let selectors = Some(Vec::new());
        let mut place = Place {
            text: String::new(),
            kind,
            root,
            symbol: root,
            subscripts: None,
            conditions: Vec::new(),
            is_section_of_parent: false,
            is_viewed: false,
            selectors,
        };
        for (index, part) in parts.iter().enumerate() {
            if index > 0 {
                // Such a pointer may be undefined where the program does not use it, and cannot even be tested then.
                let is_set = index == 1
                    && root.is_some_and(|root| root.has("dummy") || self.scopes[root.scope].unit == Unit::Module);
                place.selectors.take_if(|_| place.symbol.is_some_and(|it| it.has("pointer")) && !is_set);
                if place.rank() > 0 {
                    place.is_viewed |=
                        place.has("pointer") || root.is_some_and(|root| root.has_any(&["target", "pointer"]));
                    place.is_section_of_parent |=
                        !place.subscripts.as_ref().is_some_and(|list| list.iter().all(|it| self.is_scalar(scope, it)));
                    let subscripts = place.subscripts.as_deref().unwrap_or_default();
                    let each = subscripts.iter().map(|subscript| self.plain_variables(scope, subscript));
                    let own = each.collect::<Option<Vec<_>>>().filter(|own| own.len() == place.rank());
                    place.selectors =
                        place.selectors.take().zip(own).map(|(earlier, own)| [earlier, own.concat()].concat());
                    place.conditions.extend(place.in_bounds());
                    place.text += &Item::Group(subscripts.to_vec()).to_string();
                }
                place.symbol = Some(self.component(&place.kind, &part.name)?);
                place.kind = self.type_of(place.symbol?)?;
                place.text.push('%');
            }
            place.text += &part.name;
            place.subscripts = part.list.clone().filter(|_| place.rank() > 0);
            for (attribute, test) in [("optional", "present"), ("allocatable", "allocated"), ("pointer", "associated")]
            {
                if place.has(attribute) {
                    place.conditions.push(format!("{test}({})", place.text));
                }
            }
            if place.subscripts.as_ref().is_some_and(|subscripts| subscripts.len() != place.rank()) {
                return None;
            }
        }
        Some(place)
    }

    /// The variables in an expression, if it is a scalar that can be evaluated at any time.
    pub fn plain_variables(&self, scope: usize, expression: &[Item]) -> Option<Vec<String>> {
        let of_item = |item: &Item| match item {
            Item::Literal(_) => Some(Vec::new()),
            Item::Operator(operator) => ["+", "-", "*"].contains(&operator.as_str()).then(Vec::new),
            Item::Group(list) if list.len() == 1 => self.plain_variables(scope, &list[0]),
            Item::Reference(parts) if inner(parts).next().is_none() => match self.referent(scope, parts) {
                Referent::Data(place) if place.rank() == 0 && place.conditions.is_empty() && !place.is_alias() => {
                    place.selectors.map(|_| vec![parts[0].name.clone()])
                }
                // A macro would lose its capitals.
                Referent::Constant if self.macro_named(scope, &parts[0].name).is_none() => {
                    self.is_scalar(scope, std::slice::from_ref(item)).then(Vec::new)
                }
                _ => None,
            },
            _ => None,
        };
        expression.iter().map(of_item).collect::<Option<Vec<_>>>().map(|names| names.concat())
    }

    /// Whether an expression is certainly a scalar.
    pub fn is_scalar(&self, scope: usize, expression: &[Item]) -> bool {
        expression.iter().all(|item| match item {
            Item::Literal(_) => true,
            Item::Operator(operator) => operator != ":",
            Item::Group(list) => list.iter().all(|inner| self.is_scalar(scope, inner)),
            Item::Array(_) => false,
            Item::Reference(parts) => {
                let inner_are_scalar = inner(parts).all(|inner| self.is_scalar(scope, inner));
                match (self.referent(scope, parts), self.meaning(scope, &parts[0].name)) {
                    (Referent::Data(place), _) => {
                        !place.is_section_of_parent
                            && inner_are_scalar
                            && (place.rank() == 0 || place.subscripts.is_some())
                    }
                    (_, Meaning::Constant(symbol)) => {
                        parts.len() == 1 && inner_are_scalar && (symbol.shape.is_empty() || parts[0].list.is_some())
                    }
                    (Referent::Constant, _) => !parts[0].name.ends_with("_kinds"),
                    (Referent::Intrinsic, _) => match parts[0].name.as_str() {
                        "size" => true,
                        "lbound" | "ubound" => parts[0]
                            .list
                            .as_ref()
                            .is_some_and(|list| list.len() == 2 && !text(&list[1]).starts_with("kind=")),
                        name => (EXACT.contains(&name) || INEXACT.contains(&name)) && inner_are_scalar,
                    },
                    _ => false,
                }
            }
        })
    }
}
