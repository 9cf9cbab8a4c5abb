package kvcache

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/runtime/internal/decoder"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// byteLane makes the transfers within one block on a slice.
type byteLane struct {
	Lane
	memory []byte
}

func (l byteLane) Transfer(transfers []lane.Transfer) error {
	for _, t := range transfers {
		if to := l.memory[t.ToOffset:][:t.Size]; t.From == nil {
			clear(to)
		} else {
			copy(to, l.memory[t.FromOffset:])
		}
	}
	return nil
}

func TestPropertyGatherMakesRowsAdjacentAndKeepsEveryCache(t *testing.T) {
	const capacity, heads = 4, 2
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.IntRange(2, 9).Draw(t, "rows")
		b := &block{rows: rows{&lane.Memory{}, []decoder.Tensor{{Type: tensor.Uint8, Heads: heads, Width: 1}}, count, capacity}}
		l := byteLane{memory: make([]byte, b.rows.bytes())}
		row := func(i int) []byte { return l.memory[i*heads*capacity:][:heads*capacity] }
		spare, want := rapid.IntRange(0, count-1).Draw(t, "spare"), map[*Cache][]byte{}
		var caches []*Cache
		for i := range count {
			s := slot{written: rapid.IntRange(0, capacity).Draw(t, "written")}
			for k := range row(i) {
				if k%capacity < s.written {
					row(i)[k] = byte(1 + i*heads*capacity + k)
				}
			}
			if i != spare && (caches == nil || rapid.Bool().Draw(t, "owned")) {
				s.owner = &Cache{}
				caches, want[s.owner] = append(caches, s.owner), slices.Clone(row(i))
			}
			b.slots = append(b.slots, s)
		}
		for range 3 {
			var steps []*Step
			for _, c := range rapid.Permutation(caches).Draw(t, "order")[:rapid.IntRange(1, len(caches)).Draw(t, "steps")] {
				steps = append(steps, &Step{cache: c})
			}
			first, err := b.gather(l, steps)
			for _, s := range steps {
				if at := b.rowOf(s.cache); err != nil || at < first || at >= first+len(steps) {
					t.Fatalf("one of %d steps from row %d on is in row %d: %v", len(steps), first, at, err)
				}
			}
			for c, bytes := range want {
				if got := row(b.rowOf(c)); !slices.Equal(got, bytes) {
					t.Fatalf("a cache of %v has become %v", bytes, got)
				}
			}
		}
	})
}
