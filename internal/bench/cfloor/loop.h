#ifndef CFLOOR_LOOP_H
#define CFLOOR_LOOP_H

// The declarations are shared with the bindings; the function table is our own.
#define ORTLANE_TABLE cfloor_table
#include "../../../bindings/cgo/abi.h"

// Opens the library for good and selects its table. Returns NULL, or why it could not.
const char* cfloor_open(const ORTCHAR_T* path);

OrtStatus* cfloor_create_env(OrtEnv** out);

typedef struct {
  OrtSession* session;
  OrtIoBinding* binding;
  OrtRunOptions* options;
  OrtStatus* status;  // the last loop's failure
  int64_t runs;       // over all loops
} cfloor_worker;

// Does total runs, on the calling thread and count-1 others. Returns 0, or an errno.
int cfloor_loop(cfloor_worker* workers, int count, int64_t total);

#endif
