//! The command that users type. It links no libtorch, so it starts in a millisecond.

fn main() -> std::process::ExitCode {
    trainer::cli::main(None)
}
