package session

import (
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/runtime/weightcache"
)

// privateBytes returns the process's resident anonymous and tmpfs memory.
func privateBytes(t *testing.T) int64 { return residentBytes(t, "RssAnon:", "RssShmem:") }

func residentBytes(t *testing.T, kinds ...string) (total int64) {
	debug.FreeOSMemory()
	cgo.TrimHeap()
	status, err := os.ReadFile("/proc/self/status")
	must(t, err)
	for _, name := range kinds {
		_, rest, _ := strings.Cut(string(status), name)
		var kib int64
		_, err := fmt.Sscan(rest, &kib)
		must(t, err)
		total += kib << 10
	}
	return total
}

func TestFourLoadsCostOneCopy(t *testing.T) {
	orttest.Library(t)
	// glibc does not trim the top of a thread's own heap, so freed memory there would count as
	// weights, or hide those put there next.
	if os.Getenv("MALLOC_ARENA_MAX") != "1" {
		orttest.Rerun(t, "MALLOC_ARENA_MAX=1")
		return
	}
	const weights = 32 << 20
	mlp := tm.MLP(1, slices.Repeat([]int{1024}, 9)...)
	filters := graph(tensor.List{tm.Random(1, "k", 1024, 512, 4, 4)}, tm.Op("Conv", "x k", "y"))
	filters.Inputs = []tensor.Spec{tm.Spec("x", tensor.Float32, 1, 512, 4, 4)}
	inline, external, conv := mlp.Write(t), mlp.WithExternalData("w.bin", 64).Write(t), filters.Write(t)
	// Half a copy of this small model leaves room for the allocators' own slack.
	for name, c := range map[string]struct {
		path     string
		unpacked bool
		copies   float64
	}{
		"inline":            {inline, false, 1.5},
		"external":          {external, false, 1.5},
		"unpacked inline":   {inline, true, 0.5},
		"unpacked external": {external, true, 0.5},
		"convolution":       {conv, false, 1.5},
	} {
		t.Run(name, func(t *testing.T) {
			before := privateBytes(t)
			for range 4 {
				start(t, open(t, Source{Path: c.path}, WeightOptions{Unpacked: c.unpacked}))
			}
			// On a machine without a disk, the snapshot is one copy more.
			grown := privateBytes(t) - before - weightcache.ReadStats().BytesInMemory
			if copies := float64(grown) / weights; copies > c.copies {
				t.Errorf("four loads cost %.2f copies of the weights, want at most %.2f", copies, c.copies)
			}
		})
	}
	// Mapped pages count here too, so that the float32 weights cannot hide in them.
	t.Run("int8", func(t *testing.T) {
		load := func(path string) {
			m, err := open(t, Source{Path: path}, WeightOptions{}).Int8(t.Context())
			must(t, err)
			t.Cleanup(m.Close)
			start(t, m)
		}
		load(tm.Ranker().Write(t)) // It brings in ORT's code.
		resident := func() int64 { return residentBytes(t, "VmRSS:") - weightcache.ReadStats().BytesInMemory }
		before := resident()
		for range 4 {
			load(inline)
		}
		if copies := float64(resident()-before) / (weights / 4); copies > 2 {
			t.Errorf("four loads cost %.2f copies of the int8 weights, want at most 2", copies)
		}
	})
}
