//! The `khumbu` command.

fn main() -> std::process::ExitCode {
    khumbu_cli::main(std::env::args_os()).into()
}
