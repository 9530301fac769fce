//! The best schedule as a C header that needs nothing but the CUDA runtime.

mod ahead;

use std::collections::BTreeSet;

use khumbu_core::{Action, Graph, Run, Schedule, Value};

use ahead::AWAIT_DEFAULT_STREAM;

const NOT_REPLAYED: &str = "\
/* The library replays this schedule as CUDA graphs. This header makes the same calls one by one, which gives the same
   result, but not the time that was measured. */
";

/// The legacy stream follows every blocking one. Under `--default-stream per-thread`, 0 would not name it.
const MARK_DEFAULT_STREAM: &str = "cudaEventRecord(on->start, cudaStreamLegacy)";

/// Gives out C identifiers that are like the names, and all different.
#[derive(Default)]
struct Identifiers(BTreeSet<String>);

impl Identifiers {
    fn of(&mut self, prefix: &str, name: &str) -> String {
        let mut word = prefix.to_owned();
        word.extend(name.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }));
        while !self.0.insert(word.clone()) {
            word.push('_');
        }
        word
    }
}

/// A string literal, which is also safe in a comment.
fn literal(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\?*".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}

fn constants(graph: &Graph, schedule: &Schedule, name: &str) -> String {
    let (mut words, prefix) = (Identifiers::default(), format!("{}_", name.to_uppercase()));
    let made = graph.choices().iter().zip(&schedule.choices).filter_map(|(choice, value)| Some((choice, (*value)?)));
    let define = |(choice, value): (&khumbu_core::Choice, usize)| {
        let value = match &choice.values[value] {
            Value::Flag(flag) => u8::from(*flag).to_string(),
            Value::Integer(number) => format!("({number})"),
            Value::Real(number) if number.is_finite() => format!("({number:?})"),
            other => literal(&other.to_string()),
        };
        format!("#define {} {value}\n", words.of(&prefix, &choice.name.to_uppercase()))
    };
    let defines: String = made.map(define).collect();
    if defines.is_empty() { defines } else { format!("/* What the tuning chose. */\n{defines}\n") }
}

/// A comment on how the schedule splits and fuses loops, unless all run whole.
fn loops(graph: &Graph, schedule: &Schedule) -> String {
    let sentences = graph.describe_loops(&schedule.choices);
    let lines: String =
        sentences.iter().map(|sentence| format!("   {}\n", literal(&sentence.replace('×', "x")))).collect();
    let advice = "   A piece's callback does its loops one after another, over the iterations that are listed with it.
   Only the library runs them in tiles, as each loop must then lag behind those that it depends on.\n";
    if lines.is_empty() { lines } else { format!("/* How the loops are cut:\n{lines}{advice}*/\n\n") }
}

/// For a piece of some loops, a comment with the iterations that its callback has to do.
fn iterations(graph: &Graph, op: usize) -> String {
    let Some(piece) = graph.piece(op) else { return String::new() };
    let line = |(&whole, over): (&usize, &String)| {
        format!("        /* on rank 0, it does loop {} over {} */\n", literal(&graph.label(whole)), literal(over))
    };
    piece.loops.iter().zip(&piece.over).map(line).collect()
}

/// The type that holds the streams and events, and the functions that make and free it.
fn resources(schedule: &Schedule, name: &str) -> String {
    let (streams, events) =
        (schedule.streams(), schedule.actions.iter().filter(|action| matches!(action, Action::Record { .. })).count());
    let create = |stream: usize| {
        let priority = if schedule.is_urgent(stream) { "high" } else { "normal" };
        format!(
            "    if (!status) status = cudaStreamCreateWithPriority(&on->streams[{stream}], cudaStreamNonBlocking, {priority});\n"
        )
    };
    // C has no empty arrays, and steps that run ahead on one stream need no event.
    let room = events.max(1);
    let create: String = (0..streams).map(create).collect();
    format!(
        "typedef struct {{
    cudaStream_t streams[{streams}];
    cudaEvent_t events[{room}];
    cudaEvent_t start; /* marks the caller's work on the default stream */
}} {name}_streams;

/* Makes the streams and events, on the current GPU. Destroy them after a failure too. */
static inline int {name}_create({name}_streams *on) {{
    int normal = 0, high = 0, status = cudaDeviceGetStreamPriorityRange(&normal, &high);
    for (int i = 0; i < {streams}; i++) on->streams[i] = 0;
    for (int i = 0; i < {events}; i++) on->events[i] = 0;
    on->start = 0;
{create}    for (int i = 0; i < {events} && !status; i++) status = cudaEventCreateWithFlags(&on->events[i], cudaEventDisableTiming);
    if (!status) status = cudaEventCreateWithFlags(&on->start, cudaEventDisableTiming);
    return status;
}}

static inline void {name}_destroy({name}_streams *on) {{
    if (on->start) cudaEventDestroy(on->start);
    for (int i = 0; i < {events}; i++) if (on->events[i]) cudaEventDestroy(on->events[i]);
    for (int i = 0; i < {streams}; i++) if (on->streams[i]) cudaStreamDestroy(on->streams[i]);
}}

"
    )
}

/// For each action, the calls before it that order the step after the default stream, which its own streams ignore.
///
/// Once the host has waited for anything, all that it issues comes after the default stream anyway.
fn after_default_stream(schedule: &Schedule) -> Vec<Vec<String>> {
    let (mut calls, mut held) = (vec![Vec::new(); schedule.actions.len()], BTreeSet::new());
    for (action, calls) in schedule.actions.iter().zip(&mut calls).filter(|_| schedule.streams() > 0) {
        match *action {
            Action::Device { stream, .. } if !held.contains(&stream) => {
                calls.extend(held.is_empty().then(|| MARK_DEFAULT_STREAM.to_owned()));
                calls.push(format!("cudaStreamWaitEvent(on->streams[{stream}], on->start, 0)"));
                held.insert(stream);
            }
            Action::Host { .. } => {
                calls.push(AWAIT_DEFAULT_STREAM.into());
                break;
            }
            Action::HostWait { .. } if !held.is_empty() => break,
            _ => {}
        }
    }
    calls
}

/// `NAME_step`, for a schedule that ends with the host after every op. `on` is its parameter for the streams, if any.
fn step_function(schedule: &Schedule, name: &str, on: &str, call: impl Fn(&Action) -> String) -> String {
    let calls = schedule.actions.iter().zip(after_default_stream(schedule));
    let calls = calls.flat_map(|(action, before)| before.into_iter().chain([call(action)]));
    let calls: String = calls.map(|call| format!("    if (!status) status = {call};\n")).collect();
    format!(
        "/* Runs one step to its end. On a GPU it comes after the work that is on the default stream.
   It stops at the first call that does not return 0, and returns that; work may then still be in flight. */
static inline int {name}_step({on}const {name}_ops *ops, void *user) {{
    int status = 0;
{calls}    return status;
}}
"
    )
}

/// A C header with a function that issues the best schedule's ops, and the CUDA calls between them.
/// It is `None` if no trial succeeded.
pub fn to_c(run: &Run) -> Option<String> {
    let (graph, schedule) = (&run.graph, run.trials[run.best()?].schedule.canonical());
    let title = &graph.spec().name;
    let name = Identifiers::default()
        .of(if title.starts_with(|first: char| first.is_ascii_alphabetic()) { "" } else { "step" }, title);

    // Fields are in the order of declaration, so that code which fills them in survives another tuning.
    let (mut words, mut fields, mut members) = (Identifiers::default(), Vec::new(), String::new());
    for (index, op) in graph.ops().iter().enumerate() {
        let is_chosen = schedule.actions.iter().any(|action| action.op() == Some(index));
        if !is_chosen && graph.piece(index).is_some() {
            fields.push(String::new());
            continue;
        }
        let label = graph.label(index).replace(" (", "_");
        let field = fields.push_mut(words.of("run_", label.strip_suffix(')').unwrap_or(&label)));
        let unused = if is_chosen { "" } else { ", not chosen" };
        members += &format!("    {name}_op {field}; /* {} {}{unused} */\n", op.kind, literal(&graph.label(index)));
        members += &iterations(graph, index);
    }
    let tag = |op: usize| graph.ops()[op].channel.map_or(-1, |channel| channel as i32);
    let call = |action: &Action, user: &str| match *action {
        Action::Host { op } => format!("ops->{}({user}, 0, {})", fields[op], tag(op)),
        Action::Device { op, stream } => format!("ops->{}({user}, on->streams[{stream}], {})", fields[op], tag(op)),
        Action::Record { event, stream } => format!("cudaEventRecord(on->events[{event}], on->streams[{stream}])"),
        Action::StreamWait { event, stream } => {
            format!("cudaStreamWaitEvent(on->streams[{stream}], on->events[{event}], 0)")
        }
        Action::HostWait { event } => format!("cudaEventSynchronize(on->events[{event}])"),
    };
    let (include, resources, on) = match schedule.streams() {
        0 => Default::default(),
        _ => ("#include <cuda_runtime_api.h>\n\n", resources(&schedule, &name), format!("const {name}_streams *on, ")),
    };
    let functions = if graph.runs_ahead(&schedule) {
        ahead::functions(graph, &schedule, &name, &on, call)
    } else {
        step_function(&schedule, &name, &on, |action| call(action, "user"))
    };
    let (title, constants, guard) =
        (literal(title), constants(graph, &schedule, &name), format!("KHUMBU_EXPORT_{}", name.to_uppercase()));
    let loops = loops(graph, &schedule);
    let caution = match schedule.is_original() {
        true => "/* No schedule beat the program's original step, so keep that. This is the declared order. */\n",
        false if graph.replays(&schedule) => NOT_REPLAYED,
        false => "",
    };
    Some(format!(
        "/* The best schedule of {title}, exported by Khumbu. */
{caution}#ifndef {guard}
#define {guard}

{include}{loops}{constants}/* An op returns 0 on success. A device op only enqueues on its cudaStream_t. The tag is its channel's, or -1. */
typedef int (*{name}_op)(void *user, void *stream, int tag);

typedef struct {{
{members}}} {name}_ops;

{resources}{functions}
#endif
"
    ))
}
