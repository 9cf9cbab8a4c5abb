package serve_test

import (
	"fmt"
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
