package testmodel

import (
	"cmp"
	"fmt"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// External is a tensor whose data is in another file: see [Model.Files] and [Model.WithExternalData].
type External struct {
	Tensor   tensor.Tensor // gives the name, type and shape; its elements are not written
	Location string
	Offset   int64 // left out if 0
	Length   int64 // left out if 0 or -1
}

// Sparse is a tensor that is zero except at Indices. It has the name of Values.
type Sparse struct {
	Values  tensor.Tensor
	Indices tensor.Tensor
	Shape   []int
}

// ValueBytes returns t as the .pb files of ONNX's test cases hold a value of the type s:
// a TensorProto, SequenceProto, MapProto or OptionalProto.
func ValueBytes(t tensor.Tensor, s tensor.Spec) []byte { return must(onnxfile.EncodeValue(t, s)) }

func constant(t tensor.Tensor) *onnxfile.Tensor {
	check(t.Err())
	return onnxfile.NewTensor(t)
}

func (e External) build() *onnxfile.Tensor {
	t := constant(e.Tensor)
	t.Storage, t.Location, t.Offset, t.Length = onnxfile.External, e.Location, e.Offset, cmp.Or(e.Length, -1)
	return t
}

func (s Sparse) build() *onnxfile.SparseTensor {
	return &onnxfile.SparseTensor{Values: constant(s.Values), Indices: constant(s.Indices), Dims: s.Shape}
}

func each[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(fmt.Errorf("testmodel: %w", err))
	}
}
