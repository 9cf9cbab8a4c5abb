package runtime

import "github.com/ortlane/ortlane/internal/executor"

// WrapLanes returns cfg with wrap standing between each executor and its lane.
func WrapLanes(cfg ModelConfig, wrap func(executor.Lane) executor.Lane) ModelConfig {
	cfg.wrapLane = wrap
	return cfg
}
