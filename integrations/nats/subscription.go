package nats

import (
	"context"

	"github.com/nats-io/nats.go"
)

// subscription is one whose end can be waited for.
type subscription struct {
	conn   *nats.Conn
	sub    *nats.Subscription
	closed chan struct{}
}

// subscribe never drops a message for a slow handler, so handler must not block. group may be "".
func (l *link) subscribe(subject, group string, handler nats.MsgHandler) (*subscription, error) {
	sub, err := l.conn.QueueSubscribe(subject, group, handler)
	if err != nil {
		return nil, err
	}
	s := &subscription{conn: l.conn, sub: sub, closed: make(chan struct{})}
	sub.SetClosedHandler(func(string) { close(s.closed) })
	// This fails if the connection was closed meanwhile, when the closed handler may never be called.
	return s, sub.SetPendingLimits(-1, -1)
}

// stop drops the messages that have not been handled, and waits for the handler to return.
func (s *subscription) stop() {
	_ = s.sub.Unsubscribe() // It fails only if the subscription has ended already.
	<-s.closed
}

// drain is stop, after handling the messages that the server has already sent.
func (s *subscription) drain(ctx context.Context) {
	if s.conn.IsConnected() && s.sub.Drain() == nil {
		select {
		case <-s.closed:
		case <-ctx.Done():
		}
	}
	s.stop()
}
