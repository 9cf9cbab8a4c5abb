// Package runtime runs ONNX models for any number of goroutines.
//
// [Open] starts a supervisor for each device, and [Runtime.Load] gives a model its
// lanes. Requests that arrive together share a run wherever that is known to
// leave their answers unchanged. There are five ways to call a [Model]:
//
//   - [Model.Infer] waits for the answer.
//   - [Model.InferInto] writes it to the caller's tensors, and allocates nothing.
//   - [Model.Submit] returns a [Future] at once.
//   - [Stream] turns a channel of requests into a channel of results.
//   - [Model.Lease] lends out a lane's own buffers, so that nothing is copied.
//
// A model that carries state from step to step, such as a language model, is called through a
// [Sequence], from [Model.OpenSequence].
//
// Every config's zero value is a good default. Everything is safe for concurrent
// use, except one [Lease].
package runtime
