// NVRTC. Its cubin and its PTX each name an architecture and a library compiled for the host.
#include <algorithm>
#include <cstring>
#include <memory>

#include "kernels.h"

namespace standin {

constexpr int ARCHITECTURES[] = {75, 80, 86, 87, 89, 90, 100, 120};

struct Program {
  std::vector<Source> sources;
  // Each has its closing zero, or is empty because there is none.
  std::string log{'\0'}, cubin, ptx;
};

struct Options {
  int architecture = ARCHITECTURES[0];
  bool real = false;
  std::vector<std::string> macros;
};

// NVRTC needs no driver, and compiles outside the driver's lock.
static std::mutex programs_lock;
static auto &programs = immortal<std::map<Handle, Program>>();

static Program &program_of(Handle handle) {
  std::lock_guard lock(programs_lock);
  auto found = programs.find(handle);
  require(found != programs.end(), NVRTC_INVALID_PROGRAM, "%#lx is no live program", handle);
  return found->second;
}

static void read_option(const std::string &option, Options &options) {
  for (int architecture : ARCHITECTURES)
    for (std::string flag : {"--gpu-architecture=", "-arch="})
      for (bool real : {true, false})
        if (option == flag + (real ? "sm_" : "compute_") + std::to_string(architecture)) {
          options.architecture = architecture;
          options.real = real;
          return;
        }
  if (option.size() > 2 && option.rfind("-D", 0) == 0) return options.macros.push_back(option);
  for (const char *harmless : {"--std=c++17", "-std=c++17", "--fmad=false", "--fmad=true",
                               "--maxrregcount=128"})
    if (option == harmless) return;
  require(false, NVRTC_INVALID_OPTION, "%s is not supported", option.c_str());
}

static NvrtcResult size_of(const char *call, Handle handle, std::string Program::*part,
                           size_t *size) {
  return guarded<NvrtcResult>(call, [&] {
    output(size, NVRTC_INVALID_INPUT) = (program_of(handle).*part).size();
  });
}

static NvrtcResult copy_of(const char *call, Handle handle, std::string Program::*part, char *to) {
  return guarded<NvrtcResult>(call, [&] {
    (program_of(handle).*part).copy(&output(to, NVRTC_INVALID_INPUT), std::string::npos);
  });
}

}  // namespace standin

using namespace standin;

NvrtcResult nvrtcVersion(int *major, int *minor) {
  return guarded<NvrtcResult>(__func__, [&] {
    output(major, NVRTC_INVALID_INPUT) = 13;
    output(minor, NVRTC_INVALID_INPUT) = 0;
  });
}

NvrtcResult nvrtcGetNumSupportedArchs(int *number) {
  return guarded<NvrtcResult>(__func__, [&] {
    output(number, NVRTC_INVALID_INPUT) = std::size(ARCHITECTURES);
  });
}

NvrtcResult nvrtcGetSupportedArchs(int *architectures) {
  return guarded<NvrtcResult>(__func__, [&] {
    memcpy(&output(architectures, NVRTC_INVALID_INPUT), ARCHITECTURES, sizeof ARCHITECTURES);
  });
}

NvrtcResult nvrtcCreateProgram(Handle *handle, const char *source, const char *name, int number,
                               const char *const *headers, const char *const *header_names) {
  return guarded<NvrtcResult>(__func__, [&] {
    require(handle, NVRTC_INVALID_PROGRAM, "a null pointer for the result");
    require(source && (number == 0 || (number > 0 && headers && header_names)),
            NVRTC_INVALID_INPUT, "no source, or no list of headers");
    Program program;
    program.sources.push_back({name && *name ? name : "default_program", source});
    for (int i = 0; i < number; i++) {
      const char *path = header_names[i];
      // Headers are written out under their names, which must stay within the cache.
      require(headers[i] && path && *path && *path != '/' && !strstr(path, ".."),
              NVRTC_INVALID_INPUT, "header %d is null or has no plain name", i);
      program.sources.push_back({path, headers[i]});
    }
    std::lock_guard lock(programs_lock);
    programs[*handle = new_handle()] = std::move(program);
  });
}

NvrtcResult nvrtcCompileProgram(Handle handle, int number, const char *const *given) {
  return guarded<NvrtcResult>(__func__, [&] {
    Program &program = program_of(handle);
    require(number == 0 || (number > 0 && given), NVRTC_INVALID_INPUT, "no list of options");
    Options options;
    for (int i = 0; i < number; i++) read_option(given[i] ? given[i] : "", options);
    std::string architecture = std::to_string(options.architecture);
    // Left out where it cannot matter, so that the devices share one compilation.
    for (const Source &source : program.sources)
      if (source.text.find("__CUDA_ARCH__") != std::string::npos)
        options.macros.push_back("-D__CUDA_ARCH__=" + architecture + "0");
    count("compiles");
    program.cubin = program.ptx = "";
    auto library = compile(program.sources, options.macros, program.log);
    program.log += '\0';
    require(library.has_value(), NVRTC_COMPILATION, "%s does not compile: see the log",
            program.sources[0].name.c_str());
    std::string image = architecture + " " + *library + '\0';
    program.ptx = PTX_MARK + image;
    if (options.real) program.cubin = CUBIN_MARK + image;
  });
}

NvrtcResult nvrtcGetProgramLogSize(Handle program, size_t *size) {
  return size_of(__func__, program, &Program::log, size);
}

NvrtcResult nvrtcGetProgramLog(Handle program, char *log) {
  return copy_of(__func__, program, &Program::log, log);
}

NvrtcResult nvrtcGetCUBINSize(Handle program, size_t *size) {
  return size_of(__func__, program, &Program::cubin, size);
}

NvrtcResult nvrtcGetCUBIN(Handle program, char *cubin) {
  return copy_of(__func__, program, &Program::cubin, cubin);
}

NvrtcResult nvrtcGetPTXSize(Handle program, size_t *size) {
  return size_of(__func__, program, &Program::ptx, size);
}

NvrtcResult nvrtcGetPTX(Handle program, char *ptx) {
  return copy_of(__func__, program, &Program::ptx, ptx);
}

NvrtcResult nvrtcDestroyProgram(Handle *handle) {
  return guarded<NvrtcResult>(__func__, [&] {
    program_of(output(handle, NVRTC_INVALID_PROGRAM));
    std::lock_guard lock(programs_lock);
    programs.erase(*handle);
    *handle = 0;
  });
}
