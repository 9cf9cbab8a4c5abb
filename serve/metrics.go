package serve

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	ortprom "github.com/ortlane/ortlane/integrations/prometheus"
	"github.com/ortlane/ortlane/runtime"
)

// metrics adds to the runtime's own the errors, many of which no model sees.
type metrics struct {
	registry *prometheus.Registry
	errors   *prometheus.CounterVec
}

func newMetrics(rt *runtime.Runtime) *metrics {
	m := &metrics{prometheus.NewRegistry(), prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ortlane_serve_errors_total", Help: "Requests that were answered with an error, by its HTTP status, also over gRPC.",
	}, []string{"code"})}
	m.registry.MustRegister(m.errors, ortprom.NewCollector(rt), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) countError(code int) { m.errors.WithLabelValues(strconv.Itoa(code)).Inc() }

func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 16})
}
