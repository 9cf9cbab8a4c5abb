#include "native.h"

#include <string.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "_cgo_export.h"

void* const* ortlane_table;

static const ortlane_api_base* api_base(void* entry) { return ((const ortlane_api_base* (*)(void))entry)(); }

const char* ortlane_version(void* entry) {
  const ortlane_api_base* base = api_base(entry);
  return base && base->version && base->table ? base->version() : NULL;
}

bool ortlane_select(void* entry, uint32_t version) {
  ortlane_table = api_base(entry)->table(version);
  return ortlane_table != NULL;
}

void ortlane_trim_heap(void) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

static void forward_log(void* logger, OrtLoggingLevel level, const char* category, const char* id, const char* location,
                        const char* message) {
  ortlaneLog((uintptr_t)logger, level, (char*)id, (char*)location, (char*)message);
}

OrtStatus* ortlane_create_env(OrtLoggingLevel level, OrtEnv** out) {
  return ort_CreateEnvWithCustomLogger(forward_log, NULL, level, "ortlane", out);
}

OrtStatus* ortlane_set_logger(OrtSessionOptions* options, uintptr_t logger) {
  return ort_SetUserLoggingFunction(options, forward_log, (void*)logger);
}

OrtStatus* ortlane_wrap(const OrtMemoryInfo* memory, uintptr_t data, size_t size, const int64_t* shape, size_t rank,
                        ONNXTensorElementDataType type, OrtValue** out) {
  static int64_t nothing[2];  // Some kernels take a null address for a missing input.
  return ort_CreateTensorWithDataAsOrtValue(memory, size ? (void*)data : nothing, size, shape, rank, type, out);
}

OrtStatus* ortlane_fill_strings(OrtValue* value, const char* text, const size_t* lengths, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (lengths[i] == 0) continue;
    char* element;
    TRY(ort_GetResizedStringTensorElementBuffer(value, i, lengths[i], &element));
    memcpy(element, text, lengths[i]);
    text += lengths[i];
  }
  return NULL;
}

static OrtStatus* read_shape(const OrtValue* value, ortlane_layout* out, int64_t* shape, size_t capacity) {
  OrtTensorTypeAndShapeInfo* info;
  TRY(ort_GetTensorTypeAndShape(value, &info));
  OrtStatus* status = ort_GetTensorElementType(info, &out->type);
  if (!status) status = ort_GetDimensionsCount(info, &out->rank);
  if (!status) status = ort_GetDimensions(info, shape, out->rank < capacity ? out->rank : capacity);
  ort_ReleaseTensorTypeAndShapeInfo(info);
  return status;
}

OrtStatus* ortlane_shape(const OrtValue* value, int64_t* shape, size_t rank) {
  ortlane_layout unused;
  return read_shape(value, &unused, shape, rank);
}

OrtStatus* ortlane_inspect(OrtValue* value, ortlane_layout* out) {
  *out = (ortlane_layout){.value = value};
  int present = 0;
  if (value) TRY(ort_HasValue(value, &present));
  if (!present) return NULL;
  TRY(ort_GetValueType(value, &out->kind));
  if (out->kind == KIND_SEQUENCE) return ort_GetValueCount(value, &out->size);
  if (out->kind != KIND_TENSOR) return NULL;

  TRY(read_shape(value, out, out->shape, INLINE_RANK));
  TRY(ort_GetTensorMemoryInfo(value, &out->memory));
  OrtMemoryInfoDeviceType device;
  ort_MemoryInfoGetDeviceType(out->memory, &device);
  out->on_host = device == DEVICE_CPU || ort_MemoryInfoGetDeviceMemType(out->memory) == MEMORY_HOST_ACCESSIBLE;
  if (out->type == ELEMENT_STRING) return ort_GetStringTensorDataLength(value, &out->size);
  return ort_GetTensorMutableData(value, &out->data);
}

static OrtStatus* extract_part(OrtValue* container, int index, OrtAllocator* allocator, ortlane_layout* out) {
  OrtValue* part;
  TRY(ort_GetValue(container, index, allocator, &part));
  return ortlane_inspect(part, out);
}

OrtStatus* ortlane_extract(OrtValue* container, int index, OrtAllocator* allocator, ortlane_item* out) {
  *out = (ortlane_item){0};
  OrtValue* map = container;
  if (index >= 0) {
    TRY(extract_part(container, index, allocator, &out->parts[0]));
    if (out->parts[0].kind != KIND_MAP) return NULL;
    map = out->parts[0].value;
    out->parts[0].value = NULL;
  }
  out->is_map = true;
  OrtStatus* status = extract_part(map, 0, allocator, &out->parts[0]);
  if (!status) status = extract_part(map, 1, allocator, &out->parts[1]);
  if (map != container) ort_ReleaseValue(map);
  return status;
}

void ortlane_release_item(ortlane_item* item) {
  ort_ReleaseValue(item->parts[0].value);
  ort_ReleaseValue(item->parts[1].value);
}

OrtStatus* ortlane_run(uintptr_t session, uintptr_t options, uintptr_t binding) {
  return ort_RunWithBinding((OrtSession*)session, (const OrtRunOptions*)options, (OrtIoBinding*)binding);
}

OrtStatus* ortlane_run_allocating(OrtSession* session, const OrtRunOptions* options, OrtIoBinding* binding,
                                  const ortlane_device_output* outputs, size_t count) {
  for (size_t i = 0; i < count; i++) TRY(ort_BindOutputToDevice(binding, outputs[i].name, outputs[i].memory));
  return ort_RunWithBinding(session, options, binding);
}
