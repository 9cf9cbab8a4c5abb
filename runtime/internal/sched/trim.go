package sched

import (
	"cmp"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// A request that its caller has padded is split too. Its rows are taken longest first, and each
// part is cut to the length of its own longest.

// minTrimmed is the number of positions that outweigh the bookkeeping of a split on a light model.
const minTrimmed = 64

// Trim notes how much of a classified request's rows need run, if cutting off the rest gains
// more than a run costs. It reads the mask, so it must be called for every request.
func (q *Queue) Trim(r *Request) {
	r.lengths = nil
	if q.Layout.Trims && !r.Whole && r.Length > 0 && r.Positions() > minTrimmed {
		r.lengths = q.Layout.TrimmedLengths(r.Inputs, max(minTrimmed, r.positionsIn(int(q.overhead.Load()))))
	}
	if r.lengths != nil && !q.MayTrim(r.Inputs) {
		r.lengths = nil
	}
}

// positionsIn returns how many of r's positions make up a size.
func (r *Request) positionsIn(size int) int { return size / max(r.rowSize/r.Length, 1) }

// runOverhead is [Costs.overhead], but 0 until that is known: the runs of trimmed rows will show it.
func (w *Worker) runOverhead() int {
	if overhead := w.Costs.overhead(); overhead < unbounded {
		return overhead
	}
	return 0
}

// longestFirst returns the numbers of the rows that have these lengths.
func longestFirst(lengths []int) []int {
	order := make([]int, len(lengths))
	for row := range order {
		order[row] = row
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(lengths[b], lengths[a]) })
	return order
}

// lengthAt returns the length of the row that is taken after so many others.
func (s *split) lengthAt(place int) int { return s.whole.lengths[s.order[place]] }

// nearRows returns how many of p's first rows, up to most, have less padding together than another run would cost.
func (p *part) nearRows(most, overhead int) int {
	spare := p.positionsIn(overhead / 2) // As in gainsFrom.
	for rows := 1; rows < most; rows++ {
		spare -= p.Length - p.of.lengthAt(p.start+rows)
		if spare < 0 {
			return rows
		}
	}
	return most
}

// trimmedInputs copies p's rows, cut to its length.
func (p *part) trimmedInputs() (tensor.List, error) {
	s := p.of
	inputs, rows := slices.Clone(s.whole.Inputs), make(tensor.List, p.Rows)
	for i, axes := range s.queue.Layout.Inputs {
		if inputs[i].IsNone() || axes.Batch == layout.Shared {
			continue
		}
		var err error
		for k := range rows {
			if rows[k], err = layout.Cut(inputs[i], axes, s.order[p.start+k], 1, p.Length); err != nil {
				return nil, err
			}
		}
		if inputs[i], err = layout.Join(rows, axes, p.Rows, 0); err != nil {
			return nil, err
		}
	}
	return inputs, nil
}

// inCallersOrder returns the single rows of pieces, which hold one output of each of parts.
func (s *split) inCallersOrder(parts []*part, pieces tensor.List, axes layout.Axes) (rows tensor.List, err error) {
	rows = make(tensor.List, len(s.order))
	for j, p := range parts {
		for k := range p.Rows {
			if rows[s.order[p.start+k]], err = layout.Cut(pieces[j], axes, k, 1, 0); err != nil {
				return nil, err
			}
		}
	}
	return rows, nil
}
