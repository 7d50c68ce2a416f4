use std::sync::Barrier;
use std::sync::atomic::AtomicU8;

use super::*;

fn assert_covers_once(pool: &Pool, units: usize, width: usize) {
    let visits: Vec<_> = (0..units).map(|_| AtomicU8::new(0)).collect();
    let in_use: Vec<_> = (0..width).map(|_| AtomicBool::new(false)).collect();
    pool.run(units, width, &|range, thread| {
        assert!(!in_use[thread].swap(true, SeqCst));
        range.for_each(|unit| _ = visits[unit].fetch_add(1, SeqCst));
        in_use[thread].store(false, SeqCst);
    });
    assert!(visits.iter().all(|count| count.load(SeqCst) == 1));
}

#[test]
fn every_unit_runs_once_while_several_callers_compete() {
    for (threads, jobs) in [(4, 2000), (9, 2000), (101, 100)] {
        let pool = Pool::new(threads);
        let job = |i: usize| assert_covers_once(&pool, i % 97, 1 + 7 * i % (threads + 1));
        thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| (0..jobs).for_each(job))));
    }
}

#[test]
fn narrow_jobs_of_several_callers_all_run_at_their_full_width() {
    // No unit can finish unless those of all three jobs are running.
    let (pool, all, finished) = (Pool::new(9), Barrier::new(9), AtomicUsize::new(0));
    let task = |units: Range<usize>, _| {
        all.wait();
        finished.fetch_add(units.len(), SeqCst);
    };
    thread::scope(|scope| {
        for width in [2, 3, 4] {
            let (pool, task) = (&pool, &task);
            scope.spawn(move || pool.run(width, width, task));
        }
    });
    assert_eq!(finished.into_inner(), 9);
}

#[test]
fn a_task_may_run_a_job_of_its_own() {
    let pool = Pool::new(6);
    for _ in 0..200 {
        pool.run(5, 3, &|units, _| units.for_each(|_| assert_covers_once(&pool, 20, 4)));
    }
}

#[test]
fn sleeping_workers_are_all_woken_and_take_part() {
    let pool = Pool::new(9);
    for width in [2, 9, 5] {
        while !pool.crew().workers.iter().all(|worker| worker.asleep.load(SeqCst)) {
            thread::yield_now();
        }
        // No unit can finish unless all the others are running.
        let all = Barrier::new(width);
        let leaders = AtomicUsize::new(0);
        pool.run(width, width, &|_, _| {
            leaders.fetch_add(usize::from(all.wait().is_leader()), SeqCst);
        });
        assert_eq!(leaders.into_inner(), 1);
    }
}

#[test]
fn a_job_may_have_more_units_than_a_lane_can_count() {
    let (units, done, last) = (3 * MOST_UNITS + 5, AtomicUsize::new(0), AtomicUsize::new(0));
    Pool::new(2).run(units, 2, &|range, _| {
        done.fetch_add(range.len(), SeqCst);
        last.fetch_max(range.end, SeqCst);
    });
    assert_eq!([done.into_inner(), last.into_inner()], [units; 2]);
}

#[test]
fn a_stalled_thread_holds_back_only_what_it_claimed() {
    let pool = Pool::new(2);
    let done = AtomicUsize::new(0);
    pool.run(100, 2, &|range, _| {
        while range.contains(&50) && done.load(SeqCst) < 100 - range.len() {
            thread::yield_now();
        }
        done.fetch_add(range.len(), SeqCst);
    });
    assert_eq!(done.into_inner(), 100);
}

#[test]
fn a_panicking_task_fails_its_job_and_leaves_the_pool_working() {
    let pool = Pool::new(3);
    let failed = catch_panic(|| {
        pool.run(64, 3, &|range, _| assert!(!range.contains(&40)));
        Ok(())
    });
    assert!(failed.is_err());
    assert_covers_once(&pool, 64, 3);
}

#[test]
fn a_panic_in_a_caller_without_workers_leaves_no_demand_behind() {
    let pool = Pool::new(4);
    let all = pool.crew().roster.0.hire(4);
    let failed = catch_panic(|| {
        pool.run(8, 4, &|_, _| panic!("in the task"));
        Ok(())
    });
    assert!(failed.is_err());
    drop(all);
    assert_eq!(pool.crew().roster.0.hire(4).team.width, 4);
}

#[test]
fn a_simulated_job_runs_every_unit_once_and_is_logged() {
    let path = std::env::temp_dir().join(format!("tannin-simulation-{}", std::process::id()));
    let pool = Pool::simulated(16, File::create(&path).unwrap());
    assert_covers_once(&pool, 100, 12);
    assert_covers_once(&pool, 100, 1);
    pool.run(3, 16, &|_, _| thread::sleep(Duration::from_millis(1)));
    drop(pool);
    let log: Vec<u64> = bytemuck::pod_collect_to_vec(&std::fs::read(&path).unwrap());
    std::fs::remove_file(path).unwrap();

    let [[.., 100, 12, _, _], [_, _, 3, 3, work, longest]] = log.as_chunks::<6>().0 else {
        panic!("{log:?}");
    };
    assert!(*longest >= 1_000_000 && *work >= longest + 2_000_000, "{log:?}");
}
