package guard_test

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/internal/testkit/opcases"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// trial is a case's inputs after some change, and how they reach its node.
type trial struct {
	inputs tensor.List
	change string
	form   form
}

type form string

const (
	direct    form = "as inputs"
	computed  form = "computed by the graph"
	constants form = "with constant weights"
)

func trialsOf(c opcases.Case) (trials []trial) {
	changes := slices.Concat([]tensor.List{c.Inputs}, withAxesOf(0, c.Inputs), withAxesOf(1, c.Inputs), withLongerAxes(c.Inputs), withOtherRanks(c.Inputs), withExtremeIntegers(c.Inputs))
	for _, form := range []form{direct, computed, constants} {
		seen := map[string]bool{}
		for _, inputs := range changes {
			if change := describe(inputs, c.Inputs); !seen[change] {
				seen[change], trials = true, append(trials, trial{inputs, change, form})
			}
		}
	}
	return trials
}

func describe(inputs, original tensor.List) string {
	var words []string
	for i, input := range inputs {
		word := strings.ReplaceAll(fmt.Sprint(input.Shape()), " ", ",")
		if input.Len() == original[i].Len() && !bytes.Equal(input.Bytes(), original[i].Bytes()) {
			word += fmt.Sprintf("=%x", input.Bytes()[:input.Type().ByteSize(1)])
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// withAxesOf gives a new size to each axis, each pair of equal axes, and all axes of each set of sizes.
func withAxesOf(newSize int, inputs tensor.List) (changed []tensor.List) {
	type place struct{ input, axis int }
	bySize := map[int][]place{}
	for i, input := range inputs {
		for axis, size := range input.Shape() {
			bySize[size] = append(bySize[size], place{i, axis})
		}
	}
	resize := func(places ...place) {
		list := slices.Clone(inputs)
		for _, p := range places {
			shape := list[p.input].Shape()
			shape[p.axis] = min(newSize, shape[p.axis])
			list[p.input] = tensor.Zeros(list[p.input].Name(), list[p.input].Type(), shape...)
			copy(list[p.input].Bytes(), inputs[p.input].Bytes())
		}
		changed = append(changed, list)
	}
	sizes := slices.Sorted(maps.Keys(bySize))
	for _, size := range sizes {
		for i, p := range bySize[size] {
			for _, other := range bySize[size][i:] {
				resize(p, other)
			}
		}
	}
	for set := range 1 << len(sizes) {
		var places []place
		for i, size := range sizes {
			if set>>i&1 != 0 {
				places = append(places, bySize[size]...)
			}
		}
		resize(places...)
	}
	return changed
}

// withLongerAxes makes each axis one longer, and twice as long.
func withLongerAxes(inputs tensor.List) (changed []tensor.List) {
	for i, input := range inputs {
		for axis, size := range input.Shape() {
			for _, longer := range []int{size + 1, 2 * size} {
				list, shape := slices.Clone(inputs), input.Shape()
				shape[axis] = longer
				list[i] = tensor.Zeros(input.Name(), input.Type(), shape...)
				copy(list[i].Bytes()[copy(list[i].Bytes(), input.Bytes()):], input.Bytes())
				changed = append(changed, list)
			}
		}
	}
	return changed
}

// withOtherRanks gives each input an axis more, an axis less and none.
func withOtherRanks(inputs tensor.List) (changed []tensor.List) {
	for i, input := range inputs {
		for _, shape := range [][]int{append([]int{1}, input.Shape()...), input.Shape()[min(1, input.Rank()):], nil} {
			list := slices.Clone(inputs)
			list[i] = tensor.Zeros(input.Name(), input.Type(), shape...)
			copy(list[i].Bytes(), input.Bytes())
			changed = append(changed, list)
		}
	}
	return changed
}

// withExtremeIntegers fills each integer input with extremes, also beside a first input of the lowest value.
func withExtremeIntegers(inputs tensor.List) (changed []tensor.List) {
	fill := func(list tensor.List, i int, v float64) tensor.List {
		list = slices.Clone(list)
		list[i] = opcases.Fill(list[i].Name(), list[i].Type(), list[i].Shape(), v)
		return list
	}
	lowest := func(i int) float64 { return -math.Exp2(float64(inputs[i].Type().Bits() - 1)) }
	isInteger := func(i int) bool { return strings.Contains(inputs[i].Type().String(), "int") }
	for i := range inputs {
		if !isInteger(i) {
			continue
		}
		for _, v := range []float64{0, -1, lowest(i), 1 << 20} {
			changed = append(changed, fill(inputs, i, v))
		}
		if i > 0 && isInteger(0) {
			changed = append(changed, fill(fill(inputs, 0, lowest(0)), i, -1))
		}
	}
	return changed
}

// model returns the graph of a trial, and its inputs.
func (trial trial) model(c opcases.Case) (m tm.Model, feeds tensor.List) {
	m = c.Model()
	for i, input := range trial.inputs {
		name, axes := input.Name(), slices.Repeat([]any{-1}, input.Rank())
		switch {
		case input.Rank() != c.Inputs[i].Rank() && !slices.Contains(c.Constants, name): // ORT would refuse a model that declared this.
			m.Inputs, feeds = append(m.Inputs, tm.AnyRank(name, input.Type())), append(feeds, input)
		case slices.Contains(c.Constants, name), trial.form == constants && i > 0:
			m.Initializers = append(m.Initializers, input)
		case trial.form == constants: // Only the axes that have changed are dynamic.
			for axis, size := range input.Shape() {
				if size == c.Inputs[i].Dim(axis) {
					axes[axis] = size
				}
			}
			fallthrough
		case trial.form == direct || input.Rank() == 0 || c.Opsets[""] < 10:
			m.Inputs, feeds = append(m.Inputs, tm.Spec(name, input.Type(), axes...)), append(feeds, input)
		default: // The request has no empty axis: a Slice makes those.
			whole, ends := input, tensor.Zeros(name+"/ends", tensor.Int64, input.Rank())
			if input.Len() == 0 {
				whole = c.Inputs[i]
			}
			for axis, size := range input.Shape() {
				opcases.Set(ends, axis, float64(size))
			}
			m.Inputs = append(m.Inputs, tm.Spec(name+"/whole", input.Type(), axes...), tm.Spec(ends.Name(), tensor.Int64, input.Rank()))
			m.Initializers = append(m.Initializers, tensor.Zeros(name+"/starts", tensor.Int64, input.Rank()))
			m.Nodes = slices.Insert(m.Nodes, 0, tm.Op("Slice", fmt.Sprintf("%s/whole %[1]s/starts %[1]s/ends", name), name))
			feeds = append(feeds, whole.WithName(name+"/whole"), ends)
		}
	}
	return m, feeds
}
