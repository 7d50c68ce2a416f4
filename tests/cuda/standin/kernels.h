// What the parts that compile and run kernels share.
#pragma once
#include "driver.h"
#include "prelude/interface.h"

#if !defined(__x86_64__) || defined(STANDIN_UCONTEXT)
#define STANDIN_UCONTEXT 1
#include <ucontext.h>
#endif

namespace standin {

// rewrite.cpp and compiler.cpp

struct Source {
  std::string name, text;
};
/// Turns CUDA into C++ for the prelude, line for line.
std::string rewrite(const Source &source);
/// The path of a library made from the first source, or nothing and a log of why.
std::optional<std::string> compile(const std::vector<Source> &sources,
                                   const std::vector<std::string> &options, std::string &log);
constexpr char CUBIN_MARK[] = "stand-in cubin ", PTX_MARK[] = "// stand-in PTX ";

// modules.cpp

struct Span {
  uintptr_t start, size;

  bool holds(uintptr_t address, size_t bytes) const {
    return address - start < size && bytes <= size - (address - start);
  }
};

struct Function {
  Context *context;
  const Kernel *kernel;
  std::vector<Span> constants;
};
const Function &function_of(Handle handle);

// fibers.cpp

constexpr unsigned MAX_THREADS = 1024;

struct Fiber {
#ifdef STANDIN_UCONTEXT
  ucontext_t state;
#else
  void *stack_pointer;
#endif
};
/// The stacks of all fibers. Only the first call can fail.
Span fiber_stacks();
void release_all_fibers();
Fiber *start_fiber(void (*entry)());
void release_fiber(Fiber *fiber);
void switch_fiber(Fiber *from, Fiber *to);

// blocks.cpp

struct Launch {
  const Function *function;
  uint3 grid, block;
  size_t dynamic_shared_bytes;
  std::string parameters;
  /// Whether it may start before the kernel ahead of it has ended.
  bool overlaps;
};
constexpr size_t MAX_PARAMETER_BYTES = 4096;
Result run_grid(const Launch &launch);
/// Ends the running kernel.
[[noreturn, gnu::format(printf, 2, 3)]] void fault(Result error, const char *format, ...);

// accesses.cpp

void watch_launch(const Launch &launch);
void forget_shared_memory();

}  // namespace standin
