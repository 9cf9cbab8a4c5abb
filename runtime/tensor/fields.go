package tensor

import (
	"fmt"
	"math"
	"slices"
	"unsafe"
)

// Up to wholeRank axes get a word of Tensor.dims each. Up to packedRank, all but the first get half a word.
const wholeRank, packedRank = 4, 7

// rare describes a tensor that has an error, or does not fit a Tensor's own fields. Copies
// of the Tensor share it, so it never changes.
type rare struct {
	first unsafe.Pointer
	typ   Type
	count int
	dims  []int
	err   error
}

func (t *Tensor) rare() *rare { return (*rare)(t.ref) }

func (t *Tensor) kind() Type {
	if t.isRare {
		return t.rare().typ
	}
	return Type(t.typ)
}

func (t *Tensor) first() unsafe.Pointer {
	if t.isRare {
		return t.rare().first
	}
	return t.ref
}

func (t *Tensor) size() int {
	if t.isRare {
		return t.rare().count
	}
	return int(t.count)
}

// describe fills in a tensor that has only its name. It returns false, having failed it, for a bad shape.
func (t *Tensor) describe(typ Type, first unsafe.Pointer, shape []int) bool {
	count, ok := countElements(shape)
	t.set(typ, first, count, shape)
	if !ok {
		t.fail(shapeError(t.Shape()))
	}
	return ok
}

func (t *Tensor) set(typ Type, first unsafe.Pointer, count int, shape []int) {
	widest := uint64(count)
	for _, dim := range shape {
		widest |= uint64(dim)
	}
	packed := len(shape) > wholeRank
	if widest > math.MaxUint32 || typ != Type(int16(typ)) || packed && (len(shape) > packedRank || slices.Max(shape[1:]) > math.MaxUint16) {
		t.becomeRare(rare{first: first, typ: typ, count: count, dims: append([]int(nil), shape...)})
		return
	}
	t.ref, t.typ, t.count, t.rank = first, int16(typ), uint32(count), uint8(len(shape))
	for i, dim := range shape {
		if !packed || i == 0 {
			t.dims[i] = uint32(dim)
		} else {
			t.dims[(i+1)/2] |= uint32(dim) << (i % 2 * 16)
		}
	}
}

// highDim returns the size of an axis of a tensor that is rare or packed, or 0.
func (t *Tensor) highDim(axis int) int {
	switch {
	case t.isRare && uint(axis) < uint(len(t.rare().dims)):
		return t.rare().dims[axis]
	case uint(axis) >= uint(t.rank):
		return 0
	case axis == 0:
		return int(t.dims[0])
	}
	return int(uint16(t.dims[(axis+1)/2] >> (axis % 2 * 16)))
}

func (t *Tensor) becomeRare(r rare) { *t = Tensor{name: t.name, ref: unsafe.Pointer(&r), isRare: true} }

// point gives t other elements, as many as it had.
func (t *Tensor) point(first unsafe.Pointer) {
	if !t.isRare {
		t.ref = first
		return
	}
	moved := *t.rare()
	moved.first = first
	t.becomeRare(moved)
}

// fail empties t, so that nothing can read past the slice that it was given.
func (t *Tensor) fail(err error) {
	t.becomeRare(rare{typ: t.kind(), dims: t.Shape(), err: fmt.Errorf("tensor %q: %w", t.name, err)})
}
