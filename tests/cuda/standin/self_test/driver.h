// Cases for contexts, memory, streams and graphs.
#pragma once
#include <sys/mman.h>

#include "fixture.h"

CASE(calls_need_init_and_the_right_context) {
  DevicePtr pointer;
  EQUAL(cuMemAlloc_v2(&pointer, 4), NOT_INITIALIZED);
  Gpu first;
  DevicePtr on_first = first.allocate(4);
  std::thread([&] { EQUAL(cuMemAlloc_v2(&pointer, 4), INVALID_CONTEXT); }).join();
  Gpu second(1);
  EQUAL(first.wait(), INVALID_HANDLE);
  EQUAL(cuMemFree_v2(on_first), INVALID_VALUE);
  EQUAL(cuMemsetD8Async(on_first, 0, 4, second.stream), INVALID_VALUE);
  EQUAL(standin_count("refusals"), 5);
}

CASE(there_may_be_no_device) {
  setenv("STANDIN_DEVICES", "0", 1);
  EQUAL(cuInit(0), NO_DEVICE);
}

CASE(nothing_works_after_a_fork) {
  Gpu gpu;
  OK(status_of_child([&] {
    EQUAL(cuInit(0), NOT_INITIALIZED);
    EQUAL(gpu.wait(), NOT_INITIALIZED);
  }));
  OK(gpu.wait());
}

CASE(poison_stays_with_its_device) {
  Gpu gpu;
  standin_poison(0);
  for (int i = 0; i < 2; i++) EQUAL(gpu.wait(), ILLEGAL_ADDRESS);
  OK(Gpu(1).wait());
}

CASE(allocations_are_dirty_bounded_and_can_fail) {
  Gpu gpu;
  DevicePtr pointer = gpu.allocate(10), other;
  EQUAL(pointer % 512, 256);
  CHECK(std::isnan(gpu.download<float>(pointer, 2)[1]));
  EQUAL(cuMemsetD8Async(pointer + 1, 0, 10, gpu.stream), INVALID_VALUE);
  EQUAL(cuMemcpyDtoDAsync_v2(pointer, pointer + 2, 4, gpu.stream), INVALID_VALUE);
  EQUAL(cuMemcpyHtoDAsync_v2(pointer, (void *)pointer, 4, gpu.stream), INVALID_VALUE);
  EQUAL(cuMemAlloc_v2(&other, 0), INVALID_VALUE);
  EQUAL(cuMemAlloc_v2(&other, 1 << 30), OUT_OF_MEMORY);
  standin_fail_allocation(1);
  for (Result wanted : {SUCCESS, OUT_OF_MEMORY, SUCCESS}) EQUAL(cuMemAlloc_v2(&other, 4), wanted);
  OK(cuMemFree_v2(pointer));
  EQUAL(cuMemFree_v2(pointer), INVALID_VALUE);
  EQUAL(standin_count("allocations"), 3);
  EQUAL(standin_count("live_allocations"), 2);
}

CASE(the_host_cannot_read_device_memory) {
  if (pkey_alloc(0, 0) < 0) return (void)fputs("SKIPPED: no protection keys here\n", stderr);
  Gpu gpu;
  DevicePtr pointer = gpu.allocate(4);
  int status = status_of_child([&] {
    rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    *reinterpret_cast<volatile char *>(pointer);
  });
  EQUAL(WTERMSIG(status), SIGSEGV);
}

CASE(work_waits_for_its_own_stream) {
  Gpu gpu;
  DevicePtr pointer = gpu.upload(std::vector{7});
  int value = 0;
  OK(cuMemcpyDtoHAsync_v2(&value, pointer, 4, STREAM_PER_THREAD));
  EQUAL(value, 0);
  OK(cuStreamSynchronize(STREAM_PER_THREAD));
  CHECK(value != 0 && value != 7);
  EQUAL(gpu.download<int>(pointer, 1)[0], 7);
  EQUAL(standin_count("to_device"), 1);
  EQUAL(standin_count("to_host_bytes"), 8);
}

CASE(only_pageable_sources_are_staged) {
  Gpu gpu;
  int values[] = {1, 2};
  DevicePtr pointer = gpu.allocate(8);
  OK(cuMemHostRegister_v2(values, 4, 1));
  EQUAL(cuMemHostRegister_v2(values, 8, 1), HOST_MEMORY_ALREADY_REGISTERED);
  EQUAL(cuMemcpyHtoDAsync_v2(pointer, values, 8, gpu.stream), INVALID_VALUE);
  for (int i : {0, 1}) OK(cuMemcpyHtoDAsync_v2(pointer + 4 * i, values + i, 4, gpu.stream));
  values[0] = values[1] = 9;
  CHECK(gpu.download<int>(pointer, 2) == std::vector({9, 2}));
  EQUAL(standin_count("registered"), 1);
  OK(cuMemHostUnregister(values));
  EQUAL(cuMemHostUnregister(values), HOST_MEMORY_NOT_REGISTERED);
}

CASE(read_only_pages_need_their_flag) {
  Gpu gpu;
  void *page = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EQUAL(cuMemHostRegister_v2(page, 4096, 0), INVALID_VALUE);
  OK(cuMemHostRegister_v2(page, 4096, REGISTER_READ_ONLY));
}

CASE(a_peer_copy_names_both_contexts) {
  Gpu first;
  DevicePtr from = first.upload(std::vector{5});
  OK(first.wait());
  Gpu second(1);
  DevicePtr to = second.allocate(4);
  OK(cuCtxEnablePeerAccess(first.context, 0));
  EQUAL(cuCtxEnablePeerAccess(first.context, 0), PEER_ACCESS_ALREADY_ENABLED);
  EQUAL(cuMemcpyPeerAsync(to, first.context, from, second.context, 4, second.stream),
        INVALID_VALUE);
  OK(cuMemcpyPeerAsync(to, second.context, from, first.context, 4, second.stream));
  EQUAL(second.download<int>(to, 1)[0], 5);
  EQUAL(standin_count("between_devices_bytes"), 4);
}

CASE(a_graph_replays_until_its_memory_is_freed) {
  Gpu gpu;
  DevicePtr next = gpu.upload(std::vector{0}), order = gpu.allocate(8), filled = gpu.allocate(4);
  Handle graph, executable;
  gpu.function("arrivals");
  OK(cuStreamBeginCapture_v2(gpu.stream, CAPTURE_THREAD_LOCAL));
  OK(gpu.launch("arrivals", {1, 1}, next, order));
  OK(cuMemsetD8Async(filled, 0, 4, gpu.stream));
  std::thread([] { Gpu().allocate(4); }).join();
  OK(cuStreamEndCapture(gpu.stream, &graph));
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  OK(cuGraphDestroy(graph));
  for (int i = 0; i < 2; i++) OK(cuGraphLaunch(executable, gpu.stream));
  EQUAL(gpu.download<int>(next, 1)[0], 2);
  EQUAL(standin_count("launches"), 0);
  EQUAL(standin_count("live_graphs"), 1);
  OK(cuMemFree_v2(filled));
  EQUAL(cuGraphLaunch(executable, gpu.stream), INVALID_VALUE);
}

CASE(unsafe_calls_invalidate_a_capture) {
  Gpu gpu;
  DevicePtr pointer = gpu.allocate(4);
  Handle graph, blas;
  OK(cublasCreate_v2(&blas));
  auto invalidates = [&](int wanted, auto call) {
    OK(cuStreamBeginCapture_v2(gpu.stream, CAPTURE_THREAD_LOCAL));
    EQUAL(call(), wanted);
    EQUAL(cuMemsetD8Async(pointer, 0, 4, gpu.stream), STREAM_CAPTURE_INVALIDATED);
    EQUAL(cuStreamEndCapture(gpu.stream, &graph), STREAM_CAPTURE_INVALIDATED);
    OK(gpu.wait());
  };
  invalidates(STREAM_CAPTURE_UNSUPPORTED, [&] { return cuMemAlloc_v2(&pointer, 4); });
  invalidates(STREAM_CAPTURE_UNSUPPORTED, [&] { return cuMemFree_v2(pointer); });
  invalidates(STREAM_CAPTURE_UNSUPPORTED, [&] { return gpu.wait(); });
  invalidates(STREAM_CAPTURE_UNSUPPORTED, [&] { return cuStreamSynchronize(STREAM_PER_THREAD); });
  invalidates(BLAS_EXECUTION_FAILED, [&] {
    BlasResult result;
    std::thread([&] { Gpu other; result = cublasDestroy_v2(blas); }).join();
    return result;
  });
}
