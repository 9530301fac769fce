// Devices, their contexts, and kernels. Each device has only its primary context, whose handle is its index plus one.
#pragma once

namespace {
constexpr int ARCHITECTURE = 9, MULTIPROCESSORS = 4, MOST_THREADS = 1024;

thread_local std::vector<CUcontext> pushed;

int gpus() { return setting("STAND_IN_GPUS", 2); }

CUcontext context_of(CUdevice device) { return CUcontext(device + 1L); }

CUcontext retain(CUdevice device) {
    if (device < 0 || device >= gpus()) throw CUDA_ERROR_INVALID_DEVICE;
    Context &context = contexts[context_of(device)];
    if (context.users++ == 0) context.id = fresh_handle();
    return context_of(device);
}

// It keeps its handle, but gets another id, and its streams are gone. Other things are left for tests to count as leaks.
void reset(CUdevice device) {
    contexts[context_of(device)].id = fresh_handle();
    std::vector<const void *> gone;
    for (const auto &[handle, stream] : streams.live)
        if (stream.queue->context == context_of(device)) gone.push_back(handle);
    for (const void *handle : gone) streams.destroy(handle);
}

void pop_context(CUcontext *popped) {
    if (pushed.empty()) throw CUDA_ERROR_INVALID_CONTEXT;
    if (popped) *popped = current;
    current = pushed.back();
    pushed.pop_back();
}

int attribute(CUdevice_attribute what) {
    switch (what) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return ARCHITECTURE;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return MULTIPROCESSORS;
        case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS: return setting("STAND_IN_PAGEABLE", 0);
        default: return 0;
    }
}

// The image is the path of a shared library, which the stand-in for NVRTC built.
CUmodule load_module(const void *image) {
    void *library = dlopen(static_cast<const char *>(image), RTLD_NOW);
    if (!library) misuse(dlerror());
    ++resources;
    return CUmodule(library);
}

CUfunction find_kernel(CUmodule module, const char *name) {
    void *launcher = dlsym(module, (std::string("launch_") + name).c_str());
    if (!launcher) throw CUDA_ERROR_NOT_FOUND;
    return CUfunction(launcher);
}

void launch_kernel(CUfunction function, Shape shape, void **arguments) {
    const auto [x, y, z] = shape.blocks;
    const unsigned threads = shape.threads.x * shape.threads.y * shape.threads.z;
    if (!x || !y || !z || x >> 31 || (y | z) >> 16 || !threads || threads > MOST_THREADS) throw CUDA_ERROR_INVALID_VALUE;
    if (const int error = reinterpret_cast<int (*)(Shape, void **)>(function)(shape, arguments)) throw CUresult(error);
}

// For the record of calls.
int priority_of(CUstream stream) {
    std::lock_guard guard(lock);
    return streams.live.count(stream) ? streams.at(stream).priority : LOWEST_PRIORITY;
}
}  // namespace

extern "C" {
CUresult cuInit(unsigned) { CALL(if (gpus() == 0) throw CUDA_ERROR_NO_DEVICE); }
CUresult cuDriverGetVersion(int *version) { CALL(*version = setting("STAND_IN_DRIVER_VERSION", 13000)); }
CUresult cuDeviceGetCount(int *count) { CALL(*count = gpus()); }
CUresult cuDeviceGet(CUdevice *device, int index) { CALL(*device = index); }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { CALL(snprintf(name, size, "Stand-in %d", device)); }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute what, CUdevice) { CALL(*value = attribute(what)); }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { CALL(*context = retain(device)); }
CUresult cuDevicePrimaryCtxRelease(CUdevice device) { RELEASE(if (--contexts[context_of(device)].users == 0) reset(device)); }
CUresult cuDevicePrimaryCtxReset(CUdevice device) { RELEASE(reset(device)); }
CUresult cuCtxGetId(CUcontext context, unsigned long long *id) { CALL(*id = contexts[context].id); }
CUresult cuCtxGetCurrent(CUcontext *context) { CALL(*context = current); }
CUresult cuCtxSetCurrent(CUcontext context) { CALL(current = context); }
CUresult cuCtxPushCurrent(CUcontext context) { CALL(pushed.push_back(std::exchange(current, context))); }
CUresult cuCtxPopCurrent(CUcontext *context) { RELEASE(pop_context(context)); }
CUresult cuCtxGetDevice(CUdevice *device) { CALL(need_context(); *device = long(current) - 1); }
CUresult cuCtxSynchronize() { CALL(need_context(); need_no_capture_in_context(); wait_for(end_of(current))); }

CUresult cuModuleLoadData(CUmodule *module, const void *image) { CALL(*module = load_module(image)); }
CUresult cuModuleUnload(CUmodule) { RELEASE(--resources); }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) { CALL(*function = find_kernel(module, name)); }
CUresult cuLaunchKernel(CUfunction function, unsigned a, unsigned b, unsigned c, unsigned x, unsigned y, unsigned z, unsigned,
                        CUstream stream, void **arguments, void **) {
    const Shape shape{{a, b, c}, {x, y, z}, stream};
    CALL(launch_kernel(function, shape, arguments), stream, priority_of(stream));
}
}
