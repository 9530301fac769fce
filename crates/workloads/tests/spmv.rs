//! Tests of the Matrix Market reader and of every SpMV kernel.

use std::io::Write;

use khumbu::graph::{Process, Space};
use khumbu_testkit::{data, within};
use khumbu_workloads::spmv::{Matrix, Spmv, input};

fn read(name: &str, bytes: impl AsRef<[u8]>) -> Result<Matrix, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    Matrix::read(&folder.path().join(name)).map_err(|error| error.to_string())
}

fn dense(matrix: &Matrix) -> Vec<Vec<f64>> {
    let cell = |row, column| matrix.row(row).find(|entry| entry.0 as usize == column).map_or(0.0, |entry| entry.1);
    (0..matrix.rows()).map(|row| (0..matrix.columns()).map(|column| cell(row, column)).collect()).collect()
}

#[test]
fn every_form_of_the_format_is_read() {
    for (text, expected) in [
        (
            "coordinate real general\n2 3 3\n1 3 1.5\n2 1 -2D1 surplus\n1 3 1",
            vec![vec![0.0, 0.0, 2.5], vec![-20.0, 0.0, 0.0]],
        ),
        (
            "COORDINATE Pattern Symmetric\r\n% \u{e9}\r\n\r\n  2\t2 2\r\n1 1\r\n\r\n2 1\r\n\r\n",
            vec![vec![1.0, 1.0], vec![1.0, 0.0]],
        ),
        ("coordinate integer skew-symmetric\n2 2 1\n2 1 3\n", vec![vec![0.0, -3.0], vec![3.0, 0.0]]),
        ("coordinate real symmetric\n2 2 3\n1 2 5 0\n1 2 1\n2 2 3\n", vec![vec![0.0, 6.0], vec![6.0, 3.0]]),
        ("array real general\n2 2\n1\n2\n3\n4\n", vec![vec![1.0, 3.0], vec![2.0, 4.0]]),
        ("array integer symmetric\n2 2\n1\n2\n3\n", vec![vec![1.0, 2.0], vec![2.0, 3.0]]),
        ("array real skew-symmetric\n2 2\n5\n", vec![vec![0.0, -5.0], vec![5.0, 0.0]]),
        ("coordinate real general\n0 0 0\n", vec![]),
    ] {
        let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        write!(zipped, "%%MatrixMarket matrix {text}").unwrap();
        assert_eq!(dense(&read("a.mtx.gz", zipped.finish().unwrap()).unwrap()), expected);
        assert_eq!(dense(&read("ä.mtx", format!("\u{feff}\n %matrixmarket MATRIX {text}")).unwrap()), expected);
    }
    assert!(read("a.mtx", b"%%MatrixMarket matrix array real general\n% Latin-1: \xe9\n1 1\n1\n").is_ok());
}

#[test]
fn bad_files_get_the_line_and_the_cause() {
    for (text, message) in [
        ("coordinate complex general\n1 1 1\n1 1 1 0\n", ":1: the matrix is complex"),
        ("coordinate real general\n2 2 3\n1 1 1\n", ":3: the file is truncated: it ends after 1 of its 3"),
        ("coordinate real general\n2 2 1\n3 1 1\n", ":3: row 3 is out of range"),
        ("coordinate real general\n2 2 1\n1 0 1\n", ":3: column 0 is out of range"),
        ("coordinate real general\n2 2 1\n1 1\n", ":3: the line lacks its value"),
        ("coordinate real general\n2 2 1\n1 1 1,5\n", ":3: the value \"1,5\""),
        ("coordinate real general\n2 2 1\n1 1 1\n2 2 1\n", ":4: there are more entries"),
        ("coordinate real symmetric\n2 2 2\n1 2 5\n2 1 5\n", "lists both (2, 1) and (1, 2)"),
        ("coordinate real skew-symmetric\n2 2 2\n2 1 5\n1 2 -5\n", ":1: the matrix is marked as symmetric or"),
        ("coordinate real skew-symmetric\n2 2 1\n2 2 5\n", ":3: a skew-symmetric matrix has zeros"),
        ("coordinate real general\n2 2 1\n1 1 1 234.5\n", ":3: the line has a number too many"),
        ("coordinate pattern general\n2 2 1\n1 1 2.5\n", "change that to real"),
        ("coordinate real general\n2 2 1\n1 1 1\r2 2 1\r", ":3: its lines end with a bare carriage return"),
        ("coordinate real symmetric\n2 3 0\n", ":2: a symmetric matrix must be square"),
        ("coordinate real general\n1000000000000 1000000000000 1\n1 1 1\n", ":2: a matrix of 1000000000000"),
        ("coordinate real general\n4000000000 4000000000 1\n1 1 1\n", ":2: a size of 4000000000"),
        ("coordinate real general\n9 9 1000000000000\n1 1 1\n", "truncated"),
        ("array real symmetric\n4294967295 4294967295\n1\n", "truncated"),
    ] {
        let fault = read("a.mtx", format!("%%MatrixMarket matrix {text}")).unwrap_err();
        assert!(fault.contains(message), "{fault}");
    }
    assert!(read("a.mtx", "1 1 1\n").unwrap_err().contains("not a Matrix Market"));
    assert!(read("a.mtx.gz", "plain text").unwrap_err().contains("gzip"));
}

/// Each kernel's checksum, each under some schedule.
fn checksums(matrix: Matrix, ranks: usize) -> Vec<f64> {
    let rank = move |comm: khumbu::Comm| {
        let (program, spmv) = Spmv::program(&comm, None, &matrix)?;
        let mut step = program.build()?;
        let space = Space::new(step.graph(), 2)?;
        let checksum = |pick: usize| {
            let mut schedule = space.sample(&mut |count| pick % count);
            if pick >= 7 {
                schedule = space.graph().place(
                    schedule.choices.clone(),
                    &schedule
                        .order()
                        .iter()
                        .map(|issue| khumbu::graph::Issue { stream: issue.stream.map(|_| 0), ..*issue })
                        .collect::<Vec<_>>(),
                );
            }
            step.load(&schedule)?;
            step.run()?;
            spmv.checksum(&mut step)
        };
        (0..21).map(checksum).collect()
    };
    within(300, move || khumbu::launch(ranks, rank).unwrap().swap_remove(0))
}

#[test]
fn checksums_agree_with_scipy() {
    let Some(folder) = data("matrices") else { return };
    let table = std::fs::read_to_string(folder.join("expected.tsv")).unwrap();
    for fields in table.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>()) {
        let (matrix, number) =
            (Matrix::read(&folder.join(fields[0])).unwrap(), |field: usize| fields[field].parse::<f64>().unwrap());
        assert_eq!([matrix.rows() as f64, matrix.columns() as f64], [number(1), number(2)]);
        for ranks in [1, 2, 3, 5] {
            assert!(
                checksums(matrix.clone(), ranks).iter().all(|sum| (sum - number(3)).abs() <= 1e-12 * number(4)),
                "{} on {ranks}",
                fields[0]
            );
        }
    }
}

#[test]
fn every_kernel_agrees_with_a_plain_product_on_awkward_shapes() {
    let from = |rows: usize, columns: usize, cells: Vec<(usize, usize)>| {
        let lines: String = cells
            .iter()
            .map(|(row, column)| format!("{} {} {}\n", row + 1, column + 1, (row + 3 * column) % 11))
            .collect();
        read(
            "a.mtx",
            format!("%%MatrixMarket matrix coordinate real general\n{rows} {columns} {}\n{lines}", cells.len()),
        )
        .unwrap()
    };
    let arrow = from(20_000, 20_000, (0..20_000).flat_map(|i| [(7, i), (i, i), (i, 0)]).collect());
    let wide = from(30, 200_000, (0..5000).map(|i| (i % 29, i * 7919 % 200_000)).collect());
    let band = Matrix::band(150_000, 2);
    assert!(
        band.entries() == 1_500_000
            && (0..150_000).all(|row| band.row(row).all(|entry| row.abs_diff(entry.0 as usize) <= 75_000))
    );
    for matrix in [band, arrow, wide, from(2, 1, vec![(1, 0)]), from(3, 3, vec![]), from(0, 0, vec![])] {
        let terms = || {
            (0..matrix.rows()).flat_map(|row| {
                matrix.row(row).map(move |(column, value)| (1 + row % 5) as f64 * value * input(column as usize))
            })
        };
        let (expected, scale) = (terms().sum::<f64>(), terms().map(f64::abs).sum::<f64>());
        for ranks in [1, 2, 5] {
            assert!(
                checksums(matrix.clone(), ranks).iter().all(|sum| (sum - expected).abs() <= 1e-12 * scale),
                "{} rows on {ranks}",
                matrix.rows()
            );
        }
    }
}
