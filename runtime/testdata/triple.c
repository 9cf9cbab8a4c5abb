// A library of one custom operator, test.Triple, which multiplies a float matrix by 3.
// It declares the little of ONNX Runtime's C ABI that it needs.
#include <stddef.h>
#include <stdint.h>

typedef void* (*function)();
static function* api;

enum {
  CREATE_DOMAIN = 26, ADD_TO_DOMAIN = 27, ADD_DOMAIN = 28, DATA = 51, DIMENSIONS = 62, SHAPE = 65,
  INPUT = 90, OUTPUT = 91, RELEASE_SHAPE = 99,
};

#define CALL(slot, ...) ((void* (*)(__VA_ARGS__))api[slot])

static void compute(void* kernel, void* context) {
  void *input, *output, *shape;
  float *x, *y;
  int64_t dims[2];
  CALL(INPUT, void*, size_t, void**)(context, 0, &input);
  CALL(SHAPE, void*, void**)(input, &shape);
  CALL(DIMENSIONS, void*, int64_t*, size_t)(shape, dims, 2);
  CALL(RELEASE_SHAPE, void*)(shape);
  if (CALL(OUTPUT, void*, size_t, int64_t*, size_t, void**)(context, 0, dims, 2, &output)) return;
  CALL(DATA, void*, float**)(input, &x);
  CALL(DATA, void*, float**)(output, &y);
  for (int64_t i = 0; i < dims[0] * dims[1]; i++) y[i] = 3 * x[i];
}

static void* create(void* op, void* table, void* info) { return op; }
static void destroy(void* kernel) {}
static const char* name(void* op) { return "Triple"; }
static const char* on_cpu(void* op) { return NULL; }
static int float_type(void* op, size_t index) { return 1; }
static size_t one(void* op) { return 1; }
static int required(void* op, size_t index) { return 0; }

// Version 8 of an operator has only the first eleven functions.
static struct {
  uint32_t version;
  void* functions[32];
} triple = {8, {create, name, on_cpu, float_type, one, float_type, one, compute, destroy, required, required}};

#ifdef _WIN32
__declspec(dllexport)
#endif
void* RegisterCustomOps(void* options, function* (**base)(uint32_t)) {
  static void* domain;
  if (!domain) {
    api = base[0](1);
    CALL(CREATE_DOMAIN, const char*, void**)("test", &domain);
    CALL(ADD_TO_DOMAIN, void*, void*)(domain, &triple);
  }
  return CALL(ADD_DOMAIN, void*, void*)(options, domain);
}
