//! The host device passes what a GPU must.

use khumbu_gpu_check::{conformance, results};
use khumbu_testkit::within;
use khumbu_workloads::spmv::Matrix;

#[test]
fn it_conforms() {
    within(300, || conformance::run(false, 60).unwrap());
}

#[test]
fn the_workloads_give_the_plain_results() {
    for ranks in [1, 2, 3, 4, 8] {
        within(120, move || {
            results::halo(false, ranks).and(results::spmv(false, ranks, &Matrix::band(1001, 2))).unwrap()
        });
    }
}
