package runtime

import "github.com/ortlane/ortlane/runtime/internal/sched"

// These errors are the request's own fault: a retry fails again. Test for them, as
// for a context's error after a cancellation, with [errors.Is].
var (
	// ErrInvalidInput means that a tensor's name, type, shape or length does not fit the model.
	ErrInvalidInput = sched.ErrInvalidInput
	// ErrTooLarge means that the request cannot fit the queue or the device's memory, even alone.
	// Outputs that the runtime allocates may take a quarter of the memory, or half of the arena's cap if that is more.
	ErrTooLarge = sched.ErrTooLarge
	// ErrRunFailed means that the model failed on this request alone, or ran past MaxRunTime.
	ErrRunFailed = sched.ErrRunFailed
)

// These errors are not the request's fault.
var (
	// ErrQueueFull means that there was no room, and the model has RejectWhenFull set.
	ErrQueueFull = sched.ErrQueueFull
	// ErrUnavailable means that a lane or a device broke, or that other models held the memory for 10 s.
	// A lane is rebuilt after about 5 ms, and each failure in a row doubles that. After eight it is given
	// up, and a model with no lane left gives this error until [Model.Reload].
	ErrUnavailable = sched.ErrUnavailable
	// ErrClosed means that the runtime, model or lease has been closed.
	ErrClosed = sched.ErrClosed
)
