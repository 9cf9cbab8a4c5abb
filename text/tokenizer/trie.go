package tokenizer

import (
	"bytes"
	"slices"
	"strings"
)

// A trie finds the keys that a text starts with.
type trie struct {
	nodes  []trieNode
	labels []byte // the byte that leads to each node
}

type trieNode struct {
	first, end int32 // the children, which lie side by side
	value      int32 // none where no key ends here
}

const (
	root = 0
	none = -1 // in place of a node, a value or an id
)

func newTrie(values map[string]int32) *trie {
	type entry struct {
		key   string
		value int32
	}
	entries := make([]entry, 0, len(values))
	for key, value := range values {
		entries = append(entries, entry{key, value})
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.key, b.key) })

	// A subtree is a node that still needs its children, and the entries below it.
	type subtree struct {
		node, depth int
		entries     []entry
	}
	t := &trie{nodes: make([]trieNode, 1, 1+3*len(entries)), labels: []byte{0}} // room for a usual vocabulary
	t.nodes[root].value = none
	for stack := []subtree{{entries: entries}}; len(stack) > 0; {
		s := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		rest := s.entries
		if len(rest) > 0 && len(rest[0].key) == s.depth {
			t.nodes[s.node].value = rest[0].value
			rest = rest[1:]
		}
		t.nodes[s.node].first = int32(len(t.nodes))
		for len(rest) > 0 {
			label, n := rest[0].key[s.depth], 1
			for n < len(rest) && rest[n].key[s.depth] == label {
				n++
			}
			stack = append(stack, subtree{len(t.nodes), s.depth + 1, rest[:n]})
			t.nodes = append(t.nodes, trieNode{value: none})
			t.labels = append(t.labels, label)
			rest = rest[n:]
		}
		t.nodes[s.node].end = int32(len(t.nodes))
	}
	return t
}

// child returns the node one byte further on. There is none after none.
func (t *trie) child(node int32, label byte) int32 {
	if node == none {
		return none
	}
	n := t.nodes[node]
	i := bytes.IndexByte(t.labels[n.first:n.end], label)
	if i < 0 {
		return none
	}
	return n.first + int32(i)
}

// longest returns the longest key, going on from node, that text starts with. Its length is 0 if there is none.
func (t *trie) longest(node int32, text []byte) (value int32, length int) {
	for i, b := range text {
		node = t.child(node, b)
		if node == none {
			break
		}
		if v := t.nodes[node].value; v != none {
			value, length = v, i+1
		}
	}
	return value, length
}
