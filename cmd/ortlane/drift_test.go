package main

import (
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
)

func rowsOfWidth(t *testing.T, width int) string {
	return fileWith(t, "rows.jsonl", `{"x": [1`+strings.Repeat(", 0.5", width-1)+"]}\n"+`{"x": [-2`+strings.Repeat(", -1", width-1)+"]}\n")
}

func TestDrift(t *testing.T) {
	model, rows := testmodel.MLP(1, 256, 256).Write(t), rowsOfWidth(t, 256)
	r := reportOf[driftReport](t, 0, "drift", model, "-i", rows)
	if y := r.Outputs[0]; r.Requests != 2 || r.Int8Weights != 256*256 || y.Changed != 2 || y.Vectors != 2 || y.WorstCosine < 0.999 || y.MeanCosine >= 1 {
		t.Errorf("got %+v", r)
	}
	expect(t, 0, []string{"drift", model, "-i", rows}, "65,536 weights", "cosine 0.9999", "of 2 vectors")
	expect(t, 0, []string{"drift", testmodel.Tiny().Write(t), "-i", rowsOfWidth(t, 64)}, "int8 changes nothing", "changed in 0 requests")
	expect(t, 2, []string{"drift", model}, "--input")
	expect(t, 2, []string{"drift", model, "-i", rows, "--precision", "exact"}, "both precisions")
}

func TestPrecisionReachesTheModelAndTheSnippet(t *testing.T) {
	expect(t, 0, []string{"inspect", testmodel.Ranker().Write(t), "--precision", "int8"}, "the model runs in int8", "Precision: runtime.PrecisionInt8")
}
