//go:build exports

package batchcheck

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// TestExports checks the models in the folder ORTLANE_EXPORTS, which testdata/export.py
// writes. It may also hold silero_vad.onnx, from the Python package silero-vad.
func TestExports(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(os.Getenv("ORTLANE_EXPORTS"), "*.onnx"))
	if len(paths) == 0 {
		t.Fatal("set ORTLANE_EXPORTS to a folder that testdata/export.py has filled")
	}
	for _, path := range paths {
		name := filepath.Base(path)
		t.Run(name, func(t *testing.T) {
			s := open(t, path)
			var requests []tensor.List
			isText := slices.Contains(s.Inputs[0].Axes, "sequence_length")
			if isText {
				if v := s.check(t); v.Batched == strings.Contains(name, "quantized") {
					t.Errorf("without PadAxis: batched is %v: %s", v.Batched, v.Reason)
				}
				s.PadAxis, requests = "sequence_length", sentences(s.Inputs, 9, 1, 23, 4)
			}
			if strings.HasPrefix(name, "silero") {
				for seed := range uint64(3) {
					requests = append(requests, tensor.List{
						testmodel.Random(seed, "input", 1, 576), testmodel.Random(seed, "state", 2, 1, 128), tensor.New("sr", []int64{16000}),
					})
				}
				s.BatchAxes, s.Example = map[string]int{"state": 1, "stateN": 1}, requests[0]
			}
			s.runs = 0
			v := s.check(t)
			t.Logf("%d runs; %+v", s.runs, v.Layout)
			if strings.Contains(name, "quantized") {
				if v.Batched || !strings.Contains(v.Reason, "DynamicQuantizeLinear") {
					t.Errorf("batched is %v: %s", v.Batched, v.Reason)
				}
				return
			}
			if !v.Batched || v.Padded != isText {
				t.Fatalf("batched is %v and padded is %v: %s", v.Batched, v.Padded, v.Reason)
			}
			if requests == nil {
				var err error
				if requests, err = s.requests(v.Layout); err != nil {
					t.Fatal(err)
				}
			}
			if err := s.disagreement(t, v.Layout, requests); err != nil {
				t.Error(err)
			}
		})
	}
}
