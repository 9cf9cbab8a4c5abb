//go:build conformance

package batchcheck

import (
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/runtime/internal/batchcheck/proof"
	"github.com/ortlane/ortlane/runtime/tensor"
)

var casesDir = flag.String("cases", "", "a folder of ONNX's test cases")

// TestOperatorCases tries the rule of every operator on ONNX's own cases, taking each axis
// of the first input for the rows. Where the proof agrees, a row's answer must depend
// neither on its company nor on its place.
func TestOperatorCases(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(*casesDir, "*", "model.onnx"))
	env, proved, refused := orttest.Env(t), 0, 0
	for _, path := range paths {
		file, inputs, err := readCase(path)
		if err != nil || len(inputs) == 0 {
			continue
		}
		session, err := env.NewSession(t.Context(), path, cgo.SessionOptions{IntraOpThreads: 1})
		if err != nil {
			continue
		}
		run := func(inputs tensor.List) (tensor.List, error) { return session.Run(t.Context(), inputs, nil) }
		for _, axes := range readings(inputs) {
			plan, err := proveCase(file, inputs, axes)
			if err != nil {
				refused++
				continue
			}
			proved++
			if err := rowsStayApart(plan, inputs, run); err != nil {
				t.Errorf("%s with the rows on %v: %v", filepath.Base(filepath.Dir(path)), axes, err)
			}
		}
		session.Close()
	}
	t.Logf("%d cases: %d choices of axes proved, %d refused", len(paths), proved, refused)
	if proved == 0 {
		t.Error("give -cases a folder whose folders hold model.onnx and test_data_set_0")
	}
}

func readCase(path string) (*onnxfile.Model, tensor.List, error) {
	file, err := onnxfile.Parse(must(os.ReadFile(path)))
	if err != nil {
		return nil, nil, err
	}
	var inputs tensor.List
	for i, spec := range file.Graph.Inputs {
		data, err := os.ReadFile(filepath.Join(filepath.Dir(path), "test_data_set_0", fmt.Sprintf("input_%d.pb", i)))
		if err != nil {
			break // The others have initializers.
		}
		input, err := onnxfile.ParseValue(data, spec)
		if err != nil || spec.Optional || !layout.Divisible(input.Type()) {
			return nil, nil, fmt.Errorf("input %v cannot hold rows", spec)
		}
		inputs = append(inputs, input.WithName(spec.Name))
	}
	return file, inputs, nil //nolint:nilerr // A missing file ends the inputs.
}

// readings lists ways to find rows in inputs: on an axis of the first alone, and also on
// those of the others that have its size and its place from either end.
func readings(inputs tensor.List) (all [][]layout.Axes) {
	for axis, rows := range inputs[0].Shape() {
		if rows < 2 || inputs[0].Len() == 0 {
			continue
		}
		alone, left, right := allShared(len(inputs)), allShared(len(inputs)), allShared(len(inputs))
		alone[0].Batch = axis
		for i, input := range inputs {
			if input.Dim(axis) == rows {
				left[i].Batch = axis
			}
			if at := input.Rank() - inputs[0].Rank() + axis; at >= 0 && input.Dim(at) == rows {
				right[i].Batch = at
			}
		}
		all = append(all, slices.CompactFunc([][]layout.Axes{alone, left, right}, slices.Equal)...)
	}
	return all
}

// proveCase forgets the case's declared shapes, and takes its inputs without rows for constants.
func proveCase(file *onnxfile.Model, inputs tensor.List, axes []layout.Axes) (layout.Layout, error) {
	graph, edited := *file.Graph, *file
	graph.ValueInfo, graph.Outputs, graph.Initializers, edited.Graph = nil, nil, slices.Clone(graph.Initializers), &graph
	m := proof.Model{File: &edited, Outputs: file.Graph.Outputs}
	m.Constant = func(c *onnxfile.Tensor) (tensor.Tensor, error) { return inputs.Get(c.Name), nil }
	for i, input := range inputs {
		shared := axes[i].Batch == layout.Shared
		m.Inputs = append(m.Inputs, tensor.Spec{Name: input.Name(), Type: input.Type(), Shape: input.Shape(), Optional: shared})
		if shared {
			graph.Initializers = append(graph.Initializers, &onnxfile.Tensor{Name: input.Name(), Type: input.Type(), Dims: input.Shape(), Storage: onnxfile.External})
		}
	}
	return proof.Prove(m, layout.Layout{Batched: true, Inputs: axes})
}

func rowsStayApart(plan layout.Layout, inputs tensor.List, run func(tensor.List) (tensor.List, error)) error {
	outputs, err := run(inputs)
	if err != nil {
		return nil //nolint:nilerr // ORT cannot run this case.
	}
	rows := inputs[0].Dim(plan.Inputs[0].Batch)
	for _, company := range []float32{0.75, float32(math.NaN())} {
		// The last row goes first, before copies of it whose floats are replaced.
		moved := slices.Clone(inputs)
		for i, input := range inputs {
			if plan.Inputs[i].Batch == layout.Shared {
				continue
			}
			row := must(layout.Cut(input, plan.Inputs[i], rows-1, 1, 0))
			other := row.Clone()
			floats, _ := tensor.Data[float32](other)
			copy(floats, slices.Repeat([]float32{company}, len(floats)))
			moved[i] = must(layout.Join(append(tensor.List{row}, slices.Repeat(tensor.List{other}, rows-1)...), plan.Inputs[i], rows, 0))
		}
		answers, err := run(moved)
		if err != nil {
			continue // A failed batch is retried in halves.
		}
		for k, axes := range plan.Outputs {
			if !axes.Holds(outputs[k], rows, 0) {
				return fmt.Errorf("output %v has no rows on axis %d", outputs[k], axes.Batch)
			}
			got, want := must(layout.Cut(answers[k], axes, 0, 1, 0)), must(layout.Cut(outputs[k], axes, rows-1, 1, 0))
			if err := near(tensor.List{got}, tensor.List{want}); err != nil {
				return fmt.Errorf("beside rows of %v: %w", company, err)
			}
		}
	}
	return nil
}
