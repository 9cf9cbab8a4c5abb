package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/internal/session"
	"github.com/ortlane/ortlane/runtime/lane"
)

// version is one file of a model, with its own queue and lanes. A request meets exactly
// one, so all its parts and retries see the same weights and the same layout.
type version struct {
	inputs, outputs ports
	layout          layout.Layout
	indices         map[string]lane.IndexRange // of the inputs that index a table, if the layout trims
	reason          string
	notPadded       string
	metadata        Metadata
	weightBytes     int64
	int8Weights     int64
	trials          []trial // while it loads

	state      statePlan
	decoding   *decoding    // nil unless it is a decoder
	notStepped error        // says why it has no sequences
	sequences  atomic.Int64 // that are open; changed under the model's lock

	queue      *sched.Queue
	placements []*device.Placement
	lanes      int
}

// loadVersion returns a version that serves. If old is not nil, it can replace that.
func (m *Model) loadVersion(ctx context.Context, source session.Source, old *version) (*version, error) {
	v := &version{}
	err := catch.Error(func() error {
		file, err := m.openFile(ctx, source)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := v.load(ctx, m, file, old); err != nil {
			return fmt.Errorf("loading %v: %w", source, err)
		}
		return nil
	})
	if err != nil {
		v.retire()
		return nil, err
	}
	return v, nil
}

func (v *version) load(ctx context.Context, m *Model, file *session.Model, old *version) error {
	v.weightBytes, v.int8Weights = file.WeightBytes(), file.Quantized().Weights
	v.findDecoder(&m.config, file)
	wanted := m.config.withStateOutputs(m.config.Outputs)
	if old != nil {
		wanted = nil
		for _, spec := range old.outputs.specs {
			wanted = append(wanted, spec.Name)
		}
	}
	if err := v.place(ctx, m, file, wanted); err != nil {
		return err
	}
	if old != nil {
		if err := old.checkOutputsRemain(v.placements[0].Session().Outputs()); err != nil {
			return err
		}
	}
	if err := v.readSignature(wanted); err != nil {
		return err
	}
	if err := v.decideBatching(ctx, m, file); err != nil {
		return err
	}
	if old != nil {
		if err := v.checkReplaces(old); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	m.reportBatching(v, old)
	v.serve(m)
	return nil
}

// place builds a session on each of the model's devices that is in service.
func (v *version) place(ctx context.Context, m *Model, file *session.Model, outputs []string) error {
	cfg := &m.config
	devices := slices.DeleteFunc(slices.Clone(m.devices), func(s *device.Supervisor) bool { return s.Err() != nil })
	if len(devices) == 0 {
		return fmt.Errorf("%w: %w", ErrUnavailable, m.devices[0].Err())
	}
	graph := guard.Shared
	if cfg.Batching == BatchOff {
		graph = guard.Unshared
	}
	v.placements = make([]*device.Placement, len(devices))
	loading, ctx := errgroup.WithContext(ctx)
	for i, s := range devices {
		loading.Go(func() (err error) {
			v.placements[i], err = s.Load(ctx, file, device.LoadConfig{
				Threads: cfg.Threads, Lanes: cfg.Lanes, NoSpin: cfg.NoSpin, Graph: graph, Configure: cfg.Session.apply, Logger: m.logger, Wanted: m.wanted,
				FewLanes: v.decoding != nil && cfg.Batching != BatchOff,
				MayWiden: cfg.Threads == 0 && len(cfg.Session.Providers) == 0 && cfg.Session.ProfilePrefix == "",
				Lane:     lane.Config{Outputs: outputs, MaxRunTime: cfg.MaxRunTime},
			})
			return err
		})
	}
	return loading.Wait()
}

func (v *version) readSignature(wanted []string) error {
	s := v.placements[0].Session()
	outputs, err := layout.SelectOutputs(s.Outputs(), wanted)
	if err != nil {
		return fmt.Errorf("ModelConfig.Outputs: %w", err)
	}
	v.inputs = ports{kind: "input", specs: slices.Concat(s.Inputs(), s.OverridableInitializers())}
	v.outputs = ports{kind: "output", specs: outputs, advisory: true}
	metadata, err := s.Metadata()
	v.metadata = Metadata{
		Producer: metadata.Producer, GraphName: metadata.GraphName, Domain: metadata.Domain, Version: metadata.Version,
		Description: metadata.Description, GraphDescription: metadata.GraphDescription, Custom: metadata.Custom,
	}
	return err
}

// batched reports whether requests may share runs or, for a decoder, steps.
func (v *version) batched() bool {
	return v.layout.Batched || v.decoding != nil && v.decoding.plan.Shared
}

func (v *version) maxRows(cfg *ModelConfig) int {
	if !v.batched() {
		return 1
	}
	return cmp.Or(v.layout.FixedRows, cfg.MaxBatch, defaultMaxBatch)
}

var newExecutor = func(_ *Model, l executor.Lane, cfg executor.Config) sched.Runner { return executor.New(l, cfg) }

// serve gives the version its queue, and starts the lanes of all devices on it.
func (v *version) serve(m *Model) {
	cfg := &m.config
	v.layout.WantsFullRuns = cfg.MaxDelay > 0 || v.layout.FixedRows > 0
	v.queue = sched.NewQueue(sched.Config{
		Layout: &v.layout, Counters: &m.counters, MaxRows: v.maxRows(cfg), MaxDelay: cfg.MaxDelay,
		Size: cmp.Or(cfg.QueueSize, defaultQueueSize), Bytes: cmp.Or(cfg.QueueBytes, defaultQueueBytes),
		ResultBytes: m.devices[0].ResultBytes(), MayTrim: v.indicesAreValid,
	})
	shutDown := fmt.Errorf("%w: model %q was shut down before the request ran", ErrClosed, cfg.Name)
	// Waiting requests must not wait for a lane's current operator too.
	unwatch := context.AfterFunc(m.wanted, func() { v.queue.Fail(shutDown) })
	var serving atomic.Int64
	serving.Store(int64(len(v.placements)))
	ended := func(fault error) {
		if serving.Add(-1) > 0 {
			return
		}
		unwatch()
		switch {
		case fault == nil || m.wanted.Err() != nil:
			v.queue.Fail(shutDown)
		case errors.Is(fault, lane.ErrDeviceLost):
			v.queue.Fail(fmt.Errorf("%w: model %q has no device left: %w", ErrUnavailable, cfg.Name, fault))
		default:
			v.queue.Fail(fmt.Errorf("%w: model %q has no lane left, and needs a Reload: %v", ErrUnavailable, cfg.Name, fault)) //nolint:errorlint // The fault's own kind would blur that of the request's error.
		}
	}
	for _, p := range v.placements {
		v.lanes += p.Lanes()
		p.Serve(device.Service{
			Model: cfg.Name, Queue: v.queue, MaxTokens: cfg.MaxTokens, PadAxis: cfg.PadAxis != "",
			RowsChosen: cfg.MaxBatch > 0 || v.layout.FixedRows > 0, Ended: ended,
			NewRunner: func(device string, l executor.Lane, cfg executor.Config) sched.Runner {
				return m.traceBatches(device, newExecutor(m, l, cfg))
			},
		})
	}
}

// retire waits for the accepted requests, and frees what no lease still uses.
func (v *version) retire() {
	if v.queue != nil {
		v.queue.Close()
	}
	for _, p := range v.placements {
		if p != nil {
			p.Unload()
		}
	}
}
