//! What the report does in a browser. The runs' times are simulated.

use std::collections::BTreeMap;

use khumbu_core::{
    Attribution, Change, Graph, Interval, Kind, Measurement, OpSpec, Profile, Run, Source, Spec, StopReason, Summary,
    Trial, Verdict, format_seconds,
};
use khumbu_explain::{SweptSize, report, sweep_report};
use khumbu_testkit::{Machine, OneCore, halo, spmv};
use serde_json::json;

use crate::browser::{Browser, CONTROL, SHIFT, browse};
use crate::random_run;

const MARKUP: [&str; 3] = ["</script><script>console.error(1)</script>", "<b>\"bold\" & 'so'", "<!--<script>"];

pub(crate) fn stretched(mut profile: Profile, factor: f64) -> Profile {
    for span in profile.host.iter_mut().chain(profile.device.iter_mut().flatten()) {
        (span.start, span.end) = (factor * span.start, factor * span.end);
    }
    profile
}

/// A tuning on a GPU whose fastest trial has won its race. Each rank is 10% slower than the one before.
pub(crate) fn tuned(graph: &Graph, trials: usize, ranks: usize) -> Run {
    let machine = Machine::new(graph, 0);
    let mut run = random_run(graph, 0, trials, |schedule| machine.seconds(schedule));
    let baseline = graph.default_schedule();
    run.trials[0] = Trial::new(baseline.clone(), Ok(Measurement::of(&[machine.seconds(&baseline)])), 0.0);
    run.provenance.options.insert("baseline".into(), "declaration order".into());

    let mut ranked: Vec<_> = run.timed().skip(1).map(|(trial, _, seconds)| (trial, seconds)).collect();
    ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
    let (best, mut verdict) = (ranked[0].0, Verdict::default());
    verdict.rounds =
        [0, best, ranked[1].0].map(|trial| (trial, vec![1.05 * run.trials[trial].seconds().unwrap(); 12])).into();
    verdict.baseline_seconds = verdict.rounds[0].1[0];
    verdict.speedup = verdict.baseline_seconds / verdict.rounds[1].1[0];
    verdict.significant = true;
    let mut summary = Summary::new(best, verdict.rounds[1].1[0], StopReason::Trials);
    summary.verdict = Some(verdict);
    for trial in [0, best] {
        let profile = machine.profile(&run.trials[trial].schedule);
        summary
            .profiles
            .insert(trial, (0..ranks).map(|rank| stretched(profile.clone(), 1.0 + 0.1 * rank as f64)).collect());
    }
    run.summary = Some(summary);
    run
}

/// When an op ran on its stream, in a trial's profile of a rank.
fn ran(run: &Run, trial: usize, rank: usize, name: &str) -> Interval {
    let is_named = |action: &khumbu_core::Action| action.op().is_some_and(|op| run.graph.ops()[op].name == name);
    let index = run.trials[trial].schedule.actions.iter().position(is_named).unwrap();
    run.summary.as_ref().unwrap().profiles[&trial][rank].device[index].unwrap()
}

fn go_to(browser: &mut Browser, op: &str) {
    browser.evaluate(&format!("$('#find-op').value = {op:?}; $('#find-op').dispatchEvent(new Event('change'))"));
}

pub(crate) fn seconds_in(text: &str) -> f64 {
    let (number, unit) = text.split_once(' ').unwrap_or((text, "s"));
    number.parse::<f64>().unwrap()
        * [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)].iter().find(|u| u.0 == unit).unwrap().1
}

/// The start and the end of the time that the timelines show.
fn window(browser: &mut Browser) -> [f64; 2] {
    let text = browser.text("#window");
    let (start, end) = text.split_once(" to ").expect(&text);
    [start, end].map(seconds_in)
}

fn is_in_sight(browser: &mut Browser, selector: &str) -> bool {
    let test =
        format!("const box = $({selector:?}).getBoundingClientRect(); box.top >= 0 && box.bottom <= innerHeight");
    browser.evaluate(&test) == true
}

fn assert_readable(browser: &mut Browser) {
    let overflow = browser.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth");
    let smallest = browser.evaluate(
        "Math.min(...$$('text, td, th, p, span').filter(e => e.textContent && e.checkVisibility())
             .map(e => parseFloat(getComputedStyle(e).fontSize) * (e.getScreenCTM?.().a ?? 1)))",
    );
    assert!(overflow == 0 && smallest.as_f64().unwrap() >= 12.0, "{overflow} px too wide, text of {smallest} px");
    let text = browser.text("body");
    assert!(["NaN", "undefined", "Infinity"].iter().all(|word| !text.contains(word)), "{text}");
}

#[test]
fn timelines_of_400_ops_on_8_ranks_are_explored_by_pointer_and_keyboard() {
    let run = tuned(&halo(67), 4, 8);
    let (page, best) = (report(&run), run.best().unwrap());
    browse(move |browser| {
        browser.open(&page, 1280);
        assert_eq!(browser.texts("#window"), ["the whole step"]);
        assert_eq!(browser.evaluate("$('#rank').value"), "7");

        // The same op is shown in both schedules, on one rank and one axis.
        go_to(browser, "pack_40");
        browser.evaluate("$('#lanes').focus()");
        for (keys, rank) in [("]", 7), ("[ [ [ [", 3)] {
            browser.press(keys);
            let spans = [0, best].map(|trial| ran(&run, trial, rank, "pack_40"));
            let shown = browser.texts("#bar-details .start").into_iter().zip(browser.texts("#bar-details .duration"));
            assert_eq!(shown.len(), 2);
            for (span, (start, duration)) in spans.iter().zip(shown) {
                let seconds = span.end - span.start;
                assert!((seconds_in(&start) - span.start).abs() < seconds / 2.0, "{start} for {span:?}");
                assert!((seconds_in(&duration) / seconds - 1.0).abs() < 0.01, "{duration} for {span:?}");
            }
            // The op still fills the view, and the tables are of the same rank.
            let [start, end] = window(browser);
            assert!(
                start < spans[1].start && spans[1].end < end && end - start < 3.0 * (spans[1].end - spans[1].start)
            );
            browser.evaluate("$$('.each-action').forEach(table => table.open = true)");
            assert!(browser.texts(".each-action summary").iter().all(|title| title.contains(&format!("rank {rank}"))));
            let row = "$$('.each-action')[1].querySelectorAll('tr').values().find(row => row.cells[1].innerText == 'pack_40')";
            assert_eq!(browser.evaluate(&format!("{row}.cells[2].innerText")), format_seconds(spans[1].start));
            assert!(browser.texts("#shares tbody th").iter().all(|name| name.ends_with(&format!("rank {rank}"))));
        }
        let ticks = browser.texts("#lanes figure:nth-child(1) .tick");
        assert!(ticks.len() > 2 && ticks == browser.texts("#lanes figure:nth-child(2) .tick"), "{ticks:?}");

        // A bar of less than a pixel is reached by keys, and then fills half of the width.
        browser.press("0 Escape ArrowRight ArrowRight");
        assert_eq!(browser.evaluate("$('.highlight').getAttribute('width')"), "1");
        browser.press("Enter");
        assert!(browser.evaluate("$('.highlight').getBBox().width").as_f64().unwrap() > 400.0);
        let host = browser.text("#bar-details");
        browser.press("ArrowDown");
        assert!(browser.text("#bar-details").contains("stream 0") && !host.contains("stream 0"), "{host}");

        browser.press("0");
        browser.click("#lanes .bar.device", 0);
        assert_eq!(browser.text("#bar-details b"), "interior");
        let point = browser.middle("#lanes figure svg");
        // The wheel scrolls the page, even after a click, and the details stay in sight.
        let top = browser.evaluate("scrollY");
        browser.turn_wheel(point, 380.0, 0);
        while browser.evaluate("scrollY").as_f64() < top.as_f64().map(|top| top + 379.0) {}
        assert!(browser.text("#window") == "the whole step" && is_in_sight(browser, "#bar-details"));
        let point = browser.middle("#lanes figure svg");
        browser.turn_wheel(point, -600.0, CONTROL);
        // The wheel's event may still be on its way when the call returns.
        while browser.text("#window") == "the whole step" {}
        let [start, end] = window(browser);
        browser.drag(point, -250.0);
        let [later, later_end] = window(browser);
        let (moved, widths) = ((later - start) / (end - start), (later_end - later) / (end - start));
        assert!((0.15..0.35).contains(&moved) && (0.9..1.1).contains(&widths), "{moved} {widths}");
        browser.click("[data-key='0']", 0);
        assert_eq!(browser.text("#window"), "the whole step");
        browser.click("#all-ranks", 0);
        assert_eq!(browser.texts("#shares tbody th").len(), 16);

        browser.open(&page, 400);
        assert_readable(browser);
    });
}

/// A run of SpMV in which the baseline is kept, with this profile of it.
fn kept(profile: impl Fn(&khumbu_core::Schedule) -> Profile, stream_of_yl: usize) -> Run {
    let graph = spmv();
    let mut order = graph.default_schedule().order();
    order[1].stream = Some(stream_of_yl);
    let schedule = graph.place(Vec::new(), &order);
    let mut run = random_run(&graph, 0, 1, |_| 1e-3);
    let mut summary = Summary::new(0, 1e-3, StopReason::Trials);
    summary.profiles.insert(0, vec![profile(&schedule)]);
    (run.trials[0].schedule, run.summary) = (schedule.into(), Some(summary));
    run.provenance.options.insert("baseline".into(), "declaration order".into());
    run.provenance.subject.insert("ranks".into(), "1".into());
    run
}

/// A run whose one kernel is still at work long after the host has issued the step.
pub(crate) fn running_ahead() -> Run {
    let mut spec = Spec::new("ahead");
    (spec.ops, spec.run_ahead) = (vec![OpSpec::new("relax", Kind::Device)], true);
    let mut run = random_run(&Graph::new(spec).unwrap(), 0, 1, |_| 100e-6);
    let mut profile = Profile::default();
    for (index, action) in run.trials[0].schedule.actions.iter().enumerate() {
        let start = index as f64 * 2e-6;
        profile.host.push(Interval { start, end: start + 2e-6 });
        profile.device.push(action.op().map(|_| Interval { start: start + 5e-6, end: start + 105e-6 }));
    }
    let mut summary = Summary::new(0, 100e-6, StopReason::Trials);
    summary.profiles.insert(0, vec![profile]);
    run.summary = Some(summary);
    run
}

fn critical_ops(browser: &mut Browser) -> Vec<&'static str> {
    let is_critical = |op: &&str| {
        go_to(browser, op);
        browser.text("#bar-details").contains("critical")
    };
    ["Scatter", "yl", "WaitRecv", "yr", "y"].into_iter().filter(is_critical).collect()
}

#[test]
fn timelines_show_where_the_time_went() {
    let work = |op: &khumbu_core::Op| match (&*op.name, op.kind) {
        ("yl", _) => 1200.0,
        (_, Kind::Device) => 40.0,
        _ => 1.0,
    };
    let on_one_core = kept(|schedule| OneCore::new(&spmv(), work, 100.0).profile(schedule), 0);
    let on_gpu = |transfer: f64| {
        let mut run = kept(|schedule| Machine::new(&spmv(), 0).with_work(work, transfer).profile(schedule), 1);
        run.provenance.subject.insert("device".into(), "cuda".into());
        report(&run)
    };
    let pages = [report(&on_one_core), on_gpu(100.0), on_gpu(5000.0), report(&running_ahead())];
    browse(move |browser| {
        browser.open(&pages[0], 1280);
        assert!(browser.text("#timelines").contains("The device is the CPU"));
        assert!(browser.text(".subtitle").ends_with("the device is the CPU"));
        assert!(browser.texts("#lanes text").contains(&"runs yl".into()));
        let messages = seconds_in(&browser.text("#shares [data-name='message waits']"));
        assert!(messages < 20e-6, "the wait in which the host ran yl counts as {messages} s");
        let place = browser.evaluate("$('#lanes').offsetTop");
        assert_eq!(critical_ops(browser), ["yl", "y"]);
        assert_eq!(browser.evaluate("$('#lanes').offsetTop"), place, "an op's details have moved the drawing");

        browser.open(&pages[1], 1280);
        assert!(!browser.text("body").contains("CPU") && browser.texts(".bar.helping").is_empty());
        assert_eq!(critical_ops(browser), ["yl", "y"]);
        browser.open(&pages[2], 1280);
        assert_eq!(critical_ops(browser), ["Scatter", "WaitRecv", "yr", "y"]);
        assert!(seconds_in(&browser.text("#shares [data-name='message waits']")) > 3e-3);
        assert!(browser.evaluate("$('.next-step')").is_null());

        browser.open(&pages[3], 1280);
        assert!(browser.text("#timelines").contains("Steps run ahead"));
        assert!(browser.texts("#lanes text").contains(&"next step →".into()));
        go_to(browser, "relax");
        assert_eq!(browser.text("#bar-details .duration"), "100 µs");
        assert!(browser.text("#bar-details").contains("ends during the next step"));
    });
}

#[test]
fn any_trial_is_inspected_and_compared() {
    let mut run = tuned(&halo(2), 40, 2);
    let raced: Vec<usize> =
        run.summary.iter().flat_map(|end| &end.verdict).flat_map(|race| &race.rounds).map(|r| r.0).collect();
    let others: Vec<usize> = (0..40).filter(|trial| !raced.contains(trial)).collect();
    let (failed, slow) = (others[5], others[20]);
    run.trials[failed].outcome = Err("the result differs".into());
    run.trials[slow].outcome = Ok(Measurement::of(&[0.5]));
    let page = report(&run);
    browse(move |browser| {
        browser.open(&page, 1280);
        assert_eq!(browser.texts("#trial-chart .name"), ["baseline", "winner"]);
        let heads = |browser: &mut Browser| browser.texts(".figures thead th");
        assert_eq!(heads(browser), [format!("Trial {}, winner", raced[1]), "Trial 0, baseline".into()]);
        assert!(!browser.texts(".actions .differs").is_empty());
        for (column, trial) in [(1, raced[1]), (2, 0)] {
            let cells = browser.texts(&format!(".actions td:nth-child({column}):not(.absent)"));
            assert_eq!(cells.len(), run.trials[trial].schedule.actions.len());
        }

        // The winner has three times, and each says where it is from.
        let shown = browser.text(".entrants .winner");
        for seconds in [run.best_seconds().unwrap(), run.trials[raced[1]].seconds().unwrap()] {
            assert!(shown.contains(&format_seconds(seconds)), "{shown}");
        }
        assert_eq!(browser.texts(".entrants .source"), ["race", "search", "profile"]);
        assert_eq!(browser.texts(".tile").len(), browser.texts(".tile .source").len());

        browser.click(".mark.off-scale", 0);
        assert_eq!(browser.text("#trial-readout"), format!("Trial {slow}: 500 ms, place 39 in the search"));
        browser.click(".mark.failed", SHIFT);
        assert_eq!(heads(browser), [format!("Trial {slow}"), format!("Trial {failed}, failed")]);
        assert!(browser.text(".figures").contains("the result differs"));
        browser.click("#whole-range", 0);
        assert!(browser.texts(".mark.off-scale").is_empty() && browser.text("#trial-chart").contains("500 ms"));
        browser.click("circle.finalist", 0);
        assert_eq!(heads(browser)[0], format!("Trial {}, finalist", raced[2]));

        browser.press("Home Enter");
        assert!(heads(browser) == ["Trial 0, baseline"; 2] && browser.texts("#comparison .differs").is_empty());
        browser.press("End ArrowLeft");
        assert!(heads(browser)[0].starts_with("Trial 38"));
        browser.fill("#inspected", "400");
        assert!(heads(browser)[0].starts_with("Trial 38"), "there is no such trial");
        browser.fill("#inspected", "17");
        assert!(heads(browser)[0].starts_with("Trial 17"));
        browser.click("#failures a", 0);
        assert_eq!(heads(browser)[0], format!("Trial {failed}, failed"));
        browser.click("button[data-compare]", 0);
        assert_eq!(heads(browser)[1], format!("Trial {}, winner", raced[1]));

        browser.click("#sorted", 0);
        assert_eq!(browser.texts("#trial-chart .place")[0], "1");
        browser.evaluate("$('#trial-chart').focus(); $('#trial-chart').scrollIntoView({block: 'end'})");
        browser.press("Home");
        assert!(browser.text("#trial-readout").ends_with("place 1 in the search"));
        assert!(is_in_sight(browser, "#comparison tbody tr") && is_in_sight(browser, "#trial-chart"));

        // Nothing is told only to a pointer that hovers.
        assert_eq!(browser.evaluate("$$('main title').length"), 0);
        let hidden = "$$('main [title]').filter(e => !$('#tags').innerText.includes(e.title)).length";
        assert_eq!(browser.evaluate(hidden), 0);

        browser.open(&page, 400);
        assert_readable(browser);
        browser.call("Emulation.setScriptExecutionDisabled", json!({"value": true}));
        browser.open(&page, 400);
        let text = browser.text("body");
        for part in ["as fast as the baseline", "Where the time went", "took turns", "the result differs"] {
            assert!(text.contains(part), "without the script, {part:?} is not in {text}");
        }
        assert!(browser.texts("button, #lanes").is_empty());
    });
}

#[test]
fn the_advice_comes_first_with_each_changes_worth_and_then_the_bound() {
    let change = |what: &str, seconds: f64, significant: bool| {
        let mut change = Change::default();
        (change.what, change.seconds, change.significant) = (what.into(), Some(seconds), significant);
        change
    };
    let mut run = tuned(&halo(2), 12, 1);
    let mut page_with = |changes: Vec<Change>| {
        let mut attribution = Attribution::default();
        (attribution.changes, attribution.undone) = (changes, 3);
        run.summary.as_mut().unwrap().attribution = Some(attribution);
        report(&run)
    };
    let (sure, unsure) = (change("Issue <b> first", 118e-6, true), change("Use two streams", 1e-6, false));
    let page = page_with(vec![sure.clone(), unsure]);
    let parts = [
        r#"What to do <span class="source race""#,
        "<li>Issue &lt;b&gt; first: saves 118 µs.</li>",
        "undid 3 of its changes",
        "Use two streams: alone, its worth is within noise.",
        "What is left to gain <",
        "a bound of",
        "<h2>Timelines",
    ];
    assert!(parts.map(|part| page.find(part).expect(part)).is_sorted());
    assert!(!page_with(vec![sure]).contains("Every change"), "it would only repeat the advice");
}

#[test]
fn names_stay_text_in_the_browser() {
    let mut spec = Spec::new(MARKUP[0]);
    let mut choice = OpSpec::new(MARKUP[1], Kind::Choice);
    choice.alternatives = ["<i>", "<u>"].map(|name| OpSpec::new(name, Kind::Device)).into();
    spec.ops = vec![choice, OpSpec::new("<script>alert(1)<", Kind::Device), OpSpec::new(MARKUP[2], Kind::Host)];
    let mut run = tuned(&Graph::new(spec).unwrap(), 8, 1);
    run.provenance.command_line = ["khumbu", "--command", "echo it's $x"].map(String::from).into();
    run.trials.push(Trial::new(run.trials[1].schedule.clone(), Err(MARKUP.concat()), 0.0));
    let page = report(&run);
    browse(move |browser| {
        browser.open(&page, 1280);
        go_to(browser, MARKUP[2]);
        assert_eq!(browser.texts("h1, #bar-details b"), [MARKUP[0], MARKUP[2]]);
        assert_eq!(browser.text(".facts code"), r"khumbu --command 'echo it'\''s $x'");
        browser.click(".mark.failed", 0);
        let comparison = browser.text("#comparison");
        assert!(comparison.contains(&MARKUP.concat()) && comparison.contains(MARKUP[1]), "{comparison}");
        assert_eq!(browser.evaluate("[$$('i, u').length, $$('script').length]"), json!([0, 3]));
        assert_eq!(browser.faults, [""; 0]);

        browser.open("<script>console.error('planted')</script><img src='planted.png'>", 400);
        let faults = std::mem::take(&mut browser.faults).concat();
        assert!(faults.contains("consoleAPICalled") && faults.contains("requestWillBeSent"), "faults go unseen");
        browser.open("", 400);
        browser.faults.clear();
    });
}

#[test]
fn going_to_an_op_that_the_rank_lacks_shows_a_rank_that_has_it() {
    let mut run = tuned(&khumbu_testkit::spmv(), 5, 3);
    for profiles in run.summary.as_mut().unwrap().profiles.values_mut() {
        profiles[2].device.fill(None);
    }
    browse(move |browser| {
        browser.open(&report(&run), 1280);
        browser.evaluate("$('#rank').value = '2'; $('#rank').dispatchEvent(new Event('change'))");
        go_to(browser, "yl");
        assert_eq!(browser.evaluate("[$('#rank').value, $('#find-op').value]"), serde_json::json!(["0", "yl"]));
    });
}

#[test]
fn an_op_that_runs_within_its_launch_is_not_shown_as_a_long_launch() {
    let mut run = running_ahead();
    run.provenance.subject.insert("ranks".into(), "1".into());
    let profile = &mut run.summary.as_mut().unwrap().profiles.get_mut(&0).unwrap()[0];
    let launch = profile.device.iter().position(Option::is_some).unwrap();
    profile.host[launch].end = 1e-3;
    profile.host[launch + 1..].fill(Interval { start: 1e-3, end: 1e-3 });
    profile.device[launch] = Some(Interval { start: 10e-6, end: 999e-6 });
    browse(move |browser| {
        browser.open(&report(&run), 1280);
        let labels = browser.texts("#lanes text");
        assert!(labels.contains(&"runs relax".into()) && !labels.contains(&"launch relax".into()), "{labels:?}");
    });
}

#[test]
fn unfinished_runs_replays_and_sweeps_read_on_a_narrow_screen() {
    let mut interrupted = tuned(&halo(2), 12, 1);
    interrupted.summary = Some(Summary::new(interrupted.best().unwrap(), 1e-4, StopReason::Interrupted));
    let mut all_failed = random_run(&spmv(), 0, 3, |_| 1.0);
    all_failed.trials.iter_mut().for_each(|trial| trial.outcome = Err("exit status 1".into()));
    let mut replay = random_run(&spmv(), 0, 12, |_| 1e-4);
    replay.provenance.source = Source::Replayed;
    replay.provenance.options.insert("recording file".into(), "perlmutter.csv".into());
    replay.provenance.hardware.insert("cpu".into(), "the replaying machine".into());
    let size = |bytes: usize| {
        let seconds: BTreeMap<_, _> =
            (1..30).map(|method| (format!("method-{method}"), 1e-6 * f64::from(30 - method))).collect();
        let seconds = seconds.into_iter().chain([("library".into(), 8.5e-6)]).collect();
        SweptSize { bytes, winner: "method-28".into(), speedup: 3.0, was_raced: true, seconds, report: None }
    };
    let sweep = sweep_report("allreduce", "", &Vec::from_iter((3..23).map(|bit| size(1 << bit))));
    let pages = [
        (report(&interrupted), "No race has confirmed"),
        (report(&all_failed), "Trial 0, failed: exit status 1"),
        (report(&random_run(&spmv(), 0, 0, |_| 1.0)), "No schedule has been measured"),
        (report(&replay), "replayed from perlmutter.csv"),
    ];
    browse(move |browser| {
        for (page, expected) in pages {
            browser.open(&page, 400);
            assert_readable(browser);
            let text = browser.text("body");
            assert!(text.contains(expected) && !text.contains("the replaying machine"), "{text}");
            assert!(browser.texts(".source.race, .source.profile").is_empty(), "{text}");
        }
        browser.open(&sweep, 400);
        assert_readable(browser);
        // The winner's trial was faster than its race, and the chart keeps the two apart.
        let heights =
            "[$('.speeds polyline.c0').points[0].y, parseFloat($('.speeds circle').getAttribute('cy')) / 100]";
        let [line, dot]: [f64; 2] = serde_json::from_value(browser.evaluate(heights)).unwrap();
        assert!(line < dot - 0.05, "{line} against {dot}");
        let ranked = browser.texts("#bytes-1024 td:nth-child(2)");
        assert_eq!(ranked, ["method-29", "method-28", "method-27", "method-26", "method-25", "library"]);
    });
}

#[test]
fn a_profile_that_is_far_from_the_usual_time_is_flagged() {
    let mut run = tuned(&halo(2), 12, 2);
    assert!(!report(&run).contains("is not typical"));
    let best = run.best().unwrap();
    let profiles = run.summary.as_mut().unwrap().profiles.get_mut(&best).unwrap();
    profiles[1] = stretched(profiles[1].clone(), 20.0);
    let page = report(&run);
    assert!(page.contains(&format!("trial {best} is not typical")) && !page.contains("trial 0 is not typical"));
}

#[test]
fn a_timeline_says_that_its_step_was_not_replayed_as_a_cuda_graph() {
    let mut spec = Spec::new("replayed");
    spec.ops = ["a", "b", "c"].map(|name| OpSpec::new(name, Kind::Device)).into();
    spec.ops.iter_mut().for_each(|op| op.replayable = true);
    let mut run = tuned(&Graph::new(spec).unwrap(), 6, 1);
    let best = run.best().unwrap();
    run.trials[best].schedule.choices[run.graph.replay_choice().unwrap()] = Some(1);
    let page = report(&run);
    assert!(page.contains(&format!("Trial {best} replays CUDA graphs")) && !page.contains("Trial 0 replays"));
}
