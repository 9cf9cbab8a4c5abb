package lane

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/internal/cudalibs"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// The errors of a lane, for [errors.Is]. ORT's own failures are a [*cgo.Error].
var (
	// ErrMismatch means that a shape or tensor does not fit the model, or its answer.
	ErrMismatch = errors.New("does not fit the model")
	// ErrOutOfMemory means that a run hit the arena's cap, or the end of the device's memory.
	ErrOutOfMemory = errors.New("out of memory")
	// ErrTimeLimit means that a run was stopped at Config.MaxRunTime.
	ErrTimeLimit = errors.New("the run was stopped at its time limit")
	// ErrDeviceLost means that the device can do no more work in this process.
	ErrDeviceLost = errors.New("the device is lost")
	// ErrClosed means that the lane has been closed.
	ErrClosed = errors.New("the lane is closed")
)

func mismatch(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMismatch, fmt.Sprintf(format, args...))
}

// explain names the cause of a failed run. ORT reports a stopped run as any other failure.
func (l *Lane) explain(ctx context.Context, err error, inputs tensor.List) error {
	if errors.Is(err, ErrDeviceLost) {
		return err
	}
	if cause := l.stopper.cause(ctx); cause != nil {
		return cause
	}
	if check := guard.Explain(err); check != nil {
		return explainCheck(check, inputs)
	}
	if isOutOfMemory(err) {
		return fmt.Errorf("%w: send less at once, or raise the arena's cap: %w", ErrOutOfMemory, err)
	}
	if l.gpu != nil {
		return cudalibs.Explain(err)
	}
	return err
}

// explainCheck adds the cure to the error of a check that package runtime has put in the graph.
func explainCheck(check error, inputs tensor.List) error {
	refusal, refused := errors.AsType[*guard.Refusal](check)
	at := slices.IndexFunc(inputs, func(t tensor.Tensor) bool { return t.Type() > tensor.Undefined && t.Len() == 0 })
	switch {
	case !refused:
		return check
	case !refusal.Empty:
		return fmt.Errorf("%w; send other inputs", refusal)
	case at < 0:
		return mismatch("%v; send inputs of which the graph leaves something, such as longer ones", refusal)
	}
	return mismatch("input %q is empty, and %v; give each of its axes a size of at least 1", inputs[at].Name(), refusal)
}

// isOutOfMemory goes by the message, since ORT has no code for it.
func isOutOfMemory(err error) bool {
	failure, ok := errors.AsType[*cgo.Error](err)
	if !ok {
		return false
	}
	for _, sign := range [...]string{"is smaller than requested bytes", "Failed to allocate memory", "bad_alloc", "bad allocation", "out of memory",
		"_ALLOC_FAILED", "_ALLOCATION_FAILED", "CUBLAS failure 3:"} {
		if strings.Contains(failure.Message, sign) {
			return true
		}
	}
	return false
}
