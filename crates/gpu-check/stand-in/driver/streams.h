// Streams. The legacy default stream and the blocking streams of a context wait for each other's earlier work.
// A non-blocking stream waits for nothing but what it is told to. Priorities are recorded, and change no order.
#pragma once

namespace {
constexpr int LOWEST_PRIORITY = 0, HIGHEST_PRIORITY = -5;

struct Stream {
    enum Kind { Legacy, Blocking, NonBlocking } kind;
    int priority;
    std::shared_ptr<Queue> queue;
    // What its next work comes after, and what the latest query was about.
    Clock clock = {}, queried = {};
    // In a capture, the nodes that its next work comes after.
    std::shared_ptr<Capture> capture = nullptr;
    Nodes frontier = {};
};

Handles<Stream> streams;
// The default streams, by context and thread. Thread 0 stands for the legacy stream, which all share.
std::map<std::pair<CUcontext, pid_t>, Stream> default_streams;
thread_local int last_error;

Stream &default_stream(CUcontext context, pid_t thread) {
    const auto [entry, is_new] = default_streams.try_emplace({context, thread});
    if (is_new) {
        const Queue queue{thread ? "a thread's default stream" : "the default stream", context};
        entry->second = {thread ? Stream::Blocking : Stream::Legacy, LOWEST_PRIORITY, std::make_shared<Queue>(queue)};
    }
    return entry->second;
}

Stream &stream_of(const void *handle) {
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) return streams.at(handle);
    need_context();
    return default_stream(current, handle == CU_STREAM_PER_THREAD ? gettid() : 0);
}

std::vector<Stream *> all_streams() {
    std::vector<Stream *> all;
    for (auto &entry : streams.live) all.push_back(&entry.second);
    for (auto &entry : default_streams) all.push_back(&entry.second);
    return all;
}

// The clock of a stream that is not capturing, after the waits that are implied.
Clock &next_on(Stream &stream) {
    const CUcontext context = stream.queue->context;
    if (stream.kind == Stream::Blocking) join(stream.clock, default_stream(context, 0).clock);
    if (stream.kind != Stream::Legacy) return stream.clock;
    for (Stream *other : all_streams()) {
        if (other->kind != Stream::Blocking || other->queue->context != context) continue;
        if (other->capture) other->capture->spoil(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        join(stream.clock, other->clock);
    }
    return stream.clock;
}

void add_node(Stream &stream, const Work &work, CUevent event = nullptr) {
    stream.capture->need_unspoilt();
    Graph &graph = stream.capture->graph;
    graph.push_back({work, stream.frontier, &stream, work.kind == Work::Kernel ? stream.priority : LOWEST_PRIORITY, event});
    for (const void *address : work.addresses)
        if (const auto allocation = allocation_of(address, 1)) graph.back().memory.push_back(allocation);
    stream.frontier = {graph.size() - 1};
}

void submit(const void *handle, const Work &work) {
    Stream &stream = stream_of(handle);
    if (stream.capture) add_node(stream, work);
    else issue(stream.queue, next_on(stream), work);
}

// A stream that the host is about to wait for, or ask about.
Stream &stream_for_host(const void *handle) {
    Stream &stream = stream_of(handle);
    if (stream.capture) stream.capture->spoil(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    need_no_strict_capture();
    return stream;
}

void query(const void *handle) {
    Stream &stream = stream_for_host(handle);
    if (!setting("STAND_IN_NARROW_QUERY", 0)) return poll(next_on(stream), stream.queried);
    poll({{stream.queue, stream.queue->issued()}}, stream.queried);
}

void create_stream(CUstream *handle, unsigned flags, int priority) {
    need_context();
    const auto kind = flags & CU_STREAM_NON_BLOCKING ? Stream::NonBlocking : Stream::Blocking;
    Stream &stream = streams.make(handle, {kind, std::clamp(priority, HIGHEST_PRIORITY, LOWEST_PRIORITY), nullptr});
    stream.queue = new_queue(words("stream", *handle));
}

void destroy_stream(CUstream handle) {
    Stream &stream = streams.at(handle);
    if (stream.capture) misuse("a stream is destroyed during its capture");
    // Its work goes on, and the default stream still waits for that.
    if (stream.kind == Stream::Blocking) join(default_stream(stream.queue->context, 0).clock, stream.clock);
    streams.destroy(handle);
}
}  // namespace

extern "C" {
int stand_in_submit(void *stream, const Work &work) {
    std::lock_guard guard(lock);
    try {
        submit(stream, work);
        return CUDA_SUCCESS;
    } catch (CUresult error) {
        return last_error = error;
    }
}

long stand_in_capture_of(void *stream) {
    std::lock_guard guard(lock);
    const auto &capture = stream_of(stream).capture;
    return capture ? capture->id : 0;
}

int stand_in_last_error() { return std::exchange(last_error, CUDA_SUCCESS); }

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) { CALL(*least = LOWEST_PRIORITY; *greatest = HIGHEST_PRIORITY); }
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { CALL(create_stream(stream, flags, LOWEST_PRIORITY)); }
CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) { CALL(create_stream(stream, flags, priority)); }
CUresult cuStreamDestroy(CUstream stream) { RELEASE(destroy_stream(stream)); }
CUresult cuStreamGetPriority(CUstream stream, int *priority) { CALL(*priority = stream_of(stream).priority); }
CUresult cuStreamGetFlags(CUstream stream, unsigned *flags) { CALL(*flags = stream_of(stream).kind == Stream::NonBlocking); }
CUresult cuStreamSynchronize(CUstream stream) { CALL(wait_for(next_on(stream_for_host(stream))), stream); }
CUresult cuStreamQuery(CUstream handle) { CALL(query(handle), handle); }
CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) { CALL(*context = stream_of(stream).queue->context); }

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *user) {
    const Work work{Work::HostFunction, "a host function", {}, [=] { function(user); }};
    CALL(submit(stream, work), stream);
}
}
