package prometheus

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// totals adds up those statistics of several models that only ever grow.
type totals struct {
	counts      []float64 // in the order of counters
	batchSizes  [len(stats{}.BatchSizes)]int64
	rows, waits int64
	waited      time.Duration
}

func newTotals() totals { return totals{counts: make([]float64, len(counters))} }

func (t *totals) clone() totals {
	clone := *t
	clone.counts = slices.Clone(t.counts)
	return clone
}

func (t *totals) add(s stats) {
	for i, counter := range counters {
		t.counts[i] += counter.read(s)
	}
	for i, runs := range s.BatchSizes {
		t.batchSizes[i] += runs
	}
	t.rows += s.Rows
	t.waits += s.QueueSamples
	t.waited += s.QueueTime
}

func (t *totals) collect(out chan<- prometheus.Metric, model string) {
	for i, counter := range counters {
		out <- counter.with(prometheus.CounterValue, t.counts[i], model)
	}
	var runs uint64
	buckets := map[float64]uint64{}
	for i, count := range t.batchSizes {
		runs += uint64(count)
		if i < len(t.batchSizes)-1 {
			buckets[float64(int(1)<<i)] = runs
		}
	}
	out <- prometheus.MustNewConstHistogram(batchRows, runs, float64(t.rows), buckets, model)
	out <- prometheus.MustNewConstSummary(queueWait, uint64(t.waits), t.waited.Seconds(), nil, model)
}
