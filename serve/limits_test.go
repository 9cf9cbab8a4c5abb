package serve_test

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	goruntime "runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve"
	"github.com/ortlane/ortlane/serve/internal/inference"
)

func TestTheConnectionLimit(t *testing.T) {
	s := httptest.NewUnstartedServer(nil)
	s.Config = serve.NewServer(http.NotFoundHandler())
	for range 4095 { // counted without their sockets, of which some systems allow fewer
		s.Config.ConnState(nil, http.StateNew)
	}
	s.Start()
	defer s.Close()
	connect := func() (conn net.Conn, answered bool) {
		conn = must(net.Dial("tcp", s.Listener.Addr().String()))(t)
		t.Cleanup(func() { _ = conn.Close() })
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
		status, _ := bufio.NewReader(conn).ReadString('\n')
		return conn, strings.Contains(status, "404")
	}
	last, answered := connect()
	if _, beyond := connect(); !answered || beyond {
		t.Fatalf("connection 4,096 was answered: %v, and the next: %v", answered, beyond)
	}
	_ = last.Close()
	for answered = false; !answered; time.Sleep(time.Millisecond) {
		_, answered = connect()
	}
}

// askForZeros returns the unread answer to a request for more than a connection's buffers hold.
func (s server) askForZeros(method string) io.Reader {
	const count = 1 << 23
	transport := &http.Transport{Protocols: new(http.Protocols)}
	s.Cleanup(transport.CloseIdleConnections)
	path := "/v2/models/zeros/infer"
	body := fmt.Appendf(nil, `{"parameters": {"binary_data_output": true}, "inputs": [{"name": "x", "datatype": "INT64", "shape": [1], "data": [%d]}]}`, count)
	if method != "HTTP" {
		transport.Protocols.SetUnencryptedHTTP2(true)
		request := message("zeros", "INT64", &inference.Contents{Int64Contents: []int64{count}})
		request.Inputs[0].Shape = []int64{1}
		body = must(proto.Marshal(request))(s)
		path, body = "/inference.GRPCInferenceService/"+method, append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...)
	}
	response, err := (&http.Client{Transport: transport}).Post(s.url+path, "application/grpc", bytes.NewReader(body))
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() { _ = response.Body.Close() })
	return response.Body
}

func TestAnUnreadAnswerIsInHandUntilItsDeadline(t *testing.T) {
	rt := open(t, nil)
	must(rt.LoadBytes(t.Context(), testmodel.Model{Graph: testmodel.Graph{
		Inputs: []tensor.Spec{testmodel.Spec("x", tensor.Int64, 1)}, Outputs: []tensor.Spec{testmodel.Spec("y", tensor.Float32, "count")},
		Nodes: []testmodel.Node{testmodel.Op("ConstantOfShape", "x", "y")},
	}}.Bytes(), runtime.ModelConfig{Name: "zeros", Batching: runtime.BatchOff}))(t)
	for _, method := range []string{"HTTP", "ModelInfer", "ModelStreamInfer"} {
		t.Run(method, func(t *testing.T) {
			s := start(t, rt, serve.Config{MaxRequests: 1})
			s.askForZeros(method)
			s.expect(429, "in hand", inferNeg, negRequest)
			if t.Failed() {
				return
			}

			s = start(t, rt, serve.Config{MaxRequests: 1, TransferTimeout: 500 * time.Millisecond})
			answer := s.askForZeros(method)
			for code := 0; code != http.StatusOK; time.Sleep(10 * time.Millisecond) {
				code, _ = s.call(inferNeg, negRequest)
			}
			if n, err := io.Copy(io.Discard, answer); err == nil {
				t.Errorf("the answer was kept, and had %d bytes", n)
			}
		})
	}
}

func liveBytes() int {
	var stats goruntime.MemStats
	goruntime.GC()
	goruntime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestMemoryIsFlatUnderOverload(t *testing.T) {
	const limit, clients = 1 << 20, 128
	g := newGate()
	s := start(t, open(t, g), serve.Config{MaxBytes: limit})
	body, before := negRequest+strings.Repeat(" ", limit/4-len(negRequest)), liveBytes()
	codes, held := make(chan int, clients), 0
	var calls sync.WaitGroup
	defer calls.Wait()
	defer close(g.release)
	for range clients {
		calls.Go(func() {
			code, _ := s.call(inferNeg, body)
			codes <- code
		})
		select {
		case <-g.entered:
			held++
		case code := <-codes:
			if code != http.StatusTooManyRequests {
				t.Fatalf("got %d, want 429", code)
			}
		}
	}
	if grown := liveBytes() - before; held != 4 || grown > 4*limit {
		t.Errorf("of %d bytes, %d requests and %d bytes are held; the limit is %d bytes", clients*len(body), held, grown, limit)
	}
}
