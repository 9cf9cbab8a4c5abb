package sched

import (
	"math/bits"
	"time"
)

// Go's monitor thread takes the processor from a cgo call that it sees twice, and starts
// another thread on it. While it finds such calls it looks every 70 µs or so, and so finds
// every batch of a light model, which loses an eighth of its speed or more to the switches. After 50
// looks in vain it slows to one in 10 ms, and then finds none. A lull of short runs gets it there.
const (
	lullRun     = 40 * time.Microsecond
	minLullRows = 3
	// The 50 looks take longer where the monitor has to wait for a core, so a lull that fails is
	// repeated at once, at twice the length.
	shortestLull, longestLull = 7 * time.Millisecond, 28 * time.Millisecond
	// A lull begins when so many of the last 16 runs have ended on another processor.
	lullEvidence = 2
	// The pause between lulls doubles while they do not help, as when other code keeps making long calls.
	firstLullPause, longestLullPause = 100 * time.Millisecond, 2 * time.Second
	// lullHeld is how long the monitor must stay slow for a lull to have helped.
	lullHeld = 30 * time.Millisecond
)

// lull is guarded by the queue's lock.
type lull struct {
	displaced          uint16 // a bit for each recent run
	rows               int    // of a run; 0 outside a lull
	end, length, pause time.Duration
}

// steer returns the most rows of the next run, or 0 for no limit. displaced tells of the
// last one, and recent of the lane's usual runs.
func (l *lull) steer(displaced bool, recent *pace) int {
	if l.rows > 0 {
		if Now() >= l.end {
			l.rows = 0
		}
		return l.rows
	}
	if l.displaced <<= 1; displaced {
		l.displaced |= 1
	}
	if bits.OnesCount16(l.displaced) < lullEvidence || recent.run < 2*lullRun {
		return 0
	}
	if rows := int(lullRun / max(recent.predict(1), 1)); rows >= minLullRows {
		l.beginIfDue(rows)
	}
	return l.rows
}

func (l *lull) beginIfDue(rows int) {
	now, length, pause := Now(), l.length, l.pause
	switch since := now - l.end; {
	case length == 0:
		length, pause = shortestLull, firstLullPause
	case since < lullHeld && length < longestLull:
		length = min(2*length, longestLull)
	case since < pause:
		return
	case since < pause+lullHeld:
		pause = min(2*pause, longestLullPause)
	default: // The last one has helped, so a shorter one may too.
		length, pause = max(length-length/8, shortestLull), firstLullPause
	}
	*l = lull{rows: rows, end: now + length, length: length, pause: pause}
}
