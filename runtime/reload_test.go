package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/runtime/weightcache"
)

// stampModel adds its version's number to x.
func stampModel(version int64) tm.Model {
	model := modelOf(specList{tm.Spec("x", tensor.Int64, "batch")}, specList{tm.Spec("y", tensor.Int64, "batch")},
		tensor.List{tensor.New("stamp", []int64{version})}, tm.Op("Add", "x stamp", "y"))
	model.Version = version
	return model
}

// stampOf returns the one version that answered all rows.
func stampOf(ctx context.Context, m *runtime.Model, rows int, submit bool) (version int64, err error) {
	x := tensor.Zeros("x", tensor.Int64, rows)
	var got tensor.List
	if submit {
		var future *runtime.Future
		if future, err = m.Submit(ctx, x); err == nil {
			got, err = future.Await(ctx)
		}
	} else {
		got, err = m.Infer(ctx, x)
	}
	if err != nil {
		return 0, err
	}
	stamps, err := tensor.Data[int64](got[0])
	if err != nil || len(stamps) != rows || slices.Min(stamps) != slices.Max(stamps) {
		return 0, errors.Join(err, fmt.Errorf("%d rows got the stamps %v", rows, stamps))
	}
	return stamps[0], nil
}

func TestReloadUnderLoad(t *testing.T) {
	const versions = 40
	// The short queue keeps callers waiting for room as the versions change.
	m, _ := load(t, stampModel(0), runtime.ModelConfig{MaxBatch: 4, QueueSize: 3})
	var current, answered atomic.Int64
	callers, ctx := errgroup.WithContext(t.Context())
	for caller := range 12 {
		callers.Go(func() error {
			for least := int64(0); least < versions; answered.Add(1) {
				least = current.Load()
				version, err := stampOf(ctx, m, []int{1, 3, 50}[caller%3], caller%2 == 0)
				if err != nil {
					return err
				}
				if version < least {
					return fmt.Errorf("version %d answered after version %d had replaced it", version, least)
				}
			}
			return nil
		})
	}
	for version := int64(1); version <= versions; version++ {
		if err := m.Reload(t.Context(), stampModel(version).Write(t)); err != nil {
			t.Error(err)
		}
		current.Store(version)
	}
	succeeds(t, callers.Wait())
	if stats := m.Stats(); stats.Reloads != versions || stats.Succeeded != answered.Load() || stats.Failed+stats.Rejected != 0 || m.Metadata().Version != versions {
		t.Errorf("after %d answers: %+v", answered.Load(), stats)
	}
}

func TestReloadFreesTheOldVersion(t *testing.T) {
	m, _ := load(t, tm.MLP(0, 64, 64), oneLane)
	handles, files := cgo.LiveHandles(), weightcache.ReadStats().Files
	var reloads errgroup.Group
	for seed := range uint64(8) {
		path := tm.MLP(seed+1, 64, 64).Write(t)
		reloads.Go(func() error { return m.Reload(t.Context(), path) })
	}
	succeeds(t, reloads.Wait())
	if cgo.LiveHandles() != handles || weightcache.ReadStats().Files != files {
		t.Errorf("%d handles and %d mappings became %d and %d", handles, files, cgo.LiveHandles(), weightcache.ReadStats().Files)
	}
}

func TestFailedReloadKeepsTheOldVersion(t *testing.T) {
	m, _ := load(t, stampModel(7), runtime.ModelConfig{})
	changed := func(change func(*tm.Model)) string {
		model := stampModel(8)
		change(&model)
		return model.Write(t)
	}
	holding := func(content []byte) string {
		path := filepath.Join(t.TempDir(), "model.onnx")
		succeeds(t, os.WriteFile(path, content, 0o600))
		return path
	}
	whole, handles := tm.Tiny().Bytes(), cgo.LiveHandles()
	for message, path := range map[string]string{
		"absent.onnx":             filepath.Join(t.TempDir(), "absent.onnx"),
		"truncated":               holding(whole[:len(whole)/2]),
		"HTML":                    holding([]byte("<!DOCTYPE html><html></html>")),
		"Bogus":                   changed(func(m *tm.Model) { m.Nodes[0].Op = "Bogus" }),
		`lacks input "x"`:         changed(func(m *tm.Model) { m.Inputs[0].Name, m.Nodes[0].Inputs[0] = "z", "z" }),
		`lacks output "y"`:        changed(func(m *tm.Model) { m.Outputs[0].Name, m.Nodes[0].Outputs[0] = "z", "z" }),
		`further input, "z"`:      changed(func(m *tm.Model) { m.Inputs = append(m.Inputs, floatSpec("z", "batch")) }),
		`has become "x" int64[1]`: changed(func(m *tm.Model) { m.Inputs[0] = tm.Spec("x", tensor.Int64, 1) }),
		`has become "x" float32`:  tm.Unary("Neg", tensor.Float32, "batch").Write(t),
		`has become "y" float32`: changed(func(m *tm.Model) {
			m.Outputs[0].Type, m.Nodes[0] = tensor.Float32, tm.Op("Cast", "x", "y", tm.Int("to", int(tensor.Float32)))
		}),
	} {
		refusedWith(t, m.Reload(t.Context(), path), nil, message, "old version still serves")
	}
	refusedWith(t, m.Reload(t.Context(), ""), nil, "path is empty")
	if cgo.LiveHandles() != handles {
		t.Errorf("%d handles became %d", handles, cgo.LiveHandles())
	}
	if version, err := stampOf(t.Context(), m, 2, false); version != 7 || m.Stats().Reloads != 0 {
		t.Errorf("version %d answers (%v)", version, err)
	}
}

func TestReloadKeepsTheOutputsAndTheirOrder(t *testing.T) {
	m, _ := load(t, differenceModel(), runtime.ModelConfig{})
	next := differenceModel()
	slices.Reverse(next.Inputs)
	next.Outputs = specList{floatSpec("extra", "batch", 2), next.Outputs[1], next.Outputs[0]}
	next.Nodes = append(next.Nodes, tm.Op("Neg", "a", "extra"))
	succeeds(t, m.Reload(t.Context(), next.Write(t)))
	inferLikePlain(t, m, orttest.Plain(t, differenceModel().Write(t)), tm.Random(1, "a", 1, 2), tm.Random(2, "b", 1, 2))
}

func TestReloadChecksBatchingAfresh(t *testing.T) {
	softmax := func(axis int) tm.Model {
		model := tm.Unary("Softmax", tensor.Float32, "batch", 4)
		model.Nodes[0].Attributes = []tm.Attribute{tm.Int("axis", axis)}
		return model
	}
	m, _ := load(t, softmax(1), runtime.ModelConfig{MaxBatch: 2})
	for _, axis := range []int{0, 1, 0} {
		path := softmax(axis).Write(t)
		succeeds(t, m.Reload(t.Context(), path))
		if stats := m.Stats(); stats.Batched != (axis == 1) || (stats.Reason == "") != stats.Batched {
			t.Errorf("a softmax over axis %d: %+v", axis, stats)
		}
		inferLikePlain(t, m, orttest.Plain(t, path), tm.Random(1, "x", 5, 4))
	}
}

func TestLeaseKeepsItsVersion(t *testing.T) {
	m, _ := load(t, stampModel(1), runtime.ModelConfig{})
	old := leaseRows(t, m, 1)
	succeeds(t, m.Reload(t.Context(), stampModel(2).Write(t)))
	for want, lease := range map[int64]*runtime.Lease{1: old, 2: leaseRows(t, m, 1)} {
		if got := elementsOf[int64](t, runLease(t, lease, int64Vector("x", 0))[0]); got[0] != want {
			t.Errorf("a lease of version %d answers %v", want, got)
		}
	}
}

func TestOverwritingALoadedFile(t *testing.T) {
	version := func(seed uint64) tm.Model { return tm.MLP(seed, 512, 512) }
	for _, weights := range []runtime.WeightsConfig{{}, {Unpacked: true}} {
		path, x := version(1).Write(t), tm.Random(1, "x", 1, 512)
		m, err := open(t).Load(t.Context(), path, runtime.ModelConfig{Weights: weights})
		succeeds(t, err)
		answersAs := func(seed uint64) {
			t.Helper()
			got, err := m.Infer(t.Context(), x)
			succeeds(t, err)
			want := tensor.New("y", tm.EvalMLP(version(seed), elementsOf[float32](t, x)), 1, 512)
			succeeds(t, orttest.Compare(got, tensor.List{want}, 1e-4, 1e-4))
		}
		succeeds(t, os.Truncate(path, 0))
		answersAs(1)
		refusedWith(t, m.Reload(t.Context(), path), nil, "empty")
		succeeds(t, os.WriteFile(path, version(2).Bytes(), 0o600))
		answersAs(1)
		succeeds(t, m.Reload(t.Context(), path))
		answersAs(2)

		// As cp -p does it: the same file, size and time, with other weights.
		info, err := os.Stat(path)
		succeeds(t, err)
		succeeds(t, os.WriteFile(path, version(3).Bytes(), 0o600))
		succeeds(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
		succeeds(t, m.Reload(t.Context(), path))
		answersAs(3)
	}
}

func TestCloseDuringReloads(t *testing.T) {
	rt, path := open(t), stampModel(1).Write(t)
	for reloads := range 10 {
		m, err := rt.Load(t.Context(), path, runtime.ModelConfig{})
		succeeds(t, err)
		ended := make(chan error)
		go func() {
			err := m.Reload(t.Context(), path)
			for err == nil {
				err = m.Reload(t.Context(), path)
			}
			ended <- err
		}()
		for m.Stats().Reloads < int64(reloads) {
			succeeds(t, errorOf(stampOf(t.Context(), m, 1, true)))
		}
		succeeds(t, m.Close())
		refusedWith(t, <-ended, runtime.ErrClosed)
	}
}
