package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/session"
)

// Load loads the ONNX model at path, decides how its requests may share runs, and starts
// its lanes. ctx governs only the loading.
//
// External data is relative to the folder of path, and may be in several files and in subfolders. A location
// that is absolute is refused, as is one that leaves the folder, by ".." or through a symlink. But if the
// model is a symlink, its data may be one into the folder where the model really is, and in a Hugging Face
// cache to any of that cache's blobs. Files that a node names in an attribute, such as an EPContext
// binary, are not looked for beside the model. A file may be larger than 2 GiB.
//
// An .ort file is converted to ONNX as it loads. If it has a graph without nodes, ORT cannot convert it,
// and it runs unbatched, on private weights and without the checks that keep bad requests from crashing ORT.
func (rt *Runtime) Load(ctx context.Context, path string, cfg ModelConfig) (*Model, error) {
	if path == "" {
		return nil, errEmptyPath
	}
	return rt.load(ctx, session.Source{Path: path}, cfg)
}

// LoadBytes is [Runtime.Load] for a model in memory, which may be changed once it has
// returned. External data is read from cfg.ExternalDataDir.
func (rt *Runtime) LoadBytes(ctx context.Context, model []byte, cfg ModelConfig) (*Model, error) {
	return rt.load(ctx, session.Source{Bytes: model, Dir: cfg.ExternalDataDir}, cfg)
}

// LoadFS is [Runtime.Load] for a model, and its external data, in a file system such as an embed.FS.
// The file system decides where its symlinks lead.
func (rt *Runtime) LoadFS(ctx context.Context, fsys fs.FS, path string, cfg ModelConfig) (*Model, error) {
	if fsys == nil {
		return nil, errors.New("the file system is nil; use Load for a file on disk")
	}
	return rt.load(ctx, session.Source{FS: fsys, Path: path}, cfg)
}

func (rt *Runtime) load(ctx context.Context, source session.Source, cfg ModelConfig) (*Model, error) {
	switch {
	case ctx == nil:
		return nil, errNilContext
	case !rt.opened() || !rt.beginLoad():
		return nil, errRuntimeClosed
	}
	defer rt.loads.Done()
	m, err := rt.newModel(source, cfg)
	if err != nil {
		return nil, err
	}
	ctx, stop := untilEither(ctx, rt.life)
	defer stop()
	v, err := m.loadVersion(ctx, source, nil)
	if err == nil {
		m.service.start()
		m.current.Store(v)
		if rt.adopt(m) {
			return m, nil
		}
		v.retire()
	}
	m.giveUp()
	rt.forget(m)
	if rt.life.Err() != nil {
		return nil, errRuntimeClosed
	}
	return nil, err
}

func (rt *Runtime) beginLoad() bool {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.life.Err() != nil {
		return false
	}
	rt.loads.Add(1)
	return true
}

func (rt *Runtime) adopt(m *Model) bool {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.life.Err() != nil {
		return false
	}
	rt.models = append(rt.models, m)
	return true
}

func (rt *Runtime) newModel(source session.Source, cfg ModelConfig) (*Model, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	devices, err := rt.place(cfg.Devices)
	if err != nil {
		return nil, err
	}
	if cfg.Precision == PrecisionInt8 && slices.ContainsFunc(devices, (*device.Supervisor).OnGPU) {
		return nil, errors.New(`PrecisionInt8 runs only on the CPU; set ModelConfig.Devices to "cpu", or use PrecisionExact with a float16 export`)
	}
	m := &Model{runtime: rt, tracer: rt.tracer, config: cfg.clone(), devices: devices, reloading: semaphore.NewWeighted(1), leases: map[*Lease]struct{}{}}
	m.sequences, m.sequenceSlots = map[*Sequence]struct{}{}, semaphore.NewWeighted(cmp.Or(int64(cfg.MaxSequences), math.MaxInt64))
	m.config.Name = rt.reserveName(cfg.Name, source.Path)
	m.logger = rt.logger.With("model", m.config.Name)
	m.wanted, m.giveUp = context.WithCancel(rt.wanted)
	m.open, m.stopTaking = context.WithCancel(m.wanted)
	return m, nil
}

// openFile opens a version of the model's file, at the model's precision.
func (m *Model) openFile(ctx context.Context, source session.Source) (*session.Model, error) {
	source.CustomOpLibraries = m.config.Session.CustomOpLibraries
	exact, err := session.Open(ctx, source, session.WeightOptions(m.config.Weights))
	if err != nil || m.config.Precision == PrecisionExact {
		return exact, err
	}
	defer exact.Close()
	file, err := exact.Int8(ctx)
	if err != nil {
		return nil, err
	}
	if done := file.Quantized(); done.Products > 0 {
		m.logger.InfoContext(ctx, "the model runs in int8", "products", done.Products, "weights", done.Weights, "bytes", file.WeightBytes(), "bytes_before", exact.WeightBytes())
	} else {
		m.logger.WarnContext(ctx, "PrecisionInt8 changes nothing: the model has no MatMul or Gemm by a large, constant float32 matrix")
	}
	return file, nil
}

// reserveName returns the chosen name or, without one, a name from path that no other model has. forget frees it.
func (rt *Runtime) reserveName(chosen, path string) string {
	file := strings.ToValidUTF8(filepath.Base(cmp.Or(path, "model")), "\uFFFD")
	stem := strings.TrimSuffix(file, filepath.Ext(file))
	name := cmp.Or(chosen, stem)
	rt.mu.Lock()
	defer rt.mu.Unlock()
	for n := 2; chosen == "" && rt.names[name] > 0; n++ {
		name = fmt.Sprintf("%s-%d", stem, n)
	}
	rt.names[name]++
	return name
}

func (rt *Runtime) place(names []string) ([]*device.Supervisor, error) {
	if len(names) == 0 {
		return rt.devices, nil
	}
	devices := make([]*device.Supervisor, len(names))
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return nil, fmt.Errorf("ModelConfig.Devices lists %q twice; list each device once", name)
		}
		var err error
		if devices[i], err = rt.device(name); err != nil {
			return nil, err
		}
	}
	return devices, nil
}
