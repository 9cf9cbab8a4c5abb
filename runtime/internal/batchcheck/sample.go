package batchcheck

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// The sizes that are guessed for dynamic axes, and the most elements of a guessed input.
const (
	guessedSize      = 4
	guessedImageSize = 64 // survives five halvings
	maxGuessed       = 1 << 24
)

// requests returns the probe's requests, of one row each. If the model is padded, all
// but the first are shorter.
func (q *Question) requests(plan layout.Layout) ([]tensor.List, error) {
	requests := make([]tensor.List, probeRows)
	g := guesser{random: rand.New(rand.NewPCG(1, 2)), vocabulary: q.vocabulary()}
	for i, spec := range q.Inputs {
		if spec.Optional {
			continue
		}
		axes := plan.Inputs[i]
		rows, err := q.exampleOf(spec)
		if errors.Is(err, errNoExample) {
			rows, err = g.tensor(spec, q.guessShape(i, plan), slices.Contains(plan.Masks, i))
		}
		if err != nil {
			return nil, q.cannotProbe(err)
		}
		for k := range requests {
			row, err := probeRow(rows, axes, k, plan.MinPadLength)
			if err != nil {
				return nil, q.cannotProbe(err)
			}
			if slices.Contains(plan.Masks, i) {
				row, _ = g.tensor(spec, row.Shape(), true) // An Example's mask need not qualify for padding.
			}
			requests[k] = append(requests[k], row)
		}
	}
	return requests, nil
}

// Guess returns a request of one row for a batched model that the probe has left out, or nil.
// It may be wrong. A graph with a loop gets none unless it was proved, since it might never end.
func (q *Question) Guess(plan layout.Layout) tensor.List {
	if q.Mode == On && len(slices.Collect(q.File.Graphs())) > 1 {
		return nil
	}
	requests, err := q.requests(plan)
	if err != nil {
		return nil
	}
	return requests[0]
}

var errNoExample = errors.New("no example")

func (q *Question) exampleOf(spec tensor.Spec) (tensor.Tensor, error) {
	for _, t := range q.Example {
		if t.Name() != spec.Name && (t.Name() != "" || len(q.Example) > 1) {
			continue
		}
		if err := t.Err(); err != nil {
			return t, err
		}
		if t.Type() != spec.Type || t.Rank() != len(spec.Shape) && !spec.AnyRank || t.Len() == 0 {
			return t, fmt.Errorf("%v is empty, or does not fit input %v", t, spec)
		}
		return t.WithName(spec.Name), nil
	}
	return tensor.Tensor{}, errNoExample
}

// probeRow returns the probe's row k of an input, from a tensor that may have fewer.
func probeRow(rows tensor.Tensor, axes layout.Axes, k, minLength int) (tensor.Tensor, error) {
	if axes.Batch == layout.Shared {
		return rows, nil
	}
	length := 0
	if axes.Pad != 0 && k > 0 {
		full := paddedLength(rows, axes)
		length = min(max(full/2, minLength), full)
	}
	available := max(rows.Dim(axes.Batch), 1)
	row, err := layout.Cut(rows, axes, k%available, 1, length)
	if k >= available {
		// Equal rows would hide most mixing. Only floats can be changed without knowing their meaning.
		floats, _ := tensor.Data[float32](row)
		for i := range floats {
			floats[i] = floats[i]*0.75 + 0.125
		}
	}
	return row, err
}

// guessShape returns a shape for an input, in which each tied axis has the size of its partner.
func (q *Question) guessShape(input int, plan layout.Layout) []int {
	shape := q.guessSizes(q.Inputs[input], plan.Inputs[input], plan)
	for _, tie := range plan.Ties {
		if first, second := tie[0], tie[1]; second.Input == input {
			shape[second.Axis] = q.guessSizes(q.Inputs[first.Input], plan.Inputs[first.Input], plan)[first.Axis]
		}
	}
	return shape
}

func (q *Question) guessSizes(spec tensor.Spec, axes layout.Axes, plan layout.Layout) []int {
	shape := slices.Clone(spec.Shape)
	for i, n := range shape {
		switch {
		case i == axes.Batch:
			shape[i] = probeRows
		case n >= 0:
		case axes.Pads(i):
			shape[i] = q.exampleSize(spec.Axes[i], max(guessedSize, plan.MinPadLength+1))
		case len(shape) >= 4 && i >= 2:
			shape[i] = guessedImageSize
		case len(shape) == 4 && i == 1:
			shape[i] = 3
		case i < len(spec.Axes):
			shape[i] = q.exampleSize(spec.Axes[i], guessedSize)
		default:
			shape[i] = guessedSize
		}
	}
	return shape
}

// exampleSize returns the size that Example gives to the axes of a name.
func (q *Question) exampleSize(name string, otherwise int) int {
	for _, spec := range q.Inputs {
		if t, err := q.exampleOf(spec); err == nil && name != "" && slices.Contains(spec.Axes, name) {
			return t.Dim(slices.Index(spec.Axes, name))
		}
	}
	return otherwise
}

// guesser makes up inputs that most models accept.
type guesser struct {
	random     *rand.Rand
	vocabulary vocabulary
}

func (g guesser) tensor(spec tensor.Spec, shape []int, isMask bool) (tensor.Tensor, error) {
	count, err := tensor.Count(shape)
	if err != nil || count == 0 || count > maxGuessed || spec.AnyRank {
		return tensor.Tensor{}, fmt.Errorf("no small value can be guessed for input %v", spec)
	}
	columns := 1
	if len(shape) > 1 {
		columns = shape[len(shape)-1]
	}
	pick := func(i int) categories { return g.vocabulary[column{spec.Name, i % columns}] }
	// 0 and 1 suit token ids, token types and masks alike. Each row begins with a 1.
	whole := func(i int) int64 {
		if known := pick(i).numbers; len(known) > 0 && !isMask {
			return known[i/columns%len(known)]
		}
		if isMask || i%columns == 0 && (columns > 1 || i == 0) {
			return 1
		}
		return g.random.Int64N(2)
	}
	fraction := func(i int) float32 {
		if isMask || len(pick(i).numbers) > 0 {
			return float32(whole(i))
		}
		return 0.05 + 0.9*g.random.Float32()
	}
	name := spec.Name
	switch spec.Type {
	case tensor.Float32:
		return filled(name, shape, count, fraction), nil
	case tensor.Float64:
		return filled(name, shape, count, func(i int) float64 { return float64(fraction(i)) }), nil
	case tensor.Float16:
		return filled(name, shape, count, func(i int) tensor.F16 { return tensor.NewF16(fraction(i)) }), nil
	case tensor.BFloat16:
		return filled(name, shape, count, func(i int) tensor.BF16 { return tensor.NewBF16(fraction(i)) }), nil
	case tensor.Int64:
		return filled(name, shape, count, whole), nil
	case tensor.Int32:
		return filled(name, shape, count, func(i int) int32 { return int32(whole(i)) }), nil
	case tensor.String:
		return filled(name, shape, count, func(i int) string {
			words := pick(i).words
			if len(words) == 0 {
				words = []string{"0", "1"} // These also pass a Cast to a number.
			}
			return words[i/columns%len(words)]
		}), nil
	}
	// In any other type, a low byte of 0 or 1 is a valid element, on the little-endian machines that run ONNX Runtime.
	t := tensor.Zeros(name, spec.Type, shape...)
	if width := spec.Type.Bits() / 8; width > 0 {
		for i := range count {
			t.Bytes()[i*width] = byte(whole(i))
		}
	}
	return t, t.Err()
}

func filled[T tensor.Element](name string, shape []int, count int, element func(int) T) tensor.Tensor {
	data := make([]T, count)
	for i := range data {
		data[i] = element(i)
	}
	return tensor.New(name, data, shape...)
}
