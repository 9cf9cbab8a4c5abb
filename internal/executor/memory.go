package executor

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/ortlane/ortlane/internal/sched"
	"github.com/ortlane/ortlane/runtime/lane"
)

const (
	// memoryPatience is how long a request waits for other runs to give memory back.
	memoryPatience = 10 * time.Second
	// The arena is looked at after pauses that double, since each look shrinks it.
	firstMemoryPause, longestMemoryPause = time.Millisecond, 100 * time.Millisecond
)

// Arena is the device's memory, as one model's executors share it.
type Arena struct {
	limit  int64
	shrink func() (held int64)
	// retrying is full while a request tries again. The model's other lanes start no batch
	// meanwhile, or they could keep the memory from it for ever. Other models go on.
	retrying chan struct{}
}

// NewArena describes an arena with a cap of limit bytes, or none if that is not positive.
// shrink frees its idle regions, and returns the size of the others.
func NewArena(limit int64, shrink func() (held int64)) *Arena {
	return &Arena{limit: limit, shrink: shrink, retrying: make(chan struct{}, 1)}
}

// giveWay waits, without a core, for the requests that are trying again. It returns those of batch that are still wanted.
func (e *Executor) giveWay(batch []*sched.Request) []*sched.Request {
	if len(e.Arena.retrying) == 0 {
		return batch
	}
	if e.takeTurn(batch) {
		<-e.Arena.retrying
	}
	return e.dropCancelled(batch)
}

// retryAlone tells a lone request that is too large from one that met large neighbours.
func (e *Executor) retryAlone(batch []*sched.Request, err error) error {
	defer e.Arena.shrink() // What a refused run took would otherwise stay, and set the size of the next region.
	if requested, _ := shortage(err); e.Arena.limit > 0 && requested > e.Arena.limit || len(e.dropCancelled(batch)) == 0 {
		return err
	}
	if !e.takeTurn(batch) {
		return err
	}
	defer func() { <-e.Arena.retrying }()
	defer func(round func(int) int) { e.RoundRows = round }(e.RoundRows)
	e.RoundRows = nil // Its filler rows may be what did not fit.

	// A neighbour's run can begin and end between two looks at the arena, so one failure in its absence is not enough.
	for giveUpAt, failedAlone := time.Now().Add(memoryPatience), 0; len(e.dropCancelled(batch)) > 0; {
		_, missing := shortage(err)
		switch held := e.heldByOthers(); {
		case missing == 0 || held < missing:
			if failedAlone++; failedAlone == 2 {
				return err
			}
		case time.Now().After(giveUpAt):
			return fmt.Errorf("%w: other models' runs have held the device's memory for %v; try again, or raise the arena's cap", sched.ErrUnavailable, memoryPatience)
		default:
			failedAlone = 0
			e.withoutCores(batch, func(ctx context.Context) { e.awaitMemory(ctx, held-missing, giveUpAt) })
			if len(e.dropCancelled(batch)) == 0 {
				return err
			}
		}
		if err = e.attempt(batch); !errors.Is(err, lane.ErrOutOfMemory) {
			break
		}
	}
	return err
}

// takeTurn fills Arena.retrying, unless the request's caller leaves first.
func (e *Executor) takeTurn(batch []*sched.Request) (taken bool) {
	select {
	case e.Arena.retrying <- struct{}{}:
		return true
	default:
	}
	e.withoutCores(batch, func(ctx context.Context) {
		select {
		case e.Arena.retrying <- struct{}{}:
			taken = true
		case <-ctx.Done():
		}
	})
	return taken
}

// heldByOthers shrinks the arena, and returns the most that other runs can give back.
func (e *Executor) heldByOthers() int64 {
	if held := e.Arena.shrink(); !e.Cores.Alone() {
		return held
	}
	return 0
}

// awaitMemory returns when the arena holds at most so many bytes, or no run is under way.
func (e *Executor) awaitMemory(ctx context.Context, bytes int64, deadline time.Time) {
	for pause := firstMemoryPause; time.Now().Before(deadline); pause = min(2*pause, longestMemoryPause) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		if idle := e.Cores.Idle(); e.Arena.shrink() <= bytes || idle {
			return
		}
	}
}

// withoutCores leaves the lane's cores to others during wait, whose context ends when all callers of batch have left.
func (e *Executor) withoutCores(batch []*sched.Request, wait func(context.Context)) {
	ctx, stop := whileWanted(batch)
	defer stop()
	e.letGo(batch)
	defer hold(batch)
	e.Cores.Release()
	// This waits only for the runs ahead, and cannot fail.
	defer func() { _ = e.Cores.Acquire(context.Background()) }()
	wait(ctx)
}

// ORT gives the sizes only in its messages.
var shortageSyntax = regexp.MustCompile(`(?:Available memory of (\d+) is smaller than requested bytes of|requested buffer of size) (\d+)`)

// shortage returns the size of the allocation that the arena refused, and the part of
// it for which there was no room. Both are 0 if other memory ran out.
func shortage(err error) (requested, missing int64) {
	sizes := shortageSyntax.FindStringSubmatch(err.Error())
	if sizes == nil {
		return 0, 0
	}
	available, _ := strconv.ParseInt(sizes[1], 10, 64) // 0 where the message leaves it out.
	requested, _ = strconv.ParseInt(sizes[2], 10, 64)  // The greatest int64, if it is larger.
	return requested, requested - available
}
