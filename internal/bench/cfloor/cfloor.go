// Package cfloor is the floor of the benchmarks: a plain C loop over ONNX Runtime, on
// prebound buffers, with no Go between the runs. It opens the library itself and shares
// only declarations with the bindings, so that their costs cannot raise it.
package cfloor

// #cgo CFLAGS: -O2
// #cgo LDFLAGS: -pthread
// #cgo linux LDFLAGS: -ldl
// #include "loop.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"github.com/ortlane/ortlane/runtime/tensor"
)

const maxThreads = 1024

// Floor has, for each thread, a single-threaded session with its own inputs and outputs,
// so that the threads share no lock and no buffer. It is not safe for concurrent use.
type Floor struct {
	env     *C.OrtEnv
	heap    *C.OrtAllocator
	workers []C.cfloor_worker
	names   []string // of the outputs

	cuda map[string]string // the provider's options; nil on the CPU
}

var library struct {
	sync.Mutex
	path string
}

func openLibrary(path string) error {
	library.Lock()
	defer library.Unlock()
	if library.path != "" {
		if library.path != path {
			return fmt.Errorf("cannot open %s: the floor already uses %s", path, library.path)
		}
		return nil
	}
	if err := os.Setenv("ORT_DISABLE_TELEMETRY", "1"); err != nil {
		return err
	}
	if why := C.cfloor_open((*C.ORTCHAR_T)(nativePath(path))); why != nil {
		return fmt.Errorf("%s: %s", path, C.GoString(why))
	}
	library.path = path
	return nil
}

// New loads the model once for each thread, binds copies of the inputs, which must have
// fixed-width types, and runs once to allocate and bind the outputs.
func New(libraryPath, modelPath string, inputs tensor.List, threads int) (*Floor, error) {
	return open(libraryPath, modelPath, inputs, threads, nil)
}

// NewOnGPU is [New] for one thread, on the CUDA provider with the given options. Its inputs
// and outputs stay on the device, so its runs copy nothing.
func NewOnGPU(libraryPath, modelPath string, inputs tensor.List, options map[string]string) (*Floor, error) {
	if options["device_id"] == "" {
		return nil, errors.New("the floor on a GPU needs the option device_id")
	}
	return open(libraryPath, modelPath, inputs, 1, options)
}

func open(libraryPath, modelPath string, inputs tensor.List, threads int, cuda map[string]string) (*Floor, error) {
	if threads < 1 || threads > maxThreads {
		return nil, fmt.Errorf("the floor needs from 1 to %d threads, not %d", maxThreads, threads)
	}
	if err := openLibrary(libraryPath); err != nil {
		return nil, err
	}
	f := &Floor{workers: make([]C.cfloor_worker, threads), cuda: cuda}
	var env *C.OrtEnv
	var heap *C.OrtAllocator
	err := check(C.cfloor_create_env(&env), C.ort_GetAllocatorWithDefaultOptions(&heap))
	f.env, f.heap = env, heap
	for i := 0; i < threads && err == nil; i++ {
		err = f.prepare(&f.workers[i], modelPath, inputs)
	}
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("floor of %s: %w", modelPath, err)
	}
	return f, nil
}

func (f *Floor) prepare(w *C.cfloor_worker, modelPath string, inputs tensor.List) error {
	var options *C.OrtSessionOptions
	if err := check(C.ort_CreateSessionOptions(&options)); err != nil {
		return err
	}
	defer C.ort_ReleaseSessionOptions(options)
	if f.cuda != nil {
		if err := appendCUDA(options, f.cuda); err != nil {
			return err
		}
	}
	// The defaults are the fast ones: every optimisation, prepacking, arena and memory pattern.
	if err := check(C.ort_SetIntraOpNumThreads(options, 1), C.ort_SetInterOpNumThreads(options, 1), C.ort_CreateRunOptions(&w.options),
		C.ort_CreateSession(f.env, (*C.ORTCHAR_T)(nativePath(modelPath)), options, &w.session)); err != nil {
		return err
	}
	if err := check(C.ort_CreateIoBinding(w.session, &w.binding)); err != nil {
		return err
	}
	for _, t := range inputs {
		if err := f.bindInput(w, t); err != nil {
			return fmt.Errorf("input %q: %w", t.Name(), err)
		}
	}
	// On a GPU, binding has queued each input's one copy to the device.
	if err := check(C.ort_SynchronizeBoundInputs(w.binding)); err != nil {
		return err
	}
	return f.bindOutputs(w, f.cuda != nil)
}

func appendCUDA(options *C.OrtSessionOptions, settings map[string]string) error {
	var cuda *C.OrtCUDAProviderOptionsV2
	if err := check(C.ort_CreateCUDAProviderOptions(&cuda)); err != nil {
		return err
	}
	defer C.ort_ReleaseCUDAProviderOptions(cuda)
	var keys, values []*C.char
	for key, value := range settings {
		k, v := C.CString(key), C.CString(value)
		defer C.free(unsafe.Pointer(k))
		defer C.free(unsafe.Pointer(v))
		keys, values = append(keys, k), append(values, v)
	}
	if err := check(C.ort_UpdateCUDAProviderOptions(cuda, &keys[0], &values[0], C.size_t(len(keys)))); err != nil {
		return err
	}
	return check(C.ort_SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda))
}

func (f *Floor) bindInput(w *C.cfloor_worker, t tensor.Tensor) error {
	if t.Err() != nil {
		return t.Err()
	}
	// From Float8E8M0 on, ORT numbers the types in its own way.
	if t.Type().Bits() == 0 || t.Type() >= tensor.Float8E8M0 {
		return fmt.Errorf("the floor does not take a %v", t.Type())
	}
	var (
		value *C.OrtValue
		data  unsafe.Pointer
	)
	shape := (*C.int64_t)(unsafe.Pointer(unsafe.SliceData(t.Shape())))
	if err := check(C.ort_CreateTensorAsOrtValue(f.heap, shape, C.size_t(t.Rank()), C.int(t.Type()), &value)); err != nil {
		return err
	}
	defer C.ort_ReleaseValue(value) // The binding keeps the memory.
	if err := check(C.ort_GetTensorMutableData(value, &data)); err != nil {
		return err
	}
	copy(unsafe.Slice((*byte)(data), len(t.Bytes())), t.Bytes())
	name := C.CString(t.Name())
	defer C.free(unsafe.Pointer(name))
	return check(C.ort_BindInput(w.binding, name, value))
}

// bindOutputs lets one run allocate the outputs. The binding keeps them, and every
// later run writes into them as it would into any prebound buffer.
func (f *Floor) bindOutputs(w *C.cfloor_worker, onDevice bool) error {
	var (
		count C.size_t
		host  *C.OrtMemoryInfo
		name  *C.char
	)
	if err := check(C.ort_SessionGetOutputCount(w.session, &count), C.ort_AllocatorGetInfo(f.heap, &host)); err != nil {
		return err
	}
	places := slices.Repeat([]*C.OrtMemoryInfo{host}, int(count))
	if onDevice {
		if err := check(C.ort_SessionGetMemoryInfoForOutputs(w.session, &places[0], count)); err != nil {
			return err
		}
	}
	f.names = nil
	for i := range count {
		if err := check(C.ort_SessionGetOutputName(w.session, i, f.heap, &name)); err != nil {
			return err
		}
		f.names = append(f.names, C.GoString(name))
		if err := check(C.ort_BindOutputToDevice(w.binding, name, places[i]), C.ort_AllocatorFree(f.heap, unsafe.Pointer(name))); err != nil {
			return err
		}
	}
	return check(C.ort_RunWithBinding(w.session, w.options, w.binding))
}

var errClosed = errors.New("the floor is closed")

// Run does n runs in all, shared among the threads, in one call into C.
func (f *Floor) Run(n int) error {
	if f.workers == nil {
		return errClosed
	}
	var err error
	if errno := C.cfloor_loop(&f.workers[0], C.int(len(f.workers)), C.int64_t(n)); errno != 0 {
		err = fmt.Errorf("start a thread: %w", syscall.Errno(errno))
	}
	for i := range f.workers {
		err = errors.Join(err, check(f.workers[i].status))
		f.workers[i].status = nil
	}
	return err
}

// Runs returns the number of runs that [Floor.Run] has completed, as the C loop counted them.
func (f *Floor) Runs() (total int) {
	for i := range f.workers {
		total += int(f.workers[i].runs)
	}
	return total
}

// Outputs copies the outputs of the thread that has run most. On a GPU they come from a further run.
func (f *Floor) Outputs() (_ tensor.List, err error) {
	if f.workers == nil {
		return nil, errClosed
	}
	busiest := f.workers[0]
	for _, w := range f.workers {
		if w.runs > busiest.runs {
			busiest = w
		}
	}
	if f.cuda != nil {
		if err := f.bindOutputs(&busiest, false); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, f.bindOutputs(&busiest, true)) }()
	}
	var (
		values **C.OrtValue
		count  C.size_t
	)
	err = check(C.ort_GetBoundOutputValues(busiest.binding, f.heap, &values, &count))
	if err != nil {
		return nil, err
	}
	outputs := make(tensor.List, count)
	for i, value := range unsafe.Slice(values, count) {
		if err == nil {
			outputs[i], err = copyOut(f.names[i], value)
		}
		C.ort_ReleaseValue(value)
	}
	return outputs, errors.Join(err, check(C.ort_AllocatorFree(f.heap, unsafe.Pointer(values))))
}

func copyOut(name string, value *C.OrtValue) (tensor.Tensor, error) {
	var (
		info *C.OrtTensorTypeAndShapeInfo
		typ  C.int
		rank C.size_t
		data unsafe.Pointer
	)
	if err := check(C.ort_GetTensorTypeAndShape(value, &info)); err != nil {
		return tensor.Tensor{}, err
	}
	defer C.ort_ReleaseTensorTypeAndShapeInfo(info)
	err := check(C.ort_GetTensorElementType(info, &typ), C.ort_GetDimensionsCount(info, &rank), C.ort_GetTensorMutableData(value, &data))
	shape := make([]int, rank)
	err = errors.Join(err, check(C.ort_GetDimensions(info, (*C.int64_t)(unsafe.Pointer(unsafe.SliceData(shape))), rank)))
	count, countErr := tensor.Count(shape)
	if err := errors.Join(err, countErr); err != nil {
		return tensor.Tensor{}, err
	}
	t := tensor.FromBytes(name, tensor.Type(typ), unsafe.Slice((*byte)(data), tensor.Type(typ).ByteSize(count)), shape...)
	return t.Clone(), t.Err()
}

// Close releases the sessions. It may be repeated.
func (f *Floor) Close() {
	for _, w := range f.workers {
		C.ort_ReleaseIoBinding(w.binding)
		C.ort_ReleaseRunOptions(w.options)
		C.ort_ReleaseSession(w.session)
	}
	if f.env != nil {
		C.ort_ReleaseEnv(f.env)
	}
	f.env, f.workers = nil, nil
}

// check turns the statuses of independent calls into an error, and releases them.
func check(statuses ...*C.OrtStatus) (err error) {
	for _, status := range statuses {
		if status != nil {
			err = errors.Join(err, errors.New(C.GoString(C.ort_GetErrorMessage(status))))
			C.ort_ReleaseStatus(status)
		}
	}
	return err
}
