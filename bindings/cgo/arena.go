package cgo

// #include "native.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"unsafe"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// UseSharedArenas is the session config entry that, set to "1", makes a session allocate
// from the arenas that are registered when it is made.
const UseSharedArenas = "session.use_env_allocators"

// ArenaKeys returns the names of ONNX Runtime's arena settings.
func ArenaKeys() []string {
	return []string{
		"arena_extend_strategy", "initial_chunk_size_bytes", "initial_growth_chunk_size_bytes",
		"max_dead_bytes_per_chunk", "max_mem", "max_power_of_two_extend_bytes",
	}
}

// SharedArena is an arena that is registered on the environment. See [UseSharedArenas].
type SharedArena struct {
	lifetime
	memory MemoryInfo
	// The C API reaches a registered arena only through a session that uses it.
	session   *Session
	allocator *Allocator
}

// registeredArenas has a key for each device with an arena. ORT's own refusal of a
// second one depends on its version.
var registeredArenas sync.Map

// RegisterArena creates the process's arena for the CPU or a CUDA device, with settings
// by the names in [ArenaKeys]. A device can have one at a time.
func (e *Env) RegisterArena(memory MemoryInfo, settings map[string]int) (*SharedArena, error) {
	if err := acquire(e); err != nil {
		return nil, err
	}
	defer e.release()
	a, err := e.registerArena(memory, settings)
	if err != nil {
		return nil, fmt.Errorf("register an arena for %v: %w", memory, err)
	}
	return a, nil
}

func (e *Env) registerArena(memory MemoryInfo, settings map[string]int) (*SharedArena, error) {
	opts := SessionOptions{Config: map[string]string{UseSharedArenas: "1"}}
	memory.AllocatorType = AllocatorDevice
	switch memory {
	case CPUMemory():
	case CUDAMemory(memory.DeviceID):
		opts.Providers = []Provider{{Name: CUDAProvider, Options: map[string]string{"device_id": strconv.Itoa(memory.DeviceID)}}}
	default:
		return nil, fmt.Errorf("only %v and the memory of a CUDA device can have a shared arena", CPUMemory())
	}
	memory.AllocatorType = AllocatorArena
	info, err := memory.native()
	if err != nil {
		return nil, err
	}
	if _, taken := registeredArenas.LoadOrStore(memory, nil); taken {
		return nil, errors.New("the process already has one; share it, or close it first")
	}
	if err := e.createArena(info, settings, opts.Providers); err != nil {
		registeredArenas.Delete(memory)
		return nil, err
	}
	a := &SharedArena{memory: memory}
	a.begin(func() {
		a.allocator.Close()
		a.session.Close()
		_ = check(C.ort_UnregisterAllocator(e.ptr, info)) // It fails only if there is none.
		registeredArenas.Delete(memory)
	}, &e.lifetime)
	if a.session, err = e.newBuiltin(identityModel(), opts); err == nil {
		a.allocator, err = a.session.NewAllocator(memory)
	}
	if err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

func (e *Env) createArena(info *C.OrtMemoryInfo, settings map[string]int, cuda []Provider) error {
	var (
		c      calls
		keys   []*C.char
		values []C.size_t
		cfg    *C.OrtArenaCfg
	)
	defer c.free()
	for key, value := range settings {
		keys, values = append(keys, c.text("arena key", key)), append(values, C.size_t(value))
		if !slices.Contains(ArenaKeys(), key) {
			c.ok(fmt.Errorf("unknown arena key %q; the keys are %q", key, ArenaKeys()))
		}
	}
	if c.err != nil || !c.do(C.ort_CreateArenaCfgV2(unsafe.SliceData(keys), unsafe.SliceData(values), C.size_t(len(keys)), &cfg)) {
		return c.err
	}
	defer C.ort_ReleaseArenaCfg(cfg)
	if len(cuda) == 0 {
		return check(C.ort_CreateAndRegisterAllocator(e.ptr, info, cfg))
	}
	if !slices.Contains(Loaded().providers, CUDAProvider) {
		return fmt.Errorf("%s has no CUDA provider; use a GPU build of ONNX Runtime", Loaded().path)
	}
	// This call cannot say why the provider's library does not load, but a session can.
	if err := e.checkProviders(cuda); err != nil {
		return err
	}
	names, options := c.pairs("provider option", cuda[0].Options)
	return check(C.ort_CreateAndRegisterAllocatorV2(e.ptr, c.text("provider", CUDAProvider), info, cfg, &names[0], &options[0], C.size_t(len(names))))
}

// NewAllocator returns an allocator that draws from the arena, and may outlive its Close.
func (a *SharedArena) NewAllocator() (*Allocator, error) {
	if err := acquire(a); err != nil {
		return nil, err
	}
	defer a.release()
	return a.session.NewAllocator(a.memory)
}

// Stats returns the arena's counters, as [Allocator.Stats] does.
func (a *SharedArena) Stats() (map[string]string, error) {
	if err := acquire(a); err != nil {
		return nil, err
	}
	defer a.release()
	return a.allocator.Stats()
}

// Shrink gives the arena's wholly idle regions back. Other sessions may be running.
func (a *SharedArena) Shrink() error {
	if err := acquire(a); err != nil {
		return err
	}
	defer a.release()
	// An empty tensor takes nothing from the arena, so the run holds no region itself.
	nothing := tensor.List{tensor.New[float32]("x", nil, 0)}
	_, err := a.session.run(context.Background(), RunConfig{ShrinkArenas: []MemoryInfo{a.memory}}, nothing, nil)
	return err
}

// Close unregisters the arena. Its memory is freed once no session uses it.
func (a *SharedArena) Close() { closeHandle(a) }
