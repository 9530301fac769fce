//! Compiles the tracer to a shared library, which the crate embeds. Cargo cannot yet depend on a shared library.

use std::{env, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=tracer");
    println!("cargo::rerun-if-changed=src/format.rs");
    let variable = |name| env::var(name).expect("Cargo sets it");
    // It is optimised in every profile, since its cost is part of what it measures.
    let status = Command::new(variable("RUSTC"))
        .args(["tracer/lib.rs", "--crate-name=khumbu_tracer", "--crate-type=cdylib", "--edition=2024"])
        .args(["-Copt-level=2", "-Cstrip=symbols", "--target", &variable("TARGET"), "--out-dir", &variable("OUT_DIR")])
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .status();
    assert!(status.expect("rustc starts").success(), "the tracer does not compile");
}
