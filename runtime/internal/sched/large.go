package sched

import (
	"bytes"
	"time"
)

// A large request runs alone, which spares it two copies. But a heavy model reads its weights once
// a run, and that costs more than the copies, so under a backlog a few such requests share one.
const (
	heavyPerByte = 10 * time.Nanosecond // of a run, for each byte of input
	// largeGrowth bounds a run by the one before it, whose time may have been cut short.
	largeGrowth = 4
)

// largeRun is a lane's last run of large requests. It predicts only the next of the same group,
// since another shape may cost any amount.
type largeRun struct {
	key  []byte
	rows int
	took time.Duration
}

func (s *Seat) large(r *Request) bool {
	return !r.Whole && s.limits.AloneBytes > 0 && r.Bytes >= s.limits.AloneBytes
}

// alone reports whether r does better in a run of its own than by waiting for company.
func (s *Seat) alone(r *Request) bool { return r.Whole || s.large(r) }

// beginLarge notes the batch, which its run will overwrite, and returns false unless that is of large requests.
func (s *Seat) beginLarge() bool {
	if !s.large(s.batch[0]) {
		return false
	}
	s.lastLarge = largeRun{key: append(s.lastLarge.key[:0], s.batch[0].key...)}
	for _, r := range s.batch {
		s.lastLarge.rows += r.Rows
	}
	return true
}

// rowsWithLarge returns the most rows of a run that a large request at g's head may share, or 0.
func (s *Seat) rowsWithLarge(g *group) int {
	r, last := g.head, &s.lastLarge
	if !s.large(r) || r.Priority != Normal || last.rows == 0 || !bytes.Equal(last.key, g.key) {
		return 0
	}
	perRow := last.took / time.Duration(last.rows)
	if perRow*time.Duration(r.Rows) < time.Duration(r.Bytes)*heavyPerByte {
		return 0
	}
	// Every core keeps its part of the backlog, so that none idles at the end.
	return min(int(s.limits.LargeRun/perRow), largeGrowth*last.rows, g.rows/s.cores.Total())
}

// joins reports whether r may be added to a batch that is not empty. One with a deadline gets no large company.
func (s *Seat) joins(r *Request) bool {
	if s.sharesLarge {
		return !r.hasDeadline() && !s.batch[0].hasDeadline()
	}
	return !s.alone(r) && !s.alone(s.batch[0])
}
