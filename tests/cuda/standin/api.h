// The calls that the stand-in exports, with NVIDIA's names, layouts and numbers.
#pragma once
#include <cstddef>
#include <cstdint>

using Handle = uintptr_t;  // Any opaque pointer of the real interface.
using DevicePtr = uint64_t;

#define STANDIN_ERRORS(X)                                                                      \
  X(INVALID_VALUE, 1) X(OUT_OF_MEMORY, 2) X(NOT_INITIALIZED, 3) X(NO_DEVICE, 100)              \
  X(INVALID_DEVICE, 101) X(INVALID_IMAGE, 200) X(INVALID_CONTEXT, 201)                         \
  X(NO_BINARY_FOR_GPU, 209) X(INVALID_PTX, 218) X(INVALID_HANDLE, 400) X(ILLEGAL_STATE, 401)   \
  X(NOT_FOUND, 500) X(ILLEGAL_ADDRESS, 700) X(PEER_ACCESS_ALREADY_ENABLED, 704)                \
  X(HOST_MEMORY_ALREADY_REGISTERED, 712) X(HOST_MEMORY_NOT_REGISTERED, 713)                    \
  X(MISALIGNED_ADDRESS, 716) X(LAUNCH_FAILED, 719) X(NOT_SUPPORTED, 801)                       \
  X(STREAM_CAPTURE_UNSUPPORTED, 900) X(STREAM_CAPTURE_INVALIDATED, 901)                        \
  X(STREAM_CAPTURE_WRONG_THREAD, 908)

#define X(name, number) name = number,
enum Result { SUCCESS = 0, STANDIN_ERRORS(X) };
#undef X

enum NvrtcResult {
  NVRTC_SUCCESS = 0,
  NVRTC_INVALID_INPUT = 3,
  NVRTC_INVALID_PROGRAM = 4,
  NVRTC_INVALID_OPTION = 5,
  NVRTC_COMPILATION = 6,
};

enum BlasResult {
  BLAS_SUCCESS = 0,
  BLAS_NOT_INITIALIZED = 1,
  BLAS_INVALID_VALUE = 7,
  BLAS_EXECUTION_FAILED = 13,
  BLAS_NOT_SUPPORTED = 15,
};

constexpr Handle STREAM_PER_THREAD = 2;
constexpr int CAPTURE_THREAD_LOCAL = 1, REGISTER_READ_ONLY = 8;
constexpr int MULTIPROCESSOR_COUNT = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76;
constexpr uintptr_t PARAM_BUFFER_POINTER = 1, PARAM_BUFFER_SIZE = 2;
constexpr int R_32F = 0, R_16F = 2, R_16BF = 14;
constexpr int COMPUTE_32F = 68, COMPUTE_32F_FAST_TF32 = 77;

constexpr int PROGRAMMATIC_STREAM_SERIALIZATION = 6;

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  Handle stream;
  const LaunchAttribute *attributes;
  unsigned attribute_count;
};

#pragma GCC visibility push(default)
extern "C" {
Result cuInit(unsigned flags);
Result cuDriverGetVersion(int *version);
Result cuGetErrorString(int error, const char **text);
Result cuDeviceGetCount(int *count);
Result cuDeviceGet(int *device, int ordinal);
Result cuDeviceGetName(char *name, int size, int device);
Result cuDeviceGetAttribute(int *value, int attribute, int device);
Result cuDeviceTotalMem_v2(size_t *bytes, int device);
Result cuDeviceCanAccessPeer(int *can, int device, int peer);
Result cuDevicePrimaryCtxRetain(Handle *context, int device);
Result cuCtxPushCurrent_v2(Handle context);
Result cuCtxPopCurrent_v2(Handle *context);
Result cuCtxGetCurrent(Handle *context);
Result cuCtxEnablePeerAccess(Handle peer, unsigned flags);

Result cuMemGetInfo_v2(size_t *available, size_t *total);
Result cuMemAlloc_v2(DevicePtr *pointer, size_t size);
Result cuMemFree_v2(DevicePtr pointer);
Result cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags);
Result cuMemHostUnregister(void *pointer);
Result cuMemsetD8Async(DevicePtr to, unsigned char value, size_t size, Handle stream);
Result cuMemcpyHtoDAsync_v2(DevicePtr to, const void *from, size_t size, Handle stream);
Result cuMemcpyDtoHAsync_v2(void *to, DevicePtr from, size_t size, Handle stream);
Result cuMemcpyDtoDAsync_v2(DevicePtr to, DevicePtr from, size_t size, Handle stream);
Result cuMemcpyPeerAsync(DevicePtr to, Handle to_context, DevicePtr from, Handle from_context,
                         size_t size, Handle stream);

Result cuStreamCreate(Handle *stream, unsigned flags);
Result cuStreamDestroy_v2(Handle stream);
Result cuStreamSynchronize(Handle stream);
Result cuStreamBeginCapture_v2(Handle stream, int mode);
Result cuStreamEndCapture(Handle stream, Handle *graph);
Result cuGraphInstantiateWithFlags(Handle *executable, Handle graph, unsigned long long flags);
Result cuGraphLaunch(Handle executable, Handle stream);
Result cuGraphDestroy(Handle graph);
Result cuGraphExecDestroy(Handle executable);

Result cuModuleLoadData(Handle *module, const void *image);
Result cuModuleGetFunction(Handle *function, Handle module, const char *name);
Result cuLaunchKernelEx(const LaunchConfig *config, Handle function, void **parameters,
                        void **extra);

NvrtcResult nvrtcVersion(int *major, int *minor);
NvrtcResult nvrtcGetNumSupportedArchs(int *count);
NvrtcResult nvrtcGetSupportedArchs(int *architectures);
NvrtcResult nvrtcCreateProgram(Handle *program, const char *source, const char *name, int count,
                               const char *const *headers, const char *const *header_names);
NvrtcResult nvrtcCompileProgram(Handle program, int count, const char *const *options);
NvrtcResult nvrtcGetProgramLogSize(Handle program, size_t *size);
NvrtcResult nvrtcGetProgramLog(Handle program, char *log);
NvrtcResult nvrtcGetCUBINSize(Handle program, size_t *size);
NvrtcResult nvrtcGetCUBIN(Handle program, char *cubin);
NvrtcResult nvrtcGetPTXSize(Handle program, size_t *size);
NvrtcResult nvrtcGetPTX(Handle program, char *ptx);
NvrtcResult nvrtcDestroyProgram(Handle *program);

BlasResult cublasGetProperty(int property, int *value);
BlasResult cublasCreate_v2(Handle *blas);
BlasResult cublasDestroy_v2(Handle blas);
BlasResult cublasSetStream_v2(Handle blas, Handle stream);
BlasResult cublasSetWorkspace_v2(Handle blas, DevicePtr workspace, size_t size);
BlasResult cublasGemmStridedBatchedEx(Handle blas, int a_op, int b_op, int m, int n, int k,
                                      const float *alpha, DevicePtr a, int a_type, int lda,
                                      long long a_stride, DevicePtr b, int b_type, int ldb,
                                      long long b_stride, const float *beta, DevicePtr c,
                                      int c_type, int ldc, long long c_stride, int batches,
                                      int compute, int algorithm);

// Controls for tests: see README.md.
uint64_t standin_count(const char *name);
void standin_fail_allocation(int after);
void standin_poison(int device);
void standin_spoil_captures(int number);
}
#pragma GCC visibility pop
