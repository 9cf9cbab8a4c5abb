// Package clock times work that may take only microseconds.
package clock

import "time"

var epoch = time.Now()

// Now reads a monotonic clock. Only the difference between two readings means anything.
func Now() time.Duration { return refine(time.Since(epoch)) }

// Since returns the time that has passed since a reading of [Now].
func Since(start time.Duration) time.Duration { return Now() - start }
