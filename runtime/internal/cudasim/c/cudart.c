// A CUDA runtime with two devices, whose memory is the C heap. It is as unkind as the real
// one may be, and stricter: a copy happens only when it is waited for, the current device
// is per thread, and a stream may be used only by the thread that made it.
#include "cudart.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "board.h"

#define DECLARE(result, name, ...) result name(__VA_ARGS__);
CUDART_CALLS(DECLARE)

enum { INVALID_VALUE = 1, INVALID_DEVICE = 101, ILLEGAL_ADDRESS = 700, NOT_SUPPORTED = 801 };

_Atomic int64_t (*board)[DEVICES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int current, last_error;
static _Thread_local bool work_left;  // by a failed run, which does not drain its stream

static void on_signal(int number) { (void)number; }

// As NVIDIA's libraries have been seen to: a handler without SA_ONSTACK.
void steal_signal(void) { signal(SIGUSR1, on_signal); }

__attribute__((constructor)) static void map_board(void) {
  int file = open(BOARD_PATH, O_RDWR);
  board = mmap(NULL, ROWS * sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (board == MAP_FAILED) abort();
  close(file);
}

void misuse(int device, const char* what) {
  if (board[Misuses][device]++ < 3) fprintf(stderr, "CUDA misuse on device %d: %s\n", device, what);
}

static int fail(int status) { return status ? (last_error = status) : 0; }

static int refuse(const char* what) {
  misuse(current, what);
  return fail(INVALID_VALUE);
}

// While a thread captures a graph, no other may allocate, free or wait.
static atomic_int captures;
static _Thread_local bool own_capture;

void set_capturing(bool capturing) {
  own_capture = capturing;
  captures += capturing ? 1 : -1;
}

void disturb_capture(void) {
  if (captures > own_capture) misuse(current, "called CUDA while another thread captured a graph");
}

// The copies that BindInput has queued on a stream of ORT's, which the run does not wait for.
static _Thread_local struct {
  void* to;
  const void* from;
  size_t size;
} queued[64];
static _Thread_local size_t queued_count;

void finish_copies(void) {
  for (size_t i = 0; i < queued_count; i++) memcpy(queued[i].to, queued[i].from, queued[i].size);
  queued_count = 0;
}

void queue_copy(void* to, const void* from, size_t size) {
  if (queued_count == sizeof queued / sizeof *queued) finish_copies();
  memset(to, POISON, size);
  queued[queued_count].to = to;
  queued[queued_count].from = from;
  queued[queued_count++].size = size;
}

// A sticky error of -1 is one that a run has reported already.
int sticky_error(int device) { return board[Sticky][device] < 0 ? ILLEGAL_ADDRESS : board[Sticky][device]; }

// Ranges of device memory, and of locked host memory.
typedef struct range {
  struct range* next;
  const char* start;
  size_t size;
  int device;
} range;

static range *device_ranges, *locked_ranges;

static void add_range(range** list, const void* start, size_t size, int device) {
  range* r = malloc(sizeof *r);
  pthread_mutex_lock(&lock);
  *r = (range){*list, start, size, device};
  *list = r;
  pthread_mutex_unlock(&lock);
}

static range take_range(range** list, const void* start) {
  range found = {0};
  pthread_mutex_lock(&lock);
  while (*list && (*list)->start != start) list = &(*list)->next;
  if (*list) {
    found = **list;
    free(*list);
    *list = found.next;
  }
  pthread_mutex_unlock(&lock);
  return found;
}

static int find_range(range* const* list, const char* start, size_t size) {
  int device = -1;
  pthread_mutex_lock(&lock);
  for (const range* r = *list; r; r = r->next)
    if (start >= r->start && start + size <= r->start + r->size) device = r->device;
  pthread_mutex_unlock(&lock);
  return device;
}

int device_holding(const void* data, size_t size) { return find_range(&device_ranges, data, size); }

void* device_alloc(int device, size_t size) {
  void* data;
  if (posix_memalign(&data, 256, size)) return NULL;
  memset(data, POISON, size);
  add_range(&device_ranges, data, size, device);
  board[Allocations][device]++;
  board[LiveBytes][device] += size;
  return data;
}

void device_free(void* data) {
  range r = take_range(&device_ranges, data);
  if (!r.start) return misuse(current, "freed what is not device memory");
  if (work_left) misuse(r.device, "freed memory that a failed run may still use");
  board[LiveBytes][r.device] -= r.size;
  free(memset(data, POISON, r.size));
}

void leave_work_behind(void) {
  work_left = true;
  last_error = INVALID_VALUE;
}

void begin_run(int device) {
  if (current != device) misuse(device, "ran on a thread that has another device");
  if (work_left) misuse(device, "ran again before a failed run was waited for");
  if (last_error) misuse(device, "left an error for ORT to find");
}

const char* cudaGetErrorName(int status) {
  static _Thread_local char name[32];
  snprintf(name, sizeof name, "cudaError%d", status);
  return name;
}

const char* cudaGetErrorString(int status) {
  if (status == ILLEGAL_ADDRESS) return "an illegal memory access was encountered";
  return status == CUDART_OUT_OF_MEMORY ? "out of memory" : "simulated";
}

int cudaGetLastError(void) {
  int status = last_error;
  last_error = 0;
  return status;
}

int cudaDriverGetVersion(int* version) {
  *version = board[DriverMissing][0] ? 0 : 12040;
  return 0;
}

int cudaGetDeviceCount(int* count) {
  static atomic_flag started = ATOMIC_FLAG_INIT;
  if (!atomic_flag_test_and_set(&started)) steal_signal();
  *count = DEVICES;
  return fail(board[DriverMissing][0] ? CUDART_OLD_DRIVER : board[DriverError][0]);
}

int cudaGetDeviceProperties(cudart_properties* out, int device) {
  if (device < 0 || device >= DEVICES) return fail(INVALID_DEVICE);
  snprintf(out->name, sizeof out->name, "Stand-in %d", device);
  out->memory = (size_t)(device + 1) << 33;
  return 0;
}

int cudaSetDevice(int device) {
  if (device < 0 || device >= DEVICES) return fail(INVALID_DEVICE);
  current = device;
  return 0;
}

int cudaSetDeviceFlags(unsigned int flags) {
  board[DeviceFlags][current] = flags;
  return 0;
}

int cudaHostRegister(void* data, size_t size, unsigned int flags) {
  disturb_capture();
  size_t page = sysconf(_SC_PAGESIZE);
  if (flags || (uintptr_t)data % page || size % page) return refuse("locked part of a page");
  if (find_range(&locked_ranges, data, 1) >= 0) return refuse("locked pages twice");
  if (board[RefuseLocks][current]) return fail(NOT_SUPPORTED);
  add_range(&locked_ranges, data, size, current);
  board[LockedBytes][current] += size;
  return 0;
}

int cudaHostUnregister(void* data) {
  range r = take_range(&locked_ranges, data);
  if (!r.start || r.device != current) return refuse("unlocked pages that this device had not locked");
  board[LockedBytes][current] -= r.size;
  return 0;
}

struct CUstream_st {
  int device;
  pthread_t thread;
  size_t count;
  struct {
    void* to;
    const void* from;
    size_t size;
  } copies[256];
};

static _Thread_local cudart_stream own_stream;

static int check_stream(cudart_stream s) {
  disturb_capture();
  if (!s) return refuse("used the default stream");
  if (!pthread_equal(s->thread, pthread_self()) || s->device != current) return refuse("used a stream on another thread");
  return 0;
}

int cudaStreamCreateWithFlags(cudart_stream* out, unsigned int flags) {
  if (flags != CUDART_NON_BLOCKING) return refuse("made a stream that waits for the default one");
  if (board[Sticky][current]) return fail(sticky_error(current));
  own_stream = *out = calloc(1, sizeof **out);
  own_stream->device = current;
  own_stream->thread = pthread_self();
  board[Streams][current]++;
  return 0;
}

int cudaStreamDestroy(cudart_stream s) {
  if (check_stream(s)) return last_error;
  board[Streams][current]--;
  own_stream = NULL;
  free(s);
  return 0;
}

// Work within the device waits for the stream too. A null source stands for zeros.
static int within_device(void* to, const void* from, size_t size, cudart_stream s) {
  if (check_stream(s)) return last_error;
  if (board[Sticky][current]) return fail(sticky_error(current));
  if (device_holding(to, size) != current || (from && device_holding(from, size) != current)) return refuse("wrote or read beyond the device's memory");
  if (work_left) return refuse("copied before a failed run was waited for");
  if (s->count == sizeof s->copies / sizeof *s->copies && cudaStreamSynchronize(s)) return last_error;
  s->copies[s->count].to = to;
  s->copies[s->count].from = from;
  s->copies[s->count++].size = size;
  return 0;
}

int cudaMemsetAsync(void* at, int value, size_t size, cudart_stream s) {
  return value ? refuse("set memory to other than zeros") : within_device(at, NULL, size, s);
}

int cudaMemcpyAsync(void* to, const void* from, size_t size, int direction, cudart_stream s) {
  if (direction == CUDART_WITHIN_DEVICE) return within_device(to, from, size, s);
  if (check_stream(s)) return last_error;
  if (board[Sticky][current]) return fail(sticky_error(current));
  bool up = direction == CUDART_TO_DEVICE;
  const void *on_device = up ? to : from, *on_host = up ? from : to;
  if (device_holding(on_device, size) != current || device_holding(on_host, 1) >= 0) return refuse("copied to or from the wrong memory");
  if (work_left) return refuse("copied before a failed run was waited for");
  if (s->count == sizeof s->copies / sizeof *s->copies) return refuse("never waited for its copies");
  if (board[FailCopies][current] > 0) {
    board[FailCopies][current]--;
    return fail(INVALID_VALUE);
  }
  if (find_range(&locked_ranges, on_host, size) != current) board[PageableCopies][current]++;
  board[up ? Uploads : Downloads][current]++;
  s->copies[s->count].to = to;
  s->copies[s->count].from = from;
  s->copies[s->count++].size = size;
  return 0;
}

int cudaStreamSynchronize(cudart_stream s) {
  if (check_stream(s)) return last_error;
  int sticky = sticky_error(current);
  for (size_t i = 0; i < s->count && !sticky; i++) {
    if (s->copies[i].from) memcpy(s->copies[i].to, s->copies[i].from, s->copies[i].size);
    else memset(s->copies[i].to, 0, s->copies[i].size);
  }
  s->count = 0;
  return fail(sticky);
}

// It leaves other threads' copies alone, so that it cannot hide a wait that they lack.
int cudaDeviceSynchronize(void) {
  disturb_capture();
  finish_copies();
  work_left = false;
  return own_stream ? cudaStreamSynchronize(own_stream) : fail(sticky_error(current));
}
