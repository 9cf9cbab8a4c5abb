// The CUDA runtime's C ABI, as far as ortlane uses it. It is the same in CUDA 12 and 13.
#ifndef ORTLANE_CUDART_H
#define ORTLANE_CUDART_H

#include <stddef.h>

// A test defines these three as NVIDIA's own types, and compares the calls below.
#ifndef CUDART_STATUS
#define CUDART_STATUS int
#define CUDART_DIRECTION int
#define CUDART_PROPERTIES cudart_properties
#endif

typedef struct CUstream_st* cudart_stream;

// How a device's properties begin. The rest differs by version, and has room to spare.
typedef struct {
  char name[256];
  char identifiers[32];
  size_t memory;
  char rest[8192];
} cudart_properties;

enum {
  CUDART_TO_DEVICE = 1,
  CUDART_TO_HOST = 2,
  CUDART_WITHIN_DEVICE = 3,
  CUDART_NON_BLOCKING = 1,
  CUDART_SPIN = 1,
  CUDART_SLEEP = 4,
  CUDART_OUT_OF_MEMORY = 2,
  CUDART_STUB_DRIVER = 34,
  CUDART_OLD_DRIVER = 35,
  CUDART_NO_DEVICE = 100,
};

#define CUDART_CALLS(CALL)                                                                        \
  CALL(const char*, cudaGetErrorName, CUDART_STATUS)                                              \
  CALL(const char*, cudaGetErrorString, CUDART_STATUS)                                            \
  CALL(CUDART_STATUS, cudaGetLastError, void)                                                     \
  CALL(CUDART_STATUS, cudaDriverGetVersion, int*)                                                 \
  CALL(CUDART_STATUS, cudaGetDeviceCount, int*)                                                   \
  CALL(CUDART_STATUS, cudaGetDeviceProperties, CUDART_PROPERTIES*, int)                           \
  CALL(CUDART_STATUS, cudaSetDevice, int)                                                         \
  CALL(CUDART_STATUS, cudaSetDeviceFlags, unsigned int)                                           \
  CALL(CUDART_STATUS, cudaDeviceSynchronize, void)                                                \
  CALL(CUDART_STATUS, cudaHostRegister, void*, size_t, unsigned int)                              \
  CALL(CUDART_STATUS, cudaHostUnregister, void*)                                                  \
  CALL(CUDART_STATUS, cudaStreamCreateWithFlags, cudart_stream*, unsigned int)                    \
  CALL(CUDART_STATUS, cudaStreamDestroy, cudart_stream)                                           \
  CALL(CUDART_STATUS, cudaStreamSynchronize, cudart_stream)                                       \
  CALL(CUDART_STATUS, cudaMemsetAsync, void*, int, size_t, cudart_stream)                         \
  CALL(CUDART_STATUS, cudaMemcpyAsync, void*, const void*, size_t, CUDART_DIRECTION, cudart_stream)

#endif
