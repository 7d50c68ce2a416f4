// What tests set and read: the environment, the counters and the reasons for refusals.
#include <algorithm>
#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "driver.h"

namespace standin {

static std::string variable(const char *name, const char *otherwise) {
  const char *value = getenv(name);
  return value ? value : otherwise;
}

const Settings &settings() {
  static const Settings &read = *new Settings{
      std::clamp(atoi(variable("STANDIN_DEVICES", "2").c_str()), 0, MAX_DEVICES),
      atoi(variable("STANDIN_ARCHITECTURE", "90").c_str()),
      atoi(variable("STANDIN_CUBLAS_VERSION", "13").c_str()),
      variable("STANDIN_VERBOSE", "") == "1",
      variable("STANDIN_SWAP_LEADING", "") == "1",
      variable("STANDIN_DROP_BARRIER", ""),
  };
  return read;
}

static std::atomic<uint64_t> &counter(const char *name) {
  static constexpr const char *NAMES[] = {
      "launches", "to_device", "to_device_bytes", "to_host", "to_host_bytes", "between_devices",
      "between_devices_bytes", "allocations", "live_allocations", "registered", "streams", "gemms",
      "tensor_gemms", "captures", "graph_launches", "live_graphs", "compiles", "inits", "refusals",
      "threads",
  };
  static std::atomic<uint64_t> values[std::size(NAMES)];
  for (size_t i = 0; i < std::size(NAMES); i++)
    if (strcmp(name, NAMES[i]) == 0) return values[i];
  // Any number would let a misspelt test of "no change" pass.
  fprintf(stderr, "stand-in: no counter is called %s\n", name);
  abort();
}

void count(const char *name, int64_t change) { counter(name) += change; }

static std::atomic<int> allocations_before_failure{-1};

bool allocation_must_fail() {
  return allocations_before_failure >= 0 && allocations_before_failure-- == 0;
}

void report_misuse(const char *format, ...) {
  count("refusals");
  if (!settings().verbose) return;
  char reason[512];
  va_list values;
  va_start(values, format);
  vsnprintf(reason, sizeof reason, format, values);
  va_end(values);
  fprintf(stderr, "stand-in: %s: %s\n", current_call, reason);
}

}  // namespace standin

uint64_t standin_count(const char *name) { return standin::counter(name); }

void standin_fail_allocation(int after) { standin::allocations_before_failure = after; }
