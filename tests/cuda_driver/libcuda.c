// A mock of NVIDIA's driver: one GPU that runs nothing and has no memory behind its addresses.
//   CUDA_VERSION  what cuDriverGetVersion gives
//   CAPABILITY    the compute capability, as in 89
//   ASSEMBLER     a command that compiles the PTX file named after it, in place of the driver's JIT compiler
//   STUB          if defined, this is the toolkit's stub library instead, whose calls all fail
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NOT_INITIALIZED = 3, STUB_LIBRARY = 34, INVALID_PTX = 218, NOT_SUPPORTED = 801 };

#define RETURNS(status, name) int name() { return status; }

#ifdef STUB

RETURNS(STUB_LIBRARY, cuInit)
RETURNS(STUB_LIBRARY, cuDriverGetVersion)

#else

#define GIVES(name, type, value) int name(type *out) { *out = value; return SUCCESS; }
#define HANDLE ((void *)0x100)

static int initialized;
static uint64_t next_address = 1ull << 40;

int cuInit() {
  initialized = 1;
  return SUCCESS;
}

int cuDeviceGetCount(int *count) {
  *count = 1;
  return initialized ? SUCCESS : NOT_INITIALIZED;
}

int cuDeviceGetName(char *name, int room) {
  snprintf(name, room, "Mock GPU");
  return SUCCESS;
}

// The numbers are those of CUdevice_attribute. Whatever else is asked for, the GPU lacks.
int cuDeviceGetAttribute(int *value, int attribute) {
  int shared_kib = CAPABILITY == 90 ? 227 : CAPABILITY == 80 ? 163 : 99;
  int threads = CAPABILITY == 89 ? 1536 : 2048;
  switch (attribute) {
  case 13: *value = 1700000; break;                   // clock in kHz
  case 16: *value = 128; break;                       // SMs
  case 36: *value = 2600000; break;                   // memory clock in kHz
  case 37: *value = 5120; break;                      // memory bus in bits
  case 38: *value = 50 << 20; break;                  // L2 in bytes
  case 39: *value = threads; break;                   // threads of an SM
  case 75: *value = CAPABILITY / 10; break;
  case 76: *value = CAPABILITY % 10; break;
  case 81: *value = (shared_kib + 1) << 10; break;    // shared memory of an SM
  case 97: *value = shared_kib << 10; break;          // shared memory of a block
  default: *value = 0;
  }
  return SUCCESS;
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  *address = next_address;
  next_address += (bytes + 511) / 512 * 512;
  return SUCCESS;
}

int cuMemHostAlloc(void **host, size_t bytes) {
  *host = malloc(bytes);
  return SUCCESS;
}

int cuMemFreeHost(void *host) {
  free(host);
  return SUCCESS;
}

// The assembler's complaints go to standard error.
int cuModuleLoadDataEx(void **module, const char *text) {
  FILE *file = fopen("module.ptx", "w");
  if (!file || fputs(text, file) < 0 || fclose(file)) abort();
  *module = HANDLE;
  return system(ASSEMBLER " module.ptx") == 0 ? SUCCESS : INVALID_PTX;
}

int cuStreamGetCaptureInfo_v2(void *stream, int *status) {
  *status = 0;
  return SUCCESS;
}

int cuMemcpyDtoHAsync_v2(void *host, uint64_t address, size_t bytes) {
  memset(host, 0, bytes);
  return SUCCESS;
}

GIVES(cuDriverGetVersion, int, CUDA_VERSION)
GIVES(cuDeviceGet, int, 0)
GIVES(cuDeviceTotalMem_v2, size_t, 80ull << 30)
GIVES(cuDevicePrimaryCtxRetain, void *, HANDLE)
GIVES(cuCtxGetCurrent, void *, HANDLE)
GIVES(cuStreamCreate, void *, HANDLE)
GIVES(cuModuleGetFunction, void *, HANDLE)
GIVES(cuFuncGetAttribute, int, 128)

RETURNS(SUCCESS, cuCtxSynchronize)
RETURNS(SUCCESS, cuStreamSynchronize)
RETURNS(SUCCESS, cuThreadExchangeStreamCaptureMode)
RETURNS(SUCCESS, cuFuncSetAttribute)
RETURNS(SUCCESS, cuModuleUnload)
RETURNS(SUCCESS, cuMemFree_v2)
RETURNS(SUCCESS, cuMemsetD8Async)
RETURNS(SUCCESS, cuMemcpyHtoDAsync_v2)
RETURNS(SUCCESS, cuLaunchKernel)
RETURNS(NOT_SUPPORTED, cuEventElapsedTime)

#if CUDA_VERSION >= 12000

// Its last argument is a CUlaunchConfig, whose grid is one cluster.
int cuOccupancyMaxActiveClusters(int *clusters, void *function, const unsigned *grid) {
  *clusters = 128 / *grid;
  return SUCCESS;
}

RETURNS(SUCCESS, cuLaunchKernelEx)
RETURNS(SUCCESS, cuTensorMapEncodeTiled)
// The caller then loads the text as a module.
RETURNS(NOT_SUPPORTED, cuLibraryLoadData)
RETURNS(NOT_SUPPORTED, cuLibraryGetModule)
RETURNS(NOT_SUPPORTED, cuLibraryUnload)

#endif
#endif
