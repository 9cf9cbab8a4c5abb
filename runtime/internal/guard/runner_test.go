package guard_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/internal/testkit/opcases"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const arenaBytes = 512 << 10

// runner runs trials on an arena whose free memory it can fill.
type runner struct {
	t     *testing.T
	env   *cgo.Env
	rt    *runtime.Runtime
	arena *alloc.Allocator

	// The last model stays loaded, since many trials share one.
	model   []byte
	run     func(tensor.List) (tensor.List, error)
	unload  func()
	loadErr error

	answered int // trials
	lastErr  error
}

func newRunner(t *testing.T) *runner {
	settings := alloc.Arena{MaxBytes: 2 * arenaBytes, FirstChunkBytes: arenaBytes}
	r := &runner{t: t, env: orttest.Env(t), unload: func() {}}
	r.rt = must(runtime.Open(t.Context(), runtime.Config{Devices: []device.Config{{Cores: 1, Arena: settings}}, Logger: slog.New(slog.DiscardHandler)}))
	arena := must(alloc.Register(r.env, alloc.CPU(), settings))
	r.arena = must(arena.NewAllocator())
	t.Cleanup(func() {
		r.unload()
		r.arena.Close()
		arena.Close()
		_ = r.rt.Close()
	})
	return r
}

// poison fills all of the arena that is free.
func (r *runner) poison(value byte) {
	stats := must(r.arena.Stats())
	for size, free := arenaBytes/2, int(max(stats.TotalAllocated, arenaBytes)-stats.InUse); size >= 256; {
		var block *alloc.Buffer
		if size <= free {
			block, _ = r.arena.Alloc(size)
		}
		if block == nil {
			size /= 2
			continue
		}
		defer block.Close()
		data := must(block.Bytes())
		for filled := copy(data, []byte{value}); filled < size; filled *= 2 {
			copy(data[filled:], data[:filled])
		}
		free -= size
	}
}

func (r *runner) load(model []byte) error {
	if bytes.Equal(model, r.model) {
		return r.loadErr
	}
	r.unload()
	ctx := context.Background()
	r.model = model
	if *unguarded {
		s, err := r.env.NewSessionFromBytes(ctx, model, cgo.SessionOptions{IntraOpThreads: 1, Config: map[string]string{cgo.UseSharedArenas: "1"}})
		r.run = func(inputs tensor.List) (tensor.List, error) { return s.Run(ctx, inputs, nil) }
		r.unload, r.loadErr = s.Close, err
		return err
	}
	m, err := r.rt.LoadBytes(ctx, model, runtime.ModelConfig{Batching: runtime.BatchOff})
	r.run = func(inputs tensor.List) (tensor.List, error) { return m.Infer(ctx, inputs...) }
	r.unload, r.loadErr = func() { _ = m.Close() }, err
	return err
}

func (r *runner) try(c opcases.Case, trial trial) error {
	model, feeds := trial.model(c)
	var answers [2]tensor.List
	err := r.load(model.Bytes())
	for i := 0; i < len(answers) && err == nil; i++ {
		r.poison(0x11 << (2 * i))
		answers[i], err = r.run(feeds)
	}
	unchanged := orttest.Compare(trial.inputs, c.Inputs, 0, 0) == nil
	switch {
	case err != nil && unchanged && !*unguarded:
		return r.compareWithPlain(model.Bytes(), feeds, nil, err)
	case err != nil && strings.Contains(err.Error(), "building the session") && !hasEmpty(model.Initializers):
		return err
	case err != nil:
		r.lastErr = err
		return nil //nolint:nilerr // An error is an answer.
	}
	r.answered++
	if op := c.Node.Op; strings.HasPrefix(op, "Random") || op == "Multinomial" || op == "Bernoulli" || op == "Dropout" && len(c.Inputs) > 2 {
		return nil
	}
	if err := orttest.Compare(answers[0], answers[1], 0, 0); err != nil {
		return fmt.Errorf("the answer depends on old memory: %w", err)
	}
	file := must(onnxfile.Parse(model.Bytes()))
	for i, output := range answers[0] {
		at := slices.Index(c.Node.Outputs, output.Name())
		if typ := guard.TypeOf(file, at); typ != tensor.Undefined && typ != output.Type() {
			return fmt.Errorf("%v was taken for %v", output, typ)
		}
		if hasEmpty(answers[0][i:i+1]) && !hasEmpty(trial.inputs) && c.Node.Op != "Shape" && guard.TakesForFilled(file, at) {
			return fmt.Errorf("%v is empty, although no input is", output)
		}
	}
	if unchanged {
		return r.compareWithPlain(model.Bytes(), feeds, answers[0], nil)
	}
	return nil
}

// compareWithPlain shows that the checks change nothing for a valid case.
func (r *runner) compareWithPlain(model []byte, feeds, got tensor.List, failure error) error {
	plain, err := r.env.NewSessionFromBytes(r.t.Context(), model, cgo.SessionOptions{IntraOpThreads: 1})
	var want tensor.List
	if err == nil {
		defer plain.Close()
		want, err = plain.Run(r.t.Context(), feeds, nil)
	}
	r.lastErr = failure
	if err != nil || errors.Is(failure, runtime.ErrTooLarge) || strings.Contains(fmt.Sprint(failure), "no room") {
		return nil // This ORT lacks the operator, or the sweep's arena is too small.
	}
	return errors.Join(failure, orttest.Compare(got, want, 1e-6, 1e-5))
}

func hasEmpty(tensors tensor.List) bool {
	return slices.ContainsFunc(tensors, func(t tensor.Tensor) bool { return t.Type() > tensor.Undefined && t.Len() == 0 })
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
