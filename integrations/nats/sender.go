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
)

// jobSender is the durable side of a client.
type jobSender struct {
	*link
	results jetstream.Stream
	outputs []string

	// The ids of Infer's jobs share a prefix, so that one subscription hears of them all.
	prefix        string
	count         atomic.Uint64
	announcements *subscription
	waiting       *xsync.MapOf[string, mailbox]
}

// mailbox keeps the first announcement of a result.
type mailbox chan *nats.Msg

func (m mailbox) put(msg *nats.Msg) {
	select {
	case m <- msg:
	default:
	}
}

func newJobSender(ctx context.Context, l *link, outputs []string) (s *jobSender, signature wire.Signature, err error) {
	s = &jobSender{link: l, outputs: outputs, prefix: rand.Text() + ".", waiting: xsync.NewMapOf[string, mailbox]()}
	if signature, err = l.storedSignature(ctx); err == nil {
		s.results, err = l.stream(ctx, l.names.ResultStream)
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

func (s *jobSender) encode(id string, inputs tensor.List) (*nats.Msg, error) {
	m, err := wire.EncodeRequest(inputs, s.outputs...)
	if err != nil {
		return nil, err
	}
	return s.message(s.names.Jobs+id, id, m)
}

// patience is how long a sender tries a server that is there, and has no stream for the job or is silent.
const patience = time.Minute

func (s *jobSender) enqueue(ctx context.Context, job *nats.Msg) error {
	var giveUp time.Time
	_, err := s.store(ctx, job, func(cause error) error {
		_, full := errors.AsType[*jetstream.APIError](cause)
		switch {
		case full || !s.conn.IsConnected():
			giveUp = time.Time{}
		case giveUp.IsZero():
			giveUp = time.Now().Add(patience)
		case time.Now().After(giveUp):
			return fmt.Errorf("%w: stream %s does not take jobs; check that it exists, and that this user may publish to it: %v", runtime.ErrUnavailable, s.names.JobStream, cause.Error())
		}
		return nil
	})
	return err
}

func (s *jobSender) infer(ctx context.Context, inputs tensor.List) (tensor.List, error) {
	id := s.prefix + strconv.FormatUint(s.count.Add(1), 10)
	job, err := s.encode(id, inputs)
	if err != nil {
		return nil, err
	}
	announced := make(mailbox, 1)
	s.waiting.Store(id, announced)
	defer s.waiting.Delete(id)
	// After an outage the job is sent again, in case the server lost it.
	for again := false; ; again = true {
		changed := s.changed()
		if err := s.enqueue(ctx, job); err != nil {
			return nil, err
		}
		if outputs, err := s.await(ctx, id, announced, changed, again); !errors.Is(err, errReconnected) {
			return outputs, err
		}
	}
}

func (s *jobSender) result(ctx context.Context, id string) (tensor.List, error) {
	announced := make(mailbox, 1)
	sub, err := s.subscribe(s.names.Done+id, "", announced.put)
	if err != nil {
		return nil, s.unanswered(err)
	}
	defer sub.stop()
	for {
		changed := s.changed()
		if err := s.connected(ctx); err != nil {
			return nil, err
		}
		if outputs, err := s.await(ctx, id, announced, changed, true); !errors.Is(err, errReconnected) {
			return outputs, err
		}
	}
}

var errReconnected = errors.New("the connection changed")

// await returns a job's result, or errReconnected if its announcement may have been missed.
func (s *jobSender) await(ctx context.Context, id string, announced mailbox, changed <-chan struct{}, lookUp bool) (tensor.List, error) {
	for delay := firstLookup; ; delay, lookUp = min(2*delay, lastLookup), true {
		if lookUp {
			attempt, cancel := context.WithTimeout(ctx, serverTimeout)
			stored, err := s.results.GetLastMsgForSubject(attempt, s.names.Results+id)
			cancel()
			if err == nil {
				return wire.DecodeResponse(wire.Message{Header: stored.Header, Body: stored.Data})
			}
		}
		select {
		case msg := <-announced:
			return wire.DecodeResponse(contents(msg))
		case <-changed:
			return nil, errReconnected
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(delay):
		}
	}
}
