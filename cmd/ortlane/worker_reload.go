package main

import (
	"context"
	"log/slog"
	"os"
	"sync"

	"github.com/ortlane/ortlane/runtime"
)

// reloadOn loads the model's file again at each signal, until ctx ends or stop is called.
func reloadOn(ctx context.Context, signals <-chan os.Signal, model *runtime.Model, path string, log *slog.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var reloading sync.WaitGroup
	reloading.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-signals:
			}
			err := model.Reload(ctx, path)
			if err == nil {
				log.Info("reloaded", "file", path)
			} else if ctx.Err() == nil {
				log.Error("not reloaded; the old model goes on serving", "error", err)
			}
		}
	})
	return func() {
		cancel()
		reloading.Wait()
	}
}
