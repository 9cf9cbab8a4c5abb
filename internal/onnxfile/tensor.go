package onnxfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"strconv"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Storage says where a tensor's elements are.
type Storage int

// The ways in which a file holds a tensor's elements.
const (
	Typed    Storage = iota // in the file, as a list of numbers or strings
	Raw                     // in the file, as little-endian bytes
	External                // in another file, as little-endian bytes
)

// Tensor describes a constant of a model, and where its elements are.
type Tensor struct {
	Name    string
	Type    tensor.Type
	Dims    []int
	Storage Storage
	// Location is the path of an External tensor's file, as the model gives it.
	Location string
	// Offset and Length give the bytes of a Raw tensor in the model's file, or of
	// an External one in its own, where Length is -1 if the model leaves it out.
	Offset, Length int64

	data     []byte
	parts    []span // one, unless the message was written in pieces
	raw      *span
	external bool
	entries  map[string]string
}

// The fields of a TensorProto that more than one function needs.
const (
	floatData    key = 4
	int32Data    key = 5
	stringData   key = 6
	int64Data    key = 7
	rawData      key = 9
	doubleData   key = 10
	uint64Data   key = 11
	externalData key = 13
	dataLocation key = 14
)

func (r *reader) tensor(t *Tensor, message span) *Tensor {
	t.data, t.parts = r.data, append(t.parts, message)
	for f := range r.fields(message) {
		switch f.key {
		case 1<<3 | varint, 1<<3 | block:
			t.Dims = appendInts(r, t.Dims, f)
		case 2<<3 | varint:
			t.Type = elementType(f.bits)
		case 8<<3 | block:
			t.Name = r.text(f)
		case rawData<<3 | block:
			t.raw = new(f.body)
		case externalData<<3 | block:
			r.entry(t, f.body)
		case dataLocation<<3 | varint:
			if code := int32(f.bits); code == 0 || code == 1 { // Protobuf skips an unknown code.
				t.external = code == 1
			}
		}
	}
	t.Storage, t.Location, t.Offset, t.Length = Typed, "", 0, 0
	switch {
	case t.external:
		t.Storage, t.Location = External, t.entries["location"]
		t.Offset, t.Length = r.size(t, "offset", 0), r.size(t, "length", -1)
	case t.raw != nil:
		t.Storage, t.Offset, t.Length = Raw, int64(t.raw.start), int64(t.raw.len())
	}
	return t
}

func (r *reader) entry(t *Tensor, message span) {
	var name, value string
	for f := range r.fields(message) {
		switch f.key {
		case 1<<3 | block:
			name = r.text(f)
		case 2<<3 | block:
			value = r.text(f)
		}
	}
	if t.entries == nil {
		t.entries = map[string]string{}
	}
	t.entries[name] = value
}

func (r *reader) size(t *Tensor, name string, absent int64) int64 {
	text := t.entries[name]
	if text == "" {
		return absent
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		r.fail(fmt.Errorf("tensor %q has the %s %.40q in %q, which is not a number from 0 to 2^63-1", t.Name, name, text, t.Location))
	}
	return n
}

// ByteSize returns the bytes that t's shape and type call for. It is an error if
// the shape is invalid or the type has no fixed width.
func (t *Tensor) ByteSize() (int, error) {
	count, err := tensor.Count(t.Dims)
	if err != nil {
		return 0, t.wrap(err)
	}
	if t.Type.Bits() == 0 {
		return 0, t.wrap(fmt.Errorf("%v has no fixed width", t.Type))
	}
	return t.Type.ByteSize(count), nil
}

func (t *Tensor) wrap(err error) error { return fmt.Errorf("tensor %q: %w", t.Name, err) }

// Value decodes a Raw or Typed tensor. The result is a view of the parsed bytes
// where their alignment allows, so it must not be written to or outlive them.
func (t *Tensor) Value() (tensor.Tensor, error) {
	switch t.Storage {
	case External:
		return tensor.Tensor{}, t.wrap(fmt.Errorf("its elements are in another file, %q", t.Location))
	case Raw:
		return t.ValueFrom(t.data[t.raw.start:t.raw.end])
	}
	return t.decodeTyped()
}

// ValueFrom describes raw as t's elements. It copies them only if they are misaligned.
func (t *Tensor) ValueFrom(raw []byte) (tensor.Tensor, error) {
	size, err := t.ByteSize()
	if err != nil {
		return tensor.Tensor{}, err
	}
	if size != len(raw) {
		return tensor.Tensor{}, t.wrap(fmt.Errorf("%v%v needs %d bytes, but it has %d", t.Type, t.Dims, size, len(raw)))
	}
	value := tensor.FromBytes(t.Name, t.Type, raw, t.Dims...)
	if value.Err() != nil {
		value = tensor.Zeros(t.Name, t.Type, t.Dims...)
		copy(value.Bytes(), raw)
	}
	return value, value.Err()
}

// typedField returns the field that lists elements of typ, its wire type, and
// how many bytes of the tensor each of its numbers gives.
func typedField(typ tensor.Type) (number, wire key, width int) {
	switch typ {
	case tensor.Float32, tensor.Complex64:
		return floatData, fixed32, 4
	case tensor.Float64, tensor.Complex128:
		return doubleData, fixed64, 8
	case tensor.Int64:
		return int64Data, varint, 8
	case tensor.Uint32, tensor.Uint64:
		return uint64Data, varint, typ.Bits() / 8
	case tensor.String:
		return stringData, block, 0
	}
	return int32Data, varint, max(typ.Bits()/8, 1) // Narrow elements come packed, a byte to a number.
}

// typedFields returns the fields that list t's elements, one at a time.
func (t *Tensor) typedFields(r *reader) iter.Seq[field] {
	number, wire, _ := typedField(t.Type)
	return func(yield func(field) bool) {
		for _, part := range t.parts {
			for f := range r.fields(part) {
				if (f.key == number<<3|wire || f.key == number<<3|block) && !yield(f) {
					return
				}
			}
		}
	}
}

var errElementCount = errors.New("the number of its elements disagrees with its shape")

func (t *Tensor) decodeTyped() (tensor.Tensor, error) {
	r := &reader{data: t.data}
	if t.Type == tensor.String {
		var texts []string
		for f := range t.typedFields(r) {
			texts = append(texts, r.text(f))
		}
		value := tensor.New(t.Name, texts, t.Dims...)
		return value, value.Err()
	}
	size, err := t.ByteSize()
	if err != nil {
		return tensor.Tensor{}, err
	}
	_, wire, width := typedField(t.Type)
	if size/width > len(t.data) { // Refuse before allocating for a shape that the file cannot fill.
		return tensor.Tensor{}, t.wrap(errElementCount)
	}
	value := tensor.Zeros(t.Name, t.Type, t.Dims...)
	rest := value.Bytes()
	var word [8]byte
	for f := range t.typedFields(r) {
		for bits := range r.numbers(f, wire) {
			if len(rest) < width {
				return tensor.Tensor{}, t.wrap(errElementCount)
			}
			if t.Type == tensor.Bool {
				bits = min(bits, 1)
			}
			binary.LittleEndian.PutUint64(word[:], bits)
			rest = rest[copy(rest, word[:width]):]
		}
	}
	if len(rest) > 0 {
		r.fail(errElementCount)
	}
	if r.err != nil {
		return tensor.Tensor{}, t.wrap(r.err)
	}
	return value, value.Err()
}

// Inline returns where t's elements lie in the model's file, if they lie there
// just as in memory and fit its shape. That holds for a Raw tensor, and for a
// Typed one whose floats are one packed list.
func (t *Tensor) Inline() (offset, length int64, ok bool) {
	size, err := t.ByteSize()
	if _, wire, _ := typedField(t.Type); err == nil && t.Storage == Typed && wire != varint {
		lists := 0
		for f := range t.typedFields(&reader{data: t.data}) {
			lists++
			if lists > 1 {
				return 0, 0, false
			}
			offset, length = int64(f.body.start), int64(f.body.len())
		}
		return offset, length, size > 0 && length == int64(size)
	}
	return t.Offset, t.Length, err == nil && t.Storage == Raw && t.Length == int64(size)
}
