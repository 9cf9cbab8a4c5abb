package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	ortprom "github.com/ortlane/ortlane/integrations/prometheus"
	"github.com/ortlane/ortlane/runtime"
)

// probes serves a worker's metrics and health over HTTP.
type probes struct {
	worker  atomic.Pointer[ortnats.Worker] // nil until it has started
	server  http.Server
	serving sync.WaitGroup
}

// listenForProbes listens nowhere if address is "". It comes before the worker, so that one
// whose address is taken never takes a job.
func listenForProbes(address string, rt *runtime.Runtime, log *slog.Logger) (*probes, error) {
	p := new(probes)
	if address == "" {
		return p, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	p.server.Handler, p.server.ReadHeaderTimeout, p.server.IdleTimeout = p.routes(rt), 10*time.Second, 5*time.Minute
	p.serving.Go(func() {
		err := p.server.Serve(listener)
		if !errors.Is(err, http.ErrServerClosed) {
			log.Error("metrics and health are no longer served", "error", err)
		}
	})
	log.Info("metrics and health", "address", listener.Addr())
	return p, nil
}

func (p *probes) routes(rt *runtime.Runtime) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		ortprom.NewCollector(rt), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "ortlane_worker_ready", Help: "1 while the worker takes work from NATS."}, func() float64 {
			if p.ready() != nil {
				return 0
			}
			return 1
		}),
	)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := p.ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	return mux
}

func (p *probes) ready() error {
	worker := p.worker.Load()
	if worker == nil {
		return errors.New("the worker is starting")
	}
	return worker.Ready()
}

func (p *probes) close() {
	_ = p.server.Close() // It fails only if the listener is closed already.
	p.serving.Wait()
}
