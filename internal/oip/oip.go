// Package oip holds what ortlane's uses of the Open Inference Protocol share: the names of types,
// a model's metadata, and the bytes of a tensor.
package oip

import (
	"fmt"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// LengthHeader gives the length of the JSON that comes before the tensors' bytes.
const LengthHeader = "Inference-Header-Content-Length"

// Platform is the protocol's name for ONNX Runtime.
const Platform = "onnx_onnxv1"

// datatypes has the protocol's names up to BYTES. It has none for the rest.
var datatypes = map[tensor.Type]string{
	tensor.Bool:  "BOOL",
	tensor.Uint8: "UINT8", tensor.Uint16: "UINT16", tensor.Uint32: "UINT32", tensor.Uint64: "UINT64",
	tensor.Int8: "INT8", tensor.Int16: "INT16", tensor.Int32: "INT32", tensor.Int64: "INT64",
	tensor.Float16: "FP16", tensor.Float32: "FP32", tensor.Float64: "FP64",
	tensor.String: "BYTES",

	tensor.BFloat16: "BF16", tensor.Complex64: "COMPLEX64", tensor.Complex128: "COMPLEX128",
	tensor.Float8E4M3FN: "FLOAT8E4M3FN", tensor.Float8E4M3FNUZ: "FLOAT8E4M3FNUZ",
	tensor.Float8E5M2: "FLOAT8E5M2", tensor.Float8E5M2FNUZ: "FLOAT8E5M2FNUZ",
	tensor.Float8E8M0: "FLOAT8E8M0", tensor.Float4E2M1: "FLOAT4E2M1",
	tensor.Uint4: "UINT4", tensor.Int4: "INT4", tensor.Uint2: "UINT2", tensor.Int2: "INT2",
	tensor.SequenceType: "SEQUENCE", tensor.MapType: "MAP", tensor.Undefined: "NONE",
}

var types = func() map[string]tensor.Type {
	types := make(map[string]tensor.Type, len(datatypes))
	for typ, name := range datatypes {
		types[name] = typ
	}
	return types
}()

// Datatype returns the protocol's name for typ.
func Datatype(typ tensor.Type) string { return datatypes[typ] }

// TypeOf is the inverse of [Datatype].
func TypeOf(datatype string) (tensor.Type, error) {
	typ, ok := types[datatype]
	if !ok {
		return 0, fmt.Errorf("unknown datatype %.40q; use a name such as FP32, INT64 or BYTES", datatype)
	}
	return typ, nil
}
