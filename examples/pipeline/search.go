package main

import (
	"fmt"
	"io"
	"slices"
	"sort"
)

// search keeps the texts closest to a query, and forgets the rest.
type search struct {
	query   []float32 // nil searches nothing
	keep    int
	matches []match // best first; the earlier text wins a tie
}

type match struct {
	text   string
	cosine float32
}

func (s *search) offer(r record) {
	if s.query == nil {
		return
	}
	m := match{r.Text, dot(s.query, r.Embedding)}
	rank := sort.Search(len(s.matches), func(i int) bool { return s.matches[i].cosine < m.cosine })
	s.matches = slices.Insert(s.matches, rank, m)
	s.matches = s.matches[:min(len(s.matches), s.keep)]
}

func (s *search) print(w io.Writer, query string) {
	fmt.Fprintf(w, "Best matches for %q:\n", query)
	for _, m := range s.matches {
		text := fmt.Sprintf("%.200s", m.text)
		if len(text) < len(m.text) {
			text += "…"
		}
		fmt.Fprintf(w, "%6.3f  %s\n", m.cosine, text)
	}
}

func dot(a, b []float32) (sum float32) {
	for i, v := range a {
		sum += v * b[i]
	}
	return sum
}
