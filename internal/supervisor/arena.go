package supervisor

import (
	"time"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/alloc"
)

const defaultShrinkAfter = time.Minute

// ArenaStats returns the counters of the device's arena.
func (s *Supervisor) ArenaStats() (stats alloc.Stats, err error) {
	err = s.ask(func() (err error) {
		stats, err = s.arena.Stats()
		return err
	})
	return stats, err
}

// ShrinkArena gives the arena's idle regions back to the system.
func (s *Supervisor) ShrinkArena() error { return s.ask(s.shrink) }

func (s *Supervisor) shrink() error {
	defer cgo.TrimHeap()
	return s.arena.Shrink()
}

// idleWatch tells an idle spell by the arena's count of allocations, which costs runs
// nothing and sees those of other runtimes too. A long operator allocates nothing, but
// frees when it ends, so the bytes in use count as well.
type idleWatch struct {
	allocations, inUse int64
	shrunk             bool
}

func (s *Supervisor) shrinkIfIdle() {
	if s.arena == nil || load(&s.lost) != nil {
		return
	}
	stats, err := s.arena.Stats()
	switch {
	case err != nil:
	case stats.NumAllocs != s.idle.allocations || stats.InUse != s.idle.inUse:
		s.idle = idleWatch{allocations: stats.NumAllocs, inUse: stats.InUse}
	case !s.idle.shrunk:
		if err = s.shrink(); err == nil {
			stats, err = s.arena.Stats() // Shrinking is a run, and may allocate.
		}
		s.idle = idleWatch{allocations: stats.NumAllocs, inUse: stats.InUse, shrunk: true}
	}
	if err != nil {
		s.logger.Warn("the idle arena was not shrunk", "error", err)
	}
}
