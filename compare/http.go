package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// deadlineHeader holds a request's deadline, in nanoseconds from epoch. Unlike a timeout, it
// also counts the time before the handler has the request.
const deadlineHeader = "Deadline"

var epoch = time.Now()

// handler serves a row of so many float32s. The bodies of request and response are the bare numbers.
func handler(s server, width int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		row, readErr := read[float32](r.Body, width)
		deadline, parseErr := strconv.ParseInt(r.Header.Get(deadlineHeader), 10, 64)
		if err := cmp.Or(readErr, parseErr); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithDeadline(r.Context(), epoch.Add(time.Duration(deadline)))
		defer cancel()
		switch output, err := s.infer(ctx, row); {
		case errors.Is(err, context.DeadlineExceeded):
			w.WriteHeader(http.StatusGatewayTimeout)
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		default:
			w.Header().Set("Content-Type", "application/octet-stream")
			_, _ = w.Write(tensor.New("", output, len(output)).Bytes()) // The client reports a broken connection.
		}
	}
}

// httpFront is a server behind net/http on the loopback interface, and its client. The client shares the
// cores with the server, so it does less than an http.Client, and keeps a connection whose request is late.
type httpFront struct {
	*model
	server      *http.Server
	serving     sync.WaitGroup
	connections []*connection
	idle        chan *connection
}

type connection struct {
	net.Conn
	reader  *bufio.Reader
	message []byte
}

func (m *model) serveHTTP(ctx context.Context, s server) (*httpFront, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	f := &httpFront{model: m, server: &http.Server{Handler: handler(s, m.length(0))}, idle: make(chan *connection, saturating)}
	f.serving.Go(func() { _ = f.server.Serve(listener) }) // It ends with close.
	for range cap(f.idle) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
		if err != nil {
			f.close()
			return nil, err
		}
		c := &connection{Conn: conn, reader: bufio.NewReader(conn)}
		f.connections = append(f.connections, c)
		f.idle <- c
	}
	return f, nil
}

func (f *httpFront) call(ctx context.Context, request int, _ bool) ([]float32, error) {
	c := <-f.idle
	defer func() { f.idle <- c }()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	deadline, limited := ctx.Deadline()
	if !limited {
		deadline = time.Now().Add(time.Minute)
	}
	return c.post(f.Request(request)[0].Bytes(), deadline)
}

func (c *connection) post(body []byte, deadline time.Time) ([]float32, error) {
	const head = "POST / HTTP/1.1\r\nHost: localhost\r\n" + deadlineHeader + ": %d\r\nContent-Length: %d\r\n\r\n"
	c.message = append(fmt.Appendf(c.message[:0], head, deadline.Sub(epoch), len(body)), body...)
	if _, err := c.Write(c.message); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return read[float32](response.Body, int(max(response.ContentLength, 0))/4)
	case http.StatusGatewayTimeout:
		return nil, context.DeadlineExceeded
	}
	reason, _ := io.ReadAll(response.Body) // The status says enough without it.
	return nil, fmt.Errorf("%s: %s", response.Status, reason)
}

func (f *httpFront) close() {
	for _, c := range f.connections {
		_ = c.Close()
	}
	_ = f.server.Close()
	f.serving.Wait()
}
