// The calls that capture a graph, look into it, instantiate it, update it and launch it.
// A launch runs the work as it was captured, with the same arguments, ordered only by the graph's edges.
#pragma once

namespace {
struct Executable {
    Graph graph;
    bool uses_priorities;
    // The end of its latest launch, which the next one follows.
    Clock launched = {};
};

Handles<std::shared_ptr<Graph>> graphs;
Handles<Executable> executables;

// While a capture lasts, its graph has the capture's id for a handle.
const Graph &graph_of(CUgraph handle) {
    for (const auto &capture : captures)
        if (capture->id == long(handle)) return capture->graph;
    return *graphs.at(handle);
}

void begin_capture(CUstream handle, CUstreamCaptureMode mode) {
    Stream &stream = stream_of(handle);
    if (stream.kind == Stream::Legacy) throw CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream.capture) throw CUDA_ERROR_ILLEGAL_STATE;
    stream.capture = std::make_shared<Capture>(Capture{fresh_handle(), &stream, stream.queue->context, mode, gettid()});
    captures.insert(stream.capture);
}

void end_capture(CUstream handle, CUgraph *graph) {
    Stream &origin = stream_of(handle);
    const std::shared_ptr<Capture> capture = origin.capture;
    *graph = nullptr;
    if (!capture) throw CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != &origin) capture->spoil(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != gettid())
        capture->spoil(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);

    const bool is_joined = capture->with_ancestors(origin.frontier).size() == capture->graph.size();
    for (Stream *stream : all_streams()) {
        if (stream->capture != capture) continue;
        stream->capture = nullptr;
        stream->frontier.clear();
    }
    capture->has_ended = true;
    captures.erase(capture);
    capture->need_unspoilt();
    if (!is_joined) throw CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    graphs.make(graph, std::make_shared<Graph>(std::move(capture->graph)));
}

CUstreamCaptureStatus status_of(const Stream &stream) {
    if (!stream.capture) return CU_STREAM_CAPTURE_STATUS_NONE;
    return stream.capture->is_spoilt ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

// A node's handle holds its index and its kind, which is all that can be asked about it.
constexpr size_t NODE_KINDS = 8;
CUgraphNode handle_of(const Graph &graph, size_t node) { return CUgraphNode((node + 1) * NODE_KINDS + graph[node].work.kind); }

void describe_capture(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph, const CUgraphNode **after, size_t *count) {
    thread_local std::vector<CUgraphNode> frontier;
    const Stream &stream = stream_of(handle);
    *status = status_of(stream);
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
    frontier.clear();
    for (size_t node : stream.frontier) frontier.push_back(handle_of(stream.capture->graph, node));
    if (id) *id = stream.capture->id;
    if (graph) *graph = CUgraph(stream.capture->id);
    if (after) *after = frontier.data();
    if (count) *count = frontier.size();
}

// As the driver answers with a list: only the count if there is no room, and else as many as fit.
void give(const std::vector<CUgraphNode> &list, CUgraphNode *room, size_t *count) {
    *count = room ? std::min(*count, list.size()) : list.size();
    if (room) std::copy_n(list.begin(), *count, room);
}

void list_nodes(const Graph &graph, CUgraphNode *room, size_t *count) {
    std::vector<CUgraphNode> nodes;
    for (size_t node = 0; node < graph.size(); node++) nodes.push_back(handle_of(graph, node));
    give(nodes, room, count);
}

void list_edges(const Graph &graph, CUgraphNode *room_for_starts, CUgraphNode *room_for_ends, size_t *count) {
    std::vector<CUgraphNode> starts, ends;
    for (size_t node = 0; node < graph.size(); node++) {
        for (size_t earlier : graph[node].after) {
            starts.push_back(handle_of(graph, earlier));
            ends.push_back(handle_of(graph, node));
        }
    }
    give(starts, room_for_starts, count);
    give(ends, room_for_ends, count);
}

void instantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    executables.make(executable, {*graphs.at(graph), (flags & CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY) != 0});
}

// Whether each of the two ends of a copy is GPU, pinned or pageable memory.
std::vector<int> memory_types(const Work &copy) {
    std::vector<int> types;
    for (const void *address : copy.addresses) {
        const auto allocation = allocation_of(address);
        types.push_back(allocation ? allocation->is_on_gpu : -1);
    }
    return types;
}

CUgraphExecUpdateResult compare(const Executable &executable, const Graph &graph) {
    if (executable.graph.size() != graph.size()) return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    for (size_t node = 0; node < graph.size(); node++) {
        const Node &old = executable.graph[node], &fresh = graph[node];
        if (old.after != fresh.after) return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
        if (old.work.kind != fresh.work.kind) return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
        if (executable.uses_priorities && old.priority != fresh.priority) return CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED;
        if (old.work.kind == Work::Copy && memory_types(old.work) != memory_types(fresh.work))
            return CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
    }
    return CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

// Launches that were issued before keep the old work.
void update(Executable &executable, const Graph &graph, CUgraphExecUpdateResultInfo *info) {
    *info = {compare(executable, graph), nullptr, nullptr};
    if (info->result != CU_GRAPH_EXEC_UPDATE_SUCCESS) throw CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    executable.graph = graph;
}

void launch(Executable &executable, CUstream handle) {
    Stream &stream = stream_of(handle);
    if (stream.capture) stream.capture->spoil(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    Clock start = next_on(stream);
    join(start, executable.launched);

    std::map<const void *, std::shared_ptr<Queue>> branches;
    std::vector<Clock> ends;
    for (const Node &node : executable.graph) {
        for (const auto &memory : node.memory)
            if (memory.expired()) misuse("a graph uses memory that has been freed");
        auto &branch = branches[node.stream];
        if (!branch) branch = new_queue(words("a graph's branch", branches.size()));
        Clock clock = start;
        for (size_t earlier : node.after) join(clock, ends[earlier]);
        if (node.work.kind == Work::EventWait) {
            if (events.at(node.event).capture) throw CUDA_ERROR_CAPTURED_EVENT;
            join(clock, events.at(node.event).clock);
        }
        if (node.work.kind == Work::EventRecord) stamp(events.at(node.event), branch, clock);
        else issue(branch, clock, node.work);
        join(stream.clock, clock);
        ends.push_back(std::move(clock));
    }
    executable.launched = stream.clock;
}

// For the record of calls: how many of the nodes run with high priority.
long urgent_nodes(CUgraphExec handle) {
    std::lock_guard guard(lock);
    const Executable &executable = executables.at(handle);
    const auto is_urgent = [&](const Node &node) { return executable.uses_priorities && node.priority != LOWEST_PRIORITY; };
    return std::count_if(executable.graph.begin(), executable.graph.end(), is_urgent);
}
}  // namespace

extern "C" {
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) { CALL(begin_capture(stream, mode), stream, mode); }
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    // Even a call that is made to fail ends the capture, and then it hands out no graph.
    const CUresult result = call(words(__func__, stream), [&] { end_capture(stream, graph); }, true);
    std::lock_guard guard(lock);
    if (result != CUDA_SUCCESS && *graph) graphs.destroy(std::exchange(*graph, nullptr));
    return result;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) { CALL(std::swap(*mode, thread_mode)); }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) { CALL(*status = status_of(stream_of(stream)), stream); }
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **after, size_t *count) {
    CALL(describe_capture(stream, status, id, graph, after, count), stream);
}
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **after, const CUgraphEdgeData **, size_t *count) {
    CALL(describe_capture(stream, status, id, graph, after, count), stream);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) { CALL(list_nodes(graph_of(graph), nodes, count)); }
CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, size_t *count) { CALL(list_edges(graph_of(graph), from, to, count)); }
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) { CALL(*type = CUgraphNodeType(size_t(node) % NODE_KINDS)); }
CUresult cuGraphDestroy(CUgraph graph) { RELEASE(graphs.destroy(graph)); }

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    CALL(instantiate(executable, graph, flags), flags);
}
CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) { CALL(executables.at(executable); stream_of(stream), stream, executable); }
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    CALL(launch(executables.at(executable), stream), stream, executable, urgent_nodes(executable));
}
CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *info) {
    CALL(update(executables.at(executable), *graphs.at(graph), info), executable);
}
CUresult cuGraphExecDestroy(CUgraphExec executable) { RELEASE(executables.destroy(executable)); }
}
