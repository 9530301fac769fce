//! The table that the bundle ends with, from the lines that speed.cu and speed.py have added to times.tsv.

use std::collections::BTreeMap;

use khumbu::Error;
use khumbu::cuda::Gpu;
use khumbu::graph::format_seconds;
use khumbu_testkit::timing::{median, ratio};

const CONTENDERS: [&str; 5] = ["plain", "by hand", "untuned", "replayed", "tuned"];
const GOAL_AGAINST_HAND: f64 = 0.97;

/// Each contender's seconds in each round. "printed" has the speed-ups that tunings gave instead.
type Rounds<'a> = BTreeMap<&'a str, Vec<f64>>;

/// The cases, in the order of their first lines.
fn read(text: &str) -> Option<Vec<(&str, Rounds<'_>)>> {
    let mut cases: Vec<(&str, Rounds)> = Vec::new();
    for line in text.lines() {
        let mut words = line.split('\t');
        let (case, contender) = (words.next()?, words.next()?);
        let values = words.map(|word| word.parse().ok()).collect::<Option<_>>()?;
        match cases.iter_mut().find(|known| known.0 == case) {
            Some((_, rounds)) => drop(rounds.insert(contender, values)),
            None => cases.push((case, Rounds::from([(contender, values)]))),
        }
    }
    Some(cases)
}

/// A case's title, and its goal against the plain loop.
fn describe(case: &str) -> Option<(String, f64)> {
    Some(match case.split_once('_')? {
        ("kernels", count) => (format!("{count} short kernels in C++"), 1.5),
        ("cupy", count) => (format!("{count} short kernels in CuPy"), 1.5),
        ("halo", size) => (format!("a staged halo, {size}²"), 1.2),
        _ => return None,
    })
}

fn against(ratio: f64, goal: f64) -> String {
    if ratio >= goal { format!("{ratio:.2} ({goal})") } else { format!("**{ratio:.2}** ({goal})") }
}

/// The table in Markdown, and its ratios by name. A case whose part failed has no row.
fn tabulate(text: &str) -> Option<(String, BTreeMap<String, f64>)> {
    let heads = [&["case"][..], &CONTENDERS, &["against plain (goal)", "against by hand (goal)", "Khumbu printed"]];
    let mut rows = vec![heads.concat().join(" | "), vec!["---"; heads.concat().len()].join(" | ")];
    let (mut ratios, mut below) = (BTreeMap::new(), String::new());
    for (case, rounds) in read(text)? {
        let printed = rounds.get("printed")?;
        if case == "itself" {
            let gains = printed.iter().filter(|&&speedup| speedup > 1.0).count();
            let gains = if gains == 0 { "0".into() } else { format!("**{gains}**") };
            below = format!("\nOf {} tunings among copies of the baseline, {gains} reported a gain.\n", printed.len());
        } else if let Some(tuned) = rounds.get("tuned") {
            let (title, goal) = describe(case)?;
            let (plain, by_hand) = (ratio(tuned, rounds.get("plain")?), ratio(tuned, rounds.get("by hand")?));
            let times = CONTENDERS.map(|name| rounds.get(name).map_or("".into(), |each| format_seconds(median(each))));
            let verdicts = [against(plain, goal), against(by_hand, GOAL_AGAINST_HAND), format!("{:.2}", printed[0])];
            rows.push([&[title][..], &times, &verdicts].concat().join(" | "));
            ratios.extend([(case.to_owned(), plain), (format!("{case}_by_hand"), by_hand)]);
        }
    }
    Some((rows.iter().map(|row| format!("| {row} |\n")).collect::<String>() + &below, ratios))
}

/// Prints the table, and writes its ratios to ratios.json.
pub fn print(gpu: &Gpu) -> Result<(), Error> {
    let failed = |cause: std::io::Error| Error::Failed(format!("the table cannot be made: {cause}"));
    let text = std::fs::read_to_string("times.tsv").map_err(failed)?;
    let (table, ratios) =
        tabulate(&text).ok_or_else(|| Error::Failed("times.tsv has a line that is cut off".into()))?;
    let versions: String = gpu.versions().map(|(name, version)| format!(", {name} {version}")).collect();
    match gpu.name().starts_with("Stand-in") {
        true => println!("**Simulated** on the stand-in driver. These times say nothing about a GPU.\n"),
        false => println!("Measured on one {}{versions}.\n", gpu.name()),
    }
    print!("{table}");
    std::fs::write("ratios.json", format!("{}\n", serde_json::json!(ratios))).map_err(failed)
}

#[test]
fn ratios_are_taken_round_by_round_and_missed_goals_are_bold() {
    let lines = [
        "halo_64\tprinted\t1.3",
        "cupy_10\tprinted\t2",
        "halo_64\tplain\t4e-6\t8e-6\t2e-6",
        "halo_64\tby hand\t1e-6\t2e-6\t9e-6",
        "halo_64\ttuned\t2e-6\t4e-6\t2e-6",
        "itself\tprinted\t1\t1.04\t1",
    ];
    let (table, ratios) = tabulate(&lines.join("\n")).unwrap();
    assert_eq!(ratios, BTreeMap::from([("halo_64".into(), 2.0), ("halo_64_by_hand".into(), 0.5)]));
    let [.., row, "", below] = Vec::from_iter(table.lines())[..] else { panic!("{table}") };
    assert!(row.starts_with("| a staged halo, 64² | 4") && row.ends_with("| 2.00 (1.2) | **0.50** (0.97) | 1.30 |"));
    assert_eq!(below, "Of 3 tunings among copies of the baseline, **1** reported a gain.");
}
