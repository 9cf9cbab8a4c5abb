package device

import (
	"cmp"
	"slices"
	"sync"

	"github.com/ortlane/ortlane/internal/layout"
)

// sizes are those that a GPU's runs are rounded up to, in order. Each new shape costs it a
// binding, a choice of kernels and perhaps a graph.
type sizes []int

// round returns n itself if no size holds it.
func (s sizes) round(n int) int {
	if at, _ := slices.BinarySearch(s, n); at < len(s) {
		return s[at]
	}
	return n
}

// ladder doubles from first up to last. From halvesFrom on it has a step between, so that
// rounding up adds at most a third of a run.
func ladder(first, halvesFrom, last int) (s sizes) {
	for n := first; n < last; n *= 2 {
		s = append(s, n)
		if between := n * 3 / 2; n >= halvesFrom && between < last {
			s = append(s, between)
		}
	}
	return append(s, last)
}

func rowBuckets(maxRows int) sizes { return ladder(1, 16, maxRows) }

// lengthBuckets stops at the end of each table, which may be one of positions, so that a
// length which fits it is never rounded beyond it.
func lengthBuckets(l *layout.Layout, tables []int) sizes {
	s := append(ladder(16, 64, cmp.Or(l.MaxPadLength, 1<<20)), tables...)
	slices.Sort(s)
	return slices.DeleteFunc(slices.Compact(s), func(length int) bool { return !l.MayPad(length) })
}

// steadyRuns is the number of smaller batches in a row after which a convolutional model changes size.
const steadyRuns = 16

// steadyRows keeps a session's runs at one number of rows. ORT holds the plan of a convolution
// only for its last shape, and making another costs more than filler rows do.
type steadyRows struct {
	mu      sync.Mutex
	rows    int
	smaller int // batches since one had that many rows
	largest int // of those
}

func (s *steadyRows) round(rows int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.smaller, s.largest = s.smaller+1, max(s.largest, rows)
	if rows >= s.rows || s.smaller >= steadyRuns {
		s.rows, s.smaller, s.largest = s.largest, 0, 0
	}
	return s.rows
}
