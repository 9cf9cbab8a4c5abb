package sched_test

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const runTime = 10 * time.Millisecond

// rig is a queue whose lanes echo each request's input after runTime. It lives in a synctest bubble.
type rig struct {
	*sched.Queue
	t       *testing.T
	lanes   sync.WaitGroup
	runTime time.Duration
	cores   sched.Cores
	wide    *sched.Wide
	lingers bool

	mu      sync.Mutex
	batches [][]int32 // the ids of each run's requests
}

func newRig(t *testing.T, cfg sched.Config) *rig {
	cfg.Layout = &layout.Layout{Batched: true, Inputs: make([]layout.Axes, 1), Outputs: make([]layout.Axes, 1)}
	cfg.Counters = &sched.Counters{}
	cfg.Size, cfg.Bytes, cfg.MaxRows = cmp.Or(cfg.Size, 1<<14), cmp.Or(cfg.Bytes, 1<<30), cmp.Or(cfg.MaxRows, 1)
	r := &rig{Queue: sched.NewQueue(cfg), t: t, runTime: runTime}
	t.Cleanup(func() {
		r.Close()
		r.lanes.Wait()
	})
	return r
}

func (r *rig) serve(lanes int) { r.serveOn(sched.NewCores(lanes), lanes) }

func (r *rig) serveOn(cores sched.Cores, lanes int) {
	r.cores = cores
	for range lanes {
		r.lanes.Go(func() {
			if err := r.Serve(context.Background(), r, cores, sched.Limits{Rows: r.MaxRows, Positions: 1 << 30, Lendable: true, Lingers: r.lingers, Wide: r.wide}); err != nil {
				r.t.Error(err)
			}
		})
	}
}

// Run implements [sched.Runner].
func (r *rig) Run(batch []*sched.Request) error { return r.echo(batch, r.runTime) }

func (r *rig) echo(batch []*sched.Request, took time.Duration) error {
	var ids []int32
	rows := 0
	echoes := make(tensor.List, len(batch))
	for i, request := range batch {
		echoes[i] = tensor.Zeros("x", tensor.Int32, request.Inputs[0].Shape()...)
		request.Gather(0, echoes[i].Bytes())
		data, _ := tensor.Data[int32](echoes[i])
		ids, rows = append(ids, data[0]), rows+request.Rows
		if rows > r.MaxRows || echoes[i].Dim(1) != echoes[0].Dim(1) {
			r.t.Errorf("%v joined %v, as row %d of at most %d", echoes[i], echoes[0], rows, r.MaxRows)
		}
		if !request.LetGo() {
			r.Counters.Fail(request, request.Ctx.Err())
			batch[i] = nil
		}
	}
	r.mu.Lock()
	r.batches = append(r.batches, ids)
	r.mu.Unlock()
	time.Sleep(took)
	for i, request := range batch {
		if request != nil && request.Hold() {
			if !request.IsPart() {
				r.Counters.Ended(nil)
			}
			request.Succeed(echoes[i : i+1])
		}
	}
	return nil
}

// order returns the ids of the requests that have reached a lane.
func (r *rig) order() []int32 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Concat(r.batches...)
}

func (r *rig) expectOrder(want ...int32) {
	r.t.Helper()
	if got := r.order(); !slices.Equal(got, want) {
		r.t.Errorf("the lanes ran %v, want %v", got, want)
	}
}

// ticket is a request and its owner.
type ticket struct {
	sched.Request
	t        *testing.T
	finishes atomic.Int32
	done     chan struct{}
	outputs  tensor.List
	err      error
	at       time.Time
}

// request returns a normal request whose elements count up from id.
func (r *rig) request(ctx context.Context, id, rows, width int) *ticket {
	data := make([]int32, rows*width)
	for i := range data {
		data[i] = int32(id + i)
	}
	k := &ticket{t: r.t, done: make(chan struct{})}
	k.Ctx, k.Owner, k.Priority, k.Inputs = ctx, k, sched.Normal, tensor.List{tensor.New("x", data, rows, width)}
	k.Classify(r.Layout)
	return k
}

func (k *ticket) Finish(outputs tensor.List, err error) {
	if k.finishes.Add(1) > 1 {
		k.t.Errorf("a request finished twice, with %v", err)
		return
	}
	k.outputs, k.err, k.at = outputs, err, time.Now()
	close(k.done)
}

// send waits for room and queues k, or finishes it with the refusal.
func (r *rig) send(k *ticket) *ticket {
	if err := r.Admit(&k.Request, true); err != nil {
		k.Finish(nil, err)
	} else {
		r.Push(&k.Request)
	}
	return k
}

func (r *rig) sendOne(ctx context.Context, id int) *ticket { return r.send(r.request(ctx, id, 1, 1)) }

// await waits as a caller does, and checks a successful answer.
func (r *rig) await(k *ticket) error {
	r.t.Helper()
	select {
	case <-k.done:
	case <-k.Ctx.Done():
		if k.finishes.Load() == 0 {
			r.Cancel(&k.Request)
		}
		<-k.done
	}
	if k.err == nil && !slices.Equal(k.outputs[0].Bytes(), k.Inputs[0].Bytes()) {
		r.t.Errorf("%v was answered with another's rows", k.Inputs[0])
	}
	return k.err
}

func (r *rig) mustAwait(tickets ...*ticket) {
	r.t.Helper()
	for _, k := range tickets {
		if err := r.await(k); err != nil {
			r.t.Error(err)
		}
	}
}
