//! Tests of graphs, schedules and decision processes.

mod constraints;
mod graphs;
mod loops;
mod processes;
mod schedules;
mod turns;
mod union;
