package weightcache

import (
	"fmt"
	"io/fs"
	"sync"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// File is one reference to a mapping. The slices and tensors that it gives are
// views of read-only pages: writing to one, or reading one after Close, crashes
// the process.
type File struct {
	name string

	mu    sync.RWMutex
	entry *entry // nil once closed
}

// Weight says where a tensor lies in a file.
type Weight struct {
	Name   string
	Type   tensor.Type
	Shape  []int
	Offset int64
	Length int64 // in bytes; 0 takes it from Type and Shape
}

// Name returns the path or name by which this reference was asked for.
func (f *File) Name() string { return f.name }

// use calls do while the mapping is sure to exist.
func (f *File) use(do func(*entry) error) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.entry == nil {
		return fs.ErrClosed
	}
	return do(f.entry)
}

// ID returns a number that is equal for two Files only if they share a mapping,
// and is never used again. It is 0 after Close.
func (f *File) ID() (id uint64) {
	_ = f.use(func(e *entry) error { id = e.id; return nil })
	return id
}

// Bytes returns the whole file, or nil after Close.
func (f *File) Bytes() (data []byte) {
	_ = f.use(func(e *entry) error { data = e.data; return nil })
	return data
}

// View returns the bytes of w without copying them, whatever their alignment. It
// is an error if they are not all in the file, or disagree with w's type and shape.
func (f *File) View(w Weight) (view []byte, err error) {
	err = f.use(func(e *entry) (err error) { view, err = w.within(e.data); return err })
	if err != nil {
		return nil, fmt.Errorf("tensor %q in %s: %w", w.Name, f.name, err)
	}
	return view, nil
}

func (w Weight) within(data []byte) ([]byte, error) {
	count, err := tensor.Count(w.Shape)
	if err != nil {
		return nil, err
	}
	size := int64(w.Type.ByteSize(count))
	switch {
	case w.Type.Bits() == 0:
		return nil, fmt.Errorf("%v has no fixed width, so it cannot be mapped", w.Type)
	case w.Length != 0 && w.Length != size:
		return nil, fmt.Errorf("its length is given as %d bytes, but %v%v takes %d", w.Length, w.Type, w.Shape, size)
	case w.Offset < 0:
		return nil, fmt.Errorf("its offset, %d, is negative", w.Offset)
	case size > int64(len(data))-w.Offset:
		return nil, fmt.Errorf("it takes %d bytes at offset %d, but the file has only %d; the file is cut short, or belongs to another model",
			size, w.Offset, len(data))
	}
	return data[w.Offset : w.Offset+size : w.Offset+size], nil
}

// Tensor is like [File.View], but gives a tensor. Go needs elements to be aligned,
// so it copies them if w.Offset is not a multiple of their width.
func (f *File) Tensor(w Weight) (tensor.Tensor, error) {
	view, err := f.View(w)
	if err != nil {
		return tensor.Tensor{}, err
	}
	t := tensor.FromBytes(w.Name, w.Type, view, w.Shape...)
	if t.Err() == nil {
		return t, nil
	}
	t = tensor.Zeros(w.Name, w.Type, w.Shape...)
	if err := f.use(func(*entry) error { copy(t.Bytes(), view); return t.Err() }); err != nil {
		return tensor.Tensor{}, fmt.Errorf("tensor %q in %s: %w", w.Name, f.name, err)
	}
	return t, nil
}

// Verify returns [ErrChanged] if the file is mapped in place and its size or
// modification time has changed since. Renaming, replacing or deleting it is no change.
func (f *File) Verify() error {
	err := f.use(func(e *entry) error {
		if e.file == nil {
			return nil
		}
		return unchanged(e.file, e.key.identity)
	})
	if err != nil {
		return fmt.Errorf("%s: %w", f.name, err)
	}
	return nil
}

// Trim takes the file's pages out of the process's resident memory, for when they
// have been read and will not be needed soon. Views stay valid: a page comes back
// when it is next read. It does nothing to a copy that is held in memory.
func (f *File) Trim() {
	_ = f.use(func(e *entry) error { e.trim(); return nil })
}

// Close drops the reference, and unmaps the file if it was the last. Closing
// again does nothing.
func (f *File) Close() error {
	f.mu.Lock()
	e := f.entry
	f.entry = nil
	f.mu.Unlock()
	if e == nil {
		return nil
	}
	references.Add(-1)
	return e.release(false)
}
