// The calls of the CUDA runtime that the examples and exported code make, on the stand-in driver.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstring>

#include "stand_in.h"

#define FORWARD(call) return cudaError_t(call)

extern "C" {
cudaError_t cudaGetDeviceCount(int *count) { FORWARD(cuDeviceGetCount(count)); }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaSetDevice(int device) {
    CUcontext context;
    FORWARD(cuDevicePrimaryCtxRetain(&context, device) ?: cuCtxSetCurrent(context));
}
cudaError_t cudaDeviceSynchronize() { FORWARD(cuCtxSynchronize()); }
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { FORWARD(cuCtxGetStreamPriorityRange(least, greatest)); }

cudaError_t cudaMalloc(void **address, size_t bytes) { FORWARD(cuMemAlloc((CUdeviceptr *)address, bytes)); }
cudaError_t cudaMallocHost(void **address, size_t bytes) { FORWARD(cuMemHostAlloc(address, bytes, 0)); }
cudaError_t cudaFree(void *address) { FORWARD(cuMemFree(CUdeviceptr(address))); }
cudaError_t cudaFreeHost(void *address) { FORWARD(cuMemFreeHost(address)); }
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
    FORWARD(cuMemcpyAsync(CUdeviceptr(to), CUdeviceptr(from), bytes, stream));
}
cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
    FORWARD(cudaMemcpyAsync(to, from, bytes, kind, nullptr) ?: cudaError_t(cuStreamSynchronize(nullptr)));
}
cudaError_t cudaMemsetAsync(void *to, int byte, size_t bytes, cudaStream_t stream) {
    return stand_in_enqueue(stream, std::bind(memset, stand_in_reach(to), byte, bytes)), cudaSuccess;
}
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *user) {
    return stand_in_enqueue(stream, std::bind(function, user)), cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    FORWARD(cuStreamCreateWithPriority(stream, flags, priority));
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { FORWARD(cuStreamDestroy(stream)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { FORWARD(cuStreamSynchronize(stream)); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) { FORWARD(cuStreamWaitEvent(stream, event, flags)); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) { FORWARD(cuEventCreate(event, flags)); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { FORWARD(cuEventDestroy(event)); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { FORWARD(cuEventRecord(event, stream)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { FORWARD(cuEventSynchronize(event)); }
}
