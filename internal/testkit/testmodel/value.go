package testmodel

import (
	"fmt"
	"strconv"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// External is a tensor whose data is in another file: see [Model.Files] and [Model.WithExternalData].
type External struct {
	Tensor   tensor.Tensor // gives the name, type and shape; its elements are not written
	Location string
	Offset   int64 // left out if 0
	Length   int64 // left out if 0
}

// Sparse is a tensor that is zero except at Indices. It has the name of Values.
type Sparse struct {
	Values  tensor.Tensor
	Indices tensor.Tensor
	Shape   []int
}

// ValueBytes returns t as the .pb files of ONNX's test cases hold a value of the type s:
// a TensorProto, SequenceProto, MapProto or OptionalProto.
func ValueBytes(t tensor.Tensor, s tensor.Spec) []byte {
	const tensorKind, sequenceKind, mapKind = 1, 3, 4
	// A sequence and an optional say what they hold in field 2, and have a field for each kind.
	container := func(held tensor.Spec, items ...tensor.Tensor) message {
		encode := func(item tensor.Tensor) message { return ValueBytes(item, held) }
		b := message{}.optionalString(1, t.Name())
		switch held.Type {
		case tensor.SequenceType:
			return repeated(b.int(2, sequenceKind), 5, items, encode)
		case tensor.MapType:
			return repeated(b.int(2, mapKind), 6, items, encode)
		}
		return repeated(b.int(2, tensorKind), 3, items, encode)
	}
	switch {
	case s.Optional:
		s.Optional = false
		if t.IsNone() {
			return container(s)
		}
		return container(s, t)
	case s.Type == tensor.SequenceType:
		return container(*s.Elem, must(tensor.Sequence(t))...)
	case s.Type == tensor.MapType:
		return encodeMap(t, s)
	}
	return encodeTensor(t)
}

func encodeMap(t tensor.Tensor, s tensor.Spec) message {
	keys, values, err := tensor.Entries(t)
	check(err)
	b := message{}.optionalString(1, t.Name()).int(2, int64(keys.Type()))
	if keys.Type() == tensor.String {
		b = b.strings(4, must(tensor.Data[string](keys)))
	} else {
		for _, key := range must(tensor.Data[int64](keys)) {
			b = b.int(3, key)
		}
	}
	scalars := make([]tensor.Tensor, values.Len())
	for i := range scalars {
		if size := values.Type().ByteSize(1); values.Type() != tensor.String {
			scalars[i] = tensor.FromBytes("", values.Type(), values.Bytes()[i*size:(i+1)*size])
		} else {
			scalars[i] = tensor.New("", must(tensor.Data[string](values))[i:i+1])
		}
	}
	return b.bytes(5, ValueBytes(tensor.NewSequence("", scalars...), SequenceOf("", *s.Elem)))
}

func encodeTensor(t tensor.Tensor) message {
	b := encodeHeader(t)
	if t.Type() == tensor.String {
		return b.strings(6, must(tensor.Data[string](t)))
	}
	return b.bytes(9, t.Bytes())
}

func encodeHeader(t tensor.Tensor) message {
	check(t.Err())
	return message{}.ints(1, t.Shape()).int(2, int64(t.Type())).optionalString(8, t.Name())
}

func (e External) encode() message {
	b := encodeHeader(e.Tensor).bytes(13, keyValue("location", e.Location))
	if e.Offset != 0 {
		b = b.bytes(13, keyValue("offset", strconv.FormatInt(e.Offset, 10)))
	}
	if e.Length != 0 {
		b = b.bytes(13, keyValue("length", strconv.FormatInt(e.Length, 10)))
	}
	const locationExternal = 1
	return b.int(14, locationExternal)
}

func (s Sparse) encode() message {
	return message{}.bytes(1, encodeTensor(s.Values)).bytes(2, encodeTensor(s.Indices)).ints(3, s.Shape)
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
