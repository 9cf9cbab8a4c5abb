package nats

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
	"github.com/ortlane/ortlane/runtime"
)

// serverTimeout is how long the server may take to answer before it is asked again.
const serverTimeout = 5 * time.Second

var errConnectionClosed = fmt.Errorf("%w: %w", runtime.ErrClosed, nats.ErrConnectionClosed)

// link is a connection as one model's worker or client uses it.
type link struct {
	conn  *nats.Conn
	js    jetstream.JetStream
	name  string
	names wire.Names

	statuses chan nats.Status
	change   atomic.Pointer[chan struct{}]
	watching sync.WaitGroup
}

func newLink(conn *nats.Conn, name string) (*link, error) {
	if conn == nil {
		return nil, errors.New("the NATS connection is nil")
	}
	names, err := wire.NamesOf(name)
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	l := &link{conn: conn, js: js, name: name, names: names, statuses: conn.StatusChanged()}
	l.change.Store(new(make(chan struct{})))
	l.watching.Go(func() {
		for range l.statuses {
			close(*l.change.Swap(new(make(chan struct{}))))
		}
	})
	return l, nil
}

func (l *link) close() {
	l.conn.RemoveStatusListener(l.statuses)
	l.watching.Wait()
}

// changed returns a channel that is closed when the connection is next lost, regained or closed.
func (l *link) changed() <-chan struct{} { return *l.change.Load() }

// connected waits out a lost connection, so that retries do not pile up in its buffer.
func (l *link) connected(ctx context.Context) error {
	for ctx.Err() == nil {
		changed := l.changed()
		switch l.conn.Status() {
		case nats.CLOSED:
			return errConnectionClosed
		case nats.CONNECTED, nats.DRAINING_SUBS:
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// addedHeaders is room for the headers that the server adds when it hands out a stored message.
const addedHeaders = 2 << 10

// address makes a NATS message of m. id is "" for one that no stream stores.
func address(subject, id string, m wire.Message) *nats.Msg {
	if id != "" {
		m.Header[jetstream.MsgIDHeader] = []string{id}
	}
	return &nats.Msg{Subject: subject, Header: m.Header, Data: m.Body}
}

// message is address for a message that may be too large.
func (l *link) message(subject, id string, m wire.Message) (*nats.Msg, error) {
	msg := address(subject, id, m)
	size := msg.Size() - len(subject)
	if id != "" {
		size += addedHeaders
	}
	if limit := int(l.conn.MaxPayload()); size > limit {
		return nil, fmt.Errorf("%w: the message takes %d bytes, and the NATS server allows %d; raise max_payload in its configuration, or send fewer rows at a time", runtime.ErrTooLarge, size, limit)
	}
	return msg, nil
}

// flush waits until the server has read all that was sent.
func (l *link) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	return l.conn.FlushWithContext(ctx)
}

func contents(msg *nats.Msg) wire.Message { return wire.Message{Header: msg.Header, Body: msg.Data} }

// errCodeMessageTooLarge is JetStream's answer to a message above a stream's max_msg_size.
const errCodeMessageTooLarge jetstream.ErrorCode = 10054

// store returns once a stream holds msg, and reports whether it held its id already. The id
// makes it safe to try again, which store does unless failed, given the cause, returns an error.
func (l *link) store(ctx context.Context, msg *nats.Msg, failed func(error) error) (duplicate bool, err error) {
	var pause backoff
	for {
		if err := l.connected(ctx); err != nil {
			return false, err
		}
		attempt, cancel := context.WithTimeout(ctx, serverTimeout)
		ack, err := l.js.PublishMsg(attempt, msg)
		cancel()
		apiErr, _ := errors.AsType[*jetstream.APIError](err)
		switch {
		case err == nil:
			return ack.Duplicate, nil
		case ctx.Err() != nil:
			return false, ctx.Err()
		case errors.Is(err, nats.ErrMaxPayload), apiErr != nil && apiErr.ErrorCode == errCodeMessageTooLarge:
			return false, fmt.Errorf("%w: %w; raise the server's max_payload and the stream's max_msg_size above %d", runtime.ErrTooLarge, err, msg.Size())
		}
		if err := failed(err); err != nil {
			return false, err
		}
		pause.wait(ctx)
	}
}

// backoff waits longer each time, up to about a second.
type backoff struct{ delay time.Duration }

func (b *backoff) wait(ctx context.Context) {
	b.delay = min(max(2*b.delay, 10*time.Millisecond), time.Second)
	select {
	case <-time.After(b.delay/2 + rand.N(b.delay)):
	case <-ctx.Done():
	}
}

// askWorker returns the signature of the model that a running worker serves.
func (l *link) askWorker(ctx context.Context) (wire.Signature, error) {
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	reply, err := l.conn.RequestWithContext(ctx, l.names.Metadata, nil)
	if err != nil {
		return wire.Signature{}, l.unanswered(err)
	}
	return wire.DecodeSignature(contents(reply))
}

// unanswered explains a request that got no reply.
func (l *link) unanswered(err error) error {
	switch {
	case errors.Is(err, nats.ErrConnectionClosed):
		return errConnectionClosed
	case errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("%w: no worker serves %q; start one, or check the name", runtime.ErrUnavailable, l.name)
	}
	return fmt.Errorf("%w: no reply from a worker for %q: %w", runtime.ErrUnavailable, l.name, err)
}
