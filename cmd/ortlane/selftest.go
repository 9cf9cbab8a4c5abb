package main

import (
	"bytes"
	"context"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ortlane/ortlane/internal/compare"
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

// selfTestModel encodes y = Conv(MatMul(x, x), x), by the field numbers of ONNX's messages.
func selfTestModel() []byte {
	message := func(field protowire.Number, parts ...[]byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), bytes.Join(parts, nil))
	}
	number := func(field protowire.Number, n uint64) []byte {
		return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), n)
	}
	text := func(field protowire.Number, s string) []byte { return message(field, []byte(s)) }
	node := func(op, a, b, result string) []byte {
		return message(1, text(1, a), text(1, b), text(2, result), text(4, op))
	}
	floats := func(field protowire.Number, name string) []byte {
		return message(field, text(1, name), message(2, message(1, number(1, uint64(tensor.Float32)))))
	}
	const irVersion, opset = 8, 17
	graph := message(7, node("MatMul", "x", "x", "square"), node("Conv", "square", "x", "y"), text(2, "self-test"), floats(11, "x"), floats(12, "y"))
	return bytes.Join([][]byte{number(1, irVersion), graph, message(8, number(2, opset))}, nil)
}
