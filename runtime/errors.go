package runtime

import "github.com/ortlane/ortlane/runtime/internal/sched"

// These errors are the request's own fault: a retry fails again. Test for them, as
// for a context's error after a cancellation, with [errors.Is].
var (
	// ErrInvalidInput means that a tensor's name, type, shape or length does not fit the model.
	ErrInvalidInput = sched.ErrInvalidInput
	// ErrTooLarge means that the request cannot fit the queue or the device's memory, even alone.
	ErrTooLarge = sched.ErrTooLarge
	// ErrRunFailed means that the model failed on this request alone, or ran past MaxRunTime.
	ErrRunFailed = sched.ErrRunFailed
)

// These errors are not the request's fault.
var (
	// ErrQueueFull means that there was no room, and the model has RejectWhenFull set.
	ErrQueueFull = sched.ErrQueueFull
	// ErrUnavailable means that a lane or a device broke.
	ErrUnavailable = sched.ErrUnavailable
	// ErrClosed means that the runtime, model or lease has been closed.
	ErrClosed = sched.ErrClosed
)
