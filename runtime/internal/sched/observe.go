package sched

import (
	"math/bits"
	"math/rand/v2"
	"time"
)

// WaitSampling is the number of requests of which one, chosen at random, has its wait
// timed. Reading the clock for all would add a tenth to a request's cost.
const WaitSampling = 16

// timedWaits counts the callers of a request whose waits are timed, and sums when those began.
type timedWaits struct {
	count int64
	since time.Duration // on the clock of Now
}

func (w *timedWaits) start() { w.count, w.since = w.count+1, w.since+Now() }

// sampleWait starts the clock on some requests.
func (r *Request) sampleWait() {
	if r.wait = (timedWaits{}); rand.Uint32()%WaitSampling == 0 {
		r.wait.start()
	}
}

// countWaits adds up the waits of the timed requests of a batch that starts now.
func (c *Counters) countWaits(batch []*Request, now time.Duration) {
	var waited time.Duration
	var timed int64
	for _, r := range batch {
		waited += time.Duration(r.wait.count)*now - r.wait.since
		timed += r.wait.count
	}
	if timed > 0 {
		c.WaitNanos.Add(int64(waited))
		c.Waits.Add(timed)
	}
}

// busySince counts a lane's time on a batch, and returns it.
func (c *Counters) busySince(start time.Duration) time.Duration {
	took := Now() - start
	c.BusyNanos.Add(int64(took))
	return took
}

// SizeClasses is the number of classes that runs are counted in: up to 1 row, 2, 4, … 1,024, and more.
const SizeClasses = 12

// SizeClass returns the class of a run of so many rows.
func SizeClass(rows int) int { return min(bits.Len(uint(max(rows, 1)-1)), SizeClasses-1) }

// Caller returns the Owner that r's caller gave, also if r is a part of a split request.
func (r *Request) Caller() Owner {
	if p, ok := r.Owner.(*part); ok {
		return p.split.whole.Owner
	}
	return r.Owner
}
