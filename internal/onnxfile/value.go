package onnxfile

import (
	"errors"
	"fmt"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// ParseValue decodes a file that holds one value of the kind that spec declares:
// an OptionalProto if spec.Optional is set, else a SequenceProto, MapProto or
// TensorProto by spec.Type. The result has spec's name and does not refer to data.
func ParseValue(data []byte, spec tensor.Spec) (tensor.Tensor, error) {
	parse := ParseTensor
	switch {
	case spec.Optional:
		parse = ParseOptional
	case spec.Type == tensor.SequenceType:
		parse = ParseSequence
	case spec.Type == tensor.MapType:
		parse = ParseMap
	}
	value, err := parse(data)
	return value.WithName(spec.Name), err
}

// ParseTensor decodes a TensorProto. The result does not refer to data.
func ParseTensor(data []byte) (tensor.Tensor, error) {
	return parseValue(data, "TensorProto", (*reader).tensorValue)
}

// ParseSequence decodes a SequenceProto. The result does not refer to data.
func ParseSequence(data []byte) (tensor.Tensor, error) {
	return parseValue(data, "SequenceProto", (*reader).sequenceValue)
}

// ParseOptional decodes an OptionalProto to its content, or to [tensor.None].
// The result does not refer to data.
func ParseOptional(data []byte) (tensor.Tensor, error) {
	return parseValue(data, "OptionalProto", (*reader).optionalValue)
}

// ParseMap decodes a MapProto whose values are single elements. The result does
// not refer to data.
func ParseMap(data []byte) (tensor.Tensor, error) {
	return parseValue(data, "MapProto", (*reader).mapValue)
}

func parseValue(data []byte, kind string, read func(*reader, span) tensor.Tensor) (tensor.Tensor, error) {
	r := &reader{data: data}
	value := read(r, span{0, len(data)})
	r.fail(value.Err())
	if r.err != nil {
		return tensor.Tensor{}, fmt.Errorf("not a valid %s: %w", kind, r.err)
	}
	return value, nil
}

func (r *reader) tensorValue(message span) tensor.Tensor {
	t := r.tensor(new(Tensor), message)
	if r.err != nil {
		return tensor.Tensor{}
	}
	value, err := t.Value()
	r.fail(err)
	if t.Storage == Raw {
		return value.Clone()
	}
	return value
}

// items reads a SequenceProto or an OptionalProto, which number their fields alike.
func (r *reader) items(message span) (name string, items tensor.List) {
	for f := range r.fields(message) {
		switch f.key {
		case 1<<3 | block:
			name = r.text(f)
		case 3<<3 | block:
			items = append(items, r.tensorValue(f.body))
		case 4<<3 | block:
			r.fail(errors.New("sparse values are not supported"))
		case 5<<3 | block:
			items = append(items, r.sequenceValue(f.body))
		case 6<<3 | block:
			items = append(items, r.mapValue(f.body))
		case 7<<3 | block:
			items = append(items, r.optionalValue(f.body))
		}
	}
	return name, items
}

func (r *reader) sequenceValue(message span) tensor.Tensor {
	name, items := r.items(message)
	return tensor.NewSequence(name, items...)
}

func (r *reader) optionalValue(message span) tensor.Tensor {
	name, items := r.items(message)
	if len(items) == 0 {
		return tensor.None(name)
	}
	if len(items) > 1 {
		r.fail(fmt.Errorf("an optional holds %d values", len(items)))
	}
	return items[0].WithName(name)
}

func (r *reader) mapValue(message span) tensor.Tensor {
	var (
		name     string
		keyType  tensor.Type
		intKeys  []int64
		textKeys []string
		values   tensor.List
	)
	for f := range r.fields(message) {
		switch f.key {
		case 1<<3 | block:
			name = r.text(f)
		case 2<<3 | varint:
			keyType = elementType(f.bits)
		case 3<<3 | varint, 3<<3 | block:
			intKeys = appendInts(r, intKeys, f)
		case 4<<3 | block:
			textKeys = append(textKeys, r.text(f))
		case 5<<3 | block:
			_, values = r.items(f.body)
		}
	}
	keys := tensor.New("", intKeys, len(intKeys))
	if keyType == tensor.String {
		keys = tensor.New("", textKeys, len(textKeys))
	}
	return tensor.NewMap(name, keys, r.joinElements(values))
}

// joinElements makes one tensor of a map's values. An empty map states no type,
// and is given float32.
func (r *reader) joinElements(values tensor.List) tensor.Tensor {
	typ := tensor.Float32
	if len(values) > 0 {
		typ = values[0].Type()
	}
	joined := tensor.Zeros("", typ, len(values))
	for i, value := range values {
		if joined.Err() != nil || value.Type() != typ || value.Len() != 1 || typ.Bits()%8 != 0 {
			r.fail(fmt.Errorf("a map's values must be single elements of one type, but value %d is %v", i, value))
			break
		}
		if texts, err := tensor.Data[string](joined); err == nil {
			text, _ := tensor.Data[string](value)
			copy(texts[i:], text)
		}
		copy(joined.Bytes()[typ.ByteSize(i):], value.Bytes())
	}
	return joined
}

// EncodeValue returns the file that [ParseValue] reads as t, given the same spec.
func EncodeValue(t tensor.Tensor, spec tensor.Spec) ([]byte, error) {
	switch {
	case t.Err() != nil:
		return nil, t.Err()
	case spec.Optional:
		spec.Optional = false
		if t.IsNone() {
			return encodeItems(t.Name(), spec)
		}
		return encodeItems(t.Name(), spec, t)
	case spec.Type == tensor.SequenceType:
		items, err := tensor.Sequence(t)
		if err != nil {
			return nil, err
		}
		return encodeItems(t.Name(), *spec.Elem, items...)
	case spec.Type == tensor.MapType:
		return encodeMap(t, *spec.Elem)
	}
	return NewTensor(t).encode(), nil
}

// encodeItems writes a SequenceProto or an OptionalProto. Each says what kind it holds, and has a field for each kind.
func encodeItems(name string, held tensor.Spec, items ...tensor.Tensor) (proto, error) {
	kind, field := int64(1), key(3)
	switch held.Type {
	case tensor.SequenceType:
		kind, field = 3, 5
	case tensor.MapType:
		kind, field = 4, 6
	}
	b := proto{}.optionalText(1, name).number(2, kind)
	for _, item := range items {
		content, err := EncodeValue(item, held)
		if err != nil {
			return nil, err
		}
		b = b.block(field, content)
	}
	return b, nil
}

func encodeMap(t tensor.Tensor, held tensor.Spec) (proto, error) {
	keys, values, err := tensor.Entries(t)
	if err != nil {
		return nil, err
	}
	b := proto{}.optionalText(1, t.Name()).number(2, int64(keys.Type()))
	if texts, err := tensor.Data[string](keys); err == nil {
		b = b.texts(4, texts)
	} else if ints, err := tensor.Data[int64](keys); err == nil {
		b = numbers(b, 3, ints)
	} else {
		return nil, err
	}
	scalars, size := make([]tensor.Tensor, values.Len()), values.Type().ByteSize(1)
	for i := range scalars {
		if texts, err := tensor.Data[string](values); err == nil {
			scalars[i] = tensor.New("", texts[i:i+1])
		} else {
			scalars[i] = tensor.FromBytes("", values.Type(), values.Bytes()[i*size:(i+1)*size])
		}
	}
	items, err := encodeItems("", held, scalars...)
	return b.block(5, items), err
}
