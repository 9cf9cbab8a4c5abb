package nats_test

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestAnIDNamesOneJob(t *testing.T) {
	s := plainSite(t)
	c := idleQueue(s, echo{}, ortnats.QueueConfig{})
	other := s.connect(ortnats.ClientConfig{Durable: true, Outputs: []string{"y"}})
	x, z := number(0, 1), number(0, 1).WithName("z")
	check(t, c.Enqueue(t.Context(), "0", x, z))
	reuse := func() {
		t.Helper()
		check(t, c.Enqueue(t.Context(), "0", z, x))
		wantError(t, c.Enqueue(t.Context(), "0", number(1, 1), z), ortnats.ErrIDInUse, `"0" has other inputs`)
		wantError(t, other.Enqueue(t.Context(), "0", x, z), runtime.ErrInvalidInput, "choose a new id")
	}
	reuse()
	s.serve(echo{}, ortnats.WorkerConfig{})
	s.awaitEmptyQueue()
	reuse()
	wantEchoes(t, c, 0, 1)
}

func TestOneOfRivalSendersGetsAnID(t *testing.T) {
	s := plainSite(t)
	s.serve(echo{}, ortnats.WorkerConfig{})
	c := s.client("model", true)
	var rivals []<-chan error
	for i := range 16 {
		rivals = append(rivals, inBackground(func() error { return c.Enqueue(t.Context(), "id", number(i, 1)) }))
	}
	winner := -1
	for i, rival := range rivals {
		if err := <-rival; err == nil && winner < 0 {
			winner = i
		} else if !errors.Is(err, ortnats.ErrIDInUse) {
			t.Errorf("sender %d got %v", i, err)
		}
	}
	if got := first(must(c.Result(t.Context(), "id"))(t)); got != float32(winner) {
		t.Errorf("sender %d was accepted, and the result is %v", winner, got)
	}
}

func TestAnIDIsFreeOnceItsResultIsGone(t *testing.T) {
	t.Parallel()
	s := plainSite(t)
	s.serve(echo{}, ortnats.WorkerConfig{Queue: ortnats.QueueConfig{ResultTTL: 100 * time.Millisecond}})
	c := s.client("model", true)
	_, err := c.Result(t.Context(), "1")
	wantError(t, err, ortnats.ErrNoJob, "never enqueued")
	check(t, c.Enqueue(t.Context(), "1", number(7, 1)))
	s.awaitEmptyQueue()
	eventually(t, "the result to expire", func() bool { return s.messages(resultStream) == 0 })
	_, err = c.Result(t.Context(), "1")
	wantError(t, err, ortnats.ErrNoJob, "expired")
	s.editStream(resultStream, func(c *jetstream.StreamConfig) { c.MaxAge = time.Hour })
	check(t, c.Enqueue(t.Context(), "1", number(1, 1)))
	wantEchoes(t, c, 1, 2)
}

func TestInferSendsAVanishedJobAgain(t *testing.T) {
	t.Parallel()
	s := plainSite(t)
	c := idleQueue(s, echo{}, ortnats.QueueConfig{ResultTTL: 100 * time.Millisecond})
	var outputs tensor.List
	call := inBackground(func() (err error) {
		outputs, err = c.Infer(t.Context(), number(5, 1))
		return err
	})
	eventually(t, "the job", func() bool { return s.messages(jobStream) == 1 })
	check(t, s.stream(jobStream).Purge(t.Context()))
	s.serve(echo{}, ortnats.WorkerConfig{})
	check(t, <-call)
	if first(outputs) != 5 {
		t.Errorf("got %v", outputs)
	}
}
