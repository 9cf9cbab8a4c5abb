package session

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// WeightOptions says how a model's weights are held.
type WeightOptions struct {
	// Unpacked runs on the mapped weights as they are, instead of on a copy that is
	// rearranged for speed, so that processes share them through the page cache.
	Unpacked bool
	// MapExternal maps the files of external data in place. Otherwise only those on a read-only
	// file system are, and with SnapshotExternal none.
	MapExternal      bool
	SnapshotExternal bool
}

// Model is a reference to one version of a model, from which sessions are built.
// It is safe for concurrent use.
type Model struct {
	name    string
	version *version
	closed  atomic.Bool
}

var errClosed = errors.New("the model is closed")

// Open maps and reads a model. Models that are opened from the same files with the
// same options share everything, their packed weights included.
func Open(ctx context.Context, src Source, w WeightOptions) (*Model, error) {
	if w.MapExternal && w.SnapshotExternal {
		return nil, errors.New("both Weights.MapExternal and Weights.SnapshotExternal are set; choose one, or neither")
	}
	v, err := openVersion(ctx, src, w)
	if err != nil {
		return nil, err
	}
	return &Model{name: src.String(), version: v}, nil
}

// File returns the parsed model, without the checks that its sessions get.
// Its tensors' values may be read until Close.
func (m *Model) File() *onnxfile.Model { return m.version.original().parsed }

// Constant returns the value of one of the tensors of [Model.File], wherever it is
// stored. It may be a view of a mapping, which is read-only and good until Close.
func (m *Model) Constant(t *onnxfile.Tensor) (tensor.Tensor, error) {
	if !m.acquire() {
		return tensor.Tensor{}, errClosed
	}
	defer m.version.release()
	return m.version.original().constant(t)
}

// WeightBytes returns the size of the model's constant tensors and lists.
func (m *Model) WeightBytes() int64 { return m.version.weightBytes }

// Clone returns another reference to the same version. That of a closed model is closed.
func (m *Model) Clone() *Model {
	clone := &Model{name: m.name, version: m.version}
	clone.closed.Store(!m.acquire())
	return clone
}

// Close drops the reference. Sessions keep what they need. Closing again does nothing.
func (m *Model) Close() {
	if !m.closed.Swap(true) {
		m.version.release()
	}
}

func (m *Model) acquire() bool { return !m.closed.Load() && m.version.acquire() }
