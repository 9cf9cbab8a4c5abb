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

// takeNeighbours adds to a batch that has emptied g the groups that differ from g only in length, nearest first.
func (s *Seat) takeNeighbours(g *group, l *load) {
	level := &s.queue.pending.levels[g.priority]
	s.key = append(s.key[:0], g.key...)
	for distance := 1; distance <= reach/bucketWidth(s.queue.Layout) && level.Len() > 0 && l.rows > 0; distance++ {
		for _, bucket := range [...]int{g.bucket - distance, g.bucket + distance} {
			s.key = appendBucket(s.key[:len(s.key)-bucketBytes], bucket)
			if near := level.byKey[string(s.key)]; bucket > 0 && near != nil && near.head != nil && s.gainsFrom(near, l) {
				s.takeFrom(near, l)
			}
		}
	}
}

// gainsFrom reports whether all of g fits the batch, and is served sooner there than in a run of its own.
func (s *Seat) gainsFrom(g *group, l *load) bool {
	if l.rows+g.rows > l.maxRows {
		return false
	}
	longest := 0
	for r := g.head; r != nil; r = r.next {
		longest = max(longest, r.Length)
	}
	length := max(l.length, longest)
	padding := l.rows*(length-l.length) + g.rows*(length-longest)
	replacesFiller := s.queue.Layout.FixedRows > 0
	return s.fits(l, g.rows, length) && (replacesFiller || padding <= s.limits.Padding) && s.takers((l.rows+g.rows)*length) == 1
}
