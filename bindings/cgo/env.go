package cgo

// #include "native.h"
import "C"

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync"
)

// Env is a reference to ONNX Runtime's one environment, with a logger of its own.
type Env struct {
	lifetime
	ptr    *C.OrtEnv
	logger *slog.Logger
}

var envs struct {
	sync.Mutex
	live []*Env // oldest first
}

// NewEnv returns a reference to the process's environment, and creates that if need be.
// Its sessions log to logger, or to [slog.Default] if that is nil. Messages that belong
// to no session go to the oldest live Env, at the level of the one that came first.
func (l *Library) NewEnv(logger *slog.Logger) (*Env, error) {
	if l == nil || l != Loaded() {
		return nil, ErrNotLoaded
	}
	e := &Env{logger: cmp.Or(logger, slog.Default())}
	envs.Lock()
	defer envs.Unlock()
	if len(envs.live) == 0 {
		loggers.Store(processLog, e.logger)
	}
	var ptr *C.OrtEnv
	if err := check(C.ortlane_create_env(levelOf(e.logger).native(), &ptr)); err != nil {
		return nil, fmt.Errorf("create the environment: %w", err)
	}
	// Windows' event tracing does not read ORT_DISABLE_TELEMETRY.
	if err := check(C.ort_DisableTelemetryEvents(ptr)); err != nil {
		C.ort_ReleaseEnv(ptr)
		return nil, fmt.Errorf("turn telemetry off: %w", err)
	}
	e.ptr = ptr
	envs.live = append(envs.live, e)
	e.begin(e.leave)
	return e, nil
}

func (e *Env) leave() {
	envs.Lock()
	defer envs.Unlock()
	C.ort_ReleaseEnv(e.ptr)
	envs.live = slices.DeleteFunc(envs.live, func(other *Env) bool { return other == e })
	if len(envs.live) == 0 {
		loggers.Delete(processLog)
	} else {
		loggers.Store(processLog, envs.live[0].logger)
	}
}

// Close gives up the reference once its sessions and arenas are released.
func (e *Env) Close() { closeHandle(e) }
