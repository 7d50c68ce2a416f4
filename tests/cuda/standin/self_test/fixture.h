// What the cases share: their list, the assertions, and a device with a stream and the kernels.
#pragma once
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include "../api.h"

asm(".pushsection .rodata\nKERNELS: .incbin \"self_test/kernels.cu\"\n.byte 0\n.popsection");
extern "C" const char KERNELS[];

inline std::vector<std::pair<const char *, void (*)()>> cases;

#define CASE(name)                                                      \
  static void name();                                                   \
  static const bool listed_##name = (cases.push_back({#name, name}), true); \
  static void name()

inline void expect(double got, double wanted, const char *text, const char *file, int line) {
  if (got == wanted) return;
  fprintf(stderr, "%s:%d: %s is %.9g, not %.9g\n", file, line, text, got, wanted);
  _exit(1);
}
#define EQUAL(got, wanted) expect(got, wanted, #got, __FILE__, __LINE__)
#define CHECK(holds) EQUAL(bool(holds), true)
#define OK(call) EQUAL(call, 0)

template <class Body>
int status_of_child(Body body) {
  fflush(stdout);
  pid_t child = fork();
  if (child == 0) {
    body();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

struct Compiled {
  NvrtcResult result;
  std::string log, cubin, ptx;
};

inline Compiled compile(const char *source, const std::string &architecture) {
  const char *name = "twice.cuh", *header = "__device__ inline int twice(int x) { return 2 * x; }";
  std::string target = "--gpu-architecture=" + architecture;
  const char *options[] = {target.c_str(), "--std=c++17"};
  Handle program;
  OK(nvrtcCreateProgram(&program, source, "kernels.cu", 1, &header, &name));
  auto fetch = [&](auto get_size, auto get) {
    size_t size;
    OK(get_size(program, &size));
    std::string text(size, '?');
    OK(get(program, text.data()));
    return text;
  };
  Compiled compiled{nvrtcCompileProgram(program, 2, options),
                    fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog),
                    fetch(nvrtcGetCUBINSize, nvrtcGetCUBIN), fetch(nvrtcGetPTXSize, nvrtcGetPTX)};
  OK(nvrtcDestroyProgram(&program));
  return compiled;
}

struct Shape {
  unsigned blocks, threads;
};

/// Its context is current for as long as it lives.
struct Gpu {
  Handle context, stream, module = 0;
  bool overlaps = false;

  explicit Gpu(int device = 0) {
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxPushCurrent_v2(context));
    OK(cuStreamCreate(&stream, 1));
  }

  ~Gpu() { OK(cuCtxPopCurrent_v2(nullptr)); }

  DevicePtr allocate(size_t size) {
    DevicePtr pointer;
    OK(cuMemAlloc_v2(&pointer, size));
    return pointer;
  }

  template <class T>
  DevicePtr upload(const std::vector<T> &values) {
    DevicePtr pointer = allocate(values.size() * sizeof(T));
    OK(cuMemcpyHtoDAsync_v2(pointer, values.data(), values.size() * sizeof(T), stream));
    return pointer;
  }

  template <class T>
  std::vector<T> download(DevicePtr pointer, size_t count) {
    std::vector<T> values(count);
    OK(cuMemcpyDtoHAsync_v2(values.data(), pointer, count * sizeof(T), stream));
    OK(wait());
    return values;
  }

  Handle function(const char *name) {
    if (!module) {
      Compiled compiled = compile(KERNELS, "compute_80");
      fputs(compiled.log.c_str(), stderr);
      OK(cuModuleLoadData(&module, compiled.ptx.data()));
    }
    Handle found;
    OK(cuModuleGetFunction(&found, module, name));
    return found;
  }

  template <class... Values>
  Result launch(const char *name, Shape shape, Values... values) {
    std::string buffer;
    ((buffer.resize((buffer.size() + alignof(Values) - 1) & -alignof(Values)),
      buffer.append(reinterpret_cast<const char *>(&values), sizeof values)),
     ...);
    size_t size = buffer.size();
    void *extra[] = {(void *)PARAM_BUFFER_POINTER, buffer.data(), (void *)PARAM_BUFFER_SIZE, &size,
                     nullptr};
    LaunchAttribute overlap{PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    LaunchConfig config{{shape.blocks, 1, 1}, {shape.threads, 1, 1}, 0, stream, &overlap, overlaps};
    return cuLaunchKernelEx(&config, function(name), nullptr, extra);
  }

  Result wait() { return cuStreamSynchronize(stream); }
};
