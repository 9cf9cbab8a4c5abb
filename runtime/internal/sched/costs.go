package sched

import (
	"math"
	"math/bits"
	"slices"
	"time"
)

// Costs predicts the time and memory of a run from its size, for one version of a model on one
// device. The size is the number of input elements, padding included, so it grows with rows,
// tokens and pixels alike. The zero value knows no run, and predicts 0.
//
// Once lanes serve a queue, that queue's lock guards their table.
type Costs struct {
	points    []point // by size, at most one for each power of two
	deviation float64 // of recent runs from their prediction, as a share of it
	runs      int
	slow      bool // the last run took far longer than predicted
}

// point is a moving average of runs of about one size.
type point struct {
	class int // the number of bits in its sizes
	seen  int // the run that last corrected it
	size  float64
	nanos float64
	bytes float64 // of the inputs and outputs
}

func sizeOf(p *point) float64  { return p.size }
func nanosOf(p *point) float64 { return p.nanos }
func bytesOf(p *point) float64 { return p.bytes }

const (
	// smoothing is about how many runs an average spans.
	smoothing = 4
	// outlier is the factor by which a run must miss its prediction to be doubted.
	outlier = 2
)

// Seed records a request that was run outside the queue. Such runs may be cold, so the fastest counts.
func (c *Costs) Seed(r *Request, took time.Duration, resultBytes int) {
	i, known := c.find(r.size)
	seed := point{bits.Len(uint(r.size)), math.MinInt32, float64(r.size), float64(max(took, 1)), float64(r.Bytes + resultBytes)}
	switch {
	case !known:
		c.points = slices.Insert(c.points, i, seed)
	case seed.nanos < c.points[i].nanos:
		c.points[i] = seed
	}
	c.bound(i)
}

// record corrects the table by a run that succeeded. One slow run is taken for a stall of the machine, and two for the truth.
func (c *Costs) record(size int, took time.Duration, bytes int) {
	run := point{bits.Len(uint(size)), c.runs, float64(size), float64(max(took, 1)), float64(bytes)}
	if predicted := c.at(size).nanos; predicted > 0 {
		wasSlow := c.slow
		c.slow = run.nanos > outlier*predicted
		if c.slow && !wasSlow {
			run.nanos = outlier * predicted
		}
		c.deviation += (min(math.Abs(run.nanos/predicted-1), 1) - c.deviation) / (2 * smoothing)
	}
	i, known := c.find(size)
	if !known {
		c.points = slices.Insert(c.points, i, run)
	}
	p := &c.points[i]
	p.nanos = min(p.nanos, outlier*outlier*run.nanos)
	weight := 1.0 / smoothing
	if c.runs-p.seen > 2*smoothing { // The machine's speed has drifted since.
		weight = 1 - weight
	}
	p.size += weight * (run.size - p.size)
	p.nanos += weight * (run.nanos - p.nanos)
	p.bytes += weight * (run.bytes - p.bytes)
	c.runs++
	p.seen = c.runs
	c.bound(i)
}

// bound corrects the other points by point i: a larger run takes longer, but not far out of proportion.
// A size that once was slow might otherwise never be tried again.
func (c *Costs) bound(i int) {
	fresh := c.points[i]
	for j := range c.points {
		p := &c.points[j]
		if j < i {
			p.nanos = min(p.nanos, fresh.nanos)
		} else {
			p.nanos = min(max(p.nanos, fresh.nanos), outlier*fresh.nanos*p.size/fresh.size)
		}
	}
}

func (c *Costs) find(size int) (i int, known bool) {
	class := bits.Len(uint(size))
	for i < len(c.points) && c.points[i].class < class {
		i++
	}
	return i, i < len(c.points) && c.points[i].class == class
}

func (c *Costs) known() bool { return len(c.points) > 0 }

func (c *Costs) largest() point { return c.points[len(c.points)-1] }

// interpolate returns the point at which the field that of reads has the value x. Outside the
// table, costs are in proportion to size.
func (c *Costs) interpolate(of func(*point) float64, x float64) point {
	if !c.known() {
		return point{}
	}
	i := 0
	for i < len(c.points) && of(&c.points[i]) <= x {
		i++
	}
	var from point
	var start float64
	if i > 0 && i < len(c.points) {
		from, start = c.points[i-1], of(&c.points[i-1])
	}
	to := &c.points[min(i, len(c.points)-1)]
	share := (x - start) / max(of(to)-start, 1e-9)
	return point{0, 0, from.size + share*(to.size-from.size), from.nanos + share*(to.nanos-from.nanos), from.bytes + share*(to.bytes-from.bytes)}
}

func (c *Costs) at(size int) point { return c.interpolate(sizeOf, float64(size)) }

// predict returns the time of a run.
func (c *Costs) predict(size int) time.Duration { return time.Duration(whole(c.at(size).nanos)) }

// sizeWithin returns the size of a run that takes so long.
func (c *Costs) sizeWithin(limit time.Duration) int {
	return whole(c.interpolate(nanosOf, float64(limit)).size)
}

// sizeHolding returns the size of a run whose inputs and outputs take so many bytes.
func (c *Costs) sizeHolding(bytes int) int {
	return whole(c.interpolate(bytesOf, float64(bytes)).size)
}

// nextStep returns a size that may keep a cost within limit, whatever the larger points say: at most
// twice that of the last point within it. They may date from a slow spell, or from unusual inputs.
func (c *Costs) nextStep(cost func(*point) float64, limit float64) (size int) {
	for i := 0; i < len(c.points) && cost(&c.points[i]) <= limit; i++ {
		p := &c.points[i]
		size = whole(p.size * min(2, limit/max(cost(p), 1)))
	}
	return size
}

// shortest returns the time of the smallest run. No request saves more than that by sharing one.
func (c *Costs) shortest() time.Duration {
	if !c.known() {
		return 0
	}
	return time.Duration(c.points[0].nanos)
}

// cheapest returns the size at which an element costs the least, given a hand-off for each run,
// and whether a larger one has been run.
func (c *Costs) cheapest() (size int, beyond bool) {
	least, best := math.Inf(1), 0
	for i, p := range c.points {
		if cost := (p.nanos + float64(handOff)) / p.size; cost < least {
			least, best = cost, i
		}
	}
	return 1<<c.points[best].class - 1, best < len(c.points)-1
}

// distinct is the factor between two sizes below which noise hides how the time grows.
const distinct = 8

// overhead returns the size that takes as long as a run does before it has done any work, going by
// the most favourable of the larger runs. Without one it is unbounded.
func (c *Costs) overhead() int {
	if !c.known() || c.largest().size < distinct*c.points[0].size {
		return unbounded
	}
	small, most := c.points[0], 0.0
	for _, large := range c.points {
		if large.size >= distinct*small.size {
			most = max(most, (small.nanos*large.size-large.nanos*small.size)/max(large.nanos-small.nanos, 1e-9))
		}
	}
	return whole(most)
}

// needed returns the time that a request should have left when a run starts. It trusts only sizes
// that have been run: deadlines would otherwise keep a larger batch from ever proving itself.
func (c *Costs) needed(size int) time.Duration {
	if !c.known() {
		return 0
	}
	return time.Duration(c.at(min(size, int(c.largest().size+1))).nanos * (1.25 + 2*c.deviation))
}

// unbounded is a size or time beyond any real one, which leaves room to multiply.
const unbounded = math.MaxInt >> 8

// whole rounds x to a size or time from 0 to unbounded.
func whole(x float64) int { return int(min(max(x, 0)+0.5, unbounded)) }
