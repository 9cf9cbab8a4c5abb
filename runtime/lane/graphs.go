package lane

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/gpulock"
)

// graphs are a lane's CUDA graphs. A replay ignores its binding and uses the addresses that were
// captured, so they have device buffers of their own, which never move.
type graphs struct {
	buffers map[*port]*cgo.Allocation
	byKey   map[string]run // by the key of a plan
}

const (
	// noGraph is the id under which a session with graphs runs as any other does.
	noGraph = -1
	// captureRuns covers the plain runs that ORT makes under an id before it captures one.
	captureRuns = 3
)

var lastGraphID atomic.Int64

func (g *graphs) has(p *plan) bool { return g != nil && g.byKey[p.key].binding != nil }

func (l *Lane) replay(p *plan) error {
	return l.gpu.settle(l.copyAndRun(l.graphs.byKey[p.key], p.inputs, p.outputs))
}

// Capture records a CUDA graph for each set of shapes that has a lasting binding, which [Lane.Run]
// then replays. It returns their number, and clears the staged inputs. All other work on the
// process's GPUs waits meanwhile.
//
// session is a second one of the same model and GPU, with enable_cuda_graph=1 and an arena of its
// own. It must run nothing else, though lanes may share it. After a failure, close it.
func (l *Lane) Capture(session *cgo.Session) (count int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closed:
		return 0, ErrClosed
	case l.gpu == nil || session == nil:
		return 0, errors.New("a CUDA graph needs a lane on a GPU, and a session to capture")
	}
	if err := l.checkCapturable(session); err != nil {
		return 0, err
	}
	l.dropGraphs()
	err = l.gpu.thread.do(func() error {
		gpulock.Capture.Lock()
		defer gpulock.Capture.Unlock()
		return l.gpu.inTurn(func() error { return l.capture(session) })
	})
	l.gpu.cuda.RestoreSignals()
	if err != nil {
		l.dropGraphs()
		return 0, err
	}
	return len(l.graphs.byKey), nil
}

// checkCapturable refuses a model with a value on the host, which a replay would neither read nor write.
func (l *Lane) checkCapturable(session *cgo.Session) error {
	for _, p := range slices.Concat(l.inputs, l.outputs) {
		if !p.Optional && (p.gpu == nil || p.floating) {
			return fmt.Errorf("%q does not lie in a fixed buffer on the GPU", p.Name)
		}
	}
	for _, locate := range []func(*cgo.Session) ([]cgo.MemoryInfo, error){(*cgo.Session).InputMemory, (*cgo.Session).OutputMemory} {
		own, ownErr := locate(l.session)
		other, otherErr := locate(session)
		if err := errors.Join(ownErr, otherErr); err != nil {
			return err
		}
		if !slices.EqualFunc(own, other, func(a, b cgo.MemoryInfo) bool { return a.Name == b.Name && a.DeviceID == b.DeviceID }) {
			return errors.New("the session with graphs wants its inputs or outputs elsewhere")
		}
	}
	return nil
}

func (l *Lane) capture(session *cgo.Session) error {
	g := &graphs{buffers: map[*port]*cgo.Allocation{}, byKey: map[string]run{}}
	l.graphs = g
	plans, err := l.boundPlans()
	if err != nil {
		return err
	}
	if err := l.allocateForGraphs(); err != nil {
		return err
	}
	plain, err := graphOptions(noGraph)
	if err != nil {
		return err
	}
	defer plain.Close()
	// Every shape runs before any is captured, so that what a kernel keeps has its final address.
	for _, p := range plans {
		r := run{session: session, device: func(p *port) *cgo.Allocation { return g.buffers[p] }}
		if r.options, err = graphOptions(lastGraphID.Add(1)); err == nil {
			r.binding, err = l.newBinding(session, r.device, p.inputs, p.outputs)
		}
		g.byKey[p.key] = r
		if err != nil {
			return err
		}
		if err := session.RunBinding(plain, r.binding); err != nil {
			return err
		}
	}
	for _, p := range plans {
		for range captureRuns {
			if err := session.RunBinding(g.byKey[p.key].options, g.byKey[p.key].binding); err != nil {
				return err
			}
		}
	}
	return nil
}

// boundPlans returns the plans that have a lasting binding, the largest first.
func (l *Lane) boundPlans() (plans []*plan, err error) {
	for _, p := range l.plans.byKey {
		onDevice := p.binding != nil
		for i, input := range p.inputs {
			onDevice = onDevice && (input.IsNone() || l.inputs[i].gpu != nil)
		}
		if onDevice {
			plans = append(plans, p)
		}
	}
	if len(plans) == 0 || l.staged == nil {
		return nil, errors.New("no shape has a lasting binding; stage each, and run it twice")
	}
	slices.SortFunc(plans, func(a, b *plan) int { return layout.Size(b.inputs...) - layout.Size(a.inputs...) })
	return plans, nil
}

// allocateForGraphs gives the graphs a buffer of zeros for each that the lane has on the device.
// A graph that has captured its inputs' values, and not their addresses, then gives itself away.
func (l *Lane) allocateForGraphs() (err error) {
	l.eachPort(func(p *port) {
		if err != nil || p.device == nil {
			return
		}
		if l.graphs.buffers[p], err = l.gpu.allocator.Alloc(p.device.Len()); err == nil {
			clear(p.host)
			err = l.gpu.stream.Upload(l.graphs.buffers[p], p.staging, p.device.Len())
		}
	})
	return errors.Join(err, l.gpu.stream.Wait())
}

func graphOptions(id int64) (*cgo.RunOptions, error) {
	return cgo.NewRunOptions(cgo.RunConfig{LogLevel: cgo.LogFatal, Config: map[string]string{"gpu_graph_id": strconv.FormatInt(id, 10)}})
}

// DropGraphs undoes [Lane.Capture].
func (l *Lane) DropGraphs() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dropGraphs()
}

func (l *Lane) dropGraphs() {
	if l.graphs == nil {
		return
	}
	_ = l.gpu.do(func() error {
		for _, r := range l.graphs.byKey {
			r.binding.Close()
			r.options.Close()
		}
		for _, buffer := range l.graphs.buffers {
			buffer.Close()
		}
		return nil
	})
	l.graphs = nil
}
