// What a compiled kernel and the driver know of each other. The prelude includes no header, as
// NVRTC has none: a kernel may take any name that CUDA leaves free.
#ifndef STANDIN_INTERFACE
#define STANDIN_INTERFACE

struct uint3 {
  unsigned x, y, z;
};

namespace standin {

struct Kernel {
  const char *name;
  void (*run_thread)(const char *parameters);
  unsigned long parameter_bytes;
  unsigned max_threads;
};

enum Place { THREAD_INDEX, BLOCK_INDEX, BLOCK_SIZE, GRID_SIZE, PLACES };
enum WarpOp { SYNC_WARP, BALLOT, SHUFFLE, SHUFFLE_XOR, SHUFFLE_DOWN, SHUFFLE_UP };
constexpr unsigned long MAX_SHARED_BYTES = 48 << 10;

}  // namespace standin

#pragma GCC visibility push(default)
extern "C" {
extern uint3 standin_place[standin::PLACES];
/// Returns how many threads voted. All must come from the same place in the source.
int standin_barrier(const char *file, int line, bool vote);
unsigned long standin_warp(standin::WarpOp op, unsigned mask, unsigned long value, int operand,
                           int width);
void standin_await();
void standin_prefetch(const void *start, unsigned bytes);
void standin_shared(const volatile void *start, unsigned long size);
}
#pragma GCC visibility pop

#endif
