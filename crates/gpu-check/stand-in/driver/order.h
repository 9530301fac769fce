// The order that CUDA promises between pieces of work, as vector clocks.
//
// A *task* is work that has been issued. A *queue* is a line of tasks, each after the one before: a stream,
// or a branch of a graph. A task's *clock* says how many tasks of each queue come before it.
//
// The host is not a queue. A task runs only when the host waits for it, so whatever has run comes before
// whatever the host does next, and the host's place in the order is simply the count `now`. All host threads
// share it, because the driver cannot see how they synchronise. That can hide a race, but never invents one.
#pragma once

namespace {
struct Queue;
// Work that CUDA leaves unordered runs in this order of its queues. By address, a race would show only now and then.
struct NewestFirst {
    bool operator()(const std::shared_ptr<Queue> &a, const std::shared_ptr<Queue> &b) const;
};
using Clock = std::map<std::shared_ptr<Queue>, size_t, NewestFirst>;

// It goes up whenever a task is issued or ends.
size_t now = 1;

struct Task {
    Work work;
    Clock after;
    size_t issued_at;
    // The pinned memory that it was given.
    std::set<std::shared_ptr<Allocation>> pinned;
};

size_t queues_made;

struct Queue {
    std::string name;
    CUcontext context;
    std::deque<Task> pending = {};
    size_t done = 0;
    size_t number = ++queues_made;

    size_t issued() const { return done + pending.size(); }
};

bool NewestFirst::operator()(const std::shared_ptr<Queue> &a, const std::shared_ptr<Queue> &b) const {
    return a->number > b->number;
}

std::shared_ptr<Queue> new_queue(std::string name) { return std::make_shared<Queue>(Queue{std::move(name), current}); }

// The queues that have pending tasks. A destroyed stream stays here until its work is done.
std::vector<std::shared_ptr<Queue>> busy;
// The hooks read this without the lock.
std::atomic<long> pending_tasks;

// Makes `clock` come after `other` too. What has run needs no entry, which keeps clocks small.
void join(Clock &clock, const Clock &other) {
    for (const auto &[queue, count] : other) clock[queue] = std::max(clock[queue], count);
    for (auto entry = clock.begin(); entry != clock.end();)
        entry = entry->first->done >= entry->second ? clock.erase(entry) : std::next(entry);
}

bool has_passed(const Clock &clock) {
    return std::all_of(clock.begin(), clock.end(), [](const auto &entry) { return entry.first->done >= entry.second; });
}

// The end of all work that has been issued in a context.
Clock end_of(CUcontext context) {
    Clock clock;
    for (const auto &queue : busy)
        if (queue->context == context) clock[queue] = queue->issued();
    return clock;
}
}  // namespace

extern "C" long stand_in_queued() {
    std::lock_guard guard(lock);
    long count = 0;
    for (const auto &queue : busy)
        for (const Task &task : queue->pending) count += task.work.kind < Work::EventWait;
    return count;
}
