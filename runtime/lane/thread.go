package lane

import (
	"runtime"

	"github.com/sourcegraph/conc/panics"

	"github.com/ortlane/ortlane/runtime/internal/catch"
)

// thread is an OS thread that does one job at a time. CUDA's current device belongs to
// the thread, and ORT keeps a stream and library handles for each thread that ever runs.
type thread struct {
	jobs     chan func() error
	outcomes chan outcome
}

type outcome struct {
	err       error
	recovered *panics.Recovered
}

func startThread() *thread {
	t := &thread{jobs: make(chan func() error), outcomes: make(chan outcome, 1)}
	go t.work()
	return t
}

func (t *thread) work() {
	// Never unlocked, so the thread ends with the goroutine, and takes its state along.
	runtime.LockOSThread()
	defer close(t.outcomes)
	for job := range t.jobs {
		var o outcome
		o.recovered = catch.Panic(func() { o.err = job() })
		t.outcomes <- o
	}
}

// do runs job on the thread, and panics if that does.
func (t *thread) do(job func() error) error {
	t.jobs <- job
	o := <-t.outcomes
	if o.recovered != nil {
		panic(o.recovered)
	}
	return o.err
}

func (t *thread) stop() {
	close(t.jobs)
	<-t.outcomes
}
