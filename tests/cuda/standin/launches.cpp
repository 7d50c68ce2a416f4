// The limits of a launch and its buffer of parameters.
#include "kernels.h"

namespace standin {

static void require_within(uint3 size, uint3 limit, const char *what) {
  require(size.x - 1 < limit.x && size.y - 1 < limit.y && size.z - 1 < limit.z, INVALID_VALUE,
          "a %s of (%u,%u,%u) is empty or over (%u,%u,%u)", what, size.x, size.y, size.z, limit.x,
          limit.y, limit.z);
}

static std::string read_parameters(const Kernel &kernel, void **extra) {
  const char *buffer = nullptr;
  size_t size = 0;
  for (; extra && extra[0]; extra += 2) {
    auto key = uintptr_t(extra[0]);
    if (key == PARAM_BUFFER_POINTER) buffer = static_cast<const char *>(extra[1]);
    else if (key == PARAM_BUFFER_SIZE && extra[1]) size = *static_cast<size_t *>(extra[1]);
    else require(false, INVALID_VALUE, "a bad entry %#lx in `extra`", key);
  }
  require(size == kernel.parameter_bytes && (buffer || size == 0), INVALID_VALUE,
          "%s takes %zu bytes of parameters, not %zu", kernel.name, kernel.parameter_bytes,
          buffer ? size : 0);
  require(size <= MAX_PARAMETER_BYTES, INVALID_VALUE, "%s has over 4 KB of parameters",
          kernel.name);
  return std::string(buffer, buffer + size);
}

}  // namespace standin

using namespace standin;

Result cuLaunchKernelEx(const LaunchConfig *config, Handle handle, void **parameters,
                        void **extra) {
  return driver_call(__func__, [&] {
    auto [grid, block, shared_bytes, stream_handle, attributes, attribute_count] = *config;
    Stream &stream = stream_of(stream_handle);
    invalidate_on_failure(stream, [&] {
      const Function &function = function_of(handle);
      const Kernel &kernel = *function.kernel;
      require(!parameters, INVALID_VALUE, "parameters are taken only through `extra`");
      bool overlaps = attribute_count > 0;
      require(!overlaps ||
                  (attribute_count == 1 && attributes->id == PROGRAMMATIC_STREAM_SERIALIZATION),
              NOT_SUPPORTED, "the only attribute that is emulated is that of overlapping launches");
      require(!overlaps || stream.context->architecture >= 90, NOT_SUPPORTED,
              "launches overlap only from sm_90");
      Launch launch{&function, {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]},
                    shared_bytes, read_parameters(kernel, extra), overlaps};
      require_within(launch.grid, {0x7fffffff, 65535, 65535}, "grid");
      require_within(launch.block, {MAX_THREADS, MAX_THREADS, 64}, "block");
      unsigned threads = block[0] * block[1] * block[2];
      require(threads <= MAX_THREADS && threads <= kernel.max_threads, INVALID_VALUE,
              "%u threads are too many for %s", threads, kernel.name);
      require(shared_bytes <= MAX_SHARED_BYTES, INVALID_VALUE, "over 48 KB of shared memory");
      // Mapped now, since work that has begun cannot report a lack of memory.
      fiber_stacks();
      address_space(stream.context->device);
      submit(stream, {[launch] { return run_grid(launch); }, {}});
    });
    if (!stream.capture) count("launches");
  });
}
