//! Tests of graphs, schedules and decision processes.

mod constraints;
mod graphs;
mod processes;
mod schedules;
mod union;
