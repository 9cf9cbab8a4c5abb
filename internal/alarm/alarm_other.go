//go:build !linux

package alarm

import "time"

// Alarm is Go's own timer, which only epoll rounds to milliseconds.
type Alarm struct{}

// New returns an alarm, which the caller closes.
func New() (*Alarm, error) { return &Alarm{}, nil }

// Sleep waits for d, which is above 0.
func (*Alarm) Sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

// Close frees the alarm.
func (*Alarm) Close() {}
