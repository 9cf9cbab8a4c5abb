// What Go cannot do itself, or could only do in several crossings into C.
#ifndef ORTLANE_NATIVE_H
#define ORTLANE_NATIVE_H

#include "abi.h"

// Dynamic libraries, by platform. A failed open writes its reason to message.
void* ortlane_open(const ORTCHAR_T* path, char* message, size_t size);
void* ortlane_symbol(void* library, const char* name);
void ortlane_close(void* library);
// Writes the name of the file that holds symbol, or leaves path alone.
void ortlane_locate(void* symbol, ORTCHAR_T* path, size_t size);

const char* ortlane_version(void* entry);
// Makes the given API version's table the current one, if the library has it.
bool ortlane_select(void* entry, uint32_t version);
void ortlane_trim_heap(void);

OrtStatus* ortlane_create_env(OrtLoggingLevel level, OrtEnv** out);
OrtStatus* ortlane_set_logger(OrtSessionOptions* options, uintptr_t logger);

// Wraps memory that is foreign or pinned. An integer address spares it cgo's pointer
// check, which refuses an array inside a struct that also holds pointers.
OrtStatus* ortlane_wrap(const OrtMemoryInfo* memory, uintptr_t data, size_t size, const int64_t* shape, size_t rank,
                        ONNXTensorElementDataType type, OrtValue** out);
// RunWithBinding, spared cgo's pointer checks in the same way.
OrtStatus* ortlane_run(uintptr_t session, uintptr_t options, uintptr_t binding);
// Sets string i of a tensor to the next lengths[i] bytes of text.
OrtStatus* ortlane_fill_strings(OrtValue* value, const char* text, const size_t* lengths, size_t count);

enum { INLINE_RANK = 8 };

typedef struct {
  OrtValue* value;
  ONNXType kind;  // 0 for an optional without a value
  ONNXTensorElementDataType type;
  size_t rank;
  int64_t shape[INLINE_RANK];  // the first axes
  size_t size;                 // a sequence's items, or a string tensor's bytes
  void* data;
  const OrtMemoryInfo* memory;
  bool on_host;
} ortlane_layout;

OrtStatus* ortlane_inspect(OrtValue* value, ortlane_layout* out);
OrtStatus* ortlane_shape(const OrtValue* value, int64_t* shape, size_t rank);

// One item of a sequence, or a map: parts[0] is a tensor, or else parts are keys and values.
typedef struct {
  bool is_map;
  ortlane_layout parts[2];
} ortlane_item;

// Extracts an item of a sequence, or with a negative index the entries of a map.
// Release out whether or not the call fails.
OrtStatus* ortlane_extract(OrtValue* container, int index, OrtAllocator* allocator, ortlane_item* out);
void ortlane_release_item(ortlane_item* item);

typedef struct {
  const char* name;
  const OrtMemoryInfo* memory;
} ortlane_device_output;

// Empties the outputs that ORT allocates, so that it allocates them anew, and runs.
OrtStatus* ortlane_run_allocating(OrtSession* session, const OrtRunOptions* options, OrtIoBinding* binding,
                                  const ortlane_device_output* outputs, size_t count);

#endif
