// Device allocations and page-locked host memory.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "driver.h"

namespace standin {

struct Heap {
  AddressSpace space;
  std::map<size_t, size_t> sizes;  // By offset.
  size_t used, cursor;
};

static Heap *const heaps = new Heap[MAX_DEVICES]();
static auto &pinned = immortal<std::map<uintptr_t, size_t>>();  // Sizes, by start.
static const size_t PAGE = sysconf(_SC_PAGESIZE);

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

/// Where the CPU has protection keys, the host faults on a device pointer. Elsewhere this is -1.
static int protection_key() {
  static const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  return key;
}

DeviceAccess::DeviceAccess() {
  if (protection_key() >= 0) pkey_set(protection_key(), 0);
}

DeviceAccess::~DeviceAccess() {
  if (protection_key() >= 0) pkey_set(protection_key(), PKEY_DISABLE_ACCESS);
}

static void *map_pages(size_t size) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void *pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (pages == MAP_FAILED) throw Failure{OUT_OF_MEMORY};
  return pages;
}

const AddressSpace &address_space(int device) {
  AddressSpace &space = heaps[device].space;
  if (!space.base) {
    space.ends = static_cast<uint32_t *>(map_pages(space.SIZE / space.GRANULE * sizeof(uint32_t)));
    void *pages = map_pages(space.SIZE);
    if (protection_key() >= 0)
      pkey_mprotect(pages, space.SIZE, PROT_READ | PROT_WRITE, protection_key());
    space.base = uintptr_t(pages);
  }
  return space;
}

void require_live(Range range, const char *what) {
  require(range.size == 0 || address_space(range.device).holds(range.start, range.size),
          INVALID_VALUE, "%s, %zu bytes at %#lx, is not within a live allocation of device %d",
          what, range.size, range.start, range.device);
}

/// A NaN as f32, f16 and bf16, and far from any index.
void fill_with_garbage(void *start, size_t size) {
  auto *bytes = static_cast<unsigned char *>(start);
  size_t done = std::min<size_t>(size, 16);
  memcpy(bytes, "\xcb\xff\xcb\xff\xcb\xff\xcb\xff\xcb\xff\xcb\xff\xcb\xff\xcb\xff", done);
  for (; done < size; done *= 2) memcpy(bytes + done, bytes, std::min(done, size - done));
}

/// An allocation starts one granule into pages of its own, so it has no more than the promised
/// alignment, and a page that is never live follows it.
static size_t footprint(size_t size) { return round_up(AddressSpace::GRANULE + size, PAGE) + PAGE; }

/// Moves ever onwards, so that a stale pointer stays dead for as long as can be.
static size_t find_room(Heap &heap, size_t size) {
  for (size_t start : {heap.cursor, size_t(0)}) {
    auto next = heap.sizes.lower_bound(start);
    for (; next != heap.sizes.end() && start + footprint(size) > next->first; ++next)
      start = next->first - AddressSpace::GRANULE + footprint(next->second);
    if (start + footprint(size) > AddressSpace::SIZE) continue;
    heap.cursor = start + footprint(size);
    return start + AddressSpace::GRANULE;
  }
  throw Failure{OUT_OF_MEMORY};
}

static void mark(const AddressSpace &space, size_t offset, size_t size, uint32_t end) {
  size_t granules = round_up(size, space.GRANULE) / space.GRANULE;
  std::fill_n(space.ends + offset / space.GRANULE, granules, end);
}

static auto pinned_overlap(uintptr_t start, size_t size) {
  auto after = pinned.lower_bound(start + size);
  if (after == pinned.begin()) return pinned.end();
  auto last = std::prev(after);
  return last->first + last->second > start ? last : pinned.end();
}

static void require_host(const void *pointer) {
  require(pointer, INVALID_VALUE, "a null host pointer");
  for (int device = 0; device < MAX_DEVICES; device++) {
    uintptr_t base = heaps[device].space.base;
    require(!base || uintptr_t(pointer) - base >= AddressSpace::SIZE, INVALID_VALUE,
            "the host pointer %p is an address of device %d", pointer, device);
  }
}

bool is_pinned(const void *pointer, size_t size) {
  require_host(pointer);
  auto start = uintptr_t(pointer);
  auto found = pinned_overlap(start, size);
  if (found == pinned.end()) return false;
  require(found->first <= start && start + size <= found->first + found->second,
          INVALID_VALUE, "%zu bytes at %p cross an edge of page-locked memory", size, pointer);
  return true;
}

/// A kernel too old to tell refuses both kinds of advice.
static bool is_read_only(void *pointer, size_t size) {
  constexpr int POPULATE_READ = 22, POPULATE_WRITE = 23;
  size_t before = uintptr_t(pointer) % PAGE;
  void *pages = static_cast<char *>(pointer) - before;
  return madvise(pages, before + size, POPULATE_WRITE) != 0 &&
         madvise(pages, before + size, POPULATE_READ) == 0;
}

static Context &begin_memory_call() {
  Context &context = current_context();
  forbid_in_capture();
  return context;
}

}  // namespace standin

using namespace standin;

Result cuMemGetInfo_v2(size_t *available, size_t *total) {
  return driver_call(__func__, [&] {
    output(available) = DEVICE_BYTES - heaps[current_context().device].used;
    output(total) = DEVICE_BYTES;
  });
}

Result cuMemAlloc_v2(DevicePtr *pointer, size_t size) {
  return driver_call(__func__, [&] {
    int device = begin_memory_call().device;
    require(pointer && size > 0, INVALID_VALUE, "a size of 0 or a null pointer for the result");
    Heap &heap = heaps[device];
    if (allocation_must_fail() || size > DEVICE_BYTES - heap.used) throw Failure{OUT_OF_MEMORY};
    const AddressSpace &space = address_space(device);
    size_t offset = find_room(heap, size);
    heap.sizes[offset] = size;
    heap.used += round_up(size, space.GRANULE);
    mark(space, offset, size, offset + size);
    *pointer = space.base + offset;
    DeviceAccess access;
    fill_with_garbage(reinterpret_cast<void *>(*pointer), size);
    count("allocations");
    count("live_allocations");
  });
}

Result cuMemFree_v2(DevicePtr pointer) {
  return driver_call(__func__, [&] {
    int device = begin_memory_call().device;
    Heap &heap = heaps[device];
    auto found = heap.sizes.find(pointer - heap.space.base);
    require(found != heap.sizes.end(), INVALID_VALUE, "%#lx starts no allocation of device %d",
            pointer, device);
    // As the real driver does. The other devices' streams may hold copies to or from this one.
    finish_work(nullptr);
    current_context();
    auto [offset, size] = *found;
    heap.sizes.erase(found);
    heap.used -= round_up(size, AddressSpace::GRANULE);
    mark(heap.space, offset, size, 0);
    void *pages = reinterpret_cast<void *>(pointer - AddressSpace::GRANULE);
    madvise(pages, footprint(size), MADV_DONTNEED);
    count("live_allocations", -1);
  });
}

Result cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags) {
  return driver_call(__func__, [&] {
    begin_memory_call();
    require_host(pointer);
    require(size > 0 && flags < 16, INVALID_VALUE, "a size of 0 or unknown flags");
    require(flags & REGISTER_READ_ONLY || !is_read_only(pointer, size), INVALID_VALUE,
            "the pages at %p are read-only", pointer);
    require(pinned_overlap(uintptr_t(pointer), size) == pinned.end(),
            HOST_MEMORY_ALREADY_REGISTERED, "%zu bytes at %p overlap a page-locked range", size,
            pointer);
    if (allocation_must_fail()) throw Failure{OUT_OF_MEMORY};
    pinned[uintptr_t(pointer)] = size;
    count("registered");
  });
}

Result cuMemHostUnregister(void *pointer) {
  return driver_call(__func__, [&] {
    begin_memory_call();
    auto found = pinned.find(uintptr_t(pointer));
    require(found != pinned.end(), HOST_MEMORY_NOT_REGISTERED,
            "%p does not start a page-locked range", pointer);
    finish_work(nullptr);
    pinned.erase(found);
    count("registered", -1);
  });
}
