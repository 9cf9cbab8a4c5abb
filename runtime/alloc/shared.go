package alloc

import (
	"fmt"
	"maps"
	"sync"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/internal/sysmem"
)

// SharedArena is a counted reference to a device's one arena. Sessions draw from it if
// they are made while it is open, with the config entry [cgo.UseSharedArenas]. It is safe
// for concurrent use.
type SharedArena struct {
	mu    sync.RWMutex
	arena *registration // nil once closed
}

type registration struct {
	native   *cgo.SharedArena
	memory   Memory
	settings Arena
	users    int
}

var registry = struct {
	sync.Mutex
	arenas map[Memory]*registration
}{arenas: map[Memory]*registration{}}

// Register returns a reference to the process's arena for [CPU] or [CUDA] memory, and
// creates the arena if there is none. While there is one, settings must be equal to its
// own, or zero to take it as it is.
func Register(env *cgo.Env, memory Memory, settings Arena) (*SharedArena, error) {
	if err := settings.Validate(); err != nil {
		return nil, err
	}
	memory.AllocatorType = cgo.AllocatorArena
	registry.Lock()
	defer registry.Unlock()
	arena := registry.arenas[memory]
	switch {
	case arena == nil:
		keys := settings.settings()
		if memory.HostAccessible() && keys[keyMaxBytes] == 0 {
			keys[keyMaxBytes] = sysmem.Limit() / 2 // The rest is for weights, results and the program.
		}
		native, err := env.RegisterArena(memory, keys)
		if err != nil {
			return nil, err
		}
		if err := claimFirstRegion(native, settings); err != nil {
			native.Close()
			return nil, err
		}
		settings.Options = maps.Clone(settings.Options)
		arena = &registration{native: native, memory: memory, settings: settings}
		registry.arenas[memory] = arena
	case !settings.Equal(Arena{}) && !settings.Equal(arena.settings):
		return nil, fmt.Errorf("cannot register %v for %v: the process has one arena for each device, and %v is in use; "+
			"ask for the same settings or none, or close its users first", settings, memory, arena.settings)
	}
	arena.users++
	return &SharedArena{arena: arena}, nil
}

// claimFirstRegion keeps the first region of an arena that doubles small. ORT never frees
// that region, and would make it as large as the first allocation, however large. Under a
// chosen cap it is left unclaimed, since it would take from the largest allocation that fits.
func claimFirstRegion(arena *cgo.SharedArena, settings Arena) error {
	if keys := settings.settings(); keys[keyGrowth] != int(GrowPowerOfTwo) || keys[keyMaxBytes] > 0 {
		return nil
	}
	allocator, err := arena.NewAllocator()
	if err != nil {
		return err
	}
	defer allocator.Close()
	block, err := allocator.Alloc(1)
	if err != nil {
		return fmt.Errorf("allocating the arena's first region: %w", err)
	}
	block.Close()
	return nil
}

// use keeps Close waiting during call. Once closed, it passes a nil arena, which refuses.
func use[T any](s *SharedArena, call func(*cgo.SharedArena) (T, error)) (T, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.arena == nil {
		return call(nil)
	}
	return call(s.arena.native)
}

// Stats returns the arena's counters, over all its sessions.
func (s *SharedArena) Stats() (Stats, error) { return newStats(use(s, (*cgo.SharedArena).Stats)) }

// NewAllocator returns an allocator that draws from the arena, within its cap.
func (s *SharedArena) NewAllocator() (*Allocator, error) {
	return newAllocator(use(s, (*cgo.SharedArena).NewAllocator))
}

// Shrink gives the regions in which nothing is in use back to the device, or to the C
// heap: see [cgo.TrimHeap]. It needs no model, and sessions may be running.
func (s *SharedArena) Shrink() error {
	_, err := use(s, func(arena *cgo.SharedArena) (struct{}, error) { return struct{}{}, arena.Shrink() })
	return err
}

// Close gives up this reference, and may be repeated. The last one unregisters the
// arena, whose memory is freed once no session uses it.
func (s *SharedArena) Close() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.arena == nil {
		return
	}
	registry.Lock()
	defer registry.Unlock()
	s.arena.users--
	if s.arena.users == 0 {
		s.arena.native.Close()
		delete(registry.arenas, s.arena.memory)
	}
	s.arena = nil
}
