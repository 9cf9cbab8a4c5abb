package serve_test

import (
	"errors"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve"
	"github.com/ortlane/ortlane/serve/repository"
)

func TestARemoteModelAnswersAsPlainORTDoes(t *testing.T) {
	floats := testmodel.Spec("x", tensor.Float32, "batch", 2)
	item := testmodel.AnyRank("", tensor.Float32)
	graph := func(in, out tensor.Spec, node testmodel.Node) testmodel.Model {
		return testmodel.Model{Opsets: map[string]int{"ai.onnx.ml": 1}, Graph: testmodel.Graph{Inputs: []tensor.Spec{in}, Outputs: []tensor.Spec{out}, Nodes: []testmodel.Node{node}}}
	}
	optional := testmodel.Optional(testmodel.Spec("x", tensor.Float32, 2))
	optionalOut := optional
	optionalOut.Name = "y"
	rt := open(t, nil)
	s := start(t, rt, serve.Config{})
	for name, c := range map[string]struct {
		model testmodel.Model
		input tensor.Tensor
	}{
		"a/b c":   {testmodel.Unary("Identity", tensor.String, "n"), tensor.New("x", []string{"", "é\xff"}, 2)},
		"scalar":  {testmodel.Unary("Not", tensor.Bool), tensor.New("x", []bool{true})},
		"half":    {testmodel.Unary("Identity", tensor.BFloat16, 1), tensor.New("x", []tensor.BF16{0x3fc0}, 1)},
		"zipmap":  {graph(floats, testmodel.SequenceOf("y", testmodel.MapOf("", tensor.Int64, testmodel.Spec("", tensor.Float32))), testmodel.Op("ai.onnx.ml.ZipMap", "x", "y", testmodel.Ints("classlabels_int64s", 7, 9))), testmodel.Random(1, "x", 3, 2)},
		"items":   {graph(testmodel.SequenceOf("x", item), testmodel.SequenceOf("y", item), testmodel.Op("Identity", "x", "y")), tensor.NewSequence("x", testmodel.Random(2, "", 2, 1), tensor.Zeros("", tensor.Float32, 0, 3))},
		"nothing": {graph(optional, optionalOut, testmodel.Op("Identity", "x", "y")), tensor.None("x")},
	} {
		local, remote := load(t, rt, name, c.model), s.connect(name, serve.ClientConfig{})
		if !reflect.DeepEqual(specNames(local.Outputs()), specNames(remote.Outputs())) {
			t.Errorf("%s: the outputs are %v, want %v", name, remote.Outputs(), local.Outputs())
		}
		want := must(orttest.Plain(t, c.model.Write(t)).Run(c.input))(t)
		if err := orttest.Compare(must(remote.Infer(t.Context(), c.input))(t), want, 0, 0); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	s.expect(400, "JSON cannot hold", "POST /v2/models/a%2Fb%20c/infer",
		`{"inputs":[{"name":"x","datatype":"BYTES","shape":[1],"parameters":{"binary_data_size":5}}]}`+"\x01\x00\x00\x00\xff", lengthHeader, "92")
}

func specNames(specs []tensor.Spec) (names []string) {
	for _, s := range specs {
		names = append(names, s.String())
	}
	return names
}

func TestAStreamOnARemoteModel(t *testing.T) {
	rt := open(t, nil)
	model := testmodel.MLP(1, 4, 8, 2)
	load(t, rt, "mlp", model)
	client := start(t, rt, serve.Config{MaxRequests: 32}).connect("mlp", serve.ClientConfig{Priority: runtime.PriorityLow, Outputs: []string{"y"}})
	const count, bad = 300, 17
	requests := make(chan runtime.Request[tensor.Tensor], count)
	for i := range count {
		x := testmodel.Random(uint64(i), "", 1, 4)
		if i == bad {
			x = testmodel.Random(0, "", 1, 5)
		}
		requests <- runtime.Request[tensor.Tensor]{Tag: x, Inputs: tensor.List{x}}
	}
	close(requests)
	done := 0
	for r := range runtime.Stream(t.Context(), client, requests, runtime.StreamConfig{}) {
		done++
		if done == bad+1 {
			if !errors.Is(r.Err, runtime.ErrInvalidInput) {
				t.Errorf("the bad request got %v", r.Err)
			}
			continue
		}
		want := tensor.New("y", testmodel.EvalMLP(model, must(tensor.Data[float32](r.Tag))(t)), 1, 2)
		if err := errors.Join(r.Err, orttest.Compare(r.Outputs, tensor.List{want}, 1e-5, 1e-5)); err != nil {
			t.Fatal(err)
		}
	}
	if done != count {
		t.Errorf("%d results for %d requests", done, count)
	}
}

func TestARepositorysVersions(t *testing.T) {
	rt, dir := open(t, nil), t.TempDir()
	testmodel.Unary("Neg", tensor.Float32, "batch", 2).WriteFile(t, filepath.Join(dir, "m/1/model.onnx"))
	testmodel.Unary("Abs", tensor.Float32, "batch", 2).WriteFile(t, filepath.Join(dir, "m/10/model.onnx"))
	models := must(repository.Open(t.Context(), rt, repository.Config{Poll: 10 * time.Millisecond, Logger: quiet}, dir))(t)
	t.Cleanup(func() { _ = models.Close() })
	s := start(t, rt, serve.Config{Repository: models})
	s.expect(200, `"versions":["1","10"]`, "GET /v2/models/m", "")
	s.expect(200, `"model_version":"10","outputs":[{"name":"y","datatype":"FP32","shape":[1,2],"data":[1,2]`, "POST /v2/models/m/infer", negRequest)
	s.expect(200, `"model_version":"1","outputs":[{"name":"y","datatype":"FP32","shape":[1,2],"data":[-1,-2]`, "POST /v2/models/m/versions/1/infer", negRequest)
	if _, version, err := s.connect("m", serve.ClientConfig{Version: "1"}).InferVersion(t.Context(), negInput); version != "1" {
		t.Errorf("version %q answered, with %v", version, err)
	}
	s.expect(404, "the newest is 10", "POST /v2/models/m/versions/..%2F1/infer", negRequest)
	s.expect(404, "not found", "POST /v2/repository/models/..%2F"+filepath.Base(dir)+"%2Fm/load", "")
	s.expect(200, "{}", "POST /v2/repository/models/m/unload", `{"parameters": {"unload_dependents": false}}`)
	s.expect(404, "unloaded", "GET /v2/models/m/ready", "")
	s.expect(200, `[{"name":"neg"`, "POST /v2/repository/index", `{"ready": true}`)
	s.expect(200, "true", "GET /v2/health/ready", "")
	s.expect(200, "{}", "POST /v2/repository/models/m/load", "")
	s.expect(200, `"model_version":"10"`, "POST /v2/models/m/infer", negRequest)
}
