//! How much more memory this rank can take.

use std::fs::read_to_string;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use procfs_core::process::StatM;
use procfs_core::{FromRead, Meminfo, ProcessCGroup, ProcessCGroups};
use rustix::process::{Resource, getrlimit};

/// The ranks on this node, which all make their copies at the same time.
pub(crate) static RANKS_ON_NODE: AtomicUsize = AtomicUsize::new(1);

/// The bytes that are left in a cgroup and in each one above it, where those have a limit.
fn left_in(group: &ProcessCGroup) -> Vec<u64> {
    let (root, limit, usage) = match &group.controllers[..] {
        [] => ("/sys/fs/cgroup", "memory.max", "memory.current"),
        [only] if only == "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
        _ => return Vec::new(),
    };
    let left = |folder: &Path| {
        let number = |file: &str, key: &str| -> Option<u64> {
            read_to_string(folder.join(file)).ok()?.split_once(key)?.1.split_whitespace().next()?.parse().ok()
        };
        // Files that the job has read or written count as used, until the kernel needs their room.
        let cached = number("memory.stat", "inactive_file ").unwrap_or(0);
        Some(number(limit, "")?.saturating_sub(number(usage, "")?.saturating_sub(cached)))
    };
    Path::new(root).join(group.pathname.trim_start_matches('/')).ancestors().filter_map(left).collect()
}

/// The bytes that it can still take, by the node's memory, the job's cgroups, and `ulimit -v` and `-d`.
pub(crate) fn free_memory() -> usize {
    let of_node = Meminfo::from_file("/proc/meminfo").ok().and_then(|memory| memory.mem_available);
    let groups = ProcessCGroups::from_file("/proc/self/cgroup").map(|groups| groups.0).unwrap_or_default();
    let shared = of_node.into_iter().chain(groups.iter().flat_map(left_in));
    let used =
        StatM::from_file("/proc/self/statm").map(|pages| [(Resource::As, pages.size), (Resource::Data, pages.data)]);
    let own = used.into_iter().flatten().filter_map(|(resource, pages)| {
        Some(getrlimit(resource).current?.saturating_sub(pages * rustix::param::page_size() as u64))
    });
    let shares = shared.map(|bytes| bytes / RANKS_ON_NODE.load(Relaxed) as u64);
    shares.chain(own).fold(isize::MAX as u64, u64::min) as usize
}
