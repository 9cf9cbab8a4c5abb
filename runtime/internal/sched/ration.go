package sched

import "time"

// What is rationed may take one part in rationShare of the time, and that can be saved up for rationPeriod.
const (
	rationShare  = 12
	rationPeriod = 300 * time.Millisecond
)

// ration bounds the time that goes to something which usually helps, and at times does not.
type ration struct{ next time.Duration }

func newRation() ration { return ration{Now() - rationPeriod} }

func (r *ration) allows(now time.Duration) bool { return now >= r.next }

func (r *ration) spend(now, spent time.Duration) {
	if spent > 0 {
		r.next = max(r.next, now-rationPeriod) + min(rationShare*spent, rationPeriod/3) // One stall must not use it all.
	}
}
