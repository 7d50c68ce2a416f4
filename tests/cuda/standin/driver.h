// What the parts of the driver share. One lock guards all of it, and kernels run under that lock.
#pragma once
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "api.h"

namespace standin {

// controls.cpp

struct Settings {
  int devices, architecture, blas_version;
  bool verbose, swap_leading;
  std::string drop_barrier;
};
const Settings &settings();
void count(const char *name, int64_t change = 1);
bool allocation_must_fail();

/// Unwinds to the exported call, which returns the code. Thrown bare when the caller did no wrong.
struct Failure {
  int code;
};
inline thread_local const char *current_call = "";
[[gnu::format(printf, 1, 2)]] void report_misuse(const char *format, ...);

template <class... Values>
void require(bool holds, int code, const char *format, Values... values) {
  if (holds) return;
  if constexpr (sizeof...(values) == 0) report_misuse("%s", format);
  else report_misuse(format, values...);
  throw Failure{code};
}

template <class T>
T &output(T *pointer, int code = INVALID_VALUE) {
  require(pointer, code, "a null pointer for the result");
  return *pointer;
}

template <class Code, class Body>
Code guarded(const char *call, Body body) {
  current_call = call;
  try {
    body();
    return Code(0);
  } catch (Failure failure) {
    return Code(failure.code);
  }
}

/// For state that must outlive static destructors, as other threads may call during exit.
template <class T>
T &immortal() {
  return *new T();
}

// devices.cpp

/// A device and its primary context, the only kind that there is.
struct Context {
  int device, architecture;
  bool retained;
  Result sticky;
  uint64_t peers;
};
constexpr int MAX_DEVICES = 8;
constexpr size_t DEVICE_BYTES = size_t(1) << 30;
std::unique_lock<std::mutex> enter_driver();
Context &context_of(Handle handle);
/// This thread's context. Fails with its sticky error, if it has one.
Context &current_context();
Handle new_handle();

template <class Body>
Result driver_call(const char *call, Body body) {
  return guarded<Result>(call, [&] {
    auto lock = enter_driver();
    body();
  });
}

/// Objects with a `context`, under handles that are never used again.
template <class T>
struct Table {
  std::map<Handle, T> live;

  Handle add(T object) { return live.emplace(new_handle(), std::move(object)).first->first; }

  T &get(Handle handle, const char *kind) {
    Context &context = current_context();
    auto found = live.find(handle);
    require(found != live.end(), INVALID_HANDLE, "%#lx is no live %s", handle, kind);
    require(found->second.context == &context, INVALID_HANDLE,
            "the %s belongs to device %d, but device %d is current", kind,
            found->second.context->device, context.device);
    return found->second;
  }
};

// memory.cpp

struct Range {
  int device;
  DevicePtr start;
  size_t size;
};

/// The addresses of one device, and for each granule the offset at which its allocation ends.
struct AddressSpace {
  static constexpr size_t SIZE = size_t(7) << 29, GRANULE = 256;
  uintptr_t base;
  uint32_t *ends;

  bool holds(uintptr_t address, size_t size) const {
    size_t offset = address - base;
    return offset < SIZE && size < SIZE && offset + size <= ends[offset / GRANULE];
  }
};
const AddressSpace &address_space(int device);
void require_live(Range range, const char *what);
/// Whether a host range is page-locked. Refuses one that is so in part, or is no host range.
bool is_pinned(const void *pointer, size_t size);
void fill_with_garbage(void *start, size_t size);

/// While one lives, this thread may touch device memory.
struct DeviceAccess {
  DeviceAccess();
  ~DeviceAccess();
};

// streams.cpp

struct Work {
  std::function<Result()> run;
  std::vector<Range> ranges;
};

struct Capture {
  Handle thread;
  bool invalidated;
  std::vector<Work> work;
};

struct Stream {
  Context *context;
  std::vector<Work> pending;
  std::optional<Capture> capture;
};
Handle this_thread();
Stream &stream_of(Handle handle);
void submit(Stream &stream, Work work);
/// Runs what is pending in a context, or in all of them.
void finish_work(const Context *context);
/// Refuses, and invalidates the capture, if the stream is in one.
void forbid_capture_of(Stream &stream, const char *what);
/// The same if this thread is in one.
void forbid_in_capture();
/// The same for a capture by any thread, which waiting for the whole device would take in.
void synchronize_device(const Context &context);

template <class Body>
void invalidate_on_failure(Stream &stream, Body body) {
  try {
    body();
  } catch (Failure) {
    if (stream.capture) stream.capture->invalidated = true;
    throw;
  }
}

}  // namespace standin
