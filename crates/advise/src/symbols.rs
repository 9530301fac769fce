//! Names for places in the code, from the program's symbols and its debug information.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol, SymbolKind};

use crate::trace::Place;

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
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

/// A function's name as in the source, without the types of its arguments.
fn plain_name(symbol: &str) -> String {
    let name = addr2line::demangle_auto(symbol.into(), None).replace("(anonymous namespace)::", "");
    let name = name.split('(').next().unwrap_or_default().trim_start_matches("void ");
    // GFortran writes `__module_MOD_procedure`, and GCC adds suffixes such as `.constprop.0`.
    name.rsplit("_MOD_").next().and_then(|name| name.split('.').next()).unwrap_or(name).to_owned()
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
