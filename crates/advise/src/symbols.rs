//! Names for places in the code, from the program's symbols and its debug information.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol, SymbolKind};

use crate::trace::Place;

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().replace(char::is_control, " ")
}

/// A file's functions, by address. They are read here since `addr2line` ignores their sizes, and so gives a function
/// whose symbol was stripped its neighbour's name.
fn functions(path: &Path) -> Option<Vec<(Range<u64>, String)>> {
    let data = object::ReadCache::new(std::fs::File::open(path).ok()?);
    let file = object::File::parse(&data).ok()?;
    let symbols = file.symbols().chain(file.dynamic_symbols());
    let mut functions: Vec<_> = (symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0))
        .filter_map(|symbol| Some((symbol.address()..symbol.address() + symbol.size(), symbol.name().ok()?.to_owned())))
        .collect();
    functions.sort_by_key(|(code, _)| code.start);
    Some(functions)
}

/// A C++ function's name, without the types of its result and its arguments.
fn cpp_name(symbol: &str) -> Option<String> {
    // The demangler takes only ASCII. So each other letter has a stand-in, of the same length, which the symbol states.
    let letters: BTreeSet<char> = symbol.chars().filter(|letter| !letter.is_ascii()).collect();
    let stand_in =
        |(letter, mark): (char, char)| (letter, format!("${}", mark.to_string().repeat(letter.len_utf8() - 1)));
    let stand_ins: Vec<_> = letters.into_iter().zip(('A'..='Z').chain('a'..='z')).map(stand_in).collect();
    let symbol = stand_ins.iter().fold(symbol.to_owned(), |text, (letter, stand_in)| text.replace(*letter, stand_in));
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type().hide_expression_literal_types();
    let name = cpp_demangle::Symbol::new(symbol.as_str()).ok()?.demangle_with_options(&options).ok()?;
    Some(stand_ins.iter().fold(name, |text, (letter, stand_in)| text.replace(stand_in, &letter.to_string())))
}

/// A function's name as in the source.
fn plain_name(symbol: &str) -> String {
    // Compilers add suffixes such as `.constprop.0`, and Clang's own functions begin with a dot.
    let stem = symbol.split('.').find(|piece| !piece.is_empty()).unwrap_or(symbol);
    // Without that prefix, the demangler would read a C function `f` as the type `float`.
    let in_cpp = || cpp_name(stem.starts_with("_Z").then_some(stem)?);
    match addr2line::demangle(symbol, addr2line::gimli::DW_LANG_Rust).or_else(in_cpp) {
        Some(name) => name.trim_end_matches(" const").replace("(anonymous namespace)::", ""),
        // GFortran writes `__module_MOD_procedure`.
        None => stem.strip_prefix("__").and_then(|name| name.split_once("_MOD_")).map_or(stem, |(_, name)| name).into(),
    }
}

pub struct Symbols<'a> {
    modules: &'a [PathBuf],
    functions: HashMap<usize, Vec<(Range<u64>, String)>>,
    lines: HashMap<usize, Option<addr2line::Loader>>,
}

impl<'a> Symbols<'a> {
    pub fn new(modules: &'a [PathBuf]) -> Self {
        Self { modules, functions: HashMap::new(), lines: HashMap::new() }
    }

    /// The function's name, or else its file's.
    pub fn function(&mut self, Place { module, address }: Place) -> String {
        let path = &self.modules[module];
        let functions = self.functions.entry(module).or_insert_with(|| functions(path).unwrap_or_default());
        let before = functions[..functions.partition_point(|(code, _)| code.start <= address)].last();
        let symbol = before.filter(|(code, _)| code.contains(&address));
        symbol.map_or_else(|| format!("code in {}", file_name(path)), |(_, symbol)| plain_name(symbol))
    }

    /// Such as `halo.c:31`, if the file has debug information.
    pub fn line(&mut self, Place { module, address }: Place) -> Option<String> {
        let loader = self.lines.entry(module).or_insert_with(|| addr2line::Loader::new(&self.modules[module]).ok());
        let location = loader.as_ref()?.find_location(address).ok()??;
        Some(format!("{}:{}", file_name(Path::new(location.file?)), location.line?))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_as_in_the_source() {
        let (symbols, names): (Vec<_>, Vec<_>) = [
            ("_ZN2my4haloIdEEiRSt6vectorIT_SaIS2_EES5_i.isra.0", "my::halo<double>"),
            ("_ZN2my7StencilclEl.isra.0", "my::Stencil::operator()"),
            ("_ZN2my7größeIdEESt6vectorIT_SaIS2_EEl", "my::größe<double>"),
            ("_Z6計算v", "計算"),
            ("_ZZ4mainENKUllE_clEl", "main::{lambda(long)#1}::operator()"),
            (
                "_ZNSt17_Function_handlerIFvlEZ4mainEUllE_E9_M_invokeERKSt9_Any_dataOl",
                "std::_Function_handler<void (long), main::{lambda(long)#1}>::_M_invoke",
            ),
            ("_ZN12_GLOBAL__N_15relaxEd", "relax"),
            ("_ZN4heat5relax17h0123456789abcdefE", "heat::relax"),
            ("__heat_MOD_relax.constprop.0", "relax"),
            ("add_MOD_p", "add_MOD_p"),
            (".omp_outlined..1", "omp_outlined"),
            ("f", "f"),
        ]
        .into_iter()
        .unzip();
        assert_eq!(symbols.into_iter().map(super::plain_name).collect::<Vec<_>>(), names);
    }
}
