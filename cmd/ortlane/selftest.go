package main

import (
	"context"
	"errors"

	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// selfTest runs a matrix product and a convolution, which on a GPU need cuBLAS and cuDNN.
func selfTest(ctx context.Context, config runtime.Config) (err error) {
	rt, err := runtime.Open(ctx, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	model, err := rt.LoadBytes(ctx, selfTestModel(), runtime.ModelConfig{Name: "self-test"})
	if err != nil {
		return err
	}
	got, err := model.Infer(ctx, tensor.New("x", []float32{1, 2, 3, 4}, 1, 1, 2, 2))
	if err != nil {
		return err
	}
	// x·x is [[7 10] [15 22]], and the convolution weighs those by x.
	return compare.Lists(got, tensor.List{tensor.New("y", []float32{7*1 + 10*2 + 15*3 + 22*4}, 1, 1, 1, 1)}, 0, 1e-3)
}

// selfTestModel is y = Conv(MatMul(x, x), x).
func selfTestModel() []byte {
	const opset = 17
	graph := onnxfile.Graph{
		Name:    "self-test",
		Inputs:  []tensor.Spec{{Name: "x", Type: tensor.Float32, AnyRank: true}},
		Outputs: []tensor.Spec{{Name: "y", Type: tensor.Float32, AnyRank: true}},
		Nodes: []*onnxfile.Node{
			{OpType: "MatMul", Inputs: []string{"x", "x"}, Outputs: []string{"square"}},
			{OpType: "Conv", Inputs: []string{"square", "x"}, Outputs: []string{"y"}},
		},
	}
	return graph.Encode(opset)
}
