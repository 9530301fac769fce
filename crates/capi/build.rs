//! Gives the shared library the name that it is installed under.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libkhumbu.so.0");
}
