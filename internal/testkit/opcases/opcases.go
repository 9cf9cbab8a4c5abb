// Package opcases gives tests a valid call of nearly every operator that ONNX Runtime has.
package opcases

import (
	"fmt"
	"maps"
	"strings"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Case is one call of an operator.
type Case struct {
	Name   string
	Node   testmodel.Node
	Opsets map[string]int
	Inputs tensor.List // those of the node that are given
	// Constants names the inputs that must be initializers.
	Constants []string
}

// Model returns a graph of the case's node, with no inputs yet. Its outputs declare no type.
func (c Case) Model() testmodel.Model {
	m := testmodel.Model{Opsets: maps.Clone(c.Opsets), Graph: testmodel.Graph{Nodes: []testmodel.Node{c.Node}}}
	for _, name := range c.Node.Outputs {
		if name != "" {
			m.Outputs = append(m.Outputs, tensor.Spec{Name: name})
		}
	}
	return m
}

// Fill returns a tensor that repeats values, converted to typ.
func Fill(name string, typ tensor.Type, shape []int, values ...float64) tensor.Tensor {
	t := tensor.Zeros(name, typ, shape...)
	for i := range t.Len() {
		Set(t, i, values[i%len(values)])
	}
	return t
}

// Set changes element i of t. It ignores types that no case has.
func Set(t tensor.Tensor, i int, v float64) {
	switch t.Type() {
	case tensor.Float32:
		set(t, i, float32(v))
	case tensor.Float64:
		set(t, i, v)
	case tensor.Float16:
		set(t, i, tensor.NewF16(float32(v)))
	case tensor.Bool:
		set(t, i, v != 0)
	case tensor.String:
		set(t, i, strings.Repeat("a ", int(v)))
	case tensor.Int8, tensor.Uint8, tensor.Int16, tensor.Uint16, tensor.Int32, tensor.Uint32, tensor.Int64, tensor.Uint64:
		width := t.Type().ByteSize(1)
		copy(t.Bytes()[i*width:][:width], tensor.New("", []int64{int64(v)}).Bytes())
	}
}

func set[T tensor.Element](t tensor.Tensor, i int, v T) { must(tensor.Data[T](t))[i] = v }

func must[T any](v T, err error) T {
	if err != nil {
		panic(fmt.Errorf("opcases: %w", err))
	}
	return v
}
