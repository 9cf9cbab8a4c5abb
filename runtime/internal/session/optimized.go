package session

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/runtime/weightcache"
)

const (
	minConvBytes      = 1 << 20 // below this, private copies are not worth avoiding
	maxOptimizedBytes = 1 << 30 // the saved model must stay well within protobuf's 2 GiB
	cacheLine         = 64
)

// optimizedModel shares the weights that the optimiser rewrites, which a prepacked
// container cannot hold. It is the model as ORT saves it after optimising, and is
// made only when a second session is wanted, so that a lone one never pays for it.
type optimizedModel struct {
	turn     *semaphore.Weighted // guards the rest
	settings string              // those that it was made under, or tried to be
	version  *version            // nil if that failed
	specs    []tensor.Spec       // the signature before saving
}

// rewritesMuch reports whether the model is a plain graph in which convolutions,
// whose weights ORT reorders, have a large share of the weights.
func rewritesMuch(m *onnxfile.Model, weightBytes int64) bool {
	if m.IRVersion < 4 || len(m.Functions) > 0 || len(m.Graph.SparseInitializers) > 0 || weightBytes > maxOptimizedBytes {
		return false
	}
	filters := map[string]bool{}
	for _, n := range m.Graph.Nodes {
		if len(n.Subgraphs()) > 0 {
			return false
		}
		if n.Operator() == "Conv" && len(n.Inputs) > 1 {
			filters[n.Inputs[1]] = true
		}
	}
	var convBytes int64
	for _, t := range m.Graph.Initializers {
		if isInput(m.Graph, t.Name) {
			return false
		}
		if size, err := t.ByteSize(); err == nil && filters[t.Name] {
			convBytes += int64(size)
		}
	}
	return convBytes >= max(minConvBytes, weightBytes/4)
}

// buildOptimized builds a session from the optimised model. It returns nil if that
// cannot be done, as without a writable folder; the usual way still works then.
func (v *version) buildOptimized(ctx context.Context, env *cgo.Env, settings cgo.SessionOptions, graph guard.Graph) *cgo.Session {
	if v.optimized == nil || graph == guard.Fallback || v.sessions.Load() < 2 || settings.Optimization == cgo.OptimizeNone ||
		len(settings.Providers)+len(settings.CustomOpLibraries) > 0 || settings.ProfilePrefix+settings.OptimizedModelPath != "" {
		return nil
	}
	saved, specs := v.optimizedFor(ctx, env, settings, graph)
	if saved == nil {
		return nil
	}
	defer saved.trim()
	settings.Optimization = cgo.OptimizeNone
	native, err := saved.buildFromStub(ctx, env, settings, graph)
	if err != nil || !reflect.DeepEqual(signature(native), specs) {
		native.Close()
		return nil
	}
	return native
}

func signature(s *cgo.Session) []tensor.Spec {
	return slices.Concat(s.Inputs(), s.OverridableInitializers(), s.Outputs())
}

func (v *version) optimizedFor(ctx context.Context, env *cgo.Env, settings cgo.SessionOptions, graph guard.Graph) (*version, []tensor.Spec) {
	o := v.optimized
	if o.turn.Acquire(ctx, 1) != nil {
		return nil, nil
	}
	defer o.turn.Release(1)
	key := fmt.Sprint(settings.Optimization, settings.Config, graph)
	if o.settings == "" {
		err := v.saveOptimized(ctx, env, settings, graph)
		if err != nil && ctx.Err() != nil {
			return nil, nil // The next caller tries again.
		}
		if err != nil && settings.Logger != nil {
			settings.Logger.DebugContext(ctx, "each session keeps its own optimised weights", "error", err)
		}
		o.settings = key
	}
	if o.settings != key {
		return nil, nil
	}
	return o.version, o.specs
}

func (v *version) saveOptimized(ctx context.Context, env *cgo.Env, settings cgo.SessionOptions, graph guard.Graph) error {
	dir, err := os.MkdirTemp("", "ortlane-optimized-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	settings.OptimizedModelPath = filepath.Join(dir, "saved.onnx")
	settings.LogLevel = cgo.LogError // ORT warns that the file suits only this processor.
	native, err := v.buildFromStub(ctx, env, settings, graph)
	if err != nil {
		return err
	}
	v.optimized.specs = signature(native)
	native.Close()

	aligned := filepath.Join(dir, "aligned.onnx")
	if err := errors.Join(v.verify(), alignWeights(ctx, settings.OptimizedModelPath, aligned)); err != nil {
		return err
	}
	v.optimized.version, err = openVersion(ctx, Source{Path: aligned, checked: true}, WeightOptions{Unpacked: v.options.Unpacked})
	return err
}

// alignWeights rewrites a model with each weight at the start of a cache line in a
// file of external data, where kernels can use it in place at full speed.
func alignWeights(ctx context.Context, from, to string) error {
	source, err := weightcache.Map(ctx, from)
	if err != nil {
		return err
	}
	defer source.Close()
	m, err := onnxfile.Parse(source.Bytes())
	if err != nil {
		return err
	}
	data, err := os.Create(to + ".data")
	if err != nil {
		return err
	}
	edits := map[*onnxfile.Tensor]onnxfile.Edit{}
	var end int64
	for _, t := range m.Graph.Initializers {
		if offset, length, ok := t.Inline(); ok && worthMapping(t) {
			if _, err := data.WriteAt(source.Bytes()[offset:offset+length], end); err != nil {
				return errors.Join(err, data.Close())
			}
			edits[t] = onnxfile.Edit{Location: filepath.Base(data.Name()), Offset: end, Length: length}
			end += (length + cacheLine - 1) &^ (cacheLine - 1)
		}
	}
	return errors.Join(data.Close(), os.WriteFile(to, m.Stub(edits), 0o600))
}
