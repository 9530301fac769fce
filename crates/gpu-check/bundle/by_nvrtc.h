// Lets g++ build a CUDA example whose kernel NVRTC compiles when it runs. A program that nvcc had built would need a
// driver as new as that nvcc. This one runs on any from CUDA 12 on, and on the stand-in.
#pragma once
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <nvrtc.h>

#include <stdexcept>
#include <string>
#include <vector>

// The example's device code. scripts/gpu-check takes it out of the example, and leaves only the kernel's declaration.
extern const char *const DEVICE_CODE;

inline void require(int status, const char *what) {
    if (status) throw std::runtime_error(std::string(what) + " failed with status " + std::to_string(status));
}

// It needs a current context.
inline CUfunction compile_kernel(const char *name) {
    int device, major, minor;
    require(cuCtxGetDevice(&device), "finding the GPU");
    require(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device), "asking the GPU");
    require(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device), "asking the GPU");
    const std::string architecture = "--gpu-architecture=sm_" + std::to_string(10 * major + minor);
    const char *options[] = {architecture.c_str()};

    nvrtcProgram program;
    size_t bytes;
    require(nvrtcCreateProgram(&program, DEVICE_CODE, nullptr, 0, nullptr, nullptr), "starting NVRTC");
    require(nvrtcCompileProgram(program, 1, options), "compiling the kernel");
    require(nvrtcGetCUBINSize(program, &bytes), "fetching the kernel");
    std::vector<char> code(bytes);
    require(nvrtcGetCUBIN(program, code.data()), "fetching the kernel");
    nvrtcDestroyProgram(&program);

    CUmodule module;
    CUfunction kernel;
    require(cuModuleLoadData(&module, code.data()), "loading the kernel");
    require(cuModuleGetFunction(&kernel, module, name), "finding the kernel");
    return kernel;
}

// Stands for `name<<<blocks, threads, 0, stream>>>(arguments...)`. `Kernel` is the type of `name`, which no other
// kernel of the program may have.
template <class Kernel> struct ByNvrtc;
template <class... Arguments> struct ByNvrtc<void(Arguments...)> {
    static void launch(const char *name, dim3 blocks, dim3 threads, cudaStream_t stream, Arguments... arguments) {
        static const CUfunction kernel = compile_kernel(name);
        void *pointers[] = {&arguments...};
        require(cuLaunchKernel(kernel, blocks.x, blocks.y, blocks.z, threads.x, threads.y, threads.z, 0, stream, pointers, nullptr),
                "launching the kernel");
    }
};
