//go:build unix

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#include "native.h"

void* ortlane_open(const ORTCHAR_T* path, char* message, size_t size) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) snprintf(message, size, "%s", dlerror());
  return library;
}

void* ortlane_symbol(void* library, const char* name) { return dlsym(library, name); }

void ortlane_close(void* library) { dlclose(library); }

void ortlane_locate(void* symbol, ORTCHAR_T* path, size_t size) {
  Dl_info info;
  if (dladdr(symbol, &info) && info.dli_fname) snprintf(path, size, "%s", info.dli_fname);
}
