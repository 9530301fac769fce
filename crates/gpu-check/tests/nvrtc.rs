//! Every kernel compiles with the real NVRTC.

use khumbu::cuda::compile;

#[test]
fn every_kernel_compiles_for_ampere_and_hopper() {
    let halo = |radius, width| {
        format!(
            "#define RADIUS {radius}\n#define WIDTH {width}\n#define DEPTH 8\n{}",
            include_str!("../../workloads/src/halo/kernels.cu")
        )
    };
    let others = [include_str!("../../workloads/src/spmv/kernels.cu"), khumbu_gpu_check::conformance::SOURCE];
    for source in [halo(1, 1), halo(3, 3), halo(12, 1024)].iter().map(String::as_str).chain(others) {
        for architecture in [80, 90] {
            let code = compile(source, architecture).unwrap_or_else(|error| panic!("{error}"));
            for name in source
                .split("__global__ void ")
                .skip(1)
                .map(|rest| format!(".text.{}\0", rest.split('(').next().unwrap()))
            {
                assert!(
                    code.starts_with(b"\x7fELF") && code.windows(name.len()).any(|bytes| bytes == name.as_bytes()),
                    "{name}"
                );
            }
        }
    }
}

#[test]
fn a_mistake_comes_with_its_line() {
    let error = compile("\n__global__ void f() { missing(); }", 80).unwrap_err().to_string();
    assert!(error.contains("(2)") && error.contains("\"missing\" is undefined"), "{error}");
}
