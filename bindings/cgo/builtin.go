package cgo

// #include "native.h"
import "C"

import (
	"context"
	"fmt"
	"slices"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// ORT offers some things only through a session. The models here, of one node each,
// reach them. The numbers are fields of the ONNX format.

func number(field protowire.Number, value int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), uint64(value))
}

func message(field protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), slices.Concat(parts...))
}

func text(field protowire.Number, s string) []byte { return message(field, []byte(s)) }

// tensorOf is the TypeProto of a tensor of any shape.
func tensorOf(typ tensor.Type) []byte { return message(1, number(1, int(typ))) }

func modelOf(node, inputs, outputType []byte) []byte {
	const irVersion, opset = 8, 13
	output := message(12, text(1, "y"), message(2, outputType))
	graph := message(7, message(1, node, text(2, "y")), text(2, "ortlane"), inputs, output)
	return slices.Concat(number(1, irVersion), graph, message(8, number(2, opset)))
}

// identityModel passes the float32 tensor x on as y.
func identityModel() []byte {
	input := message(11, text(1, "x"), message(2, tensorOf(tensor.Float32)))
	return modelOf(slices.Concat(text(1, "x"), text(4, "Identity")), input, tensorOf(tensor.Float32))
}

// emptySequenceModel gives y, a sequence of no tensors of the given type.
func emptySequenceModel(typ tensor.Type) []byte {
	const integerAttribute = 2
	dtype := message(5, text(1, "dtype"), number(3, int(typ)), number(20, integerAttribute))
	return modelOf(slices.Concat(text(4, "SequenceEmpty"), dtype), nil, message(4, message(1, tensorOf(typ))))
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
