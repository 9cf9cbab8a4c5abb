package alloc

import "strconv"

// Stats is a snapshot of an allocator's counters. It is empty if the allocator keeps none.
type Stats struct {
	Limit              int64 // the cap in bytes; not positive if there is none
	InUse              int64 // bytes handed out
	TotalAllocated     int64 // bytes held, handed out or not
	MaxInUse           int64
	MaxAllocSize       int64
	NumAllocs          int64
	NumReserves        int64 // allocations that went around the arena's regions
	NumArenaExtensions int64
	NumArenaShrinkages int64

	// Counters holds all that ONNX Runtime reported, by name, the above included.
	Counters map[string]string
}

func newStats(counters map[string]string, err error) (Stats, error) {
	if err != nil {
		return Stats{}, err
	}
	s := Stats{Counters: counters}
	for name, field := range map[string]*int64{
		"Limit": &s.Limit, "InUse": &s.InUse, "TotalAllocated": &s.TotalAllocated,
		"MaxInUse": &s.MaxInUse, "MaxAllocSize": &s.MaxAllocSize,
		"NumAllocs": &s.NumAllocs, "NumReserves": &s.NumReserves,
		"NumArenaExtensions": &s.NumArenaExtensions, "NumArenaShrinkages": &s.NumArenaShrinkages,
	} {
		*field, _ = s.Int(name)
	}
	return s, nil
}

// Int returns a counter by name, and whether it is there and an integer.
func (s Stats) Int(name string) (int64, bool) {
	value, err := strconv.ParseInt(s.Counters[name], 10, 64)
	if err != nil {
		return 0, false
	}
	return value, true
}

// Diff returns s minus an earlier snapshot, for the integer counters that are in both
// and changed.
func (s Stats) Diff(earlier Stats) map[string]int64 {
	changes := map[string]int64{}
	for name := range s.Counters {
		now, isInt := s.Int(name)
		before, wasInt := earlier.Int(name)
		if isInt && wasInt && now != before {
			changes[name] = now - before
		}
	}
	return changes
}
