// Package tensor holds the values that go into and come out of a model. It is pure Go.
//
// A [Tensor] is a small, immutable description of a slice: a name, a type and a
// shape. Making or reading one never copies the elements. Constructors do not
// return errors: a tensor that was made wrongly carries its error, which
// [Tensor.Err], [Data] and any model that is given the tensor report.
//
// These make and read each kind of value:
//
//   - Integers, floats, bools and strings: [New] and [Data]. [F16] and [BF16] are element types too.
//   - 8-bit floats, and integers of 4 or 2 bits: [FromBytes] and [Tensor.Bytes].
//   - A sequence: [NewSequence] and [Sequence].
//   - A map, or ZipMap's maps with one for each row: [NewMap], [Entries] and [Maps].
//   - An optional without a value: [None] and [Tensor.IsNone].
//
// A tensor may have 2⁵⁵ − 1 elements, and [Zeros] makes at most 256 GiB. ONNX Runtime has no complex tensors.
// It takes Float4E2M1 from version 1.24, and Float8E8M0, Int2 and Uint2 from 1.31.
package tensor

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"
)

// Tensor is a named array of elements in row-major order, or a sequence or map
// of such arrays. The zero Tensor is an unnamed [None].
type Tensor struct {
	// Every result allocates a Tensor, so its size decides how often a fast pipeline collects garbage.
	name   string
	ref    unsafe.Pointer // the first element, or a *rare; Tensors are the elements of a sequence or map
	isRare bool           // if so, the fields below are 0
	rank   uint8
	typ    int16
	count  uint32
	dims   [wholeRank]uint32
}

// New describes data as a tensor of the given shape, without copying it. No
// shape means a scalar.
func New[T Element](name string, data []T, shape ...int) Tensor {
	t := Tensor{name: name}
	if t.describe(TypeOf[T](), unsafe.Pointer(unsafe.SliceData(data)), shape) && t.size() != len(data) {
		t.fail(fmt.Errorf("shape %v needs %d elements, but the slice has %d", t.Shape(), t.size(), len(data)))
	}
	return t
}

// FromBytes describes data, in this machine's byte order, as a tensor of any
// fixed-width type, without copying it. data must be aligned for the type.
func FromBytes(name string, typ Type, data []byte, shape ...int) Tensor {
	t, first := Tensor{name: name}, unsafe.Pointer(unsafe.SliceData(data))
	switch {
	case !t.describe(typ, first, shape):
	case typ.Bits() == 0:
		t.fail(fmt.Errorf("a %v has no fixed width, so it cannot be made from bytes", typ))
	case typ.ByteSize(t.size()) != len(data):
		t.fail(fmt.Errorf("%v %v needs %d bytes, but the slice has %d", typ, t.Shape(), typ.ByteSize(t.size()), len(data)))
	case len(data) == 0:
		t.point(nil)
	case uintptr(first)&(alignment(typ)-1) != 0:
		t.fail(fmt.Errorf("the bytes of a %v must start at a multiple of %d; copy them into a tensor from Zeros", typ, alignment(typ)))
	}
	return t
}

func alignment(typ Type) uintptr {
	if typ == Complex64 {
		return 4
	}
	return uintptr(min(max(typ.Bits()/8, 1), 8))
}

// maxZerosBytes keeps an absurd shape from panicking in make.
const maxZerosBytes = 1 << 38

// Zeros allocates a tensor of zeros, or of empty strings, of at most 256 GiB.
func Zeros(name string, typ Type, shape ...int) Tensor {
	t := Tensor{name: name}
	switch {
	case !t.describe(typ, nil, shape):
	case typ != String && typ.Bits() == 0:
		t.fail(fmt.Errorf("%v is not an element type", typ))
	case typ.ByteSize(t.size()) > maxZerosBytes, typ == String && t.size() > maxZerosBytes/int(unsafe.Sizeof("")):
		t.fail(fmt.Errorf("%v %v is above the limit of 256 GiB", typ, t.Shape()))
	case typ == String:
		t.point(unsafe.Pointer(unsafe.SliceData(make([]string, t.size()))))
	default:
		words := make([]uint64, (typ.ByteSize(t.size())+7)/8) // Words are aligned for every type.
		t.point(unsafe.Pointer(unsafe.SliceData(words)))
	}
	return t
}

// None returns the empty value of an optional input or output. Its type is [Undefined].
func None(name string) Tensor { return Tensor{name: name} }

// Data returns t's elements without copying them, with cap == len. It is an
// error if T is not t's type.
func Data[T Element](t Tensor) ([]T, error) {
	if err := t.expect(TypeOf[T]()); err != nil {
		return nil, err
	}
	if t.size() == 0 {
		return []T{}, nil
	}
	return unsafe.Slice((*T)(t.first()), t.size()), nil
}

var errNone = errors.New("it holds no value")

func (t *Tensor) expect(typ Type) error {
	switch {
	case t.Err() != nil:
		return t.Err()
	case t.kind() == typ:
		return nil
	case t.kind() == Undefined:
		return fmt.Errorf("tensor %q: %w", t.name, errNone)
	}
	return fmt.Errorf("tensor %q holds %v, not %v", t.name, t.kind(), typ)
}

// Name returns the name of the input or output that t is meant for, or came from.
func (t Tensor) Name() string { return t.name }

// Type returns what t holds.
func (t Tensor) Type() Type { return t.kind() }

// Shape returns a copy of t's dimensions: none for a scalar, sequence or map.
func (t Tensor) Shape() []int { return t.AppendShape(make([]int, 0, t.Rank())) }

// AppendShape appends t's dimensions to dst, for callers that must not allocate.
func (t Tensor) AppendShape(dst []int) []int {
	if t.isRare || t.rank > wholeRank {
		for axis := range t.Rank() {
			dst = append(dst, t.highDim(axis))
		}
		return dst
	}
	for _, dim := range t.dims[:t.rank] {
		dst = append(dst, int(dim))
	}
	return dst
}

// Rank returns the number of axes.
func (t Tensor) Rank() int {
	if t.isRare {
		return len(t.rare().dims)
	}
	return int(t.rank)
}

// Dim returns the size of one axis, or 0 if t has no such axis.
func (t Tensor) Dim(axis int) int {
	if uint(axis) < uint(t.rank) && t.rank <= wholeRank {
		return int(t.dims[axis])
	}
	return t.highDim(axis)
}

// Len returns the number of elements, of a sequence's items or of a map's entries.
func (t Tensor) Len() int {
	if t.kind() == MapType && t.size() > 0 {
		return t.items()[0].size()
	}
	return t.size()
}

// Bytes returns the memory of t's elements without copying it. It is empty
// for a type without a fixed width.
func (t Tensor) Bytes() []byte { return unsafe.Slice((*byte)(t.first()), t.kind().ByteSize(t.size())) }

// Err returns what was wrong when t was made or looked up, or nil.
func (t Tensor) Err() error {
	if !t.isRare {
		return nil
	}
	return t.rare().err
}

// IsNone reports whether t is the empty value of an optional input or output.
func (t Tensor) IsNone() bool { return t.kind() == Undefined && t.Err() == nil }

// WithName returns t under another name, over the same elements. It feeds one
// model's output to another model's input.
func (t Tensor) WithName(name string) Tensor {
	t.name = name
	return t
}

// Header is a tensor's name, type and shape, without its elements.
type Header struct {
	name string
	rank uint8
	typ  int16
	dims [wholeRank]uint32
}

// Header returns t's header. ok is false unless t is valid, has a type of fixed width and has
// a usual shape: up to 7 axes, of which none is very long.
func (t Tensor) Header() (h Header, ok bool) {
	return Header{t.name, t.rank, t.typ, t.dims}, Type(t.typ).Bits() > 0
}

// Describes reports whether t has this header.
func (h *Header) Describes(t *Tensor) bool {
	return h.typ == t.typ && h.rank == t.rank && h.dims == t.dims && h.name == t.name
}

// Clone returns a deep copy of t, in ordinary Go memory.
func (t Tensor) Clone() Tensor {
	switch typ := t.kind(); {
	case t.size() == 0:
		t.point(nil)
	case typ == String:
		t.point(unsafe.Pointer(unsafe.SliceData(slices.Clone(unsafe.Slice((*string)(t.first()), t.size())))))
	case typ == SequenceType || typ == MapType:
		t.point(unsafe.Pointer(unsafe.SliceData(t.items().Clone())))
	default:
		// Appending skips make's zeroing. The allocator aligns a block of whole elements for them.
		t.point(unsafe.Pointer(unsafe.SliceData(append([]byte(nil), t.Bytes()...))))
	}
	return t
}

// String describes t without its elements, such as `"x" float32[1 64]`.
func (t Tensor) String() string {
	switch {
	case t.Err() != nil:
		return t.Err().Error()
	case t.kind() == Undefined:
		return fmt.Sprintf("%q none", t.name)
	case t.kind() == SequenceType || t.kind() == MapType:
		return fmt.Sprintf("%q %v of %d", t.name, t.kind(), t.Len())
	}
	return fmt.Sprintf("%q %v%v", t.name, t.kind(), t.Shape())
}

// List is a model's inputs or outputs, or the items of a sequence.
type List []Tensor

// Get returns the tensor with the given name. If there is none, the result's
// [Tensor.Err] and [Data] return an error that says so.
func (l List) Get(name string) Tensor {
	for i := range l {
		if l[i].name == name {
			return l[i]
		}
	}
	names := make([]string, len(l))
	for i := range l {
		names[i] = fmt.Sprintf("%q", l[i].name)
	}
	missing := Tensor{name: name}
	missing.fail(fmt.Errorf("not found in the list, which has [%s]", strings.Join(names, ", ")))
	return missing
}

// Clone returns a deep copy of l.
func (l List) Clone() List {
	clone := make(List, len(l))
	for i := range l {
		clone[i] = l[i].Clone()
	}
	return clone
}
