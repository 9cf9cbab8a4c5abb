package wire

import (
	"context"
	"errors"

	"github.com/ortlane/ortlane/runtime"
)

// codes are the values of ErrorHeader. An error of two kinds travels as the earlier.
var codes = []struct {
	code string
	kind error
}{
	{"invalid_input", runtime.ErrInvalidInput},
	{"too_large", runtime.ErrTooLarge},
	{"run_failed", runtime.ErrRunFailed},
	{"queue_full", runtime.ErrQueueFull},
	{"deadline_exceeded", context.DeadlineExceeded},
	{"closed", runtime.ErrClosed},
	{"unavailable", runtime.ErrUnavailable},
}

const maxErrorLength = 2 << 10

// EncodeError returns a reply or a job's result that carries err.
func EncodeError(id string, err error) Message {
	m := newMessage(marshal(document{ID: id, Error: clip(err.Error(), maxErrorLength)}))
	m.Header[ErrorHeader] = []string{codeOf(err)}
	return m
}

func codeOf(err error) string {
	for _, c := range codes {
		if errors.Is(err, c.kind) {
			return c.code
		}
	}
	return "run_failed"
}

func kindOf(code string) error {
	for _, c := range codes {
		if c.code == code {
			return c.kind
		}
	}
	return runtime.ErrRunFailed
}

// remoteError reads as the worker's error did, and is of the same kind.
type remoteError struct {
	kind error
	text string
}

func (e *remoteError) Error() string { return e.text }
func (e *remoteError) Unwrap() error { return e.kind }
