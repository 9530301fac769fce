// The check for races: two conflicting accesses, neither of which is ordered before the other.
//
// When a task has run, its footprint is compared with those of earlier ones that it does not follow.
// A race with a task that never runs is not seen, so a test ends by waiting for everything.
//
// Copies, memsets and instrumented code (see hooks.h) report every access. Other host code, such as Rust or
// Python, is seen in part. Its writes to pinned memory that pending work was given show as changed bytes. Its
// reads are not seen, but one that comes too early always gets the old data.
#pragma once

namespace {
// As ThreadSanitizer's.
constexpr int STATUS_AFTER_RACES = 66;
constexpr long MOST_REPORTS = 5;

// What a task did, or what the host did between two calls.
struct Deed {
    const char *name = "the host";
    // The task's queue, and its place there, from 1. The host has none.
    std::shared_ptr<Queue> queue;
    size_t place = 0, ended_at = 0;
    Footprint footprint;

    bool comes_before(const Task &task) const {
        const auto known = queue ? task.after.find(queue) : task.after.end();
        return ended_at <= task.issued_at || (known != task.after.end() && known->second >= place);
    }
};

// The deeds that some pending task does not follow.
std::vector<std::unique_ptr<Deed>> recent;
std::unique_ptr<Deed> host_deed;
// The pinned memory that pending tasks were given.
std::set<std::shared_ptr<Allocation>> watched;
long unclaimed_races, all_races;

bool are_races_allowed() { return getenv("STAND_IN_RACES") && !strcmp(getenv("STAND_IN_RACES"), "allow"); }

void report_race(const Deed &first, const Deed &second, const char *address) {
    ++unclaimed_races;
    if (++all_races > MOST_REPORTS || are_races_allowed()) return;
    const auto who = [](const Deed &deed) { return deed.name + (deed.queue ? " on " + deed.queue->name : ""); };
    fprintf(stderr, "the stand-in driver found a race: nothing orders %s and %s", who(first).c_str(), who(second).c_str());
    if (const auto allocation = allocation_of(address))
        fprintf(stderr, ", at byte %td of %zu in %s memory", address - allocation->start, allocation->bytes,
                allocation->is_on_gpu ? "GPU" : "pinned");
    fprintf(stderr, "\n");
}

void note_host_access(const void *address, size_t bytes, Access access) {
    if (!allocation_of(address, bytes)) return;
    if (!host_deed) host_deed = std::make_unique<Deed>();
    host_deed->footprint.add(address, bytes, access);
}

// Takes every byte that has changed since the last look for a write by the host.
void look_for_host_writes(Allocation &pinned) {
    if (!memcmp(pinned.known.data(), pinned.start, pinned.bytes)) return;
    for (size_t byte = 0; byte < pinned.bytes; byte++) {
        const char value = pinned.start[byte];
        if (std::exchange(pinned.known[byte], value) != value) note_host_access(pinned.start + byte, 1, Access::Write);
    }
}

void remember_contents(Allocation &pinned) { pinned.known.assign(pinned.start, pinned.start + pinned.bytes); }

// What the host has done so far races with the tasks that are pending now, and comes before all later ones.
void close_host_deed() {
    if (!host_deed) return;
    host_deed->ended_at = ++now;
    recent.push_back(std::move(host_deed));
}

// Starts to watch the pinned memory of work that is about to be issued, and returns it.
std::set<std::shared_ptr<Allocation>> watch(const Work &work) {
    std::set<std::shared_ptr<Allocation>> pinned;
    for (const void *address : work.addresses)
        if (const auto found = allocation_of(address); found && !found->is_on_gpu) pinned.insert(found);
    for (const auto &allocation : pinned) {
        if (allocation->users++ == 0) remember_contents(*allocation);
        else look_for_host_writes(*allocation);
        watched.insert(allocation);
    }
    close_host_deed();
    return pinned;
}

// A host function gets no addresses that the driver can see, so it may write any pinned memory.
const std::set<std::shared_ptr<Allocation>> &pinned_in_reach(const Task &task) {
    return task.work.kind == Work::HostFunction ? watched : task.pinned;
}

void before_running(const Task &task) {
    for (const auto &allocation : pinned_in_reach(task)) look_for_host_writes(*allocation);
    close_host_deed();
}

void after_running(const Task &task, std::unique_ptr<Deed> deed) {
    for (const auto &allocation : pinned_in_reach(task)) remember_contents(*allocation);
    for (const auto &allocation : task.pinned)
        if (--allocation->users == 0) watched.erase(allocation);

    deed->ended_at = ++now;
    for (const auto &earlier : recent) {
        if (earlier->comes_before(task)) continue;
        if (const char *address = deed->footprint.conflict_with(earlier->footprint)) report_race(*earlier, *deed, address);
    }
    if (!deed->footprint.is_empty()) recent.push_back(std::move(deed));

    const auto is_settled = [](const auto &old) {
        return std::all_of(busy.begin(), busy.end(), [&](const auto &queue) { return old->comes_before(queue->pending.front()); });
    };
    recent.erase(std::remove_if(recent.begin(), recent.end(), is_settled), recent.end());
}

[[gnu::destructor]] void fail_after_races() {
    if (unclaimed_races == 0 || are_races_allowed()) return;
    fprintf(stderr, "the stand-in driver found %ld races\n", unclaimed_races);
    fflush(nullptr);
    _exit(STATUS_AFTER_RACES);
}
}  // namespace

extern "C" long stand_in_races() {
    std::lock_guard guard(lock);
    return std::exchange(unclaimed_races, 0);
}
