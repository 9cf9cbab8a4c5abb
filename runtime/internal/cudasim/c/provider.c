// The real ONNX Runtime, made to look like a GPU build. Its CPU kernels do the computing,
// on the stand-in's device memory. A session on the CUDA provider wants every input and
// output on its device, unless the name begins with "host_" or "pinned_".
#define _GNU_SOURCE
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

enum { ORT_FAIL = 1, HOST = -1, PINNED = -2, MAX_RANK = 8, MAX_OUTPUTS = 8, BUCKETS = 4093 };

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
  bool graphs, shares_arena, convolves, unfused;  // of a session, or its options
  int ahead;                             // the providers that options have before CUDA
  struct graph* captured;                // of a session
  long graph_id;                         // of run options
  size_t output_count;                   // of a binding, on the device
  struct {
    void* data;
    size_t bytes;
  } outputs[MAX_OUTPUTS];
} note;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static note* notes[BUCKETS];

static note** bucket(const void* object) { return &notes[(uintptr_t)object % BUCKETS]; }

static note* find(const void* object) {
  pthread_mutex_lock(&lock);
  note* n = *bucket(object);
  while (n && n->object != object) n = n->next;
  pthread_mutex_unlock(&lock);
  return n;
}

static note* remember(const void* object, int device) {
  note* n = calloc(1, sizeof *n);
  pthread_mutex_lock(&lock);
  *n = (note){.next = *bucket(object), .object = object, .device = device};
  *bucket(object) = n;
  pthread_mutex_unlock(&lock);
  return n;
}

static void forget(const void* object) {
  pthread_mutex_lock(&lock);
  note** link = bucket(object);
  while (*link && (*link)->object != object) link = &(*link)->next;
  note* n = *link;
  if (n) *link = n->next;
  pthread_mutex_unlock(&lock);
  free(n);
}

static note* note_on(const void* object) {
  note* n = find(object);
  return n ? n : remember(object, HOST);
}

// on_device returns the note of options or a session that have the CUDA provider, or NULL.
static note* on_device(const void* object) {
  note* n = find(object);
  return n && n->device != HOST ? n : NULL;
}

// Some kernels give their scratch memory back to the arena while they still use it, so whoever
// takes memory during another thread's run may get that.
static bool takes_from_arena(int device) {
  disturb_capture();
  bool clashes = board[Running][device] > 0;
  if (clashes) misuse(device, "took memory from the arena while another stream's kernels ran");
  return clashes;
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
  int device, heuristic, tf32, graphs;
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
    } else if (strcmp(keys[i], "enable_cuda_graph") == 0) {
      o->graphs = atoi(values[i]);
    } else {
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
  note* n = note_on(options);
  n->device = o->device, n->graphs = o->graphs;
  board[AheadOfCUDA][o->device] = n->ahead;
  return NULL;
}

// TensorRT and a plugin, which compute nothing. Each adds 1 and its device to the options' count.

struct OrtTensorRTProviderOptionsV2 {
  int device;
};

static OrtStatus* CreateTensorRTProviderOptions(OrtTensorRTProviderOptionsV2** out) {
  *out = calloc(1, sizeof **out);
  return NULL;
}

static OrtStatus* UpdateTensorRTProviderOptions(OrtTensorRTProviderOptionsV2* o, const char* const* keys, const char* const* values, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (strcmp(keys[i], "device_id") == 0) o->device = atoi(values[i]);
  return NULL;
}

static void ReleaseTensorRTProviderOptions(OrtTensorRTProviderOptionsV2* o) { free(o); }

static OrtStatus* SessionOptionsAppendExecutionProvider_TensorRT_V2(OrtSessionOptions* options, const OrtTensorRTProviderOptionsV2* o) {
  note_on(options)->ahead += 1 + o->device;
  return NULL;
}

struct OrtEpDevice {
  int id;
};

static atomic_bool plugin_registered;

static OrtStatus* RegisterExecutionProviderLibrary(OrtEnv* env, const char* name, const char* path) {
  return atomic_exchange(&plugin_registered, true) ? failure("library is already registered") : NULL;
}

static OrtStatus* UnregisterExecutionProviderLibrary(OrtEnv* env, const char* name) {
  plugin_registered = false;
  return NULL;
}

static OrtStatus* GetEpDevices(const OrtEnv* env, const OrtEpDevice* const** out, size_t* count) {
  static const OrtEpDevice first = {0}, second = {1};
  static const OrtEpDevice* const all[DEVICES] = {&first, &second};
  *out = all, *count = plugin_registered ? DEVICES : 0;
  return NULL;
}

static const char* EpDevice_EpName(const OrtEpDevice* device) { return "StandInExecutionProvider"; }

static const OrtMemoryInfo* EpDevice_MemoryInfo(const OrtEpDevice* device, int type) { return device_memory[device->id]; }

static OrtStatus* SessionOptionsAppendExecutionProvider_V2(OrtSessionOptions* options, OrtEnv* env, const OrtEpDevice* const* devices, size_t count,
                                                           const char* const* keys, const char* const* values, size_t option_count) {
  note_on(options)->ahead += 1 + devices[0]->id;
  return NULL;
}

// Sessions.

static OrtStatus* AddSessionConfigEntry(OrtSessionOptions* options, const char* key, const char* value) {
  if (strcmp(key, "session.use_env_allocators") == 0) note_on(options)->shares_arena = atoi(value);
  if (strcmp(key, "optimization.disable_specified_optimizers") == 0) note_on(options)->unfused = strstr(value, "EmbedLayerNormFusion");
  return ort_AddSessionConfigEntry(options, key, value);
}

// has_operator looks for the field of a node that names its operator.
static bool has_operator(const void* model, size_t size, const char* name) {
  char field[32];
  return memmem(model, size, field, snprintf(field, sizeof field, "\x22%c%s", (int)strlen(name), name));
}

static OrtStatus* CreateSession(const OrtEnv* env, const char* path, const OrtSessionOptions* options, OrtSession** out) {
  TRY(ort_CreateSession(env, path, options, out));
  if (on_device(options)) remember(*out, on_device(options)->device);
  return NULL;
}

static OrtStatus* CreateSessionFromArray(const OrtEnv* env, const void* model, size_t size, const OrtSessionOptions* options, OrtSession** out) {
  const note* o = on_device(options);
  if (!o) return ort_CreateSessionFromArray(env, model, size, options, out);
  if (board[Sticky][o->device]) return failure("CUDA failure 700: an illegal memory access was encountered");
  if (o->graphs && has_operator(model, size, "If"))
    return failure("This session cannot use the graph capture feature as requested by the user as the model has control flow nodes");
  if (o->graphs && o->shares_arena) misuse(o->device, "let graphs keep scratch memory that others can get");
  board[FusesEmbeddings][o->device] = !o->unfused;
  disturb_capture();
  if (o->shares_arena) takes_from_arena(o->device);
  TRY(ort_CreateSessionFromArray(env, model, size, options, out));
  note* n = remember(*out, o->device);
  n->graphs = o->graphs, n->shares_arena = o->shares_arena, n->convolves = has_operator(model, size, "Conv");
  steal_signal();
  return NULL;
}

typedef OrtStatus* (*name_getter)(const OrtSession*, size_t, OrtAllocator*, char**);

static OrtStatus* locate(const OrtSession* session, name_getter get_name, const OrtMemoryInfo** out, size_t count) {
  const note* n = on_device(session);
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
  const note* n = on_device(session);
  if (n) board[Bindings][remember(*out, n->device)->device]++;
  return NULL;
}

// As ORT does, it copies an input that lies in the wrong place: once, and in its own time.
static OrtStatus* BindInput(OrtIoBinding* binding, const char* name, const OrtValue* value) {
  note *b = find(binding), *v = find(value);
  if (b && v) b->bytes += v->bytes;
  if (!b || !v || v->device == place_of(name, b->device)) return ort_BindInput(binding, name, value);
  board[Snapshots][b->device]++;
  takes_from_arena(b->device);
  OrtValue* snapshot;
  void* data;
  TRY(ort_CreateTensorAsOrtValue(heap, v->shape, v->rank, v->type, &snapshot));
  TRY(ort_GetTensorMutableData(snapshot, &data));
  if (v->bytes) queue_copy(data, v->data, v->bytes);
  OrtStatus* status = ort_BindInput(binding, name, snapshot);
  ort_ReleaseValue(snapshot);
  return status;
}

static OrtStatus* BindOutput(OrtIoBinding* binding, const char* name, const OrtValue* value) {
  note *b = find(binding), *v = find(value);
  if (b && v && b->output_count < MAX_OUTPUTS) {
    b->outputs[b->output_count].data = v->data;
    b->outputs[b->output_count++].bytes = v->bytes;
  }
  if (b && v && v->device != place_of(name, b->device)) misuse(b->device, "bound an output where ORT checks its size but not its shape");
  return ort_BindOutput(binding, name, value);
}

// The CPU's kernels allocate the outputs, wherever they are asked for.
static OrtStatus* BindOutputToDevice(OrtIoBinding* binding, const char* name, const OrtMemoryInfo* memory) {
  return ort_BindOutputToDevice(binding, name, find(binding) ? host_memory : memory);
}

static OrtStatus* SynchronizeBoundInputs(OrtIoBinding* binding) {
  finish_copies();
  return ort_SynchronizeBoundInputs(binding);
}

// Runs.

static void fill_outputs(const note* b, int byte) {
  for (size_t i = 0; i < b->output_count; i++) memset(b->outputs[i].data, byte, b->outputs[i].bytes);
}

static OrtStatus* compute(OrtSession* session, const OrtRunOptions* options, const OrtIoBinding* binding) {
  OrtStatus* status = ort_RunWithBinding(session, options, binding);
  if (!status || !strstr(ort_GetErrorMessage(status), "indices element out of data bounds")) return status;
  // CUDA's Gather gives zeros instead.
  ort_ReleaseStatus(status);
  fill_outputs(find(binding), 0);
  return NULL;
}

// A graph belongs to a session, a thread and an id, and keeps to the memory that it was captured on.
typedef struct graph {
  struct graph* next;
  pthread_t thread;
  long id;
  const OrtIoBinding* binding;
} graph;

static OrtStatus* capture_or_replay(note* s, OrtSession* session, long id, const OrtIoBinding* binding) {
  graph* g = s->captured;
  while (g && !(g->id == id && pthread_equal(g->thread, pthread_self()))) g = g->next;
  if (g) {
    board[Replays][s->device]++;
    if (find(g->binding)) return board[StaleReplay][s->device] ? NULL : compute(session, NULL, g->binding);
    misuse(s->device, "replayed a graph on buffers that are gone");
    return NULL;
  }
  if (board[FailCapture][s->device] && --board[FailCapture][s->device] == 0)
    return failure("CUDA failure 900: operation not permitted when stream is capturing");
  set_capturing(true);
  usleep(500);
  OrtStatus* status = compute(session, NULL, binding);
  set_capturing(false);
  g = malloc(sizeof *g);
  *g = (graph){s->captured, pthread_self(), id, binding};
  s->captured = g;
  board[Captures][s->device]++;
  return status;
}

static OrtStatus* run_on(const note* b, OrtSession* session, const OrtRunOptions* options, const OrtIoBinding* binding) {
  int device = b->device;
  note* s = find(session);
  if (board[Sticky][device] < 0) misuse(device, "ran after a sticky error, on which a destructor of ORT's may end the process");
  while (board[Hold][device]) usleep(200);
  if (board[StickyInRun][device] || board[Sticky][device]) {
    board[Sticky][device] = -1;
    return failure("CUDA failure 700: an illegal memory access was encountered");
  }
  if (board[NoKernelImage][device]) return failure("CUDA error cudaErrorNoKernelImageForDevice:no kernel image is available for execution on the device");
  if (s->convolves && board[CuDNNMissingAtRun][device]) return failure("cuDNN is unavailable or disabled for CUDA Execution Provider: dlopen failed");
  int64_t most = board[MaxRunBytes][device];
  if (most && (int64_t)b->bytes > most)
    return failure(board[CuBLASOutOfMemory][device] ? "CUBLAS failure 3: the resource allocation failed" : "Failed to allocate memory for requested buffer");
  const note* o = find(options);
  long id = o ? o->graph_id : 0;
  if (s->graphs && id != -1) return capture_or_replay(s, session, id, binding);
  // A convolution has a plan for its last shape alone.
  if (s->convolves && s->bytes != b->bytes) board[Replans][device]++;
  s->bytes = b->bytes;
  return compute(session, options, binding);
}

static OrtStatus* RunWithBinding(OrtSession* session, const OrtRunOptions* options, const OrtIoBinding* binding) {
  static _Thread_local bool ran;
  const note* b = find(binding);
  if (!b) return ort_RunWithBinding(session, options, binding);
  if (!ran) steal_signal();
  ran = true;
  begin_run(b->device);
  bool clashes = takes_from_arena(b->device);
  board[Running][b->device]++;
  OrtStatus* status = run_on(b, session, options, binding);
  board[Running][b->device]--;
  board[Runs][b->device]++;
  if (clashes) fill_outputs(b, POISON);
  if (status) leave_work_behind();
  return status;
}

#define RELEASE(name, type)       \
  static void name(type* object) { \
    forget(object);               \
    ort_##name(object);           \
  }
RELEASE(ReleaseSessionOptions, OrtSessionOptions)
RELEASE(ReleaseRunOptions, OrtRunOptions)
RELEASE(ReleaseValue, OrtValue)
RELEASE(ReleaseArenaCfg, OrtArenaCfg)

static void ReleaseIoBinding(OrtIoBinding* binding) {
  finish_copies();
  forget(binding);
  ort_ReleaseIoBinding(binding);
}

static void ReleaseSession(OrtSession* session) {
  note* n = on_device(session);
  if (n) disturb_capture();
  for (graph *g = n ? n->captured : NULL, *next; g; g = next) {
    next = g->next;
    free(g);
  }
  forget(session);
  ort_ReleaseSession(session);
}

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
  takes_from_arena(device);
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
  if (strcmp(key, "gpu_graph_id") == 0) note_on(options)->graph_id = atol(value);
  if (sscanf(value, "gpu:%d", &device) != 1) return ort_AddRunConfigEntry(options, key, value);
  disturb_capture();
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
  REPLACE(CreateTensorRTProviderOptions);
  REPLACE(UpdateTensorRTProviderOptions);
  REPLACE(ReleaseTensorRTProviderOptions);
  REPLACE(SessionOptionsAppendExecutionProvider_TensorRT_V2);
  REPLACE(RegisterExecutionProviderLibrary);
  REPLACE(UnregisterExecutionProviderLibrary);
  REPLACE(GetEpDevices);
  REPLACE(EpDevice_EpName);
  REPLACE(EpDevice_MemoryInfo);
  REPLACE(SessionOptionsAppendExecutionProvider_V2);
  REPLACE(AddSessionConfigEntry);
  REPLACE(SynchronizeBoundInputs);
  REPLACE(ReleaseRunOptions);
  REPLACE(CreateSession);
  REPLACE(CreateSessionFromArray);
  REPLACE(SessionGetMemoryInfoForInputs);
  REPLACE(SessionGetMemoryInfoForOutputs);
  REPLACE(CreateTensorWithDataAsOrtValue);
  REPLACE(CreateIoBinding);
  REPLACE(BindInput);
  REPLACE(BindOutput);
  REPLACE(BindOutputToDevice);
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
