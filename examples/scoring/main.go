// Scoring serves a scikit-learn classifier over HTTP. Requests that arrive together share a run.
//
//	go run ./examples/scoring -model examples/scoring/testdata/churn.onnx
//	curl -d '{"X": [0.5, -1.2, 2, 0.1]}' localhost:8080/score
//	curl localhost:8080/readyz localhost:8080/metrics
//
// The model is what skl2onnx makes by default, as in testdata/export.py. A request is one row,
// with a value or an array for each input, so named columns are {"age": 31, "plan": "basic"}.
// SIGHUP loads its file again, and SIGTERM stops the service once all requests are answered.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ortlane/ortlane/runtime"
)

type options struct {
	path, address string
	timeout       time.Duration
	model         runtime.ModelConfig
}

func main() {
	opts := options{model: runtime.ModelConfig{RejectWhenFull: true}}
	flag.StringVar(&opts.path, "model", "model.onnx", "the exported classifier's `file`")
	flag.StringVar(&opts.address, "listen", "localhost:8080", "the `address` to listen on")
	flag.DurationVar(&opts.timeout, "timeout", 100*time.Millisecond, "how long a request may take before it gets 504")
	flag.IntVar(&opts.model.QueueSize, "queue", 1024, "how many requests may wait before the next gets 429")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, opts, slog.Default())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "scoring:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options, logger *slog.Logger) (err error) {
	if opts.timeout <= 0 {
		return errors.New("-timeout must be positive, such as 100ms")
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	rt, err := runtime.Open(ctx, runtime.Config{Download: true, Logger: logger})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	model, err := rt.Load(ctx, opts.path, opts.model)
	if err != nil {
		return err
	}
	handler, err := newHandler(rt, model, opts.timeout)
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", opts.address)
	if err != nil {
		return err
	}
	logger.Info("listening", "address", listener.Addr().String())
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 10*time.Second + opts.timeout}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	for {
		select {
		case <-hangups:
			if err := model.Reload(ctx, opts.path); err != nil {
				logger.Error("reload failed", "error", err)
			}
		case err := <-failed:
			return err
		case <-ctx.Done():
			return server.Shutdown(context.Background()) // The server's timeouts bound the wait.
		}
	}
}
