package runtime

import (
	"context"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// WrapLanes returns cfg with wrap standing between each executor and its lane.
func WrapLanes(cfg ModelConfig, wrap func(executor.Lane) executor.Lane) ModelConfig {
	cfg.wrapLane = wrap
	return cfg
}

// Bundling reports whether requests of the usual form would join bundles now.
func (m *Model) Bundling() bool { return m.current.Load().queue.Mould() != nil }

// WouldBundle reports whether this request would try to join a bundle now.
func (m *Model) WouldBundle(ctx context.Context, inputs tensor.List) bool {
	return m.current.Load().mouldFor(ctx, inputs) != nil
}

// AlwaysBrisk returns cfg with which a crowd forms bundles, however long its runs take.
func AlwaysBrisk(cfg ModelConfig) ModelConfig {
	cfg.briskRun = time.Hour
	return cfg
}
