package tokenizer

import "slices"

// A merger applies BPE's merges to one word, in n log n steps.
type merger struct {
	links []link // for each token
	queue mergeQueue
}

// A link holds the indexes of a token's neighbors, or none, and its merge with the next.
type link struct {
	previous, next int32
	merge          merge
}

// merge works in place.
func (m *merger) merge(tokens []wordToken, merges map[[2]int32]merge) []wordToken {
	m.links, m.queue = slices.Grow(m.links[:0], len(tokens)), slices.Grow(m.queue[:0], len(tokens))
	// join makes two tokens neighbors, and queues their merge if they have one.
	join := func(left, right int32) {
		if right != none {
			m.links[right].previous = left
		}
		if left == none {
			return
		}
		l := &m.links[left]
		l.next, l.merge.rank = right, none
		if right == none {
			return
		}
		if found, ok := merges[[2]int32{tokens[left].id, tokens[right].id}]; ok {
			l.merge = found
			m.queue.push(found.rank, left)
		}
	}
	for i := range int32(len(tokens)) {
		m.links = append(m.links, link{next: none})
		join(i-1, i)
	}
	for len(m.queue) > 0 {
		rank, at := m.queue.pop()
		l := m.links[at]
		if l.merge.rank != rank || tokens[at].id == none {
			continue // one of the two has merged since
		}
		tokens[at].id, tokens[at].end = l.merge.id, tokens[l.next].end
		tokens[l.next].id = none
		join(l.previous, at)
		join(at, m.links[l.next].next)
	}
	return slices.DeleteFunc(tokens, func(t wordToken) bool { return t.id == none })
}

// A mergeQueue is a heap of ranks and places, packed so that they compare as one number.
// Package container/heap would allocate for each.
type mergeQueue []uint64

func (q *mergeQueue) push(rank, at int32) {
	*q = append(*q, 0)
	q.raise(len(*q)-1, uint64(rank)<<32|uint64(at))
}

// raise puts item in the gap at i, or as far above it as it belongs.
func (q *mergeQueue) raise(i int, item uint64) {
	heap := *q
	for ; i > 0 && heap[(i-1)/2] > item; i = (i - 1) / 2 {
		heap[i] = heap[(i-1)/2]
	}
	heap[i] = item
}

func (q *mergeQueue) pop() (rank, at int32) {
	heap := *q
	top, last := heap[0], len(heap)-1
	gap := 0
	for child := 1; child < last; child = 2*gap + 1 {
		if heap[child+1] < heap[child] && child+1 < last {
			child++
		}
		heap[gap], gap = heap[child], child
	}
	q.raise(gap, heap[last])
	*q = heap[:last]
	return int32(top >> 32), int32(top)
}
