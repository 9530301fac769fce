//! The analysis, on traces of a simulated job whose answers are known.

mod job;

use job::Job;
use serde_json::Value;

fn advise(job: &Job) -> Value {
    let folder = tempfile::tempdir().unwrap();
    job.write(folder.path());
    let advice = serde_json::to_value(khumbu_advise::analyse(folder.path()).unwrap()).unwrap();
    let read = |name| serde_json::from_slice::<Value>(&std::fs::read(folder.path().join(name)).unwrap()).unwrap();
    assert_eq!(read("advice.json"), advice);
    assert!(read("trace.json")["traceEvents"].as_array().unwrap().len() > job.ranks);
    advice
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() / expected - 1.0).abs() < 0.03, "{value} is not {expected}");
}

#[test]
fn a_network_is_hidden_behind_the_work() {
    let advice = advise(&Job::default());
    assert_near(&advice["step_seconds"], 500e-6);
    assert_near(&advice["overlap_speedup"], 1.25);
    assert_near(&advice["seconds_per_step"]["hideable_transfers"], 100e-6);
    assert_eq!(advice["messages"]["unmatched"], 0);
    assert_eq!(advice["exchanges"][0]["waits"]["call"], "MPI_Waitall");
}

#[test]
fn no_more_is_hidden_than_there_is_work() {
    let advice = advise(&Job { stages: vec![50_000], ..Job::default() });
    assert_near(&advice["overlap_range"][1], 1.5);
    assert!(advice["overlap_range"][0].as_f64() < advice["overlap_speedup"].as_f64());
}

#[test]
fn later_kernels_hide_an_exchange_only_in_the_best_case() {
    let advice = advise(&Job { stages: vec![50_000, 50_000, 200_000], ..Job::default() });
    assert_near(&advice["overlap_speedup"], 600.0 / (600.0 - 3.0 * 45.0));
    assert_near(&advice["overlap_range"][1], 600.0 / (600.0 - 200.0));
}

#[test]
fn a_transport_that_needs_the_core_hides_nothing() {
    let advice = advise(&Job { probe: [60_000, 60_000], ..Job::default() });
    assert_near(&advice["overlap_range"][1], 1.0);
    assert_near(&advice["seconds_per_step"]["other_transfers"], 100e-6);
}

#[test]
fn waiting_for_a_slow_rank_is_no_gain() {
    let advice = advise(&Job { ranks: 2, imbalance: 400_000, ..Job::default() });
    assert_near(&advice["overlap_speedup"], 1.0);
    assert_near(&advice["seconds_per_step"]["late_ranks"], 150e-6);
}

#[test]
fn ranks_that_wait_for_a_core_gain_nothing() {
    let advice = advise(&Job { preempted: 0.5, ..Job::default() });
    assert_near(&advice["overlap_speedup"], 1.0);
    assert!(advice["unseen"].to_string().contains("50% of the time"));
}

#[test]
fn the_gaps_tell_a_step_from_its_stages() {
    let advice = advise(&Job { stages: vec![400_000, 400_000, 900_000], ..Job::default() });
    assert_near(&advice["step_seconds"], 2000e-6);
}

#[test]
fn a_sum_in_every_tenth_step_does_not_lengthen_the_step() {
    let advice = advise(&Job { sum_every: 10, ..Job::default() });
    assert_near(&advice["step_seconds"], 510e-6);
    assert_eq!(advice["collectives"][0]["command"], "mpirun -n 4 khumbu tune allreduce --bytes 8");
}

#[test]
fn clocks_that_differ_and_drift_are_aligned() {
    let job = Job { imbalance: 50_000, steps: 2000, ..Job::default() };
    let (right, wrong) = (advise(&job), advise(&Job { skew: (3_000_000_000, 5e-5), ..job }));
    assert_near(&wrong["overlap_speedup"], right["overlap_speedup"].as_f64().unwrap());
    assert_near(&wrong["step_seconds"], right["step_seconds"].as_f64().unwrap());
}

#[test]
fn a_ring_that_has_wrapped_gives_the_same_advice() {
    let advice = advise(&Job { file_limit: 50_000, steps: 1003, ..Job::default() });
    assert_near(&advice["overlap_speedup"], 1.25);
    assert!(advice["steps"].as_u64().unwrap() < 300 && advice["unseen"].to_string().contains("latest calls"));
}

#[test]
fn two_steps_are_no_loop() {
    let advice = advise(&Job { steps: 2, ..Job::default() });
    assert!(advice["step_seconds"].is_null() && advice["overlap_speedup"].is_null());
    assert!(advice["cause"].as_str().unwrap().starts_with("no step repeats"));
}

#[test]
fn files_that_are_cut_short_or_missing_still_give_advice() {
    let folder = tempfile::tempdir().unwrap();
    Job::default().write(folder.path());
    let file = |name| std::fs::File::options().write(true).open(folder.path().join("ranks").join(name)).unwrap();
    file("1.calls").set_len(10_001).unwrap();
    file("2.notes").set_len(3).unwrap();
    let advice = khumbu_advise::analyse(folder.path()).unwrap().to_string();
    assert!(advice.contains("A step of 500 µs") && advice.contains("1 of the ranks left no trace"), "{advice}");
}

#[test]
fn a_trace_of_another_job_is_left_out_and_its_messages_are_unmatched() {
    let folder = tempfile::tempdir().unwrap();
    Job::default().write(folder.path());
    let notes = folder.path().join("ranks/2.notes");
    std::fs::write(&notes, std::fs::read_to_string(&notes).unwrap().replace("id one", "id another")).unwrap();
    let advice = khumbu_advise::analyse(folder.path()).unwrap().to_string();
    assert!(advice.contains("1 of the ranks left no trace") && advice.contains("800 of the 1600 messages"), "{advice}");
}
