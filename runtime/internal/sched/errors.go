package sched

import (
	"errors"
	"fmt"

	"github.com/ortlane/ortlane/runtime/internal/catch"
)

// The errors that package runtime exports under the same names, and documents.
var (
	ErrInvalidInput = errors.New("invalid input")
	ErrTooLarge     = errors.New("request too large")
	ErrRunFailed    = errors.New("run failed")
	ErrQueueFull    = errors.New("queue full")
	ErrUnavailable  = errors.New("unavailable")
	ErrClosed       = errors.New("closed")
)

// contain runs one step of one request, so that a panic in it fails that request alone.
func contain(step func() error) error {
	err := catch.Error(step)
	if err != nil && errors.Is(err, catch.ErrPanic) {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}
