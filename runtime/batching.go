package runtime

import (
	"context"

	"github.com/ortlane/ortlane/internal/batchcheck"
	"github.com/ortlane/ortlane/internal/session"
	"github.com/ortlane/ortlane/internal/supervisor"
	"github.com/ortlane/ortlane/runtime/tensor"
)

var checkModes = map[Batching]batchcheck.Mode{BatchAuto: batchcheck.Auto, BatchOn: batchcheck.On, BatchOff: batchcheck.Off}

// decideBatching runs the batching check on the first device, and warms the others.
func (v *version) decideBatching(ctx context.Context, m *Model, file *session.Model) error {
	cfg := &m.config
	verdict, err := batchcheck.Check(ctx, batchcheck.Question{
		File: file.File(), Constant: file.Constant, Inputs: v.inputs.specs, Outputs: v.outputs.specs,
		Mode: checkModes[cfg.Batching], BatchAxes: cfg.BatchAxes, PadAxis: cfg.PadAxis, Example: cfg.Example,
	}, func(ctx context.Context, inputs tensor.List) (tensor.List, error) {
		return v.runOnce(ctx, v.placements[0], inputs)
	})
	if err != nil {
		return err
	}
	v.layout, v.reason = verdict.Layout, verdict.Reason
	if v.layout.FixedRows > 0 {
		v.inputs.freeAxes = v.layout.Inputs
	}
	if v.reason != "" && cfg.Batching != BatchOff {
		m.logger.Debug("batching is limited", "batched", v.layout.Batched, "reason", v.reason)
	}
	// A guess could send a model that the check has not understood into an endless loop.
	if verdict.Sample != nil && (v.layout.Batched || cfg.Example != nil) {
		v.warm(ctx, verdict.Sample, verdict.SampleOutputs)
	}
	return nil
}

// warm runs sample once on each device that has not yet run it. A failure says nothing
// about the model, since the sample may be a guess.
func (v *version) warm(ctx context.Context, sample, outputs tensor.List) {
	for i, p := range v.placements {
		if i > 0 || outputs == nil {
			outputs, _ = v.runOnce(ctx, p, sample)
		}
		if i == 0 {
			for _, output := range outputs {
				v.sampleShapes = append(v.sampleShapes, output.Shape())
			}
		}
	}
}

// runOnce runs inputs, in any order, on a lane that is thrown away with all it learns.
func (v *version) runOnce(ctx context.Context, p *supervisor.Placement, inputs tensor.List) (tensor.List, error) {
	arranged := make(tensor.List, len(v.inputs.specs))
	for _, input := range inputs {
		at := v.inputs.index(input.Name())
		if at < 0 {
			return nil, v.inputs.unknown(input.Name())
		}
		arranged[at] = input
	}
	l, err := p.CheckOut()
	if err != nil {
		return nil, err
	}
	defer p.CheckIn(l, false)
	return l.RunOn(ctx, arranged, nil)
}
