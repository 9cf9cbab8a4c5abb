package serve_test

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve"
	"github.com/ortlane/ortlane/serve/repository"
)

const (
	inferNeg     = "POST /v2/models/neg/infer"
	lengthHeader = "Inference-Header-Content-Length"
)

func TestHealthAndMetadata(t *testing.T) {
	rt := open(t, nil)
	s := start(t, rt, serve.Config{})
	s.expect(200, `{"live":true}`, "GET /v2/health/live", "")
	s.expect(200, `"ready":true`, "GET /v2/health/ready", "")
	s.expect(200, `"binary_tensor_data"`, "GET /v2/", "")
	s.expect(200, `"versions":["1"],"platform":"onnx_onnxv1","inputs":[{"name":"x","datatype":"FP32","shape":[-1,2]`, "GET /v2/models/neg", "")
	s.expect(200, `"max_batch_size":64,"input":[{"name":"x","data_type":"TYPE_FP32","dims":[2]}]`, "GET /v2/models/neg/versions/1/config", "")
	s.expect(200, `"ready":true`, "GET /v2/models/neg/ready", "")
	s.expect(200, `[{"name":"neg","version":"1","state":"READY"}]`, "POST /v2/repository/index", "")
	s.expect(404, `only version 1`, "GET /v2/models/neg/versions/2/ready", "")
	s.expect(404, `{"error":`, "GET /v3", "")
	s.expect(404, `not found`, "GET /v2/models/later", "")
	load(t, rt, "later", testmodel.Tiny())
	s.expect(200, `"name":"later"`, "GET /v2/models/later", "")
	s.expect(200, `ortlane_serve_errors_total{code="404"} 3`, "GET /metrics", "")
	s.expect(200, `model="later"`, "GET /metrics", "")
	_ = rt.Close()
	s.expect(503, `unavailable`, "GET /v2/health/ready", "")
	s.expect(200, `true`, "GET /v2/health/live", "")
}

func TestTheFormsOfARequest(t *testing.T) {
	s := start(t, open(t, nil), serve.Config{})
	const answer = `"outputs":[{"name":"y","datatype":"FP32","shape":[1,2],"data":[-1,-2]}]}`
	s.expect(200, `{"model_name":"neg","model_version":"1",`+answer, inferNeg, negRequest)
	s.expect(200, `"id":"a\"é",`+answer, inferNeg, "{\r\n"+`"id": "a\"\u00e9", "parameters": null, "new": [{}], "inputs": [{"data": [[1.0, 2e0]], "shape": [1, 2], "datatype": "FP32", "name": "x"}]}`)
	s.expect(200, `["NaN","Infinity"]`, inferNeg, strings.Replace(negRequest, `"data": [1, 2]`, `"data": [NaN, -Infinity]`, 1))
	s.expect(200, `"shape":[0,2],"data":[]`, inferNeg, `{"inputs": [{"name": "x", "datatype": "FP32", "shape": [0, 2], "data": []}]}`)

	const one, two, minusOne, minusTwo = "\x00\x00\x80\x3f", "\x00\x00\x00\x40", "\x00\x00\x80\xbf", "\x00\x00\x00\xc0"
	for spaces := range 4 { // every alignment of the bytes
		head := `{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "parameters": {"binary_data_size": 8}}], "parameters": {"binary_data_output": true}` + strings.Repeat(" ", spaces)
		s.expect(200, `{"binary_data_size":8}}]}`+minusOne+minusTwo, inferNeg, head+"}"+one+two, lengthHeader, fmt.Sprint(len(head)+1))
		head += `, "outputs": [{"name": "y", "parameters": {"binary_data": false}}]}`
		s.expect(200, answer, inferNeg, head+one+two, lengthHeader, fmt.Sprint(len(head)))
	}
	s.expect(200, answer, inferNeg, compressed(gzip.NewWriter, negRequest), "Content-Encoding", "gzip")
	s.expect(200, answer, inferNeg, compressed(zlib.NewWriter, negRequest), "Content-Encoding", "deflate")
}

func compressed[W io.WriteCloser](newWriter func(io.Writer) W, text string) string {
	var out strings.Builder
	w := newWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func TestBadRequests(t *testing.T) {
	s := start(t, open(t, nil), serve.Config{MaxBodyBytes: 1 << 20})
	with := func(old, text string) string { return strings.Replace(negRequest, old, text, 1) }
	for body, says := range map[string]string{
		"":                                        "the text ends",
		"{}":                                      "there are no",
		negRequest + "x":                          "nothing more",
		with("FP32", "FLOAT"):                     "unknown datatype",
		with("FP32", "INT32"):                     "float32",
		with(`"x"`, `"z"`):                        "z",
		with("[1, 2]", "[1000000000, 2]"):         "has the shape [2]",
		with("[1, 2]", "[-1, 2]"):                 "negative",
		with("[1, 2]", "[9999999999, 0]"):         "above the limit",
		with(`"shape": [1, 2],`, ""):              "has no",
		with("[1, 2]}", "[[1], [2]]}"):            "has the shape [2 1]",
		with("[1, 2]}", "[1, null]}"):             "got null",
		with("[1, 2]}", "[1, 1e39]}"):             "out of the range",
		with("[1, 2]}", strings.Repeat("[", 1e5)): "nested more than",
		with(`"data": [1, 2]`, `"parameters": {"binary_data_size": 8000000000}`):       "0 bytes are left",
		with(`"data": [1, 2]`, `"parameters": {"shared_memory_region": "a"}`):          "not supported",
		with("{", `{"outputs": [{"name": "q"}],`):                                      "no output",
		with("{", `{"outputs": [{"name": "y"}, {"name": "y"}],`):                       "twice",
		with("{", `{"outputs": [{"name": "y", "parameters": {"classification": 2}}],`): "not supported",
		with("{", `{"outputs": [`+strings.Repeat("{},", 5000)+`{}],`):                  "more than 4096",
		with("{", `{"parameters": {"priority": -1},`):                                  "priority",
		with("{", `{"parameters": {"sequence_start": true},`):                          "need a sequence_id",
	} {
		s.expect(400, says, inferNeg, body)
	}
	s.expect(400, lengthHeader, inferNeg, negRequest, lengthHeader, "999")
	s.expect(400, "use gzip", inferNeg, negRequest, "Content-Encoding", "br")
	s.expect(413, "limit of 1048576", inferNeg, compressed(gzip.NewWriter, negRequest+strings.Repeat(" ", 1<<20)), "Content-Encoding", "gzip")
	s.expect(400, "cannot upload", "POST /v2/repository/models/neg/load", `{"parameters": {"file:1/model.onnx": "AA=="}}`)
	s.expect(200, "[-1,-2]", inferNeg, negRequest)
}

// promise sends the head of a request, and returns the status that comes without its body.
func (s server) promise(length int) int {
	conn := must(net.Dial("tcp", strings.TrimPrefix(s.url, "http://")))(s)
	defer conn.Close()
	fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n{", inferNeg, length)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		s.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}

func TestABodyThatDoesNotCome(t *testing.T) {
	s := start(t, open(t, nil), serve.Config{TransferTimeout: 200 * time.Millisecond})
	if slow, huge := s.promise(100), s.promise(1<<40); slow != 408 || huge != 413 {
		t.Errorf("got %d for a slow body and %d for a huge one, want 408 and 413", slow, huge)
	}
}

func TestWhoMayCall(t *testing.T) {
	rt := open(t, nil)
	s := start(t, rt, serve.Config{Hosts: []string{"Models.test"}})
	s.expect(403, "web page", inferNeg, negRequest, "Origin", "http://page.test", "Content-Type", "text/plain")
	s.expect(403, "web page", inferNeg, negRequest, "Origin", s.url)
	s.expect(403, "web page", "GET /metrics", "", "Sec-Fetch-Site", "cross-site")
	s.expect(403, "page.test", "GET /v2/models/neg", "", "Host", "page.test:8000")
	s.expect(403, "page.test", "GET /v2/models/neg", "", "Host", "127.0.0.1.page.test")
	s.expect(400, "only gRPC", "POST /inference.GRPCInferenceService/ServerLive", "{}", "Content-Type", "application/json")
	for _, host := range []string{"localhost:8000", "[::1]:8000", "192.0.2.1", "models", "models.test:80"} { // only the header's text
		s.expect(200, "neg", "GET /v2/models/neg", "", "Host", host, "Sec-Fetch-Site", "none")
	}

	s = start(t, rt, serve.Config{Key: "secret"})
	for _, line := range []string{inferNeg, "GET /metrics", "GET /v2", "POST /embed", "POST /v2/repository/index", "GET /v2/health/live/../../models/neg"} {
		s.expect(401, "Bearer", line, "")
		s.expect(401, "Bearer", line, "", "Authorization", "Bearer secre")
	}
	s.expect(200, "true", "GET /v2/health/ready", "")
	s.expect(200, "[-1,-2]", inferNeg, negRequest, "Authorization", "bearer secret", "Host", "any.test")
	if _, err := serve.Connect(t.Context(), s.url, "neg", serve.ClientConfig{}); !errors.Is(err, serve.ErrUnauthorized) {
		t.Errorf("a client without the key: %v", err)
	}
	s.connect("neg", serve.ClientConfig{Key: "secret"})
}

var negInput = tensor.New("x", []float32{1, 2}, 1, 2)

func TestOverloadIsRefusedAndPasses(t *testing.T) {
	for name, cfg := range map[string]serve.Config{"requests": {MaxRequests: 1}, "bytes": {MaxBytes: 200}} {
		t.Run(name, func(t *testing.T) {
			g := newGate()
			s := start(t, open(t, g), cfg)
			patient, impatient := s.connect("neg", serve.ClientConfig{}), s.connect("neg", serve.ClientConfig{RejectWhenFull: true})
			var calls sync.WaitGroup
			call := func() {
				if _, err := patient.Infer(t.Context(), negInput); err != nil {
					t.Error(err)
				}
			}
			calls.Go(call)
			<-g.entered
			calls.Go(call)
			s.expect(429, "try again", inferNeg, negRequest)
			s.expect(200, "true", "GET /v2/health/ready", "")
			if _, err := impatient.Infer(t.Context(), negInput); !errors.Is(err, runtime.ErrQueueFull) {
				t.Errorf("got %v, want a full queue", err)
			}
			close(g.release)
			calls.Wait()
		})
	}
}

func TestTheCallersContextReachesTheModel(t *testing.T) {
	g := newGate()
	s := start(t, open(t, g), serve.Config{})
	s.expect(504, "deadline", inferNeg, strings.Replace(negRequest, "{", `{"parameters": {"timeout": 1000},`, 1))
	<-g.entered

	span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}, Remote: true})
	ctx, cancel := context.WithCancel(trace.ContextWithSpanContext(t.Context(), span))
	client, result := s.connect("neg", serve.ClientConfig{}), make(chan error)
	go func() {
		_, err := client.Infer(ctx, negInput)
		result <- err
	}()
	served := <-g.entered
	if got := trace.SpanContextFromContext(served); !got.Equal(span) {
		t.Errorf("the model's span is %v, want %v", got, span)
	}
	cancel()
	<-served.Done()
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v after cancelling", err)
	}
}

func TestARepositorysModelThatHasStoppedIsNotReady(t *testing.T) {
	rt := open(t, nil)
	models := must(repository.Open(t.Context(), rt, repository.Config{Logger: quiet}, testmodel.Tiny().Write(t)))(t)
	defer models.Close()
	s := start(t, rt, serve.Config{Repository: models})
	s.expect(200, `"ready":true`, "GET /v2/models/model/ready", "")
	held := must(models.Acquire(t.Context(), "model", ""))(t)
	defer held.Release()
	_ = held.Model.Close()
	s.expect(503, "no more requests", "GET /v2/models/model/ready", "")
	s.expect(200, `"name":"model","version":"1","state":"UNAVAILABLE"`, "POST /v2/repository/index", "")
}
