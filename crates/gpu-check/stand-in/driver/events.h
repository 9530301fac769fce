// Events. A wait takes the event's latest record at the time of the call, and does nothing if there is none.
#pragma once

namespace {
using Time = std::chrono::steady_clock::time_point;

struct Event {
    bool is_timed;
    CUcontext context = current;
    // The latest record, and when that was reached. The time is null before the first record.
    Clock clock = {}, queried = {};
    std::shared_ptr<Time> time = nullptr;
    // If the latest record was in a capture, it stands only for these nodes.
    std::shared_ptr<Capture> capture = nullptr;
    Nodes frontier = {};
};

Handles<Event> events;

// Records an event as the next task of a queue.
void stamp(Event &event, const std::shared_ptr<Queue> &queue, Clock &clock) {
    event.time = std::make_shared<Time>();
    issue(queue, clock, {Work::EventRecord, "an event", {}, [time = event.time] { *time = std::chrono::steady_clock::now(); }});
    event.clock = clock;
    event.capture = nullptr;
}

void record_event(CUevent handle, CUstream on, unsigned flags) {
    Event &event = events.at(handle);
    Stream &stream = stream_of(on);
    if (event.context != stream.queue->context) throw CUDA_ERROR_INVALID_HANDLE;
    if (flags & CU_EVENT_RECORD_EXTERNAL) {
        if (!stream.capture) throw CUDA_ERROR_ILLEGAL_STATE;
        add_node(stream, {Work::EventRecord, "an event", {}, nullptr}, handle);
    } else if (stream.capture) {
        stream.capture->need_unspoilt();
        event.capture = stream.capture;
        event.frontier = stream.frontier;
    } else {
        stamp(event, stream.queue, next_on(stream));
    }
}

// A stream that waits for an event of a capture becomes part of that capture.
void wait_in_capture(Stream &stream, const Event &event) {
    if (event.capture->has_ended) {
        if (stream.capture) stream.capture->spoil(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
        throw CUDA_ERROR_CAPTURED_EVENT;
    }
    if (stream.kind == Stream::Legacy) event.capture->spoil(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream.capture && stream.capture != event.capture) {
        event.capture->is_spoilt = true;
        stream.capture->spoil(CUDA_ERROR_STREAM_CAPTURE_MERGE);
    }
    event.capture->need_unspoilt();
    stream.capture = event.capture;
    stream.frontier.insert(event.frontier.begin(), event.frontier.end());
}

void stream_wait(CUstream on, CUevent handle, unsigned flags) {
    const Event &event = events.at(handle);
    Stream &stream = stream_of(on);
    if (ignored_wait.is_due()) return;
    if (flags & CU_EVENT_WAIT_EXTERNAL) {
        if (!stream.capture) throw CUDA_ERROR_ILLEGAL_STATE;
        add_node(stream, {Work::EventWait, "a wait", {}, [] {}}, handle);
    } else if (event.capture) {
        wait_in_capture(stream, event);
    } else if (stream.capture) {
        if (event.time) stream.capture->spoil(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    } else {
        join(next_on(stream), event.clock);
    }
}

// An event that the host is about to wait for, or ask about.
Event &event_for_host(CUevent handle) {
    Event &event = events.at(handle);
    if (event.capture) event.capture->spoil(CUDA_ERROR_CAPTURED_EVENT);
    need_no_strict_capture();
    return event;
}

void host_wait(CUevent handle) {
    const Event &event = event_for_host(handle);
    if (!ignored_wait.is_due()) wait_for(event.clock);
}

Time time_of(CUevent handle) {
    const Event &event = event_for_host(handle);
    if (!event.is_timed || !event.time) throw CUDA_ERROR_INVALID_HANDLE;
    if (!has_passed(event.clock)) throw CUDA_ERROR_NOT_READY;
    return *event.time;
}

float milliseconds_between(CUevent first, CUevent second) {
    return std::chrono::duration<float, std::milli>(time_of(second) - time_of(first)).count();
}

// For the record of calls.
bool is_timed(CUevent handle) {
    std::lock_guard guard(lock);
    return events.at(handle).is_timed;
}
}  // namespace

extern "C" {
CUresult cuEventCreate(CUevent *event, unsigned flags) { CALL(need_context(); events.make(event, {!(flags & CU_EVENT_DISABLE_TIMING)})); }
CUresult cuEventDestroy(CUevent event) { RELEASE(events.destroy(event)); }
CUresult cuEventRecord(CUevent event, CUstream stream) { CALL(record_event(event, stream, 0), stream, event, is_timed(event)); }
CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    CALL(record_event(event, stream, flags), stream, event, is_timed(event), flags);
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) { CALL(stream_wait(stream, event, flags), stream, event); }
CUresult cuEventSynchronize(CUevent event) { CALL(host_wait(event), event); }
CUresult cuEventQuery(CUevent handle) { CALL(Event &event = event_for_host(handle); poll(event.clock, event.queried), handle); }
CUresult cuEventElapsedTime(float *time, CUevent first, CUevent second) { CALL(*time = milliseconds_between(first, second)); }
CUresult cuEventElapsedTime_v2(float *time, CUevent first, CUevent second) { CALL(*time = milliseconds_between(first, second)); }
}
