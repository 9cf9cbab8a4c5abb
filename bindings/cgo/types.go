package cgo

// #include "native.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// renumbered holds the element types whose number in ORT's C API is not ONNX's.
var renumbered = [...]struct {
	typ    tensor.Type
	native C.int
}{{tensor.Uint2, 24}, {tensor.Int2, 25}, {tensor.Float8E8M0, 26}}

func nativeType(typ tensor.Type) C.int {
	for _, r := range renumbered {
		if r.typ == typ {
			return r.native
		}
	}
	return C.int(typ)
}

func goType(native C.int) tensor.Type {
	for _, r := range renumbered {
		if r.native == native {
			return r.typ
		}
	}
	return tensor.Type(native)
}

// maxBytes is beyond any machine's memory, and far from overflowing an int.
const maxBytes = 1 << 48

// byteSize checks a tensor's type and shape. Strings count as no bytes.
func byteSize(typ tensor.Type, shape []int) (int, error) {
	count, err := tensor.Count(shape)
	switch {
	case err != nil:
		return 0, err
	case typ != tensor.String && typ.Bits() == 0:
		return 0, fmt.Errorf("%v is not an element type", typ)
	case count > maxBytes || typ.ByteSize(count) > maxBytes:
		return 0, fmt.Errorf("%v%v is above the limit of %d bytes", typ, shape, maxBytes)
	}
	return typ.ByteSize(count), nil
}

// nativeShape relies on a 64-bit int, without which maxBytes does not compile.
func nativeShape(shape []int) *C.int64_t {
	return (*C.int64_t)(unsafe.Pointer(unsafe.SliceData(shape)))
}

// takeSpec describes a type, and releases it.
func (c *calls) takeSpec(info *C.OrtTypeInfo) (spec tensor.Spec) {
	defer C.ort_ReleaseTypeInfo(info)
	var (
		kind  C.int
		inner *C.OrtTypeInfo
	)
	c.do(C.ort_GetOnnxTypeFromTypeInfo(info, &kind))
	switch kind {
	case C.KIND_OPTIONAL:
		var optional *C.OrtOptionalTypeInfo
		if c.do(C.ort_CastTypeInfoToOptionalTypeInfo(info, &optional)) && c.do(C.ort_GetOptionalContainedTypeInfo(optional, &inner)) {
			spec = c.takeSpec(inner)
			spec.Optional = true
		}
	case C.KIND_SEQUENCE:
		var sequence *C.OrtSequenceTypeInfo
		if c.do(C.ort_CastTypeInfoToSequenceTypeInfo(info, &sequence)) && c.do(C.ort_GetSequenceElementType(sequence, &inner)) {
			spec = tensor.Spec{Type: tensor.SequenceType, Elem: new(c.takeSpec(inner))}
		}
	case C.KIND_MAP:
		var (
			mapping *C.OrtMapTypeInfo
			key     C.int
		)
		if c.do(C.ort_CastTypeInfoToMapTypeInfo(info, &mapping)) && c.do(C.ort_GetMapKeyType(mapping, &key)) &&
			c.do(C.ort_GetMapValueType(mapping, &inner)) {
			spec = tensor.Spec{Type: tensor.MapType, Key: goType(key), Elem: new(c.takeSpec(inner))}
		}
	default: // Sparse tensors are described like dense ones; opaque types stay Undefined.
		var dense *C.OrtTensorTypeAndShapeInfo
		if c.do(C.ort_CastTypeInfoToTensorInfo(info, &dense)) && dense != nil {
			spec = c.tensorSpec(dense)
		}
	}
	return spec
}

// hasShapeAPI is the first version that tells a scalar from a tensor of unknown rank.
const hasShapeAPI = 24

func (c *calls) tensorSpec(info *C.OrtTensorTypeAndShapeInfo) tensor.Spec {
	var (
		typ  C.int
		rank C.size_t
	)
	c.do(C.ort_GetTensorElementType(info, &typ))
	c.do(C.ort_GetDimensionsCount(info, &rank))
	spec := tensor.Spec{Type: goType(typ)}
	if rank == 0 {
		spec.AnyRank = Loaded().apiVersion < hasShapeAPI || !bool(C.ort_TensorTypeAndShape_HasShape(info))
		return spec
	}
	spec.Shape, spec.Axes = make([]int, rank), make([]string, rank)
	names := make([]*C.char, rank)
	c.do(C.ort_GetDimensions(info, nativeShape(spec.Shape), rank))
	c.do(C.ort_GetSymbolicDimensions(info, &names[0], rank))
	for i, name := range names {
		spec.Shape[i], spec.Axes[i] = max(spec.Shape[i], -1), C.GoString(name)
	}
	return spec
}
