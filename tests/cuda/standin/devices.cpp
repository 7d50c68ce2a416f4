// Initialization, devices, their primary contexts and each thread's stack of contexts.
#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <utility>

#include "driver.h"

namespace standin {

static std::mutex driver_lock;
static std::atomic<bool> initialized, forked;
static Context contexts[MAX_DEVICES];
// Plain data, so that it still serves while a thread's destructors run.
static thread_local Handle context_stack[64];
static thread_local size_t context_depth;

static void refuse_after_fork() {
  require(!forked, NOT_INITIALIZED, "the process forked after cuInit");
}

std::unique_lock<std::mutex> enter_driver() {
  refuse_after_fork();
  require(initialized, NOT_INITIALIZED, "cuInit has not succeeded");
  static thread_local bool is_counted;
  if (!std::exchange(is_counted, true)) count("threads");
  return std::unique_lock(driver_lock);
}

Handle new_handle() {
  static std::atomic<Handle> next{0x10000};
  return next += 16;
}

static Context &device_at(int ordinal) {
  require(ordinal >= 0 && ordinal < settings().devices, INVALID_DEVICE, "no device %d", ordinal);
  return contexts[ordinal];
}

Context &context_of(Handle handle) {
  Context *found = nullptr;
  for (Context &context : contexts)
    if (Handle(&context) == handle && context.retained) found = &context;
  require(found, INVALID_CONTEXT, "%#lx is no retained context", handle);
  return *found;
}

Context &current_context() {
  require(context_depth > 0, INVALID_CONTEXT, "this thread has no current context");
  Context &context = *reinterpret_cast<Context *>(context_stack[context_depth - 1]);
  if (context.sticky) throw Failure{context.sticky};
  return context;
}

}  // namespace standin

using namespace standin;

Result cuInit(unsigned flags) {
  return guarded<Result>(__func__, [&] {
    count("inits");
    refuse_after_fork();
    require(flags == 0, INVALID_VALUE, "the flags must be 0");
    if (settings().devices == 0) throw Failure{NO_DEVICE};
    static std::once_flag once;
    std::call_once(once, [] {
      pthread_atfork(nullptr, nullptr, [] { forked = true; });
      for (int i = 0; i < MAX_DEVICES; i++) {
        contexts[i].device = i;
        contexts[i].architecture = i == 1 ? 130 : settings().architecture;
      }
      initialized = true;
    });
  });
}

Result cuDriverGetVersion(int *version) {
  const char *asked = getenv("STANDIN_DRIVER_VERSION");
  return guarded<Result>(__func__, [&] { output(version) = asked ? atoi(asked) : 13000; });
}

Result cuGetErrorString(int error, const char **text) {
  return guarded<Result>(__func__, [&] {
    output(text) = error == SUCCESS ? "CUDA_SUCCESS" : nullptr;
#define X(known, number) \
  if (error == number) *text = "CUDA_ERROR_" #known;
    STANDIN_ERRORS(X)
#undef X
    if (error == OUT_OF_MEMORY) *text = "out of memory";
    require(*text, INVALID_VALUE, "no error has the number %d", error);
  });
}

Result cuDeviceGetCount(int *devices) {
  return driver_call(__func__, [&] { output(devices) = settings().devices; });
}

Result cuDeviceGet(int *device, int ordinal) {
  return driver_call(__func__, [&] { output(device) = device_at(ordinal).device; });
}

Result cuDeviceGetName(char *name, int size, int device) {
  return driver_call(__func__, [&] {
    require(name && size > 0, INVALID_VALUE, "no room for the name");
    snprintf(name, size, "Stand-in sm_%d", device_at(device).architecture);
  });
}

Result cuDeviceGetAttribute(int *value, int attribute, int device) {
  return driver_call(__func__, [&] {
    int architecture = device_at(device).architecture;
    if (attribute == CAPABILITY_MAJOR) output(value) = architecture / 10;
    else if (attribute == CAPABILITY_MINOR) output(value) = architecture % 10;
    else if (attribute == MULTIPROCESSOR_COUNT) output(value) = device == 1 ? 3 : 4;
    else require(false, INVALID_VALUE, "attribute %d is not emulated", attribute);
  });
}

Result cuDeviceTotalMem_v2(size_t *bytes, int device) {
  return driver_call(__func__, [&] { device_at(device), output(bytes) = DEVICE_BYTES; });
}

Result cuDeviceCanAccessPeer(int *can, int device, int peer) {
  return driver_call(__func__, [&] { output(can) = &device_at(device) != &device_at(peer); });
}

Result cuDevicePrimaryCtxRetain(Handle *context, int device) {
  return driver_call(__func__, [&] {
    output(context) = Handle(&device_at(device));
    device_at(device).retained = true;
  });
}

Result cuCtxPushCurrent_v2(Handle context) {
  return driver_call(__func__, [&] {
    context_of(context);
    require(context_depth < std::size(context_stack), INVALID_VALUE, "pushes are not popped");
    context_stack[context_depth++] = context;
  });
}

Result cuCtxPopCurrent_v2(Handle *context) {
  return driver_call(__func__, [&] {
    require(context_depth > 0, INVALID_CONTEXT, "this thread has no current context");
    context_depth--;
    if (context) *context = context_stack[context_depth];
  });
}

Result cuCtxGetCurrent(Handle *context) {
  return driver_call(__func__, [&] {
    output(context) = context_depth ? context_stack[context_depth - 1] : 0;
  });
}

Result cuCtxEnablePeerAccess(Handle peer, unsigned flags) {
  return driver_call(__func__, [&] {
    Context &context = current_context(), &other = context_of(peer);
    forbid_in_capture();
    require(flags == 0, INVALID_VALUE, "the flags must be 0");
    require(&context != &other, INVALID_DEVICE, "a device is not its own peer");
    if (context.peers >> other.device & 1) throw Failure{PEER_ACCESS_ALREADY_ENABLED};
    context.peers |= 1 << other.device;
  });
}

void standin_poison(int device) {
  guarded<Result>(__func__, [&] {
    std::lock_guard lock(driver_lock);
    device_at(device).sticky = ILLEGAL_ADDRESS;
  });
}
