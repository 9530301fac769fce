//! Tests of graph files, recordings and run folders.

use std::fs;
use std::path::Path;

use khumbu_core::{Graph, Measurement, Process, Provenance, Run, Space, StopReason, Summary, Trial};
use khumbu_store::{InFlight, RunFolder, difference, load_run, read_graph, read_recording, read_schedules, to_tenzing};
use khumbu_testkit::{data, halo, random_graph, spmv};
use serde_json::json;

fn with_file<R>(bytes: impl AsRef<[u8]>, read: impl FnOnce(&Path) -> R) -> R {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("größe 1.txt");
    fs::write(&path, bytes).unwrap();
    read(&path)
}

fn graph_of(ops: serde_json::Value) -> Result<khumbu_core::Graph, khumbu_core::GraphError> {
    khumbu_core::Graph::new(serde_json::from_value(json!({"name": "g", "op": ops})).unwrap())
}

const GRAPH: &str = "name = \"größe\"\n\n[[op]]\nname = \"pack\"\nkind = \"device\"\n\n[[op]]\nname = \"send\"\nkind = \"host\"\nafter = [\"pack\"]\n";

#[test]
fn graph_errors_give_the_line_the_cause_and_a_suggestion() {
    for (from, to, message) in [
        ("[\"pack\"]", "[\"pak\"]", r#":10: op "send" comes after "pak", which does not exist (did you mean "pack"?)"#),
        ("after", "aftr", r#"(did you mean "after"?)"#),
        ("\"device\"", "\"devcie\"", ":5: unknown variant `devcie`"),
        ("\"send\"", "\"pack\"", ":8: two ops are named"),
        ("\"device\"", "\"device\"\nafter = [\"send\"]", ":6: the ops form a cycle"),
        ("\"host\"", "\"post\"\nchannel = \"x\"", ":7: post \"send\" has no wait"),
        ("\"host\"", "\"host\"\nreads = [\"a[2:1]\"]", ":10: \"a[2:1]\" is not a buffer"),
        ("[\"pack\"]", "\"pack\"", ":10: invalid type: string \"pack\", expected a sequence"),
        ("= \"host\"", "= host", ":9: "),
        ("\"host\"", "\"host\"\nrun_ahead = true", ":10: `run_ahead` is a key of the whole graph, so put it"),
        (
            "größe\"",
            "größe\"\nswaps = [[\"a\", \"b\", \"c\"]]",
            ":2: a swap needs two buffers, not [\"a\", \"b\", \"c\"]",
        ),
    ] {
        let fault = with_file(GRAPH.replace(from, to), |path| read_graph(path).unwrap_err().to_string());
        assert!(fault.contains("größe 1.txt:") && fault.contains(message), "{fault}");
    }
    assert!(with_file(vec![b'#'; (16 << 20) + 1], |path| read_graph(path).unwrap_err().to_string()).contains("16 MiB"));
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let outline = |bytes: Vec<u8>| with_file(bytes, |path| read_graph(path).unwrap().outline());
    let windows = format!("\u{feff}\r\n{}", GRAPH.replace('\n', "\r\n"));
    assert_eq!(outline(windows.encode_utf16().flat_map(u16::to_le_bytes).collect()), outline(GRAPH.into()));
    assert_eq!(outline(windows.into()), outline(GRAPH.into()));
    let lines = "\u{feff}{\"format\": 1, \"actions\": []}\r\n\r\n{\"format\": 1,\r\n \"actions\": []}\r\n";
    assert_eq!(
        with_file(lines, |path| read_schedules(path).unwrap().iter().map(|entry| entry.line).collect::<Vec<_>>()),
        [1, 3]
    );
}

#[test]
fn the_reference_graphs_are_the_ones_that_tests_use() {
    let Some(programs) = data("../programs") else { return };
    assert_eq!(read_graph(&programs.join("spmv.toml")).unwrap().outline(), spmv().outline());
    let edges =
        |graph: khumbu_core::Graph| graph.dag(&[]).edges().iter().map(|edge| (edge.from, edge.to)).collect::<Vec<_>>();
    assert_eq!(edges(read_graph(&programs.join("halo.toml")).unwrap()), edges(halo(6)));
}

fn some_run() -> Run {
    let graph = (0..).map(|seed| random_graph(seed, 8)).find(|graph| graph.choices().len() > 1).unwrap();
    let (space, mut run) = (Space::new(&graph, 2).unwrap(), Run::new(graph, Provenance::default()));
    for trial in 0..4 {
        let outcome = if trial == 2 {
            Err("it \"broke\"\n".into())
        } else {
            Ok(Measurement::of(&[1e-3 / (1 + trial) as f64, 0.1]))
        };
        run.trials.push(Trial::new(space.sample(&mut |count| trial % count), outcome, trial as f64));
    }
    run
}

fn store(path: &Path, run: &Run) -> RunFolder {
    let mut folder = RunFolder::create(path, run).unwrap();
    run.trials.iter().for_each(|trial| folder.append(&run.graph, trial).unwrap());
    folder
}

#[test]
fn a_run_survives_its_folder_and_tenzings_format() {
    let (folder, mut run) = (tempfile::tempdir().unwrap(), some_run());
    run.summary = Some(Summary::new(3, 1e-3, StopReason::Trials));
    store(folder.path(), &run).finish(&run).unwrap();
    let loaded = load_run(folder.path()).unwrap();
    assert_eq!((loaded.graph.spec(), &loaded.trials, &loaded.summary), (run.graph.spec(), &run.trials, &run.summary));

    let exported =
        with_file(format!("{{\"dfs\": true}}\n{}", to_tenzing(&run)), |path| read_recording(&run.graph, path).unwrap());
    for recording in [exported, read_recording(&run.graph, folder.path()).unwrap()] {
        run.timed()
            .for_each(|(_, schedule, seconds)| assert_eq!(recording.measurement(schedule).unwrap().seconds(), seconds));
    }
    let resaved = r#"0|1|2|3|4|5|6|"{""name"":""a"",""stream"":0}"||"#;
    assert_eq!(with_file(resaved, |path| read_schedules(path).unwrap()[0].measurement.clone().unwrap().seconds()), 2.0);
    for (text, message) in [
        ("0|1|2|3", "no line is a recorded"),
        ("\n0|1|x|3|4|5|6|{\"name\"", ":2: \"x\" is not a time"),
        ("0|1|2|3|4|5|6|{\"name\":\"a", ":1: action 0"),
        ("", "no schedule"),
    ] {
        assert!(with_file(text, |path| read_schedules(path).unwrap_err().to_string()).contains(message), "{text}");
    }
}

#[test]
fn a_journal_cut_at_any_byte_keeps_its_whole_trials_and_resumes() {
    let (folder, run) = (tempfile::tempdir().unwrap(), some_run());
    drop(store(folder.path(), &run));
    let journal = folder.path().join("trials.jsonl");
    let bytes = fs::read(&journal).unwrap();
    for cut in 0..=bytes.len() {
        fs::write(&journal, &bytes[..cut]).unwrap();
        let mut resumed = Run::new(run.graph.clone(), Provenance::default());
        let mut folder = RunFolder::resume(folder.path(), &mut resumed).unwrap();
        assert_eq!(resumed.trials.len(), bytes.iter().take(cut + 1).filter(|&&byte| byte == b'\n').count());
        run.trials[resumed.trials.len()..].iter().for_each(|trial| folder.append(&run.graph, trial).unwrap());
        assert_eq!(fs::read(&journal).unwrap(), bytes);
    }
}

#[test]
fn a_folder_is_refused_if_taken_locked_different_or_newer() {
    let (folder, run) = (tempfile::tempdir().unwrap(), some_run());
    let (path, fresh) = (folder.path(), |graph: &khumbu_core::Graph| Run::new(graph.clone(), Provenance::default()));
    let held = store(path, &run);
    let contents = || ["run.json", "trials.jsonl"].map(|name| fs::read(path.join(name)).unwrap());
    let (before, refusal) = (contents(), |mut run: Run| RunFolder::resume(path, &mut run).unwrap_err().to_string());
    assert!(RunFolder::create(path, &run).unwrap_err().to_string().contains("another tuning is using"));
    assert!(refusal(fresh(&run.graph)).contains("another tuning is using"));
    drop(held);
    assert!(RunFolder::create(path, &run).unwrap_err().to_string().contains("already holds a run"));
    assert!(refusal(fresh(&spmv())).contains("this tuning has device op \"Scatter\""));
    let mut other = fresh(&run.graph);
    other.provenance.subject.insert("ranks".into(), "3".into());
    assert!(refusal(other).contains("difference in ranks"));
    assert_eq!(contents(), before);
    fs::write(path.join("run.json"), r#"{"format": 3, "graph": "anything"}"#).unwrap();
    assert!(load_run(path).unwrap_err().to_string().contains("has format 3"));
}

#[test]
fn a_killed_trial_is_retried_once() {
    let (folder, run) = (tempfile::tempdir().unwrap(), some_run());
    let (folder, schedule) = (store(folder.path(), &run), run.graph.default_schedule());
    let verdicts = [(); 3].map(|()| {
        let mut note = InFlight::open(&folder).unwrap();
        let unfinished = note.unfinished(&run);
        note.begin(&run, &schedule.clone().into()).unwrap();
        unfinished.map(|(noted, cause)| (noted == schedule, cause.is_some()))
    });
    assert_eq!(verdicts, [None, Some((true, false)), Some((true, true))]);
}

#[test]
fn a_recording_reads_the_same_however_a_spreadsheet_saved_it() {
    let row = |index: usize, separator: &str| {
        let cells = [r#""{""name"":""a"",""stream"":0}""#, r#""{""name"":""b""}""#].join(separator);
        format!("{index} 0.001 2.5e-3 3 4 5 0 ").replace(' ', separator) + &cells
    };
    let rows = |separator: &str, end: &str| (0..50).map(|index| row(index, separator) + end).collect::<String>();
    let plain = r#"0|0.001|2.5e-3|3|4|5|0|{"name":"a","stream":0}|{"name":"b"}"#;
    let wanted = with_file(plain, |path| read_schedules(path).unwrap().remove(0));
    for text in [
        rows("|", "\r"),
        format!("{plain}\r").repeat(50),
        rows(",", ",,\r\n") + ",,,,\r\n",
        rows("\t", "\n"),
        format!("0.{plain}\n").repeat(50),
        rows(";", "\n").replace('.', ","),
        format!("2024, results\n\nindex,p1,p10,p50,p90,p99,stddev,actions\n{}", rows(",", "\n")),
        format!("0,1,2,3,4,5,6,7,8\n{}", rows(",", "\n")),
        format!("{{\"dfs\": true}}\nSpMV\n{}", format!("{plain}\n").repeat(50)),
        format!("\"{}\"\n", plain.replace('"', "\"\"")).repeat(50),
    ] {
        let entries = with_file(&text, read_schedules).unwrap();
        assert_eq!(entries.len(), 50, "{text}");
        assert_eq!((&entries[49].schedule, &entries[49].measurement), (&wanted.schedule, &wanted.measurement));
    }
}

#[test]
fn a_faulty_schedule_or_recording_gets_the_line_the_key_and_the_cause() {
    let row = r#"0|1|1|1|1|1|0|{"name":"a"}"#;
    for (text, message) in [
        (r#"{"actions": [{"stream": -1}]}"#, "actions[0].stream: invalid value: integer `-1`"),
        (r#"{"actions": [{"op": 5}]}"#, "actions[0].op: invalid type: integer `5`, expected a string"),
        (r#"{"choice": {"cut": 4}, "actions": []}"#, r#"no key "choice" (did you mean "choices"?)"#),
        (r#"{"choices": {"cut": null}, "actions": []}"#, "choices.cut: a value must be a number"),
        ("{\n\"choices\": {\"cut\": NaN}}", ":2: expected value"),
        ("My schedules\n{\"actions\": []}", "does not begin with a schedule in JSON"),
        (r#"0|1|1|1|1|1|0|{"name":"a","stream":"x"}"#, "stream: invalid type: string"),
        (&format!("x{row}\n{row}"), ":1: the line begins \"x0"),
        (&format!("{row}\ntotal|1"), ":2: the line is cut short"),
        (&format!("{row}{row}"), "followed by neither"),
        (&format!("index|p99|p1\n{}", row.replace("0|1|", "0|9|")), ":2: the percentiles do not ascend"),
        (&row.replace("0|1|", "0|1,234|"), "may mark decimals or thousands"),
    ] {
        let fault = with_file(text, read_schedules).unwrap_err().to_string();
        assert!(fault.contains(message), "{fault}");
    }
}

#[test]
fn a_journal_with_other_line_ends_keeps_its_trials() {
    let (folder, run) = (tempfile::tempdir().unwrap(), some_run());
    drop(store(folder.path(), &run));
    let journal = folder.path().join("trials.jsonl");
    let text = fs::read_to_string(&journal).unwrap();
    for end in ["\r", "\r\n"] {
        fs::write(&journal, text.replace('\n', end)).unwrap();
        drop(RunFolder::resume(folder.path(), &mut Run::new(run.graph.clone(), Provenance::default())).unwrap());
        assert_eq!(load_run(folder.path()).unwrap().trials, run.trials);
        assert_eq!(read_schedules(&journal).unwrap()[3].line, 4);
    }
}

#[test]
fn a_graph_of_format_1_matches_one_with_collectives_or_replayable_ops() {
    let then = graph_of(json!([
        {"name": "blocking", "kind": "host"},
        {"name": "post", "kind": "host", "reads": ["own"]},
        {"name": "wait", "kind": "host", "after": ["post"], "writes": ["all"]},
    ]))
    .unwrap();
    let now = graph_of(json!([
        {"name": "blocking", "kind": "host", "collective": true},
        {"name": "post", "kind": "post", "collective": true, "buffered": true, "reads": ["own"]},
        {"name": "wait", "kind": "wait", "for": "post", "writes": ["all"]},
    ]))
    .unwrap();
    assert_eq!(difference(&then, &now), None);
    assert!(difference(&graph_of(json!([{"name": "blocking", "kind": "host"}])).unwrap(), &now).is_some());

    // It has only rank 0's accesses, which do not show that device ops must communicate in order.
    let nccl = |name: &str| json!({"name": name, "kind": "device", "channel": name, "writes": [name]});
    let then = graph_of(json!([nccl("a"), nccl("b")])).unwrap();
    let mut now = then.spec().clone();
    now.communicates_in_order = true;
    assert_eq!(difference(&then, &Graph::new(now).unwrap()), None);

    let [then, now] =
        [false, true].map(|is| graph_of(json!([{"name": "a", "kind": "device", "replayable": is}])).unwrap());
    assert_eq!(difference(&then, &now), None);
    assert!(difference(&now, &then).unwrap()[0].contains("graph replay"));
}
