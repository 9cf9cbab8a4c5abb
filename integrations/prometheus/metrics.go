package prometheus

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ortlane/ortlane/runtime"
)

type stats = runtime.Stats

// metric is one number of a model's statistics.
type metric struct {
	desc *prometheus.Desc
	read func(stats) float64
}

func (m metric) with(kind prometheus.ValueType, value float64, model string) prometheus.Metric {
	return prometheus.MustNewConstMetric(m.desc, kind, value, model)
}

func describe(name, help, label string) *prometheus.Desc {
	return prometheus.NewDesc("ortlane_"+name, help, []string{label}, nil)
}

func perModel[T int | int64 | float64](name, help string, read func(stats) T) metric {
	return metric{describe(name, help, "model"), func(s stats) float64 { return float64(read(s)) }}
}

func requests(outcome string, read func(stats) int64) metric {
	const help = "Requests that have ended. Cancelled includes deadlines; rejected ones were never accepted."
	desc := prometheus.NewDesc("ortlane_requests_total", help, []string{"model"}, prometheus.Labels{"outcome": outcome})
	return metric{desc, func(s stats) float64 { return float64(read(s)) }}
}

var counters = []metric{
	requests("succeeded", func(s stats) int64 { return s.Succeeded }),
	requests("failed", func(s stats) int64 { return s.Failed }),
	requests("cancelled", func(s stats) int64 { return s.Cancelled }),
	requests("rejected", func(s stats) int64 { return s.Rejected }),
	perModel("alone_requests_total", "Requests to a batched model that could not share a run.", func(s stats) int64 { return s.Alone }),
	perModel("failed_runs_total", "Runs that failed, each retry included.", func(s stats) int64 { return s.FailedRuns }),
	perModel("positions_total", "Rows times length along the pad axis, in runs that succeeded.", func(s stats) int64 { return s.Positions }),
	perModel("padding_positions_total", "Positions that held no caller's data.", func(s stats) int64 { return s.Padding }),
	perModel("compute_seconds_total", "Time in runs, on all lanes.", func(s stats) float64 { return s.ComputeTime.Seconds() }),
	perModel("lane_busy_seconds_total", "Time that lanes spent on batches, copies included.", func(s stats) float64 { return s.BusyTime.Seconds() }),
	perModel("bindings_total", "IoBindings that lanes have made.", func(s stats) int64 { return s.Bindings }),
	perModel("lane_restarts_total", "Lanes that were rebuilt after a fault.", func(s stats) int64 { return s.Restarts }),
	perModel("reloads_total", "Reloads that succeeded.", func(s stats) int64 { return s.Reloads }),
}

var gauges = []metric{
	perModel("queue_requests", "Requests that wait for a lane.", func(s stats) int { return s.Queued }),
	perModel("queue_bytes", "Size of the inputs of the requests that wait.", func(s stats) int { return s.QueuedBytes }),
	perModel("lanes", "Lanes that the model should have, on all devices.", func(s stats) int { return s.Lanes }),
	perModel("weight_bytes", "Size of the model's weights, which other models may share.", func(s stats) int64 { return s.WeightBytes }),
}

var (
	batchRows   = describe("batch_rows", "Rows in each run that succeeded.", "model")
	queueWait   = describe("queue_wait_seconds", "Time from a call until a lane takes it, for a random 1 in 16 of requests.", "model")
	modelReady  = describe("model_ready", "1 if the model takes requests and a lane serves them, else 0.", "model")
	lanesUp     = describe("lanes_up", "Lanes that serve now.", "model")
	deviceReady = describe("device_ready", "1 if the device is in service, else 0.", "device")
	arenaHeld   = describe("arena_bytes", "Memory that the device's arena holds.", "device")
	arenaUsed   = describe("arena_used_bytes", "Memory that the device's arena has handed out.", "device")
)
