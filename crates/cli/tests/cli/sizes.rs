//! Input that is large, or that does not suit the machine.

use serde_json::{Value, json};

use crate::Desk;
use crate::survival::limited;

#[test]
fn running_out_of_memory_is_an_error() {
    let desk = Desk::new();
    // The first is refused beforehand. The second matrix fits, but not with its kernels' copies.
    for rows in [10_000_000, 1_200_000] {
        let ended = limited(&desk, "-v 400000", &format!("tune spmv --json --rows {rows}"));
        assert!(ended.status == 2 && ended.stderr.contains("too little memory"), "{}", ended.stderr);
        assert!(serde_json::from_str::<Value>(&ended.stdout).unwrap()["error"].is_string());
    }
}

#[test]
fn a_long_count_is_printed_in_scientific_notation() {
    let desk = Desk::new();
    let ops: String = (0..200).map(|op| format!("[[op]]\nname = \"{op}\"\nkind = \"host\"\n")).collect();
    desk.write("wide.toml", &format!("name = \"wide\"\n{ops}"));
    // Independent ops can come in any order, and 200! is 7.887 × 10^374.
    assert_eq!(desk.run("space wide.toml", &[]).stdout, "about 7.9e374 orders on 2 streams (an estimate)\n");
    assert_eq!(desk.json("space wide.toml", &[])["orders"].as_str().unwrap().len(), 375);
}

fn has_simgrid() -> bool {
    let required = std::env::var_os("KHUMBU_REQUIRE_TOOLS").is_some();
    if !required {
        khumbu::say("skipped simulating: set KHUMBU_REQUIRE_TOOLS if SimGrid is installed");
    }
    required
}

#[test]
fn messages_beyond_two_gibibytes_are_simulated_or_refused() {
    if !has_simgrid() {
        return;
    }
    let desk = Desk::new();
    let words = "simulate allgather --algorithms recursive-doubling";
    let seconds = |bytes: usize| {
        desk.json(&format!("{words} --ranks 16 --bytes {bytes}"), &[])["seconds"]["recursive-doubling"]
            .as_f64()
            .unwrap()
    };
    // The longest messages have 1 GiB and 8 GiB. At such sizes, time is proportional to bytes.
    assert!((seconds(1 << 30) / seconds(1 << 27) - 8.0).abs() < 0.01);
    desk.refuses(&format!("{words} --ranks 32 --bytes 1073741824"), &[], "below 16 GiB");
}

/// Hosts `a` and `b` with a link between them, and `more`.
fn platform(link_attribute: &str, more: &str) -> String {
    format!(
        r#"<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1"><zone id="zone" routing="Full">
<host id="b" speed="1Gf"/><host id="a" speed="1Gf"/>{more}
<link id="wire" bandwidth="1GBps" latency="1us" {link_attribute}/>
<route src="a" dst="b"><link_ctn id="wire"/></route>
</zone></platform>"#
    )
}

#[test]
fn a_platform_finds_its_files_and_says_where_the_ranks_are() {
    if !has_simgrid() {
        return;
    }
    let desk = Desk::new();
    std::fs::create_dir(desk.path("site")).unwrap();
    let words = "simulate bcast --algorithms flat --bytes 100000000 --platform site/machine.xml --ranks";
    let seconds = |link_attribute: &str| {
        desk.write("site/machine.xml", &platform(link_attribute, ""));
        desk.json(words, &["2"])["seconds"]["flat"].as_f64().unwrap()
    };
    desk.write("site/beside", "0 5e8\n");
    desk.write("here", "0 2.5e8\n");
    let full_speed = seconds("");
    assert!((seconds(r#"bandwidth_file="beside""#) / full_speed - 2.0).abs() < 0.01);
    assert!((seconds(r#"bandwidth_file="here""#) / full_speed - 4.0).abs() < 0.01);

    assert_eq!(desk.json(words, &["3"])["placement"], json!(["a", "b", "a"]));
    assert!(desk.run(words, &["3"]).stdout.contains("3 ranks are dealt to 2 in turn"));

    desk.write("site/machine.xml", &platform("", r#"<host id="c" speed="1Gf"/>"#));
    let ended = desk.run(words, &["3"]);
    assert!(ended.status == 2 && ended.stderr.contains("from a to c"), "{}", ended.stderr);
    assert_eq!(ended.stderr.lines().count(), 1, "{}", ended.stderr);
}
