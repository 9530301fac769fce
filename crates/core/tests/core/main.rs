//! Tests of graphs, schedules and decision processes.

mod graphs;
mod processes;
mod schedules;
