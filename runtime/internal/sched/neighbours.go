package sched

import (
	"encoding/binary"

	"github.com/ortlane/ortlane/internal/layout"
)

// Requests that may be padded wait in buckets of nearly equal length. A run has a cost of its own,
// that of reading all the weights, so it takes in nearby buckets whose padding costs less than that.
const (
	reach       = 16 // lengths on either side of a bucket
	bucketBytes = 8  // at the end of a key
)

// bucketWidth returns the number of lengths in a bucket.
func bucketWidth(l *layout.Layout) int {
	if l.WantsFullRuns {
		return 4
	}
	return 2
}

func appendBucket(key []byte, bucket int) []byte {
	return binary.LittleEndian.AppendUint64(key, uint64(bucket))
}

// fillFromNeighbours adds to a batch that has emptied g the groups that differ from g only in length, nearest first.
func (w *Worker) fillFromNeighbours(d *draft, g *group) {
	level := &w.queue.pending.levels[g.priority]
	var buffer [128]byte
	shape := append(buffer[:0], g.key[:len(g.key)-bucketBytes]...)
	for distance := 1; distance <= reach/bucketWidth(w.queue.Layout) && level.Len() > 0 && d.rows > 0; distance++ {
		for _, bucket := range [...]int{g.bucket - distance, g.bucket + distance} {
			near := level.byKey[string(appendBucket(shape, bucket))]
			if bucket > 0 && near != nil && near.head != nil && w.gainsFrom(d, near) {
				w.fill(d, near)
			}
		}
	}
}

// gainsFrom reports whether all of g fits the batch, and is served sooner there than in a run of its own.
func (w *Worker) gainsFrom(d *draft, g *group) bool {
	if d.rows+g.rows > d.maxRows {
		return false
	}
	longest := g.head
	for r := g.head; r != nil; r = r.next {
		if r.Length > longest.Length {
			longest = r
		}
	}
	size := (d.rows + g.rows) * max(d.rowSize, longest.rowSize)
	padding := size - d.rows*d.rowSize - g.rows*longest.rowSize
	replacesFiller := w.queue.Layout.FixedRows > 0
	// Half, because the padding of one bucket adds to that of the next.
	return w.fits(d, g.rows, longest) && (replacesFiller || padding <= w.Costs.overhead()/2) && w.lanesFor(size) == 1
}
