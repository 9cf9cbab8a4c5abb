package session

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/internal/quantize"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/runtime/weightcache"
)

// Int8 returns the form of a model from [Open] whose large products run on 8-bit integers, or another
// reference to m if it has none. The int8 forms of one version share everything, as its models do.
//
// The result's [Model.File] is still m's: what is proved of that graph's rows holds for this one's.
func (m *Model) Int8(ctx context.Context) (*Model, error) {
	if !m.acquire() {
		return nil, errClosed
	}
	base := m.version
	v := &version{key: base.key + " int8", options: base.options, base: base, external: map[string]*weightcache.File{}}
	if shared := findVersion(v.key); shared != nil {
		v.free()
		return &Model{name: m.name, version: shared}, nil
	}
	err := catch.Error(func() error { return v.quantize(ctx) })
	v.trim()
	if err != nil {
		v.free()
		return nil, fmt.Errorf("%s: making its int8 form: %w", m.name, err)
	}
	if v.parsed == nil {
		v.free()
		return m.Clone(), nil
	}
	return &Model{name: m.name, version: v.share()}, nil
}

// Quantized says how much of the model runs on 8-bit integers.
func (m *Model) Quantized() quantize.Summary { return m.version.quantized }

// quantize reads v from the rewritten stub of its base, whose mappings serve for all that stays float32.
func (v *version) quantize(ctx context.Context) error {
	if len(v.base.parsed.Graph.Nodes) == 0 { // The stub may not be ONNX.
		return nil
	}
	stub, err := onnxfile.Parse(v.base.stub)
	if err != nil {
		return err
	}
	for _, f := range v.base.files {
		v.external[stubLocation(f)] = f
	}
	rewritten, summary, err := quantize.Rewrite(ctx, stub, &int8Storage{version: v})
	if err != nil || rewritten == nil {
		return err
	}
	if err := v.verify(); err != nil {
		return err
	}
	file, err := weightcache.Copy(ctx, "the int8 graph", bytes.NewReader(rewritten), int64(len(rewritten)))
	if err != nil {
		return err
	}
	v.files, v.quantized = append([]*weightcache.File{file}, v.files...), summary
	return v.read(ctx, Source{})
}

// int8Storage gives a version one file for each matrix, so that only a few are ever in Go's memory.
type int8Storage struct {
	mu      sync.RWMutex // guards the version's files
	version *version
}

func (s *int8Storage) Read(t *onnxfile.Tensor) (tensor.Tensor, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.version.constant(t)
}

func (s *int8Storage) Write(ctx context.Context, data []byte) (string, error) {
	file, err := weightcache.Copy(ctx, "int8 weights", bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	v, location := s.version, stubLocation(file)
	v.external[location], v.files = file, append(v.files, file)
	return location, nil
}
