//! One rank's share of a matrix, and what it must exchange.

use std::ops::Range;

use khumbu::{Comm, Error};

use super::Matrix;

pub(super) struct Partition {
    pub rows: Range<usize>,
    /// The entries of x that this rank owns.
    pub columns: Range<usize>,
    /// The entries in those columns.
    pub local: Matrix,
    /// The other entries, with columns numbered as they are received. It has no rows if it has no entries.
    pub remote: Matrix,
    /// The own entries of x to send, in the order of the ranks that want them.
    pub wanted: Vec<u32>,
    /// Each peer, with its range of what is sent or received.
    pub sends: Vec<(usize, Range<usize>)>,
    pub receives: Vec<(usize, Range<usize>)>,
}

fn ranges(counts: &[usize]) -> Vec<(usize, Range<usize>)> {
    let mut end = 0;
    let range = |(rank, &count): (usize, &usize)| {
        end += count;
        (count > 0).then_some((rank, end - count..end))
    };
    counts.iter().enumerate().filter_map(range).collect()
}

impl Partition {
    /// Collective. Ranks get consecutive rows of about equal work, and in a square matrix the same columns.
    pub fn new(matrix: &Matrix, comm: &Comm) -> Result<Self, Error> {
        const ROW_COST: usize = 2;
        let work = |row: usize| matrix.starts[row] + ROW_COST * row;
        let mut row = 0;
        let mut first_row = |rank: usize| {
            while work(row) * comm.size() < work(matrix.rows()) * rank {
                row += 1;
            }
            row
        };
        let row_cuts: Vec<usize> = (0..=comm.size()).map(&mut first_row).collect();
        let even = (0..=comm.size()).map(|rank| matrix.columns() * rank / comm.size());
        let cuts = if matrix.rows() == matrix.columns() { row_cuts.clone() } else { even.collect() };
        let (rows, columns) =
            (row_cuts[comm.rank()]..row_cuts[comm.rank() + 1], cuts[comm.rank()]..cuts[comm.rank() + 1]);

        let own = |column: u32| columns.contains(&(column as usize));
        let mut needed: Vec<u32> =
            rows.clone().flat_map(|row| matrix.row(row)).map(|entry| entry.0).filter(|&column| !own(column)).collect();
        needed.sort_unstable();
        needed.dedup();
        let (mut local, mut remote) = (Matrix::with_columns(columns.len()), Matrix::with_columns(needed.len()));
        for row in rows.clone() {
            local.push_row(
                matrix
                    .row(row)
                    .filter(|entry| own(entry.0))
                    .map(|(column, value)| (column - columns.start as u32, value)),
            );
            if !needed.is_empty() {
                let place = |column: u32| needed.partition_point(|&other| other < column) as u32;
                remote.push_row(
                    matrix.row(row).filter(|entry| !own(entry.0)).map(|(column, value)| (place(column), value)),
                );
            }
        }
        let below = |cut: usize| needed.partition_point(|&column| (column as usize) < cut);
        let coming: Vec<usize> = cuts.windows(2).map(|cut| below(cut[1]) - below(cut[0])).collect();
        let (wanted, going) = comm.alltoallv(&needed, &coming)?;
        let wanted = wanted.into_iter().map(|column| column - columns.start as u32).collect();
        Ok(Self { rows, columns, local, remote, wanted, sends: ranges(&going), receives: ranges(&coming) })
    }
}
