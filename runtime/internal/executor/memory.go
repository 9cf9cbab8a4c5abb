package executor

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/lane"
)

const (
	// memoryPatience is how long a request waits for other models to give memory back.
	memoryPatience = 10 * time.Second
	// Other models are blamed only if they hold one part in so many of the cap. A request that
	// fails by small steps always lacks less than they hold.
	blamedShare = 4
	// Their runs can begin and end between two looks at the arena, so once they have been seen
	// to hold much, it takes this many failures beside little to blame the request.
	failuresInDoubt = 4
	// A wait looks at the arena after pauses that double, since each look shrinks it.
	firstPause, longestPause = time.Millisecond, 100 * time.Millisecond
)

// Arena is the device's memory, as one model's executors share it. While one request tries
// again, the model's other lanes start no run. Other models go on.
type Arena struct {
	limit  int64
	shrink func() (held int64)

	turn     chan struct{} // full while a request has the model to itself
	retrying atomic.Bool   // the same, for a lane to read after it has counted itself
	running  atomic.Int64
}

// NewArena describes an arena with a cap of limit bytes, or none if that is not positive.
// shrink frees its idle regions, and returns the size of the others.
func NewArena(limit int64, shrink func() (held int64)) *Arena {
	return &Arena{limit: limit, shrink: shrink, turn: make(chan struct{}, 1)}
}

// attemptInTurn is attempt, after any request that has the model to itself. It returns those of batch that took part.
func (e *Executor) attemptInTurn(batch sched.Batch) (sched.Batch, error) {
	a := e.Arena
	for a.running.Add(1); a.retrying.Load(); a.running.Add(1) {
		a.running.Add(-1)
		if e.takeTurn(batch) {
			<-a.turn
		}
		batch = batch.Live()
		if len(batch) == 0 {
			return nil, nil
		}
	}
	defer a.running.Add(-1)
	return batch, e.attempt(batch)
}

// retryAlone tells a lone request that is too large from one that met large neighbours.
func (e *Executor) retryAlone(batch sched.Batch, err error) error {
	defer e.Arena.shrink() // What a refused run took would otherwise stay, and set the size of the next region.
	if requested, _ := shortage(err); e.Arena.limit > 0 && requested > e.Arena.limit {
		return err
	}
	defer e.stopRounding()() // Its filler rows and padding may be what did not fit.

	for deadline, failuresLeft := time.Now().Add(memoryPatience), 1; len(batch.Live()) > 0; {
		var held int64
		if held, err = e.attemptAlone(batch); !errors.Is(err, lane.ErrOutOfMemory) {
			break
		}
		_, missing := shortage(err)
		blamed := max(missing, e.Arena.limit/blamedShare)
		switch {
		case missing == 0 || held < blamed:
			failuresLeft--
			if failuresLeft == 0 {
				return err
			}
		case time.Now().After(deadline):
			return fmt.Errorf("%w: other models have held the device's memory for %v; try again, or raise the arena's cap", sched.ErrUnavailable, memoryPatience)
		default:
			failuresLeft = failuresInDoubt
			e.await(batch, func() bool { return e.Cores.Alone() || e.Arena.shrink() < blamed || time.Now().After(deadline) })
		}
	}
	return err
}

// attemptAlone is attempt with the model to itself. It also returns what other models held, before or after.
func (e *Executor) attemptAlone(batch sched.Batch) (held int64, err error) {
	a := e.Arena
	if e.takeTurn(batch) {
		a.retrying.Store(true)
		defer func() {
			a.retrying.Store(false)
			<-a.turn
		}()
		e.await(batch, func() bool { return a.running.Load() == 0 })
	}
	if len(batch.Live()) == 0 {
		return 0, nil
	}
	held = e.heldByOthers()
	if err = e.attempt(batch); errors.Is(err, lane.ErrOutOfMemory) {
		held = max(held, e.heldByOthers())
	}
	return held, err
}

// takeTurn fills Arena.turn, unless all callers of batch leave first.
func (e *Executor) takeTurn(batch sched.Batch) (taken bool) {
	select {
	case e.Arena.turn <- struct{}{}:
		return true
	default:
	}
	e.withoutCores(batch, func(ctx context.Context) {
		select {
		case e.Arena.turn <- struct{}{}:
			taken = true
		case <-ctx.Done():
		}
	})
	return taken
}

// heldByOthers shrinks the arena, and returns the most that other runs can give back.
func (e *Executor) heldByOthers() int64 {
	alone := e.Cores.Alone()
	if held := e.Arena.shrink(); !alone || !e.Cores.Alone() {
		return held
	}
	return 0
}

// await returns when done is true, or all callers of batch have left.
func (e *Executor) await(batch sched.Batch, done func() bool) {
	if done() {
		return
	}
	e.withoutCores(batch, func(ctx context.Context) {
		for pause := firstPause; ctx.Err() == nil && !done(); pause = min(2*pause, longestPause) {
			select {
			case <-time.After(pause):
			case <-ctx.Done():
			}
		}
	})
}

// withoutCores leaves the lane's cores to others during wait, whose context ends when all callers of batch have left.
func (e *Executor) withoutCores(batch sched.Batch, wait func(context.Context)) {
	if slices.Contains(batch, nil) {
		return // A lone caller has left during an earlier wait.
	}
	ctx, stop := batch.Context()
	defer stop()
	batch.LetGo()
	defer batch.Hold()
	e.Cores.Without(func() { wait(ctx) })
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
