package runtime

import (
	"cmp"
	"context"
	"fmt"
	goruntime "runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/batchcheck"
	"github.com/ortlane/ortlane/runtime/internal/cudamodel"
	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/internal/session"
	"github.com/ortlane/ortlane/runtime/tensor"
)

var checkModes = map[Batching]batchcheck.Mode{BatchAuto: batchcheck.Auto, BatchOn: batchcheck.On, BatchOff: batchcheck.Off}

// decideBatching runs the batching check on the first device, and warms the others.
func (v *version) decideBatching(ctx context.Context, m *Model, file *session.Model) error {
	planned, err := v.planState(m.config)
	if err != nil {
		return err
	}
	cfg := &planned
	var deviceFault error // The check takes any failed run for a bad guess.
	question := batchcheck.Question{
		File: file.File(), Constant: file.Constant, Inputs: v.inputs.specs, Outputs: v.outputs.specs,
		Mode: checkModes[cfg.Batching], BatchAxes: cfg.BatchAxes, PadAxis: cfg.PadAxis, NoPadding: cfg.NoPadding, Example: cfg.Example,
	}
	// Elsewhere than on x86, padding changes the last bit of some of ORT's sums. Rounding to 8 bits
	// makes that 0.01 in MiniLM, so an answer would depend on its neighbours.
	if v.int8Weights > 0 && goruntime.GOARCH != "amd64" && cfg.PadAxis == "" {
		question.NoPadding = true
	}
	if v.decoding != nil {
		if err := v.decideSteps(ctx, question); err != nil {
			return err
		}
		question.Mode = batchcheck.Off
	}
	verdict, err := batchcheck.Check(ctx, question, func(ctx context.Context, inputs tensor.List) (tensor.List, error) {
		outputs, err := v.runOnce(ctx, v.placements[0], inputs)
		if device.IsDeviceFault(err) {
			deviceFault = fmt.Errorf("device %s: %w", v.placements[0].Device(), err)
		}
		return outputs, err
	})
	if err = cmp.Or(deviceFault, err); err != nil {
		return err
	}
	v.layout, v.notPadded = verdict.Layout, verdict.NotPadded
	if v.layout.Trims {
		v.indices = cudamodel.Read(file.File()).Indices
	}
	if v.decoding == nil {
		v.reason = verdict.Reason
	}
	if v.layout.FixedRows > 0 {
		v.inputs.freeAxes = v.layout.Inputs
	}
	if _, err := v.inputs.arrange(nil, cfg.Example); err != nil {
		return fmt.Errorf("ModelConfig.Example: %w", err)
	}
	// A guess could send a model that the check has not understood into an endless loop.
	sample := cfg.Example
	if verdict.Sample != nil && (v.layout.Batched || cfg.Example != nil) {
		sample = verdict.Sample
		v.warm(ctx, sample)
	}
	v.seedCosts()
	if sample == nil && v.layout.Batched && slices.ContainsFunc(v.placements, (*device.Placement).OnGPU) {
		sample = question.Guess(v.layout)
	}
	if sample == nil {
		return nil
	}
	return v.warmLanes(ctx, cfg, sample)
}

// reportBatching logs why a version that begins to serve shares fewer runs than its user
// may expect. old is the version that it replaces, or nil.
func (m *Model) reportBatching(v, old *version) {
	was, is := &layout.Layout{}, &v.layout
	if old != nil {
		was = &old.layout
	}
	switch {
	case m.config.Batching == BatchOff:
	case old != nil && old.batched() && !v.batched():
		m.logger.Warn("the reloaded model is no longer batched", "reason", v.reason)
	case was.Padded && !is.Padded:
		m.logger.Warn("the reloaded model is no longer padded", "reason", cmp.Or(v.notPadded, "no input has a named axis to pad"))
	case v.reason == "" || old != nil && v.reason == old.reason:
	case is.Batched:
		m.logger.Warn("the model is not padded", "reason", v.reason)
	default:
		m.logger.Warn("the model runs unbatched", "reason", v.reason)
	}
}

// warmLanes has each GPU's lanes run every size of batch, so that no request is the first.
func (v *version) warmLanes(ctx context.Context, cfg *ModelConfig, sample tensor.List) error {
	arranged, err := v.arrange(sample)
	if err != nil {
		return err
	}
	warming, ctx := errgroup.WithContext(ctx)
	for _, p := range v.placements {
		warming.Go(func() error {
			if err := p.WarmLanes(ctx, device.Warming{Layout: &v.layout, MaxRows: v.maxRows(cfg), MaxTokens: cfg.MaxTokens, Sample: arranged}); err != nil {
				return fmt.Errorf("device %s: %w", p.Device(), err)
			}
			return nil
		})
	}
	return warming.Wait()
}

// trial is a run made while loading, which seeds a device's table of costs.
type trial struct {
	placement   *device.Placement
	inputs      tensor.List
	took        time.Duration
	resultBytes int
}

// warm runs sample on the first device unless the check has, and on the CPU. A failure
// says nothing about the model, since the sample may be a guess.
func (v *version) warm(ctx context.Context, sample tensor.List) {
	for i, p := range v.placements {
		if i > 0 && !p.OnGPU() || i == 0 && len(v.trials) == 0 {
			_, _ = v.runOnce(ctx, p, sample)
		}
	}
}

// seedCosts follows the decision on batching, which says how a request's size is counted.
func (v *version) seedCosts() {
	for _, t := range v.trials {
		r := sched.Request{Inputs: t.inputs}
		r.Classify(&v.layout, false)
		t.placement.Costs().Seed(&r, t.took, t.resultBytes)
	}
	v.trials = nil
}

// arrange puts inputs in the model's order.
func (v *version) arrange(inputs tensor.List) (tensor.List, error) {
	arranged := make(tensor.List, len(v.inputs.specs))
	for _, input := range inputs {
		at := v.inputs.index(input.Name())
		if at < 0 {
			return nil, v.inputs.unknown(input.Name())
		}
		arranged[at] = input
	}
	return arranged, nil
}

// runOnce runs inputs, in any order, on a lane that is thrown away with all it learns.
func (v *version) runOnce(ctx context.Context, p *device.Placement, inputs tensor.List) (tensor.List, error) {
	arranged, err := v.arrange(inputs)
	if err != nil {
		return nil, err
	}
	l, err := p.CheckOut()
	if err != nil {
		return nil, err
	}
	defer p.CheckIn(l, false)
	start := sched.Now()
	outputs, err := executor.RunAlone(ctx, l, p.Fallback(), arranged)
	if err == nil {
		v.trials = append(v.trials, trial{p, arranged, sched.Now() - start, layout.Size(outputs...)})
	}
	p.NoteFault(err)
	return outputs, err
}

// indicesAreValid takes inputs in the model's order. A request with an index out of range is not trimmed,
// so that it fails wherever that index lies.
func (v *version) indicesAreValid(inputs tensor.List) bool {
	for i, input := range inputs {
		if valid, bounded := v.indices[v.inputs.specs[i].Name]; bounded && valid.Check(input) != nil {
			return false
		}
	}
	return true
}
