// Cases for NVRTC, launches and what kernels may do.
#pragma once
#include <set>

#include "fixture.h"

/// How many of 32 rows of 256 are summed wrongly.
inline int wrong_sums(Gpu &gpu) {
  std::vector<float> values(32 * 256);
  for (size_t i = 0; i < values.size(); i++) values[i] = i;
  DevicePtr out = gpu.allocate(32 * 4);
  OK(gpu.launch("sum_rows", {32, 256}, gpu.upload(values), out));
  int wrong = 0, row = 0;
  for (float sum : gpu.download<float>(out, 32)) wrong += sum != 65536 * row++ + 255 * 128;
  return wrong;
}

/// Expects the launch that `body` makes to end in an error, which stays with its device alone.
template <class Body>
void expect_fault(Result wanted, Body body) {
  OK(status_of_child([&] {
    Gpu gpu;
    OK(body(gpu, gpu.allocate(20)));
    EQUAL(gpu.wait(), wanted);
    DevicePtr more;
    EQUAL(cuMemAlloc_v2(&more, 4), wanted);
    OK(Gpu(1).wait());
  }));
}

CASE(threads_use_both_devices_at_once) {
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; i++)
    threads.emplace_back([i] {
      Gpu gpu(i % 2);
      for (int round = 0; round < 5; round++) EQUAL(wrong_sums(gpu), 0);
    });
  for (std::thread &thread : threads) thread.join();
  EQUAL(standin_count("launches"), 20);
  EQUAL(standin_count("compiles"), 4);
  EQUAL(standin_count("refusals"), 0);
}

CASE(each_deleted_barrier_shows) {
  for (const char *barrier : {"kernels.cu:1", "kernels.cu:2"})
    OK(status_of_child([&] {
      setenv("STANDIN_DROP_BARRIER", barrier, 1);
      Gpu gpu;
      CHECK(wrong_sums(gpu) > 0);
    }));
  setenv("STANDIN_DROP_BARRIER", "twice.cuh:1", 1);
  EQUAL(compile(KERNELS, "sm_80").result, NVRTC_COMPILATION);
}

CASE(compile_errors_name_their_line) {
  Compiled compiled = compile("extern \"C\" __global__ void f(\nint) {\nINFINITY; }", "sm_80");
  EQUAL(compiled.result, NVRTC_COMPILATION);
  CHECK(strstr(compiled.log.c_str(), "kernels.cu:3:"));
  EQUAL(compile("#include <stdint.h>", "sm_80").result, NVRTC_COMPILATION);
}

CASE(the_newer_device_needs_ptx) {
  Gpu older;
  Handle module, function;
  OK(cuModuleLoadData(&module, compile(KERNELS, "sm_90").cubin.data()));
  EQUAL(cuModuleGetFunction(&function, module, "block_sum"), NOT_FOUND);
  EQUAL(cuModuleLoadData(&module, compile(KERNELS, "sm_86").cubin.data()), NO_BINARY_FOR_GPU);
  Gpu newer(1);
  EQUAL(cuModuleGetFunction(&function, module, "index"), INVALID_HANDLE);
  EQUAL(cuModuleLoadData(&module, compile(KERNELS, "sm_120").cubin.data()), NO_BINARY_FOR_GPU);
  EQUAL(compile(KERNELS, "sm_130").result, NVRTC_INVALID_OPTION);
  CHECK(compile(KERNELS, "compute_120").cubin.empty());
  OK(cuModuleLoadData(&module, compile(KERNELS, "compute_120").ptx.data()));
}

CASE(parameters_follow_the_signature) {
  Gpu gpu;
  struct {
    DevicePtr data;
    int factor;
  } view{gpu.allocate(12), 100};
  OK(gpu.launch("index", {1, 3}, char(10), view, 500.0, short(20000)));
  CHECK(gpu.download<int>(view.data, 3) == std::vector({21215, 21216, 21217}));
  EQUAL(gpu.launch("index", {1, 3}, char(10), view, 500.0, 20000), INVALID_VALUE);
  EQUAL(gpu.launch("index", {1, 3}, char(10), view, 500.0), INVALID_VALUE);
}

CASE(launch_limits_hold) {
  Gpu gpu;
  DevicePtr p = gpu.allocate(4);
  for (Shape shape : {Shape{0, 1}, {1, 0}, {1, 1025}, {1u << 31, 1}})
    EQUAL(gpu.launch("copy_float", shape, p, p), INVALID_VALUE);
  OK(gpu.launch("copy_float", {1, 1024}, p, p));
  EQUAL(gpu.launch("sum_rows", {1, 288}, p, p), INVALID_VALUE);
  struct {
    char bytes[4097];
  } large{};
  EQUAL(gpu.launch("too_many_parameters", {1, 1}, large), INVALID_VALUE);
  OK(gpu.wait());
}

CASE(a_kernel_that_may_start_early_must_wait_before_it_touches_memory) {
  expect_fault(LAUNCH_FAILED, [](Gpu &gpu, DevicePtr p) {
    gpu.overlaps = true;
    return gpu.launch("copy_float", {1, 1}, p, p + 4);
  });
}

CASE(each_bad_address_is_a_sticky_error) {
  auto copy = [](Result wanted, const char *kernel, int from, int to) {
    expect_fault(wanted, [=](Gpu &gpu, DevicePtr p) {
      return gpu.launch(kernel, {1, 1}, p + from, p + to);
    });
  };
  copy(ILLEGAL_ADDRESS, "copy_float", 20, 0);
  copy(ILLEGAL_ADDRESS, "copy_float", 0, 20);
  copy(ILLEGAL_ADDRESS, "copy_float", -4, 0);
  copy(ILLEGAL_ADDRESS, "copy_float4", 16, 0);
  copy(MISALIGNED_ADDRESS, "copy_float", 2, 8);
  copy(MISALIGNED_ADDRESS, "copy_float4", 4, 0);
  copy(MISALIGNED_ADDRESS, "copy_float4", 0, 4);
  copy(MISALIGNED_ADDRESS, "first_of_float4", 4, 0);
  static float on_host;
  expect_fault(ILLEGAL_ADDRESS, [](Gpu &gpu, DevicePtr p) {
    return gpu.launch("copy_float", {1, 1}, &on_host, p);
  });
  expect_fault(ILLEGAL_ADDRESS, [](Gpu &gpu, DevicePtr p) {
    DevicePtr elsewhere = Gpu(1).allocate(4);
    return gpu.launch("copy_float", {1, 1}, elsewhere, p);
  });
  expect_fault(ILLEGAL_ADDRESS, [](Gpu &gpu, DevicePtr p) {
    OK(cuMemFree_v2(p));
    return gpu.launch("copy_float", {1, 1}, p, gpu.allocate(20));
  });
}

CASE(misuse_within_a_block_is_an_error_and_no_hang) {
  for (int how = 0; how < 8; how++)
    expect_fault(how == 3 || how == 4 ? ILLEGAL_ADDRESS : LAUNCH_FAILED, [=](Gpu &gpu, DevicePtr) {
      return gpu.launch("misbehave", {1, 64}, how, 4);
    });
  Gpu gpu;
  OK(gpu.launch("misbehave", {3, 1000}, 8, 4));
  OK(gpu.wait());
}

CASE(shuffles_and_votes_take_the_right_lanes) {
  Gpu gpu;
  DevicePtr out = gpu.allocate(32 * 6 * 8);
  OK(gpu.launch("lanes", {1, 32}, out));
  std::vector<long long> got = gpu.download<long long>(out, 32 * 6);
  for (long long lane = 0; lane < 32; lane++) {
    const long long *mine = &got[6 * lane];
    EQUAL(mine[0], (lane / 8 * 8 + 3) << 40);
    EQUAL(mine[1], lane < 30 ? lane + 2 : lane);
    EQUAL(mine[2], lane % 16 ? lane - 1 : lane);
    EQUAL(mine[3], 0xaaaaaaaa);
    EQUAL(mine[4], 1);
    EQUAL(mine[5] == 0xffff, lane < 16);
    CHECK(mine[5] != 9);  // Read from a lane outside the mask.
  }
}

CASE(the_order_of_warps_and_of_lanes_varies) {
  Gpu gpu;
  DevicePtr order = gpu.allocate(64 * 128 * 4);
  OK(gpu.launch("arrivals", {64, 128}, gpu.upload(std::vector{0}), order));
  std::vector<int> got = gpu.download<int>(order, 64 * 128);
  std::set<int> first_warps, first_lanes;
  for (auto block = got.begin(); block != got.end(); block += 128) {
    EQUAL(std::set(block, block + 128).size(), 128);
    first_warps.insert(*block / 32);
    first_lanes.insert(*block % 32);
  }
  CHECK(first_warps.size() >= 2 && first_lanes.size() >= 8);
}

CASE(shared_memory_is_garbage_in_each_block) {
  Gpu gpu;
  DevicePtr out = gpu.allocate(12);
  OK(gpu.launch("stale_shared", {3, 1}, out));
  for (float value : gpu.download<float>(out, 3)) CHECK(std::isnan(value));
}

CASE(halves_round_to_nearest_even) {
  Gpu gpu;
  std::vector<float> in = {-2, 0x1.002p0, 0x1.006p0, 65519, 65520, 0x1p-25, 0x3p-25, 0x7ffp-25};
  DevicePtr bits = gpu.allocate(32), back = gpu.allocate(32);
  OK(gpu.launch("halves", {1, 8}, gpu.upload(in), bits, back));
  CHECK(gpu.download<int>(bits, 8) ==
        std::vector({0xc000, 0x3c00, 0x3c02, 0x7bff, 0x7c00, 0, 2, 0x400}));
  CHECK(gpu.download<float>(back, 8) ==
        std::vector<float>({-2, 1, 0x1.008p0, 65504, INFINITY, 0, 0x1p-23, 0x1p-14}));
}
