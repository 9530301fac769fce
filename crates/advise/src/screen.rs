//! The advice in words.

use std::fmt::{Display, Formatter, Result};

use crate::advice::{Advice, Breakdown, CROWDED, Cache, Collective, ExchangeAdvice, Location, MATTERS};

/// A smaller speed-up is within the estimate's error.
const WORTHWHILE: f64 = 1.03;

/// Three digits of `value`, in the largest of `units` that leaves one before the point.
fn scaled(mut value: f64, factor: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / factor, unit + 1);
    }
    let decimals = if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

fn time(seconds: f64) -> String {
    scaled(seconds.max(0.0) * 1e9, 1e3, &["ns", "µs", "ms", "s"])
}

fn size(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB"])
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Display for Location {
    fn fmt(&self, out: &mut Formatter) -> Result {
        write!(out, "{}", self.call)?;
        self.function.iter().try_for_each(|function| write!(out, " in {function}"))?;
        self.line.iter().try_for_each(|line| write!(out, " at {line}"))
    }
}

impl Display for ExchangeAdvice {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let (hidden, times) = (time(self.hidden_seconds_per_step), self.per_step);
        let decimals = if times < 0.95 { 2 } else { 0 };
        writeln!(
            out,
            "  {hidden} a step could be hidden in an exchange of {}, {times:.decimals$} a step:",
            size(self.bytes)
        )?;
        writeln!(out, "    sends      {}", self.sends)?;
        writeln!(out, "    waits      {}", self.waits)?;
        if self.meanwhile.is_empty() { Ok(()) } else { writeln!(out, "    meanwhile  {}", self.meanwhile.join(", ")) }
    }
}

impl Display for Cache {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let (data, cache) = (size(self.data_bytes), size(self.cache_bytes));
        if self.data_bytes > self.cache_bytes {
            writeln!(out, "Fusing loops may pay: a rank uses {data} of data, which outgrows its {cache} of cache.")
        } else {
            writeln!(
                out,
                "Fusing loops is unlikely to pay: a rank uses {data} of data, which fits its {cache} of cache."
            )
        }
    }
}

impl Display for Collective {
    fn fmt(&self, out: &mut Formatter) -> Result {
        write!(out, "  {:3.0}%  {}", 100.0 * self.share, self.call)?;
        self.bytes.iter().try_for_each(|&bytes| write!(out, " of {}", size(bytes)))?;
        write!(out, " on {}", counted(self.ranks as usize, "rank"))?;
        self.command.iter().try_for_each(|command| write!(out, "; try: {command}"))?;
        writeln!(out)
    }
}

impl Advice {
    fn write_step(&self, out: &mut Formatter, seconds: f64, parts: &Breakdown) -> Result {
        let (step, share) = (time(seconds), 100.0 * self.step_share);
        writeln!(
            out,
            "A step of {step} repeats, for {share:.0}% of that time. In the mean of {} steps and all ranks:",
            self.steps
        )?;
        for (name, part) in [
            ("computing", parts.computing),
            ("transfers that could be hidden", parts.hideable_transfers),
            ("other transfers", parts.other_transfers),
            ("waiting for a late rank", parts.late_ranks),
            ("collectives", parts.collectives),
        ] {
            writeln!(out, "  {name:32}{:>8} {:3.0}%", time(part), 100.0 * part.max(0.0) / seconds)?;
        }
        Ok(())
    }

    fn write_overlap(&self, out: &mut Formatter, seconds: f64, parts: &Breakdown) -> Result {
        let (Some(likely), Some([low, high])) = (self.overlap_speedup, self.overlap_range) else { return Ok(()) };
        if likely >= WORTHWHILE {
            writeln!(out, "Overlap would make the step about {likely:.2}× as fast (from {low:.2}× to {high:.2}×).")?;
            let mut exchanges = self.exchanges.iter().filter(|one| one.hidden_seconds_per_step >= MATTERS * seconds);
            exchanges.clone().try_for_each(|exchange| exchange.fmt(out))?;
            let has_no_line = exchanges.any(|exchange| exchange.sends.line.is_none());
            return if has_no_line {
                writeln!(out, "  Source lines need code that was compiled with -g.")
            } else {
                Ok(())
            };
        }
        if self.is_unprobed {
            return writeln!(
                out,
                "What overlap would gain is unknown. Start every rank under Khumbu: mpirun -n {} khumbu advise -- PROGRAM",
                self.ranks
            );
        }
        if self.preempted > CROWDED {
            return writeln!(
                out,
                "No gain from overlap shows, but the ranks shared their cores. Give each its own, and try again."
            );
        }
        let is_large = |part: f64| part / seconds >= WORTHWHILE - 1.0;
        let reason =
            match (is_large(parts.hideable_transfers), is_large(parts.late_ranks), is_large(parts.other_transfers)) {
                (true, true, _) => "the ranks that could hide their transfers would only wait longer for a late one",
                (true, false, _) => "too little work follows the exchanges",
                (false, true, _) if parts.late_ranks > parts.other_transfers => {
                    "the ranks wait for each other, so balance their work"
                }
                (false, _, true) => "the transfers keep the cores busy, or are overlapped already",
                (false, _, false) => "messages take little of the step",
            };
        writeln!(out, "Overlap would gain nothing here: {reason}.")
    }
}

impl Display for Advice {
    fn fmt(&self, out: &mut Formatter) -> Result {
        if self.ranks > 0 {
            let (ranks, nodes) = (counted(self.ranks, "rank"), counted(self.nodes, "node"));
            writeln!(out, "Khumbu traced {ranks} on {nodes} for {}.", time(self.traced_seconds))?;
        }
        self.cause.iter().try_for_each(|cause| writeln!(out, "Khumbu has no advice on overlap, because {cause}."))?;
        if let (Some(seconds), Some(parts)) = (self.step_seconds, &self.seconds_per_step) {
            self.write_step(out, seconds, parts)?;
            writeln!(out)?;
            self.write_overlap(out, seconds, parts)?;
            match &self.cache {
                Some(cache) => cache.fmt(out)?,
                None => writeln!(out, "Whether the data outgrow the cache is unknown. A longer run may tell.")?,
            }
        }
        if !self.collectives.is_empty() {
            writeln!(out, "These collectives take the most time, not counting waits for late ranks:")?;
            self.collectives.iter().try_for_each(|collective| collective.fmt(out))?;
        }
        if !self.unseen.is_empty() {
            writeln!(out, "\nWhat this cannot see:")?;
        }
        self.unseen.iter().try_for_each(|note| writeln!(out, "  {note}"))
    }
}
