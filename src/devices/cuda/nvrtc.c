#include <stdio.h>
#include <stdlib.h>

#include "core/arithmetic.h"
#include "core/optional.h"
#include "devices/cuda/libraries.h"

// clang-format off
#define FUNCTIONS(X) \
  X(nvrtcGetErrorString) X(nvrtcCreateProgram) X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) \
  X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) X(nvrtcDestroyProgram)
// clang-format on
TN_OPTIONAL_LIBRARY(nvrtc, FUNCTIONS, "libnvrtc.so.12 libnvrtc.so.13", "cuda-nvrtc, of CUDA 12 or 13");

static tn_status report(nvrtcProgram program, unsigned result, tn_error *error) {
  size_t bytes = 0;
  char *log = program && nvrtc.nvrtcGetProgramLogSize(program, &bytes) == 0 ? calloc(bytes + 1, 1) : NULL;
  if (log) nvrtc.nvrtcGetProgramLog(program, log);
  tn_describe(error, "NVRTC failed with %s: %.400s", nvrtc.nvrtcGetErrorString(result), log ? log : "");
  free(log);
  return TN_INVALID;
}

static tn_status build(nvrtcProgram program, int capability, char **image, tn_error *error) {
  char architecture[32];
  snprintf(architecture, sizeof architecture, "--gpu-architecture=sm_%d", capability);
  /* As on the CPU, a product is rounded before it is added. */
  const char *options[] = {architecture, "--fmad=false", "--device-as-default-execution-space", "--disable-warnings"};
  size_t bytes = 0;
  unsigned result = nvrtc.nvrtcCompileProgram(program, TN_COUNT_OF(options), options);
  if (result == 0) result = nvrtc.nvrtcGetCUBINSize(program, &bytes);
  if (result != 0) return report(program, result, error);
  *image = malloc(bytes);
  if (!*image) return tn_out_of_memory(error);
  result = nvrtc.nvrtcGetCUBIN(program, *image);
  return result == 0 ? TN_OK : report(program, result, error);
}

tn_status tn_nvrtc_compile(const char *source, int capability, char **image, tn_error *error) {
  *image = NULL;
  TN_TRY(tn_load_optional(&nvrtc.library, error));
  nvrtcProgram program;
  unsigned result = nvrtc.nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL);
  if (result != 0) return report(NULL, result, error);
  tn_status status = build(program, capability, image, error);
  nvrtc.nvrtcDestroyProgram(&program);
  return status;
}
