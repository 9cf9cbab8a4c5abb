//go:build cgo

package cgo

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"
)

var liveHandles atomic.Int64

// LiveHandles returns the number of handles whose native object is not yet released.
// It is zero once everything has been closed.
func LiveHandles() int { return int(liveHandles.Load()) }

// lifetime counts the users of a native object: its open handle, the calls in
// progress and its children. The last to leave releases it.
type lifetime struct {
	state   atomic.Int64 // oneUser for each call or child, plus isOpen
	destroy func()
	parents []*lifetime
}

const (
	isOpen  = 1
	oneUser = 2
)

// begin opens the handle. The caller must be using each parent.
func (l *lifetime) begin(destroy func(), parents ...*lifetime) {
	for _, parent := range parents {
		parent.retain()
	}
	l.destroy, l.parents = destroy, parents
	l.state.Store(isOpen)
	liveHandles.Add(1)
}

func (l *lifetime) life() *lifetime { return l }

func (l *lifetime) open() bool { return l.state.Load()&isOpen != 0 }

// enter adds a user, unless the handle is closed.
func (l *lifetime) enter() bool {
	for {
		state := l.state.Load()
		if state&isOpen == 0 {
			return false
		}
		if l.state.CompareAndSwap(state, state+oneUser) {
			return true
		}
	}
}

// retain adds a user to an object that the caller knows to have one.
func (l *lifetime) retain() { l.state.Add(oneUser) }

func (l *lifetime) release() {
	if l.state.Add(-oneUser) == 0 {
		l.end()
	}
}

func (l *lifetime) close() {
	if l.state.And(^isOpen) == isOpen {
		l.end()
	}
}

func (l *lifetime) end() {
	l.destroy()
	for _, parent := range l.parents {
		parent.release()
	}
	l.destroy, l.parents = nil, nil
	liveHandles.Add(-1)
}

type handle interface {
	comparable
	life() *lifetime
}

// acquire keeps h's native object alive until h.release.
func acquire[H handle](h H) error {
	var none H
	if h == none || !h.life().enter() {
		return closedError(h)
	}
	return nil
}

func closedError[H any](h H) error { return fmt.Errorf("%T: %w", h, ErrClosed) }

func closeHandle[H handle](h H) {
	var none H
	if h != none {
		h.life().close()
	}
}

// pins holds Go memory in place for native code. Other memory is ignored.
type pins struct {
	pinner  *runtime.Pinner
	cleanup runtime.Cleanup
}

// add pins data. p must be a field of a heap object that outlives the native use.
func (p *pins) add(data unsafe.Pointer) {
	if p.pinner == nil {
		// A Pinner that is collected with pins panics the process. The cleanup keeps it
		// reachable, and unpins if its owner is dropped without Close.
		p.pinner = new(runtime.Pinner)
		p.cleanup = runtime.AddCleanup(p, (*runtime.Pinner).Unpin, p.pinner)
	}
	p.pinner.Pin(data)
}

func (p *pins) drop() {
	if p.pinner != nil {
		p.cleanup.Stop()
		p.pinner.Unpin()
		p.pinner = nil
	}
}
