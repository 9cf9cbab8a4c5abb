package main

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	ort "github.com/yalue/onnxruntime_go"
)

// batching says when a timer batcher stops collecting.
type batching struct {
	rows   int
	delay  time.Duration // after the first request; 0 takes only what already waits
	tokens int           // if above 0, what was collected is sorted by length and cut into runs of this size
}

// batcher is a timer batcher in front of a shared dynamic session, as users write for themselves.
type batcher struct {
	*yalueModel
	batching
	session *ort.DynamicAdvancedSession
	inbox   chan job
	replies sync.Pool
	workers sync.WaitGroup

	collecting sync.Mutex // One worker collects at a time, so that batches fill.
	sorted     []job      // collected and not yet run, longest first
}

type job struct {
	ctx     context.Context
	request int
	reply   chan<- answer
	posted  *[1][]float32 // the input, if it is none of the model's requests
}

func (m *model) openBatcher(th threading, cfg batching) opener {
	return func(context.Context) (player, error) {
		session, err := m.yalue.shared(th)
		if err != nil {
			return player{}, err
		}
		b := &batcher{yalueModel: m.yalue, batching: cfg, session: session, inbox: make(chan job, maxBacklog)}
		b.replies.New = func() any { return make(chan answer, 1) }
		for range th.Runs {
			if m.isText() {
				b.workers.Go(func() { serveBatches(b, b.tokensOf) })
			} else {
				b.workers.Go(func() { serveBatches(b, b.floatsOf) })
			}
		}
		return m.drive(b), nil
	}
}

func (b *batcher) tokensOf(j job) [][]int64 { return b.yalueModel.tokens[j.request%len(b.Requests)] }

func (b *batcher) floatsOf(j job) [][]float32 {
	if j.posted != nil {
		return j.posted[:]
	}
	return b.floats[j.request%len(b.floats)]
}

func (b *batcher) call(ctx context.Context, request int, _ bool) ([]float32, error) {
	return b.await(job{ctx: ctx, request: request})
}

func (b *batcher) infer(ctx context.Context, row []float32) ([]float32, error) {
	return b.await(job{ctx: ctx, posted: &[1][]float32{row}})
}

func (b *batcher) await(j job) ([]float32, error) {
	reply := b.replies.Get().(chan answer)
	j.reply = reply
	b.inbox <- j
	a := <-reply
	b.replies.Put(reply)
	return a.output, a.err
}

func (b *batcher) stream(ctx context.Context, requests iter.Seq[int], sink func(answer)) {
	// The inbox is as long as the most callers need. A stream holds back its feeder sooner.
	credit := make(chan struct{}, 4*cores())
	out := make(chan answer, streamBuffer)
	const end = -1
	sent := 0
	go func() {
		for request := range requests {
			if sent%streamBuffer == 0 {
				credit <- struct{}{}
			}
			b.inbox <- job{ctx: ctx, request: request, reply: out}
			sent++
		}
		out <- answer{request: end}
	}()
	for received, ended := 0, false; !ended || received < sent; {
		a := <-out
		if a.request == end {
			ended = true
			continue
		}
		sink(a)
		received++
		if received%streamBuffer == 0 {
			<-credit
		}
	}
}

func (b *batcher) close() {
	close(b.inbox)
	b.workers.Wait()
}

// next returns the jobs of a run, or none after close.
func (b *batcher) next(batch []job, timer *time.Timer) []job {
	b.collecting.Lock()
	defer b.collecting.Unlock()
	if b.batching.tokens == 0 {
		return b.collect(batch, timer)
	}
	if len(b.sorted) == 0 {
		b.sorted = b.collect(nil, timer)
		if len(b.sorted) == 0 {
			return nil
		}
		slices.SortStableFunc(b.sorted, func(x, y job) int { return cmp.Compare(b.length(y.request), b.length(x.request)) })
	}
	rows := min(max(b.batching.tokens/b.length(b.sorted[0].request), 1), len(b.sorted))
	batch, b.sorted = append(batch, b.sorted[:rows]...), b.sorted[rows:]
	return batch
}

func (b *batcher) collect(batch []job, timer *time.Timer) []job {
	j, open := <-b.inbox
	for armed := false; open; {
		batch = append(batch, j)
		if len(batch) == b.rows {
			break
		}
		select {
		case j, open = <-b.inbox: // Cheaper than the select below, and the usual case under load.
			continue
		default:
		}
		if b.delay == 0 {
			break
		}
		if !armed {
			timer.Reset(b.delay)
			defer timer.Stop()
			armed = true
		}
		select {
		case j, open = <-b.inbox:
		case <-timer.C:
			return batch
		}
	}
	return batch
}

// dropEnded answers the jobs whose context has ended, and returns the others.
func dropEnded(batch []job) []job {
	live := batch[:0]
	for _, j := range batch {
		if err := j.ctx.Err(); err != nil {
			j.reply <- answer{request: j.request, err: err}
		} else {
			live = append(live, j)
		}
	}
	return live
}

func serveBatches[T element](b *batcher, inputsOf func(job) [][]T) {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	staged := make([][]T, len(b.inputNames))
	for batch := b.next(nil, timer); len(batch) > 0; batch = b.next(batch[:0], timer) {
		batch = dropEnded(batch)
		if len(batch) == 0 {
			continue
		}
		inputs := inputsOf(batch[0])
		width := len(inputs[0]) // Of texts, the first is the longest.
		if len(batch) > 1 {
			for i := range staged {
				staged[i] = slices.Grow(staged[i][:0], len(batch)*width)[:len(batch)*width]
				for row, j := range batch {
					place := staged[i][row*width:][:width]
					clear(place[copy(place, inputsOf(j)[i]):])
				}
			}
			inputs = staged
		}
		output, err := runDynamic(b.yalueModel, b.session, inputs, len(batch), width)
		stride := len(output) / len(batch)
		for row, j := range batch {
			own := output[row*stride:][:stride]
			if b.isText() {
				own = own[:stride/width*b.length(j.request)]
			}
			j.reply <- answer{j.request, own, err}
		}
	}
}
