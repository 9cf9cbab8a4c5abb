package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
)

const (
	// pullExpiry is how often an idle worker asks again, and so how soon it finds a cluster's new leader.
	pullExpiry = 5 * time.Second
	// pullBytes bounds one pull. The server sends a pull's jobs without waiting for the socket,
	// and cuts a connection for which it holds more than max_pending, by default 64 MiB.
	pullBytes = 8 << 20
)

// puller takes a worker's jobs from the queue, and holds them until they are finished.
//
// It sends JetStream's pull requests itself. The client library's Consume pulls ahead whatever
// the room, and its Fetch, when cancelled, strands the jobs on their way until AckWait passes.
type puller struct {
	*Worker
	queue         atomic.Pointer[queue]
	repairs       *rate.Limiter
	turns         *semaphore.Weighted // one for each job that runs; all for a job that runs alone
	running       sync.WaitGroup
	freed         chan struct{}
	lastPullEnded chan struct{}

	mu    sync.Mutex
	held  map[jobKey]*job
	bytes int
}

func newPuller(ctx context.Context, w *Worker) (*puller, error) {
	queue, err := w.provision(ctx, w.cfg.Queue, w.signature())
	p := &puller{
		Worker:  w,
		repairs: rate.NewLimiter(rate.Every(time.Second), 1),
		turns:   semaphore.NewWeighted(int64(w.cfg.MaxJobs)),
		freed:   make(chan struct{}, 1),
		held:    map[jobKey]*job{},

		lastPullEnded: make(chan struct{}),
	}
	p.queue.Store(&queue)
	return p, err
}

func (p *puller) run() {
	var extending sync.WaitGroup
	finished := make(chan struct{})
	extending.Go(func() { p.extend(finished) })
	var pause backoff
	sizing := rate.NewLimiter(rate.Every(pullExpiry), 1)
	for p.connected(p.taking) == nil {
		jobs, bytes := p.free()
		switch {
		case jobs == 0:
			select {
			case <-p.freed:
			case <-p.taking.Done():
			}
		case !p.modelReady():
			pause.wait(p.taking)
		default:
			if p.queue.Load().unsized && sizing.Allow() {
				p.resize()
			}
			if err := p.pull(jobs, bytes); err != nil {
				p.repair("cannot pull jobs", err)
				pause.wait(p.taking)
			} else {
				pause = backoff{}
			}
		}
	}
	close(p.lastPullEnded)
	p.running.Wait()
	close(finished)
	extending.Wait()
}

// free returns how much to pull: nothing until a 32nd of the jobs, and the largest message, would
// fit. Larger steps would deal out the end of a backlog unevenly.
func (p *puller) free() (jobs, bytes int) {
	largest := p.largestJob()
	p.mu.Lock()
	defer p.mu.Unlock()
	jobs, bytes = p.cfg.MaxJobs-len(p.held), p.cfg.MaxBytes-p.bytes
	switch {
	case len(p.held) == 0:
		bytes = max(bytes, largest) // or a job above MaxBytes would block the queue
	case jobs < p.cfg.MaxJobs/32 || bytes < largest:
		return 0, 0
	}
	return jobs, min(bytes, max(pullBytes, largest))
}

// allowed cuts a pull down to what the consumer takes, since it refuses a larger one whole.
// 0 bytes means no limit.
func (p *puller) allowed(jobs, bytes int) (int, int, time.Duration) {
	limits := p.queue.Load().consumer
	expiry := min(pullExpiry, cmp.Or(limits.MaxRequestExpires, pullExpiry))
	if limits.MaxRequestMaxBytes > 0 && limits.MaxRequestMaxBytes < p.largestJob() {
		return 1, 0, expiry // or a job above that limit would block the queue
	}
	return min(jobs, cmp.Or(limits.MaxRequestBatch, jobs)), min(bytes, cmp.Or(limits.MaxRequestMaxBytes, bytes)), expiry
}

// largestJob includes the job's subjects.
func (p *puller) largestJob() int { return int(p.conn.MaxPayload()) + 8<<10 }

// pull makes one request for up to so many jobs and bytes, and starts each job as it arrives.
func (p *puller) pull(jobs, bytes int) error {
	jobs, bytes, expiry := p.allowed(jobs, bytes)
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, jobs, bytes, expiry)
	changed, inbox, ended := p.changed(), p.conn.NewInbox(), make(chan error, 1)
	s, err := p.subscribe(inbox, "", func(msg *nats.Msg) {
		var err error
		if msg.Reply == "" {
			var unfilled int
			unfilled, err = pullStatus(msg)
			jobs -= unfilled
		} else {
			jobs, bytes = jobs-1, bytes-msg.Size()
			err = p.take(msg)
		}
		if err == nil && jobs > 0 && bytes > 0 {
			return
		}
		select {
		case ended <- err:
		default:
		}
	})
	if err != nil {
		return err
	}
	subject := p.api + "CONSUMER.MSG.NEXT." + p.names.JobStream + "." + wire.Group
	if err = p.conn.PublishRequest(subject, inbox, request); err == nil {
		select {
		case err = <-ended:
			s.stop()
			return err
		case <-changed: // A server forgets pull requests when it restarts.
		case <-p.taking.Done():
		case <-time.After(expiry + serverTimeout):
			err = errors.New("the server does not answer")
		}
	}
	s.drain(p.working)
	return err
}

// pullStatus reads the status with which a pull ordinarily ends: how many of the jobs asked for
// will not come. The others still may, since a cluster sends a job only once it has replicated
// the delivery, and the status at once.
func pullStatus(msg *nats.Msg) (unfilled int, err error) {
	status, description := msg.Header.Get("Status"), msg.Header.Get("Description")
	if status == "408" || strings.Contains(description, "Exceeds MaxBytes") || description == "Batch Completed" {
		if unfilled, err = strconv.Atoi(msg.Header.Get("Nats-Pending-Messages")); err != nil {
			unfilled = math.MaxInt32 // It does not say, so expect no more.
		}
		return unfilled, nil
	}
	return 0, fmt.Errorf("status %s %s", status, description)
}

// repair reports a failure, and creates the streams again in case the server has lost them.
func (p *puller) repair(what string, cause error) {
	if !p.conn.IsConnected() || !p.repairs.Allow() {
		return
	}
	if storeFull(cause) {
		cause = fmt.Errorf("%w; the store is full until results expire, or the server or account is given more storage", cause)
	}
	p.log.Warn(what+"; trying again", "error", errors.Join(cause, p.refresh()))
}

// repairing returns a policy for retries that never gives up.
func (p *puller) repairing(what string) func(error) error {
	return func(cause error) error {
		p.repair(what, cause)
		return nil
	}
}

// resize gives an earlier release's queue its limit, if its backlog has become small enough.
func (p *puller) resize() {
	if err := p.refresh(); err != nil {
		p.log.Debug("the queue still has no limit in bytes", "error", err)
	}
}

// refresh creates what the server has lost, and reads the settings again.
func (p *puller) refresh() error {
	ctx, cancel := context.WithTimeout(p.working, serverTimeout)
	defer cancel()
	want := p.queue.Load().QueueConfig
	want.JobBytes, want.ResultBytes = p.cfg.Queue.JobBytes, p.cfg.Queue.ResultBytes // A new store may have another size.
	queue, err := p.provision(ctx, want, p.signature())
	if err == nil {
		p.queue.Store(&queue)
	}
	return err
}

// extend tells the server that the jobs in hand are still being worked on. One that has been
// held since the last tick is extended, so none goes more than half of AckWait without.
func (p *puller) extend(finished <-chan struct{}) {
	ticker := time.NewTicker(p.queue.Load().AckWait / 4)
	defer ticker.Stop()
	for {
		select {
		case <-finished:
			return
		case <-ticker.C:
		}
		var old []*job
		p.mu.Lock()
		for _, j := range p.held {
			if j.old {
				old = append(old, j)
			}
			j.old = true
		}
		p.mu.Unlock()
		for _, j := range old {
			if p.conn.IsConnected() {
				p.acknowledge(j, ackInProgress)
			}
		}
	}
}
