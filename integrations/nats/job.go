package nats

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// What a worker tells JetStream about a job.
const (
	ackDone       = "+ACK"
	ackInProgress = "+WPI"
	ackReturn     = "-NAK"
	ackLater      = `-NAK {"delay":1000000000}`
)

var errPoisoned = fmt.Errorf("%w: workers died or failed again and again while running this job, so it was given up", runtime.ErrRunFailed)

var errTimeLimit = fmt.Errorf("%w: the job ran past the worker's time limit", runtime.ErrRunFailed)

type jobKey struct {
	id       string
	sequence uint64
}

type job struct {
	jobKey
	ackSubject string
	deliveries uint64
	bytes      int
	request    wire.Request
	header     nats.Header
	digest     string
	attempted  bool // this delivery is recorded as a lone attempt
	old        bool // guarded by the puller's lock
}

// take starts a job that has arrived.
func (p *puller) take(msg *nats.Msg) error {
	meta, err := msg.Metadata()
	if err != nil {
		return err
	}
	j := &job{
		jobKey:     jobKey{strings.TrimPrefix(msg.Subject, p.names.Jobs), meta.Sequence.Stream},
		ackSubject: msg.Reply, deliveries: meta.NumDelivered, bytes: len(msg.Data), header: msg.Header, digest: wire.NoRequest,
	}
	malformed := wire.CheckID(j.id)
	if malformed != nil {
		j.id, malformed = fmt.Sprintf("_invalid.%d", j.sequence), fmt.Errorf("%w: %w", runtime.ErrInvalidInput, malformed)
	} else {
		j.request, malformed = wire.DecodeRequest(contents(msg), p.cfg.MaxBytes)
	}
	if p.hold(j) {
		p.running.Go(func() {
			ack := p.finish(j, malformed)
			p.release(j) // first, or a job that is handed back could return to find itself held
			if ack == ackReturn && p.taking.Err() != nil {
				<-p.lastPullEnded // or the server could give the job to that pull, and so to nobody until AckWait
			}
			p.acknowledge(j, ack)
		})
	}
	return nil
}

// hold refuses a job that is in hand already, as after an outage. The first delivery's acknowledgement serves for both.
func (p *puller) hold(j *job) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held[j.jobKey] != nil {
		return false
	}
	p.held[j.jobKey], p.bytes = j, p.bytes+j.bytes
	return true
}

func (p *puller) release(j *job) {
	p.mu.Lock()
	delete(p.held, j.jobKey)
	p.bytes -= j.bytes
	p.mu.Unlock()
	select {
	case p.freed <- struct{}{}:
	default:
	}
}

// acknowledge waits for no answer: if it is lost, the job comes again and its second result is dropped.
func (p *puller) acknowledge(j *job, ack string) { _ = p.conn.Publish(j.ackSubject, []byte(ack)) }

// finish runs a job and stores its result. It returns what to tell the server.
func (p *puller) finish(j *job, malformed error) (ack string) {
	if malformed != nil {
		return p.conclude(j, nil, malformed)
	}
	j.digest = j.request.Digest()
	returns, err := p.awaitReturns(j)
	if err != nil {
		return p.handBack(j)
	}
	switch deliveries := j.deliveries - min(returns.All, j.deliveries); {
	case deliveries > maxDeliveries:
		return p.giveUp(j)
	case deliveries > sharedDeliveries:
		return p.inTurn(j, p.cfg.MaxJobs, func() string { return p.trySuspect(j, returns) })
	}
	late := false
	ack = p.inTurn(j, 1, func() string {
		outputs, err := p.runJob(j)
		late = errors.Is(err, errTimeLimit) && p.cfg.MaxJobs > 1
		if late {
			return ""
		}
		return p.settle(j, outputs, err, false)
	})
	if !late {
		return ack
	}
	// It may only have waited behind a runaway job, or shared its batch.
	return p.inTurn(j, p.cfg.MaxJobs, func() string {
		outputs, err := p.runJob(j)
		return p.settle(j, outputs, err, false)
	})
}

// inTurn holds so many turns until the result is stored, so that the next job's crash cannot lose it.
func (p *puller) inTurn(j *job, turns int, do func() (ack string)) (ack string) {
	if p.turns.Acquire(p.working, int64(turns)) != nil {
		return p.handBack(j)
	}
	defer p.turns.Release(int64(turns))
	return do()
}

// trySuspect runs a job that may have killed its workers.
func (p *puller) trySuspect(j *job, returns wire.Returns) (ack string) {
	attempt, err := p.recordAttempt(j, returns)
	if err != nil {
		return p.handBack(j)
	} else if attempt > loneAttempts {
		return p.giveUp(j)
	}
	j.attempted = true
	outputs, err := p.runJob(j)
	return p.settle(j, outputs, err, attempt == loneAttempts)
}

// runJob waits for room in the model.
func (p *puller) runJob(j *job) (tensor.List, error) {
	ctx := p.traced(p.working, j.header)
	for pause := (backoff{}); ; pause.wait(ctx) {
		outputs, err := p.inferInTime(ctx, j.request)
		if !errors.Is(err, runtime.ErrQueueFull) || ctx.Err() != nil {
			return outputs, err
		}
	}
}

// inferInTime cancels the run. Given a deadline, the model would shed jobs that it expects to be late.
func (p *puller) inferInTime(ctx context.Context, r wire.Request) (tensor.List, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := time.AfterFunc(p.cfg.JobTimeout, cancel)
	outputs, err := p.infer(ctx, r)
	inTime := timer.Stop()
	if err != nil && !inTime {
		return nil, fmt.Errorf("%w of %v; if it needs longer, raise --job-timeout, or JobTimeout in Go", errTimeLimit, p.cfg.JobTimeout)
	}
	return outputs, err
}

// settle stores how a run ended, unless another worker may do better.
func (p *puller) settle(j *job, outputs tensor.List, err error, lastAttempt bool) (ack string) {
	switch {
	case p.working.Err() != nil, errors.Is(err, runtime.ErrClosed):
		return p.handBack(j)
	case errors.Is(err, runtime.ErrUnavailable) && !lastAttempt:
		return ackLater // The job may be what broke the lane, so this delivery counts.
	}
	return p.conclude(j, outputs, err)
}

// handBack returns a job that is not to blame.
func (p *puller) handBack(j *job) (ack string) {
	p.recordReturn(j)
	return ackReturn
}

func (p *puller) giveUp(j *job) (ack string) {
	p.log.Error("giving up on a job that ends its workers", "job", j.id, "deliveries", j.deliveries)
	return p.conclude(j, nil, errPoisoned)
}

func (p *puller) conclude(j *job, outputs tensor.List, failure error) (ack string) {
	err := p.keepResult(j, outputs, failure)
	if errors.Is(err, runtime.ErrTooLarge) {
		err = p.keepResult(j, nil, err)
	}
	if err != nil {
		return p.handBack(j)
	}
	return ackDone
}

// keepResult returns once the job's id has a result. The server may remember an id for longer
// than its result, and so call a new result the duplicate of one that is gone.
func (p *puller) keepResult(j *job, outputs tensor.List, failure error) error {
	msg := p.outcome(p.names.Results+j.id, j.id, true, outputs, failure)
	msg.Header.Set(wire.DigestHeader, j.digest)
	for pause := (backoff{}); ; pause.wait(p.working) {
		duplicate, err := p.keep(msg)
		if err != nil || !duplicate {
			return err
		}
		first, _ := p.last(p.working, p.names.ResultStream, msg.Subject) // After an error, too, it is tried again.
		if first != nil {
			return nil
		}
	}
}

// keep stores a message in the stream of results, however long that takes.
func (p *puller) keep(msg *nats.Msg) (duplicate bool, err error) {
	return p.store(p.working, p.names.ResultStream, msg, p.repairing("cannot store a result"))
}
