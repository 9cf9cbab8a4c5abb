package prometheus_test

import (
	"context"
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	ortprom "github.com/ortlane/ortlane/integrations/prometheus"
	"github.com/ortlane/ortlane/runtime"
)

func ExampleNewCollector() {
	rt, err := runtime.Open(context.Background(), runtime.Config{Download: true})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()

	prometheus.MustRegister(ortprom.NewCollector(rt))
	http.Handle("/metrics", promhttp.Handler())
	// Output:
}
