#include "loop.h"

#ifdef _WIN32
#include <windows.h>
static void* find_entry(const ORTCHAR_T* path) {
  HMODULE library = LoadLibraryW((const wchar_t*)path);
  return library ? (void*)GetProcAddress(library, "OrtGetApiBase") : NULL;
}
#else
#include <dlfcn.h>
static void* find_entry(const ORTCHAR_T* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  return library ? dlsym(library, "OrtGetApiBase") : NULL;
}
#endif

const char* cfloor_open(const ORTCHAR_T* path) {
  void* entry = find_entry(path);
  if (!entry) return "it cannot be opened, or is not ONNX Runtime";
  cfloor_table = ((const ortlane_api_base* (*)(void))entry)()->table(23);
  return cfloor_table ? NULL : "it lacks C API 23";
}
