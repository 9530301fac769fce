//! What the model knows of graphs.

use khumbu_core::{Graph, Kind, OpSpec, Spec};
use khumbu_search::Model;

#[test]
fn the_model_expects_a_replay_to_save_launches_before_it_has_seen_one() {
    let mut spec = Spec::new("many");
    for index in 0..20 {
        spec.ops.push_mut(OpSpec::new(format!("kernel{index}"), Kind::Device)).replayable = true;
    }
    let graph = Graph::new(spec).unwrap();
    let called = graph.default_schedule();
    let mut replayed = called.clone();
    replayed.choices[0] = Some(1);

    let model = Model::fit(&graph, &[(called.clone(), 1e-4)]).unwrap();
    // The share of the step for which the host is busy with the kernels.
    let [calls, launch] = [&called, &replayed].map(|schedule| model.timeline(schedule, 1.0).host[19].end);
    assert!(launch < calls / 4.0, "{launch} of the step to launch the graph, and {calls} to make the calls");
}
