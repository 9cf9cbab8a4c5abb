#include <stdio.h>
#include <wchar.h>
#include <windows.h>

#include "native.h"

void* ortlane_open(const ORTCHAR_T* path, char* message, size_t size) {
  // Given a full path, look for the library's own dependencies beside it.
  DWORD flags = wcschr((const wchar_t*)path, L'\\') ? LOAD_WITH_ALTERED_SEARCH_PATH : 0;
  HMODULE library = LoadLibraryExW((const wchar_t*)path, NULL, flags);
  if (!library) {
    DWORD code = GetLastError();
    // Windows says "not found" of a library that is there, if one that it needs is not.
    if (code == ERROR_MOD_NOT_FOUND && GetFileAttributesW((const wchar_t*)path) != INVALID_FILE_ATTRIBUTES)
      snprintf(message, size, "a library that it needs is missing; install Microsoft's Visual C++ Redistributable");
    else if (!FormatMessageA(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL, code, 0, message, (DWORD)size, NULL))
      snprintf(message, size, "Windows error %lu", code);
  }
  return library;
}

void* ortlane_symbol(void* library, const char* name) { return (void*)GetProcAddress((HMODULE)library, name); }

void ortlane_close(void* library) { FreeLibrary((HMODULE)library); }

void ortlane_locate(void* symbol, ORTCHAR_T* path, size_t size) {
  HMODULE library;
  DWORD flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
  if (GetModuleHandleExW(flags, (const wchar_t*)symbol, &library)) GetModuleFileNameW(library, (wchar_t*)path, (DWORD)size);
}
