//! The sizes of this machine's caches.

use khumbu_core::loops::Caches;

use crate::Buffers;

/// Linux lists each cache of a CPU in a folder of this name and a number. Unlike `sysconf`, it says who shares it.
const FOLDERS: &str = "/sys/devices/system/cpu/cpu0/cache/index";

/// A cache's bytes, and how many hardware threads share it.
fn cache(index: usize) -> Option<(f64, u32)> {
    let read = |name: &str| std::fs::read_to_string(format!("{FOLDERS}{index}/{name}")).ok();
    let kilobytes: f64 = read("size")?.trim().strip_suffix('K')?.parse().ok()?;
    let threads = read("shared_cpu_map")?.chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones).sum();
    Some((1024.0 * kilobytes, threads))
}

/// What a first guess needs to know, for a rank with these buffers. Each core is taken to be as busy as this one.
pub(super) fn of_this_machine(buffers: &Buffers) -> Caches {
    let elements = buffers.names.iter().cloned().zip(buffers.types.iter().map(|element| element.size)).collect();
    let all = Vec::from_iter((0..).map_while(cache));
    let (Some(&(_, of_a_core)), Some(&(last, sharers))) = (all.first(), all.last()) else {
        return Caches { elements, ..Caches::default() };
    };
    // In a guest with one core, even the last cache seems to be that core's own.
    let near = all[..all.len() - 1].iter().map(|cache| cache.0).reduce(f64::max).unwrap_or(last);
    Caches { near, last: last * f64::from(of_a_core) / f64::from(sharers.max(1)), elements }
}
