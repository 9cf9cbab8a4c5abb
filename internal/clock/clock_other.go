//go:build !windows

package clock

import "time"

// refine has nothing to do where Go's clock counts nanoseconds.
func refine(sinceEpoch time.Duration) time.Duration { return sinceEpoch }
