//! What real codes need: ranks that differ, waits for several posts, posted collectives, and early ends.

use khumbu::collectives::Collective;
use khumbu::comm::Sum;
use khumbu::graph::{Kind, Process, Space};
use khumbu::{Buffer, CollectiveOp, Comm, Error, Program, Step, Tuner};
use khumbu_testkit::within;

/// Loads schedules from all over the space, the same on every rank, and calls `test` with each.
fn for_many_schedules(step: &mut Step, mut test: impl FnMut(&mut Step) -> Result<(), Error>) -> Result<(), Error> {
    let space = Space::new(step.graph(), 2)?;
    for seed in 0..60 {
        let mut turn = 0;
        step.load(&space.sample(&mut |count| {
            turn += 1;
            (seed * 7919 + turn * turn * (seed + 3)) / 5 % count
        }))?;
        test(step)?;
    }
    Ok(())
}

/// Rank 0 has three neighbours, ranks 1 and 2 have two, rank 3 has one, and rank 4 has none.
const NEIGHBOURS: [&[usize]; 5] = [&[1, 2, 3], &[0, 2], &[0, 1], &[0], &[]];

/// Each rank adds up its neighbours' values, with a wait for each that also unpacks.
fn exchange(comm: &Comm) -> (Program, Buffer<f64>) {
    let (mut program, neighbours) = (Program::new("exchange", comm), NEIGHBOURS[comm.rank()]);
    let (own, total) = (program.buffer("own", vec![0.0]), program.buffer("total", vec![0.0]));
    let [inbox, ghosts] = ["inbox", "ghosts"].map(|name| program.buffer(name, vec![0.0; neighbours.len()]));
    let value = 10f64.powi(comm.rank() as i32);
    program.device("pack").writes(own).run(move |op| op.write(own)[0] = value);
    let mut sends = Vec::new();
    for (index, &peer) in neighbours.iter().enumerate() {
        let slot = inbox.part(index..index + 1);
        program.post(&format!("receive {index}"), "halo").writes(slot).run(move |op| op.receive(slot, peer));
        program.post(sends.push_mut(format!("send {index}")), "halo").reads(own).run(move |op| op.send(own, peer));
    }
    for index in 0..neighbours.len() {
        let [from, to] = [inbox, ghosts].map(|buffer| buffer.part(index..index + 1));
        let wait = program.wait_then(&format!("unpack {index}"), &format!("receive {index}"));
        wait.reads(from).writes(to).run(move |op| op.write(to).copy_from_slice(op.read(from)));
    }
    if !sends.is_empty() {
        program.wait("sent", &sends.join(", "));
    }
    program.device("add").reads(ghosts).writes(total).run(move |op| op.write(total)[0] = op.read(ghosts).iter().sum());
    program.host("clear").writes(inbox).writes(ghosts).writes(own).run(move |op| {
        [inbox, ghosts, own].into_iter().for_each(|buffer| op.write(buffer).fill(-1.0));
    });
    (program, total)
}

const TOTALS: [f64; 5] = [1110.0, 101.0, 11.0, 1.0, 0.0];

#[test]
fn ranks_with_different_numbers_of_neighbours_wait_for_each() {
    let run = |comm: Comm| {
        let (program, total) = exchange(&comm);
        for_many_schedules(&mut program.build()?, |step| {
            step.run()?;
            assert_eq!(step.buffers().get(total), [TOTALS[comm.rank()]]);
            Ok(())
        })
    };
    within(120, move || khumbu::launch(5, run).unwrap());
}

#[test]
fn such_a_program_is_checked_tuned_stored_and_loaded() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("run");
    let run = move |comm: Comm| {
        let notes = Tuner::on(&mut exchange(&comm).0.build()?).check()?;
        assert!(notes.iter().all(|note| note.starts_with("note: only ")), "{notes:?}");
        for part in [r#"only rank 0 has op "unpack 2""#, r#"only ranks 0, 1, 2, 3 have op "sent""#] {
            assert!(notes.iter().any(|note| note.contains(part)), "{notes:?}");
        }
        let tuned = Tuner::new(exchange(&comm).0).trials(8).race_rounds(10).out(&out).tune()?;
        if let Some(run) = tuned.record() {
            assert_eq!(run.timed().count(), 8);
            assert!(khumbu::explain::report(&khumbu::store::load_run(&out).unwrap()).contains("unpack 2"));
        }
        let (program, total) = exchange(&comm);
        let mut step = program.build()?;
        khumbu::load_schedule(&mut step, &out)?;
        step.run().map(|()| step.buffers().get(total)[0])
    };
    assert_eq!(within(300, move || khumbu::launch(5, run).unwrap()), TOTALS);
}

#[test]
fn an_edge_of_one_rank_holds_on_all_and_the_baseline_may_leave_out_other_ranks_ops() {
    let run = |comm: Comm| {
        let (mut program, is_last) = (Program::new("uneven", &comm), comm.rank() == 1);
        let a = program.buffer("a", vec![0i64; 2]);
        let extra = is_last.then(|| program.parameter("extra", [100i64, 200]));
        let amount = program.parameter("amount", [1i64, 2]);
        let (first, second) = (a.part(0..1), if is_last { a.part(0..1) } else { a.part(1..2) });
        program.device("set").writes(first).uses(amount).run(move |op| op.write(first)[0] = *op.value(amount));
        if let Some(extra) = extra {
            program.device("inject").writes(first).uses(extra).run(move |op| op.write(first)[0] += op.value(extra));
        }
        program.device("negate").writes(second).run(move |op| op.write(second)[0] *= -1);
        program.baseline([("set", 0), ("negate", 1)]);
        let mut step = program.build()?;
        assert_eq!(step.schedule().order().iter().map(|issue| issue.op).collect::<Vec<_>>(), [0, 1, 2]);
        for_many_schedules(&mut step, |step| {
            // Rank 0's parameter comes first in the graph.
            let [amount, extra] = [0, 1].map(|choice| step.schedule().choices[choice].unwrap() as i64 + 1);
            step.run()?;
            assert_eq!(step.buffers().get(a)[0], if is_last { -amount - 100 * extra } else { amount });
            Ok(())
        })
    };
    within(120, move || khumbu::launch(2, run).unwrap());
}

#[test]
fn a_posted_collective_is_a_post_and_a_wait_in_the_graph() {
    let run = |comm: Comm| {
        let mut program = Program::new("norm", &comm);
        let [own, all] = ["own", "all"].map(|name| program.buffer(name, vec![0.0; 4]));
        program.device("fill").writes(own).run(move |op| op.write(own).fill(2.0));
        CollectiveOp::new(Collective::Allreduce, own, all, Sum).add_to(&mut program, "sum")?;
        program.device("reuse").writes(own).run(move |op| op.write(own).fill(-1.0));
        let mut step = program.build()?;
        let post = step.graph().ops().iter().find(|op| op.name == "sum/post").unwrap();
        assert!(post.kind == Kind::Post && post.channel.is_some() && post.wait.is_some());
        for_many_schedules(&mut step, |step| {
            step.buffers().get_mut(all).fill(0.0);
            step.run()?;
            assert_eq!(step.buffers().get(all), [6.0; 4]);
            Ok(())
        })
    };
    within(120, move || khumbu::launch(3, run).unwrap());
}

#[test]
fn one_rank_ends_the_step_on_all_and_no_message_is_left_over() {
    let run = |comm: Comm| {
        let (mut program, peer) = (Program::new("solver", &comm), 1 - comm.rank());
        let [broken, before, after, ghost, late] =
            ["broken", "before", "after", "ghost", "late"].map(|name| program.buffer(name, vec![0u32]));
        program.post("receive", "halo").writes(ghost).run(move |op| op.receive(ghost, peer));
        program.device("before").writes(before).run(move |op| op.write(before)[0] += 1);
        program.host("test").may_end().reads(broken).run(move |op| {
            if op.read(broken)[0] == 1 {
                op.end_step();
            }
        });
        program.device("after").writes(after).run(move |op| op.write(after)[0] += 1);
        program.post("send", "halo").reads(before).run(move |op| op.send(before, peer));
        program.wait("halo", "receive, send");
        program
            .post("late", "late")
            .reads(before)
            .writes(late)
            .run(move |op| op.receive(late, peer).and(op.send(before, peer)));
        program.wait("late wait", "late");
        for_many_schedules(&mut program.build()?, |step| {
            let [start, done] = [before, after].map(|buffer| step.buffers().get(buffer)[0]);
            for ends in [true, false] {
                step.buffers().get_mut(broken)[0] = (ends && comm.rank() == 1).into();
                step.run()?;
                assert_eq!(step.ended_early(), ends);
                let found = [before, ghost, after, late].map(|buffer| step.buffers().get(buffer)[0]);
                let expected = if ends {
                    [start + 1, start + 1, done, start]
                } else {
                    [start + 2, start + 2, done + 1, start + 2]
                };
                assert_eq!(found, expected);
            }
            Ok(())
        })
    };
    within(120, move || khumbu::launch(2, run).unwrap());
}

#[test]
fn a_table_has_a_row_for_each_iteration() {
    let mut program = Program::new("table", &Comm::alone());
    let x = program.buffer("x", vec![0.0; 5]);
    program.map_rows("near", &[[0, 1], [1, 2], [2, 5]]);
    program.loop_over("gather", [("i", 0..3)]).reads(x, "near(i)").run(|_, _| ());
    assert!(program.build().err().unwrap().to_string().contains("at i = 2 it reaches 5"));
}

#[test]
fn a_setting_on_one_rank_leaves_all_in_step() {
    type Setting = fn(&mut Program, Buffer<f64>);
    let settings: [Setting; 7] = [
        |program, _| program.equivalent("block"),
        |program, _| {
            let own = program.parameter("own", [1, 2]);
            program.equivalent("own");
            program.device("only here").uses(own).run(|_| ());
        },
        |program, _| program.longest_batch(1),
        |program, _| program.on_reset(|_| ()),
        |program, _| program.verify(|_| ()),
        Program::output,
        Program::rewritten_output,
    ];
    within(120, move || {
        for (setting, rank) in settings.into_iter().flat_map(|setting| [(setting, 0), (setting, 1)]) {
            let opinions = khumbu::launch(2, |comm| {
                let mut program = Program::new("uneven", &comm);
                let [x, y] = ["x", "y"].map(|name| program.buffer(name, vec![1.5; 4]));
                let block = program.parameter("block", [1, 2]);
                program
                    .device("double")
                    .reads(x)
                    .writes(y)
                    .uses(block)
                    .run(move |op| op.write(y).fill(2.0 * op.read(x)[0]));
                if comm.rank() == rank {
                    setting(&mut program, y);
                }
                let mut step = program.build()?;
                assert!(Tuner::on(&mut step).check()?.iter().all(|line| line.starts_with("note: ")));
                Tuner::on(&mut step).trials(4).race_rounds(0).tune()?;
                let names = step.graph().choices().iter().enumerate().filter(|&(choice, _)| step.is_equivalent(choice));
                Ok(Vec::from_iter(names.map(|(_, choice)| choice.name.clone())))
            })
            .unwrap();
            assert!(opinions[0] == opinions[1] && opinions[0].iter().all(|name| name == "own"), "{opinions:?}");
        }
    });
}
