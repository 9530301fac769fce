// The calls of the CUDA runtime that the examples and exported code make, on the stand-in driver.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include "stand_in.h"

// As the real runtime does, each call takes the first GPU if the thread has none.
#define FORWARD(call) return cudaError_t((stand_in_has_context() ? cudaSuccess : cudaSetDevice(0)) ?: cudaError_t(call))

extern "C" {
cudaError_t cudaGetDeviceCount(int *count) { return cudaError_t(cuDeviceGetCount(count)); }
cudaError_t cudaSetDevice(int device) {
    CUcontext context;
    return cudaError_t(cuDevicePrimaryCtxRetain(&context, device) ?: cuCtxSetCurrent(context));
}
cudaError_t cudaGetDevice(int *device) { FORWARD(cuCtxGetDevice(device)); }
cudaError_t cudaDeviceSynchronize() { FORWARD(cuCtxSynchronize()); }
cudaError_t cudaDeviceReset() {
    int device;
    FORWARD(cuCtxGetDevice(&device) ?: cuDevicePrimaryCtxReset(device));
}
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { FORWARD(cuCtxGetStreamPriorityRange(least, greatest)); }

cudaError_t cudaGetLastError() { return cudaError_t(stand_in_last_error()); }
const char *cudaGetErrorString(cudaError_t error) {
    const char *text;
    return cuGetErrorString(CUresult(error), &text) == CUDA_SUCCESS ? text : "unknown error";
}

cudaError_t cudaMalloc(void **address, size_t bytes) { FORWARD(cuMemAlloc((CUdeviceptr *)address, bytes)); }
cudaError_t cudaMallocManaged(void **address, size_t bytes, unsigned flags) { FORWARD(cuMemAllocManaged((CUdeviceptr *)address, bytes, flags)); }
cudaError_t cudaMallocHost(void **address, size_t bytes) { FORWARD(cuMemHostAlloc(address, bytes, 0)); }
cudaError_t cudaFree(void *address) { FORWARD(address ? cuMemFree(CUdeviceptr(address)) : CUDA_SUCCESS); }
cudaError_t cudaFreeHost(void *address) { FORWARD(cuMemFreeHost(address)); }
cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind) { FORWARD(cuMemcpy(CUdeviceptr(to), CUdeviceptr(from), bytes)); }
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
    FORWARD(cuMemcpyAsync(CUdeviceptr(to), CUdeviceptr(from), bytes, stream));
}
cudaError_t cudaMemset(void *to, int byte, size_t bytes) { return cudaMemsetAsync(to, byte, bytes, nullptr); }
cudaError_t cudaMemsetAsync(void *to, int byte, size_t bytes, cudaStream_t stream) { FORWARD(cuMemsetD8Async(CUdeviceptr(to), byte, bytes, stream)); }
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *user) { FORWARD(cuLaunchHostFunc(stream, function, user)); }

cudaError_t cudaStreamCreate(cudaStream_t *stream) { FORWARD(cuStreamCreate(stream, 0)); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) { FORWARD(cuStreamCreate(stream, flags)); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    FORWARD(cuStreamCreateWithPriority(stream, flags, priority));
}
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) { FORWARD(cuStreamGetPriority(stream, priority)); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { FORWARD(cuStreamDestroy(stream)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { FORWARD(cuStreamSynchronize(stream)); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { FORWARD(cuStreamQuery(stream)); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) { FORWARD(cuStreamWaitEvent(stream, event, flags)); }

cudaError_t cudaEventCreate(cudaEvent_t *event) { FORWARD(cuEventCreate(event, 0)); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) { FORWARD(cuEventCreate(event, flags)); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { FORWARD(cuEventDestroy(event)); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { FORWARD(cuEventRecord(event, stream)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { FORWARD(cuEventSynchronize(event)); }
cudaError_t cudaEventQuery(cudaEvent_t event) { FORWARD(cuEventQuery(event)); }
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t first, cudaEvent_t second) { FORWARD(cuEventElapsedTime(milliseconds, first, second)); }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) { FORWARD(cuStreamBeginCapture(stream, CUstreamCaptureMode(mode))); }
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) { FORWARD(cuStreamEndCapture(stream, graph)); }
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags) {
    FORWARD(cuGraphInstantiateWithFlags(executable, graph, flags));
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) { FORWARD(cuGraphLaunch(executable, stream)); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { FORWARD(cuGraphExecDestroy(executable)); }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { FORWARD(cuGraphDestroy(graph)); }
}
