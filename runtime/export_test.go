package runtime

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/internal/sched"
)

var (
	wraps     sync.Map // by the model's name
	wrapCount atomic.Int64
)

func init() {
	plain := newExecutor
	newExecutor = func(m *Model, l executor.Lane, cfg executor.Config) sched.Runner {
		if wrap, ok := wraps.Load(m.Name()); ok {
			l = wrap.(func(executor.Lane) executor.Lane)(l)
		}
		return plain(m, l, cfg)
	}
}

// WrapLanes returns cfg with a name of its own, under which wrap stands between each executor and its lane.
func WrapLanes(cfg ModelConfig, wrap func(executor.Lane) executor.Lane) ModelConfig {
	cfg.Name = fmt.Sprint(cmp.Or(cfg.Name, "model"), "#", wrapCount.Add(1))
	wraps.Store(cfg.Name, wrap)
	return cfg
}
