//! The figures on a page agree with each other. The runs' times are simulated.

use khumbu_core::{Entry, Graph, Kind, Measurement, Op, Run, Source, StopReason, Summary, Trial, format_seconds};
use khumbu_explain::{Explanation, Rules, report, verdict};
use khumbu_testkit::{OneCore, halo, spmv};
use serde_json::json;

use crate::advice::raced;
use crate::browser::{Browser, browse};
use crate::page::{running_ahead, seconds_in, stretched, tuned};
use crate::random_run;

/// Figures are printed to three digits.
fn is_near(a: f64, b: f64) -> bool {
    (a / b - 1.0).abs() < 0.012
}

/// What stands between `before` and the next `after`.
fn between<'a>(text: &'a str, before: &str, after: &str) -> &'a str {
    let rest = text.split_once(before).unwrap_or_else(|| panic!("{before:?} is not in {text}")).1;
    rest.split_once(after).unwrap_or_else(|| panic!("{after:?} is not in {rest}")).0
}

/// The figure on the tile with these words.
fn tile(browser: &mut Browser, name: &str) -> Option<String> {
    let tile = browser.texts(".tile").into_iter().find(|tile| tile.contains(name))?;
    Some(tile.lines().next().unwrap().into())
}

/// Eight ranks with one core each. Rank 2 has the most work, and rank 5 the slowest link. The steps of the race took
/// `slowdown` times as long as the profiled one.
fn eight_ranks(slowdown: f64) -> Run {
    let graph = spmv();
    let profile = |rank: usize| {
        let work = |op: &Op| if op.kind == Kind::Device { 100.0 + 20.0 * f64::from(rank == 2) } else { 3.0 };
        OneCore::new(&graph, work, if rank == 5 { 290.0 } else { 200.0 }).profile(&graph.default_schedule())
    };
    let profiles = Vec::from_iter((0..8).map(profile));
    let mut run = raced(random_run(&graph, 0, 0, |_| 1.0), slowdown * profiles[5].seconds(), 0);
    run.provenance.subject.insert("ranks".into(), "8".into());
    run.summary.as_mut().unwrap().profiles.insert(0, profiles);
    run
}

#[test]
fn the_share_that_is_left_is_that_of_the_profile_on_the_page() {
    let pages = [1.0, 1.4, 0.6].map(|slowdown| (slowdown, report(&eight_ranks(slowdown))));
    browse(move |browser| {
        for (slowdown, page) in pages {
            browser.open(&page, 1280);
            assert_eq!(browser.texts("#shares tbody th"), ["Baseline, which is kept, rank 2"]);
            let mut part = |name: &str| browser.text(&format!("#shares [data-name='{name}']"));
            let [device, host, waits, step] = ["device ops", "host ops, posts", "message waits", "step"].map(&mut part);
            let share = (seconds_in(&device) + seconds_in(&host)) / seconds_in(&step);

            let headline = browser.text(".columns");
            let busy: f64 = between(&headline, "busy ", "%").parse().unwrap();
            assert!((100.0 * share - busy).abs() < 1.5, "{share} in the table, but {headline}");
            assert_eq!(between(&headline, "more than ", "%"), (100.0 - busy).to_string());
            assert_eq!(between(&headline, "profiled step of ", "s.").to_owned() + "s", step);
            assert_eq!(between(&headline, "Of the rest, ", " is waiting for messages, longest in WaitSend"), waits);
            assert_eq!(headline.contains("Other steps took"), slowdown != 1.0, "{headline}");
            let bound = between(&headline, "a bound of ", " per step");
            assert!(seconds_in(bound) < seconds_in(&step), "{headline}");
            match tile(browser, "lower bound") {
                Some(shown) => {
                    let usual = tile(browser, "baseline").unwrap();
                    assert!(
                        shown == bound && is_near(seconds_in(bound) / seconds_in(&usual), share),
                        "{bound} of {usual}"
                    );
                }
                None => assert!(slowdown > 1.0),
            }
        }
    });
}

/// Checks all that must hold of any run's page.
fn assert_agrees(browser: &mut Browser, run: &Run) {
    browser.open(&report(run), 1280);
    browser.evaluate("$$('details').forEach(e => e.open = true); $('#all-ranks')?.click()");
    let text = browser.text("main");
    let failed = (0..run.trials.len()).filter(|&trial| run.failure(trial).is_some()).count();
    let listed = browser
        .texts("#failures .note")
        .into_iter()
        .map(|note| between(&format!(" {note}"), " ", " ").parse::<usize>());
    assert_eq!(listed.sum::<Result<usize, _>>(), Ok(failed));
    assert_eq!(browser.text(".subtitle").contains(&format!("{failed} failed")), failed > 0);

    let [baseline, winner, bound] = ["baseline", "winner", "lower bound"].map(|name| tile(browser, name));
    match tile(browser, "speed-up") {
        Some(speedup) => {
            let (baseline, winner) = (baseline.unwrap(), winner.clone().unwrap());
            let in_race = browser.text(".winner [data-name=speed-up]");
            assert_eq!(in_race, between(&text, "schedule is ", " as fast"));
            assert_eq!(browser.text(".winner [data-name=race]"), winner);
            for figure in [in_race, speedup] {
                let figure: f64 = figure.trim_end_matches('×').parse().unwrap();
                assert!(is_near(figure, seconds_in(&baseline) / seconds_in(&winner)), "{text}");
            }
        }
        None => assert!(!text.contains("as fast as") && winner.is_none(), "{text}"),
    }
    if let Some(bound) = bound {
        let left: f64 = between(&text, "more than ", "%").parse().unwrap();
        let of_tiles = 100.0 * (1.0 - seconds_in(&bound) / run.best_seconds().unwrap());
        assert!((left - of_tiles).abs() < 1.5, "{text}");
    }

    // Each row of shares adds up to its step, whose length the race's table has too.
    let rows = browser
        .evaluate("$$('#shares tbody tr').map(row => [...row.querySelectorAll('.number')].map(e => e.innerText))");
    for row in serde_json::from_value::<Vec<Vec<String>>>(rows).unwrap() {
        let (step, parts) = row.split_last().unwrap();
        let sum: f64 = parts.iter().filter(|part| *part != "–").map(|part| seconds_in(part)).sum();
        assert!(is_near(sum, seconds_in(step)), "{row:?}");
        let profiled = browser.texts(".entrants [data-name=profile]");
        assert!(profiled.is_empty() || profiled.contains(step), "{step} is not in {profiled:?}");
    }
    assert_eq!(browser.evaluate("$$('a[href^=\"#\"]').filter(a => !$(a.getAttribute('href'))).length"), 0);
}

#[test]
fn figures_agree_with_failures_an_interruption_running_ahead_and_8_ranks() {
    let mut with_failures = tuned(&halo(2), 20, 8);
    let finalists = with_failures.summary.clone().unwrap().verdict.unwrap().rounds;
    for trial in (0..20).filter(|&trial| trial % 3 == 1 && finalists.iter().all(|entrant| entrant.0 != trial)) {
        with_failures.trials[trial].outcome = Err(format!("exit status {}", trial % 2));
    }
    let mut interrupted = with_failures.clone();
    let best = interrupted.best().unwrap();
    interrupted.summary =
        Some(Summary::new(best, interrupted.trials[best].seconds().unwrap(), StopReason::Interrupted));
    let mut ahead = running_ahead();
    let profiles = ahead.summary.as_mut().unwrap().profiles.get_mut(&0).unwrap();
    *profiles = Vec::from_iter((1..=8).map(|rank| stretched(profiles[0].clone(), 0.1 * f64::from(rank))));
    assert!(verdict(&ahead).contains("80.0 µs of work in the profile, against 100 µs for steps that run ahead"));
    browse(move |browser| {
        for run in [with_failures, interrupted, ahead, eight_ranks(1.4)] {
            assert_agrees(browser, &run);
        }
    });
}

#[test]
fn a_finalist_is_called_fast_only_if_it_was() {
    let mut run = tuned(&halo(2), 20, 1);
    assert!(!report(&run).contains("not among the fastest"));
    let slowest = run.timed().skip(1).max_by(|a, b| a.2.total_cmp(&b.2)).unwrap().0;
    run.summary.as_mut().unwrap().verdict.as_mut().unwrap().rounds[2].0 = slowest;
    let page = report(&run);
    assert_eq!((page.matches(">among the fastest").count(), page.matches(">not among the fastest").count()), (1, 1));
    run.summary.as_mut().unwrap().verdict.as_mut().unwrap().entries.insert(slowest, Entry::EarlierWinner);
    assert!(report(&run).contains(">won an earlier race (place "));

    // Of five finalists, the last two did not race for their times.
    let mut ranked = Vec::from_iter(run.timed().skip(1).map(|(trial, _, seconds)| (trial, vec![seconds; 12])));
    ranked.sort_by(|a, b| a.1[0].total_cmp(&b.1[0]));
    let race = run.summary.as_mut().unwrap().verdict.as_mut().unwrap();
    race.entries = [(0, Entry::Slowed), (3, Entry::Simplified), (4, Entry::Slowed)]
        .map(|(place, entry)| (ranked[place].0, entry))
        .into();
    race.rounds.splice(1.., ranked.into_iter().take(5));
    let page = report(&run);
    let reasons = [">among the fastest", ">a fast trial, simplified", ">timed as the machine slowed"];
    assert_eq!(reasons.map(|reason| page.matches(reason).count()), [3, 1, 1]);
}

#[test]
fn no_timeline_is_modelled_for_the_cpu_or_from_a_few_trials() {
    let is_modelled = |run: &Run| report(run).contains("is modelled");
    let [few, mut many] = [2, 20].map(|trials| random_run(&spmv(), 0, trials, |_| 1e-3));
    assert!(is_modelled(&many) && !is_modelled(&few));
    many.provenance.subject.insert("ranks".into(), "2".into());
    assert!(!is_modelled(&many));

    let mut run = tuned(&halo(2), 20, 2);
    run.provenance.subject.insert("ranks".into(), "2".into());
    run.summary.as_mut().unwrap().profiles.retain(|&trial, _| trial == 0);
    assert!(!is_modelled(&run) && report(&run).contains("No other schedule was profiled"));
}

#[test]
fn the_bound_says_when_thread_ranks_outnumber_the_cores() {
    let mut run = eight_ranks(1.0);
    run.provenance.hardware.insert("cores".into(), "2".into());
    assert!(!verdict(&run).contains("ranks share"));
    run.provenance.subject.insert("library".into(), "thread ranks".into());
    assert!(verdict(&run).contains("But 8 ranks share 2 cores"));
}

#[test]
fn estimated_savings_say_how_much_of_the_gain_they_leave_out() {
    let op = |name: &str| json!({"name": name, "kind": "device"});
    let ops = json!([{"name": "kernel", "kind": "choice", "alternative": [op("slow"), op("quick")]}, op("a"), op("b")]);
    let graph = Graph::new(serde_json::from_value(json!({"name": "step", "op": ops})).unwrap()).unwrap();
    let searched = random_run(&graph, 0, 60, |schedule| if schedule.choices == [Some(1)] { 1e-3 } else { 2e-3 });
    let winner = 1 + searched.best().unwrap();
    let mut run = raced(searched, 2e-3, winner);
    assert!(verdict(&run).contains("on average") && !verdict(&run).contains("explain only"), "{}", verdict(&run));

    // The machine ran at half its speed during the race.
    let summary = run.summary.as_mut().unwrap();
    (summary.best_seconds, summary.verdict.as_mut().unwrap().baseline_seconds) = (2e-3, 4e-3);
    assert!(verdict(&run).contains("explain only 1.00 ms of the 2.00 ms"), "{}", verdict(&run));
}

#[test]
fn a_replay_has_plain_figures_and_says_why_its_savings_exceed_its_span() {
    // Any two quick kernels give nearly all of the gain, so each of the three saves half of it on average.
    let op = |name: &str| json!({"name": name, "kind": "device"});
    let choice = |name: &str| json!({"name": name, "kind": "choice", "alternative": [op("slow"), op("quick")]});
    let spec = json!({"name": "three", "op": [choice("a"), choice("b"), choice("c")]});
    let graph = Graph::new(serde_json::from_value(spec).unwrap()).unwrap();
    let mut run = random_run(&graph, 0, 200, |schedule| {
        [100e-6, 99e-6, 61e-6, 60e-6][schedule.choices.iter().flatten().sum::<usize>()]
    });
    run.provenance.source = Source::Replayed;
    run.provenance.subject.insert("recording".into(), "times that add up to 1.337528852e-1 s".into());
    let advice = Explanation::of(&run).advice;
    let sum: f64 = advice.iter().map(|sentence| seconds_in(between(sentence, "saves ", " on average"))).sum();
    assert!(sum > 42e-6, "{advice:?}");
    for text in [verdict(&run), Rules::of(&run).unwrap().to_string(), report(&run)] {
        assert!(is_near(seconds_in(between(&text, "they add up to ", ",")), sum), "{text}");
        assert!(text.contains("but the trials span 40.0 µs."), "{text}");
    }
    assert!(report(&run).contains("times that add up to 134 ms<"));
}

/// The original takes 1 ms. The same ops take `declared` in the declared order, and `reordered` in another.
fn ported(declared: f64, reordered: f64) -> Run {
    let graph = spmv();
    let mut run = random_run(&graph, 0, 1, |_| reordered);
    run.trials.insert(0, Trial::new(graph.default_schedule(), Ok(Measurement::of(&[declared])), 0.0));
    let mut run = raced(run, 1e-3, if reordered < declared { 2 } else { 1 });
    run.trials[0].schedule = khumbu_core::Candidate::Original(graph.default_schedule());
    run
}

#[test]
fn the_gain_from_the_port_is_told_apart_from_that_of_tuning() {
    let text = verdict(&ported(0.5e-3, 0.6e-3));
    assert!(text.contains("All of the gain is from the port") && !text.contains("order and streams"), "{text}");
    let mut run = ported(0.5e-3, 0.6e-3);
    let profile = khumbu_testkit::Machine::new(&run.graph, 0).profile(&run.trials[1].schedule);
    run.summary.as_mut().unwrap().profiles.insert(1, vec![profile]);
    let page = report(&run);
    assert!(page.contains("All of the gain is from the port") && page.matches(" · trial 1 · ").count() == 1);

    let mut run = ported(0.5e-3, 0.4e-3);
    let text = verdict(&run);
    assert!(text.contains("trials, the port itself gives 2.000×, and tuning 1.250×.\nAll of tuning's gain"), "{text}");
    assert!(report(&run).contains("<b>2.00×</b>from the port alone"));

    // The race has the last word.
    let rounds = [(0, 1e-3), (1, 0.625e-3), (2, 0.4e-3)].map(|(trial, seconds)| (trial, vec![seconds; 12]));
    run.summary.as_mut().unwrap().verdict.as_mut().unwrap().rounds = rounds.into();
    assert!(verdict(&run).contains("\nThe port itself gives 1.600×, and tuning 1.562×."), "{}", verdict(&run));

    run.trials[1].outcome = Err("it failed".into());
    assert!(verdict(&run).contains("port and the tuning together") && !verdict(&run).contains("All of"));
}

#[test]
fn the_verdict_on_35_loops_fits_a_short_screen() {
    let each = |index: usize| {
        let (reads, writes) = (format!("f{index}[j, 0:2048]"), format!("f{}[j, 0:2048]", index + 1));
        json!({"name": format!("update_field_{index}"), "kind": "loop", "over": "j in 0:2048", "reads": [reads], "writes": [writes]})
    };
    let spec = json!({"name": "step", "op": Vec::from_iter((0..35).map(each))});
    let graph = Graph::new(serde_json::from_value(spec).unwrap()).unwrap();
    let is_cut = |choices: &[Option<usize>]| !graph.describe_loops(choices).is_empty();
    let searched = random_run(&graph, 0, 20, |schedule| if is_cut(&schedule.choices) { 1e-3 } else { 2e-3 });
    let winner = 1 + searched.best().unwrap();
    let text = verdict(&raced(searched, 2e-3, winner));
    assert!(text.contains("run together in tiles") && text.contains(&format_seconds(1e-3)), "{text}");
    assert!(text.lines().count() <= 12 && text.lines().all(|line| line.chars().count() <= 200), "{text}");
}

#[test]
fn a_disturbed_trial_of_the_baseline_is_not_taken_for_a_gain_from_order() {
    let op = |name: &str| json!({"name": name, "kind": "device"});
    let ops = json!([{"name": "kernel", "kind": "choice", "alternative": [op("slow"), op("quick")]}, op("other")]);
    let graph = Graph::new(serde_json::from_value(json!({"name": "step", "op": ops})).unwrap()).unwrap();
    let searched = random_run(&graph, 0, 20, |schedule| if schedule.choices == [Some(1)] { 1e-3 } else { 2e-3 });
    let winner = 1 + searched.best().unwrap();
    let mut run = raced(searched, 2e-3, winner);
    run.trials[0].outcome = Ok(Measurement::of(&[3e-3]));
    assert_eq!(Explanation::of(&run).gains, Some([2.0, 1.0]));
}
