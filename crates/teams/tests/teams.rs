//! Tests of pools, teams and scratch through the public API.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use khumbu_teams::{
    Atomic, Custom, Error, Kernel, Layout, League, Level, Max, Member, Min, Pool, Schedule, Scratch, Sum, View,
};
use khumbu_testkit::within;

const SCHEDULES: [Schedule; 2] = [Schedule::Static, Schedule::Dynamic];

/// Calls `test` for every team size of each pool, under both schedules.
fn sweep(pools: &'static [usize], test: fn(&Pool, usize, Schedule)) {
    within(300, move || {
        for pool in pools.iter().map(|&threads| Pool::new(threads).unwrap()) {
            (1..=pool.threads())
                .for_each(|size| SCHEDULES.into_iter().for_each(|schedule| test(&pool, size, schedule)));
        }
    });
}

fn league(pool: &Pool, items: usize, size: usize, schedule: Schedule) -> League<'_> {
    pool.league(items).team_size(size).schedule(schedule)
}

fn global(member: &Member) -> usize {
    member.league_rank() * member.team_size() + member.team_rank()
}

fn panic_message(work: impl FnOnce()) -> String {
    let panic = catch_unwind(AssertUnwindSafe(work)).unwrap_err();
    panic.downcast_ref::<String>().cloned().unwrap_or_else(|| panic.downcast_ref::<&str>().unwrap().to_string())
}

#[test]
fn each_member_runs_each_item_once() {
    sweep(&[1, 2, 3, 4, 5, 6, 7, 8, 9, 17], |pool, size, schedule| {
        for items in [0, 2, 1000] {
            let (count, mut runs) = (items * size, vec![0u32; items * size]);
            let counters = Atomic::slice(&mut runs);
            let visit = |member: &Member| {
                counters[global(member)].add(1);
                assert_eq!((member.league_size(), member.team_size()), (items, size));
                global(member)
            };
            assert_eq!(
                league(pool, items, size, schedule).reduce(Sum, visit).unwrap(),
                count * count.saturating_sub(1) / 2
            );
            assert!(runs.iter().all(|&runs| runs == 1));
        }
    });
}

#[test]
fn teams_are_spaced_evenly_and_bad_sizes_are_refused() {
    within(60, || {
        for (threads, size, expected) in [(5, 2, vec![0, 1, 2, 3]), (8, 3, vec![0, 1, 2, 4, 5, 6])] {
            let (pool, used) = (Pool::new(threads).unwrap(), Mutex::new(vec![0; 2 * size]));
            pool.league(2)
                .team_size(size)
                .for_each(|member| used.lock().unwrap()[global(member)] = member.thread())
                .unwrap();
            assert_eq!(used.into_inner().unwrap(), expected);
            for size in [0, threads + 1] {
                assert!(matches!(
                    pool.league(2).team_size(size).for_each(|_| unreachable!()),
                    Err(Error::TeamSize { .. })
                ));
            }
            assert_eq!([1, 2, 100].map(|items| pool.recommended_team_size(items)), [threads, threads / 2, 1]);
        }
        assert!(matches!(Pool::new(0), Err(Error::NoThreads)));
    });
}

#[test]
fn custom_reducers_hold_up_a_hundred_times() {
    sweep(&[1, 3, 4], |pool, size, schedule| {
        let (n, add) = (24 * size, |a: [usize; 3], b: [usize; 3]| [a[0] + b[0], a[1] + b[1], a[2] + b[2]]);
        let (fields, expected) = (|i: usize| [1, i + 1, n - i], [n, n * (n + 1) / 2, n * (n + 1) / 2]);
        for _ in 0..100 {
            assert_eq!(
                league(pool, 24, size, schedule)
                    .reduce(Custom::new([0; 3], add), |member| fields(global(member)))
                    .unwrap(),
                expected
            );
            assert_eq!(pool.range(0..n).schedule(schedule).reduce(Custom::new([0; 3], add), fields), expected);
        }
    });
}

#[test]
fn ranges_loop_reduce_and_scan() {
    sweep(&[1, 2, 5], |pool, chunk, schedule| {
        for end in [3, 4, 7, 1003] {
            let range = || pool.range(3..end).schedule(schedule).chunk(chunk);
            let mut output = vec![0; end];
            range().for_each_mut(&mut output, |i, x| *x += i);
            let counters = Atomic::slice(&mut output);
            range().for_each(|i| _ = counters[i].add(1));
            assert_eq!(output[3..], (4..=end).collect::<Vec<_>>());
            assert_eq!(range().reduce(Min, |i| i as f64), if end > 3 { 3.0 } else { f64::INFINITY });
            assert_eq!(range().scan(Sum, &mut output, |i| i), (3..end).sum::<usize>());
            assert!((3..end).all(|i| output[i] == (3..i).sum::<usize>()));
        }
        let text = pool
            .range(0..26)
            .reduce(Custom::new(String::new(), |a, b: String| a + &b), |i| char::from(b'a' + i as u8).into());
        assert_eq!(text, "abcdefghijklmnopqrstuvwxyz");
        let sum = || pool.range(0..10_000).reduce(Sum, |i| 1.0 / (1.0 + i as f64)).to_bits();
        assert!((0..20).all(|_| sum() == sum()));
    });
}

#[test]
fn teams_combine_values() {
    sweep(&[1, 2, 5, 8], |pool, size, schedule| {
        let (total, n) = (Atomic::new(0), 30 * size);
        let kernel = |member: &Member| {
            let (l, t) = (member.league_rank(), member.team_rank());
            assert_eq!(member.reduce(Max, l + t), l + size - 1);
            assert_eq!([(); 2].map(|()| member.scan(Sum, l + t + 2)), [(l + 1) * t + t * (t + 1) / 2; 2]);
            assert!(member.scan_into(&total, global(member) + 1) + global(member) < n * (n + 1) / 2);
            assert_eq!(member.broadcast([t; 40], size - 1), [size - 1; 40]);
            assert_eq!(member.rendezvous(|| (l, t)), (l, 0));
            assert_eq!(member.reduce(Sum, member.single(|| 1).unwrap_or(0)), 1);
            assert_eq!(member.thread_reduce(5..105, Sum, |i| i), 5450);
            let mut visited = 0;
            member.thread_for(5..105, |_| visited += 1);
            assert_eq!(member.thread_scan(0..37, Sum, |_| 2, |i, before| assert_eq!(before, 2 * i)), 74);
            assert_eq!(member.reduce(Sum, visited), 100);
            let mut lanes = [0; 21];
            member.vector_for(&mut lanes, |i, lane| *lane = i);
            assert_eq!(member.vector_reduce(0..21, Sum, |i| lanes[i]), 210);
            assert_eq!(member.vector_scan(0..21, Sum, |_| 1, |i, before| assert_eq!(before, i)), 21);
        };
        league(pool, 30, size, schedule).vector_length(4).for_each(kernel).unwrap();
        assert_eq!(total.get(), n * (n + 1) / 2);
    });
}

struct FillTogether;

impl Kernel for FillTogether {
    fn scratch(&self, _: usize) -> Scratch {
        Scratch::default().per_team(Level::Fast, 2 * 1000 * size_of::<i32>())
    }

    fn run(&self, member: &Member) {
        let item = member.league_rank() as i32;
        let first = member.team_atomics::<i32>(Level::Fast, 1000).unwrap();
        let mut second = member.team_scratch::<i32>(Level::Fast, 1000).unwrap();
        (member.team_rank()..1000).step_by(member.team_size()).for_each(|i| first[i].set(item + i as i32));
        member.fill(&mut second, |i| item - i as i32);
        assert!((0..1000).all(|i| first[i].get() == item + i as i32 && second[i] == item - i as i32));
    }
}

#[test]
fn team_arrays_are_whole_after_a_barrier() {
    sweep(&[4], |pool, size, schedule| league(pool, 8192 / size, size, schedule).run(&FillTogether).unwrap());
}

#[test]
fn a_team_shares_one_block_and_threads_have_their_own() {
    sweep(&[6], |pool, size, schedule| {
        let scratch = Scratch::default().per_team(Level::Large, 100).per_thread(Level::Large, 200);
        let kernel = |member: &Member| {
            let team = member.team_scratch::<u8>(Level::Large, 100).unwrap().as_ptr().addr();
            let own = member.thread_scratch::<u8>(Level::Large, 200).unwrap().as_ptr().addr();
            let (first, second) = (member.broadcast(own, 0), member.broadcast(own, 1 % size));
            assert_eq!(member.broadcast(team, 0), team);
            assert!(first >= team + 100 && (size == 1 || second >= first + 200));
            assert_eq!(own, first + member.team_rank() * (second - first));
            assert!(matches!(
                member.thread_scratch::<u8>(Level::Large, 1),
                Err(Error::OutOfScratch { wanted: 1, left: 0 })
            ));
            assert!(matches!(member.team_scratch::<u8>(Level::Fast, 1), Err(Error::OutOfScratch { .. })));
            assert!(matches!(member.thread_scratch::<u64>(Level::Fast, usize::MAX), Err(Error::TooLarge)));
        };
        league(pool, 7, size, schedule).scratch(scratch).for_each(kernel).unwrap();
        let huge = Scratch::default().per_thread(Level::Fast, usize::MAX);
        assert!(matches!(league(pool, 7, size, schedule).scratch(huge).for_each(|_| ()), Err(Error::TooLarge)));
    });
}

#[test]
fn interleaved_arrays_at_both_levels_keep_their_values() {
    const SIZES: [(Level, usize, usize); 2] = [(Level::Fast, 128, 16), (Level::Large, 128_000, 16_000)];
    let kernel = |member: &Member| {
        let value = |array: usize, owner: usize, i: usize| (array * 1000 + owner) as f64 + i as f64 / 1e6;
        let carve = |array: usize| {
            let (level, team, thread) = SIZES[array % 2];
            (member.team_scratch::<f64>(level, team).unwrap(), member.thread_scratch::<f64>(level, thread).unwrap())
        };
        let mut arrays: Vec<_> = (0..6).map(carve).collect();
        for (array, (team, own)) in arrays.iter_mut().enumerate() {
            member.fill(team, |i| value(array, member.league_rank(), i));
            member.vector_for(own, |i, x| *x = -value(array, global(member), i));
        }
        member.barrier();
        for (array, (team, own)) in arrays.iter().enumerate() {
            assert!(team.iter().enumerate().all(|(i, &x)| x == value(array, member.league_rank(), i)));
            assert!(own.iter().enumerate().all(|(i, &x)| x == -value(array, global(member), i)));
        }
        1
    };
    within(120, move || {
        let pool = Pool::new(8).unwrap();
        let scratch = SIZES.iter().fold(Scratch::default(), |all, &(level, team, own)| {
            all.per_team(level, 24 * team).per_thread(level, 24 * own)
        });
        for schedule in SCHEDULES {
            let launch = league(&pool, 10, 8, schedule).vector_length(16).scratch(scratch);
            launch.for_each(|member| _ = kernel(member)).unwrap();
            assert_eq!(launch.reduce(Sum, kernel).unwrap(), 80);
        }
    });
}

#[test]
fn layouts_know_their_size() {
    let extents = [5, 6, 7];
    let layouts = [
        Layout::row_major(extents),
        Layout::column_major(extents),
        Layout::permuted(extents, [1, 2, 0]),
        Layout::strided(extents, [42, 1, 6]),
    ];
    for (layout, offset) in layouts.into_iter().map(Result::unwrap).zip([59, 101, 62, 62]) {
        assert_eq!(layout.bytes::<i64>().unwrap(), 1680);
        let mut view = View::new(vec![0i64; 210], layout).unwrap();
        view[[1, 2, 3]] = 1;
        assert_eq!(view.flat_mut()[offset], 1);
        assert!(View::new(vec![0i64; 209], layout).is_err());
    }
    assert!(matches!(Layout::row_major([usize::MAX, 2]), Err(Error::TooLarge)));
    assert!(Layout::permuted([2, 2], [0, 0]).is_err());
}

#[test]
fn panics_and_disagreements_reach_the_caller_and_leave_the_pool_usable() {
    sweep(&[2, 5], |pool, size, schedule| {
        let scratch = Scratch::default().per_team(Level::Fast, 64);
        let fault = |kernel: &(dyn Fn(&Member) + Sync)| {
            panic_message(|| league(pool, 9, size, schedule).scratch(scratch).for_each(kernel).unwrap())
        };
        let last = |member: &Member| member.team_rank() == size - 1;
        assert_eq!(
            fault(&|member| if last(member) && member.league_rank() == 8 {
                panic!("planted")
            } else {
                member.barrier()
            }),
            "planted"
        );
        if size > 1 {
            assert!(
                fault(&|member| if !last(member) {
                    member.barrier()
                })
                .contains("team")
            );
            assert!(
                fault(&|member| if last(member) { _ = member.reduce(Sum, 1u8) } else { member.barrier() })
                    .contains("different")
            );
            let mixed = |member: &Member| {
                let mut arrays = [(); 2].map(|()| member.team_scratch::<u8>(Level::Fast, 8).unwrap());
                member.fill(&mut arrays[usize::from(last(member))], |_| 0);
            };
            assert!(fault(&mixed).contains("different arguments"));
        }
        assert_eq!(
            league(pool, 9, size, schedule).reduce(Sum, |member| member.reduce(Sum, 1)).unwrap(),
            9 * size * size
        );
    });
}

#[test]
fn launches_nest_and_come_from_several_threads() {
    within(120, || {
        let pool = Pool::new(3).unwrap();
        let inner = |_| {
            pool.league(2)
                .team_size(2)
                .reduce(Sum, |member| member.reduce(Sum, pool.range(0..10).reduce(Sum, |i| i)))
                .unwrap()
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..20).for_each(|_| assert_eq!(pool.range(0..5).reduce(Sum, inner), 5 * 4 * 90)));
            }
        });
    });
}

#[test]
#[cfg(target_os = "linux")]
fn pinned_workers_keep_to_one_cpu_and_sleep_when_idle() {
    within(60, || {
        let field = |status: &str, name: &str| {
            status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned()
        };
        let (pool, mut tasks) = (Pool::pinned(3).unwrap(), vec![std::path::PathBuf::new(); 3]);
        pool.range(0..3)
            .for_each_mut(&mut tasks, |_, task| *task = std::fs::canonicalize("/proc/thread-self/status").unwrap());
        for task in &tasks[1..] {
            let status = || std::fs::read_to_string(task).unwrap();
            field(&status(), "Cpus_allowed_list:").parse::<usize>().unwrap();
            while !field(&status(), "State:").starts_with('S') {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            let switches = || field(&status(), "voluntary_ctxt_switches:");
            let before = switches();
            std::thread::sleep(std::time::Duration::from_millis(50));
            assert_eq!(switches(), before);
        }
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn all_threads_round_as_the_launcher_does() {
    use std::hint::black_box;
    const UPWARD: i32 = 0x800;
    unsafe extern "C" {
        safe fn fesetround(mode: i32) -> i32;
    }
    within(60, || {
        let (pool, nearest) = (Pool::new(3).unwrap(), 1.0f64 / 3.0);
        for (mode, expected) in [(UPWARD, nearest.next_up()), (0, nearest)] {
            let mut thirds = [0.0; 3];
            fesetround(mode);
            pool.range(0..3).for_each_mut(&mut thirds, |_, third| *third = black_box(1.0) / black_box(3.0));
            assert_eq!(thirds, [expected; 3]);
        }
    });
}
