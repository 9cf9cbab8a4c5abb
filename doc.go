// Package ortlane is the root of a library that runs ONNX models on ONNX Runtime (ORT)
// inside high-throughput Go programs. Callers hand it single requests from any number of
// goroutines, and get what an inference server would give them: batching across callers,
// back-pressure, deadlines, reused buffers, shared weights and supervised devices.
//
// Most programs need two packages:
//
//   - [github.com/ortlane/ortlane/runtime] opens devices, loads models and runs requests.
//   - [github.com/ortlane/ortlane/runtime/tensor] holds their inputs and outputs.
//
// These do a whole task:
//
//   - [github.com/ortlane/ortlane/text] embeds, reranks and generates text.
//   - [github.com/ortlane/ortlane/serve] serves models over HTTP and gRPC.
//   - [github.com/ortlane/ortlane/integrations/nats] spreads a model over many machines.
//   - [github.com/ortlane/ortlane/integrations/prometheus] and [github.com/ortlane/ortlane/integrations/otel] export metrics and traces.
//
// The others give finer control:
//
//   - [github.com/ortlane/ortlane/runtime/device] chooses devices and their settings.
//   - [github.com/ortlane/ortlane/runtime/alloc] describes memory, allocators and arenas.
//   - [github.com/ortlane/ortlane/runtime/lane] runs a session on prebound buffers, with no queue.
//   - [github.com/ortlane/ortlane/runtime/weightcache] maps each weight file once for the process.
//   - [github.com/ortlane/ortlane/bindings/cgo] is ORT's C API.
//
// This package exports nothing. Its benchmarks compare the runtime with a C loop.
package ortlane
