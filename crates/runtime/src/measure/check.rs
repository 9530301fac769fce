//! Finds what a program's declarations leave out, by running it.
//!
//! Ops run one at a time, so that a result depends only on their order. In one pass, the buffers
//! are compared around each op, which shows writes that it did not declare. Then each op in turn is
//! delayed for as long as the graph allows. If that changes the result, bisection finds two
//! neighbouring ops whose exchange changes it, and those lack a dependency.
//!
//! Floats are jittered first: in a grid of zeros, stale data would look like fresh.

use std::collections::BTreeSet;

use khumbu_core::{Action, Dag, Kind, Schedule};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::body::grant::Mode;
use crate::measure::bench::Saved;
use crate::measure::compare::Expected;
use crate::memory::buffer::Area;
use crate::{Buffers, Error, Step};

const JITTER: f64 = 1e-2;
/// Enough for a rendezvous: its request, its answer and its data.
const BARRIERS: usize = 3;

/// Collective: the mistakes in a step's declarations, in sentences. Its buffers and schedule end as they were.
pub fn check(step: &mut Step) -> Result<Vec<String>, Error> {
    let (graph, loaded, buffers) = (step.graph().clone(), step.schedule.clone(), 0..step.buffers.storage.len());
    let saved = Saved::of(step, buffers)?;
    let start = Saved(saved.0.iter().map(|(buffer, bytes)| (*buffer, jittered(step, *buffer, bytes))).collect());

    // One variant for each alternative and each value that it reads, with first values for all else
    // as far as the constraints allow.
    let space = khumbu_core::Space::new(&graph, 1)?;
    let variant = |alternative: Option<(usize, usize)>, value: Option<(usize, usize)>| {
        let outer = |&(choice, _): &(usize, usize)| graph.choices()[choice].within();
        let path: Vec<_> = std::iter::successors(alternative, outer).chain(value).collect();
        let choices = graph.choose(|choice| path.iter().find(|made| made.0 == choice).map_or(0, |made| made.1));
        space.repair(&choices, value.map(|(parameter, _)| parameter).as_slice())
    };
    let mut variants = BTreeSet::new();
    for op in graph.ops() {
        let values =
            |&choice: &usize| (1..graph.choices()[choice].values.len()).map(move |value| Some((choice, value)));
        variants.extend(
            op.parameters.iter().flat_map(values).chain([None]).filter_map(|value| variant(op.alternative, value)),
        );
    }
    let mut mistakes = Vec::new();
    let examined = variants.into_iter().try_for_each(|choices| {
        let dag = graph.dag(&choices);
        Variant { step, start: &start, choices, dag: &dag, mistakes: &mut mistakes }.examine()
    });
    examined.and(saved.restore(step)).and(step.load(&loaded))?;
    Ok(mistakes.into_iter().map(|mistake| mistake.1).chain(step.uneven_names()?).collect())
}

fn jittered(step: &Step, buffer: usize, bytes: &[u8]) -> Vec<u8> {
    let (element, mut moved) = (&step.buffers.types[buffer], bytes.to_vec());
    let mut rng = SmallRng::seed_from_u64((buffer + 1009 * step.ranks.rank()) as u64);
    for field in element.fields.iter().filter(|field| field.number.is_float()) {
        for place in element.places(field, bytes.len()) {
            let value = field.number.read(&bytes[place..]);
            let shift = JITTER * rng.random::<f64>() * if value == 0.0 { 1.0 } else { value };
            if value.is_finite() {
                field.number.write(value + shift, &mut moved[place..]);
            }
        }
    }
    moved
}

struct Variant<'a> {
    step: &'a mut Step,
    start: &'a Saved,
    choices: Vec<Option<usize>>,
    dag: &'a Dag,
    /// Each with its ops, by which it is reported only once.
    mistakes: &'a mut Vec<([usize; 2], String)>,
}

impl Variant<'_> {
    /// Runs `order` from the start, and returns this rank's failure. `after` gets each op once it is done.
    fn run(&mut self, order: &[usize], mut after: impl FnMut(usize, &Buffers)) -> Result<Option<String>, Error> {
        let (mut actions, mut done) = (Vec::new(), Vec::new());
        for (event, &op) in order.iter().enumerate() {
            match self.step.graph().ops()[op].kind {
                Kind::Device => actions.extend([
                    Action::Device { op, stream: 0 },
                    Action::Record { event, stream: 0 },
                    Action::HostWait { event },
                ]),
                _ => actions.push(Action::Host { op }),
            }
            done.resize(actions.len() - 1, None);
            done.push(Some(op));
        }
        self.step.load(&Schedule::new(self.choices.clone(), actions))?;
        self.start.restore(self.step)?;
        let (mut done, graph, ranks, mut met) =
            (done.into_iter(), self.step.graph().clone(), crate::ranks(self.step), Ok(()));
        self.step.execute(|buffers| {
            let Some(op) = done.next().flatten() else { return };
            // MPI may read a message's buffer at any time up to the wait. With all ranks in it, it does so now.
            if graph.ops()[op].kind == Kind::Post && met.is_ok() {
                met = (0..BARRIERS).try_for_each(|_| ranks.barrier());
            }
            after(op, buffers);
        })?;
        self.step.fatally(|_| met)?;
        Ok(self.step.take_failure())
    }

    fn succeeded(&self, failure: Option<String>) -> Result<(), Error> {
        self.step.ranks.first_complaint(failure)?.map_or(Ok(()), |cause| Err(Error::Failed(cause)))
    }

    fn report(&mut self, ops: [usize; 2], mistake: String) {
        if self.mistakes.iter().all(|known| known.0 != ops) {
            self.mistakes.push((ops, mistake));
        }
    }

    fn examine(mut self) -> Result<(), Error> {
        self.watch_writes()?;
        let (graph, declared) = (self.step.graph().clone(), self.dag.ops());
        let failure = self.run(declared, |_, _| ())?;
        self.succeeded(failure)?;
        let expected = Expected::capture(self.step, &Vec::from_iter(0..self.start.0.len()))?;
        if let Some(difference) = self.difference(declared, &expected)? {
            let advice = "declare all of its state as buffers, or reset it in the reset hook";
            self.report(
                [usize::MAX; 2],
                format!("the step gives another result when it is repeated ({difference}); {advice}"),
            );
            return Ok(());
        }
        for (place, &op) in declared.iter().enumerate() {
            // The ops that overtake this one come forward one at a time, each past it and those that follow it.
            let mut exchanges = Vec::new();
            for (passed, later) in
                (place + 1..declared.len()).filter(|&later| !self.dag.precedes(op, declared[later])).enumerate()
            {
                exchanges.extend((place + passed..later).rev());
            }
            let after = |count: usize| {
                let mut order = declared.to_vec();
                exchanges[..count].iter().for_each(|&at| order.swap(at, at + 1));
                order
            };
            let (mut right, mut wrong) = (0, exchanges.len());
            let Some(mut difference) =
                (wrong > 0).then(|| self.difference(&after(wrong), &expected)).transpose()?.flatten()
            else {
                continue;
            };
            while wrong - right > 1 {
                let middle = right.midpoint(wrong);
                match self.difference(&after(middle), &expected)? {
                    Some(found) => (wrong, difference) = (middle, found),
                    None => right = middle,
                }
            }
            let pair = [0, 1].map(|side| after(right)[exchanges[right] + side]);
            let [early, late] = pair.map(|op| graph.label(op));
            let posted = pair.map(|op| graph.ops().iter().position(|post| post.wait == Some(op)).unwrap_or(op));
            self.report(posted, format!("ops {early:?} and {late:?} lack a dependency: when {early:?} is delayed past {late:?}, {difference}"));
        }
        Ok(())
    }

    /// How the result of `order` differs, on any rank.
    fn difference(&mut self, order: &[usize], expected: &[Expected]) -> Result<Option<String>, Error> {
        let failure = self.run(order, |_, _| ())?;
        let differs = |step: &mut Step| {
            expected
                .iter()
                .find_map(|buffer| buffer.difference(step, None, "the declared order").transpose())
                .transpose()
        };
        let difference = failure.or(self.step.fatally(differs)?);
        self.step.ranks.first_complaint(difference)
    }

    /// An order in which transfers are in flight for as few ops as can be.
    fn prompt_order(&self) -> Vec<usize> {
        let (mut left, mut order) = (self.dag.ops().to_vec(), Vec::new());
        let haste = |op: usize| match self.step.graph().ops()[op].kind {
            Kind::Wait => 0,
            Kind::Post => 2,
            _ => 1,
        };
        loop {
            let ready = (0..left.len())
                .filter(|&at| self.dag.predecessors(left[at]).iter().all(|early| !left[..at].contains(early)));
            let Some(next) = ready.min_by_key(|&at| haste(left[at])) else { return order };
            order.push(left.remove(next));
        }
    }

    fn watch_writes(&mut self) -> Result<(), Error> {
        let (kernels, order) = (std::sync::Arc::clone(&self.step.kernels), self.prompt_order());
        let ops = kernels.graph.ops();
        let writes = |op: usize, buffer: usize| {
            let grants = kernels.ops[op].grants.iter().filter(|grant| grant.mode != Mode::Reads);
            grants
                .map(|grant| grant.twin.as_ref().map_or(grant.area, |twin| twin.area))
                .filter(move |area| area.buffer as usize == buffer)
        };
        // A post is at work until its wait, and what it receives into is not looked at before then.
        let mut known: Vec<(Vec<u8>, Vec<Area>)> =
            self.start.0.iter().map(|saved| (saved.1.clone(), Vec::new())).collect();
        let (mut posts, mut found, mut unread) = (Vec::new(), vec![None; ops.len()], None);
        let failure = self.run(&order, |op, buffers| {
            let culprit = posts.iter().copied().find(|&post: &usize| ops[post].wait == Some(op)).unwrap_or(op);
            posts.retain(|&post| post != culprit);
            posts.extend(ops[op].wait.map(|_| op));
            for (buffer, (before, allowed)) in known.iter_mut().enumerate() {
                allowed.extend(writes(op, buffer));
                if posts.iter().any(|&post| writes(post, buffer).next().is_some()) {
                    continue;
                }
                let Ok(now) = buffers.storage[buffer].read().map_err(|error| unread = Some(error)) else { return };
                if *now != **before {
                    let size = buffers.areas[buffer].element;
                    let mut changed = now
                        .chunks(size)
                        .zip(before.chunks(size))
                        .enumerate()
                        .filter(|(_, (now, before))| now != before);
                    let stray = changed.find(|&(element, _)| !allowed.iter().any(|area| area.holds(element)));
                    found[culprit] = found[culprit].or(stray.map(|stray| (buffer, stray.0)));
                    before.copy_from_slice(&now);
                }
                allowed.clear();
            }
        })?;
        self.step.fatally(|_| unread.map_or(Ok(()), Err))?;
        self.succeeded(failure)?;
        for op in order {
            let mistake = found[op].map(|(buffer, element): (usize, usize)| {
                let reads = kernels.ops[op]
                    .grants
                    .iter()
                    .any(|grant| grant.area.buffer as usize == buffer && grant.area.holds(element));
                let how = if reads { "declared as read-only" } else { "did not declare" };
                format!(
                    "op {:?} writes element {element} of buffer {:?}, which it {how}",
                    kernels.graph.label(op),
                    kernels.bindings.names[buffer]
                )
            });
            if let Some(mistake) = self.step.ranks.first_complaint(mistake)? {
                self.report([op; 2], mistake);
            }
        }
        Ok(())
    }
}
