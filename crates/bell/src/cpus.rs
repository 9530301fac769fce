//! The CPUs that the process may use.
//!
//! Those of the calling thread are not all of them if OpenMP binds its threads: it confines the main thread to the first of
//! its *places*, and a new thread inherits that. The places together have the CPUs that the process started with.

use std::ffi::c_int;

use libloading::os::unix::{Library, RTLD_LAZY};

/// What makes an OpenMP runtime bind. Otherwise none is asked, since asking starts a runtime that may be idle.
const BINDING_VARIABLES: [&str; 4] = ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"];
/// How the runtimes' files begin. Python loads them out of the process's sight, and under longer names.
const RUNTIMES: [&str; 4] = ["/libgomp", "/libomp", "/libiomp", "/libnvomp"];

/// The CPUs of OpenMP's places, if it has any.
#[derive(Clone, Copy)]
pub struct Cpus(Option<libc::cpu_set_t>);

impl Cpus {
    /// Looks them up.
    pub fn of_process() -> Self {
        if BINDING_VARIABLES.iter().all(|name| std::env::var_os(name).is_none()) {
            return Self(None);
        }
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let files = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        let runtimes = files.filter(|file| RUNTIMES.iter().any(|name| file.contains(name)));
        // SAFETY: a library that is loaded already runs no code when it is opened.
        let open = |file| unsafe { Library::open(Some(file), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok();
        Self([Library::this()].into_iter().chain(runtimes.filter_map(open)).find_map(|runtime| places(&runtime)))
    }

    /// Lets the calling thread, which is one of Khumbu's own, run on all of them.
    pub fn adopt(self) {
        if let Some(set) = &self.0 {
            // SAFETY: the set has the size given.
            unsafe { libc::sched_setaffinity(0, size_of_val(set), set) };
        }
    }
}

fn places(runtime: &Library) -> Option<libc::cpu_set_t> {
    // SAFETY: the OpenMP standard fixes the three signatures.
    let (count, size, list) = unsafe {
        (
            runtime.get::<extern "C" fn() -> c_int>(c"omp_get_num_places").ok()?,
            runtime.get::<extern "C" fn(c_int) -> c_int>(c"omp_get_place_num_procs").ok()?,
            runtime.get::<unsafe extern "C" fn(c_int, *mut c_int)>(c"omp_get_place_proc_ids").ok()?,
        )
    };
    // SAFETY: a CPU set is plain bits.
    let mut set: libc::cpu_set_t = unsafe { std::mem::zeroed() };
    for place in 0..count() {
        let mut cpus = vec![0; size(place) as usize];
        // SAFETY: there is room for all CPUs of the place.
        unsafe { list(place, cpus.as_mut_ptr()) };
        for cpu in cpus.into_iter().filter(|&cpu| cpu < libc::CPU_SETSIZE) {
            // SAFETY: the CPU is within the set.
            unsafe { libc::CPU_SET(cpu as usize, &mut set) };
        }
    }
    (count() > 0).then_some(set)
}

/// How many cores the process may use.
pub fn cores() -> usize {
    let of_this_thread = || std::thread::available_parallelism().map_or(1, usize::from);
    let cpus = Cpus::of_process();
    // The standard library's count also heeds the quota of a cgroup, so a thread that has all the CPUs asks for that.
    let of_all = |_| {
        let counter = std::thread::Builder::new().spawn(move || {
            cpus.adopt();
            of_this_thread()
        });
        counter.ok()?.join().ok()
    };
    cpus.0.and_then(of_all).unwrap_or_else(of_this_thread)
}

/// The cores of a rank that shares its node with `neighbours`, itself included. It is 0 if they outnumber the cores.
pub fn cores_among(neighbours: usize) -> usize {
    // A launcher that binds ranks has already divided the cores; one that does not has left all to each.
    // SAFETY: the call has no preconditions.
    let online = usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).unwrap_or(1);
    cores().min(online / neighbours)
}
