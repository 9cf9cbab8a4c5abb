package serve_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve"
)

func TestMain(m *testing.M) { orttest.Main(m) }

// must is called as must(f())(t).
func must[T any](v T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return v
	}
}

var quiet = slog.New(slog.DiscardHandler)

// open returns a runtime that has the model "neg", from "x" to "y", both float32[batch 2].
func open(t testing.TB, tracer runtime.Tracer) *runtime.Runtime {
	rt := must(runtime.Open(t.Context(), runtime.Config{Library: orttest.Library(t).Path(), Logger: quiet, Tracer: tracer}))(t)
	t.Cleanup(func() { _ = rt.Close() })
	load(t, rt, "neg", testmodel.Unary("Neg", tensor.Float32, "batch", 2))
	return rt
}

func load(t testing.TB, rt *runtime.Runtime, name string, m testmodel.Model) *runtime.Model {
	return must(rt.LoadBytes(t.Context(), m.Bytes(), runtime.ModelConfig{Name: name}))(t)
}

const negRequest = `{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}`

// server is a handler on a loopback port of its own.
type server struct {
	*testing.T
	url    string
	client *http.Client
}

func start(t *testing.T, rt *runtime.Runtime, cfg serve.Config) server {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	s, transport := serve.NewServer(serve.NewHandler(rt, cfg)), &http.Transport{}
	var serving sync.WaitGroup
	serving.Go(func() { _ = s.Serve(listener) })
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		_ = s.Close()
		serving.Wait()
	})
	return server{t, "http://" + listener.Addr().String(), &http.Client{Transport: transport}}
}

// call takes a line such as "POST /embed", and headers as names and values in turn.
func (s server) call(line, body string, headers ...string) (int, string) {
	s.Helper()
	method, path, _ := strings.Cut(line, " ")
	r := must(http.NewRequestWithContext(s.Context(), method, s.url+path, bytes.NewReader([]byte(body))))(s)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	response, err := s.client.Do(r)
	if err != nil {
		s.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body))(s))
}

func (s server) expect(wantCode int, says, line, body string, headers ...string) {
	s.Helper()
	if code, answer := s.call(line, body, headers...); code != wantCode || !strings.Contains(answer, says) {
		s.Errorf("%s %.200s %q: got %d %.300q, want %d with %q", line, body, headers, code, answer, wantCode, says)
	}
}

func (s server) connect(model string, cfg serve.ClientConfig) *serve.Client {
	s.Helper()
	c := must(serve.Connect(s.Context(), s.url, model, cfg))(s)
	s.Cleanup(func() { _ = c.Close() })
	return c
}

// gate is a tracer that hands each request's context to the test, and holds it until it is let go or ends.
type gate struct {
	entered chan context.Context
	release chan struct{}
}

func newGate() gate { return gate{make(chan context.Context, 16), make(chan struct{})} }

func (g gate) StartRequest(ctx context.Context, _ runtime.TracedRequest) runtime.Span {
	g.entered <- ctx
	select {
	case <-g.release:
	case <-ctx.Done():
	}
	return nil
}

func (gate) StartBatch(runtime.TracedBatch) runtime.Span { return nil }
