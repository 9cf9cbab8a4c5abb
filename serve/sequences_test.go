package serve_test

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve"
	"github.com/ortlane/ortlane/serve/internal/inference"
)

// withTotal adds the model "total", which sums what a sequence has been given.
func withTotal(t *testing.T, cfg runtime.ModelConfig) *runtime.Runtime {
	spec := func(name string) tensor.Spec { return testmodel.Spec(name, tensor.Uint8, "batch", 2) }
	rt := open(t, nil)
	cfg.Name, cfg.State = "total", map[string]string{"h0": "hn"}
	must(rt.LoadBytes(t.Context(), testmodel.Model{Graph: testmodel.Graph{
		Inputs: []tensor.Spec{spec("x"), spec("h0")}, Outputs: []tensor.Spec{spec("y"), spec("hn")},
		Nodes: []testmodel.Node{testmodel.Op("Add", "x h0", "y"), testmodel.Op("Identity", "y", "hn")},
	}}.Bytes(), cfg))(t)
	return rt
}

func (s server) step(wantCode int, says, parameters, more string) {
	s.Helper()
	s.expect(wantCode, says, "POST /v2/models/total/infer",
		fmt.Sprintf(`{"parameters": {%s}, %s "inputs": [{"name": "x", "datatype": "UINT8", "shape": [1, 2], "data": [1, 2]}]}`, parameters, more))
}

const begin, finish = `, "sequence_start": true`, `, "sequence_end": true`

func TestSequences(t *testing.T) {
	s := start(t, withTotal(t, runtime.ModelConfig{MaxSequences: 2, RejectWhenFull: true}), serve.Config{})
	const number, text, third = `"sequence_id": 7`, `"sequence_id": "7"`, `"sequence_id": 8`
	s.step(400, "no open sequence", number, "")
	s.step(200, "[1,2]", number+begin, "")
	s.step(200, "[1,2]", text+begin, "")
	s.step(429, "MaxSequences", third+begin, "")
	s.step(400, "cannot be", number+`, "priority": -1`, "")
	s.step(200, "[2,4]", number, "")
	s.step(200, "[3,6]", number+finish, "")
	s.step(400, "no open sequence", number, "")
	s.step(200, "[1,2]", third+begin+finish, "")
	s.step(200, "[2,4]", text, "")
	s.step(200, "[1,2]", text+begin, "")
	s.step(400, "has ended", text, `"outputs": [{"name": "hn"}],`)
	s.step(400, "no open sequence", text, "")
}

func TestTheServersLimitOnSequences(t *testing.T) {
	s := start(t, withTotal(t, runtime.ModelConfig{}), serve.Config{MaxSequences: 1})
	s.expect(400, "no sequences", inferNeg, strings.Replace(negRequest, "{", `{"parameters": {"sequence_id": 1`+begin+"},", 1))
	s.step(200, "[1,2]", `"sequence_id": 1`+begin, "")
	s.step(429, "1 sequences open", `"sequence_id": 2`+begin, "")
	s.step(200, "[1,2]", `"sequence_id": 1`+begin+finish, "")
	s.step(200, "[1,2]", `"sequence_id": 2`+begin+finish, "")
}

func TestAnIdleSequenceEnds(t *testing.T) {
	s := start(t, withTotal(t, runtime.ModelConfig{MaxSequences: 1}), serve.Config{SequenceTimeout: 10 * time.Millisecond})
	s.step(200, "[1,2]", `"sequence_id": 1`+begin, "")
	s.step(200, "[1,2]", `"sequence_id": 2`+begin+finish, "") // waits for the first one's place
	s.step(400, "no open sequence", `"sequence_id": 1`, "")
}

func TestAStreamKeepsASequencesOrder(t *testing.T) {
	s := start(t, withTotal(t, runtime.ModelConfig{}), serve.Config{})
	stream := grpcClient[inference.StreamInferResponse](s, "ModelStreamInfer").CallBidiStream(t.Context())
	defer stream.CloseResponse() //nolint:errcheck // The stream has ended.
	const steps = 100
	for i := range steps {
		request := message("total", "UINT8", nil, []byte{1, byte(i)})
		request.Parameters = map[string]*inference.Parameter{
			"sequence_id":    {Value: &inference.Parameter_Int64Param{Int64Param: 1}},
			"sequence_start": {Value: &inference.Parameter_BoolParam{BoolParam: i == 0}},
			"sequence_end":   {Value: &inference.Parameter_BoolParam{BoolParam: i == steps-1}},
		}
		if err := stream.Send(request); err != nil {
			t.Fatal(err)
		}
	}
	_ = stream.CloseRequest()
	for i := range steps {
		answer := must(stream.Receive())(t)
		if raw := answer.InferResponse.RawOutputContents; len(raw) != 1 || raw[0][0] != byte(i+1) || raw[0][1] != byte(i*(i+1)/2) {
			t.Fatalf("step %d got %v", i, answer)
		}
	}
}

func TestAStatefulModelIsDescribedByItsStep(t *testing.T) {
	s := start(t, withTotal(t, runtime.ModelConfig{}), serve.Config{})
	s.expect(200, `"inputs":[{"name":"x","datatype":"UINT8","shape":[-1,2],"axes":["batch",""]}],"outputs":[{"name":"y","datatype":"UINT8","shape":[-1,2],"axes":["batch",""]}]}`, "GET /v2/models/total", "")
	s.expect(200, `"sequence_batching":{}`, "GET /v2/models/total/config", "")
	s.expect(200, `"dims":[2]}]}`, "GET /v2/models/neg/config", "")
	s.step(400, "send a sequence_id", "", "")
}

func TestADecodersSequence(t *testing.T) {
	rt, decoder := open(t, nil), testmodel.Decoder{Seed: 1, Context: 16}
	model := load(t, rt, "decoder", decoder.Model())
	s := start(t, rt, serve.Config{})
	s.expect(200, fmt.Sprintf(`"max_batch_size":0,"input":[{"name":"input_ids","data_type":"TYPE_INT64","dims":[1,-1]}],`+
		`"output":[{"name":"logits","data_type":"TYPE_FP32","dims":[1,1,%d]}]`, testmodel.DecoderVocabulary), "GET /v2/models/decoder/config", "")
	var answer struct{ Outputs []struct{ Data []float64 } }
	for i, step := range []string{`"shape": [1, 2], "data": [5, 6]`, `"shape": [1, 1], "data": [7]`} {
		_, text := s.call("POST /v2/models/decoder/infer",
			fmt.Sprintf(`{"parameters": {"sequence_id": 1, "sequence_start": %v, "sequence_end": %v}, "inputs": [{"name": "input_ids", "datatype": "INT64", %s}]}`, i == 0, i == 1, step))
		if json.Unmarshal([]byte(text), &answer) != nil || len(answer.Outputs) != 1 {
			t.Fatalf("step %d got %.300s", i, text)
		}
	}
	whole := must(tensor.Data[float32](must(model.Infer(t.Context(), decoder.Prompt([]int64{5, 6, 7})...))(t).Get("logits")))(t)
	got, want := answer.Outputs[0].Data, whole[len(whole)-testmodel.DecoderVocabulary:]
	if !slices.EqualFunc(got, want, func(a float64, b float32) bool { return math.Abs(a-float64(b)) < 1e-4 }) {
		t.Errorf("the steps gave %v, and the whole text gives %v", got, want)
	}
}

// A stream's client does not wait for a step's answer, so it cannot make up for one that fails.
func TestNoStepOfAStreamFollowsOneThatFailed(t *testing.T) {
	s := start(t, withTotal(t, runtime.ModelConfig{}), serve.Config{})
	for _, datatype := range []string{"INT8", "unknown"} { // refused by the model, and before it
		stream := grpcClient[inference.StreamInferResponse](s, "ModelStreamInfer").CallBidiStream(t.Context())
		steps := []struct {
			datatype string
			start    bool
			says     string
		}{{"UINT8", true, ""}, {datatype, false, "has ended"}, {"UINT8", false, "no open sequence"}, {"UINT8", true, ""}}
		for _, step := range steps {
			request := message("total", step.datatype, nil, []byte{1, 2})
			request.Parameters = map[string]*inference.Parameter{
				"sequence_id":    {Value: &inference.Parameter_Int64Param{Int64Param: 1}},
				"sequence_start": {Value: &inference.Parameter_BoolParam{BoolParam: step.start}},
			}
			if err := stream.Send(request); err != nil {
				t.Fatal(err)
			}
		}
		_ = stream.CloseRequest()
		for i, step := range steps {
			if got := must(stream.Receive())(t).ErrorMessage; !strings.Contains(got, step.says) || (got == "") != (step.says == "") {
				t.Errorf("%s: step %d got the error %q, want %q", datatype, i, got, step.says)
			}
		}
		_ = stream.CloseResponse()
	}
}
