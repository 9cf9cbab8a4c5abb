// The board is a file of numbers that the stand-in and the test both map: counters that
// the test reads, and faults that it sets. The test finds a row by its name here.
#ifndef CUDASIM_BOARD_H
#define CUDASIM_BOARD_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { DEVICES = 2, POISON = 0xFF };

enum row {
  // Counters.
  Allocations,
  LiveBytes,
  LockedBytes,
  Streams,
  Uploads,
  Downloads,
  PageableCopies,
  Snapshots,
  Bindings,
  Runs,
  Running,
  Shrinks,
  Captures,
  Replays,
  Replans,
  Misuses,
  // What ORT was told.
  ArenaCap,
  ArenaGrowth,
  HeuristicSearch,
  TF32,
  DeviceFlags,
  AheadOfCUDA,
  FusesEmbeddings,
  // Faults.
  Hold,
  Sticky,
  StickyInRun,
  MaxRunBytes,
  FailCopies,
  RefuseLocks,
  DriverError,
  DriverMissing,
  CuDNNMissingAtLoad,
  CuDNNMissingAtRun,
  NoKernelImage,
  CuBLASOutOfMemory,
  FailCapture,
  StaleReplay,
  ROWS
};

extern _Atomic int64_t (*board)[DEVICES];

// What the two halves share.
void misuse(int device, const char* what);
void steal_signal(void);
void* device_alloc(int device, size_t size);
void device_free(void* data);
int device_holding(const void* data, size_t size);  // -1 for host memory
void queue_copy(void* to, const void* from, size_t size);
void finish_copies(void);
void set_capturing(bool capturing);
void disturb_capture(void);
void begin_run(int device);
int sticky_error(int device);
void leave_work_behind(void);

#endif
