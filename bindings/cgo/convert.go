package cgo

// #include "native.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// copyIn copies t into memory that ORT owns. A sequence shares its items' memory
// with the values that it is made from, so they cannot be wrapped.
func copyIn(t tensor.Tensor) (*C.OrtValue, error) {
	switch t.Type() {
	case tensor.SequenceType:
		items, err := tensor.Sequence(t)
		if err != nil {
			return nil, err
		}
		return copyContainer(C.KIND_SEQUENCE, items)
	case tensor.MapType:
		keys, values, err := tensor.Entries(t)
		if err != nil {
			return nil, err
		}
		return copyContainer(C.KIND_MAP, tensor.List{keys, values})
	}
	ptr, err := Loaded().allocator.newTensor(t.Type(), t.Shape())
	if err != nil {
		return nil, err
	}
	if err := fill(ptr, t); err != nil {
		C.ort_ReleaseValue(ptr)
		return nil, err
	}
	return ptr, nil
}

func copyContainer(kind C.int, items tensor.List) (*C.OrtValue, error) {
	parts := make([]*C.OrtValue, len(items))
	defer releaseValues(parts)
	var err error
	for i, item := range items {
		if parts[i], err = copyIn(item); err != nil {
			return nil, err
		}
	}
	var ptr *C.OrtValue
	err = check(C.ort_CreateValue(unsafe.SliceData(parts), C.size_t(len(parts)), kind, &ptr))
	return ptr, err
}

func releaseValues(values []*C.OrtValue) {
	for _, value := range values {
		C.ort_ReleaseValue(value)
	}
}

func fill(ptr *C.OrtValue, t tensor.Tensor) error {
	if t.Len() == 0 {
		return nil
	}
	if t.Type() != tensor.String {
		var data unsafe.Pointer
		if err := check(C.ort_GetTensorMutableData(ptr, &data)); err != nil {
			return err
		}
		copy(unsafe.Slice((*byte)(data), len(t.Bytes())), t.Bytes())
		return nil
	}
	elements, err := tensor.Data[string](t)
	if err != nil {
		return err
	}
	var text []byte
	lengths := make([]C.size_t, len(elements))
	for i, element := range elements {
		text, lengths[i] = append(text, element...), C.size_t(len(element))
	}
	return check(C.ortlane_fill_strings(ptr, (*C.char)(unsafe.Pointer(unsafe.SliceData(text))), &lengths[0], C.size_t(len(lengths))))
}

// layout is all that one crossing into C learns about a value.
type layout C.ortlane_layout

func layoutOf(ptr *C.OrtValue) (*layout, error) {
	l := new(C.ortlane_layout)
	return (*layout)(l), check(C.ortlane_inspect(ptr, l))
}

func (l *layout) valueType() (tensor.Type, error) {
	switch l.kind {
	case 0:
		return tensor.Undefined, nil
	case C.KIND_TENSOR:
		return goType(l._type), nil
	case C.KIND_SEQUENCE:
		return tensor.SequenceType, nil
	case C.KIND_MAP:
		return tensor.MapType, nil
	}
	return tensor.Undefined, errors.New("sparse and opaque values are not supported")
}

// dims may return l's own memory.
func (l *layout) dims() ([]int, error) {
	if l.rank <= C.INLINE_RANK {
		return unsafe.Slice((*int)(unsafe.Pointer(&l.shape)), l.rank), nil
	}
	shape := make([]int, l.rank)
	return shape, check(C.ortlane_shape(l.value, nativeShape(shape), l.rank))
}

func (l *layout) requireFixedWidth() error {
	typ, err := l.valueType()
	if err == nil && typ.Bits() == 0 {
		return fmt.Errorf("a value of type %v has no fixed-width elements; copy it with Tensor", typ)
	}
	return err
}

func (l *layout) view(name string) (tensor.Tensor, error) {
	if err := l.requireFixedWidth(); err != nil {
		return tensor.Tensor{}, err
	}
	if !l.on_host {
		memory, err := describeMemory(l.memory)
		return tensor.Tensor{}, errors.Join(fmt.Errorf("tensor %q is in %v, which the host cannot read; copy it from the device, or bind it to host memory", name, memory), err)
	}
	shape, err := l.dims()
	if err != nil {
		return tensor.Tensor{}, err
	}
	typ := goType(l._type)
	size, err := byteSize(typ, shape)
	if err != nil {
		return tensor.Tensor{}, err
	}
	t := tensor.FromBytes(name, typ, unsafe.Slice((*byte)(l.data), size), shape...)
	return t, t.Err()
}

func (l *layout) copyOut(name string) (tensor.Tensor, error) {
	typ, err := l.valueType()
	switch {
	case err != nil:
		return tensor.Tensor{}, err
	case l.kind == 0:
		return tensor.None(name), nil
	case typ == tensor.String:
		return l.copyStrings(name)
	case typ == tensor.MapType:
		return l.copyItem(name, -1, new(C.ortlane_item))
	case typ == tensor.SequenceType:
		items, scratch := make(tensor.List, l.size), new(C.ortlane_item)
		for i := range items {
			if items[i], err = l.copyItem("", i, scratch); err != nil {
				return tensor.Tensor{}, fmt.Errorf("item %d of %q: %w", i, name, err)
			}
		}
		t := tensor.NewSequence(name, items...)
		return t, t.Err()
	}
	view, err := l.view(name)
	return view.Clone(), err
}

// copyItem copies an item of a sequence, or with a negative index the map that l is.
// A row of ZipMap's output takes two crossings into C, or three with string keys.
func (l *layout) copyItem(name string, index int, item *C.ortlane_item) (tensor.Tensor, error) {
	defer C.ortlane_release_item(item)
	if err := check(C.ortlane_extract(l.value, C.int(index), defaultAllocator(), item)); err != nil {
		return tensor.Tensor{}, err
	}
	first, err := (*layout)(&item.parts[0]).copyOut("")
	if err != nil || !item.is_map {
		return first, err
	}
	values, err := (*layout)(&item.parts[1]).copyOut("")
	if err != nil {
		return tensor.Tensor{}, err
	}
	t := tensor.NewMap(name, first, values)
	return t, t.Err()
}

func (l *layout) copyStrings(name string) (tensor.Tensor, error) {
	shape, err := l.dims()
	if err != nil {
		return tensor.Tensor{}, err
	}
	count, err := tensor.Count(shape)
	if err != nil {
		return tensor.Tensor{}, err
	}
	elements := make([]string, count)
	if l.size > 0 {
		text, offsets := make([]byte, l.size), make([]C.size_t, count+1)
		if err := check(C.ort_GetStringTensorContent(l.value, unsafe.Pointer(&text[0]), l.size, &offsets[0], C.size_t(count))); err != nil {
			return tensor.Tensor{}, err
		}
		offsets[count] = l.size
		all := unsafe.String(&text[0], len(text))
		for i := range elements {
			elements[i] = all[offsets[i]:offsets[i+1]]
		}
	}
	return tensor.New(name, elements, shape...), nil
}
