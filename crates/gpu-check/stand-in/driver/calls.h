// What every call goes through: one lock, the record, and planted errors. A body fails by throwing a CUresult.
#pragma once

namespace {
std::recursive_mutex lock;
// Handles and allocations that have not been released.
long resources;
bool is_recording;
std::string record;
// After a fault in a kernel, every call fails with this.
CUresult sticky = CUDA_SUCCESS;
thread_local CUcontext current;

// Picks out one of the times that something happens.
struct Countdown {
    long seen = 0, chosen = -1;

    bool is_due() { return seen++ == chosen; }
    // Returns whether the time that was chosen before has come.
    bool choose(long after) {
        const bool was_reached = seen > chosen;
        chosen = after < 0 ? -1 : seen + after;
        return was_reached;
    }
} planted_error, ignored_wait;

long setting(const char *name, long otherwise) { return getenv(name) ? atol(getenv(name)) : otherwise; }

// For mistakes after which a real driver's behaviour is undefined.
[[noreturn]] void misuse(const char *what) {
    fprintf(stderr, "the stand-in driver was misused: %s\n", what);
    abort();
}

// A device's primary context. It ends when its last user releases it.
struct Context {
    long users = 0, id = 0;
};
std::map<CUcontext, Context> contexts;

void need_context() {
    if (!current) throw CUDA_ERROR_INVALID_CONTEXT;
    if (contexts[current].users == 0) throw CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

// No handle is used twice, so a stale one is always noticed. Small numbers stand for the default streams.
long fresh_handle() {
    static long latest = 100;
    return ++latest;
}

// The objects of one kind.
template <class Object> struct Handles {
    std::map<const void *, Object> live;

    template <class Handle> Object &make(Handle *handle, Object object) {
        *handle = reinterpret_cast<Handle>(fresh_handle());
        ++resources;
        return live.emplace(*handle, std::move(object)).first->second;
    }
    Object &at(const void *handle) {
        if (!live.count(handle)) misuse("a stream, an event or a graph does not exist");
        return live.at(handle);
    }
    void destroy(const void *handle) {
        at(handle);
        live.erase(handle);
        --resources;
    }
};

// One call, whose `line` the record shows. A release takes effect even if it reports an error.
CUresult call(const std::string &line, const std::function<void()> &body, bool is_release = false) {
    std::lock_guard guard(lock);
    if (is_recording) record += line + "\n";
    const CUresult result = planted_error.is_due() ? CUDA_ERROR_UNKNOWN : sticky;
    try {
        if (result == CUDA_SUCCESS || is_release) body();
    } catch (CUresult error) {
        if (error == CUDA_ERROR_LAUNCH_FAILED) sticky = error;
        return error;
    }
    return result;
}

template <class... Values> std::string words(const char *name, Values... values) {
    return (std::string(name) + ... + (" " + std::to_string((long)values)));
}

const char *describe(CUresult error) {
    switch (error) {
        case CUDA_SUCCESS: return "no error";
        case CUDA_ERROR_INVALID_VALUE: return "invalid argument";
        case CUDA_ERROR_OUT_OF_MEMORY: return "out of memory";
        case CUDA_ERROR_NO_DEVICE: return "no CUDA-capable device is detected";
        case CUDA_ERROR_INVALID_DEVICE: return "there is no such device";
        case CUDA_ERROR_INVALID_CONTEXT: return "no context is current";
        case CUDA_ERROR_CONTEXT_IS_DESTROYED: return "the context has been destroyed";
        case CUDA_ERROR_INVALID_HANDLE: return "the handle does not suit the call";
        case CUDA_ERROR_ILLEGAL_STATE: return "the call is not allowed in this state";
        case CUDA_ERROR_NOT_FOUND: return "there is no such symbol";
        case CUDA_ERROR_NOT_READY: return "the work has not finished";
        case CUDA_ERROR_LAUNCH_FAILED: return "launch failure";
        case CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED: return "the call is not allowed during a capture";
        case CUDA_ERROR_STREAM_CAPTURE_INVALIDATED: return "an earlier error spoilt the capture";
        case CUDA_ERROR_STREAM_CAPTURE_MERGE: return "the call would merge two captures";
        case CUDA_ERROR_STREAM_CAPTURE_UNMATCHED: return "the capture began on another stream";
        case CUDA_ERROR_STREAM_CAPTURE_UNJOINED: return "a stream of the capture was not joined back";
        case CUDA_ERROR_STREAM_CAPTURE_ISOLATION: return "the capture would depend on work outside it";
        case CUDA_ERROR_STREAM_CAPTURE_IMPLICIT: return "the default stream would depend on a capture";
        case CUDA_ERROR_CAPTURED_EVENT: return "the event was last recorded in a capture";
        case CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD: return "the capture began in another thread";
        case CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE: return "the graph differs too much for an update";
        case CUDA_ERROR_UNKNOWN: return "planted error";
        default: return nullptr;
    }
}
}  // namespace

// The arguments after the body are shown in the record.
#define CALL(body, ...) return call(words(__func__, ##__VA_ARGS__), [&] { body; })
#define RELEASE(body) return call(__func__, [&] { body; }, true)

extern "C" {
const char *stand_in_record() {
    static std::string taken;
    std::lock_guard guard(lock);
    is_recording = true;
    taken = std::exchange(record, "");
    return taken.c_str();
}

bool stand_in_fail_after(long count) { return planted_error.choose(count); }
bool stand_in_ignore_wait_after(long count) { return ignored_wait.choose(count); }
long stand_in_resources() { return resources; }
void stand_in_trap() { throw CUDA_ERROR_LAUNCH_FAILED; }
bool stand_in_has_context() { return current; }

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = describe(error);
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
}
