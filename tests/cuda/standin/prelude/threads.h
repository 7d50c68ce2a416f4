// A thread's place, and how threads meet.

#define threadIdx (static_cast<const uint3 &>(standin_place[standin::THREAD_INDEX]))
#define blockIdx (static_cast<const uint3 &>(standin_place[standin::BLOCK_INDEX]))
#define blockDim (static_cast<const uint3 &>(standin_place[standin::BLOCK_SIZE]))
#define gridDim (static_cast<const uint3 &>(standin_place[standin::GRID_SIZE]))
static const int warpSize = 32;

#define __syncthreads() ((void)standin_barrier(__FILE__, __LINE__, false))
#define __syncthreads_count(...) standin_barrier(__FILE__, __LINE__, int(__VA_ARGS__))
#define __syncthreads_or(...) int(__syncthreads_count(__VA_ARGS__) != 0)

// Under the real NVRTC these two are inline PTX.
inline void await_earlier_kernels() { standin_await(); }
inline void prefetch(const void *start, unsigned bytes) { standin_prefetch(start, bytes); }

inline void __syncwarp(unsigned mask = ~0u) { standin_warp(standin::SYNC_WARP, mask, 0, 0, 32); }

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return standin_warp(standin::BALLOT, mask, vote != 0, 0, 32);
}

#define STANDIN_SHUFFLE(name, op, T, Bits)                                            \
  inline T name(unsigned mask, T value, int operand, int width = 32) {                \
    Bits bits = standin::bits_as<Bits>(value);                                        \
    return standin::bits_as<T, Bits>(standin_warp(op, mask, bits, operand, width));   \
  }
#define STANDIN_SHUFFLES(T, Bits)                                   \
  STANDIN_SHUFFLE(__shfl_sync, standin::SHUFFLE, T, Bits)           \
  STANDIN_SHUFFLE(__shfl_xor_sync, standin::SHUFFLE_XOR, T, Bits)   \
  STANDIN_SHUFFLE(__shfl_down_sync, standin::SHUFFLE_DOWN, T, Bits) \
  STANDIN_SHUFFLE(__shfl_up_sync, standin::SHUFFLE_UP, T, Bits)
STANDIN_SHUFFLES(int, unsigned)
STANDIN_SHUFFLES(unsigned, unsigned)
STANDIN_SHUFFLES(float, unsigned)
STANDIN_SHUFFLES(double, unsigned long)
STANDIN_SHUFFLES(long, unsigned long)
STANDIN_SHUFFLES(unsigned long, unsigned long)
STANDIN_SHUFFLES(long long, unsigned long)
STANDIN_SHUFFLES(unsigned long long, unsigned long)

// One thread runs at a time, so a fence has nothing to do.
inline void __threadfence() {}

// Likewise, a plain update is atomic. Only CUDA's own overloads are here.
#define STANDIN_ATOMIC(name, T, updated) \
  inline T name(T *at, T value) {        \
    T old = *at;                         \
    *at = updated;                       \
    return old;                          \
  }
STANDIN_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
STANDIN_ATOMIC(atomicAdd, int, old + value)
STANDIN_ATOMIC(atomicMax, unsigned, value > old ? value : old)
STANDIN_ATOMIC(atomicMax, unsigned long long, value > old ? value : old)
