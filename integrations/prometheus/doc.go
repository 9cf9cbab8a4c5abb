// Package prometheus exports a runtime's statistics as Prometheus metrics.
//
// The collector reads [runtime.Model.Stats] when it is scraped, and adds no work to a
// request.
//
// # Metrics by model
//
// The label "model" is [runtime.Model.Name]. These are counters:
//
//   - ortlane_requests_total, by outcome: succeeded, failed, cancelled (deadlines too), or rejected
//     (never accepted, for a bad input, a full queue or a closed model).
//   - ortlane_alone_requests_total: requests to a batched model that could not share a run.
//   - ortlane_failed_runs_total: runs that failed, each retry included.
//   - ortlane_positions_total and ortlane_padding_positions_total: rows × length along the padded axis,
//     and the part of that which held no caller's data.
//   - ortlane_compute_seconds_total and ortlane_lane_busy_seconds_total: time in runs, and that with
//     the copies around them.
//   - ortlane_lane_restarts_total, ortlane_bindings_total and ortlane_reloads_total: lanes rebuilt after
//     a fault, IoBindings made, and reloads that succeeded.
//
// These are gauges:
//
//   - ortlane_queue_requests and ortlane_queue_bytes: requests that wait, and the size of their inputs.
//   - ortlane_lanes and ortlane_lanes_up: lanes that should serve, and those that do.
//   - ortlane_weight_bytes: the size of the weights, which other models may share.
//   - ortlane_model_ready: 1 while the model can serve.
//
// The histogram ortlane_batch_rows counts the rows of each run that succeeded, in buckets from 1 to 1,024.
// The summary ortlane_queue_wait_seconds has the waits for a lane of a random 1 in 16 of requests.
// There is no histogram of whole requests' latency, since it would read the clock twice for each.
//
// # Metrics by device
//
//   - ortlane_device_ready: 1 while the device is in service.
//   - ortlane_arena_bytes and ortlane_arena_used_bytes: memory that the arena holds, and has handed out.
package prometheus
