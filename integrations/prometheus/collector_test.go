package prometheus_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	ortprom "github.com/ortlane/ortlane/integrations/prometheus"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return value
	}
}

// monitored is a runtime and the handler of its metrics.
type monitored struct {
	*runtime.Runtime
	handler http.Handler
}

func open(tb testing.TB) monitored {
	rt := must(runtime.Open(tb.Context(), runtime.Config{Download: true, Logger: slog.New(slog.DiscardHandler)}))(tb)
	tb.Cleanup(func() { _ = rt.Close() })
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(ortprom.NewCollector(rt))
	return monitored{rt, promhttp.HandlerFor(registry, promhttp.HandlerOpts{})}
}

// serve loads a model, and makes one request for each count of rows.
func (rt monitored) serve(t *testing.T, name string, rows ...int) *runtime.Model {
	t.Helper()
	cfg := runtime.ModelConfig{Name: name, Batching: runtime.BatchOn, Lanes: 2, MaxBatch: 2000}
	m := must(rt.LoadBytes(t.Context(), testmodel.Tiny().Bytes(), cfg))(t)
	for _, n := range rows {
		must(m.Infer(t.Context(), testmodel.Random(1, "x", n, 64)))(t)
	}
	return m
}

func (rt monitored) page(tb testing.TB) string {
	tb.Helper()
	response := httptest.NewRecorder()
	rt.handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if response.Code != http.StatusOK {
		tb.Errorf("the scrape failed: %s", response.Body)
	}
	return response.Body.String()
}

func (rt monitored) scrape(t *testing.T) map[string]float64 {
	t.Helper()
	values := map[string]float64{}
	for line := range strings.Lines(rt.page(t)) {
		if at := strings.LastIndexByte(line, ' '); line[0] != '#' {
			values[line[:at]] = must(strconv.ParseFloat(strings.TrimSpace(line[at:]), 64))(t)
		}
	}
	return values
}

func (rt monitored) expect(t *testing.T, want map[string]float64) {
	t.Helper()
	got := rt.scrape(t)
	for series, value := range want {
		if found, ok := got["ortlane_"+series]; !ok || found != value {
			t.Errorf("%s is %v (present: %t), want %v", series, found, ok, value)
		}
	}
}

func TestMetricsCountWhatHappened(t *testing.T) {
	rt := open(t)
	m := rt.serve(t, "m", 1, 1, 2, 3, 4, 5, 1024, 1025)
	if _, err := m.Infer(t.Context(), testmodel.Random(1, "x", 1, 3)); err == nil {
		t.Fatal("a wrong shape was accepted")
	}
	must(0, m.Reload(t.Context(), testmodel.Tiny().Write(t)))(t)
	rt.expect(t, map[string]float64{
		`requests_total{model="m",outcome="succeeded"}`: 8,
		`requests_total{model="m",outcome="rejected"}`:  1,
		`requests_total{model="m",outcome="failed"}`:    0,
		`batch_rows_bucket{model="m",le="1"}`:           2,
		`batch_rows_bucket{model="m",le="2"}`:           3,
		`batch_rows_bucket{model="m",le="4"}`:           5,
		`batch_rows_bucket{model="m",le="512"}`:         6,
		`batch_rows_bucket{model="m",le="1024"}`:        7,
		`batch_rows_bucket{model="m",le="+Inf"}`:        8,
		`batch_rows_sum{model="m"}`:                     2065,
		`positions_total{model="m"}`:                    2065,
		`weight_bytes{model="m"}`:                       4 * (64*32 + 32 + 32 + 1),
		`reloads_total{model="m"}`:                      1,
		`lanes{model="m"}`:                              2,
		`lanes_up{model="m"}`:                           2,
		`model_ready{model="m"}`:                        1,
		`device_ready{device="cpu"}`:                    1,
	})
	got := rt.scrape(t)
	for _, series := range []string{`compute_seconds_total{model="m"}`, `lane_busy_seconds_total{model="m"}`, `arena_bytes{device="cpu"}`} {
		if got["ortlane_"+series] <= 0 {
			t.Errorf("%s is not positive", series)
		}
	}
}

func TestWaitingRequestsShow(t *testing.T) {
	rt := open(t)
	cfg := runtime.ModelConfig{Name: "m", Batching: runtime.BatchOn, MaxDelay: time.Hour}
	m := must(rt.LoadBytes(t.Context(), testmodel.Tiny().Bytes(), cfg))(t)
	ctx, cancel := context.WithCancel(t.Context())
	future := must(m.Submit(ctx, testmodel.Random(1, "x", 3, 64)))(t)
	rt.expect(t, map[string]float64{`queue_requests{model="m"}`: 1, `queue_bytes{model="m"}`: 3 * 64 * 4})
	cancel()
	<-future.Done()
	rt.expect(t, map[string]float64{`queue_requests{model="m"}`: 0, `requests_total{model="m",outcome="cancelled"}`: 1})
}

func TestNamesFollowTheRulesAndAreDocumented(t *testing.T) {
	rt := open(t)
	rt.serve(t, "m", 1)
	page := rt.page(t)
	for _, problem := range must(promlint.New(strings.NewReader(page)).Lint())(t) {
		t.Errorf("%s: %s", problem.Metric, problem.Text)
	}
	documented := regexp.MustCompile(`\w+`).FindAllString(string(must(os.ReadFile("doc.go"))(t)), -1)
	names := regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(page, -1)
	for _, name := range names {
		if !slices.Contains(documented, name[1]) {
			t.Errorf("doc.go lacks %s", name[1])
		}
	}
	if len(names) == 0 {
		t.Error("there are no metrics")
	}
}

func TestModelsOfOneNameAddUpAndNeverCountDown(t *testing.T) {
	const succeeded = `requests_total{model="twin",outcome="succeeded"}`
	rt := open(t)
	old, next := rt.serve(t, "twin", 1, 1), rt.serve(t, "twin", 1)
	rt.expect(t, map[string]float64{succeeded: 3, `lanes{model="twin"}`: 4})

	must(old.Infer(t.Context(), testmodel.Random(1, "x", 1, 64)))(t)
	_ = old.Close()
	for range 2 {
		rt.expect(t, map[string]float64{succeeded: 4, `batch_rows_count{model="twin"}`: 4, `lanes{model="twin"}`: 2})
	}
	_ = next.Close()
	if page := rt.page(t); strings.Contains(page, "twin") {
		t.Errorf("a closed model is still exported:\n%s", page)
	}
}

func TestFilesOfOneNameGetSeriesOfTheirOwn(t *testing.T) {
	rt := open(t)
	first, second := rt.serve(t, "", 1), rt.serve(t, "", 1, 1)
	rt.expect(t, map[string]float64{`batch_rows_count{model="model"}`: 1, `batch_rows_count{model="model-2"}`: 2})
	_ = first.Close()
	if second.Name() != "model-2" {
		t.Errorf("the second model is now %q", second.Name())
	}
}

func TestOddNamesAndAClosedRuntime(t *testing.T) {
	rt := open(t)
	rt.serve(t, "caf\xe9", 1)
	rt.serve(t, "caf\xff", 1)
	rt.serve(t, "a \"b\"\n", 1)
	rt.expect(t, map[string]float64{"batch_rows_count{model=\"caf\uFFFD\"}": 2, `batch_rows_count{model="a \"b\"\n"}`: 1})
	_ = rt.Close()
	rt.expect(t, map[string]float64{`device_ready{device="cpu"}`: 0})
}

func TestTwoRuntimesInOneRegistry(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for _, name := range []string{"a", "b"} {
		rt := open(t)
		rt.serve(t, "m", 1)
		prometheus.WrapRegistererWith(prometheus.Labels{"runtime": name}, registry).MustRegister(ortprom.NewCollector(rt.Runtime))
	}
	both := monitored{handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{})}
	both.expect(t, map[string]float64{`batch_rows_count{model="m",runtime="a"}`: 1, `batch_rows_count{model="m",runtime="b"}`: 1})
}

// churn loads, uses, reloads and closes a model called "m".
func (rt monitored) churn(ctx context.Context, path string) error {
	m, err := rt.Load(ctx, path, runtime.ModelConfig{Name: "m"})
	if err != nil {
		return err
	}
	defer m.Close()
	if _, err := m.Infer(ctx, testmodel.Random(1, "x", 1, 64)); err != nil {
		return err
	}
	return m.Reload(ctx, path)
}

func TestScrapesSurviveLoadsReloadsAndCloses(t *testing.T) {
	rt, path := open(t), testmodel.Tiny().Write(t)
	rt.serve(t, "m", 1)
	var churning errgroup.Group
	for range 2 {
		churning.Go(func() (err error) {
			for i := 0; i < 10 && err == nil; i++ {
				err = rt.churn(t.Context(), path)
			}
			return err
		})
	}
	done := make(chan error, 1)
	go func() { done <- churning.Wait() }()
	for last := 1.0; len(done) == 0; {
		now := rt.scrape(t)[`ortlane_requests_total{model="m",outcome="succeeded"}`]
		if now < last {
			t.Errorf("the counter fell from %v to %v", last, now)
		}
		last = now
	}
	must(0, <-done)(t)
}
