//! Tests of graphs, schedules and decision processes.

mod ahead;
mod constraints;
mod graphs;
mod loops;
mod processes;
mod replay;
mod schedules;
mod turns;
mod union;
