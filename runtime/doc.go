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
//
// # Copies
//
// A small request is copied into a lane's buffers and out again. One of 128 KiB or more that runs alone
// runs on the caller's own slices. Submit adds one copy of the inputs, and a lease makes none. Strings,
// sequences and maps are always converted. In the steady state on the CPU, a request to a model with one
// output makes no Go allocation through a lease or InferInto, at most 2 through Infer, and at most 4
// through Submit. Results share no memory, so one that is kept holds no other.
//
// # Running out of memory
//
// A batch that does not fit the arena's cap is retried in halves. A request that asks for more than the
// cap at once gets [ErrTooLarge] at once. Any other tries again with the arena shrunk and its model to
// itself. If it fails again while other models hold a quarter of the cap or more, it waits for them, and
// after 10 s gets [ErrUnavailable]; otherwise it gets [ErrTooLarge]. So a request that needs over three
// quarters of the cap is sure to run only on an idle device.
//
// Weights that are private to a session count towards the cap, and Load refuses a model whose own do not
// fit. ORT ignores the cap while weights have pushed the arena over it, so keep the arena's
// FirstChunkBytes below MaxBytes by their size. A warning is logged if a shrink cannot cure that.
//
// The C heap is trimmed after a load, but glibc keeps what is free at the top of each thread's own heap, for
// later allocations. MALLOC_ARENA_MAX=1 in the environment prevents that, but makes all threads share one heap.
package runtime
