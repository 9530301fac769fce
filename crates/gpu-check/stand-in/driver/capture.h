// Graphs in the making, and the calls that a capture forbids. Nothing runs in a capture: work becomes nodes.
#pragma once

namespace {
// Indices of nodes.
using Nodes = std::set<size_t>;

struct Node {
    Work work;
    Nodes after;
    // The stream that it was captured from. Nodes from one stream are ordered, so they can share a queue.
    const void *stream;
    int priority;
    // For the two kinds of node that record or wait for an event outside the graph.
    CUevent event;
    // The memory that it was given. A graph keeps only the addresses.
    std::vector<std::weak_ptr<Allocation>> memory = {};
};

using Graph = std::vector<Node>;

struct Capture {
    long id;
    const void *origin;
    CUcontext context;
    CUstreamCaptureMode mode;
    pid_t thread;
    Graph graph = {};
    bool is_spoilt = false, has_ended = false;

    // Fails the call, and with it the capture.
    [[noreturn]] void spoil(CUresult error) {
        is_spoilt = true;
        throw error;
    }

    void need_unspoilt() const {
        if (is_spoilt) throw CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }

    // These nodes, and all that come before them.
    Nodes with_ancestors(Nodes nodes) const {
        for (size_t node = graph.size(); node--;)
            if (nodes.count(node)) nodes.insert(graph[node].after.begin(), graph[node].after.end());
        return nodes;
    }
};

// Those that have begun and not ended.
std::set<std::shared_ptr<Capture>> captures;
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// For a call that allocates, frees or blocks, and so would be missing from a graph.
void need_no_strict_capture() {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
    for (const auto &capture : captures) {
        const bool is_own = capture->thread == gettid() && capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        const bool is_global = capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (is_own || is_global) capture->spoil(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
}

// For a wait on the whole context, which would include the captured streams of any thread, in any mode.
void need_no_capture_in_context() {
    for (const auto &capture : captures)
        if (capture->context == current) capture->spoil(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}
}  // namespace
