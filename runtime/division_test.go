package runtime_test

import (
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Before ORT 1.25, a guessed 0 would end the process.
func TestLoadSurvivesAModelThatDividesByItsInput(t *testing.T) {
	for _, op := range []string{"Div", "Mod"} {
		model := testmodel.Unary(op, tensor.Int64, "batch", "length")
		model.Nodes = []testmodel.Node{testmodel.Op(op, "x x", "y")}
		request := tensor.New("x", []int64{3, 5, 7, 9}, 1, 4)
		for _, cfg := range []runtime.ModelConfig{{}, {PadAxis: "length", Example: tensor.List{request}}} {
			m, plain := load(t, model, cfg)
			inferLikePlain(t, m, plain, request)
		}
	}
}
