package cgo

// #include "cudart_calls.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"
)

// cudartVariable names the CUDA runtime's library, or a folder of NVIDIA's wheels, in place of a search.
const cudartVariable = "ORTLANE_CUDART"

// CUDA is the process's CUDA runtime. It is never unloaded.
type CUDA struct{ table *C.cudart }

var (
	loadingCUDA sync.Mutex
	loadedCUDA  atomic.Pointer[CUDA]
	saveSignals = sync.OnceFunc(func() { C.cudart_save_signals() })
)

// LoadCUDA returns the CUDA runtime, and loads it if need be: the library that
// ORTLANE_CUDART names, or else the newest that the driver can serve, on the system's search
// path or in NVIDIA's Python wheels. It does not need ONNX Runtime. After a failure it may be tried again.
func LoadCUDA() (*CUDA, error) {
	loadingCUDA.Lock()
	defer loadingCUDA.Unlock()
	if c := loadedCUDA.Load(); c != nil {
		return c, nil
	}
	saveSignals()
	defer C.cudart_restore_signals()
	var unopened []string
	var unusable error
	for _, name := range cudartPaths() {
		c, err := openCUDA(name)
		if err != nil {
			unopened = append(unopened, err.Error())
			continue
		}
		if _, err = c.count(); err == nil {
			loadedCUDA.Store(c)
			return c, nil
		}
		unusable = cmp.Or(unusable, err)
	}
	return nil, cmp.Or(unusable, fmt.Errorf("the CUDA runtime was not found (%s); install NVIDIA's driver and CUDA 13, "+
		"and put CUDA's libraries on the system's search path, or set %s to its %s", strings.Join(unopened, "; "), cudartVariable, cudartNames[0]))
}

func openLibrary(name string) (unsafe.Pointer, error) {
	var c calls
	defer c.free()
	path := c.path("path", name)
	if c.err != nil || filepath.Base(name) != name && !c.ok(checkWhole(name)) {
		return nil, fmt.Errorf("%s: %w", name, c.err)
	}
	var message [1024]C.char
	module := C.ortlane_open(path, &message[0], C.size_t(len(message)))
	if module == nil {
		return nil, fmt.Errorf("%s: %s", name, strings.TrimSpace(strings.TrimPrefix(C.GoString(&message[0]), name+":")))
	}
	return module, nil
}

func openCUDA(name string) (*CUDA, error) {
	module, err := openLibrary(name)
	if err != nil {
		return nil, err
	}
	table := new(C.cudart)
	if missing := C.cudart_resolve(table, module); missing != nil {
		C.ortlane_close(module)
		return nil, fmt.Errorf("%s is not the CUDA runtime: it does not export %s", name, C.GoString(missing))
	}
	return &CUDA{table}, nil
}

// CUDAError is a failure that the CUDA runtime reported. Find it with [errors.As].
type CUDAError struct {
	Code    int    // a cudaError_t
	Name    string // such as "cudaErrorIllegalAddress"
	Message string
}

// Error returns the name and the message.
func (e *CUDAError) Error() string { return fmt.Sprintf("%s: %s", e.Name, e.Message) }

func (c *CUDA) check(status C.int) error {
	if status == 0 {
		return nil
	}
	return &CUDAError{int(status), C.GoString(C.cudart_error_name(c.table, status)), C.GoString(C.cudart_error_text(c.table, status))}
}

var errNoCUDA = errors.New("the CUDA runtime is not loaded: call LoadCUDA")

func (c *CUDA) require() error {
	if c == nil || c.table == nil {
		return errNoCUDA
	}
	return nil
}

// count is the first call that needs the driver, so its errors say what to install.
func (c *CUDA) count() (int, error) {
	var count C.int
	status := C.cudart_count(c.table, &count)
	if status == 0 {
		return int(count), nil
	}
	err := c.check(status)
	switch driver := C.cudart_driver_version(c.table); {
	case driver == 0, status == C.CUDART_STUB_DRIVER:
		return 0, fmt.Errorf("no NVIDIA driver was found (%w); install one, or start the container with the GPU, as by --gpus all", err)
	case status == C.CUDART_OLD_DRIVER:
		return 0, fmt.Errorf("the NVIDIA driver serves CUDA only up to %d.%d (%w); update it", driver/1000, driver%1000/10, err)
	case status == C.CUDART_NO_DEVICE:
		return 0, fmt.Errorf("the NVIDIA driver sees no GPU (%w); check nvidia-smi and CUDA_VISIBLE_DEVICES", err)
	}
	return 0, fmt.Errorf("the NVIDIA driver cannot start (%w); check nvidia-smi, and reboot if the driver was just updated", err)
}

// CUDADevice describes a GPU.
type CUDADevice struct {
	Name        string // the product's
	MemoryBytes int64
}

// Devices describes the GPUs that the process may use, by ordinal. It takes no memory on them.
func (c *CUDA) Devices() ([]CUDADevice, error) {
	if err := c.require(); err != nil {
		return nil, err
	}
	count, err := c.count()
	if err != nil {
		return nil, err
	}
	devices, properties := make([]CUDADevice, count), new(C.cudart_properties)
	for i := range devices {
		if err := c.check(C.cudart_describe(c.table, properties, C.int(i))); err != nil {
			return nil, fmt.Errorf("describe CUDA device %d: %w", i, err)
		}
		devices[i] = CUDADevice{C.GoString(&properties.name[0]), int64(properties.memory)}
	}
	return devices, nil
}

// SetDevice makes a device the current one of the calling OS thread, to which the
// goroutine must be locked. A thread starts with device 0.
func (c *CUDA) SetDevice(ordinal int) error {
	if err := c.require(); err != nil {
		return err
	}
	return c.check(C.cudart_select(c.table, C.int(min(max(ordinal, -1), 1<<16))))
}

// SetSpin says whether the process's waits for the thread's current device, ONNX Runtime's
// included, keep a core busy or sleep. CUDA's own default is to spin.
func (c *CUDA) SetSpin(spin bool) error {
	if err := c.require(); err != nil {
		return err
	}
	flags := C.uint(C.CUDART_SLEEP)
	if spin {
		flags = C.CUDART_SPIN
	}
	return c.check(C.cudart_set_flags(c.table, flags))
}

// Synchronize waits for all work on the thread's current device, on every stream.
func (c *CUDA) Synchronize() error {
	if err := c.require(); err != nil {
		return err
	}
	return c.check(C.cudart_drain(c.table))
}

// RestoreSignals puts back the signal handlers that native code has replaced, since
// [LoadCUDA], by ones that would crash Go. NVIDIA's libraries may do that as they load or
// compile a kernel, so call it after making a session, and after its first run of a shape.
func (c *CUDA) RestoreSignals() {
	if c.require() == nil {
		C.cudart_restore_signals()
	}
}
