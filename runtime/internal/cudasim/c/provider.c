// The real ONNX Runtime, made to look like a GPU build. Its CPU kernels do the computing,
// on the stand-in's device memory. A session on the CUDA provider wants every input and
// output on its device, unless the name begins with "host_" or "pinned_".
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "board.h"

#define ORTLANE_TABLE real_table
#include "abi.h"

#undef GETTER
#undef PROCEDURE
#define GETTER(index, result, name, ...) SLOT_##name = index,
#define PROCEDURE(index, name, ...) SLOT_##name = index,
enum { SLOT_CreateStatus = 0,
#include "slots.h"
};

enum { ORT_FAIL = 1, HOST = -1, PINNED = -2, MAX_RANK = 8 };

void* const* real_table;
static const ortlane_api_base* real_base;
static const OrtMemoryInfo* host_memory;
static OrtMemoryInfo *device_memory[DEVICES], *pinned_memory[DEVICES];
static OrtAllocator* heap;

static OrtStatus* failure(const char* message) {
  return ((OrtStatus * (*)(int, const char*)) real_table[SLOT_CreateStatus])(ORT_FAIL, message);
}

static int device_of(const OrtMemoryInfo* memory) {
  int type, id = HOST;
  ort_MemoryInfoGetDeviceType(memory, &type);
  if (type != DEVICE_CPU) ort_MemoryInfoGetId(memory, &id);
  return id;
}

// What the stand-in knows about one of ORT's objects: options, a session, a binding or a value.
typedef struct note {
  struct note* next;
  const void* object;
  int device;
  size_t bytes;  // of a value, or of a binding's inputs
  void* data;
  int type;
  size_t rank;
  int64_t shape[MAX_RANK];
} note;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static note* notes;

static note* find(const void* object) {
  pthread_mutex_lock(&lock);
  note* n = notes;
  while (n && n->object != object) n = n->next;
  pthread_mutex_unlock(&lock);
  return n;
}

static note* remember(const void* object, int device) {
  note* n = calloc(1, sizeof *n);
  pthread_mutex_lock(&lock);
  *n = (note){.next = notes, .object = object, .device = device};
  notes = n;
  pthread_mutex_unlock(&lock);
  return n;
}

static void forget(const void* object) {
  pthread_mutex_lock(&lock);
  note** link = &notes;
  while (*link && (*link)->object != object) link = &(*link)->next;
  note* n = *link;
  if (n) *link = n->next;
  pthread_mutex_unlock(&lock);
  free(n);
}

// inherit gives child the device of its parent, if that has one.
static void inherit(const void* child, const void* parent) {
  const note* n = find(parent);
  if (n) remember(child, n->device);
}

static int place_of(const char* name, int device) {
  return strncmp(name, "host_", 5) == 0 ? HOST : strncmp(name, "pinned_", 7) == 0 ? PINNED : device;
}

// The provider.

static OrtStatus* GetAvailableProviders(char*** names, int* count) {
  static char* all[] = {"CPUExecutionProvider", "CUDAExecutionProvider"};
  *names = all;
  *count = 2;
  return NULL;
}

static OrtStatus* ReleaseAvailableProviders(char** names, int count) { return NULL; }

struct OrtCUDAProviderOptionsV2 {
  int device, heuristic, tf32;
};

static OrtStatus* CreateCUDAProviderOptions(OrtCUDAProviderOptionsV2** out) {
  *out = malloc(sizeof **out);
  **out = (OrtCUDAProviderOptionsV2){.tf32 = 1};
  return NULL;
}

static OrtStatus* UpdateCUDAProviderOptions(OrtCUDAProviderOptionsV2* o, const char* const* keys, const char* const* values, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (strcmp(keys[i], "device_id") == 0) {
      o->device = atoi(values[i]);
    } else if (strcmp(keys[i], "use_tf32") == 0) {
      o->tf32 = atoi(values[i]);
    } else if (strcmp(keys[i], "cudnn_conv_algo_search") == 0) {
      o->heuristic = strcmp(values[i], "HEURISTIC") == 0;
    } else if (strcmp(keys[i], "enable_cuda_graph") != 0) {
      return failure("Unknown provider option");
    }
  }
  return o->device >= 0 && o->device < DEVICES ? NULL : failure("Invalid device ID");
}

static void ReleaseCUDAProviderOptions(OrtCUDAProviderOptionsV2* o) { free(o); }

static OrtStatus* SessionOptionsAppendExecutionProvider_CUDA_V2(OrtSessionOptions* options, const OrtCUDAProviderOptionsV2* o) {
  if (board[CuDNNMissingAtLoad][o->device])
    return failure("Failed to load library libonnxruntime_providers_cuda.so with error: libcudnn.so.9: cannot open shared object file");
  board[HeuristicSearch][o->device] = o->heuristic;
  board[TF32][o->device] = o->tf32;
  remember(options, o->device);
  return NULL;
}

// Sessions.

static OrtStatus* CreateSession(const OrtEnv* env, const char* path, const OrtSessionOptions* options, OrtSession** out) {
  TRY(ort_CreateSession(env, path, options, out));
  inherit(*out, options);
  return NULL;
}

static OrtStatus* CreateSessionFromArray(const OrtEnv* env, const void* model, size_t size, const OrtSessionOptions* options, OrtSession** out) {
  TRY(ort_CreateSessionFromArray(env, model, size, options, out));
  inherit(*out, options);
  if (find(options)) steal_signal();
  return NULL;
}

typedef OrtStatus* (*name_getter)(const OrtSession*, size_t, OrtAllocator*, char**);

static OrtStatus* locate(const OrtSession* session, name_getter get_name, const OrtMemoryInfo** out, size_t count) {
  const note* n = find(session);
  for (size_t i = 0; n && i < count; i++) {
    char* name;
    TRY(get_name(session, i, heap, &name));
    int place = place_of(name, n->device);
    out[i] = place == HOST ? host_memory : place == PINNED ? pinned_memory[n->device] : device_memory[place];
    TRY(ort_AllocatorFree(heap, name));
  }
  return NULL;
}

static OrtStatus* SessionGetMemoryInfoForInputs(const OrtSession* session, const OrtMemoryInfo** out, size_t count) {
  TRY(ort_SessionGetMemoryInfoForInputs(session, out, count));
  return locate(session, ort_SessionGetInputName, out, count);
}

static OrtStatus* SessionGetMemoryInfoForOutputs(const OrtSession* session, const OrtMemoryInfo** out, size_t count) {
  TRY(ort_SessionGetMemoryInfoForOutputs(session, out, count));
  return locate(session, ort_SessionGetOutputName, out, count);
}

// Values and bindings.

static OrtStatus* CreateTensorWithDataAsOrtValue(const OrtMemoryInfo* memory, void* data, size_t size, const int64_t* shape, size_t rank,
                                                 int type, OrtValue** out) {
  int device = device_of(memory);
  if (size && device_holding(data, size) != device) {
    misuse(device == HOST ? 0 : device, "a value lies elsewhere than its description says");
    return failure("wrong memory");
  }
  TRY(ort_CreateTensorWithDataAsOrtValue(host_memory, data, size, shape, rank, type, out));
  if (rank > MAX_RANK) return NULL;
  note* n = remember(*out, device);
  n->bytes = size, n->data = data, n->type = type, n->rank = rank;
  if (rank) memcpy(n->shape, shape, rank * sizeof *shape);
  return NULL;
}

static OrtStatus* CreateIoBinding(OrtSession* session, OrtIoBinding** out) {
  TRY(ort_CreateIoBinding(session, out));
  inherit(*out, session);
  const note* n = find(session);
  if (n) board[Bindings][n->device]++;
  return NULL;
}

// As ORT does, it copies an input that lies in the wrong place: once, now.
static OrtStatus* BindInput(OrtIoBinding* binding, const char* name, const OrtValue* value) {
  note *b = find(binding), *v = find(value);
  if (b && v) b->bytes += v->bytes;
  if (!b || !v || v->device == place_of(name, b->device)) return ort_BindInput(binding, name, value);
  board[Snapshots][b->device]++;
  OrtValue* snapshot;
  void* data;
  TRY(ort_CreateTensorAsOrtValue(heap, v->shape, v->rank, v->type, &snapshot));
  TRY(ort_GetTensorMutableData(snapshot, &data));
  if (v->bytes) memcpy(data, v->data, v->bytes);
  OrtStatus* status = ort_BindInput(binding, name, snapshot);
  ort_ReleaseValue(snapshot);
  return status;
}

static OrtStatus* BindOutput(OrtIoBinding* binding, const char* name, const OrtValue* value) {
  const note *b = find(binding), *v = find(value);
  if (b && v && v->device != place_of(name, b->device)) misuse(b->device, "bound an output where ORT checks its size but not its shape");
  return ort_BindOutput(binding, name, value);
}

static OrtStatus* run_on(const note* b, OrtSession* session, const OrtRunOptions* options, const OrtIoBinding* binding) {
  int device = b->device;
  while (board[Hold][device]) usleep(200);
  if (board[StickyInRun][device]) board[Sticky][device] = board[StickyInRun][device];
  if (board[Sticky][device]) return failure("CUDA failure 700: an illegal memory access was encountered");
  if (board[CuDNNMissingAtRun][device]) return failure("cuDNN is unavailable or disabled for CUDA Execution Provider: dlopen failed");
  int64_t most = board[MaxRunBytes][device];
  if (most && (int64_t)b->bytes > most) return failure("Failed to allocate memory for requested buffer");
  return ort_RunWithBinding(session, options, binding);
}

static OrtStatus* RunWithBinding(OrtSession* session, const OrtRunOptions* options, const OrtIoBinding* binding) {
  static _Thread_local bool ran;
  const note* b = find(binding);
  if (!b) return ort_RunWithBinding(session, options, binding);
  if (!ran) steal_signal();
  ran = true;
  begin_run(b->device);
  board[Running][b->device]++;
  OrtStatus* status = run_on(b, session, options, binding);
  board[Running][b->device]--;
  board[Runs][b->device]++;
  if (status) leave_work_behind();
  return status;
}

#define RELEASE(name, type)       \
  static void name(type* object) { \
    forget(object);               \
    ort_##name(object);           \
  }
RELEASE(ReleaseSessionOptions, OrtSessionOptions)
RELEASE(ReleaseSession, OrtSession)
RELEASE(ReleaseIoBinding, OrtIoBinding)
RELEASE(ReleaseValue, OrtValue)
RELEASE(ReleaseArenaCfg, OrtArenaCfg)

// The devices' arenas. They serve the lanes' buffers, and the CPU's serves the runs.

static char arenas[DEVICES];  // Their addresses stand for allocators.

static int arena_of(const OrtAllocator* allocator) {
  for (int device = 0; device < DEVICES; device++)
    if ((const char*)allocator == &arenas[device]) return device;
  return HOST;
}

static OrtStatus* CreateArenaCfgV2(const char* const* keys, const size_t* values, size_t count, OrtArenaCfg** out) {
  TRY(ort_CreateArenaCfgV2(keys, values, count, out));
  note* n = remember(*out, HOST);
  for (size_t i = 0; i < count; i++) {
    if (strcmp(keys[i], "max_mem") == 0) n->bytes = values[i];
    if (strcmp(keys[i], "arena_extend_strategy") == 0) n->type = values[i];
  }
  return NULL;
}

static OrtStatus* CreateAndRegisterAllocatorV2(OrtEnv* env, const char* provider, const OrtMemoryInfo* memory, const OrtArenaCfg* cfg,
                                               const char* const* keys, const char* const* values, size_t count) {
  board[ArenaCap][device_of(memory)] = find(cfg)->bytes;
  board[ArenaGrowth][device_of(memory)] = find(cfg)->type;
  return NULL;
}

static OrtStatus* UnregisterAllocator(OrtEnv* env, const OrtMemoryInfo* memory) {
  if (device_of(memory) == HOST) return ort_UnregisterAllocator(env, memory);
  board[ArenaCap][device_of(memory)] = 0;
  return NULL;
}

static OrtStatus* CreateAllocator(const OrtSession* session, const OrtMemoryInfo* memory, OrtAllocator** out) {
  int device = device_of(memory);
  if (device == HOST) return ort_CreateAllocator(session, memory, out);
  const note* n = find(session);
  if (!n || n->device != device) return failure("No requested allocator available");
  *out = (OrtAllocator*)&arenas[device];
  return NULL;
}

static void ReleaseAllocator(OrtAllocator* allocator) {
  if (arena_of(allocator) == HOST) ort_ReleaseAllocator(allocator);
}

static OrtStatus* AllocatorGetInfo(const OrtAllocator* allocator, const OrtMemoryInfo** out) {
  if (arena_of(allocator) == HOST) return ort_AllocatorGetInfo(allocator, out);
  *out = device_memory[arena_of(allocator)];
  return NULL;
}

static OrtStatus* AllocatorAlloc(OrtAllocator* allocator, size_t size, void** out) {
  int device = arena_of(allocator);
  if (device == HOST) return ort_AllocatorAlloc(allocator, size, out);
  int64_t cap = board[ArenaCap][device];
  if (cap && board[LiveBytes][device] + (int64_t)size > cap) return failure("Available memory is smaller than requested bytes");
  *out = device_alloc(device, size);
  return NULL;
}

static OrtStatus* AllocatorFree(OrtAllocator* allocator, void* data) {
  if (arena_of(allocator) == HOST) return ort_AllocatorFree(allocator, data);
  device_free(data);
  return NULL;
}

typedef struct {
  char texts[3][24];
  const char* values[3];
} arena_stats;

static OrtStatus* AllocatorGetStats(const OrtAllocator* allocator, OrtKeyValuePairs** out) {
  int device = arena_of(allocator);
  if (device == HOST) return ort_AllocatorGetStats(allocator, out);
  arena_stats* stats = malloc(sizeof *stats);
  const enum row rows[] = {ArenaCap, LiveBytes, Allocations};
  for (int i = 0; i < 3; i++) {
    snprintf(stats->texts[i], sizeof stats->texts[i], "%lld", (long long)board[rows[i]][device]);
    stats->values[i] = stats->texts[i];
  }
  remember(*out = (OrtKeyValuePairs*)stats, device);
  return NULL;
}

static void GetKeyValuePairs(const OrtKeyValuePairs* pairs, const char* const** keys, const char* const** values, size_t* count) {
  static const char* const names[] = {"Limit", "InUse", "NumAllocs"};
  if (!find(pairs)) return ort_GetKeyValuePairs(pairs, keys, values, count);
  *keys = names, *values = ((const arena_stats*)pairs)->values, *count = 3;
}

static void ReleaseKeyValuePairs(OrtKeyValuePairs* pairs) {
  if (!find(pairs)) return ort_ReleaseKeyValuePairs(pairs);
  forget(pairs);
  free(pairs);
}

static OrtStatus* AddRunConfigEntry(OrtRunOptions* options, const char* key, const char* value) {
  int device;
  if (sscanf(value, "gpu:%d", &device) != 1) return ort_AddRunConfigEntry(options, key, value);
  board[Shrinks][device]++;
  return NULL;
}

// The library's entry.

static void* const* get_table(uint32_t version) {
  enum { LAST_SLOT = SLOT_TensorTypeAndShape_HasShape, ARENA = 1, CPU_OUTPUT = -1 };
  static void* table[LAST_SLOT + 1];
  if (!(real_table = real_base->table(version))) return NULL;
  memcpy(table, real_table, (version > 23 ? LAST_SLOT + 1 : SLOT_SessionGetMemoryInfoForOutputs + 1) * sizeof *table);
  if (ort_GetAllocatorWithDefaultOptions(&heap) || ort_AllocatorGetInfo(heap, &host_memory)) return NULL;
  for (int device = 0; device < DEVICES; device++) {
    if (ort_CreateMemoryInfo("Cuda", ARENA, device, 0, &device_memory[device])) return NULL;
    if (ort_CreateMemoryInfo("CudaPinned", ARENA, device, CPU_OUTPUT, &pinned_memory[device])) return NULL;
  }
// The conditional makes the compiler compare each replacement's type with the original's.
#define REPLACE(name) table[SLOT_##name] = 1 ? name : ort_##name
  REPLACE(GetAvailableProviders);
  REPLACE(ReleaseAvailableProviders);
  REPLACE(CreateCUDAProviderOptions);
  REPLACE(UpdateCUDAProviderOptions);
  REPLACE(ReleaseCUDAProviderOptions);
  REPLACE(SessionOptionsAppendExecutionProvider_CUDA_V2);
  REPLACE(CreateSession);
  REPLACE(CreateSessionFromArray);
  REPLACE(SessionGetMemoryInfoForInputs);
  REPLACE(SessionGetMemoryInfoForOutputs);
  REPLACE(CreateTensorWithDataAsOrtValue);
  REPLACE(CreateIoBinding);
  REPLACE(BindInput);
  REPLACE(BindOutput);
  REPLACE(RunWithBinding);
  REPLACE(ReleaseSessionOptions);
  REPLACE(ReleaseSession);
  REPLACE(ReleaseIoBinding);
  REPLACE(ReleaseValue);
  REPLACE(ReleaseArenaCfg);
  REPLACE(CreateArenaCfgV2);
  REPLACE(CreateAndRegisterAllocatorV2);
  REPLACE(UnregisterAllocator);
  REPLACE(CreateAllocator);
  REPLACE(ReleaseAllocator);
  REPLACE(AllocatorGetInfo);
  REPLACE(AllocatorAlloc);
  REPLACE(AllocatorFree);
  REPLACE(AllocatorGetStats);
  REPLACE(GetKeyValuePairs);
  REPLACE(ReleaseKeyValuePairs);
  REPLACE(AddRunConfigEntry);
  return table;
}

const ortlane_api_base* OrtGetApiBase(void) {
  static ortlane_api_base base;
  void* library = dlopen(REAL_ORT_PATH, RTLD_NOW | RTLD_LOCAL);
  const ortlane_api_base* (*entry)(void) = library ? dlsym(library, "OrtGetApiBase") : NULL;
  if (!entry) return NULL;
  real_base = entry();
  base = (ortlane_api_base){get_table, real_base->version};
  return &base;
}
