// How threads share work, and how a kernel fails. A block is whole warps, along x.
#pragma once
#include "view.cuh"

constexpr unsigned WARP = 32, ALL_LANES = 0xffffffffu;

__device__ __forceinline__ unsigned lane() { return threadIdx.x % WARP; }
__device__ __forceinline__ unsigned grid_thread() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ __forceinline__ unsigned grid_threads() { return gridDim.x * blockDim.x; }

// Each of these deals out the numbers below `count`.
#define BY_THREAD(i, count) for (unsigned i = grid_thread(); i < (count); i += grid_threads())
#define BY_FOURS(i, count)                                                                         \
  for (unsigned i = 4 * grid_thread(); i < (count); i += 4 * grid_threads())
#define BY_WARP(i, count) \
  for (unsigned i = grid_thread() / WARP; i < (count); i += grid_threads() / WARP)
#define BY_BLOCK(i, count) for (unsigned i = blockIdx.x; i < (count); i += gridDim.x)
#define WITHIN_BLOCK(i, count) for (unsigned i = threadIdx.x; i < (count); i += blockDim.x)
#define FOURS_IN_BLOCK(i, count) \
  _Pragma("unroll 1") for (unsigned i = 4 * threadIdx.x; i < (count); i += 4 * blockDim.x)

#ifdef __CUDACC_RTC__
// From sm_90 a kernel starts while the one before it still runs (programmatic dependent launch).
// So every kernel calls this before it touches memory.
__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Asks for some bytes in the L2 cache. It reads nothing, so it may come before that.
__device__ __forceinline__ void prefetch(const void *start, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  if (bytes >= 16)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"((u64)start & ~15ull),
                 "r"(bytes & ~15u));
#endif
}
#endif

struct Sum {
  template <class T> __device__ __forceinline__ T operator()(T a, T b) const { return a + b; }
};

// NaN is greater than any number.
struct Greatest {
  template <class T> __device__ __forceinline__ T operator()(T a, T b) const {
    return a > b || a != a ? a : b;
  }
};

// Every lane takes part, and gets the result of its group of GROUP lanes.
template <unsigned GROUP = WARP, class T, class Join>
__device__ __forceinline__ T over_warp(T value, Join join) {
#pragma unroll
  for (int apart = GROUP / 2; apart > 0; apart /= 2)
    value = join(value, __shfl_xor_sync(ALL_LANES, value, apart));
  return value;
}

// Every thread of the block takes part, and gets the result.
template <class T, class Join> __device__ T over_block(T value, Join join) {
  __shared__ T of_warp[WARP];
  value = over_warp(value, join);
  if (blockDim.x == WARP) return value;
  if (lane() == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / WARP; warp++) value = join(value, of_warp[warp]);
  __syncthreads();
  return value;
}

// The first launch of a run that has failed, and the first position at which it did.
struct Fault {
  u64 launch, place_and_value;
};

// After a fault the rest of a run still starts. So whatever could fail, follow an index or change
// lasting state has one of these, and does nothing once it is tripped.
struct Guard {
  Fault *fault;
  u64 launch;

  __device__ __forceinline__ bool tripped() const {
    u64 failed = fault->launch;
    return failed != 0 && failed != launch;
  }

  __device__ void fail(unsigned place, unsigned value) const {
    atomicMax(&fault->launch, launch);
    atomicMax(&fault->place_and_value, ~((u64)place << 32 | value));
  }

  __device__ __forceinline__ int narrow(long long value, unsigned place) const {
    if (value != (int)value) fail(place, 0);
    return (int)value;
  }
};
