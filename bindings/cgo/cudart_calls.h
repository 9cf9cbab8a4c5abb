// Calls into a CUDA runtime that was loaded at run time.
#ifndef ORTLANE_CUDART_CALLS_H
#define ORTLANE_CUDART_CALLS_H

#include "cudart.h"
#include "native.h"

#define CUDART_FIELD(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct {
  CUDART_CALLS(CUDART_FIELD)
} cudart;

// Fills the table, and returns the name of a call that the library lacks, or NULL.
static inline const char* cudart_resolve(cudart* c, void* library) {
#define CUDART_RESOLVE(result, name, ...) \
  if (!(c->name = (result(*)(__VA_ARGS__))ortlane_symbol(library, #name))) return #name;
  CUDART_CALLS(CUDART_RESOLVE)
  return NULL;
}

// A failure is also kept as the thread's last error, where ORT would take it for its own.
static inline int cudart_cleared(cudart* c, int status) {
  if (status) c->cudaGetLastError();
  return status;
}

static inline const char* cudart_error_name(cudart* c, int status) { return c->cudaGetErrorName(status); }
static inline const char* cudart_error_text(cudart* c, int status) { return c->cudaGetErrorString(status); }

// Returns 0 without a driver.
static inline int cudart_driver_version(cudart* c) {
  int version = 0;
  cudart_cleared(c, c->cudaDriverGetVersion(&version));
  return version;
}

static inline int cudart_count(cudart* c, int* count) { return cudart_cleared(c, c->cudaGetDeviceCount(count)); }
static inline int cudart_describe(cudart* c, cudart_properties* out, int ordinal) {
  return cudart_cleared(c, c->cudaGetDeviceProperties(out, ordinal));
}
static inline int cudart_select(cudart* c, int ordinal) { return cudart_cleared(c, c->cudaSetDevice(ordinal)); }
static inline int cudart_set_flags(cudart* c, unsigned int flags) { return cudart_cleared(c, c->cudaSetDeviceFlags(flags)); }
static inline int cudart_lock(cudart* c, void* data, size_t size) { return cudart_cleared(c, c->cudaHostRegister(data, size, 0)); }
static inline int cudart_unlock(cudart* c, void* data) { return cudart_cleared(c, c->cudaHostUnregister(data)); }
static inline int cudart_new_stream(cudart* c, cudart_stream* out) {
  return cudart_cleared(c, c->cudaStreamCreateWithFlags(out, CUDART_NON_BLOCKING));
}
static inline int cudart_end_stream(cudart* c, cudart_stream s) { return cudart_cleared(c, c->cudaStreamDestroy(s)); }
static inline int cudart_wait(cudart* c, cudart_stream s) { return cudart_cleared(c, c->cudaStreamSynchronize(s)); }

// It also clears what a failed run has left as the thread's last error.
static inline int cudart_drain(cudart* c) {
  int status = c->cudaDeviceSynchronize();
  c->cudaGetLastError();
  return status;
}

// Addresses travel as integers, so that a copy allocates nothing for cgo's pointer check.
static inline int cudart_copy(cudart* c, uintptr_t to, uintptr_t from, size_t size, int direction, cudart_stream s) {
  return cudart_cleared(c, c->cudaMemcpyAsync((void*)to, (const void*)from, size, direction, s));
}
static inline int cudart_clear(cudart* c, uintptr_t at, size_t size, cudart_stream s) {
  return cudart_cleared(c, c->cudaMemsetAsync((void*)at, 0, size, s));
}

// Signal handlers, by platform.
void cudart_save_signals(void);
void cudart_restore_signals(void);

#endif
