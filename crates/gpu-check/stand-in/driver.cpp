// A stand-in for the CUDA driver, for tests only. It records every call, and can make any one fail.
//
// It is as hostile as the rules allow. Streams run nothing until the host waits, and then only what
// that wait needs, so a missing sync gives stale data. GPU addresses fault if the host uses them.
//
// STAND_IN_GPUS is the number of GPUs (2), and STAND_IN_MEMORY the most bytes in one allocation.
#include <cuda.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <dlfcn.h>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "stand_in.h"

namespace {
using Clock = std::chrono::steady_clock;

struct Queue {
    std::deque<std::function<void()>> work;
    size_t done = 0;
    int priority = 0;

    size_t issued() const { return done + work.size(); }
    void run(size_t until) {
        while (done < until) {
            auto next = std::move(work.front());
            work.pop_front();
            ++done;
            next();
        }
    }
};

struct Event {
    bool timed;
    std::shared_ptr<Queue> queue;
    size_t place = 0;
    std::shared_ptr<Clock::time_point> time;
};

std::recursive_mutex lock;
std::map<const void *, std::shared_ptr<Queue>> streams{{nullptr, std::make_shared<Queue>()}};
std::map<const void *, Event> events;
std::map<uintptr_t, size_t> memory;
long modules, contexts, handles, calls, fail_at = -1;
bool recording;
std::string record;
CUresult sticky = CUDA_SUCCESS;
thread_local CUcontext current;

long setting(const char *name, long otherwise) { return getenv(name) ? atol(getenv(name)) : otherwise; }
template <class Handle> Handle fresh() { return reinterpret_cast<Handle>(++handles + 100); }

[[noreturn]] void misuse(const char *what) {
    fprintf(stderr, "the stand-in driver was misused: %s\n", what);
    abort();
}

template <class Map> auto &find(Map &map, const void *handle) {
    if (!map.count(handle)) misuse("a stream or an event does not exist");
    return map.at(handle);
}

bool allocated(uintptr_t address, size_t bytes) {
    auto after = memory.upper_bound(address);
    return after != memory.begin() && address + bytes <= std::prev(after)->first + std::prev(after)->second;
}

// The real memory behind an address, which must have `bytes` if it is on the GPU.
char *reach(uintptr_t address, size_t bytes) {
    if ((address & ON_GPU) && !allocated(address, bytes)) misuse("an address is outside every allocation");
    return reinterpret_cast<char *>(address & ~ON_GPU);
}

void run_all() {
    for (auto &stream : streams) stream.second->run(stream.second->issued());
}

// One call: `line` is what the record shows. A release takes effect even if it reports an error.
template <class Body> CUresult call(const std::string &line, Body body, bool release = false) {
    std::lock_guard guard(lock);
    if (recording) record += line + "\n";
    CUresult result = calls++ == fail_at ? CUDA_ERROR_UNKNOWN : sticky;
    try {
        if (result == CUDA_SUCCESS || release) body();
    } catch (CUresult error) {
        if (error == CUDA_ERROR_LAUNCH_FAILED) sticky = error;
        return error;
    }
    return result;
}

template <class... Values> std::string words(const char *name, Values... values) {
    return (std::string(name) + ... + (" " + std::to_string((long)values)));
}

void need_context() {
    if (!current) throw CUDA_ERROR_INVALID_CONTEXT;
}

uintptr_t allocate(size_t bytes, uintptr_t tag) {
    need_context();
    if (bytes > size_t(setting("STAND_IN_MEMORY", 1L << 32))) throw CUDA_ERROR_OUT_OF_MEMORY;
    void *start = nullptr;
    if (bytes == 0 || posix_memalign(&start, 256, bytes)) throw CUDA_ERROR_INVALID_VALUE;
    memory[uintptr_t(start) | tag] = bytes;
    return uintptr_t(memset(start, 0xff, bytes)) | tag;
}

void release(uintptr_t address) {
    if (sticky == CUDA_SUCCESS) run_all();
    if (!memory.erase(address)) misuse("memory is freed twice");
    free(reinterpret_cast<void *>(address & ~ON_GPU));
}
}  // namespace

#define CALL(body, ...) return call(words(__func__, ##__VA_ARGS__), [&] { body; })
#define RELEASE(body) return call(__func__, [&] { body; }, true)
#undef cuEventElapsedTime

extern "C" {
// The calls since the last time, a line each. Nothing is recorded until the first time.
const char *stand_in_record() {
    static std::string taken;
    recording = true;
    return (taken = std::move(record), record.clear(), taken.c_str());
}

// Makes the call after `count` more fail, and returns whether the last such call was reached.
bool stand_in_fail_after(long count) {
    bool reached = calls > fail_at;
    return fail_at = count < 0 ? -1 : calls + count, reached;
}

long stand_in_resources() { return streams.size() - 1 + events.size() + memory.size() + modules + contexts; }

long stand_in_queued() {
    long count = 0;
    for (auto &stream : streams) count += stream.second->work.size();
    return count;
}

void stand_in_trap() { throw CUDA_ERROR_LAUNCH_FAILED; }

void *stand_in_reach(const void *address) {
    std::lock_guard guard(lock);
    if (address && !allocated(uintptr_t(address), 0)) misuse("a kernel gets an address that is neither on the GPU nor pinned");
    return reach(uintptr_t(address), 0);
}

void stand_in_enqueue(void *stream, std::function<void()> work) {
    std::lock_guard guard(lock);
    find(streams, stream)->work.push_back(std::move(work));
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory"
            : error == CUDA_ERROR_NO_DEVICE   ? "no CUDA-capable device is detected"
            : error == CUDA_ERROR_UNKNOWN     ? "planted error"
                                              : "launch failure";
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned) { CALL(if (setting("STAND_IN_GPUS", 2) == 0) throw CUDA_ERROR_NO_DEVICE); }
CUresult cuDeviceGetCount(int *count) { CALL(*count = setting("STAND_IN_GPUS", 2)); }
CUresult cuDeviceGet(CUdevice *device, int index) { CALL(*device = index); }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { CALL(snprintf(name, size, "Stand-in %d", device)); }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute what, CUdevice) {
    CALL(*value = what == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { CALL(++contexts; *context = CUcontext(device + 1L)); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { RELEASE(--contexts); }
CUresult cuCtxGetCurrent(CUcontext *context) { CALL(*context = current); }
CUresult cuCtxSetCurrent(CUcontext context) { CALL(current = context); }
CUresult cuCtxGetDevice(CUdevice *device) { CALL(need_context(); *device = long(current) - 1); }
CUresult cuCtxSynchronize() { CALL(run_all()); }
CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) { CALL(*least = 0; *greatest = -5); }

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    if (flags != CU_STREAM_NON_BLOCKING) misuse("a stream would wait for the default stream");
    CALL(need_context(); (streams[*stream = fresh<CUstream>()] = std::make_shared<Queue>())->priority = priority);
}
CUresult cuStreamGetPriority(CUstream stream, int *priority) { CALL(*priority = find(streams, stream)->priority); }
CUresult cuStreamDestroy(CUstream stream) { RELEASE(find(streams, stream); streams.erase(stream)); }
CUresult cuStreamSynchronize(CUstream stream) { CALL(auto queue = find(streams, stream); queue->run(queue->issued()), stream); }
CUresult cuStreamWaitEvent(CUstream stream, CUevent handle, unsigned) {
    auto hold = [&] {
        stand_in_enqueue(stream, [event = find(events, handle)] { event.queue->run(event.place); });
    };
    CALL(if (!find(events, handle).queue) misuse("an event is awaited before it is recorded"); hold(), stream, handle);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CALL(need_context(); events[*event = fresh<CUevent>()].timed = !(flags & CU_EVENT_DISABLE_TIMING));
}
CUresult cuEventDestroy(CUevent event) { RELEASE(find(events, event); events.erase(event)); }
CUresult cuEventRecord(CUevent handle, CUstream stream) {
    std::lock_guard guard(lock);
    Event &event = find(events, handle);
    auto mark = [&] {
        event.time = std::make_shared<Clock::time_point>();
        stand_in_enqueue(stream, [time = event.time] { *time = Clock::now(); });
        event.place = (event.queue = find(streams, stream))->issued();
    };
    CALL(mark(), stream, handle, event.timed);
}
CUresult cuEventSynchronize(CUevent handle) {
    CALL(auto event = find(events, handle); if (event.queue) event.queue->run(event.place), handle);
}
CUresult cuEventElapsedTime(float *milliseconds, CUevent first, CUevent second) {
    auto time = [](const Event &event) {
        if (!event.timed || !event.queue) throw CUDA_ERROR_INVALID_HANDLE;
        if (event.queue->done < event.place) throw CUDA_ERROR_NOT_READY;
        return *event.time;
    };
    CALL(*milliseconds = std::chrono::duration<float>(time(find(events, second)) - time(find(events, first))).count() * 1e3f);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) { CALL(*address = allocate(bytes, ON_GPU)); }
CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned) { CALL(*address = (void *)allocate(bytes, 0)); }
CUresult cuMemFree(CUdeviceptr address) { RELEASE(release(address)); }
CUresult cuMemFreeHost(void *address) { RELEASE(release(uintptr_t(address))); }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    // The real driver is done with memory that is not pinned by the time it returns.
    auto copy = [&] {
        stand_in_enqueue(stream, std::bind(memmove, reach(to, bytes), reach(from, bytes), bytes));
        if (!allocated(to, 0) || !allocated(from, 0)) streams[stream]->run(streams[stream]->issued());
    };
    CALL(copy(), stream);
}

// The image is the path of a shared library, which the stand-in for NVRTC built.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    CALL(if (!(*module = CUmodule(dlopen((const char *)image, RTLD_NOW)))) misuse(dlerror()); ++modules);
}
CUresult cuModuleUnload(CUmodule) { RELEASE(--modules); }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    CALL(if (!(*function = CUfunction(dlsym(module, (std::string("launch_") + name).c_str())))) throw CUDA_ERROR_NOT_FOUND);
}
CUresult cuLaunchKernel(CUfunction function, unsigned a, unsigned b, unsigned c, unsigned x, unsigned y, unsigned z, unsigned,
                        CUstream stream, void **arguments, void **) {
    std::lock_guard guard(lock);
    if (!a || !b || !c || a >> 31 || (b | c) >> 16 || x * y * z == 0 || x * y * z > 1024) return CUDA_ERROR_INVALID_VALUE;
    Shape shape{{a, b, c}, {x, y, z}, stream};
    CALL(reinterpret_cast<void (*)(Shape, void **)>(function)(shape, arguments), stream, find(streams, stream)->priority);
}
}
