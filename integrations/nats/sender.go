package nats

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/puzpuzpuz/xsync/v3"

	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// An announcement can be lost, so a waiting caller also looks its result up, ever less often.
const (
	firstLookup = 2 * time.Second
	lastLookup  = 30 * time.Second
	// maxPeeks keeps a wide window of waiting jobs from flooding JetStream's API.
	maxPeeks = 32
)

// jobSender is the durable side of a client.
type jobSender struct {
	*link
	jobs     jetstream.Stream
	encoder  encoder
	patience time.Duration

	// The ids of Infer's jobs share a prefix, so that one subscription hears of them all.
	prefix        string
	count         atomic.Uint64
	announcements *subscription
	waiting       *xsync.MapOf[string, mailbox]
	peeking       chan struct{}
}

// mailbox keeps the first announcement of a result.
type mailbox chan *nats.Msg

func (m mailbox) put(msg *nats.Msg) {
	select {
	case m <- msg:
	default:
	}
}

func newJobSender(ctx context.Context, l *link, e encoder, patience time.Duration) (s *jobSender, signature wire.Signature, err error) {
	s = &jobSender{link: l, encoder: e, patience: patience, prefix: rand.Text() + ".", waiting: xsync.NewMapOf[string, mailbox](), peeking: make(chan struct{}, maxPeeks)}
	s.jobs, err = l.stream(ctx, l.names.JobStream)
	if err == nil {
		signature, err = storedSignature(s.jobs)
	}
	if err == nil {
		_, err = l.stream(ctx, l.names.ResultStream)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		err = fmt.Errorf("%w: the server has no queue for %q; start a worker first, or check the name", runtime.ErrUnavailable, l.name)
	}
	if err != nil {
		return nil, signature, err
	}
	s.announcements, err = l.subscribe(l.names.Done+s.prefix+"*", "", func(msg *nats.Msg) {
		if m, ok := s.waiting.Load(strings.TrimPrefix(msg.Subject, l.names.Done)); ok {
			m.put(msg)
		}
	})
	return s, signature, err
}

func (s *jobSender) encode(ctx context.Context, id string, inputs tensor.List) (*nats.Msg, error) {
	m, err := s.encoder.request(ctx, inputs)
	if err != nil {
		return nil, err
	}
	return s.message(s.names.Jobs+id, id, m)
}

// patiently returns a policy for retries. It waits out a full queue and an outage, and gives up
// on anything else that lasts.
func (s *jobSender) patiently() func(error) error {
	var giveUp time.Time
	return func(cause error) error {
		switch {
		case queueBusy(cause) || !s.conn.IsConnected():
			giveUp = time.Time{}
		case giveUp.IsZero():
			giveUp = time.Now().Add(s.patience)
		case time.Now().After(giveUp):
			cure := "check that its streams exist and take messages, and that this user may use them"
			if storeFull(cause) {
				cure = "give the server or the account more storage, or keep results for less time"
			}
			// The cause is only quoted, since an attempt's deadline must not pass for the caller's.
			return fmt.Errorf("%w: the queue of %q does not work: %s; %s", runtime.ErrUnavailable, s.name, cause.Error(), cure)
		}
		return nil
	}
}

// lookUp is find, with retries.
func (s *jobSender) lookUp(ctx context.Context, id string) (h holding, err error) {
	err = s.retry(ctx, s.patiently(), func() (err error) {
		h, err = s.find(ctx, id)
		return err
	})
	return h, err
}

// enqueue stores a job unless its id is taken. The server compares only ids, and those only for a while.
func (s *jobSender) enqueue(ctx context.Context, id string, inputs tensor.List) error {
	job, err := s.encode(ctx, id, inputs)
	if err != nil {
		return err
	}
	for pause := (backoff{}); ; pause.wait(ctx) {
		held, err := s.lookUp(ctx, id)
		if err != nil {
			return err
		}
		if !held.empty() {
			theirs := held.digest()
			if theirs == "" || theirs == (wire.Request{Inputs: inputs, Outputs: s.encoder.outputs}).Digest() {
				return nil
			}
			return fmt.Errorf("%w: %q has other inputs or outputs; choose a new id", ErrIDInUse, id)
		}
		duplicate, err := s.store(ctx, s.names.JobStream, job, s.patiently())
		if err != nil || !duplicate { // A duplicate may be another sender's job.
			return err
		}
	}
}

func (s *jobSender) infer(ctx context.Context, inputs tensor.List) (tensor.List, error) {
	id := s.prefix + strconv.FormatUint(s.count.Add(1), 10)
	job, err := s.encode(ctx, id, inputs)
	if err != nil {
		return nil, err
	}
	announced := make(mailbox, 1)
	s.waiting.Store(id, announced)
	defer s.waiting.Delete(id)
	// After an outage the job is sent again, in case the server lost it.
	var pause backoff
	for again := false; ; again = true {
		changed := s.changed()
		_, err := s.store(ctx, s.names.JobStream, job, s.patiently())
		if err != nil {
			return nil, err
		}
		outputs, err := s.await(ctx, announced, changed, again, func() (*stored, error) { return s.peek(ctx, id, announced) })
		if !errors.Is(err, errStartAgain) {
			return outputs, err
		}
		pause.wait(ctx)
	}
}

// peek is a cheap look for the result of Infer's job: it does not fetch the job, and ignores failures.
// The error is errStartAgain if both are gone, as when a result has expired unheard.
func (s *jobSender) peek(ctx context.Context, id string, announced mailbox) (*stored, error) {
	select {
	case s.peeking <- struct{}{}:
		defer func() { <-s.peeking }()
	case msg := <-announced:
		return &stored{Message: contents(msg)}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	queue, queueErr := s.jobs.Info(ctx, jetstream.WithSubjectFilter(s.names.Jobs+id))
	result, err := s.last(ctx, s.names.ResultStream, s.names.Results+id)
	if queueErr == nil && err == nil && result == nil && len(queue.State.Subjects) == 0 {
		return nil, errStartAgain
	}
	return result, nil
}

func (s *jobSender) result(ctx context.Context, id string) (tensor.List, error) {
	announced := make(mailbox, 1)
	sub, err := s.subscribe(s.names.Done+id, "", announced.put)
	if err != nil {
		return nil, s.unanswered(err)
	}
	defer sub.stop()
	for {
		outputs, err := s.await(ctx, announced, s.changed(), true, func() (*stored, error) {
			held, err := s.lookUp(ctx, id)
			if err == nil && held.empty() {
				err = fmt.Errorf("%w: %q was never enqueued, or its result has expired", ErrNoJob, id)
			}
			return held.result, err
		})
		if !errors.Is(err, errStartAgain) {
			return outputs, err
		}
	}
}

var errStartAgain = errors.New("the job or its announcement may have been lost")

// await returns a job's result, from its announcement or else from look, which returns nil while there is none.
func (s *jobSender) await(ctx context.Context, announced mailbox, changed <-chan struct{}, lookNow bool, look func() (*stored, error)) (tensor.List, error) {
	for delay := firstLookup; ; delay, lookNow = min(2*delay, lastLookup), true {
		if lookNow {
			result, err := look()
			switch {
			case len(announced) > 0:
			case err != nil:
				return nil, err
			case result != nil:
				return wire.DecodeResponse(result.Message)
			}
		}
		select {
		case msg := <-announced:
			return wire.DecodeResponse(contents(msg))
		case <-changed:
			return nil, errStartAgain
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(delay):
		}
	}
}
