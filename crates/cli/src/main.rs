//! The `khumbu` command.

mod memory;

#[global_allocator]
static ALLOCATOR: memory::Watched = memory::Watched;

fn main() -> std::process::ExitCode {
    memory::report_exhaustion(std::env::args_os().any(|word| word == "--json"));
    khumbu_cli::main(std::env::args_os()).into()
}
