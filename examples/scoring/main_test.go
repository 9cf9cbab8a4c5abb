package main

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const goodBody = `{"X": [1, 2, 3, 4]}`

// service is the URL of a running service.
type service string

func start(t *testing.T, name string, timeout time.Duration, cfg runtime.ModelConfig) (service, *runtime.Model) {
	t.Helper()
	rt, err := runtime.Open(t.Context(), runtime.Config{Download: true, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = rt.Close() })
	model, err := rt.Load(t.Context(), "testdata/"+name+".onnx", cfg)
	if err != nil {
		t.Fatal(err)
	}
	handler, err := newHandler(rt, model, timeout)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return service(server.URL), model
}

// expect posts body, or gets path if body is "", and returns the response's text.
func (s service) expect(t *testing.T, path, body string, status int, phrase string) string {
	t.Helper()
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, _ := http.NewRequest(method, string(s)+path, strings.NewReader(body))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Error(err)
		return ""
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || !strings.Contains(string(text), phrase) {
		t.Errorf("%s %.40s: got %s, %q, %v; want %d and %q", path, body, response.Status, text, err, status, phrase)
	}
	return string(text)
}

// expectAnswersOf sends the rows that testdata/export.py recorded for a model, all at once.
func (s service) expectAnswersOf(t *testing.T, name string) {
	t.Helper()
	recorded, err := os.ReadFile("testdata/" + name + ".jsonl")
	if len(recorded) == 0 {
		t.Fatal("no recorded answers:", err)
	}
	var clients sync.WaitGroup
	for line := range strings.Lines(string(recorded)) {
		clients.Go(func() {
			var got, want struct {
				Row           json.RawMessage
				Label         any
				Probabilities map[string]float64
			}
			err := json.Unmarshal([]byte(line), &want)
			text := s.expect(t, "/score", string(want.Row), http.StatusOK, "")
			err = cmp.Or(err, json.Unmarshal([]byte(text), &got))
			near := func(a, b float64) bool { return math.Abs(a-b) < 1e-5 }
			if err != nil || got.Label != want.Label || !maps.EqualFunc(got.Probabilities, want.Probabilities, near) {
				t.Errorf("got %s (%v), but scikit-learn says %s", text, err, line)
			}
		})
	}
	clients.Wait()
}

func TestAnswersAreScikitLearnsAlsoInOneBatch(t *testing.T) {
	for _, name := range []string{"churn", "churn-linear", "columns"} {
		s, _ := start(t, name, time.Minute, runtime.ModelConfig{MaxBatch: 8, MaxDelay: time.Hour})
		s.expectAnswersOf(t, name)
		s.expect(t, "/metrics", "", http.StatusOK, `ortlane_requests_total{model="`+name+`",outcome="succeeded"} 8`)
		s.expect(t, "/metrics", "", http.StatusOK, `ortlane_batch_rows_count{model="`+name+`"} 1`)
	}
}

func TestBadBodiesAreRefused(t *testing.T) {
	s, _ := start(t, "churn", time.Minute, runtime.ModelConfig{})
	for body, phrase := range map[string]string{
		`{"X": null}`:            "null",
		`{"X": []}`:              "[1 0]",
		`{"X": [1, 2, 3]}`:       "[1 3]",
		`{"X": [1, null, 3, 4]}`: "null",
		`{"x": [1, 2, 3, 4]}`:    "missing",
		`{"X": [1, 2, 3, "4"]}`:  "cannot unmarshal string",
		`{"X": [1, 2, 3, 1e99]}`: "1e99",
		goodBody + goodBody:      "one JSON object",
	} {
		s.expect(t, "/score", body, http.StatusBadRequest, phrase)
	}
	s.expect(t, "/score", strings.Repeat(" ", maxBodyBytes)+goodBody, http.StatusRequestEntityTooLarge, "too large")
	s.expect(t, "/score", goodBody, http.StatusOK, "label")
}

func TestALateAnswerIs504(t *testing.T) {
	// A deadline hastens a waiting batch, so only one that has already passed is certain to be missed.
	s, _ := start(t, "churn", time.Nanosecond, runtime.ModelConfig{})
	s.expect(t, "/score", goodBody, http.StatusGatewayTimeout, "deadline")
}

func TestAClosedModelIs503(t *testing.T) {
	s, model := start(t, "churn", time.Minute, runtime.ModelConfig{})
	s.expect(t, "/readyz", "", http.StatusOK, "")
	_ = model.Close()
	s.expect(t, "/readyz", "", http.StatusServiceUnavailable, "closed")
	s.expect(t, "/score", goodBody, http.StatusServiceUnavailable, "closed")
}

func TestOverloadIs429(t *testing.T) {
	// One row waits for company, and leaves too few bytes for a second.
	s, model := start(t, "churn", time.Minute, runtime.ModelConfig{QueueBytes: 31, RejectWhenFull: true, MaxDelay: time.Hour})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := model.Submit(ctx, testmodel.Random(1, "", 1, 4)); err != nil {
		t.Fatal(err)
	}
	s.expect(t, "/score", goodBody, http.StatusTooManyRequests, "retry later")
	s.expect(t, "/readyz", "", http.StatusOK, "")
}

func TestAnotherKindOfModelIsRefused(t *testing.T) {
	err := run(t.Context(), options{path: testmodel.Tiny().Write(t), timeout: time.Second}, slog.New(slog.DiscardHandler))
	if err == nil || !strings.Contains(err.Error(), "export a classifier") {
		t.Errorf("got %v", err)
	}
}
