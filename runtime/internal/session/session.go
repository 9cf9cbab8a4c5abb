package session

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Options says how to build a session.
type Options struct {
	Graph       guard.Graph  // says which checks the session's graph gets
	Threads     int          // intra-op threads, the caller's included; 0 means 1
	NoSpin      bool         // those threads sleep as soon as they have no work
	Logger      *slog.Logger // nil means the Env's
	SharedArena bool         // allocate from the arenas that are registered on the environment
	// Configure may change anything that the fields above and the weight options have
	// set; Config is not nil. A session that it leaves without Providers runs on the
	// CPU alone, and only those share packed weights.
	Configure func(*cgo.SessionOptions) error
}

// Session is an ORT session, with a hold on the mappings that it reads.
type Session struct {
	*cgo.Session
	// GuardsEmptyInputs is set if a request with an empty input needs a session on the [guard.Fallback] graph.
	GuardsEmptyInputs bool

	inputs, outputs []tensor.Spec
	release         func()
}

// NewSession builds a session. It fails with weightcache.ErrChanged if a file of
// external data has been written to since Open. Its errors leave naming the model to the caller.
func (m *Model) NewSession(ctx context.Context, env *cgo.Env, o Options) (s *Session, err error) {
	if !m.acquire() {
		return nil, errClosed
	}
	v := m.version
	v.sessions.Add(1)
	release := sync.OnceFunc(func() {
		v.sessions.Add(-1)
		v.release()
		cgo.TrimHeap()
	})
	defer func() {
		if s == nil {
			release()
		}
	}()
	checks, err := v.checks()
	if err != nil {
		return nil, err
	}
	native, err := v.build(ctx, env, o)
	if err != nil {
		return nil, err
	}
	s = &Session{Session: native, GuardsEmptyInputs: checks.GuardsEmptyInputs, inputs: native.Inputs(), outputs: native.Outputs(), release: release}
	settleRanks(s.inputs, v.parsed.Graph.Inputs)
	settleRanks(s.outputs, v.parsed.Graph.Outputs)
	return s, nil
}

// boundedSpinAPI is the oldest version of ORT that is known to take a limit on spinning.
const boundedSpinAPI = 31

func (v *version) settings(o Options) (cgo.SessionOptions, error) {
	settings := cgo.SessionOptions{
		IntraOpThreads: max(o.Threads, 1),
		InterOpThreads: 1,
		Logger:         o.Logger,
		Config: map[string]string{
			"session.use_external_initializer_file_buffers_directly": "1",
		},
	}
	// Threads spin just long enough to catch the next operator, or a busy caller's next run.
	if cgo.Loaded().APIVersion() >= boundedSpinAPI {
		settings.Config["session.intra_op.spin_duration_us"] = "500"
	} else {
		settings.Config["session.force_spinning_stop"] = "1"
	}
	if o.NoSpin {
		settings.Config["session.intra_op.allow_spinning"] = "0"
	}
	if o.SharedArena {
		settings.Config[cgo.UseSharedArenas] = "1"
	}
	if v.options.Unpacked {
		settings.Config["session.disable_prepacking"] = "1"
	}
	if o.Configure == nil {
		return settings, nil
	}
	err := o.Configure(&settings)
	delete(settings.Config, "session.load_model_format") // ORT always gets ONNX.
	return settings, err
}

func (v *version) build(ctx context.Context, env *cgo.Env, o Options) (*cgo.Session, error) {
	settings, err := v.settings(o)
	if err != nil {
		return nil, err
	}
	if err := v.verify(); err != nil {
		return nil, err
	}
	defer v.trim()
	native := v.buildOptimized(ctx, env, settings, o.Graph)
	if native == nil {
		native, err = v.buildFromStub(ctx, env, settings, o.Graph)
	}
	if err != nil && ctx.Err() == nil && len(v.buffers) > 0 {
		native, err = v.buildUnshared(ctx, env, settings, o.Graph, err)
	}
	if err != nil {
		return nil, err
	}
	if err := v.verify(); err != nil { // It may have been built from a mix of two versions.
		native.Close()
		return nil, err
	}
	return native, nil
}

func (v *version) buildFromStub(ctx context.Context, env *cgo.Env, settings cgo.SessionOptions, graph guard.Graph) (*cgo.Session, error) {
	checks, err := v.checks()
	if err != nil {
		return nil, err
	}
	settings.AddExternalInitializersFromFilesInMemory(v.buffers)
	// Other providers rewrite weights in ways of their own, under the same names.
	if len(settings.Providers) == 0 && len(v.fixed) > 0 {
		done, err := v.packed.lend(&settings, v.fixed)
		if err != nil {
			return nil, err
		}
		defer done()
	}
	return env.NewSessionFromBytes(ctx, checks.Apply(graph), settings)
}

// buildUnshared gives ORT every weight inline, for the rare model whose shape
// inference reads a large constant. If this fails too, the fault is the model's.
func (v *version) buildUnshared(ctx context.Context, env *cgo.Env, settings cgo.SessionOptions, graph guard.Graph, cause error) (*cgo.Session, error) {
	whole, err := v.stubWith(map[*onnxfile.Tensor]onnxfile.Edit{})
	if err != nil {
		return nil, cause
	}
	checks, err := v.plan(whole)
	if err != nil {
		return nil, cause
	}
	native, err := env.NewSessionFromBytes(ctx, checks.Apply(graph), settings)
	if err == nil {
		cmp.Or(settings.Logger, slog.Default()).WarnContext(ctx, "the model loads only with a private copy of its weights", "cause", cause)
	}
	return native, err
}

// trim gives back the pages that building read or used for a while.
func (v *version) trim() {
	for _, f := range v.mappings() {
		f.Trim()
	}
	cgo.TrimHeap()
}

// settleRanks marks as scalars the specs that the graph declares so. The oldest
// supported ORT cannot tell them from tensors of unknown rank.
func settleRanks(specs, declared []tensor.Spec) {
	for i := range specs {
		if at := slices.IndexFunc(declared, func(d tensor.Spec) bool { return d.Name == specs[i].Name }); at >= 0 {
			settleRank(&specs[i], &declared[at])
		}
	}
}

func settleRank(spec, declared *tensor.Spec) {
	for ; spec != nil && declared != nil; spec, declared = spec.Elem, declared.Elem {
		spec.AnyRank = spec.AnyRank && (declared.AnyRank || len(declared.Shape) > 0)
	}
}

// Inputs describes the inputs, without the overridable initializers.
func (s *Session) Inputs() []tensor.Spec { return layout.CloneSpecs(s.inputs) }

// Outputs describes the outputs.
func (s *Session) Outputs() []tensor.Spec { return layout.CloneSpecs(s.outputs) }

// Close releases the session and its hold on the weights. No run may be in
// progress, since this may unmap what it reads. Closing again does nothing.
func (s *Session) Close() {
	s.Session.Close()
	s.release()
}
