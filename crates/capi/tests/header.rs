//! The committed header is what cbindgen makes of the source. `KHUMBU_WRITE_HEADER=1` rewrites it.

#[test]
fn the_header_is_current() {
    let (config, mut generated) = (cbindgen::Config::from_file("cbindgen.toml").unwrap(), Vec::new());
    cbindgen::Builder::new().with_config(config).with_src("src/lib.rs").generate().unwrap().write(&mut generated);
    // Rust takes a shared reference, in order to refuse a call from an op. The program changes all the same.
    let header = String::from_utf8(generated).unwrap().replace("const struct khumbu_program", "khumbu_program");
    let header = header.replace("(struct khumbu_program", "(khumbu_program").replace("const struct ", "const ");
    if std::env::var_os("KHUMBU_WRITE_HEADER").is_some() {
        std::fs::write("include/khumbu.h", &header).unwrap();
    }
    assert!(std::fs::read_to_string("include/khumbu.h").unwrap() == header, "run this test with KHUMBU_WRITE_HEADER=1");
}
