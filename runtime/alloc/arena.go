package alloc

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/bindings/cgo"
)

// Growth says how much an arena takes from its device when it runs out.
type Growth int

// The growth strategies.
const (
	// GrowPowerOfTwo doubles each new region, so the arena soon stops growing.
	// Shrinking keeps the first region: FirstChunkBytes, or under a cap as much more as
	// the first allocation took.
	GrowPowerOfTwo Growth = iota
	// GrowAsRequested takes only what is asked for. Shrinking can free every region.
	GrowAsRequested
)

// Arena holds the settings of a device's memory pool. The zero Arena grows by powers of
// two, and its other fields leave ONNX Runtime's defaults.
type Arena struct {
	// MaxBytes caps the arena's growth: an allocation beyond it fails at once.
	// It is no limit on the process, and shared weights lie outside it. On the CPU, 0 means half
	// of the container's or the machine's memory, and on a GPU no cap.
	MaxBytes int
	Growth   Growth
	// FirstChunkBytes is the least size of the first region, under GrowPowerOfTwo.
	// 0 means 1 MiB.
	FirstChunkBytes int
	// MaxDeadBytes is the most that a chunk may waste before it is split.
	MaxDeadBytes int
	// Options holds settings by ORT's own keys, which [cgo.ArenaKeys] lists.
	Options map[string]int
}

const (
	keyMaxBytes   = "max_mem"
	keyGrowth     = "arena_extend_strategy"
	keyFirstChunk = "initial_chunk_size_bytes"
	keyMaxDead    = "max_dead_bytes_per_chunk"
	keyMaxExtend  = "max_power_of_two_extend_bytes"
)

func (a Arena) fields() map[string]int {
	return map[string]int{keyMaxBytes: a.MaxBytes, keyGrowth: int(a.Growth), keyFirstChunk: a.FirstChunkBytes, keyMaxDead: a.MaxDeadBytes}
}

// settings returns what is not left at its default, by ORT's keys.
func (a Arena) settings() map[string]int {
	settings := a.fields()
	for key, value := range a.Options {
		if value != 0 {
			settings[key] = value
		}
	}
	maps.DeleteFunc(settings, func(_ string, value int) bool { return value == 0 })
	return settings
}

// Validate reports an unknown key, a value out of range, or a key that contradicts a field.
func (a Arena) Validate() error {
	fields := a.fields()
	for _, key := range slices.Sorted(maps.Keys(a.Options)) {
		switch value := a.Options[key]; {
		case strings.ContainsRune(key, 0):
			return fmt.Errorf("arena key %q contains a NUL byte", key)
		case !slices.Contains(cgo.ArenaKeys(), key):
			return fmt.Errorf("unknown arena key %q; the keys are %q", key, cgo.ArenaKeys())
		case fields[key] != 0 && fields[key] != value:
			return fmt.Errorf("arena setting %s is %d as a field and %d as a key; give it once", key, fields[key], value)
		}
	}
	for key, value := range a.settings() {
		limit := math.MaxInt32 // ORT would silently cut the rest to 32 bits.
		switch key {
		case keyGrowth:
			limit = int(GrowAsRequested)
		case keyMaxBytes, keyMaxExtend:
			limit = math.MaxInt
		}
		if value < 0 || value > limit {
			return fmt.Errorf("arena setting %s must be from 0 to %d, not %d", key, limit, value)
		}
	}
	return nil
}

// Equal reports whether a and b ask for the same, whether by field or by key.
func (a Arena) Equal(b Arena) bool { return maps.Equal(a.settings(), b.settings()) }

// String lists the settings that are not defaults, by ORT's keys.
func (a Arena) String() string { return "arena" + strings.TrimPrefix(fmt.Sprint(a.settings()), "map") }
