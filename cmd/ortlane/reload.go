package main

import (
	"context"
	"log/slog"
	"os"
	"sync"
)

// reloadOn calls reload at each signal, until ctx ends or stop is called.
func reloadOn(ctx context.Context, signals <-chan os.Signal, reload func(context.Context) error, log *slog.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var reloading sync.WaitGroup
	reloading.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-signals:
			}
			err := reload(ctx)
			if err == nil {
				log.Info("reloaded")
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
