// Package cgo is a thin, safe binding of ONNX Runtime's C API. It holds every native
// handle and call of ortlane, and no policy. Most programs want package runtime instead.
//
// The library is loaded at run time, by [Load], so a build needs only a C compiler.
// An [Env] makes a [Session], which runs either the plain way, with [Session.Run], or
// on prebound [Value]s, with [Session.RunBinding].
//
// [Load] uses the newest C API from 23 to 31 that the library has, and sets ORT_DISABLE_TELEMETRY=1.
// ONNX Runtime's own failures are an [*Error]. Its INFO messages are logged at slog's debug level.
//
// # Lifetimes
//
// Every handle has a Close method, which may be called more than once, on nil, and
// while other goroutines use the handle. Use after Close gives [ErrClosed]. A native
// object is released once its handle is closed and nothing depends on it any more, so
// handles may be closed in any order. [LiveHandles] counts those not yet released. A
// forgotten Close leaks the native object, and never panics.
//
// A session keeps alive its Env, its prepacked weights and its initializers. A binding keeps its
// session and every bound value, an allocation its allocator, and a value the memory under it.
//
// The one thing that cannot be checked is memory that is not Go's: a view of it, from
// [Value.View] or [Allocation.Pointer], must not be used after its owner is closed.
// A file mapping or a device buffer must outlive the values, bindings and sessions over it.
//
// # Values and bindings
//
// Strings, sequences and maps are copied, and other tensors are not. Complex, sparse and opaque values
// are not supported. The C API cannot make an empty sequence, so each one given as an input costs a
// small helper session.
//
// Give each goroutine its own [IoBinding] and [RunOptions]. An input that does not lie where
// [Session.InputMemory] says is copied once, when it is bound, and later writes to it go unseen.
//
// # Adding a call
//
// slots.h lists the entries of ONNX Runtime's function table that are called, and abi.h makes a C
// function of each line. A test has the C compiler compare each index, signature and enum value with
// onnxruntime_c_api.h of release 1.31.0, or with the copy that ORTLANE_HEADER names.
package cgo
