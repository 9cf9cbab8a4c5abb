package sched

import (
	"bytes"
	"container/heap"
	"iter"
)

// patience is how many batches may overtake a waiting priority.
var patience = [priorities]int{High: 0, Normal: 4, Low: 16}

// group is a list, oldest first, of requests that may share a run.
type group struct {
	key        []byte
	bucket     int // as its requests'
	whole      bool
	priority   Priority
	head, tail *Request
	rows       int
	place      int // in its level's heap
}

// level holds the groups of one priority. It is a heap by the age of each group's
// oldest request, so no shape starves, however rare.
type level struct {
	groups    []*group
	byKey     map[string]*group
	wholes    *group // the requests that run alone
	latest    *group // saves the map look-up when requests are alike
	overtaken int
}

func (l *level) Len() int           { return len(l.groups) }
func (l *level) Less(i, j int) bool { return l.groups[i].head.turn < l.groups[j].head.turn }
func (l *level) Swap(i, j int) {
	l.groups[i], l.groups[j] = l.groups[j], l.groups[i]
	l.groups[i].place, l.groups[j].place = i, j
}

func (l *level) Push(x any) {
	g := x.(*group)
	g.place, l.groups = len(l.groups), append(l.groups, g)
}

func (l *level) Pop() any {
	last := len(l.groups) - 1
	g := l.groups[last]
	l.groups[last], l.groups = nil, l.groups[:last]
	return g
}

// groupFor returns r's group. The latest one stays in the map while empty, so a
// steady flow of one shape allocates nothing.
func (l *level) groupFor(r *Request) *group {
	if r.Whole {
		if l.wholes == nil {
			l.wholes = &group{whole: true, priority: r.Priority}
		}
		return l.wholes
	}
	if l.latest != nil {
		if bytes.Equal(l.latest.key, r.key) {
			return l.latest
		}
		if l.latest.head == nil {
			delete(l.byKey, string(l.latest.key))
		}
	}
	g := l.byKey[string(r.key)]
	if g == nil {
		if l.byKey == nil {
			l.byKey = map[string]*group{}
		}
		g = &group{key: bytes.Clone(r.key), bucket: r.bucket, priority: r.Priority}
		l.byKey[string(r.key)] = g
	}
	l.latest = g
	return g
}

// pending holds the requests that have left the inbox and wait for a lane.
type pending struct {
	levels [priorities]level
	count  int
	rows   int
	turns  uint64 // given out so far
}

func (p *pending) add(r *Request) {
	l := &p.levels[r.Priority]
	g := l.groupFor(r)
	if r.member != nil {
		r.member.cameBack()
	}
	p.count++
	p.rows += r.Rows
	p.turns++
	r.group, r.prev, r.next, r.turn = g, g.tail, nil, p.turns
	g.rows += r.Rows
	g.tail = r
	if r.prev != nil {
		r.prev.next = r
		return
	}
	g.head = r
	heap.Push(l, g)
}

// unlink takes r out of its group, which must be settled before the next add or choice.
func (p *pending) unlink(r *Request) {
	g := r.group
	if r.prev != nil {
		r.prev.next = r.next
	} else {
		g.head = r.next
	}
	if r.next != nil {
		r.next.prev = r.prev
	} else {
		g.tail = r.prev
	}
	r.group, r.prev, r.next = nil, nil, nil
	g.rows -= r.Rows
	p.count--
	p.rows -= r.Rows
}

// settle restores the order of groups after requests have left g.
func (p *pending) settle(g *group) {
	l := &p.levels[g.priority]
	if g.head != nil {
		heap.Fix(l, g.place)
		return
	}
	heap.Remove(l, g.place)
	if g != l.latest && !g.whole {
		delete(l.byKey, string(g.key))
	}
}

// shorten takes rows from g's oldest request, whose other rows then wait behind all other groups.
func (p *pending) shorten(g *group, rows int) {
	p.turns++
	g.head.turn = p.turns
	g.head.Rows -= rows
	g.rows -= rows
	p.rows -= rows
	p.settle(g)
}

// choose returns the group whose turn it is, or nil if nothing waits.
func (p *pending) choose() *group {
	var chosen *group
	for priority := range p.levels {
		if l := &p.levels[priority]; l.Len() > 0 && (chosen == nil || l.overtaken >= patience[priority]) {
			chosen = l.groups[0]
		}
	}
	return chosen
}

// served records that a batch of this priority went ahead of all lower ones.
func (p *pending) served(priority Priority) {
	p.levels[priority].overtaken = 0
	for lower := priority + 1; lower < priorities; lower++ {
		if p.levels[lower].Len() > 0 {
			p.levels[lower].overtaken++
		}
	}
}

// since yields the requests that arrived after the given turn.
func (p *pending) since(turn uint64) iter.Seq[*Request] {
	return func(yield func(*Request) bool) {
		for priority := range p.levels {
			for _, g := range p.levels[priority].groups {
				for r := g.tail; r != nil && r.turn > turn; r = r.prev {
					if !yield(r) {
						return
					}
				}
			}
		}
	}
}

// find returns some group for which ok is true, of the highest priority that has one.
func (p *pending) find(ok func(*group) bool) *group {
	for priority := range p.levels {
		for _, g := range p.levels[priority].groups {
			if ok(g) {
				return g
			}
		}
	}
	return nil
}
