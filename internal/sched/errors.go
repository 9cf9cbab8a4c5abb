package sched

import "errors"

// The errors that package runtime exports under the same names, and documents.
var (
	ErrInvalidInput = errors.New("invalid input")
	ErrTooLarge     = errors.New("request too large")
	ErrRunFailed    = errors.New("run failed")
	ErrQueueFull    = errors.New("queue full")
	ErrUnavailable  = errors.New("unavailable")
	ErrClosed       = errors.New("closed")
)
