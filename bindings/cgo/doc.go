// Package cgo is a thin, safe binding of ONNX Runtime's C API. It holds every native
// handle and call of ortlane, and no policy. Most programs want package runtime instead.
//
// The library is loaded at run time, by [Load], so a build needs only a C compiler.
// An [Env] makes a [Session], which runs either the plain way, with [Session.Run], or
// on prebound [Value]s, with [Session.RunBinding].
//
// # Lifetimes
//
// Every handle has a Close method, which may be called more than once, on nil, and
// while other goroutines use the handle. Use after Close gives [ErrClosed]. A native
// object is released once its handle is closed and nothing depends on it any more, so
// handles may be closed in any order. [LiveHandles] counts those not yet released.
//
// The one thing that cannot be checked is memory that is not Go's: a view of it, from
// [Value.View] or [Allocation.Pointer], must not be used after its owner is closed.
package cgo
