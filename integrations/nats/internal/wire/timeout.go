package wire

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/ortlane/ortlane/runtime"
)

const maxTimeoutMillis = int64(math.MaxInt64 / time.Millisecond)

// SetTimeout says how long the caller will wait, rounded up. A duration needs no agreement between clocks.
func (m Message) SetTimeout(d time.Duration) {
	m.Header[TimeoutHeader] = []string{strconv.FormatInt(max(d-1, 0).Milliseconds()+1, 10)}
}

// Timeout returns how long the caller will wait, or 0 if it did not say.
func (m Message) Timeout() (time.Duration, error) {
	text := clip(m.get(TimeoutHeader), 20)
	if text == "" {
		return 0, nil
	}
	millis, err := strconv.ParseInt(text, 10, 64)
	if err != nil || millis < 1 {
		return 0, fmt.Errorf("%w: %s is %q, but must be a whole number above 0", runtime.ErrInvalidInput, TimeoutHeader, text)
	}
	return time.Duration(min(millis, maxTimeoutMillis)) * time.Millisecond, nil
}
