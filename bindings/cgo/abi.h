// ONNX Runtime's C ABI, as far as ortlane uses it: each line of slots.h becomes a
// function ort_NAME that calls through the library's function table.
#ifndef ORTLANE_ABI_H
#define ORTLANE_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#ifdef _WIN32
typedef uint16_t ORTCHAR_T;
#else
typedef char ORTCHAR_T;
#endif

#define OPAQUE_TYPE(name) typedef struct name name
OPAQUE_TYPE(OrtAllocator);
OPAQUE_TYPE(OrtArenaCfg);
OPAQUE_TYPE(OrtCUDAProviderOptionsV2);
OPAQUE_TYPE(OrtEnv);
OPAQUE_TYPE(OrtEpDevice);
OPAQUE_TYPE(OrtIoBinding);
OPAQUE_TYPE(OrtKeyValuePairs);
OPAQUE_TYPE(OrtMapTypeInfo);
OPAQUE_TYPE(OrtMemoryInfo);
OPAQUE_TYPE(OrtModelMetadata);
OPAQUE_TYPE(OrtOptionalTypeInfo);
OPAQUE_TYPE(OrtPrepackedWeightsContainer);
OPAQUE_TYPE(OrtRunOptions);
OPAQUE_TYPE(OrtSequenceTypeInfo);
OPAQUE_TYPE(OrtSession);
OPAQUE_TYPE(OrtSessionOptions);
OPAQUE_TYPE(OrtStatus);
OPAQUE_TYPE(OrtTensorRTProviderOptionsV2);
OPAQUE_TYPE(OrtTensorTypeAndShapeInfo);
OPAQUE_TYPE(OrtTypeInfo);
OPAQUE_TYPE(OrtValue);

// Enumerations travel as ints. Their values are Go constants, bar these few.
typedef int ExecutionMode, GraphOptimizationLevel, ONNXTensorElementDataType, ONNXType, OrtAllocatorType,
    OrtDeviceMemoryType, OrtErrorCode, OrtLoggingLevel, OrtMemoryInfoDeviceType, OrtMemType;
enum { KIND_TENSOR = 1, KIND_SEQUENCE = 2, KIND_MAP = 3, KIND_OPTIONAL = 6 };
enum { ELEMENT_STRING = 8, DEVICE_CPU = 0, MEMORY_HOST_ACCESSIBLE = 5 };

typedef void (*OrtLoggingFunction)(void*, OrtLoggingLevel, const char*, const char*, const char*, const char*);

// What the library's one export, OrtGetApiBase, returns.
typedef struct {
  void* const* (*table)(uint32_t version);
  const char* (*version)(void);
} ortlane_api_base;

// Code with a table of its own defines ORTLANE_TABLE before including this file.
#ifndef ORTLANE_TABLE
#define ORTLANE_TABLE ortlane_table
#endif
extern void* const* ORTLANE_TABLE;

// PARAMS(A, B) is "A a, B b" and ARGS(A, B) is "a, b", for up to eight types.
#define NINTH(a, b, c, d, e, f, g, h, ninth, ...) ninth
#define PARAMS(...) NINTH(__VA_ARGS__, PARAMS8, PARAMS7, PARAMS6, PARAMS5, PARAMS4, PARAMS3, PARAMS2, PARAMS1, )(__VA_ARGS__)
#define PARAMS1(A) A a
#define PARAMS2(A, B) A a, B b
#define PARAMS3(A, B, C) A a, B b, C c
#define PARAMS4(A, B, C, D) A a, B b, C c, D d
#define PARAMS5(A, B, C, D, E) A a, B b, C c, D d, E e
#define PARAMS6(A, B, C, D, E, F) A a, B b, C c, D d, E e, F f
#define PARAMS7(A, B, C, D, E, F, G) A a, B b, C c, D d, E e, F f, G g
#define PARAMS8(A, B, C, D, E, F, G, H) A a, B b, C c, D d, E e, F f, G g, H h
#define ARGS(...)                                                                                        \
  NINTH(__VA_ARGS__, (a, b, c, d, e, f, g, h), (a, b, c, d, e, f, g), (a, b, c, d, e, f), (a, b, c, d, e), \
        (a, b, c, d), (a, b, c), (a, b), (a), )

#define GETTER(index, result, name, ...)                                       \
  static inline result ort_##name(PARAMS(__VA_ARGS__)) {                       \
    return ((result(*)(__VA_ARGS__))ORTLANE_TABLE[index])ARGS(__VA_ARGS__);    \
  }
#define FALLIBLE(index, name, ...) GETTER(index, OrtStatus*, name, __VA_ARGS__)
#define PROCEDURE(index, name, ...)                                            \
  static inline void ort_##name(PARAMS(__VA_ARGS__)) {                         \
    ((void (*)(__VA_ARGS__))ORTLANE_TABLE[index])ARGS(__VA_ARGS__);            \
  }
#include "slots.h"

// Returns a failed call's status from the enclosing function.
#define TRY(call)                \
  do {                           \
    OrtStatus* failure = (call); \
    if (failure) return failure; \
  } while (0)

#endif
