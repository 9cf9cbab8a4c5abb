package catch

import (
	"context"
	"log/slog"
)

// Logger returns logger with its handler's panics contained. The record is lost, since there is nowhere to report it.
func Logger(logger *slog.Logger) *slog.Logger { return slog.New(handler{logger.Handler()}) }

type handler struct{ inner slog.Handler }

func (h handler) Enabled(ctx context.Context, level slog.Level) (enabled bool) {
	Panic(func() { enabled = h.inner.Enabled(ctx, level) })
	return enabled
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	return Error(func() error { return h.inner.Handle(ctx, record) })
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	Panic(func() { h.inner = h.inner.WithAttrs(attrs) })
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	Panic(func() { h.inner = h.inner.WithGroup(name) })
	return h
}
