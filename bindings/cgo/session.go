package cgo

// #include "native.h"
import "C"

import (
	"context"
	"fmt"
	"math"
	"unsafe"
)

// Session is a loaded model. It is safe for concurrent use, runs included.
type Session struct {
	lifetime
	ptr    *C.OrtSession
	env    *Env
	pins   pins
	logKey uintptr

	providers []Provider

	inputs, initializers, outputs []*port
	feeds, fetches                map[string]*port // feeds are inputs and initializers
}

// NewSession loads a model file. If ctx ends, loading stops at ORT's next check.
func (e *Env) NewSession(ctx context.Context, path string, opts SessionOptions) (*Session, error) {
	var c calls
	defer c.free()
	nativePath := c.path("model path", path)
	if c.err != nil {
		return nil, c.err
	}
	return e.newSession(ctx, &opts, func(_ *Session, options *C.OrtSessionOptions, out **C.OrtSession) *C.OrtStatus {
		if opts.Prepacked != nil {
			return C.ort_CreateSessionWithPrepackedWeightsContainer(e.ptr, nativePath, options, opts.Prepacked.ptr, out)
		}
		return C.ort_CreateSession(e.ptr, nativePath, options, out)
	})
}

// NewSessionFromBytes loads a serialised model of less than 2 GiB. The bytes are free for
// reuse afterwards, unless the config entry "session.use_ort_model_bytes_directly" is "1".
func (e *Env) NewSessionFromBytes(ctx context.Context, model []byte, opts SessionOptions) (*Session, error) {
	if len(model) == 0 || len(model) > math.MaxInt32 {
		return nil, fmt.Errorf("a model in memory must have from 1 to %d bytes, not %d", math.MaxInt32, len(model))
	}
	return e.newSession(ctx, &opts, func(s *Session, options *C.OrtSessionOptions, out **C.OrtSession) *C.OrtStatus {
		if opts.Config["session.use_ort_model_bytes_directly"] == "1" {
			s.pins.add(unsafe.Pointer(&model[0]))
		}
		size := C.size_t(len(model))
		if opts.Prepacked != nil {
			return C.ort_CreateSessionFromArrayWithPrepackedWeightsContainer(e.ptr, unsafe.Pointer(&model[0]), size, options, opts.Prepacked.ptr, out)
		}
		return C.ort_CreateSessionFromArray(e.ptr, unsafe.Pointer(&model[0]), size, options, out)
	})
}

type createSession func(s *Session, options *C.OrtSessionOptions, out **C.OrtSession) *C.OrtStatus

func (e *Env) newSession(ctx context.Context, opts *SessionOptions, create createSession) (*Session, error) {
	if err := acquire(e); err != nil {
		return nil, err
	}
	defer e.release()
	return e.buildSession(ctx, opts, create)
}

// buildSession needs e to be alive, but not open.
func (e *Env) buildSession(ctx context.Context, opts *SessionOptions, create createSession) (*Session, error) {
	s := &Session{env: e, providers: cloneProviders(opts.Providers), feeds: map[string]*port{}, fetches: map[string]*port{}}
	s.begin(s.free, &e.lifetime)
	if err := s.load(ctx, opts, create); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Session) load(ctx context.Context, opts *SessionOptions, create createSession) error {
	var (
		c       calls
		options *C.OrtSessionOptions
		ptr     *C.OrtSession
	)
	defer c.free()
	if !c.do(C.ort_CreateSessionOptions(&options)) {
		return c.err
	}
	defer C.ort_ReleaseSessionOptions(options)
	opts.applyLogger(&c, options, s)
	opts.applySettings(&c, options)
	opts.applyWeights(&c, options, s)
	opts.applyLibraries(&c, options, s.env)
	if c.err != nil {
		return c.err
	}
	cancel := func() { _ = check(C.ort_SessionOptionsSetLoadCancellationFlag(options, true)) } // It only sets a flag.
	if err := interruptible(ctx, cancel, func() error { return check(create(s, options, &ptr)) }); err != nil {
		return err
	}
	s.ptr = ptr
	return s.readSignature()
}

func (s *Session) free() {
	C.ort_ReleaseSession(s.ptr)
	for _, ports := range [][]*port{s.inputs, s.initializers, s.outputs} {
		for _, p := range ports {
			freeDefault(unsafe.Pointer(p.name))
		}
	}
	s.pins.drop()
	loggers.Delete(s.logKey)
}

// EndProfiling stops profiling and returns the path of the profile, a JSON trace.
// The path is empty if profiling was off.
func (s *Session) EndProfiling() (string, error) {
	if err := acquire(s); err != nil {
		return "", err
	}
	defer s.release()
	var path *C.char
	err := check(C.ort_SessionEndProfiling(s.ptr, defaultAllocator(), &path))
	return takeString(path), err
}

// Close refuses further runs, and releases the session once its runs have ended and
// its bindings, allocators and output values are released.
func (s *Session) Close() { closeHandle(s) }
