//! `khumbu translate`: writes a Fortran program whose loop nests are fused, and may run the compiler on it.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use khumbu::Error;
use khumbu_fortran::{Entry, Options, Outcome};
use serde_json::json;

use crate::output::{Output, printable};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The folder for the translated files, which keep their names
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Another folder with included files
    #[arg(short = 'I', value_name = "DIR")]
    include: Vec<PathBuf>,
    /// The compiler reads fixed form past column 72
    #[arg(long)]
    long_lines: bool,
    /// The program's Fortran sources
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A compiler's command, to run with the translated files in place of those sources
    #[arg(last = true, value_name = "COMPILER")]
    compiler: Vec<OsString>,
}

fn is_same(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

/// Where each file's translation goes.
fn targets(Arguments { out, files, .. }: &Arguments) -> Result<Vec<PathBuf>, Error> {
    let targets = Vec::from_iter(files.iter().map(|file| out.join(file.file_name().unwrap_or_default())));
    for (index, (file, target)) in files.iter().zip(&targets).enumerate() {
        if let Some(earlier) = targets[..index].iter().position(|earlier| earlier == target) {
            let (earlier, file) = (files[earlier].display(), file.display());
            return Err(Error::Input(format!("{earlier} and {file} have one name, so both cannot go into one folder")));
        }
        let is_foreign = |old: Vec<u8>| !old.is_empty() && !old.starts_with(khumbu_fortran::FIRST_LINE.as_bytes());
        if is_same(file, target) || std::fs::read(target).is_ok_and(is_foreign) {
            return Err(Error::Input(format!(
                "{} is not a translation, and would be lost; give another --out",
                target.display()
            )));
        }
    }
    Ok(targets)
}

/// A file that has not changed keeps its date, and none is ever seen half written, so `make -j` works.
fn write(target: &Path, content: &[u8]) -> std::io::Result<()> {
    if std::fs::read(target).is_ok_and(|old| old == content) {
        return Ok(());
    }
    let folder = target.parent().unwrap_or(target);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?;
    file.write_all(content)?;
    Ok(file.persist(target).map(drop)?)
}

fn listing(entries: &[Entry]) -> Output {
    let count = |is: fn(&Outcome) -> bool| entries.iter().filter(|entry| is(&entry.outcome)).count();
    let (deferred, left) = (count(|it| matches!(it, Outcome::Deferred(_))), count(|it| matches!(it, Outcome::Left(_))));
    let lines: String = entries.iter().map(|entry| format!("{entry}\n")).collect();
    let each = entries.iter().map(|entry| {
        let (outcome, text) = entry.outcome.words();
        json!({"file": entry.file, "line": entry.line, "outcome": outcome, "text": text})
    });
    let text = format!("{lines}{deferred} of {} nests are deferred. Link with -lkhumbu.\n", deferred + left);
    Output::new(printable(&text), json!({"deferred": deferred, "left": left, "listing": Vec::from_iter(each)}))
}

fn save(target: &Path, content: &[u8]) -> Result<(), Error> {
    write(target, content).map_err(|cause| Error::Failed(format!("cannot write {}: {cause}", target.display())))
}

fn translate(files: &[PathBuf], options: &Options, targets: &[PathBuf]) -> Result<Output, Error> {
    let translation = khumbu_fortran::translate(files, options).map_err(Error::Input)?;
    targets.iter().zip(&translation.files).try_for_each(|(target, content)| save(target, content))?;
    Ok(listing(&translation.listing))
}

/// Stands for the input, the translations as they are now, and this build of the command.
fn stamp(mut input: DefaultHasher, targets: &[PathBuf]) -> String {
    std::env::current_exe().and_then(|command| command.metadata()?.modified()).ok().hash(&mut input);
    targets.iter().for_each(|target| std::fs::read(target).ok().hash(&mut input));
    format!("{:x}\n", input.finish())
}

pub(crate) fn main(arguments: &Arguments) -> Result<Output, Error> {
    let Arguments { out, files, compiler, .. } = arguments;
    let flags = Vec::from_iter(compiler.iter().filter_map(|word| word.to_str()));
    let included = flags.iter().enumerate().filter_map(|(index, flag)| match flag.strip_prefix("-I")? {
        "" => flags.get(index + 1).map(PathBuf::from),
        folder => Some(folder.into()),
    });
    let width = flags.iter().rev().find_map(|flag| flag.strip_prefix("-ffixed-line-length"));
    let options = Options {
        include: arguments.include.iter().cloned().chain(included).collect(),
        long_lines: arguments.long_lines || width.is_some_and(|width| !width.ends_with("72")),
    };
    let place = |word: &OsString| files.iter().position(|file| is_same(file, word.as_ref()));
    if !compiler.is_empty() && compiler.iter().all(|word| place(word).is_none()) {
        return Err(compile(compiler.iter().map(OsString::as_os_str).collect()));
    }
    let targets = targets(arguments)?;
    if compiler.is_empty() {
        return translate(files, &options, &targets);
    }

    // make runs this for each file, and a large program takes seconds to translate.
    let mut input = DefaultHasher::new();
    khumbu_fortran::hash_input(files, &options, &mut input).map_err(Error::Input)?;
    let stamped = out.join(".khumbu-stamp");
    if std::fs::read_to_string(&stamped).ok() != Some(stamp(input.clone(), &targets)) {
        save(&out.join("khumbu-listing.txt"), translate(files, &options, &targets)?.text.as_bytes())?;
        save(&stamped, stamp(input, &targets).as_bytes())?;
    }
    // Compilers warn of guards, as when they think that an array's bounds may not be set. No user can mend that.
    let words = compiler.iter().filter(|word| *word != "-Werror");
    Err(compile(words.map(|word| place(word).map_or(word.as_os_str(), |at| targets[at].as_os_str())).collect()))
}

/// Becomes the compiler, or returns why it could not.
fn compile(words: Vec<&OsStr>) -> Error {
    let links =
        !words.iter().any(|word| ["-c", "-S", "-E", "-fsyntax-only", "--version"].iter().any(|flag| word == flag));
    let cause = std::process::Command::new(words[0]).args(&words[1..]).args(links.then_some("-lkhumbu")).exec();
    Error::Input(format!("cannot run {}: {cause}", words[0].display()))
}
