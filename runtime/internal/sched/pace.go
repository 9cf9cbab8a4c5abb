package sched

import "time"

// Now reads a monotonic clock, at half the cost of [time.Now].
func Now() time.Duration { return time.Since(epoch) }

var epoch = time.Now()

// pace remembers how long a lane's recent runs took.
type pace struct {
	run, deviation time.Duration // moving averages
	positions      float64
}

// paceMemory is about how many runs the averages span.
const paceMemory = 8

func (p *pace) record(positions int, took time.Duration) {
	if p.positions == 0 {
		p.run, p.positions = took, float64(positions)
	}
	p.deviation += ((took - p.run).Abs() - p.deviation) / paceMemory
	p.run += (took - p.run) / paceMemory
	p.positions += (float64(positions) - p.positions) / paceMemory
}

// predict estimates the time of a run, or returns 0 before the first.
func (p *pace) predict(positions int) time.Duration {
	if p.positions == 0 {
		return 0
	}
	return time.Duration(float64(p.run) * float64(positions) / p.positions)
}

// margin is the time that a request should have left when its run starts.
func (p *pace) margin() time.Duration { return p.run + p.run/4 + 4*p.deviation }
