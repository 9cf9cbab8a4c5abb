package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	ortprom "github.com/ortlane/ortlane/integrations/prometheus"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const maxBodyBytes = 1 << 20

func newHandler(rt *runtime.Runtime, model *runtime.Model, timeout time.Duration) (http.Handler, error) {
	out := model.Outputs()
	if len(out) != 2 || out[1].Type != tensor.SequenceType {
		return nil, fmt.Errorf("the model gives %v, not a label and a map of probabilities; export a classifier, and leave zipmap on", out)
	}
	score := scoreHandler[int64](model, timeout)
	if out[0].Type == tensor.String {
		score = scoreHandler[string](model, timeout)
	}
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(ortprom.NewCollector(rt))

	mux := http.NewServeMux()
	mux.Handle("POST /score", score)
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if health := model.Health(); !health.Ready {
			http.Error(w, health.Reason, http.StatusServiceUnavailable)
		}
	})
	return mux, nil
}

type prediction[Label string | int64] struct {
	Label         Label             `json:"label"`
	Probabilities map[Label]float32 `json:"probabilities"`
}

func scoreHandler[Label string | int64](model *runtime.Model, timeout time.Duration) http.HandlerFunc {
	specs := model.Inputs() // A reload never changes what a request must hold.
	return func(w http.ResponseWriter, r *http.Request) {
		row, err := readRow(http.MaxBytesReader(w, r.Body, maxBodyBytes), specs)
		if err != nil {
			refuse(w, fmt.Errorf("%w: %w", runtime.ErrInvalidInput, err))
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		answer, err := predict[Label](ctx, model, row)
		if err != nil {
			refuse(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(append(answer, '\n')) // It fails only if the client has gone.
	}
}

// predict runs one row, and returns its [prediction] as JSON.
func predict[Label string | int64](ctx context.Context, model runtime.Inferer, row tensor.List) ([]byte, error) {
	outputs, err := model.Infer(ctx, row...)
	if err != nil {
		return nil, err
	}
	labels, labelsErr := tensor.Data[Label](outputs[0])
	probabilities, err := tensor.Maps[Label, float32](outputs[1])
	if err = errors.Join(labelsErr, err); err != nil {
		return nil, err
	}
	return json.Marshal(prediction[Label]{labels[0], probabilities[0]})
}

func refuse(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	switch {
	case errors.Is(err, runtime.ErrTooLarge), errors.As(err, new(*http.MaxBytesError)):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(err, runtime.ErrInvalidInput):
		status = http.StatusBadRequest
	case errors.Is(err, runtime.ErrRunFailed):
		status = http.StatusUnprocessableEntity
	case errors.Is(err, runtime.ErrQueueFull):
		status = http.StatusTooManyRequests
		w.Header().Set("Retry-After", "1")
	case errors.Is(err, runtime.ErrUnavailable), errors.Is(err, runtime.ErrClosed):
		status = http.StatusServiceUnavailable
	case errors.Is(err, context.DeadlineExceeded):
		status = http.StatusGatewayTimeout
	}
	http.Error(w, err.Error(), status)
}
