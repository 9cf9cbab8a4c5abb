package cgo

// #include "native.h"
import "C"

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// ORT offers some things only through a session. The models here, of one node each, reach them.

func modelOf(node *onnxfile.Node, output tensor.Spec, inputs ...tensor.Spec) []byte {
	const opset = 13
	node.Outputs, output.Name = []string{"y"}, "y"
	graph := onnxfile.Graph{Name: "ortlane", Nodes: []*onnxfile.Node{node}, Inputs: inputs, Outputs: []tensor.Spec{output}}
	return graph.Encode(opset)
}

// identityModel passes the float32 tensor x on as y.
func identityModel() []byte {
	x := tensor.Spec{Name: "x", Type: tensor.Float32, AnyRank: true}
	return modelOf(&onnxfile.Node{OpType: "Identity", Inputs: []string{"x"}}, x, x)
}

// emptySequenceModel gives y, a sequence of no tensors of the given type.
func emptySequenceModel(typ tensor.Type) []byte {
	dtype := &onnxfile.Attribute{Name: "dtype", Type: onnxfile.AttrInt, Int: int64(typ)}
	y := tensor.Spec{Type: tensor.SequenceType, Elem: &tensor.Spec{Type: typ, AnyRank: true}}
	return modelOf(&onnxfile.Node{OpType: "SequenceEmpty", Attributes: []*onnxfile.Attribute{dtype}}, y)
}

// newBuiltin loads one of the models above. e must be alive, but need not be open.
func (e *Env) newBuiltin(model []byte, opts SessionOptions) (*Session, error) {
	opts.IntraOpThreads, opts.Optimization, opts.LogLevel = 1, OptimizeNone, LogFatal
	return e.buildSession(context.Background(), &opts, func(_ *Session, options *C.OrtSessionOptions, out **C.OrtSession) *C.OrtStatus {
		return C.ort_CreateSessionFromArray(e.ptr, unsafe.Pointer(&model[0]), C.size_t(len(model)), options, out)
	})
}

// newEmptySequence makes an empty sequence of the type that the input p takes.
func (s *Session) newEmptySequence(p *port) (*Value, error) {
	if p.Type != tensor.SequenceType || p.Elem.Type <= tensor.Undefined {
		return nil, fmt.Errorf("input %v cannot be an empty sequence: only a sequence of tensors can", p.Spec)
	}
	maker, err := s.env.newBuiltin(emptySequenceModel(p.Elem.Type), SessionOptions{DisableCPUArena: true})
	if err != nil {
		return nil, fmt.Errorf("make an empty sequence for input %q: %w", p.Name, err)
	}
	defer maker.Close()
	values, err := maker.fetch(context.Background(), RunConfig{}, &feed{}, maker.outputs)
	if err != nil {
		releaseValues(values)
		return nil, fmt.Errorf("make an empty sequence for input %q: %w", p.Name, err)
	}
	return adopt(values[0]), nil
}
