package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/batchcheck"
	"github.com/ortlane/ortlane/runtime/internal/decoder"
	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/internal/kvcache"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/internal/session"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// DecoderInfo describes a language model whose cache a [Sequence] keeps.
type DecoderInfo struct {
	// ContextLength is the most tokens of a sequence, or 0 if nothing says.
	ContextLength int
	// TokenBytes is the size of the cache for one token.
	TokenBytes int
	// InPlace is set if the model appends to the cache where it lies. Otherwise each step copies the cache.
	InPlace bool
}

// Decoder describes the model if it is a decoder: one whose inputs are "input_ids", a cache with names such as
// "past_key_values.0.key", and perhaps "attention_mask" and "position_ids".
func (m *Model) Decoder() (info DecoderInfo, ok bool) {
	if !m.loaded() {
		return info, false
	}
	d := m.current.Load().decoding
	if d == nil {
		return info, false
	}
	return DecoderInfo{ContextLength: d.plan.Context, TokenBytes: d.plan.TokenBytes(), InPlace: d.plan.InPlace}, true
}

// decoding is what a version has if it is a decoder.
type decoding struct {
	plan  kvcache.Plan
	pools []*kvcache.Pool // by placement
}

// findDecoder sets v.decoding, or else v.notStepped unless the user has named a state.
func (v *version) findDecoder(cfg *ModelConfig, file *session.Model) {
	if len(cfg.State) > 0 {
		return
	}
	d, err := decoder.Find(file.File())
	if err != nil {
		v.notStepped = fmt.Errorf("%w; if it has a state of its own, name that in ModelConfig.State", err)
		return
	}
	if cfg.ContextLength > 0 {
		d.Context = min(cfg.ContextLength, cmp.Or(d.Context, cfg.ContextLength))
	}
	v.decoding = &decoding{plan: kvcache.Plan{Decoder: *d, MaxRows: cmp.Or(cfg.MaxBatch, defaultMaxBatch)}}
}

func (v *version) decoderSpecs() (inputs, outputs []tensor.Spec) {
	d := &v.decoding.plan.Decoder
	return []tensor.Spec{{Name: decoder.IDs, Type: d.IDs, Shape: []int{1, -1}, Axes: []string{"", "tokens"}}},
		[]tensor.Spec{{Name: decoder.Logits, Type: d.Logits, Shape: []int{1, 1, d.Vocabulary}, Axes: make([]string, 3)}}
}

// decideSteps is decideBatching for a decoder. Requests that bring their own cache run alone.
func (v *version) decideSteps(ctx context.Context, question batchcheck.Question) error {
	plan := &v.decoding.plan
	plan.HasFirstLogit = v.inputs.index(decoder.FirstLogit) >= 0
	refusal := batchcheck.CheckSteps(question, &plan.Decoder)
	plan.Shared = refusal == nil
	for _, p := range v.placements {
		err := v.probeSteps(ctx, p)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case device.IsDeviceFault(err):
			return fmt.Errorf("device %s: %w", p.Device(), err)
		case err != nil:
			refusal, plan.Shared, plan.InPlace = cmp.Or(refusal, err), false, false
		}
	}
	if refusal != nil {
		v.reason = "not batched: " + refusal.Error()
	}
	for _, p := range v.placements {
		v.decoding.pools = append(v.decoding.pools, kvcache.NewPool(*plan, p.CacheDevice()))
	}
	return nil
}

// probeSteps also warms the device, and seeds its table of costs.
func (v *version) probeSteps(ctx context.Context, p *device.Placement) error {
	l, err := p.CheckOut()
	if err != nil {
		return err
	}
	defer p.CheckIn(l, false)
	run := func(ctx context.Context, steps []*kvcache.Step) (tensor.List, error) {
		start := sched.Now()
		logits, err := executor.RunStepsAlone(ctx, l, p.Fallback(), p.Costs(), steps)
		if took := sched.Now() - start; err == nil && len(steps) == 1 {
			var r sched.Request
			r.ClassifyStep(steps[0], true)
			p.Costs().Seed(&r, took, 0)
		}
		p.NoteFault(err)
		return logits, err
	}
	return kvcache.Probe(ctx, v.decoding.plan, p.CacheDevice(), run, func(got, want tensor.Tensor) error {
		// Another kernel rounds differently, and a narrow type magnifies that.
		tolerance := 1e-3
		if v.int8Weights > 0 || v.decoding.plan.Cache[0].Type != tensor.Float32 {
			tolerance = 5e-2
		}
		largest := 1.0
		layout.AnyFloat(want, func(logit float64) bool {
			if logit-logit == 0 {
				largest = max(largest, logit, -logit)
			}
			return false
		})
		return compare.Tensors(got, want, tolerance*largest, tolerance)
	})
}

// decoderState is a decoder's cache.
type decoderState struct {
	placement *device.Placement
	cache     *kvcache.Cache
	length    int
}

// newDecoderState puts a cache on the ready device that has the least of them.
func (v *version) newDecoderState() (stepper, *kvcache.Budget, int64) {
	p := slices.MinFunc(v.placements, device.BySequences)
	pool := v.decoding.pools[slices.Index(v.placements, p)]
	return &decoderState{placement: p, cache: pool.NewCache()}, p.SequenceBudget(), pool.Claim(0)
}

func (d *decoderState) step(ctx context.Context, s *Sequence, inputs []tensor.Tensor) (tensor.List, error) {
	v, plan := s.version, &s.version.decoding.plan
	ids, err := d.check(plan, inputs)
	if err == nil {
		err = d.claim(ctx, s, plan.Claim(d.length+len(ids)))
	}
	if err != nil {
		s.model.counters.Rejected.Add(1)
		return nil, err
	}
	total := d.length + len(ids)
	for past, fitting := d.length, len(ids); ; {
		tokens := len(ids)
		if plan.Shared && tokens > 1 {
			most := min(fitting, v.queue.PieceTokens(d.placement.Costs(), v.sequences.Load() > 1, s.model.config.MaxRunTime/4))
			pieces := (tokens + most - 1) / most
			tokens = (tokens + pieces - 1) / pieces
		}
		c, step := s.newCall(), d.cache.Step(past, ids[:tokens], total)
		c.ClassifyStep(step, step.Alone())
		logits, err := c.await(c.start(ctx, nil, inSequence))
		switch {
		case errors.Is(err, lane.ErrOutOfMemory) && d.cache.Isolate():
		case errors.Is(err, lane.ErrOutOfMemory) && plan.Shared && tokens > 1: // Pieces are sized by time alone.
			fitting = tokens / 2
		case err != nil:
			s.setClaim(plan.Claim(d.length))
			return nil, err
		case tokens == len(ids):
			d.length = total
			return logits, nil
		default:
			past, ids = past+tokens, ids[tokens:]
		}
	}
}

// claim treats a sequence as new until it has a token.
func (d *decoderState) claim(ctx context.Context, s *Sequence, bytes int64) error {
	if d.length == 0 && bytes > s.claim {
		return s.admit(ctx, bytes)
	}
	s.setClaim(bytes)
	return nil
}

// check returns a step's token ids.
func (d *decoderState) check(plan *kvcache.Plan, inputs []tensor.Tensor) ([]int64, error) {
	if err := d.placement.Err(); err != nil {
		return nil, fmt.Errorf("%w: the sequence is broken, since its cache was on %s; open a new one: %w", ErrUnavailable, d.placement.Device(), err)
	}
	if len(inputs) != 1 || inputs[0].Name() != "" && inputs[0].Name() != decoder.IDs {
		return nil, invalid("a decoder's step takes only %q: the sequence supplies the mask, the positions and the cache", decoder.IDs)
	}
	input := inputs[0].WithName(decoder.IDs)
	if err := input.Err(); err != nil {
		return nil, invalid("%w", err)
	}
	ids, _ := tensor.Data[int64](input) // Other types have no data.
	narrow, _ := tensor.Data[int32](input)
	for _, id := range narrow {
		ids = append(ids, int64(id))
	}
	switch {
	case len(ids) == 0 || input.Rank() != 2 || input.Dim(0) != 1:
		return nil, invalid("input %q: expected int64[1 n] with at least one token, got %s", decoder.IDs, describeValue(input))
	case plan.IDs == tensor.Int32 && slices.ContainsFunc(ids, func(id int64) bool { return id != int64(int32(id)) }):
		return nil, invalid("input %q holds an id beyond the model's int32", decoder.IDs)
	case plan.Context > 0 && d.length+len(ids) > plan.Context:
		return nil, fmt.Errorf("%w: the sequence has %d tokens, and %d more would exceed the model's context length of %d; open a new one with a shorter text",
			ErrTooLarge, d.length, len(ids), plan.Context)
	}
	return ids, nil
}

func (d *decoderState) close() { d.cache.Close() }
