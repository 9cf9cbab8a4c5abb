package device

import (
	"errors"
	"fmt"
	"time"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/internal/sysmem"
)

const defaultShrinkAfter = time.Minute

// ArenaStats returns the counters of the device's arena. It does not wait for the supervisor's goroutine.
func (s *Supervisor) ArenaStats() (alloc.Stats, error) {
	stats, err := s.arena.Stats()
	if errors.Is(err, cgo.ErrClosed) {
		err = ErrStopped
	}
	return stats, err
}

// ResultBytes bounds the outputs of one request, which are copied once or twice on their way to its caller.
func (s *Supervisor) ResultBytes() int { return max(sysmem.Limit()/4, int(s.arenaLimit/2)) }

// reclaim shrinks the arena for a run that found no room, and returns what it still holds.
func (s *Supervisor) reclaim() int64 {
	_ = s.ShrinkArena() // If it fails, so does the run, with a better message.
	stats, _ := s.ArenaStats()
	return stats.TotalAllocated
}

var errNoRoomForWeights = errors.New("the arena has no room for the model's weights; raise its cap")

// restoreCap follows the building of a session. ORT counts weights towards the cap without
// holding them to it, and once an arena is over its cap, it grants every allocation.
func (s *Supervisor) restoreCap() error {
	stats, err := s.ArenaStats()
	if err != nil || !overCap(stats) {
		return err
	}
	if err := s.shrink(); err != nil {
		return err
	}
	switch stats, err = s.ArenaStats(); {
	case err != nil:
		return err
	case stats.InUse > stats.Limit:
		return fmt.Errorf("%w: %d bytes are in use, and the cap is %d", errNoRoomForWeights, stats.InUse, stats.Limit)
	case overCap(stats):
		s.logger.Warn("the arena's cap does not hold until runs end; if FirstChunkBytes is set, leave room for weights beside it", "held", stats.TotalAllocated, "cap", stats.Limit)
	}
	return nil
}

func overCap(stats alloc.Stats) bool { return stats.Limit > 0 && stats.TotalAllocated > stats.Limit }

// ShrinkArena gives the arena's idle regions back to the system.
func (s *Supervisor) ShrinkArena() error { return s.ask(s.shrink) }

func (s *Supervisor) shrink() error {
	if err := load(&s.lost); err != nil {
		return err
	}
	defer cgo.TrimHeap()
	return s.inTurn(s.arena.Shrink)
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
	case overCap(stats):
		err = s.shrink()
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
