// Judges each load and store of a kernel. GCC's sanitizers put in the calls, which compiler.cpp
// has the linker send here, so that a sanitizer in the host process never sees them.
#include "kernels.h"

namespace standin {

static struct {
  AddressSpace global;
  Span stacks;
  const Launch *launch;
  bool is_early;
  Span shared[256];
  size_t shared_count, shared_bytes;
} watched;

void watch_launch(const Launch &launch) {
  watched.global = address_space(launch.function->context->device);
  watched.stacks = fiber_stacks();
  watched.launch = &launch;
  watched.is_early = launch.overlaps;
}

void forget_shared_memory() {
  watched.shared_count = 0;
  watched.shared_bytes = watched.launch->dynamic_shared_bytes;
}

[[gnu::noinline]] static void check_rare_access(uintptr_t address, size_t size, bool store) {
  for (size_t i = 0; i < watched.shared_count; i++)
    if (watched.shared[i].holds(address, size)) return;
  const Function &function = *watched.launch->function;
  if (!store) {
    if (Span{uintptr_t(standin_place), sizeof standin_place}.holds(address, size)) return;
    for (Span constants : function.constants)
      if (constants.holds(address, size)) return;
  }
  fault(ILLEGAL_ADDRESS, "%s %zu bytes at %#lx, outside the live memory of device %d",
        store ? "stores" : "loads", size, address, function.context->device);
}

static inline void check_access(uintptr_t address, size_t size, bool store) {
  if (watched.global.holds(address, size)) {
    if (watched.is_early)
      fault(LAUNCH_FAILED, "touches memory while earlier kernels may still run");
  } else if (!watched.stacks.holds(address, size)) {
    check_rare_access(address, size, store);
  }
}

/// The start of what the sanitizer passes to each of its handlers.
struct SourceLine {
  const char *file;
  unsigned line;
};

}  // namespace standin

using namespace standin;

void standin_await() { watched.is_early = false; }

void standin_prefetch(const void *start, unsigned bytes) {
  if (bytes && !watched.global.holds(uintptr_t(start), bytes))
    check_rare_access(uintptr_t(start), bytes, false);
}

void standin_shared(const volatile void *start, unsigned long size) {
  for (size_t i = 0; i < watched.shared_count; i++)
    if (watched.shared[i].start == uintptr_t(start)) return;
  watched.shared_bytes += size;
  if (watched.shared_bytes > MAX_SHARED_BYTES || watched.shared_count == std::size(watched.shared))
    fault(LAUNCH_FAILED, "uses %zu bytes of shared memory", watched.shared_bytes);
  watched.shared[watched.shared_count++] = {uintptr_t(start), size};
  fill_with_garbage(const_cast<void *>(start), size);
}

#pragma GCC visibility push(default)
extern "C" {

#define CHECKS(suffix, size, ...)                                                \
  void __wrap___asan_load##suffix##_noabort(uintptr_t address, ##__VA_ARGS__) {  \
    check_access(address, size, false);                                          \
  }                                                                              \
  void __wrap___asan_store##suffix##_noabort(uintptr_t address, ##__VA_ARGS__) { \
    check_access(address, size, true);                                           \
  }
CHECKS(1, 1)
CHECKS(2, 2)
CHECKS(4, 4)
CHECKS(8, 8)
CHECKS(16, 16)
CHECKS(N, size, size_t size)
#undef CHECKS

void __wrap___asan_handle_no_return() {}

void __wrap___ubsan_handle_type_mismatch_v1(const SourceLine *at, uintptr_t address) {
  fault(MISALIGNED_ADDRESS, "%#lx is misaligned at %s:%u", address, at->file, at->line);
}

void __wrap___ubsan_handle_out_of_bounds(const SourceLine *at) {
  fault(ILLEGAL_ADDRESS, "an index is outside its array at %s:%u", at->file, at->line);
}

// A GPU would go on with an unspecified value, and the host would die.
void __wrap___ubsan_handle_divrem_overflow(const SourceLine *at) {
  fault(LAUNCH_FAILED, "an integer is divided by zero at %s:%u", at->file, at->line);
}

// A GPU clamps the count and the host wraps it, so a pass here would prove nothing.
void __wrap___ubsan_handle_shift_out_of_bounds(const SourceLine *at) {
  fault(LAUNCH_FAILED, "a shift is as wide as its type at %s:%u", at->file, at->line);
}
}
#pragma GCC visibility pop
