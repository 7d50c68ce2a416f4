//! The same short parallel steps on Tannin's pool and on rayon.

use std::sync::LazyLock;

use rayon::prelude::*;

use crate::peak::multiply_adds;
use crate::pool::Pool;

const STEPS: usize = 100;
const UNITS: usize = 16;

/// Runs dependent steps whose units are each `rounds` of multiply-adds.
#[unsafe(no_mangle)]
pub extern "C" fn steps_on_pool(rounds: usize) {
    static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(rayon::current_num_threads()));
    for _ in 0..STEPS {
        POOL.run(UNITS, UNITS, &|units, _| units.for_each(|_| _ = multiply_adds(rounds)));
    }
}

/// The same, inside rayon's pool throughout, which is its fastest way.
#[unsafe(no_mangle)]
pub extern "C" fn steps_on_rayon(rounds: usize) {
    rayon::scope(|_| {
        for _ in 0..STEPS {
            (0..UNITS).into_par_iter().for_each(|_| _ = multiply_adds(rounds));
        }
    });
}
