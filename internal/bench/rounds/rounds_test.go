package rounds

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func sleeping(name string, each time.Duration) Contender {
	return Each(name, func() error { time.Sleep(each); return nil })
}

func TestMeasureOnAFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results, err := Measure(Plan{5, time.Second}, sleeping("slow", 3*time.Millisecond), sleeping("fast", 2*time.Millisecond))
		if err != nil {
			t.Fatal(err)
		}
		if ratio, nanos := results.Ratio("slow", "fast"), results.Nanos("fast"); ratio != 1.5 || nanos != 2e6 {
			t.Errorf("ratio %v and %v ns, want 1.5 and 2e6", ratio, nanos)
		}
		if fastest := results.Fastest("slow", "fast"); fastest != "fast" || len(results["slow"]) != 5 {
			t.Errorf("fastest is %q after %d rounds", fastest, len(results["slow"]))
		}
	})
}

func TestMeasureReportsAFailure(t *testing.T) {
	broken := errors.New("broken")
	if _, err := Measure(Plan{1, time.Millisecond}, Each("x", func() error { return broken })); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}
