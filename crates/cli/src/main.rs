//! The `khumbu` command.

mod memory;

#[global_allocator]
static ALLOCATOR: memory::Watched = memory::Watched;

// Rust ignores SIGPIPE before `main`, and so hides whether it was ignored already.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = khumbu_advise::note_ignored_signals;

fn main() -> std::process::ExitCode {
    memory::report_exhaustion(std::env::args_os().any(|word| word == "--json"));
    khumbu_cli::main(std::env::args_os()).into()
}
