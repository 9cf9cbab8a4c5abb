package clock

import (
	"testing"
	"testing/synctest"
	"time"
)

// A stall can lengthen any one step, but not the least of many.
func TestTheClockShowsMicroseconds(t *testing.T) {
	least := time.Hour
	for range 100 {
		start, step := Now(), time.Duration(0)
		for step == 0 {
			step = Since(start)
		}
		least = min(least, step)
	}
	if least < 0 || least > 100*time.Microsecond {
		t.Errorf("the clock's least step is %v", least)
	}
}

func TestTheClockFollowsAFakeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := Now()
		time.Sleep(time.Hour)
		if got := Since(start); got != time.Hour {
			t.Errorf("an hour took %v", got)
		}
	})
}

func TestReadingAllocatesNothing(t *testing.T) {
	if n := testing.AllocsPerRun(100, func() { Now() }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
