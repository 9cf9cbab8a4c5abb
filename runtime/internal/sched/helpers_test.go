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

// rig is a queue whose lanes echo each request's input. It lives in a synctest bubble.
type rig struct {
	*sched.Queue
	t       *testing.T
	lanes   sync.WaitGroup
	cost    func(elements int) time.Duration // of a run; runTime by default
	costs   sched.Costs
	limits  sched.Limits
	account *sched.Account
	wide    *sched.Wide

	mu      sync.Mutex
	batches [][]int32 // the ids of each run's requests
	lengths [][]int
	sizes   []int
}

func newRig(t *testing.T, cfg sched.Config) *rig {
	cfg.Layout = &layout.Layout{Batched: true, Inputs: make([]layout.Axes, 1), Outputs: make([]layout.Axes, 1), WantsFullRuns: cfg.MaxDelay > 0}
	cfg.Counters = &sched.Counters{}
	cfg.Size, cfg.Bytes, cfg.MaxRows = cmp.Or(cfg.Size, 1<<14), cmp.Or(cfg.Bytes, 1<<30), cmp.Or(cfg.MaxRows, 1)
	r := &rig{Queue: sched.NewQueue(cfg), t: t, cost: linear(runTime, 0), limits: sched.Limits{Inline: true}}
	t.Cleanup(func() {
		r.Close()
		r.lanes.Wait()
	})
	return r
}

func linear(perRun, perElement time.Duration) func(int) time.Duration {
	return func(elements int) time.Duration { return perRun + perElement*time.Duration(elements) }
}

// seed tells the table what single rows of these widths cost.
func (r *rig) seed(widths ...int) {
	for _, width := range widths {
		r.costs.Seed(&r.request(context.Background(), 0, 1, width).Request, r.cost(width), 4*width)
	}
}

func (r *rig) serve(lanes int) { r.serveOn(sched.NewCores(lanes).NewAccount(), lanes) }

func (r *rig) serveOn(account *sched.Account, lanes int) {
	r.account = account
	for range lanes {
		worker := r.NewWorker(sched.Lane{Runner: r, Cores: account.NewShare(1), Costs: &r.costs, Wide: r.wide, Limits: r.limits})
		r.lanes.Go(func() {
			if err := worker.Serve(context.Background()); err != nil {
				r.t.Error(err)
			}
		})
	}
}

// Run implements [sched.Runner].
func (r *rig) Run(batch sched.Batch) sched.Outcome { return r.echo(batch, r.cost) }

func (r *rig) echo(batch sched.Batch, cost func(int) time.Duration) sched.Outcome {
	var ids []int32
	var lengths []int
	rows := 0
	results := make([]sched.Result, len(batch))
	for i, request := range batch {
		echo := request.Inputs[0].Clone()
		data, _ := tensor.Data[int32](echo)
		results[i].Outputs, ids, lengths, rows = tensor.List{echo}, append(ids, data[0]), append(lengths, echo.Dim(1)), rows+request.Rows
		if rows > r.MaxRows || !r.Layout.Padded && lengths[i] != lengths[0] {
			r.t.Errorf("%v joined lengths %v, as row %d of at most %d", echo, lengths, rows, r.MaxRows)
		}
	}
	size := rows * slices.Max(lengths)
	r.mu.Lock()
	r.batches, r.lengths, r.sizes = append(r.batches, ids), append(r.lengths, lengths), append(r.sizes, size)
	r.mu.Unlock()
	batch.LetGo()
	time.Sleep(cost(size))
	batch.Hold()
	batch.Finish(results)
	return sched.Outcome{Typical: true, ResultBytes: 4 * size}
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
	k.Classify(r.Layout, false)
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
