//! The exported functions of a schedule whose steps run ahead.

use khumbu_core::{Action, Graph, Schedule};

/// Waits for the legacy stream, which follows every blocking one, whatever `--default-stream` the user compiles with.
pub(super) const AWAIT_DEFAULT_STREAM: &str = "cudaStreamSynchronize(cudaStreamLegacy)";

/// `NAME_launch`, `NAME_finish` and `NAME_step`. `on` is their parameter for the streams, if there are any, and `call`
/// gives an action's C call with a given expression as the user's pointer.
pub(super) fn functions(
    graph: &Graph,
    schedule: &Schedule,
    name: &str,
    on: &str,
    call: impl Fn(&Action, &str) -> String,
) -> String {
    let dag = graph.dag(&schedule.choices);
    let line = |condition: &str, call: String| format!("    if (!status{condition}) status = {call};\n");
    let (mut launch, mut finish) = (String::new(), String::new());
    if schedule.streams() > 0 {
        launch += &line("", AWAIT_DEFAULT_STREAM.into());
    }
    let has_late_ops = dag.ops().iter().any(|&op| dag.is_late(op));
    for action in &schedule.actions {
        let is_early = action.op().is_some_and(|op| !dag.is_late(op));
        let is_late = action.op().is_some() && !is_early;
        let call = call(action, if is_late { "flight->user" } else { "user" });
        launch += &line(if is_late { " && flight->is_open" } else { "" }, call.clone());
        if has_late_ops && !is_early {
            finish += &line("", call);
        }
    }
    for stream in 0..schedule.streams() {
        finish += &line("", format!("cudaStreamSynchronize(on->streams[{stream}])"));
    }
    let streams = if on.is_empty() { "" } else { "on, " };
    format!(
        "/* The steps that have been launched and not finished. Start with one that is all zeros. */
typedef struct {{
    int is_open;
    void *user;
}} {name}_flight;

/* Issues one step, and returns without waiting for it. It comes after the work that is on the default stream.
   Some ops may be called only by the next launch, or by the finish, and still get the `user` of their own step. So if
   your buffers are swapped after each step, let each step's `user` say where they are.
   It stops at the first call that does not return 0, and returns that. */
static inline int {name}_launch({on}const {name}_ops *ops, void *user, {name}_flight *flight) {{
    int status = 0;
{launch}    flight->is_open = 1;
    flight->user = user;
    return status;
}}

/* Returns once all steps that were launched are done. */
static inline int {name}_finish({on}const {name}_ops *ops, {name}_flight *flight) {{
    int status = 0;
    (void)ops;
    if (!flight->is_open) return 0;
{finish}    flight->is_open = 0;
    return status;
}}

/* Runs one step to its end. */
static inline int {name}_step({on}const {name}_ops *ops, void *user) {{
    {name}_flight flight = {{0, 0}};
    int status = {name}_launch({streams}ops, user, &flight);
    return status ? status : {name}_finish({streams}ops, &flight);
}}
"
    )
}
