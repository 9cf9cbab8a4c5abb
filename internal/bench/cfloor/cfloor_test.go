package cfloor_test

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/internal/bench/cfloor"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestRunsExactlyAsOftenAsAskedAndAnswersRightly(t *testing.T) {
	x := testmodel.Random(1, "x", 5, 64)
	rows, _ := tensor.Data[float32](x)
	gather := testmodel.Model{Graph: testmodel.Graph{
		Inputs:  []tensor.Spec{testmodel.Spec("table", tensor.Float64, "n"), testmodel.Spec("ids", tensor.Int64, "m")},
		Outputs: []tensor.Spec{testmodel.Spec("picked", tensor.Float64, "m"), testmodel.Spec("negated", tensor.Int64, "m")},
		Nodes:   []testmodel.Node{testmodel.Op("Gather", "table ids", "picked"), testmodel.Op("Neg", "ids", "negated")},
	}}
	for name, c := range map[string]struct {
		model        testmodel.Model
		inputs, want tensor.List
	}{
		"mlp": {testmodel.Tiny(), tensor.List{x}, tensor.List{tensor.New("y", testmodel.EvalMLP(testmodel.Tiny(), rows), 5, 1)}},
		"two types": {
			gather,
			tensor.List{tensor.New("ids", []int64{2, 0}, 2), tensor.New("table", []float64{7, 8, 9}, 3)},
			tensor.List{tensor.New("picked", []float64{9, 7}, 2), tensor.New("negated", []int64{-2, 0}, 2)},
		},
	} {
		for _, threads := range []int{1, 3} {
			floor, err := cfloor.New(orttest.Library(t).Path(), c.model.Write(t), c.inputs, threads)
			if err != nil {
				t.Fatal(err)
			}
			total := 0
			for _, n := range []int{0, 1, 2, 1001} {
				total += n
				if err := floor.Run(n); err != nil || floor.Runs() != total {
					t.Fatalf("%s, %d threads: %d runs, want %d: %v", name, threads, floor.Runs(), total, err)
				}
			}
			got, err := floor.Outputs()
			if err == nil {
				err = orttest.Compare(got, c.want, 1e-5, 1e-4)
			}
			if err != nil {
				t.Errorf("%s, %d threads: %v", name, threads, err)
			}
			floor.Close()
			floor.Close()
			if floor.Run(1) == nil {
				t.Error("a closed floor ran")
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	library, model := orttest.Library(t).Path(), testmodel.Tiny().Write(t)
	x := testmodel.Random(1, "x", 1, 64)
	for want, c := range map[string]struct {
		model   string
		input   tensor.Tensor
		threads int
	}{
		"threads":       {model, x, 0},
		"absent.onnx":   {"absent.onnx", x, 1},
		"take a string": {model, tensor.New("x", []string{"a"}, 1), 1},
		"dimensions":    {model, testmodel.Random(1, "x", 1, 63), 2},
	} {
		if _, err := cfloor.New(library, c.model, tensor.List{c.input}, c.threads); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
}
