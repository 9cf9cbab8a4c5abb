package sched

import (
	"slices"
	"testing"
)

func TestATrimmedPartTakesRowsWhosePaddingCostsLessThanARun(t *testing.T) {
	lengths := []int{10, 98, 100, 50, 100, 95}
	s := &split{whole: &Request{Rows: len(lengths), Length: 128, rowSize: 3 * 128, lengths: lengths}, order: longestFirst(lengths)}
	if want := []int{2, 4, 1, 5, 3, 0}; !slices.Equal(s.order, want) {
		t.Fatalf("got the order %v, want %v", s.order, want)
	}
	p := &part{of: s}
	p.Rows = len(lengths)
	p.resize()
	// Half of the overhead may go to padding, at three elements a position.
	for overhead, want := range map[int]int{0: 2, 2 * 3 * 2: 3, 2 * 3 * 6: 3, 2 * 3 * 7: 4, 1 << 20: 6} {
		if got := p.nearRows(len(lengths), overhead); got != want {
			t.Errorf("an overhead of %d gives %d rows, want %d", overhead, got, want)
		}
	}
}
