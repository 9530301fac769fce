// Issuing tasks, and running them as late as possible: when the host waits, and only those that it waits for.
#pragma once

namespace {
// How long a wait goes on while other ranks give it nothing to do. Then it is taken for a deadlock.
constexpr auto PATIENCE = std::chrono::seconds(60);
constexpr useconds_t MICROSECONDS_BETWEEN_LOOKS = 100;

// Adds a task to the end of a queue, and moves the clock on past it.
void issue(const std::shared_ptr<Queue> &queue, Clock &clock, const Work &work) {
    auto pinned = watch(work);
    if (queue->pending.empty()) busy.push_back(queue);
    join(clock, {{queue, queue->issued()}});
    queue->pending.push_back({work, clock, ++now, std::move(pinned)});
    ++pending_tasks;
    clock[queue] = queue->issued();
}

void run_first(const std::shared_ptr<Queue> &queue) {
    const Task task = std::move(queue->pending.front());
    queue->pending.pop_front();
    if (queue->pending.empty()) busy.erase(std::find(busy.begin(), busy.end(), queue));
    --pending_tasks;

    auto deed = std::make_unique<Deed>();
    deed->name = task.work.name;
    deed->queue = queue;
    deed->place = ++queue->done;
    before_running(task);
    running = &deed->footprint;
    try {
        task.work.run();
    } catch (CUresult fault) {
        sticky = fault;
    }
    running = nullptr;
    after_running(task, std::move(deed));
}

// Runs what comes before `clock`, and returns false if some of that must wait for another rank.
bool advance(const Clock &clock) {
    bool has_arrived = true;
    for (const auto &[queue, count] : clock) {
        while (queue->done < count) {
            if (sticky != CUDA_SUCCESS) throw sticky;
            const Task &first = queue->pending.front();
            // The first task's own clock names its queue only up to the task before it, so this ends.
            if (!advance(first.after) || (first.work.is_ready && !first.work.is_ready())) break;
            run_first(queue);
        }
        has_arrived &= queue->done >= count;
    }
    if (sticky != CUDA_SUCCESS) throw sticky;
    return has_arrived;
}

// Makes the host wait. The caller holds the lock once, and other threads may make calls in the meantime.
void wait_for(const Clock clock) {
    if (running) misuse("a host function waits for the GPU");
    const auto deadline = std::chrono::steady_clock::now() + PATIENCE;
    while (!advance(clock)) {
        if (std::chrono::steady_clock::now() > deadline) misuse("a deadlock: the host waits for a message that never comes");
        lock.unlock();
        usleep(MICROSECONDS_BETWEEN_LOOKS);
        lock.lock();
    }
}

// A query. Pending work is not done when it is first asked about, and runs when it is asked about again.
void poll(const Clock &clock, Clock &asked_before) {
    Clock pending;
    join(pending, clock);
    join(asked_before, {});
    if (pending.empty() || (pending == asked_before && advance(pending))) return;
    asked_before = pending;
    throw CUDA_ERROR_NOT_READY;
}
}  // namespace
