package cgo

// #include "native.h"
import "C"

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"unsafe"
)

// Optimization says how far ONNX Runtime rewrites a graph as it loads it.
type Optimization int

// The optimisation levels.
const (
	OptimizeAll      Optimization = iota // also layouts that suit this processor
	OptimizeExtended                     // also fusions of operators
	OptimizeBasic                        // constant folding and the removal of redundant nodes
	OptimizeNone
)

var nativeOptimizations = map[Optimization]C.int{OptimizeAll: 99, OptimizeExtended: 2, OptimizeBasic: 1, OptimizeNone: 0}

const executeInParallel = 1

// SessionOptions says how to build a session. It is plain Go data, read when a session
// is made, and may serve many. The zero value gives ONNX Runtime's defaults. Copies share
// their maps, those behind the Add methods included.
type SessionOptions struct {
	// IntraOpThreads counts the caller's thread. Zero takes every physical core of the
	// host, whatever the container's limits.
	IntraOpThreads int
	// InterOpThreads is the number of operators that may run at once, if Parallel is set.
	InterOpThreads int
	Parallel       bool

	Optimization       Optimization
	OptimizedModelPath string // where to save the optimised model, if anywhere
	DisableMemPattern  bool
	DisableCPUArena    bool

	// Config holds ORT's configuration entries, such as "session.use_env_allocators".
	Config            map[string]string
	Providers         []Provider // in order of preference; the CPU comes last by itself
	CustomOpLibraries []string   // paths of shared libraries
	ProfilePrefix     string     // starts profiling, into a file whose path begins so

	Logger   *slog.Logger // nil means the Env's
	LogLevel LogLevel
	LogID    string // names the session in its messages

	// Prepacked shares the packed form of the weights from AddInitializer among sessions.
	Prepacked *PrepackedWeights

	initializers map[string]*Value
	files        map[string][]byte
}

// AddInitializer has sessions use v, uncopied, for the initializer of that name. v must
// lie over the caller's memory and be open when a session is made, which keeps it alive.
func (o *SessionOptions) AddInitializer(name string, v *Value) {
	if o.initializers == nil {
		o.initializers = map[string]*Value{}
	}
	o.initializers[name] = v
}

// AddExternalInitializersFromFilesInMemory supplies the contents of the model's external
// data files, by the location that the model gives them. ORT may keep using them: Go
// memory is pinned for a session's life, and a mapping must outlive it.
func (o *SessionOptions) AddExternalInitializersFromFilesInMemory(files map[string][]byte) {
	if o.files == nil {
		o.files = map[string][]byte{}
	}
	maps.Copy(o.files, files)
}

func (o *SessionOptions) applySettings(c *calls, ptr *C.OrtSessionOptions) {
	level, known := nativeOptimizations[o.Optimization]
	if !known {
		c.ok(fmt.Errorf("unknown optimisation level %d", o.Optimization))
	}
	if min(o.IntraOpThreads, o.InterOpThreads) < 0 || max(o.IntraOpThreads, o.InterOpThreads) > math.MaxInt16 {
		c.ok(fmt.Errorf("thread counts must be from 0 to %d, not %d and %d", math.MaxInt16, o.IntraOpThreads, o.InterOpThreads))
	}
	c.do(C.ort_SetSessionGraphOptimizationLevel(ptr, level))
	c.do(C.ort_SetIntraOpNumThreads(ptr, C.int(o.IntraOpThreads)))
	c.do(C.ort_SetInterOpNumThreads(ptr, C.int(o.InterOpThreads)))
	c.do(C.ort_SetSessionLogId(ptr, c.text("log id", o.LogID)))
	if o.Parallel {
		c.do(C.ort_SetSessionExecutionMode(ptr, executeInParallel))
	}
	if o.DisableMemPattern {
		c.do(C.ort_DisableMemPattern(ptr))
	}
	if o.DisableCPUArena {
		c.do(C.ort_DisableCpuMemArena(ptr))
	}
	if o.OptimizedModelPath != "" {
		c.do(C.ort_SetOptimizedModelFilePath(ptr, c.path("optimised model path", o.OptimizedModelPath)))
	}
	if o.ProfilePrefix != "" {
		c.do(C.ort_EnableProfiling(ptr, c.path("profile prefix", o.ProfilePrefix)))
	}
	keys, values := c.pairs("config entry", o.Config)
	for i := range keys {
		c.do(C.ort_AddSessionConfigEntry(ptr, keys[i], values[i]))
	}
}

func (o *SessionOptions) applyLibraries(c *calls, ptr *C.OrtSessionOptions, env *Env) {
	for _, library := range o.CustomOpLibraries {
		if path := c.path("custom operator library", library); c.err == nil {
			c.do(C.ort_RegisterCustomOpsLibrary_V2(ptr, path))
		}
	}
	for _, provider := range o.Providers {
		if c.err == nil {
			provider.appendTo(c, ptr, env)
			if c.err != nil {
				c.err = fmt.Errorf("execution provider %q: %w", provider.Name, c.err)
			}
		}
	}
}

// applyWeights makes s the keeper of all that it lends to ORT.
func (o *SessionOptions) applyWeights(c *calls, ptr *C.OrtSessionOptions, s *Session) {
	if o.Prepacked != nil && c.ok(acquire(o.Prepacked)) {
		s.parents = append(s.parents, &o.Prepacked.lifetime)
	}
	for name, v := range o.initializers {
		if err := acquire(v); err != nil {
			c.ok(fmt.Errorf("initializer %q: %w", name, err))
			return
		}
		s.parents = append(s.parents, &v.lifetime)
		if v.ptr == nil {
			c.ok(fmt.Errorf("initializer %q is not a tensor", name))
			return
		}
		c.do(C.ort_AddInitializer(ptr, c.text("initializer name", name), v.ptr))
	}
	for location, data := range o.files {
		if len(data) == 0 {
			data = make([]byte, 0, 1) // ORT refuses a null address.
		}
		start := unsafe.Pointer(unsafe.SliceData(data))
		s.pins.add(start)
		name, size := c.path("external file", location), C.size_t(len(data))
		c.do(C.ort_AddExternalInitializersFromFilesInMemory(ptr, &name, new((*C.char)(start)), &size, 1))
	}
}

func (o *SessionOptions) applyLogger(c *calls, ptr *C.OrtSessionOptions, s *Session) {
	logger := cmp.Or(o.Logger, s.env.logger)
	s.logKey = lastLogKey.Add(1)
	loggers.Store(s.logKey, logger)
	c.do(C.ortlane_set_logger(ptr, C.uintptr_t(s.logKey)))
	c.do(C.ort_SetSessionLogSeverityLevel(ptr, cmp.Or(o.LogLevel, levelOf(logger)).native()))
}

// PrepackedWeights holds one copy of the weights that CPU kernels repack, for all the
// sessions that name it. It never evicts.
type PrepackedWeights struct {
	lifetime
	ptr *C.OrtPrepackedWeightsContainer
}

// NewPrepackedWeights returns an empty container.
func NewPrepackedWeights() (*PrepackedWeights, error) {
	var (
		c   calls
		ptr *C.OrtPrepackedWeightsContainer
	)
	if !c.ok(requireLibrary()) || !c.do(C.ort_CreatePrepackedWeightsContainer(&ptr)) {
		return nil, c.err
	}
	w := &PrepackedWeights{ptr: ptr}
	w.begin(func() { C.ort_ReleasePrepackedWeightsContainer(ptr) })
	return w, nil
}

// Close releases the container once its sessions are released.
func (w *PrepackedWeights) Close() { closeHandle(w) }
