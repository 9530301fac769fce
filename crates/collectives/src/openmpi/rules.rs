//! A sweep's table as a dynamic rules file for Open MPI's `tuned` component.

use super::{Choice, TUNEDS_PICK, catalogue};
use crate::{Collective, Row, Table};

/// `tuned` keeps its own pick for a size unless an algorithm is faster by this factor, which is above a trial's noise.
const MARGIN: f64 = 1.05;

/// The parameters that make Open MPI follow a rules file, but for the file's name. Where `han` would
/// not lead anyway, lowering its priority changes nothing.
const PARAMETERS: [(&str, &str); 2] = [("coll_han_priority", "0"), ("coll_tuned_use_dynamic_rules", "1")];
const FILE_PARAMETER: &str = "coll_tuned_dynamic_rules_filename";

/// Which operators the rules must be right for. A rule cannot depend on the operator.
#[derive(Clone, Copy, PartialEq)]
enum Operators {
    Any,
    Commutative,
}

/// Whether the algorithm combines blocks in the order of the ranks, for any root.
fn keeps_order(collective: Collective, choice: Choice) -> bool {
    match collective {
        _ if choice == Choice::OPEN => true,
        Collective::Allreduce => matches!(choice.name, "linear" | "non-overlapping" | "recursive-doubling"),
        Collective::Reduce => matches!(choice.name, "linear" | "in-order-binary"),
        _ => true,
    }
}

/// What a row's size runs under the rules, and its seconds if they were measured.
fn pick(collective: Collective, row: &Row, operators: Operators) -> (Choice, Option<f64>) {
    let default = row.seconds.get(TUNEDS_PICK).or(row.seconds.get("library")).copied();
    let fastest = row
        .seconds
        .iter()
        .filter_map(|(method, &seconds)| Some((Choice::of(collective, method)?, seconds)))
        .filter(|&(choice, _)| operators == Operators::Commutative || keeps_order(collective, choice))
        .min_by(|a, b| a.1.total_cmp(&b.1));
    match fastest {
        Some((choice, seconds)) if default.is_none_or(|default| seconds * MARGIN < default) => (choice, Some(seconds)),
        _ => (Choice::OPEN, default),
    }
}

impl Table {
    /// The flags of `mpirun` that make Open MPI use the rules in `file`.
    pub fn openmpi_flags(file: &str) -> String {
        let parameters = PARAMETERS.into_iter().chain([(FILE_PARAMETER, file)]);
        parameters.map(|(name, value)| format!("--mca {name} {value}")).collect::<Vec<_>>().join(" ")
    }

    /// The same as variables for the environment, which work under any launcher.
    pub fn openmpi_variables(file: &str) -> String {
        let parameters = PARAMETERS.into_iter().chain([(FILE_PARAMETER, file)]);
        parameters.map(|(name, value)| format!("OMPI_MCA_{name}={value}")).collect::<Vec<_>>().join(" ")
    }

    /// A `coll_tuned` dynamic rules file with the fastest of Open MPI's own algorithms for each size.
    /// Other numbers of ranks, and sizes outside the sweep, are left to Open MPI. The file opens with
    /// comments on how to use it. `None` if the sweep did not measure those algorithms.
    ///
    /// Reductions get only algorithms that are also right for an operator that does not commute.
    pub fn to_openmpi(&self) -> Option<String> {
        self.rules(Operators::Any)
    }

    /// As [`Table::to_openmpi`], for a program whose operators all commute, as MPI's own do.
    pub fn to_openmpi_commutative(&self) -> Option<String> {
        self.rules(Operators::Commutative)
    }

    /// The block sizes of the rows for which `holds` is true, as a list; `None` if there are none.
    fn sizes_where(&self, holds: impl Fn(&Row) -> bool) -> Option<String> {
        let sizes: Vec<_> = self.rows.iter().filter(|row| holds(row)).map(|row| row.bytes.to_string()).collect();
        (!sizes.is_empty()).then(|| format!("blocks of {} bytes", sizes.join(", ")))
    }

    /// What a user must know of the rules.
    fn remarks(&self, operators: Operators) -> Vec<String> {
        let pick = |row: &Row, operators| pick(self.collective, row, operators);
        let mut remarks = vec![
            format!("For {} on {} ranks. Save this as FILE, and use it with either of:", self.collective, self.ranks),
            format!("mpirun {}", Self::openmpi_flags("FILE")),
            format!("{} srun", Self::openmpi_variables("FILE")),
        ];
        if let Some(sizes) = self.sizes_where(|row| !keeps_order(self.collective, pick(row, Operators::Commutative).0))
        {
            remarks.push(match operators {
                Operators::Any => format!(
                    "A faster algorithm was left out for {sizes}. If all your operators commute, export with --commutative."
                ),
                Operators::Commutative => {
                    format!("Warning: an operator that does not commute gets wrong results, as for {sizes}.")
                }
            });
        }
        if self.rows.iter().any(|row| row.seconds.contains_key(TUNEDS_PICK)) {
            remarks.push("Open MPI's han component would ignore the rules, so those settings turn it off.".into());
            let han_wins = |row: &Row| match (row.seconds.get("library"), pick(row, operators).1) {
                (Some(han), Some(ruled)) => han * MARGIN < ruled,
                _ => false,
            };
            if let Some(sizes) = self.sizes_where(han_wins) {
                remarks.push(format!("Warning: Open MPI was faster with han, and so without rules, for {sizes}."));
            }
        }
        remarks
    }

    fn rules(&self, operators: Operators) -> Option<String> {
        let (collective, ranks) = (self.collective, self.ranks);
        let mut methods = self.rows.iter().flat_map(|row| row.seconds.keys());
        methods.find_map(|method| Choice::of(collective, method))?;

        // Open MPI sizes these two by all their blocks together.
        let scale = if matches!(collective, Collective::Allgather | Collective::Alltoall) { ranks } else { 1 };
        let mut rules = Vec::new();
        if self.rows.first()?.bytes > 0 {
            rules.push((0, Choice::OPEN));
        }
        rules.extend(self.rows.iter().map(|row| (row.bytes * scale, pick(collective, row, operators).0)));
        rules.push((2 * self.rows.last()?.bytes.max(1) * scale, Choice::OPEN));
        rules.dedup_by_key(|(_, choice)| choice.number);

        let mut lines: Vec<String> = self.remarks(operators).iter().map(|remark| format!("# {remark}")).collect();
        lines.push(format!("1 # collectives\n{} # {collective}\n3 # communicator sizes", catalogue(collective).0));
        // A communicator takes the last entry not above its size, or else the first, so both sides are fenced.
        let fence = |ranks: usize| format!("{ranks} # ranks\n1\n0 0 0 0");
        lines.push(fence(1));
        lines.push(format!("{ranks} # ranks\n{} # rules: from bytes, algorithm, fan-out, segment bytes", rules.len()));
        lines.extend(rules.iter().map(|(bytes, choice)| format!("{bytes} {} {} 0", choice.number, choice.fan_out())));
        lines.push(fence(ranks + 1));
        Some(lines.join("\n") + "\n")
    }
}
