package kvcache

import (
	"slices"
	"sync"

	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/lane"
)

// block holds the caches of one cohort, each in a row.
type block struct {
	pool    *Pool
	cohort  *sched.Cohort
	class   int
	private bool

	// Guarded by the pool's lock.
	members int // the caches whose steps run here
	users   int // those, the caches that lie here, and a run

	// mu is held for a run. A cache moves only to a higher class or a private block, so two blocks are always locked in that order.
	mu    sync.Mutex
	rows  rows
	slots []slot
}

// slot says what a row holds.
type slot struct {
	owner   *Cache // nil if it is vacant
	written int    // the tokens beyond these have never been written, or have been cleared
}

// oversized is how many times more memory than it needs a block keeps.
const oversized = 4

func (b *block) at(row, token int) place { return place{b.rows, row, token} }

func (b *block) rowOf(c *Cache) int {
	return slices.IndexFunc(b.slots, func(s slot) bool { return s.owner == c })
}

// admit gives each step's cache a row with room for it. After an error, every cache is still whole.
func (b *block) admit(l Lane, steps []*Step) error {
	p := b.pool
	p.mu.Lock()
	owners, tokens := 0, 0
	for i := range b.slots {
		switch s := &b.slots[i]; {
		case s.owner == nil:
		case s.owner.home != b: // It has been closed, or has moved.
			s.owner = nil
		default:
			owners, tokens = owners+1, max(tokens, s.written)
		}
	}
	var arrivals []*Step
	for _, s := range steps {
		tokens = max(tokens, s.room)
		if s.cache.home != b {
			arrivals = append(arrivals, s)
		}
	}
	members := b.members
	p.mu.Unlock()

	if err := b.resize(l, owners+len(arrivals), members, p.capacity(tokens)); err != nil {
		return err
	}
	for _, s := range arrivals {
		if err := b.moveIn(l, s); err != nil {
			return err
		}
	}
	return nil
}

// resize replaces the block's memory if it is too small for so many caches, or far too large.
// The new memory also has rows for the members that are yet to come.
func (b *block) resize(l Lane, caches, members, capacity int) error {
	rowsFor := func(caches int) int {
		if caches > 2 && b.pool.InPlace {
			return caches + 1 // Two caches change places by way of a third row.
		}
		return caches
	}
	fits, count := rowsFor(caches) <= b.rows.count && capacity <= b.rows.capacity, rowsFor(max(caches, members))
	if fits && oversized*count*capacity >= b.rows.count*b.rows.capacity {
		return nil
	}
	next := rows{tensors: b.pool.Cache, count: count + count/4, capacity: capacity}
	var err error
	if next.memory, err = b.pool.allocate(l, next.bytes()); err != nil {
		if fits {
			return nil
		}
		return err
	}
	var copies transfers
	slots := make([]slot, 0, next.count)
	for row, s := range b.slots {
		if s.owner != nil {
			copies.copy(place{next, len(slots), 0}, b.at(row, 0), s.written)
			slots = append(slots, s)
		}
	}
	if err := l.Transfer(copies); err != nil {
		next.memory.Close()
		return err
	}
	old := b.rows.memory
	b.rows, b.slots = next, slots[:next.count]
	if old != nil {
		old.Close()
		b.pool.device.Shrink()
	}
	return nil
}

func (p *Pool) allocate(l Lane, bytes int) (*lane.Memory, error) {
	memory, err := l.NewMemory(bytes)
	if err == nil && p.poison {
		for i, host := 0, memory.Bytes(); i < len(host); i++ {
			host[i] = 0xff
		}
	}
	return memory, err
}

// moveIn gives a step's cache a vacant row, and brings its tokens from where they lie.
func (b *block) moveIn(l Lane, s *Step) error {
	var from place
	if home := s.cache.home; home != nil { // Nothing else changes that while the step is held.
		home.mu.Lock()
		defer home.mu.Unlock()
		from = home.at(home.rowOf(s.cache), 0)
	}
	if err := b.fill(l, b.rowOf(nil), from, slot{s.cache, s.past}); err != nil {
		return err
	}
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	s.cache.settle(b)
	return nil
}

// fill copies a cache to a vacant row, and clears what the row's last owner has left beyond it.
func (b *block) fill(l Lane, row int, from place, content slot) error {
	var list transfers
	vacant := &b.slots[row]
	list.copy(b.at(row, 0), from, content.written)
	list.clear(b.at(row, content.written), vacant.written-content.written)
	if err := l.Transfer(list); err != nil {
		vacant.written = max(vacant.written, content.written)
		return err
	}
	*vacant = content
	return nil
}

func (b *block) move(l Lane, to, from int) error {
	err := b.fill(l, to, b.at(from, 0), b.slots[from])
	if err == nil {
		b.slots[from].owner = nil
	}
	return err
}

// gather brings the steps' caches into adjacent rows with few moves, and returns the first of those.
func (b *block) gather(l Lane, steps []*Step) (first int, err error) {
	wanted := func(s slot) bool {
		return slices.ContainsFunc(steps, func(step *Step) bool { return step.cache == s.owner })
	}
	moves := make([]int, len(b.slots)) // that each row would take
	for row, s := range b.slots {
		switch {
		case s.owner == nil:
			moves[row] = 1
		case !wanted(s):
			moves[row] = 2
		}
	}
	first = cheapestWindow(moves, len(steps))
	outside := func(is func(slot) bool) int {
		if row := slices.IndexFunc(b.slots[:first], is); row >= 0 {
			return row
		}
		return first + len(steps) + slices.IndexFunc(b.slots[first+len(steps):], is)
	}
	// The vacant rows are filled first, which leaves vacancies outside for the caches that must make way.
	for _, kind := range [...]int{1, 2} {
		for row := first; row < first+len(steps) && err == nil; row++ {
			if moves[row] == kind && kind == 2 {
				err = b.move(l, outside(func(s slot) bool { return s.owner == nil }), row)
			}
			if moves[row] == kind && err == nil {
				err = b.move(l, row, outside(wanted))
			}
		}
	}
	return first, err
}

// cheapestWindow returns the start of the n adjacent costs that have the least sum.
func cheapestWindow(costs []int, n int) (first int) {
	least, excess := 0, 0 // over the sum of the first window
	for start := 1; start+n <= len(costs); start++ {
		excess += costs[start+n-1] - costs[start-1]
		if excess < least {
			first, least = start, excess
		}
	}
	return first
}
