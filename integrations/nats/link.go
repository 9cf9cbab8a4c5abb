package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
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
	api   string // the prefix of JetStream's subjects, with its dot
	name  string
	names wire.Names

	statuses chan nats.Status
	change   atomic.Pointer[chan struct{}]
	watching sync.WaitGroup
}

func newLink(conn *nats.Conn, name, apiPrefix string) (*link, error) {
	if conn == nil {
		return nil, errors.New("the NATS connection is nil")
	}
	names, err := wire.NamesOf(name)
	if err != nil {
		return nil, err
	}
	api := strings.TrimSuffix(cmp.Or(apiPrefix, jetstream.DefaultAPIPrefix), ".") + "."
	js, err := jetstream.NewWithAPIPrefix(conn, api)
	if err != nil {
		return nil, err
	}
	l := &link{conn: conn, js: js, api: api, name: name, names: names, statuses: conn.StatusChanged()}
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

// retry calls try until it succeeds, or until failed, given the cause, returns an error.
func (l *link) retry(ctx context.Context, failed func(error) error, try func() error) error {
	for pause := (backoff{}); ; pause.wait(ctx) {
		if err := l.connected(ctx); err != nil {
			return err
		}
		err := try()
		switch {
		case err == nil, errors.Is(err, runtime.ErrTooLarge):
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		}
		if err := failed(err); err != nil {
			return err
		}
	}
}

// store returns once stream holds msg, and reports whether it held its id already. The id
// makes it safe to retry.
func (l *link) store(ctx context.Context, stream string, msg *nats.Msg, failed func(error) error) (duplicate bool, err error) {
	fits := false
	err = l.retry(ctx, failed, func() error {
		ctx, cancel := context.WithTimeout(ctx, serverTimeout)
		defer cancel()
		ack, err := l.js.PublishMsg(ctx, msg)
		switch {
		case err == nil:
			duplicate = ack.Duplicate
		case errors.Is(err, nats.ErrMaxPayload), refused(err, codeMessageTooLarge):
			return fmt.Errorf("%w: %w; raise the server's max_payload and the stream's max_msg_size above %d", runtime.ErrTooLarge, err, msg.Size())
		case streamOutOfBytes(err) && !fits:
			tooLarge := l.checkFits(ctx, stream, msg)
			fits = tooLarge == nil
			return cmp.Or(tooLarge, err)
		}
		return err
	})
	return duplicate, err
}

// recordOverhead is more than the server stores beside a message.
const recordOverhead = 64

// checkFits tells a stream that is full from one that could not hold msg even if it were empty.
func (l *link) checkFits(ctx context.Context, name string, msg *nats.Msg) error {
	stream, err := l.js.Stream(ctx, name)
	if err != nil {
		return err
	}
	size, limit := int64(msg.Size()+recordOverhead), stream.CachedInfo().Config.MaxBytes
	if limit > 0 && size > limit {
		return fmt.Errorf("%w: the message takes %d bytes, and stream %s holds %d; raise its max_bytes", runtime.ErrTooLarge, size, name, limit)
	}
	return nil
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
