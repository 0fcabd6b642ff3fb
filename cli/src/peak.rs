//! The most `f32` operations a second that this machine's cores can do.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::time::Instant;

/// Enough independent accumulators to fill the pipelines, and few enough for sixteen registers.
const SUMS: usize = 12;
const ROUNDS: usize = 200_000;
const ATTEMPTS: usize = 40;

/// With `threads` cores at work together, each at its best of several attempts.
pub fn flops_per_second(threads: usize) -> f64 {
    let attempt = |_| {
        let start = Instant::now();
        multiply_add() as f64 / start.elapsed().as_secs_f64()
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let best = || (0..ATTEMPTS).map(attempt).fold(0.0, f64::max);
        let workers: Vec<_> = (0..threads.min(cores)).map(|_| scope.spawn(best)).collect();
        workers.into_iter().filter_map(|worker| worker.join().ok()).sum()
    })
}

/// Returns the number of operations that it did.
#[inline(always)]
fn chains<V: Copy>(one: V, step: impl Fn(V, V) -> V) -> usize {
    let (factor, mut sums) = black_box((one, [one; SUMS]));
    for _ in 0..ROUNDS {
        sums = std::array::from_fn(|i| step(sums[i], factor));
    }
    black_box(sums);
    2 * ROUNDS * SUMS * size_of::<V>() / size_of::<f32>()
}

#[cfg(target_arch = "x86_64")]
fn multiply_add() -> usize {
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx512f")]
    fn wide() -> usize {
        chains(_mm512_set1_ps(1.0), |sum, x| _mm512_fmadd_ps(x, x, sum))
    }
    #[target_feature(enable = "fma")]
    fn fused() -> usize {
        chains(_mm256_set1_ps(1.0), |sum, x| _mm256_fmadd_ps(x, x, sum))
    }
    #[target_feature(enable = "sse2")]
    fn plain() -> usize {
        chains(_mm_set1_ps(1.0), |sum, x| _mm_add_ps(_mm_mul_ps(sum, x), x))
    }
    // SAFETY: Each is called only if the CPU has its instructions. All of them have SSE2.
    unsafe {
        match (is_x86_feature_detected!("avx512f"), is_x86_feature_detected!("fma")) {
            (true, _) => wide(),
            (false, true) => fused(),
            (false, false) => plain(),
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn multiply_add() -> usize {
    chains([1.0_f32; 8], |sum, x| std::array::from_fn(|i| x[i].mul_add(x[i], sum[i])))
}
