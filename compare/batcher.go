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
				b.workers.Go(func() { serveBatches(b, b.yalueModel.tokens) })
			} else {
				b.workers.Go(func() { serveBatches(b, b.floats) })
			}
		}
		return m.drive(b), nil
	}
}

func (b *batcher) call(ctx context.Context, request int, _ bool) ([]float32, error) {
	reply := b.replies.Get().(chan answer)
	b.inbox <- job{ctx, request, reply}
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
			b.inbox <- job{ctx, request, out}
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
		if received++; received%streamBuffer == 0 {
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
		if b.sorted = b.collect(nil, timer); len(b.sorted) == 0 {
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
		if batch = append(batch, j); len(batch) == b.rows {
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

func serveBatches[T element](b *batcher, requests [][][]T) {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	staged := make([][]T, len(b.inputNames))
	for batch := b.next(nil, timer); len(batch) > 0; batch = b.next(batch[:0], timer) {
		inputsOf := func(j job) [][]T { return requests[j.request%len(requests)] }
		inputs := inputsOf(batch[0])
		width := len(inputs[0]) // Of texts, the first is the longest.
		var output []float32
		err := batch[0].ctx.Err() // A turn's requests share their context.
		if err == nil && len(batch) > 1 {
			for i := range staged {
				staged[i] = slices.Grow(staged[i][:0], len(batch)*width)[:len(batch)*width]
				for row, j := range batch {
					place := staged[i][row*width:][:width]
					clear(place[copy(place, inputsOf(j)[i]):])
				}
			}
			inputs = staged
		}
		if err == nil {
			output, err = runDynamic(b.yalueModel, b.session, inputs, len(batch), width)
		}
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
