package cgo

// #include "native.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"
)

// The versions of the C API that this package can use. ONNX Runtime 1.N has version N.
const (
	MinAPIVersion = 23
	MaxAPIVersion = 31
)

// Library is the process's ONNX Runtime. It is never unloaded.
type Library struct {
	requested  string
	path       string
	file       os.FileInfo // nil where the library is no file, as in macOS's shared cache
	version    string
	apiVersion int
	providers  []string
	allocator  *Allocator
	cpu        *C.OrtMemoryInfo
}

var (
	loading sync.Mutex
	loaded  atomic.Pointer[Library]
)

// Loaded returns the library that [Load] loaded, or nil.
func Loaded() *Library { return loaded.Load() }

func requireLibrary() error {
	if Loaded() == nil {
		return ErrNotLoaded
	}
	return nil
}

// Load loads ONNX Runtime from a file, or by a bare name from the system's search path,
// and turns its telemetry off. A process has one library: the same file gives the same
// Library again, and another file is an error. After a failure another may be tried.
func Load(path string) (*Library, error) {
	loading.Lock()
	defer loading.Unlock()
	if filepath.Base(path) != path && path != "" {
		if absolute, err := filepath.Abs(path); err == nil {
			path = absolute
		}
	}
	if lib := Loaded(); lib != nil {
		if !lib.isAt(path) {
			return nil, fmt.Errorf("cannot load %s: this process already uses ONNX Runtime %s from %s, and can have only one", path, lib.version, lib.path)
		}
		return lib, nil
	}
	lib, err := open(path)
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", path, err)
	}
	loaded.Store(lib)
	return lib, nil
}

func (l *Library) isAt(path string) bool {
	if path == l.requested || path == l.path {
		return true
	}
	file, err := os.Stat(path)
	return err == nil && l.file != nil && os.SameFile(file, l.file)
}

func open(path string) (*Library, error) {
	if path == "" {
		return nil, errors.New("the library's path is empty")
	}
	var c calls
	defer c.free()
	nativePath := c.path("path", path)
	// With cgo, Setenv reaches the C environment, which ORT reads as it starts.
	if !c.ok(checkWhole(path)) || !c.ok(os.Setenv("ORT_DISABLE_TELEMETRY", "1")) {
		return nil, c.err
	}
	var message [1024]C.char
	module := C.ortlane_open(nativePath, &message[0], C.size_t(len(message)))
	if module == nil {
		return nil, errors.New(strings.TrimSpace(strings.TrimPrefix(C.GoString(&message[0]), path+":")))
	}
	lib := &Library{requested: path, path: path}
	if err := lib.start(C.ortlane_symbol(module, c.text("symbol", "OrtGetApiBase"))); err != nil {
		C.ortlane_close(module)
		return nil, err
	}
	return lib, nil
}

func (l *Library) start(entry unsafe.Pointer) error {
	if entry == nil {
		return errors.New("it is not ONNX Runtime: it does not export OrtGetApiBase")
	}
	if err := l.negotiate(entry); err != nil {
		return err
	}
	if !filepath.IsAbs(l.path) {
		var found [4096]C.ORTCHAR_T
		C.ortlane_locate(entry, &found[0], C.size_t(len(found)))
		if found[0] != 0 {
			l.path = goPath(&found[0])
		}
	}
	l.file, _ = os.Stat(l.path)

	var (
		c         calls
		names     **C.char
		count     C.int
		allocator *C.OrtAllocator
	)
	if !c.do(C.ort_GetAllocatorWithDefaultOptions(&allocator)) || !c.do(C.ort_GetAvailableProviders(&names, &count)) {
		return c.err
	}
	for _, name := range unsafe.Slice(names, count) {
		l.providers = append(l.providers, C.GoString(name))
	}
	if !c.do(C.ort_ReleaseAvailableProviders(names, count)) || !c.do(C.ort_AllocatorGetInfo(allocator, &l.cpu)) {
		return c.err
	}
	l.allocator = &Allocator{ptr: allocator, permanent: true}
	l.allocator.state.Store(isOpen)
	l.allocator.memory, c.err = describeMemory(l.cpu)
	return c.err
}

// negotiate starts from the version that the library claims, because ORT prints a
// complaint when it is asked for a newer API than it has.
func (l *Library) negotiate(entry unsafe.Pointer) error {
	l.version = C.GoString(C.ortlane_version(entry))
	var major, minor int
	if _, err := fmt.Sscanf(l.version, "%d.%d", &major, &minor); err != nil {
		return fmt.Errorf("it is not ONNX Runtime: it gives its version as %q", l.version)
	}
	newest := MaxAPIVersion
	if major <= 1 {
		newest = min(newest, major*minor)
	}
	for l.apiVersion = newest; l.apiVersion >= MinAPIVersion; l.apiVersion-- {
		if C.ortlane_select(entry, C.uint32_t(l.apiVersion)) {
			return nil
		}
	}
	return fmt.Errorf("it is ONNX Runtime %s, which lacks C API %d; install 1.%[2]d or later", l.version, MinAPIVersion)
}

// Path returns the file that the library was loaded from.
func (l *Library) Path() string { return l.path }

// Version returns the library's release, such as "1.31.1".
func (l *Library) Version() string { return l.version }

// APIVersion returns the version of the C API in use: the newest that both sides know.
func (l *Library) APIVersion() int { return l.apiVersion }

// Providers returns the execution providers built into the library, such as
// "CPUExecutionProvider". One that is listed may still lack its driver.
func (l *Library) Providers() []string { return slices.Clone(l.providers) }

// TrimHeap returns the C heap's free pages to the system. It does nothing without glibc.
func TrimHeap() { C.ortlane_trim_heap() }
